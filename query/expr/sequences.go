package expr

import (
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"

	"spoor/query"
	"spoor/query/funnel"
	"spoor/schema"
)

// funnelAggregator counts the steps of the longest chain.
type funnelAggregator struct{ matcher *funnel.Matcher }

func newFunnelAggregator(q *callSpec) aggregator {
	spec := funnel.Spec{Steps: q.steps, Within: q.duration}
	return funnelAggregator{spec.NewMatcher()}
}

func (f funnelAggregator) Add(events []*schema.Event) error {
	if err := f.matcher.Add(events); err != nil {
		return query.NewError(query.ErrLimitExceeded, "funnel: %v", err)
	}
	return nil
}

func (f funnelAggregator) result() ref.Val { return types.Int(len(f.matcher.GetStepTimes())) }

// sessionAggregator counts the runs of events in which no gap exceeds timeout.
type sessionAggregator struct {
	timeout, last schema.Time
	sessionCount  int64
}

func newSessionAggregator(q *callSpec) aggregator { return &sessionAggregator{timeout: q.duration} }

func (s *sessionAggregator) Add(events []*schema.Event) error {
	for _, e := range events {
		if s.sessionCount == 0 || e.Time-s.last > s.timeout {
			s.sessionCount++
		}
		s.last = e.Time
	}
	return nil
}

func (s *sessionAggregator) result() ref.Val { return types.Int(s.sessionCount) }
