package query

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"spoor/bitmap"
	"spoor/bitmap/dictionary"
	"spoor/bitmap/posting"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
	"spoor/store/journal"
)

// EntityReader reads one existing entity. Its manifest is read once and shared by all calls. It is valid until the callback returns.
type EntityReader struct {
	State *journal.State
	// Manifest is empty for an entity that is read from postings.
	Manifest block.Manifest
	// Visible hides the events and postings outside it from every scan. A To of 0 is unbounded.
	Visible schema.Window

	q       *Querier
	reader  *block.EntityReader
	subject *resolvedSubject
}

// ReadEntities calls visit for each of ids that exists, where i is its index in ids.
func (q *Querier) ReadEntities(ctx context.Context, entityType string, ids []string, visit func(i int, h *EntityReader) error) error {
	st, err := q.journal.State(ctx)
	if err != nil {
		return err
	}
	if err := checkEntityType(st, entityType); err != nil {
		return err
	}
	keys, subjects, indexes := make([]journal.Key, 0, len(ids)), make([]*resolvedSubject, 0, len(ids)), make([]int, 0, len(ids))
	for i, id := range ids {
		s, err := q.resolveSubject(ctx, Subject{entityType, id, schema.UnboundedWindow()})
		if err == nil && s.isLinked() {
			if err = q.scanPostings(ctx, s, s.Window, func() {}, func([]posting.Posting) error { return store.ErrStopIteration }); err == nil {
				if err := visit(i, &EntityReader{State: st, q: q, subject: s}); err != nil {
					return err
				}
			}
		} else if err == nil {
			keys, subjects, indexes = append(keys, st.ComputeKey(s.ID)), append(subjects, s), append(indexes, i)
		}
		if err != nil && !errors.Is(err, ErrNotFound) {
			return err
		}
	}
	return q.ReadEntitiesByKey(ctx, st, keys, func(n int, h *EntityReader) error {
		h.subject.ID = subjects[n].ID
		return visit(indexes[n], h)
	})
}

// ReadEntitiesByKey is ReadEntities for the keys of primary entities.
func (q *Querier) ReadEntitiesByKey(ctx context.Context, st *journal.State, keys []journal.Key, visit func(i int, h *EntityReader) error) error {
	return q.readManifests(ctx, st, keys, func(i int, h *EntityReader) error {
		if !h.Manifest.HasEventsSince(max(h.subject.cutoff, 1)) {
			return nil
		}
		return visit(i, h)
	})
}

func (q *Querier) readManifests(ctx context.Context, st *journal.State, keys []journal.Key, visit func(i int, h *EntityReader) error) error {
	reader := entityReaders.Get().(*block.EntityReader)
	defer entityReaders.Put(reader)
	cutoff := st.Schema.RetentionCutoff(q.journal.Now())
	return reader.ReadManifests(ctx, q.journal.Store, keys, block.SelectAll, func(i int, h *block.Manifest) error {
		return visit(i, &EntityReader{State: st, Manifest: *h, q: q, reader: reader, subject: &resolvedSubject{st: st, cutoff: cutoff}})
	})
}

// ReadPrimaryEntities calls visit for each of the normalised ids, whose keys are keys. An id that does not exist has no events.
func (q *Querier) ReadPrimaryEntities(ctx context.Context, st *journal.State, ids []string, keys []journal.Key, visit func(i int, h *EntityReader) error) error {
	return q.readManifests(ctx, st, keys, func(i int, h *EntityReader) error {
		h.subject.ID = ids[i]
		return visit(i, h)
	})
}

// ClampWindow returns the part of w that is retained and visible. It may be reversed.
func (er *EntityReader) ClampWindow(w schema.Window) schema.Window {
	return schema.Window{From: max(w.From, er.subject.cutoff, er.Visible.From), To: min(w.To, cmp.Or(er.Visible.To, w.To))}
}

// ReadID returns the normalised id. It must not be called during ScanEvents.
func (er *EntityReader) ReadID(ctx context.Context) (id string, err error) {
	if er.subject.ID == "" {
		err = er.ScanEvents(ctx, schema.Window{From: er.Manifest.LastTime(), To: schema.MaxTime}, func([]*schema.Event) error { return nil })
	}
	return er.subject.ID, err
}

// ScanEvents visits the events in w, oldest first; they are valid until visit returns. A linked entity's events are those that contain its
// value, as in its timeline.
func (er *EntityReader) ScanEvents(ctx context.Context, w schema.Window, visit func([]*schema.Event) error) error {
	return er.ScanDimensions(ctx, w, nil, visit)
}

// ScanDimensions is ScanEvents with a projection: unless dimensions is nil, events may omit everything else except Entity and Time.
func (er *EntityReader) ScanDimensions(ctx context.Context, w schema.Window, dimensions []string, visit func([]*schema.Event) error) error {
	return er.scanSelection(ctx, block.Selection{Window: w, Dimensions: dimensions}, block.ColumnOptions{}, visit)
}

// ScanColumns is ScanDimensions through the cache of decoded columns. It may omit the events that pass none of filters, if there are any.
func (er *EntityReader) ScanColumns(ctx context.Context, sel block.Selection, filters []block.FieldFilter, visit func([]*schema.Event) error) error {
	return er.scanSelection(ctx, sel, block.ColumnOptions{Filters: filters, Cache: er.q.columns}, visit)
}

func (er *EntityReader) scanSelection(ctx context.Context, sel block.Selection, options block.ColumnOptions, visit func([]*schema.Event) error) error {
	if sel.Window = er.ClampWindow(sel.Window); sel.Window.From >= sel.Window.To {
		return nil
	}
	if er.subject.isLinked() && sel.Dimensions != nil && len(sel.Dimensions) == 0 { // postings have the entity and the time
		return er.scanLinkedEvents(ctx, sel.Window, er.loadHeaders, visit)
	} else if er.subject.isLinked() {
		return er.scanLinkedEvents(ctx, sel.Window, er.loadEvents, visit)
	}
	return er.reader.ReadColumns(ctx, er.q.journal.Store, &er.Manifest, sel, options, func(r *block.MergedBatch) error {
		if er.subject.ID == "" {
			er.subject.ID = strings.Clone(r.Events[0].Entity)
		}
		if err := er.q.Geofences.Annotate(ctx, er.State, sel.Dimensions, r.Events); err != nil {
			return err
		}
		return visit(r.Events)
	})
}

// ReadOrdinal returns the entity's ordinal in bitmaps and postings, or dictionary.InvalidOrdinal.
func (er *EntityReader) ReadOrdinal(ctx context.Context) (dictionary.Ordinal, error) {
	if er.subject.isLinked() {
		return dictionary.InvalidOrdinal, nil
	}
	entries, err := er.q.index.Dictionary.Read(ctx, []journal.Key{journal.Key(er.Manifest.Row)})
	if err != nil {
		return dictionary.InvalidOrdinal, err
	}
	return entries[0].Ordinal, nil
}

// HasLabel is Querier.HasLabel. Only primary entities have labels.
func (er *EntityReader) HasLabel(ctx context.Context, name string) (bool, error) {
	id, err := er.ReadID(ctx)
	if err != nil || er.subject.isLinked() {
		return false, err
	}
	return er.q.HasLabel(ctx, name, id)
}

// ScanPostings reads the postings of values of a linked dimension. It may visit a posting twice.
func (er *EntityReader) ScanPostings(ctx context.Context, dimension string, values []schema.Value, w schema.Window, visit func([]posting.Posting) error) error {
	if err := checkEntityType(er.State, dimension); err != nil {
		return err
	}
	var keys []bitmap.Key
	for _, v := range values {
		if key, ok := bitmap.NewPostingKey(dimension, v); ok {
			keys = append(keys, key)
		}
	}
	if w = er.ClampWindow(w); w.From >= w.To || len(keys) == 0 {
		return nil
	}
	slices.Sort(keys)
	keys = slices.Compact(keys)
	return block.RetryIfMoved(func() error {
		return er.q.index.ReadPostings(ctx, er.State, keys, w, func(_ int, postings []posting.Posting) error { return visit(postings) })
	})
}
