package cli

import (
	"os"
	"path/filepath"
	"testing"
)

func newTraitsHarness(t *testing.T) cliHarness {
	h := newCLIHarness(t)
	h.expectCommand(0, "ingest -", formatEvent("a", `,"amount":2.5`)+formatEvent("b", ""))
	return h
}

func TestTraitsLoadReadsTablesAndRejectsBadInput(t *testing.T) {
	h := newTraitsHarness(t)
	h.expectCommand(0, "traits load - --json --text zip", ",device,price,app_version,zip,\n0,a,19.90,1.10,12,\n1,null,1,,,\n2,c,3,,,\n3,a,19.9,,,\n",
		`{"name":"price","kind":"number","count":1,"unknown":1}`, `"rows":4,"ignored":1`)
	const expectedTraits = `"traits":{"app_version":"1.10","price":19.9,"zip":"12"}`
	for input, expected := range map[string]string{
		"device,price\n":              "--allow-empty",
		"device\na\n":                 "no column for a trait",
		"user,price\na,1\n":           "expected columns such as device",
		"device,price,price\na,1,2\n": "two columns are named",
		"device,price\nb,1\nb,2\n":    "line 2 of stdin and line 3 of stdin",
		"device,price\nb,1\na,1,2\n":  "line 3",
		"device,price,\nb,1,2\n":      "column 3 has a value but no header",
		"device,price\n1.8E+18,1\n":   "line 2",
		"device,time,price\na,soon,1": "line 2: time",
	} {
		h.expectCommand(1, "traits load -", input, expected)
	}
	h.expectCommand(1, "traits load - --only prise", "device,price\na,1\n", `no table has a column "prise"`)
	h.expectCommand(0, "profile a --json", "", expectedTraits)

	directory := filepath.Join(t.TempDir(), "tier=gold")
	h.requireNoError(os.Mkdir(directory, 0o700))
	h.requireNoError(os.WriteFile(filepath.Join(directory, "part-0.csv"), []byte("user;price;skipped\nb;7,5;1\n"), 0o600))
	h.expectCommand(0, "traits load --rename user=device --only price,tier "+filepath.Dir(directory), "")
	h.expectCommand(0, "traits delete zip", "")
	h.expectCommand(0, "export traits", "", "device,app_version,price,tier\n", "a,1.10,,\n", "b,,7.5,gold\n")
	h.expectCommand(0, "traits list", "", "gold (1)", "number")
	h.expectCommand(0, "audit", "", "traits load", "traits delete")
}

func TestFeaturesLoadAsTraits(t *testing.T) {
	h := newTraitsHarness(t)
	for _, name := range [...]string{"out.csv", "out.parquet"} {
		output := filepath.Join(t.TempDir(), name)
		h.expectCommand(0, `features - --feature spent=sum("amount") --feature active=count()>0 --feature apps=values("app") -o `+output,
			"device,time\na,2026-02-01\na,2026-03-05\na,2026-02-02\nb,2026-02-01\n")
		h.expectCommand(0, "traits load "+output, "")
		h.expectCommand(0, "profile a --json", "", `"traits":{"active":true,"apps":"[\"shop\"]","spent":2.5}`)
		h.expectCommand(0, `features - --feature x=trait("spent")*2`, "device,time\na,2026-01-01\n", "a,2026-01-01,5\n", "uses their current values")
		h.expectCommand(0, "traits delete spent", "")
	}
	h.expectCommand(1, `features - --feature x=trait("actve")`, "device,time\na,2026-01-01\n", `the nearest name is "active"`)
}

func TestTraitsSurviveBackupAndParquetExport(t *testing.T) {
	h, restored := newTraitsHarness(t), newCLIHarness(t)
	h.expectCommand(0, "traits load -", "device,big,mixed\na,12345678901234567890.5,1\nb,2,x\nlater,3,\nerased,4,\n", "trait mixed has values of several kinds")
	h.expectCommand(0, "erase erased", "")
	exported, backup := filepath.Join(t.TempDir(), "traits.parquet"), filepath.Join(t.TempDir(), "backup")
	h.expectCommand(0, "export traits -o "+exported, "")
	h.expectCommand(0, "backup --json "+backup, "", `"traits":2`)
	restored.expectCommand(0, "restore --json "+backup, "", `"traits":2`)
	restored.expectCommand(0, "ingest -", formatEvent("later", ""))
	restored.expectCommand(0, "export traits", "", "a,12345678901234567890.5,1\n", "b,2,x\n", "later,3,\n")
	restored.expectCommand(0, "traits load "+exported, "")
	restored.expectCommand(0, "export traits", "", "a,12345678901234567890.5,1\n", "b,2,x\n", "later,,\n")
}

func TestRuleCaseHasTraits(t *testing.T) {
	h := newTraitsHarness(t)
	const definition = "expr: trait('tier')\ncases:\n  - {events: [{device: a, time: 2026-03-01T00:00:00Z}], traits: {tier: gold}, want: gold}\n"
	h.expectCommand(0, "rule put "+h.writeTempFile("tier.yaml", definition), "")
}
