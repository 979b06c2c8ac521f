package query

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"spoor/bitmap"
	"spoor/bitmap/dictionary"
	"spoor/bitmap/posting"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
	"spoor/store/journal"
)

var entityReaders = sync.Pool{New: func() any { return new(block.EntityReader) }}

// eventsVisitor receives consecutive events of entity i, oldest first. They are valid until it returns.
type eventsVisitor func(i int, events []*schema.Event) error

// scanEntities reads selection(i) of each normalised id, and reports which entities have an event since the retention cutoff. If visit
// returns store.ErrStopIteration, the scan continues with the next entity.
func (q *Querier) scanEntities(ctx context.Context, st *journal.State, ids []string, selection func(i int) block.Selection, visit eventsVisitor) ([]bool, error) {
	return q.forEachManifest(ctx, st, ids, selection, func(i int, reader *block.EntityReader, h *block.Manifest) error {
		return reader.ReadEventsWithRetry(ctx, q.journal.Store, h, selection(i), func(r *block.MergedBatch) error {
			if err := cmp.Or(ctx.Err(), q.Geofences.Annotate(ctx, st, selection(i).Dimensions, r.Events)); err != nil {
				return err
			}
			return visit(i, r.Events)
		})
	})
}

// forEachManifest is scanEntities for a caller that reads the events itself.
func (q *Querier) forEachManifest(ctx context.Context, st *journal.State, ids []string, selection func(i int) block.Selection,
	visit func(i int, reader *block.EntityReader, h *block.Manifest) error) ([]bool, error) {
	reader := entityReaders.Get().(*block.EntityReader)
	defer entityReaders.Put(reader)
	exists, keys, cutoff := make([]bool, len(ids)), make([]journal.Key, len(ids)), st.Schema.RetentionCutoff(q.journal.Now())
	for i, id := range ids {
		keys[i] = st.ComputeKey(id)
	}
	err := reader.ReadManifests(ctx, q.journal.Store, keys, selection, func(i int, h *block.Manifest) error {
		exists[i] = h.HasEventsSince(cutoff)
		return store.IgnoreStopIteration(visit(i, reader, h))
	})
	return exists, err
}

// scanPrimaryEvents reads the events of a subject of the primary entity type.
func (q *Querier) scanPrimaryEvents(ctx context.Context, s *resolvedSubject, sel block.Selection, visit func([]*schema.Event) error) error {
	exists, err := q.scanEntities(ctx, s.st, []string{s.ID}, func(int) block.Selection { return sel },
		func(_ int, events []*schema.Event) error { return visit(events) })
	if err == nil && !exists[0] {
		return s.newNotFoundError()
	}
	return err
}

// scanPostings reads a linked subject's postings, with exact counts. After a concurrent compaction it calls restart and retries.
func (q *Querier) scanPostings(ctx context.Context, s *resolvedSubject, w schema.Window, restart func(), visit func([]posting.Posting) error) error {
	keys, exists := []bitmap.Key{bitmap.NewKey(s.Type, s.value)}, false
	err := block.RetryIfMoved(func() error {
		restart()
		return q.index.ReadPostings(ctx, s.st, keys, w, func(_ int, postings []posting.Posting) error {
			exists = true
			postings, err := q.resolveAmbiguousPostings(ctx, s, postings)
			if err != nil {
				return err
			}
			return visit(postings)
		})
	})
	if retainedWindow := (schema.Window{From: s.cutoff, To: schema.MaxTime}); err == nil && !exists && w != retainedWindow {
		err = block.RetryIfMoved(func() error {
			return q.index.ReadPostings(ctx, s.st, keys, retainedWindow, func(int, []posting.Posting) error { return store.ErrStopIteration })
		})
	}
	switch {
	case errors.Is(err, store.ErrStopIteration):
		return nil
	case err == nil && !exists:
		return s.newNotFoundError()
	}
	return err
}

func (q *Querier) resolveAmbiguousPostings(ctx context.Context, s *resolvedSubject, postings []posting.Posting) ([]posting.Posting, error) {
	var ambiguous []*posting.Posting
	for i := range postings {
		if v := &postings[i]; v.Ambiguous {
			v.Count, ambiguous = 0, append(ambiguous, v)
		}
	}
	if len(ambiguous) == 0 {
		return postings, nil
	}
	err := q.scanPostingEvents(ctx, s, ambiguous, func(v *posting.Posting, _ *schema.Event) { v.Count++ })
	return slices.DeleteFunc(postings, func(v posting.Posting) bool { return v.Count == 0 }), err
}

// scanPostingEvents reads the events of postings, which are sorted by ordinal and then time.
func (q *Querier) scanPostingEvents(ctx context.Context, s *resolvedSubject, postings []*posting.Posting, found func(*posting.Posting, *schema.Event)) error {
	var ordinals []dictionary.Ordinal
	var byEntity [][]*posting.Posting
	for i, v := range postings {
		if i == 0 || v.Ordinal != postings[i-1].Ordinal {
			ordinals, byEntity = append(ordinals, v.Ordinal), append(byEntity, postings[i:i])
		}
		entityPostings := &byEntity[len(byEntity)-1]
		*entityPostings = (*entityPostings)[:len(*entityPostings)+1]
	}
	ids, err := q.index.Dictionary.ReadIDs(ctx, ordinals)
	if err != nil {
		return err
	}
	dimension := schema.NewDimension(s.Type)
	var values []schema.Value
	_, err = q.scanEntities(ctx, s.st, ids, func(i int) block.Selection {
		return block.Selection{Window: schema.Window{From: byEntity[i][0].Time, To: byEntity[i][len(byEntity[i])-1].Time + 1}}
	}, func(i int, events []*schema.Event) error {
		for _, e := range events {
			index, ok := slices.BinarySearchFunc(byEntity[i], e.Time, func(v *posting.Posting, t schema.Time) int { return int(v.Time - t) })
			if !ok {
				continue
			}
			if values = dimension.AppendEntities(values[:0], e); slices.Contains(values, s.value) {
				found(byEntity[i][index], e)
			}
		}
		return nil
	})
	return err
}
