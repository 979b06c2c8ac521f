package pebble

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"spoor/internal/testutil"
	"spoor/store"
)

// compactionBlockingFS blocks compactions until release is closed, and sets timedOut if that takes 5 seconds.
type compactionBlockingFS struct {
	vfs.FS
	release  chan struct{}
	timedOut atomic.Bool
}

func (f *compactionBlockingFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if category == compactionCategory {
		select {
		case <-f.release:
		case <-time.After(5 * time.Second):
			f.timedOut.Store(true)
		}
	}
	return f.FS.Create(name, category)
}

func TestOpenDoesNotWaitForPendingCompaction(t *testing.T) {
	files := vfs.NewCrashableMem()
	s, err := openFS(files, "store", true)
	testutil.RequireNoError(t, err)
	s.disk.isOpening.Store(true) // isOpening blocks compactions, so that L0 files accumulate
	row := store.NewRowKey("row")
	for i := range compactionSublevels + 5 {
		if err := s.Load(t.Context(), store.Events, []store.Cell{{Row: row, Column: []byte{1}, Value: []byte{byte(i)}}}); err != nil {
			t.Fatal(err)
		}
	}
	// Flushing this write from the WAL triggers a compaction during Open.
	if err := store.Put(t.Context(), s, store.Events, row, []byte{2}, []byte{1}); err != nil {
		t.Fatal(err)
	}
	blockingFS := &compactionBlockingFS{FS: files.CrashClone(vfs.CrashCloneCfg{}), release: make(chan struct{})}
	testutil.RequireNoError(t, s.Close())
	if s, err = openFS(blockingFS, "store", false); err != nil {
		t.Fatal(err)
	}
	if close(blockingFS.release); blockingFS.timedOut.Load() {
		t.Error("Open waited for a compaction")
	}
	testutil.RequireNoError(t, s.Close())
}
