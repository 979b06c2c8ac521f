package expr

import (
	"math"
	"math/rand/v2"
	"testing"

	"spoor/schema"
)

func TestSpeedEqualsMaximumOverAllPairs(t *testing.T) {
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		var events []*schema.Event
		expected := 0.0
		for i := range 200 { // a slow drift, which is detectable only between fixes far apart in time
			next := &schema.Event{Time: schema.Time(i * 60_000), Position: schema.Position{Source: schema.FromGPS,
				Lat: 400_000_000 + int32(i*int(seed)*10) + random.Int32N(2000), Lon: random.Int32N(2000), Accuracy: 5000 + random.Uint32N(100)}}
			lat, lon := next.Position.Degrees()
			for _, e := range events {
				fromLat, fromLon := e.Position.Degrees()
				metres := schema.DistanceMetres(fromLat, fromLon, lat, lon) - e.Position.Radius() - next.Position.Radius()
				expected = max(expected, metres/(float64(next.Time-e.Time)/1000))
			}
			events = append(events, next)
		}
		var actual speedAggregator
		if err := actual.Add(events); err != nil || math.Abs(actual.maxSpeed-expected) > 1e-9 {
			t.Errorf("seed %d: speed is %g (error %v), expected %g", seed, actual.maxSpeed, err, expected)
		}
		if limit := 30 * len(events); actual.evictedFixes.comparisonCount > limit {
			t.Errorf("seed %d: %d comparisons, expected at most %d", seed, actual.evictedFixes.comparisonCount, limit)
		}
	}
}
