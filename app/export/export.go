// Package export streams a store's events to files and tables that other programs read.
package export

import (
	"context"
	"encoding/hex"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"spoor/app/engine"
	"spoor/internal/table"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
	"spoor/store/journal"
)

// Options select the events to export.
type Options struct {
	Window schema.Window
	Split  store.Split
	// Cohort, if set, selects the entities. It cannot be combined with Since or Erasures.
	Cohort *Cohort
	// Since, if set, is an earlier export's Token. Most events of that export are omitted.
	Since string
	// Erasures, if set, receives a CSV of each erased entity's key and the time before which its events are erased.
	Erasures io.Writer
}

// Summary describes a finished export.
type Summary struct {
	Events   int64 `json:"events"`
	Erasures int64 `json:"erasures,omitempty"`
	// Unknown counts the entities of Options.Cohort that have no events in any window.
	Unknown int64 `json:"unknown,omitempty"`
	// Token is empty for a cohort, since an entity that joins it has older events to export.
	Token string `json:"token,omitempty"`
}

// Target is an output format and destination. Each worker writes to it through its own partWriter.
type Target interface {
	newPartWriter() partWriter
	// finish is called after every partWriter has been flushed.
	finish(context.Context) error
}

// twoPassTarget is a Target that reads the events once before it is written to.
type twoPassTarget interface {
	// prepare may call scan, which exports the same events to another Target. They may lack their ids, stations and positions.
	prepare(scan func(Target) error) error
}

type partWriter interface {
	// addEvents writes events of one entity, which are valid until it returns. An entity's calls are consecutive and in time order, and
	// never split a millisecond.
	addEvents(ctx context.Context, key string, events []*schema.Event) error
	flush(context.Context) error
}

// manifestBatch is cloned manifests and the arena that holds their bytes.
type manifestBatch struct {
	manifests []block.Manifest
	arena     block.Arena
	bytes     int
}

var manifestBatchPool = sync.Pool{New: func() any { return new(manifestBatch) }}

// release returns b to the pool, which keeps the garbage collector almost idle.
func (b *manifestBatch) release() {
	clear(b.manifests)
	b.manifests, b.bytes = b.manifests[:0], 0
	b.arena.Reset()
	manifestBatchPool.Put(b)
}

// Run exports at least every event acknowledged before the call. It needs no lock, since the reader retries after a compaction.
func Run(ctx context.Context, e *engine.Engine, o Options, target Target) (Summary, error) {
	st, err := e.Journal.Refresh(ctx)
	if err != nil {
		return Summary{}, err
	}
	next := newToken(st, o.Window, o.Split)
	x := &exporter{store: e.Journal.Store, Options: o}
	if o.Since != "" {
		if x.since, err = next.parsePrevious(o.Since); err != nil {
			return Summary{}, err
		}
		if err := x.since.addDeferredBatches(ctx, x.store); err != nil {
			return Summary{}, err
		}
	}
	x.Window.From = max(x.Window.From, st.Schema.RetentionCutoff(e.Journal.Now()))
	if twoPass, ok := target.(twoPassTarget); ok {
		firstPass := &exporter{Options: x.Options, store: x.store, since: x.since, dimensions: []string{block.AllFields}}
		firstPass.Erasures = nil
		if err := twoPass.prepare(func(t Target) error { return firstPass.writeEvents(ctx, t, e.Workers) }); err != nil {
			return Summary{}, err
		}
	}
	if err := x.writeEvents(ctx, target, e.Workers); err != nil {
		return Summary{}, err
	}
	summary := Summary{Events: x.eventCount.Load(), Erasures: x.erasureCount, Unknown: x.unknownCount}
	if o.Cohort == nil {
		summary.Token = next.String()
	}
	return summary, nil
}

type exporter struct {
	Options
	store        store.Store
	since        *changeToken
	dimensions   []string // see block.Selection
	eventCount   atomic.Int64
	erasureCount int64
	unknownCount int64
}

func (ex *exporter) writeEvents(ctx context.Context, target Target, workerCount int) error {
	batches := make(chan *manifestBatch, workerCount)
	tasks, taskCtx := errgroup.WithContext(ctx)
	for range workerCount {
		p := target.newPartWriter()
		tasks.Go(func() error { return ex.writeBatches(taskCtx, batches, p) })
	}
	tasks.Go(func() error {
		defer close(batches)
		return ex.scanManifests(taskCtx, batches)
	})
	if err := tasks.Wait(); err != nil {
		return err
	}
	return target.finish(ctx)
}

func (ex *exporter) scanManifests(ctx context.Context, batches chan<- *manifestBatch) error {
	const maxBatchBytes, descriptorBytes = 256 << 10, 128
	g := new(manifestBatch)
	send := func() error {
		select {
		case batches <- g:
			g = manifestBatchPool.Get().(*manifestBatch)
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	erasures := table.NewWriter(io.Discard)
	if ex.Erasures != nil {
		erasures = table.NewWriter(ex.Erasures)
	}
	if err := erasures.Write("entity_key", "erased_before"); err != nil {
		return err
	}
	var changed []schema.Window
	unknownCount, err := ex.Cohort.scanManifests(ctx, ex.store, ex.Split, func(h *block.Manifest) error {
		// Erasure marks have no epoch, so every export lists all of them.
		if h.ErasedBefore > 0 && ex.Erasures != nil {
			ex.erasureCount++
			if err := erasures.Write(hex.EncodeToString(h.Row), h.ErasedUntil().String()); err != nil {
				return err
			}
		}
		changed = ex.since.appendChangedWindows(changed[:0], h, ex.Window)
		if len(changed) == 0 || h.Measure(ex.Window).Blocks == 0 {
			return nil
		}
		g.manifests = append(g.manifests, h.Clone(&g.arena))
		size := h.Measure(schema.UnboundedWindow())
		if g.bytes += descriptorBytes*size.Blocks + size.Bytes; g.bytes < maxBatchBytes {
			return nil
		}
		return send()
	})
	if ex.unknownCount = unknownCount; err == nil {
		err = erasures.Flush()
	}
	if err != nil {
		return err
	}
	return send()
}

func (ex *exporter) writeBatches(ctx context.Context, batches <-chan *manifestBatch, p partWriter) error {
	var reader block.EntityReader
	var changed []schema.Window
	for g := range batches {
		for i := range g.manifests {
			h := &g.manifests[i]
			key := hex.EncodeToString(h.Row[:len(journal.Key{})])
			changed = ex.since.appendChangedWindows(changed[:0], h, ex.Window)
			remaining := changed
			selection := block.Selection{Window: schema.Window{From: remaining[0].From, To: remaining[len(remaining)-1].To}, Dimensions: ex.dimensions}
			err := reader.ReadEventsWithRetry(ctx, ex.store, h, selection, func(r *block.MergedBatch) error {
				events := slices.DeleteFunc(r.Events, func(e *schema.Event) bool {
					for e.Time >= remaining[0].To {
						remaining = remaining[1:]
					}
					return e.Time < remaining[0].From
				})
				ex.eventCount.Add(int64(len(events)))
				return p.addEvents(ctx, key, events)
			})
			if err != nil {
				return err
			}
		}
		g.release()
	}
	return p.flush(ctx)
}
