package maintain

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"spoor/schema"
	"spoor/store"
	"spoor/store/journal"
)

// phase is one step of a run. Its tasks start only after all tasks of the previous phase are complete.
type phase struct {
	code        byte // the prefix of the phase's task columns, which is part of the stored format
	run         func(*task, context.Context) error
	singleTask  bool // whether the phase has one task instead of one per shard
	rebuildOnly bool
}

const (
	observeCode = 'o'
	deriveCode  = 'd'
)

func listPhases() []phase {
	return []phase{
		{code: observeCode, run: (*task).collectObservations},
		{code: 'l', run: (*task).learnStations},
		{code: 'k', run: (*task).calibrateRadii, singleTask: true},
		{code: 'e', run: (*task).compactEvents},
		{code: deriveCode, run: (*task).deriveIndexEntries, rebuildOnly: true},
		{code: 'i', run: (*task).compactIndex},
		{code: 's', run: (*task).removeStaleKeys, rebuildOnly: true},
		{code: 'p', run: (*task).publishEpoch, singleTask: true},
		{code: 'c', run: (*task).clearIndexLog},
	}
}

// task is one attempt at one shard of one phase.
type task struct {
	*Maintainer
	store   store.Store // a fenced store, which rejects writes once the lease may have expired
	st      *journal.State
	run     *runRecord
	shard   int
	attempt uint32
	// phaseRecords has the records of the earlier phases' tasks.
	phaseRecords map[byte][]journal.LeaseRecord
	// previousTotal is the sum of the results in phaseRecords.
	previousTotal result
	result        result
}

type result struct {
	Report
	NewestEventTime schema.Time `json:"newest,omitempty"` // the maximum time of the compacted and deferred events
	// FirstRetainedEpoch is the first epoch whose journal records must not be deleted.
	FirstRetainedEpoch uint32 `json:"kept,omitempty"`
	// ClearedDimensions have bitmaps that lost a bit.
	ClearedDimensions []string `json:"cleared,omitempty"`
	// CalibrationSample has the keys of the entities that an observe task nominated.
	CalibrationSample calibrationSample `json:"calibration,omitempty"`
}

// getFirstSequence returns the attempt's first sequence number, which exceeds those of earlier attempts.
func (t *task) getFirstSequence() uint32 { return t.attempt << 20 }

// getBucketRange returns the shard's index log buckets, excluding to.
func (t *task) getBucketRange() (from, to int) {
	return t.shard * t.st.Buckets / t.st.ShardCount(), (t.shard + 1) * t.st.Buckets / t.st.ShardCount()
}

func getTasksRow(runNumber uint32) []byte {
	return store.NewRowKey(string(binary.BigEndian.AppendUint32([]byte("tasks"), runNumber)))
}

var (
	errOtherShardsPending = errors.New("the remaining tasks are assigned to other shards")
	errRunFinished        = errors.New("another process finished the maintenance run")
)

// executeRun executes the available tasks of p until the run has finished.
func (m *Maintainer) executeRun(ctx context.Context, p *runRecord, o Options) (Report, error) {
	if o.interval > 0 {
		m.BackPressure.beginRun(p, o.interval)
		defer m.BackPressure.endRun()
	}
	number := p.Number
	var err error
	if p.RaiseFormat {
		if err := m.raiseFormat(ctx); err != nil {
			return Report{}, err
		}
	}
	if p.Complete == nil {
		if p, err = m.endEpoch(ctx, p); err != nil || p.Number != number {
			return Report{}, err
		}
	}
	if err := m.Follower.CatchUp(ctx, p.Complete, m.countWorkers(o)); err != nil {
		return Report{}, err
	}
	st, err := m.Journal.Refresh(ctx)
	if err != nil {
		return Report{}, err
	}
	var total result
	phaseRecords := map[byte][]journal.LeaseRecord{}
	for _, ph := range listPhases() {
		if ph.rebuildOnly && p.Rebuild == nil {
			continue
		}
		records, err := m.runPhase(ctx, task{Maintainer: m, st: st, run: p, phaseRecords: phaseRecords, previousTotal: total}, ph, o)
		switch {
		case errors.Is(err, errOtherShardsPending):
			total.Unfinished = true
			return total.Report, nil
		case errors.Is(err, errRunFinished):
			return total.Report, nil
		case err != nil:
			return total.Report, err
		}
		phaseRecords[ph.code] = records
		for _, record := range records {
			var r result
			if err := json.Unmarshal(record.Result, &r); err != nil {
				return total.Report, err
			}
			total.add(r.Report)
			total.ClearedDimensions = append(total.ClearedDimensions, r.ClearedDimensions...)
			total.FirstRetainedEpoch, total.NewestEventTime = max(total.FirstRetainedEpoch, r.FirstRetainedEpoch), max(total.NewestEventTime, r.NewestEventTime)
		}
	}
	return total.Report, m.finishRun(ctx, p, total)
}

func (m *Maintainer) finishRun(ctx context.Context, p *runRecord, total result) error {
	// The previous run's task records are no longer read.
	if err := journal.DeleteCells(ctx, m.Journal.Store, store.Control, []store.Range{{Row: getTasksRow(p.Number - 1)}}, nil); err != nil {
		return err
	}
	_, err := m.updateRunRecord(ctx, p.Number, func(p *runRecord) {
		if !p.Finished {
			p.Finished, p.EndTime, p.Report = true, m.Journal.Now(), total.Report
			p.FirstRetainedEpoch, p.Purged = min(total.FirstRetainedEpoch, p.Number), p.Purged || total.Purged > 0
		}
	})
	if err == nil {
		_, err = m.Journal.Refresh(ctx)
	}
	return err
}

// runPhase returns once every task is done, by this process or another.
func (m *Maintainer) runPhase(ctx context.Context, template task, ph phase, o Options) ([]journal.LeaseRecord, error) {
	records := make([]journal.LeaseRecord, template.st.ShardCount())
	if ph.singleTask {
		records = records[:1]
	}
	for {
		var group errgroup.Group
		group.SetLimit(m.countWorkers(o))
		var failed atomic.Bool
		var lock sync.Mutex
		pendingCount, unclaimedCount := 0, 0
		for shard := range records {
			if records[shard].Result != nil {
				continue
			}
			group.Go(func() (err error) {
				if failed.Load() {
					return nil
				}
				t := template
				t.shard = shard
				assigned := ph.code != deriveCode || o.Shard.containsTaskShard(shard)
				records[shard], err = t.tryRun(ctx, ph, assigned)
				failed.CompareAndSwap(false, err != nil)
				lock.Lock()
				defer lock.Unlock()
				if records[shard].Result == nil {
					pendingCount++
				}
				if records[shard].Result == nil && records[shard].Owner == "" && !assigned {
					unclaimedCount++
				}
				return err
			})
		}
		switch err := group.Wait(); {
		case err != nil || pendingCount == 0:
			return records, err
		case unclaimedCount == pendingCount:
			return nil, errOtherShardsPending
		}
		if err := sleepContext(ctx, pollInterval); err != nil {
			return nil, err
		}
	}
}

// tryRun runs the task if its lease is available. A task that is not assigned to this process is only taken over from a failed owner.
func (t *task) tryRun(ctx context.Context, ph phase, assigned bool) (journal.LeaseRecord, error) {
	row, column := getTasksRow(t.run.Number), binary.BigEndian.AppendUint16([]byte{ph.code}, uint16(t.shard))
	if !assigned {
		if stored, err := store.Get(ctx, t.Journal.Store, store.Control, row, column); stored == nil {
			return journal.LeaseRecord{}, err
		}
	}
	record, _, err := t.Leases.TryRun(ctx, row, column, func(ctx context.Context, fencedStore store.Store, attempt uint32) (any, error) {
		// A process that was suspended past the end of the run finds its task records deleted, and their leases available.
		if now, err := t.readRunRecord(ctx); err != nil || now.Number != t.run.Number || now.Finished {
			return nil, cmp.Or(err, errRunFinished)
		}
		t.store, t.attempt = fencedStore, attempt
		return &t.result, ph.run(t, ctx)
	})
	return record, err
}

func (t *task) applyBatch(ctx context.Context, b *store.Batch) error {
	if len(b.Mutations()) == 0 {
		return nil
	}
	return t.store.Apply(ctx, b)
}
