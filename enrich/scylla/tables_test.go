package scylla

import (
	"math/rand/v2"
	"testing"

	"spoor/enrich"
	"spoor/schema"
)

func TestParseKeyRoundTripsEveryKind(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for range 1000 {
		c := schema.CellID{
			Radio: schema.GSM + schema.Radio(random.IntN(5)), MCC: uint16(random.IntN(1000)), MNC: uint16(random.IntN(1 << 15)),
			Area: random.Uint32N(1 << 24), Cell: random.Uint64N(1 << 36),
		}
		for _, key := range []enrich.Key{enrich.WiFiKey(schema.MAC(random.Uint64N(1 << 48))), enrich.CellKey(c), enrich.SiteKey(c), enrich.AreaKey(c)} {
			if actual, ok := parseKey(key.String()); !ok || actual != key {
				t.Fatalf("%v parsed as %v (%v)", key, actual, ok)
			}
		}
	}
}

func FuzzDecodeRow(f *testing.F) {
	for _, name := range []string{"14:e4:dd:20:19:cc", "14-E4-DD-20-19-CC", "lte-460-00-1-2", "site-lte-460-0-7", "area-gsm-70000-0-7", "----"} {
		f.Add(name, []byte("\x40\x56\x80\x00\x00\x00\x00\x01"), []byte{0, 0, 0, 9})
	}
	f.Fuzz(func(t *testing.T, name string, degrees, radius []byte) {
		if key, ok := parseKey(name); ok && key.String() != name {
			t.Fatalf("%q parsed as %v", name, key)
		}
		if actual := decodeImported(degrees, degrees, radius, nil); actual.Radius < 0 || actual.Lat > 90*unitsPerDegree || actual.Lat < -90*unitsPerDegree {
			t.Fatalf("decoded %+v", actual)
		}
	})
}
