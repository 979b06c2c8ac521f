// Package journal coordinates the processes on one store without synchronized clocks or direct messages.
//
// A batch is identified by its epoch, writer and number. It writes, in order: its dirty entities, their blocks, its postings and bitmaps
// (to the index log), and its writer's progress. It then rereads the epoch. If that is unchanged, the maintenance run that ends the epoch
// will see the whole batch, and it is acknowledged. Otherwise the batch is rewritten, and readers deduplicate it.
//
// Each active process reads the state row at least once per MaxStaleness. Caches use it to find unapplied batches and invalidations.
package journal

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"spoor/schema"
	"spoor/store"
)

// MaxStaleness is the maximum time for which a process uses an outdated State.
const MaxStaleness = time.Second

// The columns of the state row. Progress columns sort after all of these.
const (
	settingsColumn     = "a:settings"
	epochsColumn       = "a:epochs"
	cacheVersionPrefix = "a:topic:"
	progressPrefix     = "p"
)

func getStateRow() []byte { return store.NewRowKey("state") }

// Epochs has the write and compaction watermarks.
type Epochs struct {
	Epoch     uint32 `json:"epoch"`  // the current write epoch, from 1
	Compacted uint32 `json:"folded"` // the last epoch whose index log is compacted and no longer read
	// NewestEventTime is the time of the newest compacted event, excluding future-dated ones.
	NewestEventTime schema.Time `json:"newest,omitempty"`
	// Clears describes the runs up to Compacted.
	Clears BitClears `json:"clears,omitzero"`
}

// State is an immutable snapshot of the store's shared state.
type State struct {
	*Settings
	Epochs
	// Progress has the batches that are complete and not yet compacted.
	Progress Progress
	// ChangeCount increases, within this process, whenever Compacted or Progress changes.
	ChangeCount uint64

	cacheVersions map[string]string
	readAt        time.Time
}

// Journal is one process's view of a store. It is safe for concurrent use.
type Journal struct {
	Store store.Store
	// Now is the clock that event times are compared with.
	Now func() schema.Time

	state    atomic.Pointer[State]
	readLock chan struct{} // a mutex that supports context cancellation
}

// Open reads an existing store's state. It fails with store.ErrNoStore if there is none.
func Open(ctx context.Context, s store.Store) (*Journal, error) {
	j := &Journal{Store: s, Now: func() schema.Time { return schema.FromTime(time.Now()) }, readLock: make(chan struct{}, 1)}
	j.state.Store(&State{})
	st, err := j.Refresh(ctx)
	if err == nil && st.Restoring {
		err = ErrRestoring
	}
	return j, err
}

// LastState returns the most recently read state, regardless of its age.
func (j *Journal) LastState() *State { return j.state.Load() }

// State returns a state that includes this process's writes, and all others older than MaxStaleness.
func (j *Journal) State(ctx context.Context) (*State, error) {
	if st := j.state.Load(); time.Since(st.readAt) < MaxStaleness {
		return st, nil
	}
	return j.readStateAfter(ctx, time.Now().Add(-MaxStaleness))
}

// Refresh returns a state that has every write made before the call.
func (j *Journal) Refresh(ctx context.Context) (*State, error) {
	return j.readStateAfter(ctx, time.Now())
}

func (j *Journal) readStateAfter(ctx context.Context, minReadTime time.Time) (*State, error) {
	select {
	case j.readLock <- struct{}{}:
		defer func() { <-j.readLock }()
	case <-ctx.Done():
		return nil, fmt.Errorf("%w: %w", store.ErrUnavailable, ctx.Err())
	}
	last := j.state.Load()
	if last.readAt.After(minReadTime) {
		return last, nil
	}
	next, err := j.readState(ctx, last)
	if err != nil {
		return nil, err
	}
	j.state.Store(next)
	return next, nil
}

func (j *Journal) readState(ctx context.Context, last *State) (*State, error) {
	next := &State{Epoch: 1, Progress: Progress{}, cacheVersions: map[string]string{}, readAt: time.Now(), ChangeCount: last.ChangeCount}
	ranges := []store.Range{store.NewPrefixRange(getStateRow(), []byte("a:")), getProgressRange(last.Compacted + 1)}
	err := j.Store.Read(ctx, store.Control, ranges, func(i int, column, value []byte) (err error) {
		switch {
		case i == 1:
			return next.Progress.addCell(column, value)
		case string(column) == epochsColumn:
			return json.Unmarshal(value, &next.Epochs)
		case string(column) != settingsColumn:
			next.cacheVersions[string(column)] = string(value)
		case last.Settings != nil && last.storedJSON == string(value):
			next.Settings = last.Settings
		default:
			next.Settings, err = parseSettings(value)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if next.Settings == nil {
		return nil, store.ErrNoStore
	}
	maps.DeleteFunc(next.Progress, func(w WriterID, _ uint32) bool { return w.Epoch <= next.Compacted })
	if next.Compacted != last.Compacted || !maps.Equal(next.Progress, last.Progress) {
		next.ChangeCount++
	}
	return next, nil
}

// AdvanceEpochs raises each watermark to at least its value in to. It stores to.Clears if that raises Compacted.
func (j *Journal) AdvanceEpochs(ctx context.Context, to Epochs) (*State, error) {
	_, err := store.Update(ctx, j.Store, store.Control, getStateRow(), []byte(epochsColumn), func(old []byte) ([]byte, error) {
		current := Epochs{Epoch: 1}
		if len(old) > 0 {
			if err := json.Unmarshal(old, &current); err != nil {
				return nil, err
			}
		}
		if to.Compacted > current.Compacted {
			current.Compacted, current.Clears = to.Compacted, to.Clears
		}
		current.Epoch, current.NewestEventTime = max(current.Epoch, to.Epoch), max(current.NewestEventTime, to.NewestEventTime)
		return json.Marshal(current)
	})
	if err != nil {
		return nil, err
	}
	return j.Refresh(ctx)
}

// Invalidate makes every process reload the VersionedCache with versionKey.
func (j *Journal) Invalidate(ctx context.Context, versionKey string) error {
	// Use compare-and-swap, since an earlier put could supersede a put from a machine with a slow clock.
	_, err := store.Update(ctx, j.Store, store.Control, getStateRow(), []byte(cacheVersionPrefix+versionKey), func([]byte) ([]byte, error) {
		return []byte(rand.Text()), nil
	})
	if err == nil {
		_, err = j.Refresh(ctx)
	}
	return err
}

// VersionedCache caches the result of Load until Invalidate is called with VersionKey.
type VersionedCache[T any] struct {
	VersionKey string
	Load       func(context.Context) (T, error)

	entry  atomic.Pointer[cacheEntry[T]]
	loadMu sync.Mutex
}

type cacheEntry[T any] struct {
	value   T
	version string
	readAt  time.Time
}

// Get returns the value as of st, or later. The caller must not modify it.
func (c *VersionedCache[T]) Get(ctx context.Context, st *State) (T, error) {
	// A writer can crash between its write and Invalidate.
	const maxEntryAge = time.Minute
	version := st.cacheVersions[cacheVersionPrefix+c.VersionKey]
	isCurrent := func(v *cacheEntry[T]) bool {
		age := func() time.Duration { return st.readAt.Sub(v.readAt) }
		return v != nil && (age() < 0 || v.version == version && age() < maxEntryAge)
	}
	if v := c.entry.Load(); isCurrent(v) {
		return v.value, nil
	}
	c.loadMu.Lock()
	defer c.loadMu.Unlock()
	if v := c.entry.Load(); isCurrent(v) {
		return v.value, nil
	}
	value, err := c.Load(ctx)
	if err == nil {
		c.entry.Store(&cacheEntry[T]{value, version, st.readAt})
	}
	return value, err
}
