package cli

import (
	"strings"
	"testing"
)

func TestSegmentErrorMarksTokenAndSuggestsCorrection(t *testing.T) {
	directory := t.TempDir() + "/store"
	runCommand := func(input string, args ...string) string {
		var output strings.Builder
		Run(t.Context(), append(args, "--store", directory), strings.NewReader(input), &output, &output)
		return output.String()
	}
	runCommand(`{"device":"a","time":"2026-03-01T00:00:00Z","os":"android"}`, "ingest", "-")
	for where, expected := range map[string]string{
		`seen("os", "北") and true`: `
  seen("os", "北") and true
                   ^^^
try: seen("os", "北") && true
`,
		`seen("os", "Android")`: `
  seen("os", "Android")
             ^^^^^^^^^
try: seen("os", "android")
`,
	} {
		if output := runCommand("", "segment", where); !strings.Contains(output, expected) {
			t.Errorf("got\n%s\nexpected%s", output, expected)
		}
	}
}
