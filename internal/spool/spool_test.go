package spool

import (
	"io"
	"os"
	"testing"

	"spoor/internal/testutil"
)

func TestFileReturnsWrittenBytesAndLeavesNoDirectoryEntry(t *testing.T) {
	directory := t.TempDir()
	t.Setenv("TMPDIR", directory)
	for _, parts := range [][]string{nil, {"ab", "", "c"}} {
		var file File
		expected := ""
		for _, part := range parts {
			_, err := io.WriteString(&file, part)
			testutil.RequireNoError(t, err)
			expected += part
		}
		content, err := io.ReadAll(file.NewReader())
		if err != nil || string(content) != expected || file.Size() != int64(len(expected)) {
			t.Errorf("got %q of size %d and error %v, expected %q", content, file.Size(), err, expected)
		}
		file.Close()
		if entries, _ := os.ReadDir(directory); len(entries) > 0 {
			t.Errorf("%s remains after Close", entries[0].Name())
		}
	}
}
