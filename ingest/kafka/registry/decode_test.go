package registry

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/go-faster/jx"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"spoor/ingest/stream/streamtest"
	"spoor/internal/testutil"
)

type testRecord struct {
	Name          string
	Header, Value []byte
}

var expectedJSON = map[string]string{
	"avro": `{"device":"a","position":{"lat":51.5,"lon":-0.25},"time":"2026-03-01T10:00:00.123Z"}`,
	"avro-evolved": `{"blob":"ff00","born":"1969-12-31","device":"b","kind":"BUY","levels":{"x":null,"y":0.1},"local":"2026-03-01T10:00:00.123",` +
		`"opens":"09:30:00","position":null,"price":-12345678901234567890.05,"session":"00000000-0000-0000-0000-000000000001",` +
		`"time":"2026-03-01T10:00:00.123Z","values":[null,9007199254740993,"q\"",true]}`,
	"protobuf": `{"device":"c","time":"2026-03-01T10:00:00.123Z","position":{"lat":51.5,"lon":0},"count":0,"serial":18446744073709551615,` +
		`"kind":"BUY","tags":["x","y"],"levels":{"1":2,"2":0.1},"blob":"ff00","price":-1234e-2,"limit":7}`,
	"protobuf-nested": `{"device":"d"}`,
	"json":            `{"device":"e"}`,
}

// startRegistry serves the schemas of testdata/records.json, and returns its records.
func startRegistry(t testing.TB, options ...srfake.Option) (*srfake.Registry, []testRecord) {
	var fixture struct {
		Schemas []sr.SubjectSchema
		Records []testRecord
	}
	text, err := os.ReadFile("testdata/records.json")
	testutil.RequireNoError(t, errors.Join(err, json.Unmarshal(text, &fixture)))
	fake := srfake.New(options...)
	t.Cleanup(fake.Close)
	var guidPairs []string // srfake computes its own GUIDs
	for _, s := range fixture.Schemas {
		fake.SeedSchema(s.Subject, s.Version, s.ID, s.Schema)
		seeded, _ := fake.GetSchema(s.Subject, s.Version)
		guidPairs = append(guidPairs, s.GUID, seeded.GUID)
	}
	fake.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		r.URL.Path = strings.NewReplacer(guidPairs...).Replace(r.URL.Path)
		return false
	})
	return fake, fixture.Records
}

func newDecoder(t testing.TB, o Options) *Decoder {
	client, err := NewClient(o, slog.New(slog.DiscardHandler))
	testutil.RequireNoError(t, err)
	return client.NewDecoder()
}

func TestDecodeReadsConfluentSerializers(t *testing.T) {
	fake, records := startRegistry(t)
	decoder := newDecoder(t, Options{URL: fake.URL()})
	results := make([][]byte, 100*len(records)) // several buffers
	for i := range results {
		r := records[i%len(records)]
		var err error
		if results[i], err = decoder.Decode(t.Context(), r.Header, r.Value); err != nil || !IsFramed(r.Header, r.Value) {
			t.Fatalf("%s with header %x: not framed, or error %v", r.Name, r.Header, err)
		}
	}
	for i, actual := range results {
		if name := records[i%len(records)].Name; string(actual) != expectedJSON[name] {
			t.Fatalf("result %d: got %s, expected %s", i, actual, expectedJSON[name])
		}
	}
	if len(records) != 2*len(expectedJSON) {
		t.Errorf("got %d records, expected each in both framings", len(records))
	}
}

func TestDecodeWaitsForRegistryAndCachesSchema(t *testing.T) {
	fake, records := startRegistry(t)
	var requestCount atomic.Int64
	fake.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		switch requestCount.Add(1) {
		case 1:
			panic(http.ErrAbortHandler)
		case 3: // the reference
			w.WriteHeader(http.StatusServiceUnavailable)
			return true
		}
		return false
	})
	client := newDecoder(t, Options{URL: fake.URL()}).client
	for range 2 {
		if actual, err := client.NewDecoder().Decode(t.Context(), nil, records[0].Value); string(actual) != expectedJSON["avro"] || requestCount.Load() != 5 {
			t.Errorf("got %s and error %v after %d requests, expected 5", actual, err, requestCount.Load())
		}
	}
}

func TestClientSupportsTLSAndCredentials(t *testing.T) {
	fake, records := startRegistry(t, srfake.WithAuth("Basic YW5uOnMzY3JldA=="))
	server := httptest.NewTLSServer(fake.Handler())
	defer server.Close()
	ca, _ := streamtest.WriteCertificate(t)
	for options, expected := range map[Options]string{
		{URL: server.URL, CA: ca, User: "ann", Password: "s3cret"}:           "<nil>",
		{URL: strings.Replace(server.URL, "//", "//ann:s3cret@", 1), CA: ca}: "<nil>",
		{URL: server.URL, CA: ca, User: "ann", Password: "s3cret-not"}:       "credentials",
		{URL: strings.Replace(server.URL, "//", "//ann:s3cret@", 1)}:         "certificate",
		{}: "set --schema-registry",
	} {
		_, err := newDecoder(t, options).Decode(t.Context(), nil, records[0].Value)
		if text := fmt.Sprint(err); !strings.Contains(text, expected) || strings.Contains(text, "s3cret") || errors.Is(err, ErrMalformed) || errors.Is(err, ErrUnusableSchema) {
			t.Errorf("%+v: got error %v, expected %q", options, err, expected)
		}
	}
}

func TestDecodeClassifiesInvalidRecords(t *testing.T) {
	fake, records := startRegistry(t)
	fake.SeedSchema("a", 1, 100, sr.Schema{Type: sr.TypeProtobuf, Schema: `syntax = "proto3"; import "decode.go";`})
	fake.SeedSchema("b", 1, 101, sr.Schema{Type: sr.TypeProtobuf, Schema: `syntax = "proto3"; message M { repeated bool b = 1; }`})
	decoder, valid := newDecoder(t, Options{URL: fake.URL()}), string(records[0].Value)
	for _, c := range []struct {
		header   []byte
		value    string
		expected error
	}{
		{nil, valid[:len(valid)-1], ErrMalformed},
		{nil, valid + "x", ErrMalformed},
		{[]byte("x"), valid, ErrMalformed},
		{nil, "\x00\x00\x00\x00\x65\x02\x02", ErrMalformed}, // message index 1
		{nil, "\x00\x00\x00\x00\x65\x00" + strings.Repeat("\x08\x00", 50_000), errTooLarge},
		{nil, "\x00\x00\x00\x00\x05\x00J\a\b0\r0000", ErrMalformed}, // a map key with two wire types
		{nil, "\x00\x00\x00\x00\x63", ErrUnusableSchema},
		{nil, "\x00\x00\x00\x00\x64\x00", ErrUnusableSchema},
	} {
		if _, err := decoder.Decode(t.Context(), c.header, []byte(c.value)); !errors.Is(err, c.expected) {
			t.Errorf("%.20q: got error %v, expected %v", c.value, err, c.expected)
		}
	}
}

func TestDecodeReadsUnionOfReferencedRecords(t *testing.T) {
	fake, records := startRegistry(t)
	references := []sr.SchemaReference{{Name: "demo.Position", Subject: "position", Version: 1}, {Name: "demo.Event", Subject: "avro-value", Version: 1}}
	fake.SeedSchema("union", 1, 100, sr.Schema{Schema: `["demo.Position", "demo.Event"]`, References: references})
	actual, err := newDecoder(t, Options{URL: fake.URL()}).Decode(t.Context(), nil, append([]byte{0, 0, 0, 0, 100, 2}, records[0].Value[5:]...))
	if expected := expectedJSON["avro"]; string(actual) != expected {
		t.Errorf("got %s and error %v, expected %s", actual, err, expected)
	}
}

// Confluent's registries before 2025 return a map field as a repeated entry type, which then counts in message indexes.
func TestDecodeReadsBothFormsOfProtobufMaps(t *testing.T) {
	fake, _ := startRegistry(t)
	const entryType = `message TagsEntry { option map_entry = true; string key = 1; int32 value = 2; } `
	decoder := newDecoder(t, Options{URL: fake.URL()})
	for i, mapField := range []string{`map<string, int32> tags = 1;`, entryType + `repeated TagsEntry tags = 1;`} {
		text := fmt.Sprintf(`syntax = "proto3"; message Outer { %[1]s message Inner { %[1]s } }`, mapField)
		fake.SeedSchema("maps", 1+i, 100+i, sr.Schema{Type: sr.TypeProtobuf, Schema: text})
		value := append([]byte{0, 0, 0, 0, byte(100 + i), 4, 0, byte(2 * i)}, "\x0a\x05\x0a\x01k\x10\x07"...)
		if actual, err := decoder.Decode(t.Context(), nil, value); string(actual) != `{"tags":{"k":7}}` {
			t.Errorf("%s: got %s and error %v", mapField, actual, err)
		}
	}
}

// Decode returns valid JSON or ErrMalformed for any record of a known schema.
func FuzzDecode(f *testing.F) {
	fake, records := startRegistry(f)
	decoder := newDecoder(f, Options{URL: fake.URL()})
	for _, r := range records {
		if r.Name != "json" { // passed on unchecked
			_, err := decoder.Decode(f.Context(), r.Header, r.Value)
			testutil.RequireNoError(f, err)
			f.Add(r.Header, r.Value)
		}
	}
	f.Fuzz(func(t *testing.T, header, value []byte) {
		id, _, ok := parseID(header)
		if len(header) == 0 {
			header = nil
			id, _, ok = parseID(value)
		}
		if _, isKnown := decoder.lookups[id]; !IsFramed(header, value) || ok && !isKnown {
			return
		}
		if actual, err := decoder.Decode(t.Context(), header, value); !errors.Is(err, ErrMalformed) && !jx.Valid(actual) {
			t.Errorf("got %q and error %v", actual, err)
		}
	})
}
