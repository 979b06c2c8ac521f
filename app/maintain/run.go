package maintain

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"time"

	"spoor/schema"
	"spoor/store"
	"spoor/store/journal"
)

// pollInterval is the delay before retrying a lease that another process holds.
const pollInterval = 100 * time.Millisecond

// runRecord describes the latest maintenance run. It fixes the run's inputs, so that every task attempt in any process uses the same ones.
type runRecord struct {
	Number uint32 `json:"number"` // the run number, which is also the epoch that the run ends
	// Complete has the epoch's batches whose index log entries are fully written. It is nil until the epoch has ended.
	Complete journal.Progress `json:"complete"`
	// FirstRetainedEpoch is the first epoch whose journal may still have records.
	FirstRetainedEpoch uint32      `json:"uncleared"`
	RetentionCutoff    schema.Time `json:"horizon"`            // the start of the first day that has not expired
	LibraryVersion     int64       `json:"imported"`           // the library's import version
	Relocate           bool        `json:"relocate,omitempty"` // LibraryVersion changed, so any event's position may improve
	Rebuild            *Rebuild    `json:"rebuild,omitempty"`
	// Incremental runs leave sorted runs of postings unmerged.
	Incremental bool `json:"incremental,omitempty"`
	// RaiseFormat says that the store's format did not allow an incremental run when this one began.
	RaiseFormat bool `json:"raise_format,omitempty"`
	// Defers says that the run may leave entities' delta blocks for a later one.
	Defers bool `json:"defers,omitempty"`
	// MinDeferringShardSize is the option of that name, of the process that began the run.
	MinDeferringShardSize int `json:"min_deferring_shard_size,omitempty"`
	// The run compacts the entities that runs FirstDueRun to LastDueRun deferred.
	FirstDueRun uint32 `json:"first_due_run,omitempty"`
	LastDueRun  uint32 `json:"last_due_run,omitempty"`
	// UnindexedDimensions is the setting's value at the start of the run.
	UnindexedDimensions []string `json:"unready,omitempty"`
	Finished            bool     `json:"finished"`
	// Purged is set if erased data was deleted, but may still be in the store's files.
	Purged bool `json:"purged,omitempty"`

	StartTime schema.Time `json:"began"`
	EndTime   schema.Time `json:"ended,omitempty"`
	Report    Report      `json:"report"`
}

func getRunRow() []byte { return store.NewRowKey("pass") }

const (
	recordColumn = "record"
	// This lease is held to begin a run, and by RunExclusive to prevent one.
	exclusiveLockColumn = "quiet"
)

func parseRunRecord(stored []byte) (*runRecord, error) {
	if len(stored) == 0 {
		return &runRecord{FirstRetainedEpoch: 1, Finished: true}, nil
	}
	p := new(runRecord)
	if err := json.Unmarshal(stored, p); err != nil {
		return nil, fmt.Errorf("%w: invalid maintenance run record: %w", store.ErrCorrupt, err)
	}
	return p, nil
}

func (m *Maintainer) readRunRecord(ctx context.Context) (*runRecord, error) {
	stored, err := store.Get(ctx, m.Journal.Store, store.Control, getRunRow(), []byte(recordColumn))
	if err != nil {
		return nil, err
	}
	return parseRunRecord(stored)
}

// updateRunRecord applies change if the record's Number is still number, and returns the current record.
func (m *Maintainer) updateRunRecord(ctx context.Context, number uint32, change func(*runRecord)) (*runRecord, error) {
	stored, err := store.Update(ctx, m.Journal.Store, store.Control, getRunRow(), []byte(recordColumn), func(old []byte) ([]byte, error) {
		p, err := parseRunRecord(old)
		if err != nil || p.Number != number {
			return nil, err
		}
		change(p)
		return json.Marshal(p)
	})
	if err != nil {
		return nil, err
	}
	return parseRunRecord(stored)
}

// Status describes the latest maintenance run.
type Status struct {
	RunNumber uint32      `json:"pass"` // the latest run's number, or 0 if there has been no run
	Running   bool        `json:"running"`
	StartTime schema.Time `json:"began,omitempty"`
	EndTime   schema.Time `json:"ended,omitempty"`
	Report    Report      `json:"report"`
}

// ReadStatus returns the status of the latest run by any process.
func (m *Maintainer) ReadStatus(ctx context.Context) (Status, error) {
	p, err := m.readRunRecord(ctx)
	if err != nil {
		return Status{}, err
	}
	return Status{p.Number, !p.Finished, p.StartTime, p.EndTime, p.Report}, nil
}

// withExclusiveLock calls operation while no other process can begin a run.
func (m *Maintainer) withExclusiveLock(ctx context.Context, operation func(context.Context) error) error {
	for {
		_, executed, err := m.Leases.TryRun(ctx, getRunRow(), []byte(exclusiveLockColumn), func(ctx context.Context, _ store.Store, _ uint32) (any, error) {
			return nil, operation(ctx)
		})
		if executed || err != nil {
			return err
		}
		if err := sleepContext(ctx, pollInterval); err != nil {
			return err
		}
	}
}

// RunExclusive calls operation between runs: it first finishes any run in progress, and prevents a new one until operation returns.
func (m *Maintainer) RunExclusive(ctx context.Context, operation func(context.Context) error) error {
	ctx = store.WithReserve(ctx) // a backup must work on a full disk
	return m.withRunLock(ctx, func() error {
		return m.withExclusiveLock(ctx, func(ctx context.Context) error {
			p, err := m.readRunRecord(ctx)
			if err == nil && !p.Finished {
				_, err = m.executeRun(ctx, p, Options{})
			}
			if err != nil {
				return err
			}
			return operation(ctx)
		})
	})
}

// beginRun records the run after last, unless there is no work or another process already has, and returns the current record.
func (m *Maintainer) beginRun(ctx context.Context, last *runRecord, o Options) (p *runRecord, err error) {
	st, err := m.Journal.Refresh(ctx)
	if err != nil {
		return nil, err
	}
	library, err := m.Library.Version(ctx)
	if err != nil {
		return nil, err
	}
	now := m.Journal.Now()
	next := runRecord{Number: last.Number + 1, FirstRetainedEpoch: last.FirstRetainedEpoch, LibraryVersion: library.Imported, Relocate: library.Imported != last.LibraryVersion,
		Rebuild: o.Rebuild, UnindexedDimensions: st.UnindexedDimensions, Purged: last.Purged, StartTime: now}
	if st.Schema.Retention != 0 {
		next.RetentionCutoff = st.Schema.DayStart(st.Schema.ToDay(st.Schema.RetentionCutoff(now)))
	}
	// Sorted runs keep superseded postings, which must expire with their day.
	next.Incremental = o.Incremental && o.Rebuild == nil && next.RetentionCutoff <= last.RetentionCutoff
	next.RaiseFormat = next.Incremental && !st.HasSortedRuns()
	next.Defers, next.MinDeferringShardSize = next.Incremental && !next.RaiseFormat && !next.Relocate, o.MinDeferringShardSize
	hasDueRun, err := m.setDueRuns(ctx, &next, last)
	if err != nil {
		return nil, err
	}
	if o.isSatisfiedBy(last) && o.Rebuild == nil && !hasDueRun && !next.Relocate && next.RetentionCutoff <= last.RetentionCutoff && len(st.Progress) == 0 {
		if pending, err := m.hasPendingWork(ctx, st, last); err != nil || !pending {
			return last, err
		}
	}
	err = m.withExclusiveLock(ctx, func(ctx context.Context) error {
		p, err = m.updateRunRecord(ctx, last.Number, func(p *runRecord) { *p = next })
		return err
	})
	return p, err
}

// hasPendingWork reports whether any shard has a pending purge, or a batch that is not in last.Complete.
func (m *Maintainer) hasPendingWork(ctx context.Context, st *journal.State, last *runRecord) (bool, error) {
	var dirtyRanges, purges []store.Range
	for shard := range st.ShardCount() {
		dirtyRanges = append(dirtyRanges, journal.DirtyEntities.GetEpochRange(shard, last.Number, math.MaxUint32))
		purges = append(purges, store.Range{Row: getPurgeRow(shard)})
	}
	err := m.Journal.Store.Read(ctx, store.Control, purges, func(int, []byte, []byte) error { return store.ErrStopIteration })
	if err == nil {
		err = m.Journal.Store.Read(ctx, store.IndexLog, dirtyRanges, func(_ int, column, _ []byte) error {
			if last.Complete.Has(journal.ParseBatch(column)) { // the batch is retained only by a follower's retention pin
				return nil
			}
			return store.ErrStopIteration
		})
	}
	if errors.Is(err, store.ErrStopIteration) {
		return true, nil
	}
	return false, err
}

// raiseFormat allows sorted runs, and returns once no process can use a state from before that.
func (m *Maintainer) raiseFormat(ctx context.Context) error {
	if err := m.Journal.RaiseFormat(ctx, journal.SortedRunsFormat); err != nil {
		return err
	}
	return sleepContext(ctx, journal.MaxStaleness)
}

// endEpoch advances writers to the next epoch, and then fixes p.Complete. That includes every acknowledged batch, since its writer read the
// old epoch after recording its progress.
func (m *Maintainer) endEpoch(ctx context.Context, p *runRecord) (*runRecord, error) {
	if _, err := m.Journal.AdvanceEpochs(ctx, journal.Epochs{Epoch: p.Number + 1}); err != nil {
		return nil, err
	}
	complete, err := m.Journal.ReadProgress(ctx, p.Number)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(complete, func(w journal.WriterID, _ uint32) bool { return w.Epoch != p.Number })
	return m.updateRunRecord(ctx, p.Number, func(p *runRecord) {
		if p.Complete == nil {
			p.Complete = complete
		}
	})
}
