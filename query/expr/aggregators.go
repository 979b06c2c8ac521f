package expr

import (
	"cmp"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"

	"spoor/query"
	"spoor/query/aggregate"
	"spoor/schema"
)

// aggregator computes one call's value. Add receives the events that the call selects, oldest first, and must copy what it retains. One
// that is also an aggregate.Aggregator receives summaries too.
type aggregator interface {
	Add(events []*schema.Event) error
	result() ref.Val
}

type matchAggregator struct {
	aggregate.EventCounter
	finalize func(*matchAggregator) ref.Val
}

func newMatchFactory(finalize func(*matchAggregator) ref.Val) func(*callSpec) aggregator {
	return func(q *callSpec) aggregator {
		m := &matchAggregator{IgnoresCount: q.name != "count", finalize: finalize}
		if q.name == "days" {
			m.Calendar = q.schema
		}
		return m
	}
}

func (m *matchAggregator) result() ref.Val        { return m.finalize(m) }
func (m *matchAggregator) hasMatch() ref.Val      { return types.Bool(m.Count > 0) }
func (m *matchAggregator) getEventCount() ref.Val { return types.Int(m.Count) }
func (m *matchAggregator) getDayCount() ref.Val   { return types.Int(m.DayCount) }
func (m *matchAggregator) getFirstTime() ref.Val {
	return nullIfEmpty(m.Count, toCELTimestamp(m.First))
}
func (m *matchAggregator) getLastTime() ref.Val { return nullIfEmpty(m.Count, toCELTimestamp(m.Last)) }

func nullIfEmpty(count int64, v ref.Val) ref.Val {
	if count == 0 {
		return types.NullValue
	}
	return v
}

// maxDistinctValues limits the cardinality that one call counts.
const maxDistinctValues = 100_000

type valueCountAggregator struct {
	aggregate.ValueAggregator
	finalize func(*valueCountAggregator) ref.Val
}

func newValueCountFactory(finalize func(*valueCountAggregator) ref.Val) func(*callSpec) aggregator {
	return func(q *callSpec) aggregator {
		return &valueCountAggregator{aggregate.ValueAggregator{Dimension: q.dimension}, finalize}
	}
}

func (a *valueCountAggregator) Add(events []*schema.Event) error {
	return cmp.Or(a.ValueAggregator.Add(events), a.checkCardinality())
}

func (a *valueCountAggregator) AddSummary(s *aggregate.Summary) error {
	return cmp.Or(a.ValueAggregator.AddSummary(s), a.checkCardinality())
}

func (a *valueCountAggregator) checkCardinality() error {
	if len(a.Counts) > maxDistinctValues {
		return query.NewError(query.ErrLimitExceeded, "%.100s has more than %d distinct values in the window: narrow the window", a.Name, maxDistinctValues)
	}
	return nil
}

func (a *valueCountAggregator) result() ref.Val        { return a.finalize(a) }
func (a *valueCountAggregator) countDistinct() ref.Val { return types.Int(len(a.Counts)) }

// selectTopValues returns up to n values, in the order of a profile.
func (a *valueCountAggregator) selectTopValues(n int) []schema.Value {
	top, _ := aggregate.SelectTopCounts(a.Counts, nil, n)
	values := make([]schema.Value, len(top))
	for i, entry := range top {
		values[i] = entry.Value
	}
	return values
}

// listKeys returns the values in order of first occurrence.
func (a *valueCountAggregator) listKeys() []schema.Value {
	values := make([]schema.Value, len(a.Counts))
	for i := range a.Counts {
		values[i] = a.Counts[i].Value
	}
	return values
}

func (a *valueCountAggregator) getTopValue() ref.Val {
	if len(a.Counts) == 0 {
		return types.NullValue
	}
	return toCELValue(a.selectTopValues(1)[0])
}

func (a *valueCountAggregator) listValues() ref.Val {
	return toCELList(a.selectTopValues(len(a.Counts)))
}

type latestAggregator struct{ aggregate.LatestAggregator }

func newLatestAggregator(q *callSpec) aggregator {
	return &latestAggregator{aggregate.LatestAggregator{Dimension: q.dimension}}
}

func (l *latestAggregator) result() ref.Val { return toCELValue(l.Value) }

type statsAggregator struct {
	aggregate.StatsAggregator
	finalize func(*statsAggregator) ref.Val
}

func newStatsFactory(finalize func(*statsAggregator) ref.Val) func(*callSpec) aggregator {
	return func(q *callSpec) aggregator {
		return &statsAggregator{Dimension: q.dimension.Dimension, finalize: finalize}
	}
}

func (a *statsAggregator) result() ref.Val { return a.finalize(a) }
func (a *statsAggregator) getSum() ref.Val { return types.Double(a.Stats.Sum()) }
func (a *statsAggregator) getMean() ref.Val {
	return nullIfEmpty(a.Stats.Count, types.Double(a.Stats.Mean()))
}
func (a *statsAggregator) getMin() ref.Val { return a.toDoubleOrNull(a.Stats.Min) }
func (a *statsAggregator) getMax() ref.Val { return a.toDoubleOrNull(a.Stats.Max) }

func (a *statsAggregator) toDoubleOrNull(v schema.Value) ref.Val {
	if a.Stats.Count == 0 {
		return types.NullValue
	}
	return types.Double(v.Float())
}
