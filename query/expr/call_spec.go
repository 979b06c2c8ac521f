package expr

import (
	"time"

	"spoor/query"
	"spoor/query/match"
	"spoor/query/stay"
	"spoor/schema"
)

// callSpec is a call with parsed arguments. It is immutable.
type callSpec struct {
	*function
	name   string
	schema *schema.Schema
	key    string // a cache key, which is equal for calls that must have the same result

	dimension match.Dimension
	match     match.Match
	stayMatch match.Match // replaces match in a call that reads stays, since it selects stays and not events
	steps     []match.Match
	duration  schema.Time
	circle    query.Circle
	// projection lists the dimensions that the call reads, except the entity id.
	projection []string
	// needsOnlyNewest is set if the result depends only on the newest event that has a value.
	needsOnlyNewest bool

	from, to  windowBound
	boundText [2]string
	timeOfDay *timeOfDayRange
	// fixedWindow is set in a segment, where it replaces from and to.
	fixedWindow *query.SegmentWindow
}

// listDimensions returns the dimensions that the call's arguments name.
func (s *callSpec) listDimensions() (names []string) {
	if s.signature == signatureDimension || s.signature == signatureLinkedDimension {
		names = append(names, s.dimension.Name)
	}
	for _, m := range append([]match.Match{s.match, s.stayMatch}, s.steps...) {
		for i := range m {
			names = append(names, m[i].Name)
		}
	}
	return names
}

// eventFilter applies a call's match and time of day. It is not safe for concurrent use.
type eventFilter struct {
	spec    *callSpec
	matcher match.Matcher
}

func (s *callSpec) newEventFilter() eventFilter {
	if s.readsStays() {
		return eventFilter{spec: new(callSpec)}
	}
	return eventFilter{s, s.match.NewMatcher()}
}

func (f *eventFilter) acceptsAll() bool { return f.spec.timeOfDay == nil && len(f.spec.match) == 0 }

func (f *eventFilter) accepts(e *schema.Event) bool {
	return f.spec.isInTimeOfDay(e.Time) && f.matcher.Matches(e)
}

// selectEvents returns the accepted events, for which it may overwrite buffer.
func (f *eventFilter) selectEvents(buffer *[]*schema.Event, events []*schema.Event) []*schema.Event {
	if f.acceptsAll() {
		return events
	}
	*buffer = (*buffer)[:0]
	for _, e := range events {
		if f.accepts(e) {
			*buffer = append(*buffer, e)
		}
	}
	return *buffer
}

// windowBound is an absolute time or, if isRelative, an offset from now.
type windowBound struct {
	time       schema.Time
	isRelative bool
	// months, if not 0, replaces time with an offset in the calendar months of zone.
	months int
	zone   *time.Location
}

func (b windowBound) resolve(now schema.Time) schema.Time {
	if b.months != 0 {
		return query.AddMonths(b.zone, now, b.months)
	}
	if b.isRelative {
		return max(b.time+now, 0)
	}
	return b.time
}

// resolveWindow returns the window of the events that the call reads as of now.
func (s *callSpec) resolveWindow(now schema.Time) schema.Window {
	w := s.resolveRequestedWindow(now)
	if !s.readsStays() {
		return w
	}
	expanded := stay.DefaultOptions().ExpandWindow(w)
	return schema.Window{From: expanded.From, To: max(w.To, min(expanded.To, now+1))}
}

// resolveRequestedWindow returns the call's window as of now. In a rule it can include now, but no later time.
func (s *callSpec) resolveRequestedWindow(now schema.Time) schema.Window {
	if s.fixedWindow != nil {
		return s.fixedWindow.Window
	}
	w := schema.Window{From: s.from.resolve(now), To: s.to.resolve(now)}
	if w.To > now || s.to == (windowBound{isRelative: true}) {
		w.To = now + 1
	}
	return w
}

// timeOfDayRange is a range of local time in each day. It may wrap past midnight.
type timeOfDayRange struct{ from, to schema.Time }

const day = schema.Time(24 * time.Hour / time.Millisecond)

func (s *callSpec) isInTimeOfDay(t schema.Time) bool {
	if s.timeOfDay == nil {
		return true
	}
	return (t+s.schema.Offset(t)-s.timeOfDay.from+day)%day < s.timeOfDay.getLength()
}

// getLength returns a whole day if the bounds are equal.
func (r *timeOfDayRange) getLength() schema.Time { return (r.to-r.from+day-1)%day + 1 }
