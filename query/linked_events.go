package query

import (
	"cmp"
	"context"
	"slices"

	"spoor/bitmap/dictionary"
	"spoor/bitmap/posting"
	"spoor/schema"
)

// linkedBatchSize is the number of postings whose events are buffered at once.
const linkedBatchSize = 8192

// eventLoader returns the events of postings, which are sorted by ordinal and then time.
type eventLoader func(ctx context.Context, postings []*posting.Posting) ([]*schema.Event, error)

// scanLinkedEvents visits a linked entity's events in order of time and then entity id.
func (er *EntityReader) scanLinkedEvents(ctx context.Context, w schema.Window, load eventLoader, visit func([]*schema.Event) error) error {
	lastVisited := schema.Time(-1) // lastVisited prevents a restarted read from repeating events
	return er.q.scanPostings(ctx, er.subject, w, func() {}, func(entries []posting.Posting) error {
		remaining := make([]*posting.Posting, 0, len(entries))
		for i := range entries {
			if entries[i].Time > lastVisited {
				remaining = append(remaining, &entries[i])
			}
		}
		if len(remaining) > linkedBatchSize {
			slices.SortFunc(remaining, func(a, b *posting.Posting) int { return cmp.Compare(a.Time, b.Time) })
		}
		for len(remaining) > 0 {
			size := min(linkedBatchSize, len(remaining))
			for size < len(remaining) && remaining[size].Time == remaining[size-1].Time {
				size++
			}
			batch := remaining[:size]
			remaining = remaining[size:]
			slices.SortFunc(batch, func(a, b *posting.Posting) int {
				return cmp.Or(cmp.Compare(a.Ordinal, b.Ordinal), cmp.Compare(a.Time, b.Time))
			})
			events, err := load(ctx, batch)
			if err != nil {
				return err
			}
			if len(events) == 0 {
				continue
			}
			slices.SortStableFunc(events, func(a, b *schema.Event) int {
				if a.Time != b.Time {
					return cmp.Compare(a.Time, b.Time)
				}
				return cmp.Compare(a.Entity, b.Entity)
			})
			lastVisited = events[len(events)-1].Time
			if err := visit(events); err != nil {
				return err
			}
		}
		return nil
	})
}

// loadEvents reads complete events from the rows of the postings' primary entities.
func (er *EntityReader) loadEvents(ctx context.Context, postings []*posting.Posting) (events []*schema.Event, err error) {
	err = er.q.scanPostingEvents(ctx, er.subject, postings, func(_ *posting.Posting, e *schema.Event) { events = append(events, e.Clone()) })
	return events, err
}

// loadHeaders builds events that have only Entity and Time, which the postings give without a read of events.
func (er *EntityReader) loadHeaders(ctx context.Context, postings []*posting.Posting) ([]*schema.Event, error) {
	ordinals := make([]dictionary.Ordinal, len(postings))
	for i, posting := range postings {
		ordinals[i] = posting.Ordinal
	}
	ordinals = slices.Compact(ordinals)
	ids, err := er.q.index.Dictionary.ReadIDs(ctx, ordinals)
	if err != nil {
		return nil, err
	}
	headers, idIndex := make([]schema.Event, len(postings)), 0
	var events []*schema.Event
	for i, posting := range postings {
		if posting.Ordinal != ordinals[idIndex] {
			idIndex++
		}
		if ids[idIndex] == "" {
			continue
		}
		headers[i] = schema.Event{Entity: ids[idIndex], Time: posting.Time}
		for range posting.Count {
			events = append(events, &headers[i])
		}
	}
	return events, nil
}
