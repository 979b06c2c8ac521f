package cli

import (
	"os"
	"strings"
	"testing"

	"spoor/internal/testutil"
)

// The read-only fixture is a format 1 store with compacted and delta blocks, an overflow block, a library, a label, a rule, an erasure and
// a reject. expected.txt has each command after a $, followed by its expected output.
func TestFormat1StoreOpens(t *testing.T) {
	f := newCLIHarness(t)
	testutil.RequireNoError(t, os.CopyFS(f.dir, os.DirFS("testdata/format1/store")))
	golden, err := os.ReadFile("testdata/format1/expected.txt")
	testutil.RequireNoError(t, err)
	for _, exchange := range strings.Split("\n"+string(golden), "\n$ ")[1:] {
		line, expected, _ := strings.Cut(exchange, "\n")
		if got := f.expectCommand(0, line, ""); strings.TrimSpace(got) != strings.TrimSpace(expected) {
			t.Errorf("%s:\ngot      %s\nexpected %s", line, got, expected)
		}
	}
	f.expectCommand(1, "profile p3", "", "no device")
	f.expectCommand(0, "maintain", "")
	f.expectCommand(0, "verify", "", "20031 events")
}
