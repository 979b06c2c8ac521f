package schema

import (
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func parseMapping(t testing.TB, spec string) *Mapping {
	t.Helper()
	s, err := Parse([]byte("entity: device\nmappings:\n  m: {" + spec + "}"))
	if err != nil {
		t.Fatal(err)
	}
	return s.mappings["m"]
}

func mapRecord(m *Mapping, record string) (string, error) {
	var events []string
	_, err := m.Apply([]byte("kept"), []byte(record), func(event []byte) { events = append(events, string(event)) })
	return strings.Join(events, "\n"), err
}

var mappingCases = []struct{ name, spec, record, expected string }{
	{"paths and exact numbers", "fields: {device: who.id, cart.n: n}", `{"who": {"id": 18446744073709551615}, "n":1.10, "x":{"y": 1e400}}`,
		`{"x":{"y": 1e400},"cart":{"n":1.10},"device":18446744073709551615}`},
	{"a swap", "fields: {a: b, b: a}", `{"a":1,"b":2}`, `{"a":2,"b":1}`},
	{"a displaced value is kept", "fields: {device: uid}, constants: {os: ios}", `{"device":"iPhone","uid":7,"os":"ios"}`, `{"sent_device":"iPhone","device":7,"os":"ios"}`},
	{"a placeholder falls through", "fields: {device: [a, b, c]}", `{"a":"null","b":null,"c":"d1"}`, `{"a":"null","b":null,"device":"d1"}`},
	{"a dotted column and an index", "fields: {device: who.id, position.lat: at.1, position.lon: at.0}", `{"who.id":"d","at":[11,48]}`,
		`{"device":"d","position":{"lat":48,"lon":11}}`},
	{"members of entries", "fields: {wifi: aps, wifi.bssid: mac}", `{"aps":[{"mac":"m","ch":6},"n"]}`, `{"wifi":[{"ch":6,"bssid":"m"},"n"]}`},
	{"a path through a list", "fields: {wifi.bssid: scan.aps.mac, wifi.rssi: scan.aps.level}", `{"scan":{"aps":[{"mac":"m","level":-1}]}}`,
		`{"wifi":[{"bssid":"m","rssi":-1}]}`},
	{"parallel lists", "fields: {wifi.bssid: macs, wifi.rssi: levels}", `{"macs":["m","n"],"levels":[-1,-2]}`,
		`{"wifi":[{"bssid":"m","rssi":-1},{"bssid":"n","rssi":-2}]}`},
	{"a flat cell", "fields: {cell.cell: cell, cell.mcc: net.mcc}, constants: {cell.radio: lte}", `{"cell":5,"net":{"mcc":460}}`,
		`{"cell":[{"cell":5,"mcc":460,"radio":"lte"}]}`},
	{"a shared member", "fields: {cell.cell: ci, cell.mcc: mcc}", `{"mcc":460,"cell":[{"ci":1},{"ci":2}]}`, `{"cell":[{"cell":1,"mcc":460},{"cell":2,"mcc":460}]}`},
	{"no station for a constant", "constants: {cell.radio: lte}", `{"a":1}`, `{"a":1}`},
	{"explode", "explode: body.events, fields: {device: c.id}", `{"c":{"id":"d"},"app":"a","body":{"events":[{"app":"b","c":{"x":1}},{},3]}}`,
		`{"app":"b","c":{"x":1},"device":"d"}` + "\n" + `{"app":"a","device":"d"}` + "\n3"},
	{"lift and drop", "lift: p, drop: p.token", `{"a":1,"p":{"a":2,"b":3,"token":4}}`, `{"a":1,"p":{"a":2},"b":3}`},
	{"date order", "date_order: dmy", `{"time":"01/02/2026 06:00"}`, `{"time":"2026-02-01T06:00:00.000Z"}`},
	{"a date field", "date_field: at.day", `{"at":{"day":20260201},"time":"06:00"}`, `{"time":"2026-02-01 06:00"}`},
	{"the order of the default date field", "date_order: dmy", `{"Date":"01/02/2026","time":"06:00"}`, `{"time":"2026-02-01T06:00:00.000Z"}`},
	{"a date field beside a full time", "date_field: day", `{"day":"2026-02-01","time":1772344800}`, `{"day":"2026-02-01","time":1772344800}`},
	{"a scale", "coordinate_scale: e7, fields: {position.lat: y, position.lon: x}", `{"y":-346000001,"x":"583750000"}`,
		`{"position":{"lat":-34.6000001,"lon":58.3750000}}`},
	{"top-level coordinates in China", "crs: gcj02", `{"lat":39.91640428,"long":116.4102445}`, `{"lat":39.9150000,"long":116.4040000}`},
	{"a point in China", "crs: gcj02", `{"position":"POINT(116.4102445 39.91640428)"}`, `{"position":{"lat":39.9150000,"lon":116.4040000}}`},
	{"outside China", "crs: gcj02", `{"position":{"lat":48.1,"lon":11.5}}`, `{"position":{"lat":48.1,"lon":11.5}}`},
}

func TestMappingTransformsRecords(t *testing.T) {
	for _, c := range mappingCases {
		if got, err := mapRecord(parseMapping(t, c.spec), c.record); got != c.expected {
			t.Errorf("%s:\n     got %s, %v\nexpected %s", c.name, got, err, c.expected)
		}
	}
}

func TestMappingRejectsInvalidRecords(t *testing.T) {
	m := parseMapping(t, "explode: e")
	amplifying := `{"pad":"` + strings.Repeat("x", 100_000) + `","e":[` + strings.Repeat("{},", 30_000) + `{}]}`
	for record, cause := range map[string]string{`[1]`: "not a JSON object", `{"a":`: "not valid JSON", `{} {}`: "trailing data", `{"e":[]}`: "no events", amplifying: "16 MB"} {
		if got, err := mapRecord(m, record); got != "" || err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%.40s: got %.40s, %v", record, got, err)
		}
	}
}

func TestMappingConvertsGCJ02AndBD09ToWGS84(t *testing.T) {
	// The published reference conversions of 39.915, 116.404.
	for spec, record := range map[string]string{
		"crs: gcj02": `{"position":{"lat":39.91640428150164,"lng":"116.41024449916938"}}`,
		"crs: bd09":  `{"position":{"lat":39.922699552216216,"lng":116.41662724378733}}`,
	} {
		if got, err := mapRecord(parseMapping(t, spec), record); got != `{"position":{"lat":39.9150000,"lng":116.4040000}}` {
			t.Fatalf("%s: got %s, %v", spec, got, err)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		lat, lon := rapid.Float64Range(18, 53).Draw(t, "lat"), rapid.Float64Range(74, 135).Draw(t, "lon")
		if north, east := BD09.toWGS84(toBD09(toGCJ02(lat, lon))); DistanceMetres(lat, lon, north, east) > 0.01 {
			t.Fatalf("got %v, %v", north, east)
		}
	})
}

func FuzzMapping(f *testing.F) {
	var mappings []*Mapping
	for _, c := range mappingCases {
		mappings = append(mappings, parseMapping(f, c.spec))
		f.Add([]byte(c.record))
	}
	f.Fuzz(func(t *testing.T, record []byte) {
		for _, m := range mappings {
			_, _ = m.Apply(nil, record, func(event []byte) {
				if !json.Valid(event) {
					t.Errorf("%+v produced invalid JSON %s", m.spec, event)
				}
			})
		}
	})
}

func BenchmarkMapping(b *testing.B) {
	m := parseMapping(b, "fields: {device: who.id, time: ts}, constants: {os: ios}")
	record := []byte(`{"who":{"id":"406dbd10"},"ts":1772344800,"event":"tap","app":"shop","wifi":[{"bssid":"38:bb:17:61:72:3f","rssi":-70}]}`)
	var dst []byte
	for b.Loop() {
		dst, _ = m.Apply(dst[:0], record, func([]byte) {})
	}
}

func TestMappingMatchesDocumentedExample(t *testing.T) {
	page, err := os.ReadFile("../docs/schemas.md")
	if err != nil {
		t.Fatal(err)
	}
	blocks := regexp.MustCompile("(?s)```\\w+\\r?\\n(.*?)\\r?\\n```").FindAllSubmatch(page, -1)
	s, err := Parse(blocks[1][1])
	if err != nil {
		t.Fatal(err)
	}
	if got, err := mapRecord(s.mappings["sdk"], string(blocks[2][1])); got != strings.ReplaceAll(string(blocks[3][1]), "\r", "") {
		t.Errorf("got %s, %v", got, err)
	}
}
