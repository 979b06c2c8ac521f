package schema

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"
)

const checkinsYAML = `
entity: user
time: checked_in_at
timezone: Asia/Shanghai
retention: 400d
indexed: [channel, app, channel + app, venue]
entities: venue
mappings:
  old: {topics: [old, "old.*"], fields: {user: [a.b, c]}, constants: {app: "007", level: 1.5, big: 9007199254740993, note: "<a>\t\"b\""}}
  older: {topics: "old.v1.*"}
`

func TestLoadReturnsBuiltInSchemas(t *testing.T) {
	mobile, err := Load("mobile")
	if err != nil || mobile.Entity != "device" || mobile.Zone != time.UTC || !slices.Contains(mobile.Indexed, "app+event") || len(mobile.Entities) != 4 {
		t.Fatalf("got %+v, %v", mobile, err)
	}
	if s, err := Load("telemetry"); err != nil || s.Entity != "station" || s.Time != "time" || s.ID != "id" {
		t.Errorf("got %+v, %v", s, err)
	}
	if s, err := mobile.WithZone("Europe/Berlin"); err != nil || s.Zone.String() != "Europe/Berlin" || mobile.Zone != time.UTC {
		t.Errorf("got %+v, %v", s, err)
	}
	if _, err := Load("mobil"); err == nil || !strings.Contains(err.Error(), "mobile, telemetry or a file") {
		t.Errorf("got %v", err)
	}
}

func TestSchemaMarshalRoundTrips(t *testing.T) {
	first, err := Parse([]byte("\ufeff" + strings.ReplaceAll(checkinsYAML, "\n", "\r\n")))
	if err != nil {
		t.Fatal(err)
	}
	s, err := Parse(first.Marshal())
	if err != nil || !bytes.Equal(s.Marshal(), first.Marshal()) {
		t.Fatalf("%s: %v", first.Marshal(), err)
	}
	if !slices.Equal(s.Indexed, []string{"app", "app+channel", "channel"}) || s.Retention != 400*24*time.Hour || s.Zone.String() != "Asia/Shanghai" {
		t.Errorf("got %+v", s)
	}
	for topic, expected := range map[string]string{"old": "old", "old.x": "old", "old.v1.x": "older", "new": ""} {
		if got := s.MappingForTopic(topic); got != expected {
			t.Errorf("topic %s: got %q", topic, got)
		}
	}
	if _, err := s.Mapping("new"); err == nil || !strings.Contains(err.Error(), "old, older") {
		t.Errorf("got %v", err)
	}
}

func TestParseErrorsNameCause(t *testing.T) {
	for text, cause := range map[string]string{
		"":                                              "entity is missing",
		"entity: u\nindexd: [a]":                        `unknown field "indexd"`,
		"entity: u\nentity: v":                          "already defined",
		"entity: wifi":                                  "reserved field name",
		"entity: id":                                    "three different",
		"entity: a.b":                                   "mapping",
		"entity: u\ntimezone: Local":                    "time zone",
		"entity: u\nretention: 400":                     "retention",
		"entity: u\nindexed: a, b":                      "brackets",
		"entity: u\nindexed: [u]":                       "not a dimension",
		"entity: u\nentities: [a+b]":                    "combination",
		"entity: u\n---\nentity: v":                     "one document",
		"entity: u\nmappings: {m: {crs: mars}}":         "coordinate system",
		"entity: u\nmappings: {m: {feilds: {}}}":        "feilds",
		"entity: u\nmappings: {m: {fields: {u: a..b}}}": "invalid path",
		"entity: u\nmappings: {m: {topics: [t]}, n: {topics: [t]}}": "both list",
	} {
		if _, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func FuzzSchemaFile(f *testing.F) {
	f.Add([]byte(checkinsYAML))
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := Parse(data)
		if err != nil {
			return
		}
		if reparsed, err := Parse(s.Marshal()); err != nil || !bytes.Equal(reparsed.Marshal(), s.Marshal()) {
			t.Errorf("%s does not round-trip: %v", s.Marshal(), err)
		}
	})
}
