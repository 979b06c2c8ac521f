package enrich_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"testing"

	"spoor/enrich"
	"spoor/enrich/internal/sim"
	"spoor/enrich/learn"
	"spoor/schema"
	"spoor/store"
)

func learnThroughCache(ctx context.Context, l *enrich.Locator, runNumber uint32, events []schema.Event) error {
	library, err := l.OpenCachedLibrary(ctx)
	if err == nil {
		_, err = learn.Apply(ctx, library, runNumber, sim.EncodeObservations(events, 1)[0])
	}
	return err
}

func TestLearningKeepsTheCache(t *testing.T) {
	w := sim.NewFixture(t)
	w.PutStation(enrich.WiFiKey(1), sim.Munich, 50)
	lib := &sim.SpyLibrary{Library: w.Lib}
	l := enrich.NewLocator(lib, enrich.DefaultCacheBytes)
	for runNumber := range uint32(4) {
		track := []schema.Event{sim.NewScanEvent(sim.BaseTime, 1, 2)}
		w.RequireNoError(l.Fill(t.Context(), track))
		w.RequireNoError(learnThroughCache(t.Context(), l, runNumber+1, sim.GenerateGPSEvents("d", 2, sim.Munich, sim.BaseTime, 2)))
		_, err := l.Refine(t.Context(), [][]schema.Event{track})
		if w.RequireNoError(err); runNumber == 0 {
			*lib = sim.SpyLibrary{Library: w.Lib} // the first write sets the count to a random value
		}
	}
	if lib.Gets != 1 {
		t.Errorf("got %d library reads in 3 runs, expected 1", lib.Gets)
	}
}

// interleavingLibrary calls beforePut, if set, at the start of the next PutLearned.
type interleavingLibrary struct {
	sim.SpyLibrary
	beforePut func()
}

func (l *interleavingLibrary) PutLearned(ctx context.Context, stations []enrich.Station) error {
	if hook := l.beforePut; hook != nil {
		l.beforePut = nil
		hook()
	}
	return l.SpyLibrary.PutLearned(ctx, stations)
}

func TestCachedLibraryMatchesUncached(t *testing.T) {
	const stationCount = 40
	for _, cacheBytes := range []int{0, 12 << 10, enrich.DefaultCacheBytes} {
		random, expected, actual := sim.NewRandom(1), sim.NewFixture(t), sim.NewFixture(t)
		lib := &interleavingLibrary{Library: actual.Lib}
		l := enrich.NewLocator(lib, cacheBytes)
		generateEvents := func(firstMAC schema.MAC) (events []schema.Event) {
			for range 30 {
				at := sim.OffsetPoint(sim.Munich, 100*random.Float64(), 100*random.Float64())
				events = append(events, sim.GenerateGPSEvents("d", 2, at, sim.BaseTime, firstMAC+schema.MAC(random.IntN(stationCount/2)))...)
			}
			return events
		}
		for step := range 60 {
			// As in one maintenance run, concurrent writers have disjoint stations.
			own, other := generateEvents(schema.MAC(1+step%2*stationCount/2)), generateEvents(schema.MAC(1+(1-step%2)*stationCount/2))
			expected.LearnEvents(own...)
			runNumber := uint32(1000 + step)
			switch random.IntN(5) {
			case 0:
				expected.LearnEvents(other...)
				lib.beforePut = func() { actual.LearnEvents(other...) }
			case 1:
				key := enrich.WiFiKey(own[0].WiFi[0].BSSID)
				expected.PutStation(key, sim.Munich, int32(25+step))
				lib.beforePut = func() {
					actual.PutStation(key, sim.Munich, int32(25+step))
					actual.RequireNoError(l.Sync(t.Context()))
				}
			case 2:
				lib.PutErr = store.ErrUnavailable
				if err := learnThroughCache(t.Context(), l, runNumber, own); !errors.Is(err, store.ErrUnavailable) {
					t.Fatalf("got %v, expected ErrUnavailable", err)
				}
				lib.PutErr = nil
			}
			actual.RequireNoError(learnThroughCache(t.Context(), l, runNumber, own))
			if !maps.Equal(actual.ReadRecords(), expected.ReadRecords()) {
				t.Fatalf("cache of %d bytes, step %d: learned records differ from those without a cache", cacheBytes, step)
			}
			for mac := range schema.MAC(stationCount) {
				track := []schema.Event{sim.NewScanEvent(sim.BaseTime, 1+mac)}
				actual.RequireNoError(l.Fill(t.Context(), track))
				filled, expectedTrack := track[0].Position, slices.Clone(track)
				_, err := l.Refine(t.Context(), [][]schema.Event{track})
				actual.RequireNoError(err)
				expected.RefineTrack(expectedTrack)
				if filled != expected.FillEvent(sim.NewScanEvent(sim.BaseTime, 1+mac)) || track[0].Position != expectedTrack[0].Position {
					t.Fatalf("cache of %d bytes, step %d: the position from station %d differs from that without a cache", cacheBytes, step, 1+mac)
				}
			}
		}
	}
}
