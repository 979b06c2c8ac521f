package segment

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/gzip"
	analytics "github.com/segmentio/analytics-go/v3"

	"spoor/ingest"
	"spoor/internal/testutil"
	"spoor/schema"
)

// decodingSink stores events as JSON in timeline format.
type decodingSink struct {
	schema *schema.Schema
	events []string
	err    error
}

func (s *decodingSink) Submit(ctx context.Context, c ingest.Chunk, done func(ingest.Outcome, error)) error {
	dryRun := ingest.NewDryRun(s.schema, nil)
	dryRun.Visit = func(_ context.Context, events []schema.Event) error {
		for i := range events {
			s.events = append(s.events, string(s.schema.AppendJSON(nil, &events[i])))
		}
		return s.err
	}
	return dryRun.Submit(ctx, c, done)
}

func newHandler(t testing.TB, schemaFile string) (*Handler, *decodingSink) {
	s, err := schema.Parse([]byte(schemaFile))
	testutil.RequireNoError(t, err)
	sink := &decodingSink{schema: s}
	h, err := NewHandler(sink, s)
	testutil.RequireNoError(t, err)
	return h, sink
}

func postBody(h *Handler, path, body string) error {
	_, err := h.IngestMessages(context.Background(), path, strings.NewReader(body), reserveUnlimited)
	return err
}

func compressGzip(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return out.String()
}

func assertContains(t *testing.T, event string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(event, part) {
			t.Errorf("%s lacks %s", event, part)
		}
	}
}

func TestHandlerAcceptsOfficialClient(t *testing.T) {
	h, sink := newHandler(t, "entity: device")
	var key string
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		key, _ = ReadWriteKey(r)
		if _, err := h.IngestMessages(r.Context(), r.URL.Path, r.Body, reserveUnlimited); err != nil {
			t.Error(err)
		}
	}))
	client, err := analytics.NewWithConfig("the-key", analytics.Config{Endpoint: server.URL})
	testutil.RequireNoError(t, err)
	timestamp := time.Date(2026, 3, 1, 6, 0, 0, 0, time.UTC)
	err = errors.Join(
		client.Enqueue(analytics.Track{MessageId: "m1", UserId: "u1", Event: "purchase", Timestamp: timestamp, Properties: analytics.Properties{"amount": 29.66},
			Context: &analytics.Context{
				App: analytics.AppInfo{Name: "shop"}, OS: analytics.OSInfo{Name: "android", Version: "15"}, Network: analytics.NetworkInfo{WIFI: true},
				Device: analytics.DeviceInfo{Id: "d1", Model: "p9"}, Screen: analytics.ScreenInfo{Width: 2400, Height: 1080},
				Location: analytics.LocationInfo{Latitude: 48.1371, Longitude: 11.5754},
			}}),
		client.Enqueue(analytics.Screen{AnonymousId: "a1", Name: "Home"}),
		client.Enqueue(analytics.Identify{UserId: "u1", AnonymousId: "a1", Traits: analytics.Traits{"plan": "pro"}}),
		client.Close())
	server.Close()
	if err != nil || len(sink.events) != 3 || key != "the-key" {
		t.Fatalf("got %q, key %q, %v", sink.events, key, err)
	}
	assertContains(t, sink.events[0], `{"id":"m1","time":"2026-03-01T06:00:00.000Z","device":"d1"`, `"userId":"u1"`, `"event":"purchase"`, `"amount":29.66`,
		`"app":"shop"`, `"os":"android"`, `"os_version":"15"`, `"model":"p9"`, `"screen":"1080x2400"`, `"network":"wifi"`, `"district":"u281z"`)
	assertContains(t, sink.events[1], `"device":"a1"`, `"event":"screen"`, `"name":"Home"`)
	assertContains(t, sink.events[2], `"device":"u1"`, `"event":"identify"`, `"traits":{"plan":"pro"}`)
}

func TestWriteKeyInBodyIsReadAndNotStored(t *testing.T) {
	h, sink := newHandler(t, "entity: device")
	r := httptest.NewRequest(http.MethodPost, "/v1/batch", strings.NewReader(compressGzip(
		`{"writeKey":"secret","messageId":"batch","batch":[{"userId":"u","writeKey":"secret"},{"userId":"null"},7]}`)))
	key, _ := ReadWriteKey(r)
	receipt, _ := h.IngestMessages(t.Context(), r.URL.Path, r.Body, reserveUnlimited)
	if key != "secret" || len(sink.events) != 1 || strings.Contains(sink.events[0], "secret") || strings.Contains(sink.events[0], "batch") {
		t.Errorf("key %q, events %q", key, sink.events)
	}
	response, _ := json.Marshal(receipt)
	assertContains(t, string(response), `"success":true,"accepted":1`, `"line":2`, `"line":3`)
}

func TestRetryProducesIdenticalEvent(t *testing.T) {
	h, _ := newHandler(t, "entity: device")
	const now = schema.Time(1772344800000) // 2026-03-01T06:00:00Z
	for clock, expected := range map[string]string{"2026-03-01T05": "2026-03-01T05:00:00.000Z", "1970-01-01T03": "2026-03-01T06:00:00.000Z", "2099-01-01T00": "2026-03-01T06:00:00.000Z"} {
		var attempts [2]string
		for i, sent := range []string{":00:02Z", ":01:30Z"} {
			body := `{"userId":"u","timestamp":"` + clock + `:00:00.000Z","sentAt":"` + clock + sent + `"}`
			records, err := h.translator.translateBody("track", []byte(body), now+schema.Time(3_000+i*95_000), reserveUnlimited)
			testutil.RequireNoError(t, err)
			attempts[i] = string(records[0].Data)
		}
		var event struct{ Timestamp schema.Value }
		err := json.Unmarshal([]byte(attempts[0]), &event)
		if actual, _ := h.translator.schema.ParseTime(event.Timestamp); err != nil || actual.String() != expected || attempts[0] != attempts[1] {
			t.Errorf("%s: got %q, %v", clock, attempts, err)
		}
	}
}

func TestMappingAdaptsToCustomSchemas(t *testing.T) {
	const body = `{"userId":"u","anonymousId":"a","messageId":"m","timestamp":"2026-03-01T06:00:00Z","context":{"device":{"id":"d"}}}`
	for schemaFile, expected := range map[string]string{
		"{entity: user, time: at, id: key}":                                                   `{"key":"m","at":"2026-03-01T06:00:00.000Z","user":"u"`,
		"{entity: user, mappings: {segment: {fields: {user: anonymousId, time: timestamp}}}}": `{"time":"2026-03-01T06:00:00.000Z","user":"a"`,
	} {
		h, sink := newHandler(t, schemaFile)
		testutil.RequireNoError(t, postBody(h, "/v1/page", body))
		assertContains(t, strings.Join(sink.events, ""), expected, `"page"`)
	}
}

func TestErrorsDistinguishRequestFromSink(t *testing.T) {
	h, sink := newHandler(t, "entity: device")
	for body, expected := range map[string]error{`{"batch":[]}`: nil, `{"batch":`: ErrInvalidRequest, `[]`: ErrInvalidRequest, `{}`: ErrInvalidRequest} {
		if err := postBody(h, "/v1/batch", body); !errors.Is(err, expected) {
			t.Errorf("%q: got %v", body, err)
		}
	}
	if err := postBody(h, "/v1/batch", compressGzip(strings.Repeat(" ", maxBodyBytes+1))); !errors.As(err, new(*http.MaxBytesError)) {
		t.Errorf("unexpected error value: %v", err)
	}
	sink.err = errors.New("disk full")
	if err := postBody(h, "/v1/track", `{"userId":"u"}`); !errors.Is(err, sink.err) || errors.Is(err, ErrInvalidRequest) {
		t.Errorf("unexpected error value: %v", err)
	}
}

func FuzzTranslate(f *testing.F) {
	f.Add([]byte(`{"sentAt":"1970-01-01T00:00:00Z","context":{"screen":{"width":1,"height":2}},"batch":[{"userId":1,"timestamp":5,"properties":{"a":1}}]}`))
	h, _ := newHandler(f, "entity: device")
	f.Fuzz(func(t *testing.T, body []byte) {
		for _, call := range []string{batchCallType, "track"} {
			records, _ := h.translator.translateBody(call, body, 1772344800000, reserveUnlimited)
			for _, record := range records {
				if !json.Valid(record.Data) {
					t.Errorf("made %s", record.Data)
				}
			}
		}
	})
}

func TestShortPathsHaveTheirCallTypes(t *testing.T) {
	for path, expected := range map[string]string{"t": "track", "i": "identify", "s": "screen", "p": "page", "g": "group", "a": "alias", "b": "inner", "import": "inner"} {
		h, sink := newHandler(t, "entity: device")
		testutil.RequireNoError(t, postBody(h, "/v1/"+path, `{"userId":"u","batch":[{"type":"inner"}]}`))
		assertContains(t, strings.Join(sink.events, ""), `"event":"`+expected+`"`)
	}
}

func TestNonFiniteNumbersAreNull(t *testing.T) {
	h, sink := newHandler(t, "entity: device")
	r := httptest.NewRequest(http.MethodPost, "/v1/batch", strings.NewReader(`{"batch":[{"userId":"u","timestamp":1772344800,`+
		`"properties":{"a":NaN,"b":[Infinity,-Infinity,-1],"c":"\"NaN"}},{"userId":"v"}],"writeKey":"secret"}`))
	key, _ := ReadWriteKey(r)
	if _, err := h.IngestMessages(t.Context(), r.URL.Path, r.Body, reserveUnlimited); err != nil || key != "secret" || len(sink.events) != 2 {
		t.Fatalf("got %q, key %q, %v", sink.events, key, err)
	}
	assertContains(t, sink.events[0], `"device":"u","b":[null,null,-1],"c":"\"NaN"}`)
}
