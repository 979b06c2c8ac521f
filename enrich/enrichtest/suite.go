// Package enrichtest is the conformance suite for backends of the location library.
package enrichtest

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"sync"
	"testing"

	"spoor/enrich"
	"spoor/internal/testutil"
	"spoor/schema"
)

// Run tests a back end. Each call of open returns an empty library.
func Run(t *testing.T, open func(*testing.T) enrich.Library) {
	for name, test := range map[string]func(*testing.T, enrich.Library){
		"Empty":             testEmpty,
		"PartsAreSeparate":  testPartsAreSeparate,
		"KeysAreDistinct":   testKeysAreDistinct,
		"VersionChanges":    testVersionChanges,
		"ConcurrentBatches": testConcurrentBatches,
		"CallsEndEarly":     testCallsStopOnError,
	} {
		t.Run(name, func(t *testing.T) { test(t, open(t)) })
	}
}

// assertStations checks that Get and Scan both return exactly stations.
func assertStations(t *testing.T, lib enrich.Library, stations ...enrich.Station) {
	t.Helper()
	expected, actual := map[enrich.Key]enrich.Station{}, map[enrich.Key]enrich.Station{}
	for _, s := range stations {
		expected[s.Key] = s
	}
	record := func(s enrich.Station) {
		if _, isDuplicate := actual[s.Key]; isDuplicate {
			t.Errorf("%v was visited twice", s.Key)
		}
		s.Learned = append([]byte(nil), s.Learned...)
		actual[s.Key] = s
		if !reflect.DeepEqual(s, expected[s.Key]) {
			t.Errorf("got %+v, expected %+v", s, expected[s.Key])
		}
	}
	keys := slices.AppendSeq([]enrich.Key{enrich.WiFiKey(0xa4ffffffffff)}, maps.Keys(expected))
	testutil.RequireNoError(t, lib.Get(t.Context(), keys, func(i int, s enrich.Station) error {
		if keys[i] != s.Key {
			t.Errorf("%v was visited with the index of %v", s.Key, keys[i])
		}
		record(s)
		return nil
	}))
	found := len(actual)
	clear(actual)
	testutil.RequireNoError(t, lib.Scan(t.Context(), func(s enrich.Station) error { record(s); return nil }))
	if found != len(expected) || len(actual) != len(expected) {
		t.Errorf("Get found %d stations and Scan %d, expected %d", found, len(actual), len(expected))
	}
	if size, err := lib.Size(t.Context()); err != nil || len(expected) < 2000 && size != int64(len(expected)) {
		t.Errorf("Size is %d (%v), expected %d", size, err, len(expected))
	}
}

func readVersion(t *testing.T, lib enrich.Library) enrich.Version {
	t.Helper()
	v, err := lib.Version(t.Context())
	testutil.RequireNoError(t, err)
	return v
}

func testEmpty(t *testing.T, lib enrich.Library) {
	assertStations(t, lib)
	testutil.RequireNoError(t, lib.Get(t.Context(), nil, func(int, enrich.Station) error { return errors.New("visited with no keys") }))
	if v := readVersion(t, lib); v != (enrich.Version{}) {
		t.Errorf("version %v, expected zero", v)
	}
}

func testPartsAreSeparate(t *testing.T, lib enrich.Library) {
	cell := enrich.CellKey(schema.CellID{Radio: schema.LTE, MCC: 460, Area: 1, Cell: 2})
	first, second := enrich.Imported{Lat: -900000000, Lon: 1799999999, Radius: 50}, enrich.Imported{OptedOut: true}
	small, large := []byte{0}, bytes.Repeat([]byte{0xff}, enrich.MaxLearnedBytes)
	buildStations := func(imported enrich.Imported, learned []byte) []enrich.Station {
		return []enrich.Station{{Key: enrich.WiFiKey(1), Imported: imported, Learned: learned}, {Key: cell, Imported: imported, Learned: learned}}
	}
	testutil.RequireNoError(t, lib.PutImported(t.Context(), buildStations(first, large)))
	assertStations(t, lib, buildStations(first, nil)...)
	testutil.RequireNoError(t, lib.PutLearned(t.Context(), buildStations(second, large)))
	assertStations(t, lib, buildStations(first, large)...)
	testutil.RequireNoError(t, lib.PutImported(t.Context(), buildStations(second, nil)))
	assertStations(t, lib, buildStations(second, large)...)
	testutil.RequireNoError(t, lib.PutLearned(t.Context(), buildStations(enrich.Imported{}, small)))
	assertStations(t, lib, buildStations(second, small)...)

	// An empty Learned deletes that part, and a station with neither part no longer exists.
	testutil.RequireNoError(t, lib.PutLearned(t.Context(), []enrich.Station{{Key: enrich.WiFiKey(2), Learned: small}}))
	testutil.RequireNoError(t, lib.PutLearned(t.Context(), append(buildStations(enrich.Imported{}, []byte{}), enrich.Station{Key: enrich.WiFiKey(2)})))
	assertStations(t, lib, buildStations(second, nil)...)
}

func testKeysAreDistinct(t *testing.T, lib enrich.Library) {
	keys := []enrich.Key{enrich.WiFiKey(7), enrich.WiFiKey(0xfcfffffffffe)}
	for _, c := range []schema.CellID{
		{Radio: schema.LTE, MCC: 262, MNC: 1, Area: 7, Cell: 7},
		{Radio: schema.LTE, MCC: 262, MNC: 2, Area: 7, Cell: 7},
		{Radio: schema.LTE, MCC: 263, MNC: 1, Area: 7, Cell: 7},
		{Radio: schema.LTE, MCC: 262, MNC: 1, Area: 8, Cell: 7 << 8},
		{Radio: schema.GSM, MCC: 262, MNC: 1, Area: 7, Cell: 7},
		{Radio: schema.CDMA, MCC: 310, MNC: 32767, Area: 65534, Cell: 65534},
		{Radio: schema.NR, MCC: 999, MNC: 999, Area: 1<<24 - 2, Cell: 1<<36 - 2},
	} {
		keys = append(keys, enrich.CellKey(c), enrich.AreaKey(c))
		if c.Radio == schema.LTE {
			keys = append(keys, enrich.SiteKey(c))
		}
	}
	var stations []enrich.Station
	for _, k := range keys {
		stations = append(stations, enrich.Station{Key: k, Learned: []byte(k.String())})
	}
	testutil.RequireNoError(t, lib.PutLearned(t.Context(), stations))
	assertStations(t, lib, stations...)
}

func testVersionChanges(t *testing.T, lib enrich.Library) {
	one := []enrich.Station{{Key: enrich.WiFiKey(1), Imported: enrich.Imported{Lat: 1, Radius: 1}, Learned: []byte{1}}}
	for _, stations := range [][]enrich.Station{one, one, nil} {
		before := readVersion(t, lib)
		testutil.RequireNoError(t, lib.PutImported(t.Context(), stations))
		imported := readVersion(t, lib)
		testutil.RequireNoError(t, lib.PutLearned(t.Context(), stations))
		learned := readVersion(t, lib)
		if imported.Imported == before.Imported || imported.Learned != before.Learned ||
			learned.Imported != imported.Imported || learned.Learned == imported.Learned || readVersion(t, lib) != learned {
			t.Errorf("versions %v, then %v after an import, then %v after learning", before, imported, learned)
		}
	}
}

func testConcurrentBatches(t *testing.T, lib enrich.Library) {
	stations := make([]enrich.Station, 3000)
	for i := range stations {
		stations[i] = enrich.Station{
			Key:      enrich.WiFiKey(schema.MAC(0xa40000000000 + i)),
			Imported: enrich.Imported{Lat: int32(i), Lon: int32(-i), Radius: 30},
			Learned:  bytes.Repeat([]byte{byte(i)}, 1+i%500),
		}
	}
	var writers sync.WaitGroup
	for part := range slices.Chunk(stations, 1000) {
		for _, put := range []func(context.Context, []enrich.Station) error{lib.PutImported, lib.PutLearned} {
			writers.Go(func() {
				if err := put(t.Context(), part); err != nil {
					t.Error(err)
				}
			})
		}
	}
	writers.Wait()
	assertStations(t, lib, stations...)
}

func testCallsStopOnError(t *testing.T, lib enrich.Library) {
	keys, stop, visits := []enrich.Key{enrich.WiFiKey(1), enrich.WiFiKey(2)}, errors.New("stop"), 0
	testutil.RequireNoError(t, lib.PutLearned(t.Context(), []enrich.Station{{Key: keys[0], Learned: []byte{1}}, {Key: keys[1], Learned: []byte{2}}}))
	actual := lib.Get(t.Context(), keys, func(int, enrich.Station) error { visits++; return stop })
	scanned := lib.Scan(t.Context(), func(enrich.Station) error { visits++; return stop })
	if !errors.Is(actual, stop) || !errors.Is(scanned, stop) || visits != 2 {
		t.Errorf("Get returned %v and Scan %v, after %d visits", actual, scanned, visits)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := lib.Get(ctx, keys, func(int, enrich.Station) error { return nil }); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled Get returned %v", err)
	}
}
