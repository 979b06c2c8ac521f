package journal

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"spoor/store"
)

// ErrLeaseLost cancels a task whose lease was not renewed in time.
var ErrLeaseLost = fmt.Errorf("%w: lease expired before renewal", store.ErrUnavailable)

// Leases assigns each task to one process at a time without comparing clocks. The owner keeps changing Heartbeat, and a process that
// observes it unchanged for a whole term may acquire the lease. The owner stops writing after 2/3 of a term.
type Leases struct {
	// SessionID identifies one open session of an embedded store, for all processes that share it. No process outlives the session, so a
	// lease with another SessionID is abandoned. Set it before use.
	SessionID string

	store store.Store
	term  time.Duration
	// exclusive means that no other process can have the store open, so any other owner's lease is abandoned.
	exclusive bool
	owner     string

	mu           sync.Mutex
	heldLeases   map[string]bool
	observations map[string]observation
}

type observation struct {
	value string
	since time.Time
}

// LeaseRecord is the stored state of one task.
type LeaseRecord struct {
	Owner     string          `json:"owner,omitempty"` // the owner's id, or empty while the lease is not held
	SessionID string          `json:"opening,omitempty"`
	Attempt   uint32          `json:"attempt"` // the 0-based attempt number, which each acquisition increments
	Heartbeat string          `json:"beat"`
	Result    json.RawMessage `json:"result,omitempty"` // the task's result, set once the task is complete
}

// NewLeases returns one process's leases on a store.
func NewLeases(s store.Store, term time.Duration, exclusive bool) *Leases {
	return &Leases{store: s, term: term, exclusive: exclusive, owner: rand.Text(), heldLeases: map[string]bool{}, observations: map[string]observation{}}
}

// LeasedTask runs under a lease. Once the lease may have expired, ctx is cancelled and writes are rejected. A non-nil result completes the
// task.
type LeasedTask func(ctx context.Context, fencedStore store.Store, attempt uint32) (result any, err error)

// TryRun runs task under the lease in one Control cell, unless the lease is held or the task is complete. It returns the current record.
func (l *Leases) TryRun(ctx context.Context, row, column []byte, task LeasedTask) (record LeaseRecord, executed bool, err error) {
	name := string(row) + "/" + string(column)
	l.mu.Lock()
	alreadyHeld := l.heldLeases[name]
	l.heldLeases[name] = true
	l.mu.Unlock()
	if alreadyHeld {
		return LeaseRecord{Owner: l.owner}, false, nil
	}
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.heldLeases, name)
	}()

	h := &heldLease{Leases: l, row: row, column: column}
	if h.storedValue, err = store.Get(ctx, l.store, store.Control, row, column); err != nil {
		return record, false, err
	}
	if len(h.storedValue) > 0 {
		if err := json.Unmarshal(h.storedValue, &record); err != nil {
			return record, false, fmt.Errorf("%w: invalid lease record in control row %q, column %x: %w", store.ErrCorrupt, row, column, err)
		}
		if !l.isAvailable(name, record, h.storedValue) {
			return record, false, nil
		}
		record.Attempt++
	}
	record.Owner, record.SessionID = l.owner, l.SessionID
	if err := h.writeRecord(ctx, record); errors.Is(err, ErrLeaseLost) {
		return record, false, nil
	} else if err != nil {
		return record, false, err
	}
	record, err = h.runWithRenewal(ctx, record, task)
	return record, true, err
}

func (l *Leases) isAvailable(name string, r LeaseRecord, stored []byte) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	last := l.observations[name]
	delete(l.observations, name)
	if r.Result != nil || r.Owner == "" || r.Owner == l.owner || l.exclusive || r.SessionID != l.SessionID {
		return r.Result == nil
	}
	if last.value != string(stored) {
		last = observation{string(stored), time.Now()}
	}
	l.observations[name] = last
	return time.Since(last.since) > l.term
}

type heldLease struct {
	*Leases
	row, column, storedValue []byte

	deadlineMu sync.Mutex
	validUntil time.Time
}

func (h *heldLease) writeRecord(ctx context.Context, r LeaseRecord) error {
	r.Heartbeat = rand.Text()
	next, err := json.Marshal(r)
	if err != nil {
		return err
	}
	start, swaps := time.Now(), []store.Swap{{Row: h.row, Column: h.column, Old: h.storedValue, New: next}}
	if err := h.store.Swap(ctx, store.Control, swaps, store.Deferred); err != nil {
		return err
	}
	if !swaps[0].Succeeded() {
		return ErrLeaseLost
	}
	h.deadlineMu.Lock()
	defer h.deadlineMu.Unlock()
	h.storedValue, h.validUntil = next, start.Add(h.term*2/3)
	return nil
}

func (h *heldLease) getRemainingTime() time.Duration {
	h.deadlineMu.Lock()
	defer h.deadlineMu.Unlock()
	if h.exclusive {
		return h.term
	}
	return time.Until(h.validUntil)
}

func (h *heldLease) runWithRenewal(ctx context.Context, r LeaseRecord, task LeasedTask) (LeaseRecord, error) {
	leaseCtx, cancelTask := context.WithCancelCause(ctx)
	defer cancelTask(nil)
	finished := make(chan struct{})
	var renewing sync.WaitGroup
	renewing.Go(func() {
		for leaseCtx.Err() == nil {
			select {
			case <-finished:
				return
			case <-time.After(h.term / 8):
			}
			renewCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), h.getRemainingTime())
			if err := h.writeRecord(renewCtx, r); err != nil {
				cancelTask(errors.Join(ErrLeaseLost, err))
			}
			cancel()
		}
	})
	result, err := task(leaseCtx, fencedStore{h.store, h}, r.Attempt)
	close(finished)
	renewing.Wait()
	if err != nil && leaseCtx.Err() != nil {
		err = context.Cause(leaseCtx)
	}
	if r.Owner = ""; err == nil && result != nil {
		r.Result, err = json.Marshal(result)
	}
	// Releasing the lease after a failure lets the next owner start without waiting a term.
	releaseCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), h.term/4)
	defer cancel()
	return r, cmp.Or(err, h.writeRecord(releaseCtx, r))
}

type fencedStore struct {
	store.Store
	heldLease *heldLease
}

func (s fencedStore) Apply(ctx context.Context, b *store.Batch) error {
	if s.heldLease.getRemainingTime() <= 0 {
		return ErrLeaseLost
	}
	return s.Store.Apply(ctx, b)
}

func (s fencedStore) Load(ctx context.Context, t store.Table, cells []store.Cell) error {
	if s.heldLease.getRemainingTime() <= 0 {
		return ErrLeaseLost
	}
	return s.Store.Load(ctx, t, cells)
}
