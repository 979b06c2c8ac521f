package enrich_test

import (
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"spoor/enrich"
	"spoor/enrich/internal/geo"
	"spoor/enrich/internal/sim"
	"spoor/schema"
	"spoor/store"
)

func TestFillSelectsStations(t *testing.T) {
	const outlier = 0 // the outlier has the lowest address, so that it sorts first among equal signal levels
	w := sim.NewFixture(t)
	w.PutStation(enrich.WiFiKey(1), sim.Munich, 50)
	w.PutStation(enrich.WiFiKey(2), sim.OffsetPoint(sim.Munich, 110, 0), 50)
	w.PutStation(enrich.WiFiKey(outlier), sim.Berlin, 50)
	w.PutStation(enrich.CellKey(sim.TestCell), sim.OffsetPoint(sim.Munich, 0, 400), 1500)
	strongSignal, optedOut := sim.NewScanEvent(sim.BaseTime, 1, 2), sim.NewScanEvent(sim.BaseTime, outlier)
	strongSignal.WiFi[1].RSSI, optedOut.WiFi[0].SSID = -40, "home_NoMap"
	for name, c := range map[string]struct {
		event  schema.Event
		at     geo.Point
		source schema.Source
		used   uint64
	}{
		"one is enough":              {sim.NewScanEvent(sim.BaseTime, 7, 1), sim.Munich, schema.FromWiFi, 0b10},
		"signal weighs":              {strongSignal, sim.OffsetPoint(sim.Munich, 100, 0), schema.FromWiFi, 0b11},
		"an outlier is left out":     {sim.NewScanEvent(sim.BaseTime, outlier, 1, 2), sim.OffsetPoint(sim.Munich, 55, 0), schema.FromWiFi, 0b110},
		"WiFi beats a cell":          {sim.WithCell(sim.NewScanEvent(sim.BaseTime, 1), sim.TestCell), sim.Munich, schema.FromWiFi, 0b1},
		"a cell breaks a tie":        {sim.WithCell(sim.NewScanEvent(sim.BaseTime, outlier, 2), sim.TestCell), sim.OffsetPoint(sim.Munich, 110, 0), schema.FromWiFi, 0b10},
		"a cell overrules a stray":   {sim.WithCell(sim.NewScanEvent(sim.BaseTime, outlier), sim.TestCell), sim.OffsetPoint(sim.Munich, 0, 400), schema.FromCell, 0b10},
		"nothing known":              {event: sim.NewScanEvent(sim.BaseTime, 7)},
		"a network that opted out":   {event: optedOut},
		"GPS stays whatever is near": {sim.WithGPS(sim.NewScanEvent(sim.BaseTime, 1), "d", sim.Berlin), sim.Berlin, schema.FromGPS, 0},
	} {
		if p := w.FillEvent(c.event); p.Source != c.source || p.StationMask != c.used || geo.FromPosition(&p).DistanceTo(c.at) > 2 {
			t.Errorf("%s: got %+v, expected %+v", name, p, c)
		}
	}
	if p := w.FillEvent(sim.NewScanEvent(sim.BaseTime, 1, outlier)); p.Radius() < sim.Munich.DistanceTo(sim.Berlin) {
		t.Errorf("two conflicting stations produced a radius of %v m", p.Radius())
	}
}

func TestLocatorHandlesAntimeridian(t *testing.T) {
	w, taveuni := sim.NewFixture(t), geo.Point{Lat: -168000000, Lon: 1800000000}
	w.PutStation(enrich.WiFiKey(1), sim.OffsetPoint(taveuni, -30, 0), 50)
	w.PutStation(enrich.WiFiKey(2), sim.OffsetPoint(taveuni, 40, 0), 50)
	w.AssertPosition(sim.NewScanEvent(sim.BaseTime, 1, 2), taveuni, 7)
	w.LearnEvents(sim.GenerateGPSEvents("d", 2, taveuni, sim.BaseTime, 3)...)
	w.AssertPosition(sim.NewScanEvent(sim.BaseTime, 3), taveuni, 10)
}

func TestFillIgnoresCacheAndOrder(t *testing.T) {
	w, random := sim.NewFixture(t), sim.NewRandom(1)
	w.LearnEvents(sim.GenerateTrack(random, sim.Munich, "surveyor", sim.BaseTime, 10, 120)...)
	for mac := range schema.MAC(300) {
		w.PutStation(enrich.WiFiKey(200+mac), sim.OffsetPoint([]geo.Point{sim.Munich, sim.Berlin}[mac%2], random.Float64()*900, random.Float64()*900), 20+random.Int32N(80))
	}
	events := sim.GenerateTrack(random, sim.Munich, "d", sim.AddDays(1), 10, 400)
	expected := make([]schema.Position, len(events))
	for i := range events {
		e := &events[i]
		e.Position, e.WiFi = schema.Position{}, e.WiFi[:random.IntN(len(e.WiFi)+1)]
		for _, mac := range random.Perm(400)[:random.IntN(4)] {
			e.WiFi = append(e.WiFi, schema.WiFi{BSSID: schema.MAC(200 + mac), RSSI: -60 - int16(random.IntN(3))})
		}
		expected[i] = w.FillEvent(*e)
		slices.Reverse(e.WiFi)
	}
	for _, cacheBytes := range []int{0, 4 << 10, enrich.DefaultCacheBytes} {
		l := enrich.NewLocator(w.Lib, cacheBytes)
		var workers sync.WaitGroup
		for range 4 {
			workers.Go(func() {
				actual := slices.Clone(events)
				for chunk := range slices.Chunk(actual, 37) {
					if err := l.Fill(t.Context(), chunk); err != nil {
						t.Error(err)
					}
				}
				for i, e := range actual {
					if e.Position.StationMask = expected[i].StationMask; e.Position != expected[i] {
						t.Errorf("cache of %d bytes, event %d: got %+v, expected %+v", cacheBytes, i, e.Position, expected[i])
					}
				}
			})
		}
		workers.Wait()
	}
}

func TestFillLooksUpOnceAndReportsFailure(t *testing.T) {
	w := sim.NewFixture(t)
	w.PutStation(enrich.WiFiKey(1), sim.Munich, 50)
	lib := &sim.SpyLibrary{Library: w.Lib, GetErr: store.ErrUnavailable}
	l, events := enrich.NewLocator(lib, enrich.DefaultCacheBytes), []schema.Event{}
	for mac := range schema.MAC(5000) {
		events = append(events, sim.NewScanEvent(sim.BaseTime, 1, 2+mac))
	}
	if err := l.Fill(t.Context(), events); !errors.Is(err, store.ErrUnavailable) {
		t.Fatalf("got %v, expected ErrUnavailable", err)
	}
	*lib = sim.SpyLibrary{Library: w.Lib}
	for range 3 {
		retried := slices.Clone(events)
		if w.RequireNoError(l.Fill(t.Context(), retried)); retried[4999].Position.Source != schema.FromWiFi {
			t.Fatal("the failed lookup was cached as a miss")
		}
	}
	if lib.Gets != 1 || lib.Keys != 5001 {
		t.Errorf("got %d lookups of %d keys, expected 1 of 5001", lib.Gets, lib.Keys)
	}
}

func TestPreloadSkipsOversizedLibrary(t *testing.T) {
	w := sim.NewFixture(t)
	var stations []enrich.Station
	var events []schema.Event
	for mac := range schema.MAC(3000) {
		stations, events = append(stations, enrich.Station{Key: enrich.WiFiKey(1 + mac), Imported: enrich.Imported{Radius: 50}}), append(events, sim.NewScanEvent(sim.BaseTime, 1+mac))
	}
	lib := &sim.SpyLibrary{Library: w.Lib}
	l := enrich.NewLocator(lib, 64<<10)
	for range 3 {
		w.RequireNoError(w.Lib.PutImported(t.Context(), stations))
		w.RequireNoError(l.Sync(t.Context()))
		w.RequireNoError(l.Fill(t.Context(), slices.Clone(events)))
		w.RequireNoError(l.Fill(t.Context(), slices.Clone(events)))
	}
	if lib.Scans != 0 {
		t.Errorf("got %d scans, expected none", lib.Scans)
	}
}

func TestFillDetectsLibraryVersionChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := sim.NewFixture(t)
		l := w.NewLocator()
		assertPosition := func(expected geo.Point) {
			t.Helper()
			events := []schema.Event{sim.NewScanEvent(sim.BaseTime, 1)}
			if w.RequireNoError(l.Fill(t.Context(), events)); geo.FromPosition(&events[0].Position).DistanceTo(expected) > 10 {
				t.Errorf("got %+v, expected %v", events[0].Position, expected)
			}
		}
		assertPosition(geo.Point{})
		w.PutStation(enrich.WiFiKey(1), sim.Munich, 50)
		w.RequireNoError(l.Sync(t.Context()))
		assertPosition(sim.Munich)
		w.LearnEvents(sim.GenerateGPSEvents("d", 2, sim.Berlin, sim.BaseTime, 1)...)
		time.Sleep(2 * time.Second)
		assertPosition(sim.Berlin)
	})
}

func BenchmarkFill(b *testing.B) {
	w := sim.NewFixture(b)
	events := sim.GenerateTrack(sim.NewRandom(1), sim.Munich, "d", sim.BaseTime, 10, 1800)
	w.LearnEvents(events...)
	l := w.NewLocator()
	b.ReportAllocs()
	for b.Loop() {
		for i := range events {
			events[i].Position = schema.Position{}
		}
		w.RequireNoError(l.Fill(b.Context(), events))
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(events)), "ns/event")
}

func TestParseKeyRoundTripsString(t *testing.T) {
	for _, key := range []enrich.Key{enrich.WiFiKey(0xa40000000001), enrich.CellKey(sim.TestCell), enrich.SiteKey(sim.TestCell), enrich.AreaKey(sim.TestCell)} {
		if actual, err := enrich.ParseKey(key.String()); actual != key {
			t.Errorf("%v was parsed as %v: %v", key, actual, err)
		}
	}
	for _, text := range []string{"", "site-lte-262-1", "lte-4358-1-1200-7"} {
		if actual, err := enrich.ParseKey(text); err == nil {
			t.Errorf("%q was read as %v", text, actual)
		}
	}
}
