// Package pebble is the embedded back end: a store in one directory, which one process at a time may open.
package pebble

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"spoor/store"
)

// Store is a store.Store on Pebble. A disk-full error does not match store.ErrUnavailable, since an operator must free space.
type Store struct {
	db      *pebble.DB
	options *pebble.Options
	disk    *guardedFS
	lock    io.Closer

	mu          sync.Mutex
	closed      bool
	activeCalls sync.WaitGroup
	// canceledWritesDone is closed when all writes whose callers stopped waiting have completed.
	canceledWritesDone <-chan struct{}

	swapMu            sync.Mutex
	reclaimMu         sync.Mutex
	hasWALData        atomic.Bool // whether the WALs contain data
	incomingFileCount atomic.Uint64
	// reserveBytesWritten counts store.WithReserve writes since they last triggered Reclaim.
	reserveBytesWritten atomic.Int64
}

var errClosed = errors.New("the store is closed")

// Open opens the store in dir. If there is none, it creates one if create is set, and otherwise returns store.ErrNoStore without writing to
// disk.
func Open(dir string, create bool, options ...Option) (*Store, error) {
	// Pebble identifies this process's locks by path.
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	return openFS(privateFS{vfs.Default}, dir, create, options...)
}

// openFS is Open on the given file system, such as a crash-simulating one in tests.
func openFS(files vfs.FS, dir string, create bool, options ...Option) (*Store, error) {
	if err := prepareDirectory(files, dir, create); err != nil {
		return nil, err
	}
	s := &Store{disk: newGuardedFS(files, dir)}
	s.options = newOptions(s.disk)
	for _, apply := range options {
		apply(s.options)
	}
	var err error
	if s.lock, err = lockDirectory(files, dir); err != nil {
		return nil, err
	}
	err = s.runInterruptible(context.Background(), func() (err error) {
		entries, err := s.disk.verifyFiles()
		if err != nil {
			return err
		}
		s.disk.releaseBallastIfFull()
		if err := errors.Join(s.removeIncomingFiles(), s.disk.removeOrphanMirrors(), s.disk.openChecksums(entries)); err != nil {
			return err
		}
		s.disk.isOpening.Store(true)
		defer s.disk.isOpening.Store(false)
		if s.db, err = pebble.Open(dir, s.options); pebble.IsCorruptionError(err) {
			return fmt.Errorf("%w. To recover, %s", err, restoreHint)
		}
		return err
	})
	if err != nil {
		return nil, s.releaseDirectory(fmt.Errorf("opening the store in %s: %w", dir, translateError(err)))
	}
	s.disk.createBallast()
	return s, nil
}

// Close waits for active calls, and truncates the WALs so that Open has nothing to replay.
func (s *Store) Close() error {
	s.mu.Lock()
	closed := s.closed
	s.closed = true
	s.mu.Unlock()
	if closed {
		return nil
	}
	return s.releaseDirectory(s.runInterruptible(context.Background(), func() error {
		s.activeCalls.Wait()
		err := s.flushAndTruncateWALs()
		// Abort a running compaction, unless short-lived processes have let L0 reach twice compactionSublevels.
		s.disk.abortSSTableWrites.Store(s.db.Metrics().Levels[0].Sublevels < 2*compactionSublevels)
		if err = errors.Join(err, s.db.Close()); err == nil {
			s.disk.checksums.dropWALEntries()
		}
		return err
	}))
}

// releaseDirectory halts the file system, so that no remaining goroutine can write, and releases the lock.
func (s *Store) releaseDirectory(err error) error {
	s.disk.halt(errClosed)
	return errors.Join(err, s.disk.checksums.Close(), s.lock.Close())
}

// beginCall registers a call, which must end with s.activeCalls.Done.
func (s *Store) beginCall(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return errClosed
	}
	s.activeCalls.Add(1)
	return nil
}

// runInterruptible runs operation, and returns early if ctx ends or a disk write fails. operation may then continue, so it must not use the
// caller's memory.
func (s *Store) runInterruptible(ctx context.Context, operation func() error) error {
	if s.disk.halted.Load() {
		return context.Cause(s.disk.getFailureContext())
	}
	failure := s.disk.getFailureContext()
	result := make(chan error, 1)
	go func() { result <- operation() }()
	select {
	case err := <-result:
		return err
	case <-failure.Done():
		return context.Cause(failure)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// runTracked is runInterruptible within a registered call: Close also waits for operation.
func (s *Store) runTracked(ctx context.Context, operation func() error) error {
	s.activeCalls.Add(1)
	return s.runInterruptible(ctx, func() error {
		defer s.activeCalls.Done()
		return translateError(operation())
	})
}

func translateError(err error) error {
	if pebble.IsCorruptionError(err) {
		return fmt.Errorf("%w: %w", store.ErrCorrupt, err)
	}
	return err
}
