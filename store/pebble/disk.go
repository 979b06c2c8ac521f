package pebble

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// guardedFS wraps Pebble's file system. Pebble tolerates a failed sstable write, but panics on any other write error, often on a background
// goroutine, so those errors are never returned to it. A write that fails for lack of space is retried until it succeeds. Any other error
// halts the file system: every later mutation blocks forever, which leaves the files as a crash would. Callers observe both through
// failureCtx.
type guardedFS struct {
	vfs.FS
	dir string

	halted             atomic.Bool
	abortSSTableWrites atomic.Bool // whether sstable writes fail, which aborts a running compaction
	// isOpening rejects compactions, since pebble.Open would start a pending one and wait for it.
	isOpening atomic.Bool

	mu            sync.Mutex
	failureCtx    context.Context
	signalFailure context.CancelCauseFunc

	walMu      sync.Mutex // walMu is held to create, recycle or remove WAL files
	noWALReuse atomic.Bool

	checksums checksumFile
}

const retryDelay = 100 * time.Millisecond

const compactionCategory vfs.DiskWriteCategory = "pebble-compaction"

var errOpening = errors.New("the store is still opening")

func newGuardedFS(files vfs.FS, dir string) *guardedFS {
	d := &guardedFS{FS: files, dir: dir}
	d.failureCtx, d.signalFailure = context.WithCancelCause(context.Background())
	return d
}

// getFailureContext returns a context that is cancelled by the next write failure, with that error as its cause.
func (gf *guardedFS) getFailureContext() context.Context {
	gf.mu.Lock()
	defer gf.mu.Unlock()
	return gf.failureCtx
}

func (gf *guardedFS) reportFailure(err error) {
	gf.mu.Lock()
	defer gf.mu.Unlock()
	if !gf.halted.Load() {
		gf.signalFailure(wrapWriteError(gf.dir, err))
		gf.failureCtx, gf.signalFailure = context.WithCancelCause(context.Background())
	}
}

func (gf *guardedFS) halt(err error) {
	gf.mu.Lock()
	defer gf.mu.Unlock()
	gf.halted.Store(true)
	gf.signalFailure(fmt.Errorf("%w; acknowledged writes are durable, and the store accepts writes again after it is reopened", wrapWriteError(gf.dir, err)))
}

func isOutOfSpace(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || errors.Is(err, syscall.EFBIG)
}

func wrapWriteError(dir string, err error) error {
	if isOutOfSpace(err) {
		return fmt.Errorf("the disk of store directory %s is full: %w", dir, err)
	}
	return fmt.Errorf("cannot write to the store in %s: %w", dir, err)
}

func (gf *guardedFS) blockIfHalted() {
	if gf.halted.Load() {
		select {}
	}
}

// runMutation runs operation on the file name, with the error handling documented on guardedFS.
func (gf *guardedFS) runMutation(name string, isRetryable bool, operation func() error) error {
	sstable := strings.HasSuffix(name, ".sst")
	for {
		gf.blockIfHalted()
		if sstable && gf.abortSSTableWrites.Load() {
			return errClosed
		}
		err := operation()
		if err == nil {
			return nil
		}
		if !sstable && (!isRetryable || !isOutOfSpace(err)) {
			gf.halt(err)
			continue
		}
		gf.reportFailure(err)
		time.Sleep(retryDelay) // sstable writes are delayed too, because Pebble retries a flush or compaction immediately
		if sstable {
			return wrapWriteError(gf.dir, err)
		}
	}
}

func (gf *guardedFS) openFile(name string, open func() (vfs.File, error)) (vfs.File, error) {
	f := &guardedFile{disk: gf, name: name}
	if err := gf.runMutation(name, true, func() (err error) { f.File, err = open(); return err }); err != nil {
		return nil, err
	}
	return gf.addChecksum(f, name), nil
}

func (gf *guardedFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if category == compactionCategory && gf.isOpening.Load() {
		return nil, errOpening
	}
	return gf.openFile(name, func() (vfs.File, error) { return gf.FS.Create(name, category) })
}

func (gf *guardedFS) OpenDir(name string) (vfs.File, error) {
	return gf.openFile("", func() (vfs.File, error) { return gf.FS.OpenDir(name) })
}

func (gf *guardedFS) syncDirectory() error {
	directory, err := gf.OpenDir(gf.dir)
	if err != nil {
		return err
	}
	return errors.Join(directory.Sync(), directory.Close())
}

func (gf *guardedFS) Rename(from, to string) error {
	return gf.runMutation(to, true, func() error { return gf.FS.Rename(from, to) })
}

// Lock is a no-op: Store owns the lock, so that it can release it while Pebble is blocked.
func (*guardedFS) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }

// Link returns its errors to Pebble, which falls back to copying the file.
func (gf *guardedFS) Link(from, to string) error {
	gf.blockIfHalted()
	return gf.FS.Link(from, to)
}

func (gf *guardedFS) Remove(name string) error {
	gf.blockIfHalted()
	if strings.HasSuffix(name, ".log") {
		gf.walMu.Lock()
		defer gf.walMu.Unlock()
	}
	if strings.HasPrefix(gf.PathBase(name), manifestPrefix) {
		// Remove the mirror first, because Reclaim waits only for the manifest, and the mirror has the same keys.
		if err := gf.FS.Remove(gf.getMirrorPath(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return gf.FS.Remove(name)
}

// ReuseForWrite recycles a WAL file, which makes its syncs cheaper but retains its old bytes.
func (gf *guardedFS) ReuseForWrite(from, to string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return gf.openFile(to, func() (vfs.File, error) {
		gf.walMu.Lock()
		defer gf.walMu.Unlock()
		if !gf.noWALReuse.Load() {
			return gf.FS.ReuseForWrite(from, to, category)
		}
		f, err := gf.FS.Create(to, category)
		if err != nil {
			return nil, err
		}
		return f, gf.FS.Remove(from)
	})
}

// truncateWAL empties an obsolete WAL file, if it exists. It keeps the file, which Pebble may be about to recycle.
func (gf *guardedFS) truncateWAL(name string) error {
	gf.blockIfHalted()
	gf.walMu.Lock()
	defer gf.walMu.Unlock()
	if info, err := gf.Stat(name); err != nil || info.Size() == 0 {
		return nil
	}
	f, err := gf.FS.Create(name, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	return f.Close()
}

func (gf *guardedFS) isMissing(path string) bool {
	_, err := gf.Stat(path)
	return err != nil
}

// listFiles returns the paths of the files in d.dir whose names have prefix and suffix.
func (gf *guardedFS) listFiles(prefix, suffix string) ([]string, error) {
	names, err := gf.List(gf.dir)
	var paths []string
	for _, name := range names {
		if strings.HasPrefix(name, prefix) && strings.HasSuffix(name, suffix) {
			paths = append(paths, gf.PathJoin(gf.dir, name))
		}
	}
	return paths, err
}

type guardedFile struct {
	vfs.File
	disk *guardedFS
	name string
}

func (f *guardedFile) Write(p []byte) (written int, err error) {
	err = f.disk.runMutation(f.name, true, func() error {
		n, err := f.File.Write(p[written:])
		written += n
		return err
	})
	return written, err
}

// A sync is not retryable: after one fails, the next can succeed although the data is lost.
func (f *guardedFile) Sync() error     { return f.disk.runMutation(f.name, false, f.File.Sync) }
func (f *guardedFile) SyncData() error { return f.disk.runMutation(f.name, false, f.File.SyncData) }

func (f *guardedFile) SyncTo(length int64) (full bool, err error) {
	err = f.disk.runMutation(f.name, false, func() (err error) { full, err = f.File.SyncTo(length); return err })
	return full, err
}

// Preallocate is a no-op; otherwise even an idle WAL would occupy a memtable's size on disk.
func (*guardedFile) Preallocate(_, _ int64) error { return nil }
