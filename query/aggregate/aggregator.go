package aggregate

import (
	"slices"

	"spoor/query/match"
	"spoor/schema"
	"spoor/store/block"
)

// Aggregator receives one entity's history in time order: as events, or as summaries where those give exactly the same result.
// An aggregator that is run over several time ranges also has a method Merge, which takes that of the next range.
type Aggregator interface {
	// Add must copy what it retains. events may be empty.
	Add(events []*schema.Event) error
	// AcceptsSummary does not change the result, so that aggregators that share a scan can all be asked first.
	AcceptsSummary(s *Summary) bool
	// AddSummary takes a summary that AcceptsSummary has just accepted.
	AddSummary(s *Summary) error
}

// NewSummaryVisitor returns the visitor that passes summaries to a. usesBlockSummaries should be set only if a can do with the event
// count and numeric statistics, since it makes reads smaller.
func NewSummaryVisitor(a Aggregator, usesBlockSummaries bool) block.SummaryVisitor {
	return block.SummaryVisitor{UsesBlockSummaries: usesBlockSummaries, Use: func(stored *block.Summary, loadBody block.BodyLoader) (bool, error) {
		s := &Summary{Summary: *stored, loadBody: loadBody}
		if !a.AcceptsSummary(s) || s.err != nil {
			return false, s.err
		}
		if err := a.AddSummary(s); err != nil {
			return false, err
		}
		return true, s.err
	}}
}

// EventCounter counts events. The zero value is ready to use.
type EventCounter struct {
	// Calendar, if set, is the schema whose days DayCount counts.
	Calendar *schema.Schema
	// IgnoresCount is set if the caller needs to know only whether Count is 0.
	IgnoresCount bool

	Count, DayCount int64
	First, Last     schema.Time
	nextDayStart    schema.Time
}

// Add implements Aggregator.
func (c *EventCounter) Add(events []*schema.Event) error {
	if len(events) == 0 {
		return nil
	}
	c.addRange(events[0].Time, events[len(events)-1].Time, int64(len(events)))
	if c.Calendar != nil {
		for _, e := range events {
			if e.Time >= c.nextDayStart {
				c.addDays(e.Time, e.Time, 1)
			}
		}
	}
	return nil
}

func (c *EventCounter) addRange(first, last schema.Time, count int64) {
	if c.Count == 0 {
		c.First = first
	}
	c.Count, c.Last = c.Count+count, last
}

func (c *EventCounter) addDays(first, last schema.Time, dayCount int64) {
	if c.DayCount += dayCount; first < c.nextDayStart {
		c.DayCount--
	}
	if last >= c.nextDayStart {
		c.nextDayStart = c.Calendar.DayStart(c.Calendar.ToDay(last) + 1)
	}
}

// AcceptsSummary implements Aggregator.
func (c *EventCounter) AcceptsSummary(s *Summary) bool {
	return (c.IgnoresCount || !s.isCountInexact) && (c.Calendar == nil || s.DayCount > 0 || c.Calendar.ToDay(s.First) == c.Calendar.ToDay(s.Last))
}

// AddSummary implements Aggregator.
func (c *EventCounter) AddSummary(s *Summary) error {
	c.Merge(&EventCounter{Count: int64(s.Count), DayCount: int64(max(s.DayCount, 1)), First: s.First, Last: s.Last})
	return nil
}

// Merge adds the counts of the next time range.
func (c *EventCounter) Merge(later *EventCounter) {
	if later.Count == 0 {
		return
	}
	if c.addRange(later.First, later.Last, later.Count); c.Calendar != nil {
		c.addDays(later.First, later.Last, later.DayCount)
	}
}

// NumberReader reads a dimension's numbers and numeric strings, such as "29.60" from a CSV file. It is not safe for concurrent use.
type NumberReader struct {
	schema.Dimension
	numbers []schema.Value
}

// ReadNumbers returns e's numbers, which are valid until the next call.
func (r *NumberReader) ReadNumbers(e *schema.Event) []schema.Value {
	values := r.Append(r.numbers[:0], e)
	r.numbers = values[:0]
	for _, v := range values {
		if v = v.AsNumber(); v.Kind != schema.None {
			r.numbers = append(r.numbers, v)
		}
	}
	return r.numbers
}

// StatsAggregator computes the statistics of a numeric dimension.
type StatsAggregator struct {
	NumberReader
	Stats schema.Stats

	acceptedStats schema.Stats
}

// Add implements Aggregator.
func (a *StatsAggregator) Add(events []*schema.Event) error {
	for _, e := range events {
		for _, v := range a.ReadNumbers(e) {
			a.Stats.Add(v)
		}
	}
	return nil
}

// AcceptsSummary implements Aggregator.
func (a *StatsAggregator) AcceptsSummary(s *Summary) bool {
	return s.readStats(a.Name, &a.acceptedStats)
}

// AddSummary implements Aggregator.
func (a *StatsAggregator) AddSummary(*Summary) error {
	a.Stats.Merge(&a.acceptedStats)
	return nil
}

// ValueAggregator counts the events that contain each value of a dimension, read as the index holds it.
type ValueAggregator struct {
	match.Dimension
	ValueCounter

	values         []schema.Value
	acceptedCounts []ValueCount
}

// Add implements Aggregator.
func (a *ValueAggregator) Add(events []*schema.Event) error {
	for _, e := range events {
		a.values = a.ReadValues(a.values, e)
		for i := range a.values {
			a.Counts[a.FindOrAdd(&a.values[i])].Add(e.Time, e.Time, 1)
		}
	}
	return nil
}

// AcceptsSummary implements Aggregator.
func (a *ValueAggregator) AcceptsSummary(s *Summary) (ok bool) {
	a.acceptedCounts, _, ok = s.readCounts(a.acceptedCounts[:0], &a.Dimension)
	return ok
}

// AddSummary implements Aggregator.
func (a *ValueAggregator) AddSummary(*Summary) error {
	for i := range a.acceptedCounts {
		c := &a.acceptedCounts[i]
		a.Counts[a.FindOrAdd(&c.Value)].Add(c.First, c.Last, c.Count)
	}
	return nil
}

// LatestAggregator keeps the minimum value of the newest event that has one, which is the value that a profile lists first.
type LatestAggregator struct {
	match.Dimension
	Value schema.Value

	values []schema.Value
}

// Add implements Aggregator.
func (a *LatestAggregator) Add(events []*schema.Event) error {
	for _, e := range slices.Backward(events) {
		if a.values = a.ReadValues(a.values, e); len(a.values) > 0 {
			break
		}
	}
	if len(events) > 0 {
		a.keepMinimum()
	}
	return nil
}

func (a *LatestAggregator) keepMinimum() {
	if len(a.values) > 0 {
		a.Value = slices.MinFunc(a.values, schema.Value.Compare).Clone()
	}
}

// AcceptsSummary implements Aggregator.
func (a *LatestAggregator) AcceptsSummary(s *Summary) (ok bool) {
	a.values, ok = s.readLatest(a.values[:0], &a.Dimension)
	return ok
}

// AddSummary implements Aggregator.
func (a *LatestAggregator) AddSummary(*Summary) error {
	a.keepMinimum()
	return nil
}
