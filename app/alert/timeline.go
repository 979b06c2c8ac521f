package alert

import (
	"cmp"
	"slices"

	"spoor/schema"
)

// timeline is one rule's result for one entity as a function of event time. It records intervals and
// not just the last result, so that late events, replays and fast clocks neither hide nor repeat an alert.
type timeline struct {
	// Transitions are the sorted times at which the result changed: to true at even indexes, to false at odd ones.
	Transitions []schema.Time `json:"transitions,omitempty"`
	// AlertTimes are the sorted event times that have an alert.
	AlertTimes []schema.Time `json:"alerts,omitempty"`
	// PrunedBefore is the time before which Transitions and AlertTimes have been dropped.
	PrunedBefore schema.Time `json:"pruned,omitempty"`
}

// maxIntervals bounds the size of an entity's state.
const maxIntervals = 1000

// sample is the result of one evaluation.
type sample struct {
	time   schema.Time
	isTrue bool
	// isReevaluation is set if the timeline already had a result for an event at this time.
	isReevaluation bool
}

// countUpTo returns the number of sorted times that are at or before t.
func countUpTo(times []schema.Time, t schema.Time) int {
	count, _ := slices.BinarySearch(times, t+1)
	return count
}

// selectTimes returns the subslice of the sorted times that is in w.
func selectTimes(times []schema.Time, w schema.Window) []schema.Time {
	return times[countUpTo(times, w.From-1):countUpTo(times, w.To-1)]
}

func (ti *timeline) isTrueAt(t schema.Time) bool { return countUpTo(ti.Transitions, t)%2 == 1 }

func (ti *timeline) hasTransitionAt(t schema.Time) bool {
	_, found := slices.BinarySearch(ti.Transitions, t)
	return found
}

// getInterval returns the true interval that contains t, which must be a time at which the result is true.
func (ti *timeline) getInterval(t schema.Time) schema.Window {
	end := countUpTo(ti.Transitions, t)
	if end == len(ti.Transitions) {
		return schema.Window{From: ti.Transitions[end-1], To: schema.MaxTime}
	}
	return schema.Window{From: ti.Transitions[end-1], To: ti.Transitions[end]}
}

// isUnchangedBy reports whether s only confirms a result that the timeline has.
func (ti *timeline) isUnchangedBy(s sample) bool {
	return s.isReevaluation && s.isTrue == ti.isTrueAt(s.time)
}

// mergeSamples returns the transitions after samples, which are sorted and not empty. A sample holds
// until the next one, except that the old transitions resume after a sample that changes nothing.
func (ti *timeline) mergeSamples(samples []sample) []schema.Time {
	merged := slices.Clone(selectTimes(ti.Transitions, schema.Window{To: samples[0].time}))
	for i, s := range samples {
		if s.isTrue != (len(merged)%2 == 1) {
			merged = append(merged, s.time)
		}
		if ti.isUnchangedBy(s) {
			gap := schema.Window{From: s.time + 1, To: schema.MaxTime}
			if i+1 < len(samples) {
				gap.To = samples[i+1].time
			}
			merged = append(merged, selectTimes(ti.Transitions, gap)...)
		}
	}
	return merged
}

// applySamples returns the timeline after samples, which are sorted and not empty, and the times of its new
// alerts: one for each true interval that has none, at its first sample outside the cooldown of other alerts.
func (ti *timeline) applySamples(samples []sample, cooldown schema.Time) (updated timeline, alertTimes []schema.Time) {
	updated = timeline{ti.mergeSamples(samples), slices.Clone(ti.AlertTimes), ti.PrunedBefore}
	hasAlertIn := func(w schema.Window) bool { return len(selectTimes(updated.AlertTimes, w)) > 0 }
	addAlertTime := func(t schema.Time) {
		updated.AlertTimes = slices.Insert(updated.AlertTimes, countUpTo(updated.AlertTimes, t), t)
	}
	// An interval keeps its alert if a late event moves its start past the alert's time.
	for _, s := range samples {
		if !s.isTrue || !ti.isUnchangedBy(s) || hasAlertIn(updated.getInterval(s.time)) {
			continue
		}
		previous := selectTimes(updated.AlertTimes, ti.getInterval(s.time))
		if i := slices.IndexFunc(previous, func(t schema.Time) bool { return !updated.isTrueAt(t) }); i >= 0 {
			index := countUpTo(updated.AlertTimes, previous[i]) - 1
			updated.AlertTimes = slices.Delete(updated.AlertTimes, index, index+1)
			addAlertTime(s.time)
		}
	}
	raiseIfDue := func(t schema.Time) {
		inCooldown := cooldown > 0 && hasAlertIn(schema.Window{From: t - cooldown + 1, To: t + cooldown})
		if !inCooldown && !hasAlertIn(updated.getInterval(t)) {
			addAlertTime(t)
			alertTimes = append(alertTimes, t)
		}
	}
	for _, s := range samples {
		switch {
		case s.isTrue:
			raiseIfDue(s.time)
		case ti.isTrueAt(s.time) && updated.hasTransitionAt(s.time):
			// If s split an interval, the alert may be in the later part only.
			if start := updated.getInterval(s.time - 1).From; start < samples[0].time {
				raiseIfDue(start)
			}
		}
	}
	updated.pruneIntervals(samples[0].time)
	return updated, alertTimes
}

// pruneIntervals drops the intervals in excess of maxIntervals. It keeps those from keepFrom on,
// since an evaluation that is repeated after a crash needs them.
func (ti *timeline) pruneIntervals(keepFrom schema.Time) {
	if count := min(len(ti.Transitions)-2*maxIntervals, countUpTo(ti.Transitions, keepFrom-1)) &^ 1; count > 0 {
		ti.PrunedBefore, ti.Transitions = max(ti.PrunedBefore, ti.Transitions[count-1]), ti.Transitions[count:]
		ti.AlertTimes = ti.AlertTimes[countUpTo(ti.AlertTimes, ti.PrunedBefore-1):]
	}
}

func (ti *timeline) isEqual(other timeline) bool {
	return slices.Equal(ti.Transitions, other.Transitions) && slices.Equal(ti.AlertTimes, other.AlertTimes)
}

// lastResult is the legacy stored format that timeline replaces.
type lastResult struct {
	True    bool        `json:"true,omitempty"`
	Since   schema.Time `json:"since"`
	Alerted schema.Time `json:"alerted"`
}

func (r lastResult) toTimeline() timeline {
	start := cmp.Or(r.Alerted, r.Since)
	l := timeline{Transitions: []schema.Time{start}, AlertTimes: []schema.Time{start}, PrunedBefore: start}
	if !r.True {
		l.Transitions = append(l.Transitions, max(r.Since, start+1))
	}
	return l
}
