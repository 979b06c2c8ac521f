package learn_test

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"

	"spoor/enrich"
	"spoor/enrich/internal/coverage"
	"spoor/enrich/internal/geo"
	"spoor/enrich/internal/sim"
	"spoor/enrich/learn"
	"spoor/schema"
	"spoor/store"
)

func TestApplyIsOrderIndependent(t *testing.T) {
	for seed := range uint64(5) {
		random := sim.NewRandom(seed)
		var events []schema.Event
		for i := range 1500 {
			e := sim.WithCell(sim.NewScanEvent(sim.AddDays(random.Float64()*900), schema.MAC(1+random.IntN(4))), sim.TestCell)
			spread := float64(int(10) << (3 * e.WiFi[0].BSSID))
			if e.WiFi[0].RSSI = int16(-random.IntN(90)); i == 7 {
				e.WiFi[0].SSID = "cafe_optout"
			}
			events = append(events, sim.WithGPS(e, fmt.Sprint(i%9), sim.OffsetPoint(sim.Munich, random.Float64()*spread, random.Float64()*spread)))
		}
		singleRun, multiRun := sim.NewFixture(t), sim.NewFixture(t)
		singleRun.LearnEvents(events...)
		random.Shuffle(len(events), func(i, j int) { events[i], events[j] = events[j], events[i] })
		for part := range slices.Chunk(events, 1+random.IntN(400)) {
			half := len(part) / 2
			multiRun.RunNumber++
			_, err := learn.Apply(t.Context(), multiRun.Lib, multiRun.RunNumber, slices.Concat(sim.EncodeObservations(part[half:], 1)[0], sim.EncodeObservations(part[:half], 1)[0]))
			multiRun.RequireNoError(err)
		}
		if expected := singleRun.ReadRecords(); len(expected) != 7 || !maps.Equal(multiRun.ReadRecords(), expected) {
			t.Errorf("seed %d: the learned records depend on the order of runs", seed)
		}
	}
}

func TestApplyIsIdempotentWithinRun(t *testing.T) {
	events := sim.GenerateTrack(sim.NewRandom(1), sim.Munich, "d", sim.BaseTime, 10, 100)
	clean, crashed := sim.NewFixture(t), sim.NewFixture(t)
	expected := clean.LearnEvents(events...)
	slices.SortFunc(expected, enrich.Key.Compare)
	encoded := sim.EncodeObservations(events, 1)[0]
	if _, err := learn.Apply(t.Context(), &sim.SpyLibrary{Library: crashed.Lib, PutErr: store.ErrUnavailable}, 1, encoded); !errors.Is(err, store.ErrUnavailable) {
		t.Fatal(err)
	}
	for range 2 {
		changed, err := learn.Apply(t.Context(), crashed.Lib, 1, encoded)
		if crashed.RequireNoError(err); len(changed) < 50 || !slices.Equal(changed, expected) || !maps.Equal(crashed.ReadRecords(), clean.ReadRecords()) {
			t.Errorf("a retry reported %d stations, expected %d, or applied observations twice", len(changed), len(expected))
		}
	}
}

func TestApplyReportsOnlySignificantChanges(t *testing.T) {
	w := sim.NewFixture(t)
	for i, c := range []struct {
		events   []schema.Event
		expected int
	}{{sim.GenerateGPSEvents("a", 2, sim.Munich, sim.BaseTime, 1), 1}, {sim.GenerateGPSEvents("b", 2, sim.Munich, sim.AddDays(1), 1), 0}, {sim.GenerateGPSEvents("c", 2, sim.Berlin, sim.AddDays(9), 1), 1}} {
		if changed := w.LearnEvents(c.events...); len(changed) != c.expected {
			t.Errorf("run %d reported %v", i, changed)
		}
	}
}

func TestObservationsRequireAccurateGPSFix(t *testing.T) {
	w := sim.NewFixture(t)
	filled, inaccurate := sim.WithGPS(sim.NewScanEvent(sim.BaseTime, 1), "d", sim.Munich), sim.WithGPS(sim.WithCell(sim.NewScanEvent(sim.BaseTime, 2), sim.TestCell), "d", sim.Munich)
	filled.Position.Source, inaccurate.Position.Accuracy = schema.FromWiFi, 500_00
	w.LearnEvents(filled, inaccurate)
	if w.DescribeStation(enrich.WiFiKey(1)) != nil || w.DescribeStation(enrich.WiFiKey(2)) != nil || w.DescribeStation(enrich.CellKey(sim.TestCell)) == nil {
		t.Errorf("learned %v", slices.Collect(maps.Keys(w.ReadRecords())))
	}
}

func TestOptOutDeletesObservationsPermanently(t *testing.T) {
	w, optedOut := sim.NewFixture(t), sim.NewScanEvent(sim.AddDays(1), 1)
	optedOut.WiFi[0].SSID = "home_nomap"
	w.PutStation(enrich.WiFiKey(1), sim.Munich, 50)
	w.LearnEvents(sim.GenerateGPSEvents("d", 2, sim.Munich, sim.BaseTime, 1)...)
	w.LearnEvents(optedOut)
	w.LearnEvents(sim.GenerateGPSEvents("d", 2, sim.Munich, sim.AddDays(2), 1)...)
	w.AssertPosition(sim.NewScanEvent(sim.AddDays(3), 1), geo.Point{}, 0)
	if d := w.DescribeStation(enrich.WiFiKey(1)); !d.OptedOut || d.Learned.Observations != 0 {
		t.Errorf("got %+v and %+v", d, d.Learned)
	}
}

func TestLocatorFallsBackToSiteAndArea(t *testing.T) {
	w, sector, otherSite := sim.NewFixture(t), sim.TestCell, sim.TestCell
	sector.Cell, otherSite.Cell = sim.TestCell.Cell+1, sim.TestCell.Cell+1000
	w.LearnEvents(sim.WithGPS(sim.WithCell(sim.NewScanEvent(sim.BaseTime), sim.TestCell), "d", sim.Munich))
	radius := 0.0
	for _, c := range []schema.CellID{sim.TestCell, sector, otherSite} {
		e := sim.WithCell(sim.NewScanEvent(sim.BaseTime), c)
		w.AssertPosition(e, sim.Munich, 2)
		p := w.FillEvent(e)
		if p.Radius() < 2*radius || p.Source != schema.FromCell || p.StationMask != 1 {
			t.Errorf("%v gave %+v, after a radius of %v", c, p, radius)
		}
		radius = p.Radius()
	}
}

func TestApplyExcludesMovingAccessPoint(t *testing.T) {
	for _, passengers := range []int{1, 2, 40} {
		w := sim.NewFixture(t)
		w.PutStation(enrich.WiFiKey(9), sim.Berlin, 50)
		events := sim.GenerateGPSEvents("local", 1, sim.Munich, sim.BaseTime, 1)
		for i := range 200 {
			events = append(events, sim.WithGPS(sim.NewScanEvent(sim.BaseTime+schema.Time(i)*30_000, 9), fmt.Sprint("passenger", i*passengers/200), sim.OffsetPoint(sim.Munich, 0, 3000+float64(i)*600)))
		}
		w.LearnEvents(events...)
		w.AssertPosition(sim.NewScanEvent(sim.AddDays(1), 9), geo.Point{}, 0)
		w.AssertPosition(sim.NewScanEvent(sim.AddDays(1), 9, 1), sim.Munich, 15)
	}
}

func TestApplyTracksRelocatedAccessPoint(t *testing.T) {
	w := sim.NewFixture(t)
	w.PutStation(enrich.WiFiKey(9), sim.Munich, 50)
	w.LearnEvents(slices.Concat(sim.GenerateGPSEvents("old", 5, sim.Munich, sim.BaseTime, 1, 2, 9), sim.GenerateGPSEvents("new", 3, sim.Berlin, sim.BaseTime, 3, 4))...)
	w.AssertPosition(sim.NewScanEvent(sim.AddDays(9), 9, 3, 4), sim.Berlin, 15)
	w.LearnEvents(sim.GenerateGPSEvents("new", 2, sim.Berlin, sim.AddDays(10), 9)...)
	w.AssertPosition(sim.NewScanEvent(sim.AddDays(11), 9), sim.Berlin, 15)
	w.AssertPosition(sim.NewScanEvent(sim.AddDays(11), 1, 2), sim.Munich, 15)
	w.AssertPosition(sim.NewScanEvent(sim.AddDays(-1), 9, 1), sim.Munich, 15) // a late event from before the move
}

func TestApplyResistsSpoofedGPS(t *testing.T) {
	for name, spoofedPosition := range map[string]func(i int) geo.Point{
		"in another city":  func(int) geo.Point { return sim.Berlin },
		"down the road":    func(int) geo.Point { return sim.OffsetPoint(sim.Munich, 600, 0) },
		"wandering nearby": func(i int) geo.Point { return sim.OffsetPoint(sim.Munich, 500+float64(i%20)*20, float64(i/20)*8) },
		"touring a city":   func(i int) geo.Point { return sim.OffsetPoint(sim.Berlin, float64(i%20)*100, float64(i/20)*40) },
		"in many places":   func(i int) geo.Point { return sim.OffsetPoint(sim.Munich, float64(1+i%20)*5000, 0) },
	} {
		t.Run(name, func(t *testing.T) {
			w, events := sim.NewFixture(t), sim.GenerateGPSEvents("honest", 3, sim.Munich, sim.BaseTime, 1, 2)
			for i := range 1000 {
				events = append(events, sim.WithGPS(sim.NewScanEvent(sim.AddDays(1+float64(i)/200), 1, 2), "liar", spoofedPosition(i)))
			}
			w.LearnEvents(events...)
			w.AssertPosition(sim.NewScanEvent(sim.AddDays(7), 1, 2), sim.Munich, 30)
			w.AssertPosition(sim.NewScanEvent(sim.AddDays(7), 1), sim.Munich, 30)
		})
	}
}

func TestApplyTrustsSingleDeviceUntilConflict(t *testing.T) {
	w := sim.NewFixture(t)
	w.PutStation(enrich.WiFiKey(2), sim.Munich, 50)
	w.LearnEvents(sim.GenerateGPSEvents("first", 1, sim.Berlin, sim.BaseTime, 1, 2)...)
	w.AssertPosition(sim.NewScanEvent(sim.AddDays(1), 1), sim.Berlin, 15)
	w.AssertPosition(sim.NewScanEvent(sim.AddDays(1), 2), sim.Munich, 15)
	w.LearnEvents(sim.GenerateGPSEvents("second", 1, sim.Munich, sim.BaseTime, 1)...)
	w.AssertPosition(sim.NewScanEvent(sim.AddDays(1), 1), geo.Point{}, 0)
	w.LearnEvents(sim.GenerateGPSEvents("third", 1, sim.Munich, sim.BaseTime, 1)...)
	w.AssertPosition(sim.NewScanEvent(sim.AddDays(1), 1), sim.Munich, 15)
	if d := w.DescribeStation(enrich.WiFiKey(2)); d.Imported == nil || d.Learned.Position == nil {
		t.Errorf("the imported or learned position is missing: %+v", d)
	}
}

func TestObservationWeightDecaysWithAge(t *testing.T) {
	w := sim.NewFixture(t)
	w.LearnEvents(sim.GenerateGPSEvents("d", 1, sim.Munich, sim.BaseTime, 1)...)
	w.AssertPosition(sim.NewScanEvent(sim.AddDays(5000), 1), sim.Munich, 15) // age is relative to the station's newest observation
	w.LearnEvents(sim.GenerateGPSEvents("d", 1, sim.OffsetPoint(sim.Munich, 300, 0), sim.AddDays(400), 1)...)
	w.AssertPosition(sim.NewScanEvent(sim.AddDays(400), 1), sim.OffsetPoint(sim.Munich, 300, 0), 25)
	w.LearnEvents(sim.GenerateGPSEvents("d", 1, sim.OffsetPoint(sim.Munich, 300, 0), sim.AddDays(800), 1)...)
	if l := w.DescribeStation(enrich.WiFiKey(1)).Learned; l.Observations != 6 {
		t.Errorf("after two years: %+v", l)
	}
}

func TestRecordStaysWithinMaxLearnedBytes(t *testing.T) {
	var h coverage.History
	for i := range 2 * coverage.MaxTiles {
		busy := coverage.NewTile(sim.OffsetPoint(sim.Munich, float64(i%8)*300, float64(i/8%8)*300), coverage.ToHour(sim.AddDays(float64(i/coverage.MaxTiles*365))), 3).WithRSSI(-90)
		for range 30 {
			busy.Merge(&busy)
		}
		h.Add(&busy)
	}
	w, chunk := sim.NewFixture(t), h.Append(enrich.CellKey(sim.TestCell).Append([]byte{byte(learn.Merge)}))
	_, err := learn.Apply(t.Context(), w.Lib, 1, [][]byte{chunk})
	if w.RequireNoError(err); len(chunk) <= enrich.MaxLearnedBytes || len(w.ReadRecords()) != 1 || w.DescribeStation(enrich.CellKey(sim.TestCell)).Learned.Observations != 2*coverage.MaxTiles<<30 {
		t.Errorf("from %d bytes, got %+v", len(chunk), w.DescribeStation(enrich.CellKey(sim.TestCell)).Learned)
	}
}

func TestRecordEncodingMatchesStoredFormat(t *testing.T) {
	w := sim.NewFixture(t)
	w.LearnEvents(sim.WithGPS(sim.NewScanEvent(sim.BaseTime, 0xa40000000001), "d", sim.Munich))
	w.RequireNoError(w.Lib.Scan(t.Context(), func(s enrich.Station) error {
		const expected = "10a40000000001010102000000011cb1237806e64410000000bb000000000100000038000188a9a402f9b169010406003c901cde0d00000004400000"
		if got := hex.EncodeToString(append(s.Key.Append(nil), s.Learned...)); got != expected {
			t.Errorf("got %s", got)
		}
		return nil
	}))
}

func FuzzLearn(f *testing.F) {
	f.Add(sim.EncodeObservations(sim.GenerateTrack(sim.NewRandom(1), sim.Munich, "d", sim.BaseTime, 10, 3), 1)[0][0])
	f.Fuzz(func(t *testing.T, chunk []byte) {
		w := sim.NewFixture(t)
		if _, err := learn.Apply(t.Context(), w.Lib, 1, [][]byte{chunk}); err != nil && !errors.Is(err, store.ErrCorrupt) {
			t.Fatal(err)
		}
		w.ReadRecords()
	})
}

func FuzzRecord(f *testing.F) {
	w := sim.NewFixture(f)
	w.LearnEvents(sim.GenerateTrack(sim.NewRandom(1), sim.Munich, "d", sim.BaseTime, 10, 3)...)
	f.Add([]byte(w.ReadRecords()[enrich.CellKey(sim.TestCell)]))
	f.Fuzz(func(t *testing.T, b []byte) {
		var first, second coverage.Record
		if first.Decode(b) != nil || len(b) == 0 {
			return
		}
		first.SumTiles()
		if err := second.Decode(first.Append(nil)); err != nil || !bytes.Equal(first.History.Append(nil), second.History.Append(nil)) {
			t.Errorf("record does not round-trip: %v", err)
		}
	})
}

func BenchmarkLearn(b *testing.B) {
	events := sim.GenerateTrack(sim.NewRandom(1), sim.Munich, "d", sim.BaseTime, 10, 10_000)
	for b.Loop() {
		sim.NewFixture(b).LearnEvents(events...)
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(events)), "ns/event")
}
