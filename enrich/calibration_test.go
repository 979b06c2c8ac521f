package enrich_test

import (
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"spoor/enrich"
	"spoor/enrich/internal/geo"
	"spoor/enrich/internal/sim"
	"spoor/schema"
)

// generateCellSessions returns one device's GPS events, in sessionCount sessions for each cell. A session observes only one point of its
// cell, and spread is the standard deviation of those points in metres.
func generateCellSessions(random *rand.Rand, cellCount, sessionCount int, spread float64) (events []schema.Event) {
	for i := range cellCount * sessionCount {
		cell := sim.TestCell
		cell.Cell += uint64(i%cellCount) << 8
		at := sim.OffsetPoint(sim.Munich, random.NormFloat64()*spread, random.NormFloat64()*spread)
		for second := range 3 {
			events = append(events, sim.WithGPS(sim.WithCell(sim.NewScanEvent(sim.AddDays(float64(i)/20)+schema.Time(second*1000)), cell), "d", at))
		}
	}
	return events
}

func evaluateTrack(w *sim.Fixture, track []schema.Event) enrich.Report {
	var v enrich.Evaluation
	w.RequireNoError(v.Add(w.Context(), w.NewLocator(), [][]schema.Event{track}))
	return v.Report()
}

func TestCalibrationRestoresCoverageOnUnseenEvents(t *testing.T) {
	random, w := sim.NewRandom(1), sim.NewFixture(t)
	// The survey has two sessions in the first 150 cells, which calibrate, and one in the others, which are evaluated.
	survey, unseen := generateCellSessions(random, 300, 2, 500)[:450*3], generateCellSessions(random, 300, 1, 500)[150*3:]
	w.LearnEvents(survey...)
	before := evaluateTrack(w, unseen)
	w.Calibrate(survey)
	after := evaluateTrack(w, unseen)
	if before.Quick.WithinRadius > 0.87 || before.Refined.WithinRadius > 0.87 || after.Quick.WithinRadius < 0.9 || after.Refined.WithinRadius < 0.9 {
		t.Errorf("got %+v before calibration and %+v after; expected coverage to rise from under 87%% to over 90%%", before, after)
	}
	if after.Quick.Median != before.Quick.Median || after.Refined.Median != before.Refined.Median {
		t.Errorf("calibration moved positions: %+v became %+v", before, after)
	}
	calibrated := w.DescribeStation(enrich.CalibrationKey)
	if w.Calibrate(survey); !reflect.DeepEqual(w.DescribeStation(enrich.CalibrationKey), calibrated) {
		t.Error("a retry of the maintenance run changed the calibration")
	}
}

func TestCalibrationKeepsRadiiThatHold(t *testing.T) {
	random, w := sim.NewRandom(1), sim.NewFixture(t)
	survey := generateCellSessions(random, 100, 3, 50)
	w.LearnEvents(survey...)
	probe := sim.WithCell(sim.NewScanEvent(sim.AddDays(100)), sim.TestCell)
	expected := w.FillEvent(probe)
	if w.Calibrate(survey); w.FillEvent(probe) != expected || len(w.DescribeStation(enrich.CalibrationKey).Calibration) == 0 {
		t.Errorf("got %+v from %+v, expected %+v", w.FillEvent(probe), w.DescribeStation(enrich.CalibrationKey), expected)
	}
}

func TestCalibrationHoldsOutWholeSessions(t *testing.T) {
	w, survey := sim.NewFixture(t), sim.GenerateTrack(sim.NewRandom(1), sim.Munich, "d", sim.BaseTime, 8, 600) // more than two laps
	w.LearnEvents(survey...)
	if w.Calibrate(survey); len(w.DescribeStation(enrich.CalibrationKey).Calibration) > 0 {
		t.Errorf("one session calibrated itself: %+v", w.DescribeStation(enrich.CalibrationKey))
	}
}

func TestRefineInterpolatesAcrossUnknownCells(t *testing.T) {
	w, unknownCell := sim.NewFixture(t), sim.TestCell
	unknownCell.Cell += 1 << 16
	w.LearnEvents(generateCellSessions(sim.NewRandom(1), 50, 1, 4000)...) // only the area of unknownCell is known
	var truth []schema.Event
	for i := range 41 { // a drive at 20 m/s
		truth = append(truth, sim.WithGPS(sim.WithCell(sim.NewScanEvent(sim.AddDays(9)+schema.Time(i*10_000)), unknownCell), "d", sim.OffsetPoint(sim.Munich, 3000, float64(i*200))))
	}
	track := slices.Clone(truth)
	for i := 5; i < len(track)-5; i++ {
		track[i].Position = schema.Position{}
	}
	w.RefineTrack(track)
	for i := range track {
		p := &track[i].Position
		if distance := geo.FromPosition(p).DistanceTo(geo.FromPosition(&truth[i].Position)); distance > math.Min(p.Radius(), 1000) {
			t.Fatalf("event %d is at %+v, which is %.0f m from its true position", i, p, distance)
		}
	}
}
