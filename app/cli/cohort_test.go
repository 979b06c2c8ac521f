package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestExportSelectsCohortInEveryFormat(t *testing.T) {
	f := newCLIHarness(t)
	f.expectCommand(0, "ingest -", formatEvent("chosen", `,"os":"ios","amount":1`)+formatEvent("omitted", `,"amount":2`))
	output := filepath.Join(t.TempDir(), "out")
	for _, command := range []string{"export", "export --format parquet", "export --cells", "export series amount --step 1h"} {
		for _, flags := range []string{` --where seen("os","ios")`, " --ids -"} {
			f.expectCommand(0, command+flags+" --json -o "+output, "device\nchosen\nabsent\n", `"events":1`)
			if data, err := os.ReadFile(output); err != nil || !strings.Contains(string(data), "chosen") || strings.Contains(string(data), "omitted") {
				t.Errorf("%s%s wrote %q, error %v", command, flags, data, err)
			}
		}
	}
	f.expectCommand(0, "export --ids - --json", "absent\n", `{"events":0,"unknown":1}`)
	f.expectCommand(0, "export --ids - --json", "", `{"events":0}`)
	f.expectCommand(2, "export --where=", "", "must not be empty")
	f.expectCommand(2, "export --where true --ids -", "", "mutually exclusive")
	f.expectCommand(2, "export --where true --erasures "+output, "", "cannot be combined")
}
