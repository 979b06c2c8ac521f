package cli

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"spoor/internal/testutil"
)

func TestSyncingFileReportsBackgroundError(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "output"))
	testutil.RequireNoError(t, err)
	errSync := errors.New("sync failed")
	output := &syncingFile{file: file, pendingSync: make(chan error, 1)}
	output.pendingSync <- errSync
	_, err = output.Write(make([]byte, backgroundSyncBytes))
	testutil.RequireNoError(t, err)
	if err := output.Sync(); !errors.Is(err, errSync) {
		t.Errorf("got %v, expected the error of the earlier background Sync", err)
	}
	testutil.RequireNoError(t, file.Close())
}
