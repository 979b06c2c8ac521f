package coverage_test

import (
	"fmt"
	"reflect"
	"testing"

	"spoor/enrich"
	"spoor/enrich/internal/coverage"
	"spoor/enrich/internal/geo"
	"spoor/enrich/internal/sim"
	"spoor/enrich/learn"
	"spoor/schema"
)

// removeObservations applies operation twice in one run, as a retried task does.
func removeObservations(w *sim.Fixture, operation learn.Operation, events []schema.Event) {
	w.Helper()
	w.RunNumber++
	observations := learn.Observations{Operation: operation}
	for i := range events {
		observations.Add(&events[i])
	}
	var chunks [][]byte
	for _, chunk := range observations.Drain(1) {
		chunks = append(chunks, chunk.Data)
	}
	for range 2 {
		_, err := learn.Apply(w.Context(), w.Lib, w.RunNumber, chunks)
		w.RequireNoError(err)
	}
}

// readSums returns each station's count and sums by year, which do not depend on the grid's level.
func readSums(w *sim.Fixture) map[string][6]uint64 {
	sums := map[string][6]uint64{}
	w.RequireNoError(w.Lib.Scan(w.Context(), func(s enrich.Station) error {
		var r coverage.Record
		err := r.Decode(s.Learned)
		r.CollectSums(s.Key.String(), sums)
		return err
	}))
	return sums
}

func TestSubtractLeavesExactlyTheOtherDevicesSums(t *testing.T) {
	origin := geo.Point{Lat: 481234560, Lon: 116543210}
	for seed := range uint64(20) {
		random := sim.NewRandom(seed)
		var erased, kept []schema.Event
		for range 400 {
			device := random.IntN(4)
			// Only that device observes access point 1+device.
			e := sim.NewScanEvent(sim.AddDays(float64(365*random.IntN(2))), 10, schema.MAC(1+device), schema.MAC(11+random.IntN(150)))
			e = sim.WithGPS(e, fmt.Sprint("device", device), sim.OffsetPoint(origin, random.Float64()*float64(seed*20), random.Float64()*50))
			if device < 2 {
				erased = append(erased, e)
			} else {
				kept = append(kept, e)
			}
		}
		actual, expected := sim.NewFixture(t), sim.NewFixture(t)
		expected.LearnEvents(kept...)
		actual.LearnEvents(erased...)
		actual.LearnEvents(kept...)
		removeObservations(actual, learn.Subtract, erased)
		if a, e := readSums(actual), readSums(expected); !reflect.DeepEqual(a, e) {
			t.Fatalf("seed %d: sums are %v, expected %v", seed, a, e)
		}
	}
}

func TestDiscardDeletesOnlyTheTilesOfTheObservations(t *testing.T) {
	origin := geo.Point{Lat: 481234560, Lon: 116543210}
	erased := []schema.Event{sim.WithGPS(sim.NewScanEvent(sim.BaseTime, 1, 2), "erased", origin)}
	distant := sim.WithGPS(sim.NewScanEvent(sim.BaseTime, 1), "kept", sim.OffsetPoint(origin, 80, 0))
	actual, expected := sim.NewFixture(t), sim.NewFixture(t)
	expected.LearnEvents(distant)
	actual.LearnEvents(erased[0], sim.WithGPS(sim.NewScanEvent(sim.BaseTime, 1), "kept", origin), distant)
	removeObservations(actual, learn.Discard, erased)
	if a, e := readSums(actual), readSums(expected); !reflect.DeepEqual(a, e) {
		t.Fatalf("sums are %v, expected %v", a, e)
	}
}
