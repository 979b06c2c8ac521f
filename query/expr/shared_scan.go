package expr

import (
	"slices"

	"spoor/query/aggregate"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
)

// sharedScan is the aggregate.Aggregator of calls whose windows overlap. A call's error ends only that call.
type sharedScan struct {
	*evaluation
	states   []*callState
	filtered []*schema.Event
	// accepted has each call's part of the last summary offered, or nil if it has none.
	accepted []*aggregate.Summary
}

// canUseSummaries reports whether a summary can ever replace events for the call.
func (a *callState) canUseSummaries() bool {
	_, ok := a.aggregator.(aggregate.Aggregator)
	return ok && a.timeOfDay == nil && !slices.Contains(a.projection, schema.GeofenceName)
}

// canUseBlockSummaries reports whether the call needs only the event count or numeric statistics.
func (a *callState) canUseBlockSummaries() bool {
	switch a.aggregator.(type) {
	case *statsAggregator, *matchAggregator:
		return a.filter.acceptsAll()
	}
	return false
}

// shouldUseBlockSummaries reports whether one of states can use them where no other needs the events.
func shouldUseBlockSummaries(states []*callState) bool {
	return slices.ContainsFunc(states, func(a *callState) bool {
		return a.canUseBlockSummaries() && !slices.ContainsFunc(states, func(b *callState) bool {
			return !b.canUseBlockSummaries() && b.window.From <= a.window.From && a.window.To <= b.window.To
		})
	})
}

// checkCallSize returns an error if the manifest shows that the call would exceed the budget.
func (ev *Evaluator) checkCallSize(a *callState) error {
	size := ev.entity.Manifest.Measure(a.window)
	// A match on several dimensions can use only the summaries in which it has no event.
	if (size.Blocks > ev.budget.MaxBlocks || size.Events > ev.budget.MaxEvents) && a.canUseSummaries() && len(a.match) <= 1 {
		size = ev.entity.Manifest.MeasureUnsummarized(a.window, a.canUseBlockSummaries())
	}
	return ev.budget.checkSize(size)
}

func (s *sharedScan) Add(events []*schema.Event) error {
	isLinked := s.entity.Manifest.IsEmpty()
	for _, a := range s.states {
		if a.err != nil {
			continue
		}
		inWindow := sliceByWindow(events, a.window)
		// checkCallSize cannot tell which summaries the call will accept.
		if a.decodedCount += len(inWindow); a.decodedCount > s.budget.MaxEvents && !isLinked {
			a.err = s.budget.checkSize(block.Size{Events: a.decodedCount})
		} else {
			a.err = a.aggregator.Add(a.filter.selectEvents(&s.filtered, inWindow))
		}
	}
	if isLinked {
		return s.chargeBudget(len(events))
	}
	if !slices.ContainsFunc(s.states, func(a *callState) bool { return a.err == nil }) {
		return store.ErrStopIteration
	}
	return s.chargeBudget(0)
}

func (s *sharedScan) AcceptsSummary(summary *aggregate.Summary) bool {
	isAffected := func(a *callState) bool { return a.err == nil && a.window.Overlaps(summary.First, summary.Last) }
	for _, a := range s.states { // these checks come first, since they do not read the summary's body
		if isAffected(a) && (!a.canUseSummaries() || !a.window.Contains(summary.First) || !a.window.Contains(summary.Last)) {
			return false
		}
	}
	s.accepted = append(s.accepted[:0], make([]*aggregate.Summary, len(s.states))...)
	for i, a := range s.states {
		if !isAffected(a) {
			continue
		}
		selected := summary.SelectMatching(a.match)
		if selected == nil || selected.Count > 0 && !a.aggregator.(aggregate.Aggregator).AcceptsSummary(selected) {
			return false
		} else if selected.Count > 0 {
			s.accepted[i] = selected
		}
	}
	return true
}

func (s *sharedScan) AddSummary(*aggregate.Summary) error {
	for i, a := range s.states {
		if s.accepted[i] != nil {
			a.err = a.aggregator.(aggregate.Aggregator).AddSummary(s.accepted[i])
		}
	}
	return s.chargeBudget(0)
}
