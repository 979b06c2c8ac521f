package aggregate

import (
	"spoor/schema"
	"spoor/store"
)

// Point aggregates the numeric values of one period.
type Point struct {
	Time  schema.Time  `json:"time"`
	Count int64        `json:"count"`
	Min   schema.Value `json:"min"`
	Max   schema.Value `json:"max"`
	Sum   float64      `json:"sum"`
	Mean  float64      `json:"mean"`
}

// TakePoint returns the point of stats, which must not be empty, and resets stats.
func TakePoint(period schema.Time, stats *schema.Stats) Point {
	sum := stats.Sum()
	p := Point{period, stats.Count, stats.Min, stats.Max, sum, sum / float64(stats.Count)}
	*stats = schema.Stats{}
	return p
}

// Series aggregates a numeric dimension by period. It returns store.ErrStopIteration at the first number that does not fit in MaxPoints.
type Series struct {
	StatsAggregator // of the current period
	FloorTime       func(schema.Time) schema.Time
	MaxPoints       int
	// NextPeriod is the start of the first omitted period, if IsTruncated.
	NextPeriod  schema.Time
	IsTruncated bool

	points []Point
	period schema.Time
}

func (a *Series) enterPeriod(t schema.Time) error {
	period := a.FloorTime(t)
	if period != a.period {
		a.closePeriod()
		a.period = period
	}
	if len(a.points) == a.MaxPoints {
		a.NextPeriod, a.IsTruncated = period, true
		return store.ErrStopIteration
	}
	return nil
}

func (a *Series) closePeriod() {
	if a.Stats.Count > 0 {
		a.points = append(a.points, TakePoint(a.period, &a.Stats))
	}
}

// Add implements Aggregator.
func (a *Series) Add(events []*schema.Event) error {
	for _, e := range events {
		for _, v := range a.ReadNumbers(e) {
			if err := a.enterPeriod(e.Time); err != nil {
				return err
			}
			a.Stats.Add(v)
		}
	}
	return nil
}

// AcceptsSummary implements Aggregator.
func (a *Series) AcceptsSummary(s *Summary) bool {
	if a.FloorTime(s.First) == a.FloorTime(s.Last) {
		return a.StatsAggregator.AcceptsSummary(s)
	}
	return s.ReadFieldStats(a.Name, &a.acceptedStats) && a.acceptedStats.Count == 0
}

// AddSummary implements Aggregator.
func (a *Series) AddSummary(s *Summary) error {
	if a.acceptedStats.Count == 0 {
		return nil
	}
	if err := a.enterPeriod(s.First); err != nil {
		return err
	}
	return a.StatsAggregator.AddSummary(s)
}

// Finish returns the periods that have numbers, oldest first.
func (a *Series) Finish() []Point {
	a.closePeriod()
	return a.points
}
