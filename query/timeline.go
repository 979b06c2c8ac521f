package query

import (
	"cmp"
	"context"
	"encoding/binary"
	"slices"
	"sort"

	"github.com/zeebo/xxh3"

	"spoor/bitmap/posting"
	"spoor/internal/wire"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
)

// A timeline page ends early, with a next cursor, once it exceeds maxPageBytes.
const maxPageBytes = 16 << 20

// TimelineOptions selects a page of events.
type TimelineOptions struct {
	Ascending bool // whether the oldest event is first
	Filter    Filter
	// OnEvent, if set, receives a copy of each event of the page, in order. Snapshots hold only JSON, so they are not used.
	OnEvent func(*schema.Event)
	Paging
}

// Filter selects the events that have a value of Dimension. The zero Filter selects all events.
type Filter struct {
	Dimension string
	Value     *string // if set, the required value
	Min, Max  string  // if set, inclusive bounds on a numeric value
}

func (f Filter) compile() (func(*schema.Event) bool, error) {
	if f.Dimension == "" {
		if f != (Filter{}) {
			return nil, NewInvalidError("the parameters value, min and max require a dimension, but dimension is empty")
		}
		return func(*schema.Event) bool { return true }, nil
	}
	minValue, maxValue := schema.Text(f.Min).AsNumber(), schema.Text(f.Max).AsNumber()
	if minValue.IsNumber() != (f.Min != "") || maxValue.IsNumber() != (f.Max != "") {
		return nil, NewInvalidError("min and max must be numbers, got %.40q and %.40q", f.Min, f.Max)
	}
	var candidates, values []schema.Value
	if f.Value != nil {
		candidates = schema.ParseCandidates(f.Dimension, *f.Value)
	}
	matches := func(v schema.Value) bool {
		n := v.AsNumber()
		return (f.Value == nil || slices.Contains(candidates, v)) &&
			(f.Min == "" || n.IsNumber() && n.Compare(minValue) >= 0) && (f.Max == "" || n.IsNumber() && n.Compare(maxValue) <= 0)
	}
	dimension := schema.NewDimension(f.Dimension)
	return func(e *schema.Event) bool {
		values = dimension.Append(values[:0], e)
		return slices.ContainsFunc(values, matches)
	}, nil
}

type sortKey struct {
	time     schema.Time
	identity schema.Identity
}

type renderedEvent struct {
	sortKey
	json  []byte
	event *schema.Event // the decoded event, set only for TimelineOptions.OnEvent
}

func (e *renderedEvent) countBytes() int {
	const structBytes = 56
	return structBytes + cap(e.json)
}

type timelineWriter struct {
	schema          *schema.Schema
	filter          func(*schema.Event) bool
	onEvent         func(*schema.Event)
	direction       int      // the sort direction: 1 for oldest first, or -1 for newest first
	startAfterKey   *sortKey // the last event of the previous page
	remainingEvents int
	json            []byte
	start           int // offset of the page in json
	lastKey         sortKey
	hasMore         bool
	firstTime       schema.Time // the time of the page's first event
	// previousSpan is the time between the first and last events of the previous page.
	previousSpan schema.Time
	// remainder has the events that follow the page, if they are in the millisecond of after.
	remainder snapshot
}

func (t *timelineWriter) renderEvent(position sortKey, e *schema.Event) renderedEvent {
	rendered := renderedEvent{sortKey: position, json: t.schema.AppendJSON(nil, e)}
	if t.onEvent != nil {
		rendered.event = e.Clone()
	}
	return rendered
}

// addRemainder buffers an event that did not fit the page, and reports whether it was buffered.
func (t *timelineWriter) addRemainder(e renderedEvent) bool {
	if t.onEvent != nil || !t.isCursorTime(e.time) || t.remainder.bytes >= maxSnapshotBytes {
		return false
	}
	t.remainder.events, t.remainder.bytes = append(t.remainder.events, e), t.remainder.bytes+e.countBytes()
	return true
}

func (t *timelineWriter) isCursorTime(time schema.Time) bool {
	return t.startAfterKey != nil && time == t.startAfterKey.time
}

// addRendered appends events until the page is full, and returns those that did not fit.
func (t *timelineWriter) addRendered(events []renderedEvent) []renderedEvent {
	for ; len(events) > 0 && t.reserveEvent(); events = events[1:] {
		if len(t.json) == t.start {
			t.firstTime = events[0].time
		}
		t.json, t.remainingEvents, t.lastKey = append(t.json, events[0].json...), t.remainingEvents-1, events[0].sortKey
		if t.onEvent != nil {
			t.onEvent(events[0].event)
		}
	}
	return events
}

// fillFromSnapshot writes the page if cached extends past it, and reports whether it did so.
func (t *timelineWriter) fillFromSnapshot(cached *snapshot, w schema.Window) bool {
	if cached == nil || t.onEvent != nil || !t.isCursorTime(cached.afterEvent.time) || !w.Contains(t.startAfterKey.time) || t.compare(cached.afterEvent, *t.startAfterKey) > 0 {
		return false
	}
	start := sort.Search(len(cached.events), func(i int) bool { return t.compare(*t.startAfterKey, cached.events[i].sortKey) < 0 })
	filled := *t
	if filled.addRendered(cached.events[start:]); filled.hasMore {
		*t = filled
	}
	return t.hasMore
}

func (t *timelineWriter) compare(a, b sortKey) int {
	return t.direction * cmp.Or(cmp.Compare(a.time, b.time), a.identity.Compare(b.identity))
}

// reserveEvent appends a separator if another event fits. Otherwise it sets hasMore and returns false.
func (t *timelineWriter) reserveEvent() bool {
	if t.hasMore = t.isFull(); !t.hasMore && len(t.json) > t.start {
		t.json = append(t.json, ',')
	}
	return !t.hasMore
}

func (t *timelineWriter) isFull() bool {
	return t.remainingEvents == 0 || len(t.json)-t.start > maxPageBytes
}

// AppendTimeline appends a page of an entity's events to dst, as JSON objects with commas
// between them, and returns the cursor of the next page if there is one.
func (q *Querier) AppendTimeline(ctx context.Context, dst []byte, requested Subject, o TimelineOptions) (json []byte, next string, err error) {
	t := timelineWriter{direction: -1, json: dst, start: len(dst), onEvent: o.OnEvent}
	if o.Ascending {
		t.direction = 1
	}
	if t.remainingEvents, err = o.resolveLimit(defaultPageLimit); err != nil {
		return dst, "", err
	}
	if t.filter, err = o.Filter.compile(); err != nil {
		return dst, "", err
	}
	var key snapshotKey
	err = o.decodeCursor(timelineCursor, func(r *wire.Reader) {
		t.startAfterKey = &sortKey{schema.Time(r.ReadUint()) & schema.MaxTime, schema.Identity{Hi: r.ReadUint(), Lo: r.ReadUint()}}
		t.previousSpan, key.listingID = schema.Time(readOptionalUint(r))&schema.MaxTime, readOptionalUint(r)
	})
	if err != nil {
		return dst, "", err
	}
	s, err := q.resolveSubject(ctx, requested)
	if err != nil {
		return dst, "", err
	}
	if t.schema = s.st.Schema; t.startAfterKey != nil && o.Ascending {
		s.Window.From = max(s.Window.From, t.startAfterKey.time)
	} else if t.startAfterKey != nil {
		s.Window.To = min(s.Window.To, t.startAfterKey.time+1)
	}
	if f := o.Filter; t.startAfterKey != nil {
		if key, err = q.makeSnapshotKey(ctx, s, key.listingID, o.Ascending, f.Dimension, formatOptional(f.Value), f.Min, f.Max); err != nil {
			return dst, "", err
		}
	}
	switch {
	case t.startAfterKey != nil && t.fillFromSnapshot(q.snapshots.get(key), s.Window):
	case s.isLinked():
		err = q.fillLinkedTimeline(ctx, s, &t)
	default:
		err = q.scanPrimaryEvents(ctx, s, block.Selection{Window: s.Window, Descending: !o.Ascending, LimitHint: t.remainingEvents + 1}, t.addPrimaryEvents)
	}
	if err != nil || !t.hasMore {
		return t.json, "", err
	}
	if len(t.remainder.events) > 0 {
		q.snapshots.put(&snapshot{key: key, afterEvent: t.lastKey, events: t.remainder.events, bytes: t.remainder.bytes})
	}
	return t.json, t.makeNextCursor(key.listingID), nil
}

func (t *timelineWriter) makeNextCursor(listingID uint64) string {
	var content []byte
	span := schema.Time(t.direction) * (t.lastKey.time - t.firstTime)
	for _, field := range [...]uint64{uint64(t.lastKey.time), t.lastKey.identity.Hi, t.lastKey.identity.Lo, uint64(span)} {
		content = binary.AppendUvarint(content, field)
	}
	if t.isCursorTime(t.lastKey.time) {
		content = binary.AppendUvarint(content, listingID)
	}
	return encodeCursor(timelineCursor, content)
}

func (t *timelineWriter) addPrimaryEvents(events []*schema.Event) error {
	for i := range events {
		e := events[i]
		if t.direction < 0 {
			e = events[len(events)-1-i]
		}
		if t.startAfterKey != nil && e.Time == t.startAfterKey.time && t.compare(*t.startAfterKey, sortKey{e.Time, e.Identity()}) >= 0 || !t.filter(e) {
			continue
		}
		if !t.reserveEvent() {
			if t.isCursorTime(e.Time) && t.addRemainder(t.renderEvent(sortKey{e.Time, e.Identity()}, e)) {
				continue
			}
			return store.ErrStopIteration
		}
		if len(t.json) == t.start {
			t.firstTime = e.Time
		}
		if t.onEvent != nil {
			t.onEvent(e.Clone())
		}
		if t.json, t.remainingEvents = t.schema.AppendJSON(t.json, e), t.remainingEvents-1; t.isFull() {
			t.lastKey = sortKey{e.Time, e.Identity()}
		}
	}
	if t.hasMore {
		return store.ErrStopIteration
	}
	return nil
}

// fillLinkedTimeline reads growing windows from the cursor until the page is full, so its cost is independent of later postings.
func (q *Querier) fillLinkedTimeline(ctx context.Context, s *resolvedSubject, t *timelineWriter) error {
	if t.startAfterKey == nil {
		return q.addLinkedWindow(ctx, s, t, s.Window)
	}
	const growthFactor = 32
	for remaining, span := s.Window, min(t.previousSpan+1, schema.MaxTime)*4; ; span = min(span, schema.MaxTime) * growthFactor {
		w := remaining
		if t.direction > 0 {
			w.To = min(w.To, w.From+span)
			remaining.From = w.To
		} else {
			w.From = max(w.From, w.To-span)
			remaining.To = w.From
		}
		if err := q.addLinkedWindow(ctx, s, t, w); err != nil || t.hasMore || remaining.From >= remaining.To {
			return err
		}
	}
}

// addLinkedWindow adds the events of the nearest postings in w, in batches, until the page is full.
func (q *Querier) addLinkedWindow(ctx context.Context, s *resolvedSubject, t *timelineWriter, w schema.Window) error {
	for postingLimit := t.remainingEvents + 1; ; postingLimit = min(2*postingLimit, MaxLimit) {
		postings, more, err := q.readNearestPostings(ctx, s, w, t.direction, postingLimit)
		if err != nil || len(postings) == 0 {
			return err
		}
		if more && t.direction > 0 {
			w.From = postings[len(postings)-1].Time + 1
		} else if more {
			w.To = postings[len(postings)-1].Time
		}
		slices.SortFunc(postings, func(a, b *posting.Posting) int {
			return cmp.Or(cmp.Compare(a.Ordinal, b.Ordinal), cmp.Compare(a.Time, b.Time))
		})
		var events []renderedEvent
		trimmedCount := t.remainingEvents + 1
		err = q.scanPostingEvents(ctx, s, postings, func(_ *posting.Posting, e *schema.Event) {
			position := sortKey{e.Time, e.Identity()}
			position.identity.Hi ^= xxh3.HashString(e.Entity) // two entities can use one id
			if (t.startAfterKey == nil || t.compare(*t.startAfterKey, position) < 0) && t.filter(e) {
				if events = append(events, t.renderEvent(position, e)); len(events) > 2*trimmedCount {
					events = t.trimEvents(events)
					trimmedCount = len(events)
				}
			}
		})
		if err != nil {
			return err
		}
		for _, e := range t.addRendered(t.trimEvents(events)) {
			if !t.addRemainder(e) {
				break
			}
		}
		if t.hasMore || !more {
			return nil
		}
	}
}

// trimEvents sorts events, and returns those that the page or its remainder can use, which are a prefix.
func (t *timelineWriter) trimEvents(events []renderedEvent) []renderedEvent {
	slices.SortFunc(events, func(a, b renderedEvent) int { return t.compare(a.sortKey, b.sortKey) })
	count := min(len(events), t.remainingEvents+1)
	for size := 0; count < len(events) && size < maxSnapshotBytes && t.isCursorTime(events[count].time); count++ {
		size += events[count].countBytes()
	}
	return events[:count]
}

// readNearestPostings returns the first n postings in direction, in that order, plus any with the same time as the last.
func (q *Querier) readNearestPostings(ctx context.Context, s *resolvedSubject, w schema.Window, direction, n int) (nearest []*posting.Posting, more bool, err error) {
	var buffered []posting.Posting
	sortedCount := 0 // the length of the prefix of buffered that the last trim sorted
	trim := func() {
		slices.SortFunc(buffered, func(a, b posting.Posting) int { return direction * cmp.Compare(a.Time, b.Time) })
		sortedCount = min(n, len(buffered))
		for sortedCount < len(buffered) && buffered[sortedCount].Time == buffered[sortedCount-1].Time {
			sortedCount++
		}
		buffered, more = buffered[:sortedCount], more || sortedCount < len(buffered)
	}
	err = q.scanPostings(ctx, s, w, func() { buffered, sortedCount, more = nil, 0, false }, func(postings []posting.Posting) error {
		for _, v := range postings {
			if sortedCount >= n && direction*cmp.Compare(v.Time, buffered[sortedCount-1].Time) > 0 {
				more = true
			} else if buffered = append(buffered, v); len(buffered) > 4*max(n, sortedCount) {
				trim()
			}
		}
		return ctx.Err()
	})
	trim()
	for i := range buffered {
		nearest = append(nearest, &buffered[i])
	}
	return nearest, more, err
}
