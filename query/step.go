package query

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"spoor/schema"
)

const day = 24 * time.Hour

// Step divides time into periods that are aligned to local time in the schema's zone.
type Step struct {
	length time.Duration
	months int
}

// ParseStep parses a step from 1ms to 12mo, such as 15m, 1d, 1w or 1mo.
func ParseStep(text string) (Step, error) {
	if count, isMonths := strings.CutSuffix(text, "mo"); isMonths {
		if months, err := strconv.Atoi(count); err == nil && months >= 1 && months <= 12 {
			return Step{months: months}, nil
		}
	} else if length, err := schema.ParseDuration(text); err == nil && length >= time.Millisecond && length%time.Millisecond == 0 &&
		(length < day || length%day == 0) {
		return Step{length: length}, nil
	}
	return Step{}, NewInvalidError("step must be less than a day, or whole days or months, such as 1ms, 10s, 15m, 1h, 1d, 1w or 1mo, got %.40q", text)
}

// IsZero reports whether the step is unset.
func (st Step) IsZero() bool { return st == Step{} }

// FloorTime returns the start of the period that contains t.
func (st Step) FloorTime(s *schema.Schema, t schema.Time) schema.Time {
	switch {
	case st.months > 0:
		local := t.UTC().In(s.Zone)
		first := time.Date(local.Year(), time.Month((int(local.Month())-1)/st.months*st.months+1), 1, 12, 0, 0, 0, s.Zone)
		return s.DayStart(s.ToDay(schema.FromTime(first)))
	case st.length >= day:
		const monday = 4 // day 4, 1970-01-05, is a Monday
		days, today := schema.Day(st.length/day), s.ToDay(t)
		return s.DayStart(today - (today-monday)%days)
	}
	offset := s.Offset(t)
	start := t - (t+offset)%schema.Time(day.Milliseconds())%schema.Time(st.length.Milliseconds())
	if earlierOffset := s.Offset(start); earlierOffset != offset { // the UTC offset changed within the period
		transition, _ := t.UTC().In(s.Zone).ZoneBounds()
		transitionTime := schema.FromTime(transition)
		// The period starts before the transition only if no other period has started since.
		if start += offset - earlierOffset; start != st.FloorTime(s, transitionTime-1) {
			return transitionTime
		}
	}
	return start
}

// newFloorFunc returns FloorTime in the zone of s, or nil if the step is unset.
func (st Step) newFloorFunc(s *schema.Schema) func(schema.Time) schema.Time {
	if st.IsZero() {
		return nil
	}
	return func(t schema.Time) schema.Time { return st.FloorTime(s, t) }
}

// maxPeriods approximates the number of bars that fit in a chart.
const maxPeriods = 200

// computePeriods divides w by the shortest standard step that gives at most about maxPeriods periods. It returns the step's name and the
// boundaries: each period's start, then the last period's end.
func computePeriods(s *schema.Schema, w schema.Window) (name string, boundaries []schema.Time) {
	var step Step
	var length schema.Time
	for _, name = range [...]string{"1ms", "2ms", "5ms", "10ms", "20ms", "50ms", "100ms", "200ms", "500ms", "1s", "2s", "5s", "10s", "30s",
		"1m", "2m", "5m", "10m", "15m", "30m", "1h", "2h", "3h", "6h", "12h", "1d", "2d", "1w", "2w", "1mo", "3mo", "12mo"} {
		step, _ = ParseStep(name) // the names are valid
		length = schema.Time((step.length + time.Duration(step.months)*31*day).Milliseconds())
		if w.To-w.From <= length*maxPeriods {
			break
		}
	}
	for start := max(step.FloorTime(s, w.From), 0); ; {
		if boundaries = append(boundaries, start); start >= w.To {
			return name, boundaries
		}
		// A period in which daylight saving time ends is longer than its step.
		for t, previous := start+length, start; start <= previous; t += max(length/4, 1) {
			start = step.FloorTime(s, t)
		}
	}
}

// findPeriodIndex returns the index of the period that contains t, which must be within boundaries.
func findPeriodIndex(boundaries []schema.Time, t schema.Time) int {
	after, _ := slices.BinarySearch(boundaries, t+1)
	return after - 1
}

// newBoundaryFloorFunc returns a function that gives the start of the period that contains a time, which must be within boundaries. It is
// fast for ascending times, and not safe for concurrent use.
func newBoundaryFloorFunc(boundaries []schema.Time) func(schema.Time) schema.Time {
	var period schema.Window
	return func(t schema.Time) schema.Time {
		if !period.Contains(t) {
			index := findPeriodIndex(boundaries, t)
			period = schema.Window{From: boundaries[index], To: boundaries[index+1]}
		}
		return period.From
	}
}
