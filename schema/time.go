package schema

import (
	"math"
	"time"
)

// Time is an event time, in milliseconds since 1970.
type Time int64

// FromTime converts t, truncated to milliseconds.
func FromTime(t time.Time) Time { return Time(t.UnixMilli()) }

// UTC converts t to a time.Time in UTC.
func (t Time) UTC() time.Time { return time.UnixMilli(int64(t)).UTC() }

// Append appends t as 2026-03-01T00:00:04.175Z. Responses contain thousands of times, and time.Format is 5 times slower.
func (t Time) Append(dst []byte) []byte {
	utc := t.UTC()
	year, month, day := utc.Date()
	hour, minute, second := utc.Clock()
	milli := utc.Nanosecond() / 1e6
	digit := func(n, weight int) byte { return byte('0' + n/weight%10) }
	return append(dst, digit(year, 1000), digit(year, 100), digit(year, 10), digit(year, 1), '-',
		digit(int(month), 10), digit(int(month), 1), '-', digit(day, 10), digit(day, 1), 'T',
		digit(hour, 10), digit(hour, 1), ':', digit(minute, 10), digit(minute, 1), ':',
		digit(second, 10), digit(second, 1), '.', digit(milli, 100), digit(milli, 10), digit(milli, 1), 'Z')
}

func (t Time) String() string { return string(t.Append(nil)) }

// MarshalText writes the time as Append does.
func (t Time) MarshalText() ([]byte, error) { return t.Append(nil), nil }

// UnmarshalText reads an RFC 3339 time.
func (t *Time) UnmarshalText(text []byte) error {
	parsed, err := time.Parse(time.RFC3339, string(text))
	*t = FromTime(parsed)
	return err
}

// Window is the half-open time range [From, To).
type Window struct{ From, To Time }

// MaxTime is later than any event.
const MaxTime Time = math.MaxInt64 >> 16

// UnboundedWindow returns the window that contains every event time.
func UnboundedWindow() Window { return Window{To: MaxTime} }

// Contains reports whether t is in the window.
func (w Window) Contains(t Time) bool { return w.From <= t && t < w.To }

// Overlaps reports whether w intersects the closed range [first, last].
func (w Window) Overlaps(first, last Time) bool { return first < w.To && last >= w.From }

// Day is a date in a schema's time zone, in days since 1970-01-01.
type Day int32

const secondsPerDay = 24 * 60 * 60

func (d Day) String() string {
	return time.Unix(int64(d)*secondsPerDay, 0).UTC().Format(time.DateOnly)
}

// Offset returns the UTC offset of the schema's zone at t.
func (s *Schema) Offset(t Time) Time {
	if s.Zone == time.UTC {
		return 0
	}
	_, seconds := time.UnixMilli(int64(t)).In(s.Zone).Zone()
	return Time(seconds) * 1000
}

// ToDay returns the date of t in the schema's zone.
func (s *Schema) ToDay(t Time) Day { return Day((t + s.Offset(t)) / (1000 * secondsPerDay)) }

// DayStart returns the first instant of a day.
func (s *Schema) DayStart(d Day) Time {
	start := time.Date(1970, 1, 1+int(d), 0, 0, 0, 0, s.Zone)
	if s.ToDay(FromTime(start)) < d { // an offset transition skipped midnight
		_, start = start.ZoneBounds()
	} else if t := FromTime(start); s.ToDay(t-1) == d && t > 0 { // midnight occurred twice
		return t + s.Offset(t) - s.Offset(t-1)
	}
	return FromTime(start)
}

// ForEachDay calls visit with each day's events. events must be sorted by time.
func (s *Schema) ForEachDay(events []*Event, visit func(Day, []*Event)) {
	for len(events) > 0 {
		day, n := s.ToDay(events[0].Time), len(events)
		if s.ToDay(events[n-1].Time) != day {
			for n = 1; s.ToDay(events[n].Time) == day; {
				n++
			}
		}
		visit(day, events[:n])
		events = events[n:]
	}
}
