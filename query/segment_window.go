package query

import (
	"slices"
	"strings"
	"time"

	"spoor/bitmap"
	"spoor/schema"
)

// SegmentWindow is the window of a call in a segment. An open end includes events that are later than now.
type SegmentWindow struct {
	schema.Window
	// Rounded is set if a bound is an offset in days, weeks or months.
	Rounded *RoundedWindow
}

// NewSegmentWindow returns the window whose bounds were written as requested and resolve to w. An offset in days, weeks or months is
// rounded out to a day boundary, and so is an end of now that follows one.
func NewSegmentWindow(s *schema.Schema, requested [2]string, w schema.Window) SegmentWindow {
	roundsFrom, endsNow := isDayOffset(requested[0]), isNow(requested[1])
	roundsTo := isDayOffset(requested[1]) || roundsFrom && endsNow
	if requested[1] == "" {
		w.To = schema.MaxTime
	} else if endsNow {
		w.To++
	}
	if roundsFrom && w.From > 0 {
		w.From = s.DayStart(s.ToDay(w.From))
	}
	if roundsTo && w.To > 0 {
		w.To = s.DayStart(s.ToDay(w.To-1) + 1)
	}
	if !roundsFrom && !roundsTo {
		return SegmentWindow{Window: w}
	}
	rounded := &RoundedWindow{Requested: requested, From: w.From}
	if requested[1] != "" {
		rounded.To = w.To
	}
	return SegmentWindow{w, rounded}
}

// RoundOutToHours returns the smallest window of whole hours in s's zone that contains w. An open bound stays open.
func RoundOutToHours(s *schema.Schema, w schema.Window) schema.Window {
	const hour = schema.Time(time.Hour / time.Millisecond)
	floorToHour := func(t schema.Time) schema.Time { return t - (t+s.Offset(t))%hour }
	if w.From > 0 {
		w.From = max(floorToHour(w.From), 0)
	}
	if w.To < schema.MaxTime && floorToHour(w.To) != w.To {
		w.To = floorToHour(w.To) + hour
	}
	return w
}

func isNow(bound string) bool { return strings.EqualFold(strings.TrimSpace(bound), "now") }

// isDayOffset takes a valid bound.
func isDayOffset(bound string) bool {
	offset := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(bound)), "now")
	_, isMonths := ParseMonthOffset(bound)
	return isMonths || strings.ContainsAny(offset, "dw") && strings.Trim(offset, "+-.0123456789dw ") == ""
}

func (s *segmentEvaluator) reportWindow(w SegmentWindow) {
	if w.Rounded != nil && !slices.Contains(s.windows, *w.Rounded) {
		s.windows = append(s.windows, *w.Rounded)
	}
}

// getRetainedDays returns the days from the retention cutoff on.
func (s *segmentEvaluator) getRetainedDays() bitmap.Days {
	return bitmap.Days{From: s.st.Schema.ToDay(s.st.Schema.RetentionCutoff(s.now)), To: bitmap.AllDays().To}
}

// getRetainedWindow returns the part of w that is not before the retention cutoff.
func (s *segmentEvaluator) getRetainedWindow(w schema.Window) schema.Window {
	return schema.Window{From: max(w.From, s.st.Schema.RetentionCutoff(s.now)), To: w.To}
}

// findDays returns the retained days that w contains, and those that it overlaps. Either may be empty.
func (s *segmentEvaluator) findDays(w schema.Window) (inner, outer bitmap.Days) {
	zone := s.st.Schema
	inner, outer = s.getRetainedDays(), s.getRetainedDays()
	if w.From > zone.RetentionCutoff(s.now) {
		inner.From, outer.From = zone.ToDay(w.From-1)+1, zone.ToDay(w.From)
	}
	if w.To < schema.MaxTime {
		inner.To, outer.To = zone.ToDay(max(w.To, 0)), zone.ToDay(max(w.To-1, 0))+1
	}
	return inner, outer
}
