// Package scan visits the events of many entities in parallel: a cohort by point reads, or the whole store by table splits.
package scan

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"sync"

	"github.com/RoaringBitmap/roaring/v2"
	"golang.org/x/sync/errgroup"

	"spoor/bitmap/dictionary"
	"spoor/query/geofence"
	"spoor/schema"
	"spoor/store/block"
	"spoor/store/journal"
)

// Request selects the entities and events to scan.
type Request struct {
	// Members are the ordinals to visit. If it is nil, every entity is visited.
	Members *roaring.Bitmap
	// Window bounds Entity.ReadEvents. The zero value is unbounded.
	Window schema.Window
	// Dimensions, if not nil, is a projection: events may omit everything else except Entity and Time.
	Dimensions []string
	// Columns are the options of Entity.ReadEvents.
	Columns block.ColumnOptions
	// Geofences sets the geofences of the events. If it is nil and Dimensions names them, the scan has a registry and cache of its own.
	Geofences *geofence.Registry
	// NeedsOrdinals guarantees Entity.Ordinal even if Members is nil, for a dictionary lookup per entity.
	NeedsOrdinals bool
	// Workers is the number of visitors; 0 means GOMAXPROCS.
	Workers int
}

// Visitor is called from one goroutine. An error ends the whole scan.
type Visitor interface {
	VisitEntity(ctx context.Context, e *Entity) error
}

// VisitorFunc adapts a function to Visitor.
type VisitorFunc func(ctx context.Context, e *Entity) error

// VisitEntity calls f.
func (f VisitorFunc) VisitEntity(ctx context.Context, e *Entity) error { return f(ctx, e) }

// Run visits each selected entity that has a retained, unerased event, even if it has none in r.Window, once and in no particular order.
// It sees at least every event acknowledged before the call. It calls newVisitor once per worker, on the caller's goroutine, and returns
// the visitors for merging.
func Run[V Visitor](ctx context.Context, j *journal.Journal, d *dictionary.Dictionary, r Request, newVisitor func() V) ([]V, error) {
	st, err := j.State(ctx)
	if err != nil {
		return nil, err
	}
	r.Window, r.Workers = cmp.Or(r.Window, schema.UnboundedWindow()), cmp.Or(r.Workers, runtime.GOMAXPROCS(0))
	if r.Geofences == nil && slices.Contains(r.Dimensions, schema.GeofenceName) {
		r.Geofences = geofence.NewRegistry(j)
	}
	s := &scanner{Request: r, store: j.Store, dictionary: d, state: st, cutoff: st.Schema.RetentionCutoff(j.Now())}
	group, groupCtx := errgroup.WithContext(ctx)
	visitors, tasks := make([]V, r.Workers), make(chan task, r.Workers)
	for i := range visitors {
		visitors[i] = newVisitor()
	}
	for _, visitor := range visitors {
		group.Go(func() error {
			w := &worker{Entity: Entity{scanner: s, reader: entityReaders.Get().(*block.EntityReader)}, visitor: visitor}
			defer entityReaders.Put(w.reader)
			for run := range tasks {
				if err := run(groupCtx, w); err != nil {
					return err
				}
			}
			return nil
		})
	}
	group.Go(func() error {
		defer close(tasks)
		return s.planTasks(groupCtx, func(t task) error {
			select {
			case tasks <- t:
				return nil
			case <-groupCtx.Done():
				return groupCtx.Err()
			}
		})
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return visitors, nil
}

var entityReaders = sync.Pool{New: func() any { return new(block.EntityReader) }}

// Entity is the entity being visited. It is valid until VisitEntity returns.
type Entity struct {
	// Ordinal may be dictionary.InvalidOrdinal unless the request has Members or NeedsOrdinals.
	Ordinal dictionary.Ordinal
	// Manifest is complete. Its Row is the entity's journal.Key.
	Manifest *block.Manifest

	scanner *scanner
	reader  *block.EntityReader
}

// ReadEvents visits the distinct events in the request's window, oldest first. The events and their strings are valid until visit returns.
// Events of the same millisecond are in the same call.
func (e *Entity) ReadEvents(ctx context.Context, visit func([]*schema.Event) error) error {
	return e.readColumns(ctx, block.Selection{Window: e.scanner.Window, Dimensions: e.scanner.Dimensions}, e.scanner.Columns, visit)
}

// ReadSelection is ReadEvents with sel in place of the request's window and projection. It must not be called from visit.
func (e *Entity) ReadSelection(ctx context.Context, sel block.Selection, visit func([]*schema.Event) error) error {
	return e.readColumns(ctx, sel, block.ColumnOptions{}, visit)
}

func (e *Entity) readColumns(ctx context.Context, sel block.Selection, options block.ColumnOptions, visit func([]*schema.Event) error) error {
	if sel.Window.From = max(sel.Window.From, e.scanner.cutoff); sel.Window.From >= sel.Window.To {
		return nil
	}
	return e.reader.ReadColumns(ctx, e.scanner.store, e.Manifest, sel, options, func(batch *block.MergedBatch) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		if s := e.scanner; s.Geofences != nil {
			if err := s.Geofences.Annotate(ctx, s.state, sel.Dimensions, batch.Events); err != nil {
				return err
			}
		}
		return visit(batch.Events)
	})
}
