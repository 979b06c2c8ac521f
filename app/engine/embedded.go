package engine

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"spoor/internal/retry"
	"spoor/store"
	"spoor/store/pebble"
	"spoor/store/remote"
)

// embeddedStore is an embedded store that this process has open.
type embeddedStore struct {
	*pebble.Store
	dir string
	// instanceID is unique to this opening of the directory.
	instanceID string
}

// openEmbedded opens an embedded store, or connects to the process that serves it. It retries while the lock's owner is not serving: a
// short-lived command, or a server that is starting or stopping.
func (c Config) openEmbedded(ctx context.Context, dir string, create bool, log *slog.Logger) (store.Store, error) {
	const retryDelay, attemptsBeforeLog = 25 * time.Millisecond, 20
	var options []pebble.Option
	if c.ReadsInKeyOrder {
		options = append(options, pebble.WithSmallCache)
	}
	var err error
	for attempt := range retry.Attempts(ctx, retry.NewConstantBackoff(retryDelay)) {
		var s *pebble.Store
		if s, err = pebble.Open(dir, create, options...); err == nil {
			_ = remote.RemoveEndpointFile(dir) // a stale endpoint file from a killed owner is harmless if it remains
			if !c.Share {
				c.Locks.addDirectory(dir)
			}
			return embeddedStore{s, dir, rand.Text()}, nil
		}
		if !errors.Is(err, pebble.ErrLocked) {
			return nil, err
		}
		if client, err := remote.Dial(ctx, dir); !errors.Is(err, remote.ErrNotServed) {
			return client, err
		}
		signalWaiter(dir)
		if attempt == attemptsBeforeLog {
			log.Info("waiting for another command to finish with the directory", "folder", dir)
		}
	}
	return nil, fmt.Errorf("cancelled while waiting for the store lock: %w", err)
}

// newDependencies returns the Dependencies for s, according to its backend.
func (c Config) newDependencies(s store.Store) Dependencies {
	p := Dependencies{Store: s, Remote: true, LeaseDuration: 15 * time.Second}
	switch s := s.(type) {
	case embeddedStore:
		p.Remote, p.Exclusive, p.InstanceID = false, !c.Share, s.instanceID
	case *remote.Client:
		p.InstanceID = s.SessionID()
	}
	return p
}

// serveEmbeddedStores serves the engine's embedded stores to other processes.
func (e *Engine) serveEmbeddedStores() error {
	for _, closer := range e.closers {
		if embedded, ok := closer.(embeddedStore); ok {
			server, err := remote.Serve(embedded.dir, embedded, embedded.instanceID, e.refreshAfterRemoteWrite)
			if err != nil {
				return fmt.Errorf("serving store directory %s to other commands: %w", embedded.dir, err)
			}
			e.closers = append(e.closers, server)
		}
	}
	return nil
}

// refreshAfterRemoteWrite refreshes the caches of table t before a client's write is acknowledged.
func (e *Engine) refreshAfterRemoteWrite(ctx context.Context, t store.Table) (err error) {
	switch t {
	case store.Control:
		_, err = e.Journal.Refresh(ctx)
	case store.Library:
		err = e.Locator.Sync(ctx)
	}
	return err
}

// WithLifetime derives a context that is cancelled, with a cause, if the process that serves the store or library exits, or if the store's
// library changes.
func (e *Engine) WithLifetime(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	go e.watchLibrary(ctx, cancel)
	for _, closer := range e.closers {
		if client, ok := closer.(*remote.Client); ok {
			context.AfterFunc(client.Context(), func() { cancel(context.Cause(client.Context())) })
		}
	}
	return ctx, func() { cancel(nil) }
}

// LockMonitor detects processes that are waiting for an embedded store that this process has locked.
// A waiter updates the modification time of the lock file at each retry, which needs no disk space.
type LockMonitor struct {
	initialModTimes sync.Map // initialModTimes maps a lock file path to its time.Time
}

// waiterTimeout is the duration after its last retry for which a process counts as waiting.
const waiterTimeout = time.Second

func getLockPath(directory string) string { return filepath.Join(directory, "LOCK") }

// signalWaiter is best effort: if it fails, the caller waits until the lock's owner exits.
func signalWaiter(directory string) { _ = os.Chtimes(getLockPath(directory), time.Time{}, time.Now()) }

func (m *LockMonitor) addDirectory(directory string) {
	path := getLockPath(directory)
	if info, err := os.Stat(path); m != nil && err == nil {
		m.initialModTimes.Store(path, info.ModTime())
	}
}

// HasWaiter reports whether another process is waiting for a directory that this process has opened.
func (m *LockMonitor) HasWaiter() bool {
	for path, initial := range m.initialModTimes.Range {
		info, err := os.Stat(path.(string))
		if err == nil && !info.ModTime().Equal(initial.(time.Time)) && time.Since(info.ModTime()) < waiterTimeout {
			return true
		}
	}
	return false
}

// UsesDirectory reports whether the store or the library is embedded, so that opening it takes a lock.
func (c Config) UsesDirectory() bool {
	isDirectory := func(location string) bool {
		k, err := parseBackendKind(location)
		return location != "" && err == nil && k == backendEmbedded
	}
	return isDirectory(c.Location()) || isDirectory(c.Library)
}
