// Package maintain learns stations, relocates events, compacts blocks, repairs incomplete batches, and deletes expired and erased data.
//
// A maintenance run ends an epoch and processes its dirty entities. It is a sequence of phases, each split into shard tasks that any
// process may lease. A task is restartable, and writes its output before deleting its input. After a run, the compacted postings and
// bitmaps match the compacted and deferred events exactly.
package maintain

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"spoor/bitmap"
	"spoor/enrich"
	"spoor/schema"
	"spoor/store"
	"spoor/store/journal"
)

// Maintainer executes one run at a time. Maintainers in several processes share a run's tasks.
type Maintainer struct {
	Dependencies
	nextReclaimTime atomic.Int64
	BackPressure    *BackPressure
	runLock         chan struct{}
}

// Dependencies are the components that a Maintainer uses.
type Dependencies struct {
	Journal  *journal.Journal
	Leases   *journal.Leases
	Index    *bitmap.Index
	Library  enrich.Library
	Locator  *enrich.Locator
	Follower Follower
	Log      *slog.Logger
}

// Follower is another consumer of the journal, with its own per-entity state.
type Follower interface {
	// CatchUp is called with an epoch's complete batches before a run compacts them.
	CatchUp(ctx context.Context, complete journal.Progress, workers int) error
	// UpdateRetentionPin is called before a run deletes journal records.
	UpdateRetentionPin(ctx context.Context) error
	// Purge deletes each entity's state from before its time in erased.
	Purge(ctx context.Context, erased map[journal.Key]schema.Time) error
}

// New returns a maintainer.
func New(p Dependencies) *Maintainer {
	return &Maintainer{Dependencies: p, BackPressure: newBackPressure(), runLock: make(chan struct{}, 1)}
}

// Report has the counters of one or more runs.
type Report struct {
	Entities  int64 `json:"entities"`           // the number of entities whose blocks were rewritten
	Compacted int64 `json:"folded"`             // events compacted for the first time
	Deferred  int64 `json:"deferred,omitempty"` // new events that were indexed, and are left for a later run to compact
	Learned   int64 `json:"learned"`            // stations that became usable or much more accurate
	Located   int64 `json:"located"`            // events that gained a position, or a much more accurate one
	Expired   int64 `json:"expired"`            // events deleted by retention
	Purged    int64 `json:"purged"`             // events of erased entities
	Rebuilt   int64 `json:"rebuilt"`            // events whose postings and bitmaps were regenerated
	// Unfinished is set if other shards of a rebuild have not run yet.
	Unfinished bool `json:"unfinished,omitempty"`
}

func (r *Report) add(other Report) {
	r.Entities, r.Compacted, r.Learned = r.Entities+other.Entities, r.Compacted+other.Compacted, r.Learned+other.Learned
	r.Located, r.Expired, r.Purged = r.Located+other.Located, r.Expired+other.Expired, r.Purged+other.Purged
	r.Rebuilt, r.Deferred = r.Rebuilt+other.Rebuilt, r.Deferred+other.Deferred
}

// Options configure a run.
type Options struct {
	Workers int // the number of concurrent tasks; 0 means 1
	// Rebuild, if set, makes the run a rebuild.
	Rebuild *Rebuild
	// Shard, if set, is this process's part of a rebuild's scan.
	Shard *Shard
	// Incremental makes the run's cost follow the bytes written: it merges postings by size tier, instead of into each key's blocks, and
	// defers the compaction of entities. A rebuild ignores it, and so does a run that expires a day.
	Incremental bool
	// MinDeferringShardSize is the number of a shard's dirty entities below which an incremental run compacts them all.
	MinDeferringShardSize int

	interval time.Duration // of RunPeriodically, and otherwise 0
}

// isSatisfiedBy reports whether p does all that o requests.
func (o Options) isSatisfiedBy(p *runRecord) bool {
	if o.Rebuild != nil {
		return p.Rebuild.equal(o.Rebuild)
	}
	return o.Incremental || !p.Incremental
}

// Run finishes any run in progress, and then executes one over all events acknowledged before the call, if there is pending work.
func (m *Maintainer) Run(ctx context.Context, o Options) (Report, error) {
	// A Shard without tasks must not restart a rebuild that the other shards have finished.
	if o.Shard.Split().Index >= m.Journal.LastState().ShardCount() {
		return Report{Unfinished: true}, nil
	}
	ctx = store.WithReserve(ctx) // expiry and purging free space on a full disk
	var total Report
	err := m.withRunLock(ctx, func() error {
		for {
			p, err := m.readRunRecord(ctx)
			if err != nil {
				return err
			}
			joined := !p.Finished && o.Rebuild != nil && p.Rebuild.equal(o.Rebuild)
			if p.Finished {
				if p, err = m.beginRun(ctx, p, o); err != nil {
					return err
				}
				if joined = o.isSatisfiedBy(p); p.Finished && joined {
					return nil
				} else if p.Finished { // another process completed a concurrent run of another kind
					continue
				}
			}
			report, err := m.executeRun(ctx, p, o)
			if total.add(report); err != nil || joined {
				total.Unfinished = report.Unfinished
				return err
			}
		}
	})
	if err != nil || total.Unfinished {
		return total, err
	}
	if err := m.Index.Labels.PersistResolved(ctx); err != nil {
		return total, err
	}
	if err := m.Index.Traits.Compact(ctx); err != nil {
		return total, err
	}
	if err := m.Index.Labels.CollectGarbage(ctx); err != nil {
		return total, err
	}
	return total, m.reclaimSpace(ctx, o.Incremental && total.Compacted+total.Deferred > 0 && total.Expired == 0)
}

func (m *Maintainer) withRunLock(ctx context.Context, operation func() error) error {
	select {
	case m.runLock <- struct{}{}:
		defer func() { <-m.runLock }()
		return operation()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// RunPeriodically starts an incremental run after each interval until ctx is done. The next one resumes a failed run. While maintenance is
// behind, runs follow each other at once and use all of workers instead of half, and BackPressure slows ingest.
func (m *Maintainer) RunPeriodically(ctx context.Context, interval time.Duration, workers int) {
	for m.BackPressure.IsBehind() || sleepContext(ctx, interval) == nil {
		start, lastNumber := time.Now(), m.BackPressure.getRunNumber()
		report, err := m.Run(ctx, Options{Workers: workers, Incremental: true, MinDeferringShardSize: minDeferringShardSize, interval: interval})
		if err != nil || m.BackPressure.getRunNumber() == lastNumber {
			m.BackPressure.endRun() // with no run in progress, this removes the limit
		}
		switch {
		case err == nil:
			m.Log.Info("maintained", "took", time.Since(start).Round(time.Millisecond), "folded", report.Compacted, "deferred", report.Deferred, "located", report.Located)
		case ctx.Err() == nil:
			m.Log.Error("maintenance run failed and will be retried", "error", err)
		}
	}
}

// countWorkers returns the number of concurrent tasks. A periodic run leaves half of o.Workers to ingest and queries, unless it is behind.
func (m *Maintainer) countWorkers(o Options) int {
	if o.interval > 0 && !m.BackPressure.IsBehind() {
		return max(o.Workers/2, 1)
	}
	return max(o.Workers, 1)
}

func sleepContext(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
