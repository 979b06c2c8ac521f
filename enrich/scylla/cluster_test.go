//go:build cluster

package scylla

import (
	"maps"
	"testing"

	"spoor/enrich"
	"spoor/enrich/enrichtest"
	"spoor/internal/testutil"
	"spoor/schema"
	"spoor/store/cql/cqltest"
	cqlstore "spoor/store/scylla"
)

func openLibrary(t testing.TB) (lib *Library, url, keyspace string) {
	url, keyspace = cqltest.NewKeyspaceURL(t)
	lib, err := Open(t.Context(), url, true)
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { testutil.RequireNoError(t, lib.Close()) })
	return lib, url, keyspace
}

func TestConformance(t *testing.T) {
	enrichtest.Run(t, func(t *testing.T) enrich.Library {
		lib, _, _ := openLibrary(t)
		return lib
	})
}

func TestLibraryReadsExternallyLoadedRows(t *testing.T) {
	lib, url, keyspace := openLibrary(t)
	s, err := cqlstore.Open(t.Context(), url, true)
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, s.Close())
	wifi := "INSERT INTO " + keyspace + ".wifi_stations "
	cqltest.Exec(t,
		wifi+"(bssid, lat, lon, radius) VALUES ('14:e4:dd:20:19:cc', 39.778856, -116.552203, 40)",
		wifi+"(bssid, opted_out) VALUES ('14:e4:dd:20:19:01', true)",
		wifi+"(bssid, lat, lon, radius) VALUES ('14:E4:DD:20:19:02', 1, 1, 40)",
		wifi+"(bssid, lat, lon, radius) VALUES ('14:e4:dd:20:19:03', 91, 1, 40)",
		wifi+"(bssid, lat, lon, radius) VALUES ('14:e4:dd:20:19:04', NaN, 1, 40)",
		wifi+"(bssid, lat, radius) VALUES ('14:e4:dd:20:19:05', 1, 40)",
		"INSERT INTO "+keyspace+".cell_stations (cell, lat, lon, radius) VALUES ('lte-460-0-4097-20003973', 39.78, 116.55, 900)",
		"UPDATE "+keyspace+".library_version SET version = toUnixTimestamp(now()) WHERE part = 'imported'")
	actual := map[string]enrich.Imported{}
	testutil.RequireNoError(t, lib.Scan(t.Context(), func(s enrich.Station) error { actual[s.Key.String()] = s.Imported; return nil }))
	expected := map[string]enrich.Imported{
		"14:e4:dd:20:19:cc":       {Lat: 397788560, Lon: -1165522030, Radius: 40},
		"14:e4:dd:20:19:01":       {OptedOut: true},
		"lte-460-0-4097-20003973": {Lat: 397800000, Lon: 1165500000, Radius: 900},
	}
	if !maps.Equal(actual, expected) {
		t.Errorf("got %v, expected %v", actual, expected)
	}
	if v, err := lib.Version(t.Context()); v.Imported == 0 {
		t.Errorf("the version is %v (%v)", v, err)
	}
	for _, f := range Diagnose(t.Context(), url) {
		if f.Problem != "" {
			t.Error(f)
		}
	}
}

// BenchmarkGet reads keys of which half do not exist.
func BenchmarkGet(b *testing.B) {
	lib, _, _ := openLibrary(b)
	var keys []enrich.Key
	var stations []enrich.Station
	for i := range schema.MAC(5000) {
		keys = append(keys, enrich.WiFiKey(i), enrich.WiFiKey(1<<40+i))
		stations = append(stations, enrich.Station{Key: enrich.WiFiKey(i), Imported: enrich.Imported{Lat: 1, Radius: 30}})
	}
	testutil.RequireNoError(b, lib.PutImported(b.Context(), stations))
	for b.Loop() {
		testutil.RequireNoError(b, lib.Get(b.Context(), keys, func(int, enrich.Station) error { return nil }))
	}
	b.ReportMetric(float64(b.N*len(keys))/b.Elapsed().Seconds(), "keys/s")
}
