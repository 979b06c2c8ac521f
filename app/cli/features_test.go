package cli

import (
	"path/filepath"
	"testing"
)

func TestFeaturesCommand(t *testing.T) {
	f := newCLIHarness(t)
	f.expectCommand(0, "ingest -", formatEvent("a", `,"amount":2.5`))
	const rows = "device,time,y\na,2026-03-05,1\nb,2026-03-05,0\n"
	f.expectCommand(0, `features - --feature spent=sum("amount","-7d","now") --feature one=count()==1`, rows, "y,spent,one\na,2026-03-05,1,2.5,true\nb,2026-03-05,0,0,false\n")
	output := filepath.Join(t.TempDir(), "out.parquet")
	f.expectCommand(1, "features - --feature n=count() --json -o "+output, rows+"a,soon,1\n", `"rows":3,"failed":1`, "stdin, line 4: time")
	f.expectCommand(1, "features "+output+" --feature m=count()", "", "a,2026-03-05,1,1,1\n", "a,soon,1,,\n")
	f.expectCommand(2, `features - --feature count()==1`, rows, "NAME=EXPR")
	f.expectCommand(2, `features - --feature n=count() --args {"m":{}}`, rows, "not the name of a --feature")
	f.expectCommand(1, `features - --feature n=count() --feature n=1`, rows, "must be unique")
	f.expectCommand(0, "audit", "", "2 features")
}
