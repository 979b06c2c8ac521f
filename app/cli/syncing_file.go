package cli

import (
	"errors"
	"os"
)

// backgroundSyncBytes is the amount of output after which a background Sync starts.
const backgroundSyncBytes = 4 << 20

// syncingFile flushes a large file to disk while it is being written, so that the final Sync has little left to do.
type syncingFile struct {
	file          *os.File
	unsyncedBytes int
	pendingSync   chan error // the result of the last background Sync, or nil if it has been received
	err           error
}

func (f *syncingFile) Write(data []byte) (int, error) {
	n, err := f.file.Write(data)
	if f.unsyncedBytes += n; f.unsyncedBytes >= backgroundSyncBytes && (f.pendingSync == nil || len(f.pendingSync) > 0) {
		f.waitForSync()
		result := make(chan error, 1)
		f.pendingSync, f.unsyncedBytes = result, 0
		go func() { result <- f.file.Sync() }()
	}
	return n, err
}

// waitForSync keeps the error of the background Sync, which the kernel reports only once.
func (f *syncingFile) waitForSync() {
	if f.pendingSync != nil {
		f.err, f.pendingSync = errors.Join(f.err, <-f.pendingSync), nil
	}
}

// Sync makes all written data durable.
func (f *syncingFile) Sync() error {
	f.waitForSync()
	return errors.Join(f.err, f.file.Sync())
}
