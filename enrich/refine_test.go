package enrich_test

import (
	"errors"
	"reflect"
	"slices"
	"testing"

	"spoor/enrich"
	"spoor/enrich/internal/geo"
	"spoor/enrich/internal/sim"
	"spoor/schema"
	"spoor/store"
)

func newSurveyedFixture(t testing.TB) *sim.Fixture {
	w := sim.NewFixture(t)
	w.LearnEvents(sim.GenerateTrack(sim.NewRandom(1), sim.Munich, "surveyor", sim.BaseTime, 8, 600)...)
	return w
}

func TestRefineImprovesOnFillWithValidRadius(t *testing.T) {
	w := newSurveyedFixture(t)
	for _, speed := range []float64{1.4, 14, 40} {
		var v enrich.Evaluation
		w.RequireNoError(v.Add(t.Context(), w.NewLocator(), [][]schema.Event{sim.GenerateTrack(sim.NewRandom(2), sim.Munich, "d", sim.AddDays(1), speed, 300)}))
		r := v.Report()
		if r.Events != 300 || r.Refined.Located < 0.99 || r.Refined.P90 > 0.9*r.Quick.P90 || r.Refined.Median > 12 || r.Refined.Median < 1 ||
			r.Refined.WithinRadius < 0.95 || r.Quick.WithinRadius < 0.95 {
			t.Errorf("at %v m/s: %+v", speed, r)
		}
	}
}

func TestRefineReportsChangesAndIsIdempotent(t *testing.T) {
	w := newSurveyedFixture(t)
	for seed := range uint64(10) {
		random := sim.NewRandom(seed)
		truth := sim.GenerateTrack(random, sim.Munich, "d", sim.AddDays(1), 10, 200)
		track := slices.Clone(truth)
		for i := range track {
			if e := &track[i]; random.IntN(10) > 0 {
				e.Position, e.WiFi, e.Cells = schema.Position{}, e.WiFi[:random.IntN(2)*len(e.WiFi)], e.Cells[:random.IntN(2)]
			}
		}
		w.RequireNoError(w.NewLocator().Fill(t.Context(), track))
		replayed := slices.Clone(track)
		changes := w.RefineTrack(track)
		for _, c := range changes {
			p := track[c.Event].Position
			if c.OldPosition != replayed[c.Event].Position || !enrich.IsRefinable(&schema.Event{WiFi: []schema.WiFi{{}}, Position: c.OldPosition}) || !p.Refined || p.Source != schema.FromTrack ||
				geo.FromPosition(&p).DistanceTo(geo.FromPosition(&truth[c.Event].Position)) > p.Radius() {
				t.Errorf("seed %d: %+v became %+v", seed, c, p)
			}
			replayed[c.Event].Position = p
		}
		if secondChanges := w.RefineTrack(track); len(changes) < 50 || len(secondChanges) > 0 || !reflect.DeepEqual(replayed, track) {
			t.Errorf("seed %d: got %d changes, then %d, or a change was not reported", seed, len(changes), len(secondChanges))
		}
	}
}

func TestRefineRequiresMinImprovementFactor(t *testing.T) {
	w, track := sim.NewFixture(t), []schema.Event{sim.WithCell(sim.NewScanEvent(sim.BaseTime), sim.TestCell)}
	for _, c := range []struct {
		at      geo.Point
		radius  int32
		changes int
	}{{sim.Munich, 3000, 1}, {sim.Munich, 1900, 0}, {sim.Berlin, 400, 0}, {sim.Munich, 1400, 1}, {sim.Munich, 140, 1}, {sim.Munich, 20, 0}} {
		w.PutStation(enrich.CellKey(sim.TestCell), c.at, c.radius)
		if changes := w.RefineTrack(track); len(changes) != c.changes || track[0].Position.Source != schema.FromCell {
			t.Errorf("%+v: %d changes, to %+v", c, len(changes), track[0].Position)
		}
	}
	if enrich.IsRefinable(&track[0]) || enrich.IsRefinable(&schema.Event{}) || !enrich.IsRefinable(new(sim.NewScanEvent(sim.BaseTime, 1))) {
		t.Error("IsRefinable must be true only for events with stations and a coarse position")
	}
}

func TestRefineUsesOnlyNearbyNeighbours(t *testing.T) {
	w := sim.NewFixture(t)
	w.PutStation(enrich.WiFiKey(1), sim.Berlin, 50)
	track := []schema.Event{
		sim.WithGPS(sim.NewScanEvent(sim.BaseTime), "d", sim.Munich), sim.NewScanEvent(sim.BaseTime + 10_000), sim.WithGPS(sim.NewScanEvent(sim.BaseTime+20_000), "d", sim.OffsetPoint(sim.Munich, 200, 0)),
		sim.NewScanEvent(sim.BaseTime+30_000, 1), // a physically impossible jump
		sim.NewScanEvent(sim.BaseTime + 31_000 + schema.Time(enrich.MaxNeighbourGap.Milliseconds())),
	}
	w.RefineTrack(track)
	for i, expected := range []geo.Point{sim.Munich, sim.OffsetPoint(sim.Munich, 100, 0), sim.OffsetPoint(sim.Munich, 200, 0), sim.Berlin, {}} {
		if p := &track[i].Position; geo.FromPosition(p).DistanceTo(expected) > 5 {
			t.Errorf("event %d is at %+v, expected %v", i, p, expected)
		}
	}
}

func TestRefineSkipsTileReadsForUnimprovableEvents(t *testing.T) {
	w, track := sim.NewFixture(t), []schema.Event{sim.WithCell(sim.NewScanEvent(sim.BaseTime), sim.TestCell)}
	w.PutStation(enrich.CellKey(sim.TestCell), sim.Munich, 3000)
	lib := &sim.SpyLibrary{Library: w.Lib}
	l := enrich.NewLocator(lib, enrich.DefaultCacheBytes)
	w.RequireNoError(l.Fill(t.Context(), track))
	for range 3 {
		if changes, err := l.Refine(t.Context(), [][]schema.Event{track}); err != nil || len(changes) > 0 || !enrich.IsRefinable(&track[0]) {
			t.Fatalf("got %v, %v", changes, err)
		}
	}
	if lib.Gets != 1 {
		t.Errorf("got %d library reads, expected 1, by Fill", lib.Gets)
	}
}

func TestRefineReportsFailure(t *testing.T) {
	l := enrich.NewLocator(&sim.SpyLibrary{Library: sim.NewFixture(t).Lib, GetErr: store.ErrUnavailable}, 0)
	if _, err := l.Refine(t.Context(), [][]schema.Event{{sim.NewScanEvent(sim.BaseTime, 1)}}); !errors.Is(err, store.ErrUnavailable) {
		t.Errorf("got %v, expected ErrUnavailable", err)
	}
}

func BenchmarkRefine(b *testing.B) {
	w, track := newSurveyedFixture(b), sim.GenerateTrack(sim.NewRandom(2), sim.Munich, "d", sim.AddDays(1), 10, 2000)
	for b.Loop() {
		for i := range track {
			track[i].Position = schema.Position{}
		}
		w.RefineTrack(track)
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(track)), "ns/event")
}
