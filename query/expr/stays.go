package expr

import (
	"cmp"
	"slices"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"

	"spoor/query"
	"spoor/query/match"
	"spoor/query/stay"
	"spoor/schema"
)

// readsStays reports whether the call aggregates stays. It then receives all events of an expanded window, and applies its match, window
// and time of day to the stays.
func (s *callSpec) readsStays() bool { return s.name == "dwell" || s.name == "top_place" }

// stayAggregator is the common part of the aggregators of stays.
type stayAggregator struct {
	spec     *callSpec
	matcher  match.Matcher
	detector stay.Detector
	// window is the call's requested window, to which stays are clipped.
	window    schema.Window
	isFlushed bool
}

func newStayAggregator(q *callSpec, addStay func(*stay.Stay)) stayAggregator {
	return stayAggregator{spec: q, matcher: q.stayMatch.NewMatcher(), detector: stay.NewDetector(stay.DefaultOptions(), addStay)}
}

func (a *stayAggregator) setWindow(w schema.Window) { a.window = w }

// prepareCall plans q, and gives an aggregator of stays its requested window as of now.
func (ev *Evaluator) prepareCall(q *callSpec) {
	if a, ok := ev.planCall(q).aggregator.(interface{ setWindow(schema.Window) }); ok {
		a.setWindow(q.resolveRequestedWindow(ev.now))
	}
}

func (a *stayAggregator) Add(events []*schema.Event) error {
	for _, e := range events {
		a.detector.Add(e, a.matcher.Matches(e))
	}
	return nil
}

func (a *stayAggregator) flush() {
	if !a.isFlushed {
		a.isFlushed = true
		a.detector.Flush()
	}
}

// forEachPeriod visits the parts of s that are in the call's window and time of day. A period is numbered by the date on which its
// time-of-day range starts, so a night is one period.
func (a *stayAggregator) forEachPeriod(s *stay.Stay, visit func(period schema.Day, duration schema.Time)) {
	start, end, overlaps := s.Clip(a.window)
	hours := cmp.Or(a.spec.timeOfDay, &timeOfDayRange{})
	for t := start; overlaps; overlaps = t < end {
		local := t + a.spec.schema.Offset(t) - hours.from
		isInside, next := local%day < hours.getLength(), t+day-local%day
		if isInside {
			next = t + hours.getLength() - local%day
		}
		if _, transition := t.UTC().In(a.spec.schema.Zone).ZoneBounds(); !transition.IsZero() && schema.FromTime(transition) > t {
			next = min(next, schema.FromTime(transition))
		}
		if isInside {
			visit(schema.Day(local/day), min(next, end)-t)
		}
		t = next
	}
}

// dwellAggregator sums the durations of the visits that have a matching event, and whose most central fix satisfies the match's terms on
// position. That fix decides, since others stray across a boundary.
type dwellAggregator struct {
	stayAggregator
	total schema.Time
}

func newDwellAggregator(q *callSpec) aggregator {
	centreMatcher := slices.DeleteFunc(slices.Clone(q.stayMatch), func(t match.Term) bool {
		return t.Name != schema.PlaceName && t.Name != schema.DistrictName && t.Name != schema.GeofenceName
	}).NewMatcher()
	a := new(dwellAggregator)
	a.stayAggregator = newStayAggregator(q, a.addStay)
	a.detector.MatchesCentre = centreMatcher.Matches
	return a
}

func (a *dwellAggregator) addStay(s *stay.Stay) {
	if s.MarkedCount > 0 && s.IsCentreMatch && stay.DefaultOptions().IsVisit(s) {
		a.forEachPeriod(s, func(_ schema.Day, duration schema.Time) { a.total += duration })
	}
}

func (a *dwellAggregator) result() ref.Val {
	a.flush()
	return types.Double(float64(a.total) / 1000)
}

// topPlaceAggregator finds the location where the entity was in the most periods.
type topPlaceAggregator struct {
	stayAggregator
	locations []*location
	// locationsByPlace has each location under the place of its first stay.
	locationsByPlace map[schema.Place][]*location
}

// location is a group of stays whose centres are within the stay radius.
type location struct {
	stay.Centroid
	periodCount int
	lastPeriod  schema.Day
	duration    schema.Time
}

func newTopPlaceAggregator(q *callSpec) aggregator {
	a := &topPlaceAggregator{locationsByPlace: map[schema.Place][]*location{}}
	a.stayAggregator = newStayAggregator(q, a.addStay)
	return a
}

func (a *topPlaceAggregator) Add(events []*schema.Event) error {
	if len(a.locations) > maxDistinctValues {
		return query.NewError(query.ErrLimitExceeded, "top_place has more than %d locations in the window: narrow the window", maxDistinctValues)
	}
	return a.stayAggregator.Add(events)
}

// addStay also counts an isolated fix, which in sparse data may be all that is known of a night. It skips a device in transit.
func (a *topPlaceAggregator) addStay(s *stay.Stay) {
	isInTransit := s.Departure != 0 && int64(s.Departure-s.Start) < stay.DefaultOptions().MinDuration.Milliseconds()
	if position := s.ToPosition(); isInTransit || !position.HasPlace() {
		return
	}
	var l *location
	a.forEachPeriod(s, func(period schema.Day, duration schema.Time) {
		if l == nil {
			l = a.getOrAddLocation(&s.Centroid)
			l.Merge(s.Centroid)
		}
		if l.duration += duration; period > l.lastPeriod {
			l.periodCount, l.lastPeriod = l.periodCount+1, period
		}
	})
}

// getOrAddLocation searches the adjacent places too, so that a boundary between places does not divide a location's periods.
func (a *topPlaceAggregator) getOrAddLocation(c *stay.Centroid) *location {
	const placeDegrees = 180.0 / (1 << 17) // the height and width of a place
	offsets := [...]float64{0, -placeDegrees, placeDegrees}
	for _, north := range offsets {
		for _, east := range offsets {
			for _, l := range a.locationsByPlace[schema.PlaceAt(max(c.Lat+north, -90), min(max(c.Lon+east, -180), 180-placeDegrees/2))] {
				if l.DistanceTo(c) <= stay.DefaultOptions().Radius {
					return l
				}
			}
		}
	}
	l, place := new(location), schema.PlaceAt(c.Lat, c.Lon)
	a.locations, a.locationsByPlace[place] = append(a.locations, l), append(a.locationsByPlace[place], l)
	return l
}

func (a *topPlaceAggregator) result() ref.Val {
	if a.flush(); len(a.locations) == 0 {
		return types.NullValue
	}
	top := slices.MaxFunc(a.locations, func(x, y *location) int {
		return cmp.Or(cmp.Compare(x.periodCount, y.periodCount), cmp.Compare(x.duration, y.duration), cmp.Compare(x.lastPeriod, y.lastPeriod))
	})
	position := top.ToPosition()
	return toCELValue(position.Place().Value())
}
