package expr

import (
	"slices"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"

	"spoor/query"
	"spoor/schema"
)

// nearAggregator searches for an event that has a place, and whose own position is in circle.
type nearAggregator struct {
	circle query.Circle
	found  bool
}

func newNearAggregator(q *callSpec) aggregator { return &nearAggregator{circle: q.circle} }

func (n *nearAggregator) Add(events []*schema.Event) error {
	for i := 0; i < len(events) && !n.found; i++ {
		p := &events[i].Position
		n.found = p.HasPlace() && n.circle.Contains(p.Degrees())
	}
	return nil
}

func (n *nearAggregator) result() ref.Val { return types.Bool(n.found) }

// speedAggregator finds the maximum speed between the accuracy circles of any two fixes. Comparing only consecutive fixes is not enough:
// one inaccurate fix between two accurate ones would mask the displacement.
type speedAggregator struct {
	recentFixes  []fix
	evictedFixes fixTree // the fixes that did not fit in recentFixes
	maxSpeed     float64 // the maximum speed so far, in metres per second
}

type fix struct {
	lat, lon, radius float64
	time             schema.Time
}

// computeSpeed returns the speed between the accuracy circles of f and next, whose centres are metres apart.
func (f fix) computeSpeed(next fix, metres float64) float64 {
	// Many clients' timestamps have a resolution of one second, so that is the minimum interval.
	return (metres - f.radius - next.radius) / max(float64(next.time-f.time)/1000, 1)
}

const (
	// maxRecentFixes is the number of fixes that are compared one by one with each new fix.
	maxRecentFixes = 16
	// maxFixComparisons bounds the search of evicted fixes, since the deadline is checked only between batches of events.
	maxFixComparisons = 20_000_000
)

func newSpeedAggregator(*callSpec) aggregator { return new(speedAggregator) }

func (t *speedAggregator) Add(events []*schema.Event) error {
	for _, e := range events {
		if e.Position.Source == schema.NoSource {
			continue
		}
		next := fix{radius: e.Position.Radius(), time: e.Time}
		next.lat, next.lon = e.Position.Degrees()
		t.recentFixes = slices.DeleteFunc(t.recentFixes, func(f fix) bool {
			metres, seconds := schema.DistanceMetres(f.lat, f.lon, next.lat, next.lon), float64(next.time-f.time)/1000
			t.maxSpeed = max(t.maxSpeed, f.computeSpeed(next, metres))
			// If next's whole circle is reachable from f at maxSpeed, next dominates f for all later fixes.
			return metres+next.radius-f.radius <= t.maxSpeed*seconds
		})
		if t.maxSpeed = t.evictedFixes.findMaxSpeed(next, t.maxSpeed); t.evictedFixes.comparisonCount > maxFixComparisons {
			return query.NewError(query.ErrLimitExceeded, "speed would compare more than %d pairs of positions: narrow its window", maxFixComparisons)
		}
		if len(t.recentFixes) == maxRecentFixes {
			t.evictedFixes.add(t.recentFixes[0])
			t.recentFixes = slices.Delete(t.recentFixes, 0, 1)
		}
		t.recentFixes = append(t.recentFixes, next)
	}
	return nil
}

func (t *speedAggregator) result() ref.Val { return types.Double(t.maxSpeed * 3.6) }
