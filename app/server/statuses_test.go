package server_test

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"spoor/app/engine/enginetest"
	"spoor/app/server"
	"spoor/store"
	"spoor/store/storetest"
)

// serveRequest serves a request of the form "METHOD PATH [BODY]".
func serveRequest(h http.Handler, request string) *httptest.ResponseRecorder {
	parts := append(strings.SplitN(request, " ", 3), "")
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(parts[0], "http://localhost"+parts[1], strings.NewReader(parts[2])))
	return w
}

// flakyStore fails reads of every table except store.Control while unavailable is set.
type flakyStore struct {
	store.Store
	unavailable atomic.Bool
}

func (s *flakyStore) Read(ctx context.Context, t store.Table, ranges []store.Range, visit func(int, []byte, []byte) error) error {
	if s.unavailable.Load() && t != store.Control {
		return store.ErrUnavailable
	}
	return s.Store.Read(ctx, t, ranges, visit)
}

func newSingleDeviceServer(t *testing.T) (http.Handler, *flakyStore) {
	s := &flakyStore{Store: storetest.NewMemory()}
	e := enginetest.New(t, enginetest.Options{Store: s, Clock: enginetest.NewClock("2026-03-02T00:00:00Z")})
	e.MustSendRecords(`{"device":"d","time":"2026-03-01T00:00:00Z","app":"shop","wifi":"14:e4:dd:20:19:cc"}`)
	return server.New(e.Engine, server.Options{}), s
}

func expectResponse(t *testing.T, h http.Handler, request string, status int, text string) {
	t.Helper()
	w, mediaType := serveRequest(h, request), "application/json"
	var problem server.Problem
	if status != http.StatusOK {
		mediaType = "application/problem+json"
	}
	if err := json.Unmarshal(w.Body.Bytes(), &problem); err != nil || w.Code != status || w.Header().Get("Content-Type") != mediaType ||
		!strings.Contains(w.Body.String(), text) || status != http.StatusOK && problem.Status != status {
		t.Errorf("%.100s: got %d, %s, %.300s; expected %d with %q", request, w.Code, w.Header().Get("Content-Type"), w.Body, status, text)
	}
}

func TestRequestsReturnExpectedStatusAndDetail(t *testing.T) {
	h, _ := newSingleDeviceServer(t)
	const d, segment = "GET /v1/entities/device/d", "POST /v1/segments/query "
	for _, c := range []struct {
		request string
		status  int
		text    string
	}{
		{d + "?to=2026-01-01", 200, `"events":0`},
		{d + "/timeline?from=-1h", 200, `{"events":[]}`},
		{d + "/dimensions/nothing", 200, `{"values":[]}`},
		{d + "/series/app?step=1h", 200, `{"points":[]}`},
		{"GET /v1/entities/wifi/14-E4-DD-20-19-CC?to=2026-01-01", 200, `"id":"14:e4:dd:20:19:cc"`},
		{`POST /v1/entities/device/batch {"ids":["d",7,"null"]}`, 200, `"7":null`},
		{"POST /v1/events {\"device\":\"e\",\"time\":\"2026-03-01T00:00:00Z\"}\n\n{\"device\":\"e\"}", 200, `{"accepted":1,"rejected":[{"line":3,"reason":"time is missing"}]}`},
		{"GET /v1/rejects", 200, `time is missing`},
		{"POST /v1/rejects/replay", 200, `"rejected":1`},
		{"DELETE /v1/entities/device/e", 200, `"known":true`},
		{"GET /v1/entities/device/e", 404, "no device"},
		{"GET /v1/entities/car/d", 404, "the types are"},
		{"GET /v1/entities/wifi/nonsense", 404, "no wifi"},
		{"GET /v1/nothing", 404, "no such route"},
		{"PUT /v1/entities/device/d", 405, "GET or DELETE"},
		{d + "?from=2026-03-01&to=2026-03-01", 400, "window is empty"},
		{d + "?from=yesterday", 400, "from"},
		{d + "?form=-1d", 400, "unknown parameter"},
		{d + "?limit=1&limit=2", 400, "more than once"},
		{d + "/timeline?limit=10001", 400, "limit"},
		{d + "/timeline?order=up", 400, "order"},
		{d + "/timeline?cursor=x", 400, "cursor"},
		{d + "/timeline?min=1", 400, "require a dimension"},
		{d + "/visits?radius=100&min_duration=5m&max_gap=1d&limit=5", 200, `{"visits":[]}`},
		{d + "/visits?radius=NaN", 400, "radius must be"},
		{d + "/visits?min_duration=5", 400, "min_duration: invalid duration"},
		{d + "/visits?max_gap=400d", 400, "max_gap must be at most 366d"},
		{d + "/visits?cursor=dwE", 400, "invalid cursor"},
		{"GET /v1/entities/device/x/visits", 404, "no device"},
		{"GET /v1/entities/wifi/14:e4:dd:20:19:cc/visits", 400, "only a device has visits"},
		{d + "/series/amount", 400, "step is missing"},
		{d + "/dimensions/app?step=36h", 400, "step"},
		{"GET /v1/entities/wifi/14:e4:dd:20:19:cc/dimensions/app", 400, "one dimension"},
		{"DELETE /v1/entities/wifi/14:e4:dd:20:19:cc", 400, "only a device"},
		{"GET /v1/rejects?cursor=x", 400, "rejected record"},
		{"POST /v1/events?mapping=none {}", 400, "mapping"},
		{`POST /v1/entities/device/batch {}`, 400, "ids is missing"},
		{`POST /v1/entities/device/batch {"ids":[` + strings.Repeat(`"d",`, 1000) + `"d"]}`, 400, "at most 1000"},
		{segment, 400, "empty"},
		{segment + `{"where":"true","member":1}`, 400, "member"},
		{segment + `{"where":"true"}}`, 400, "unexpected data after"},
		{segment + `{"where":1}`, 400, "where cannot be"},
		{segment + `{"where":"seen('modle', 1)"}`, 400, `the nearest name is \"model\"`},
		{segment + `{"where":"near(0, 0, 0)"}`, 400, "the radius above 0"},
		{segment + `{"where":"` + strings.Repeat(" ", 1<<20) + `"}`, 413, "larger than"},
	} {
		expectResponse(t, h, c.request, c.status, c.text)
	}
}

func TestUnavailableStoreReturns503InsteadOfPartialResults(t *testing.T) {
	h, s := newSingleDeviceServer(t)
	s.unavailable.Store(true)
	for _, request := range []string{"GET /v1/entities/device/d", "GET /v1/entities/device/d/timeline", "GET /v1/entities/device/d/dimensions/app",
		"GET /v1/entities/device/d/series/n?step=1h", "GET /v1/entities/wifi/14:e4:dd:20:19:cc", `POST /v1/entities/device/batch {"ids":["d"]}`,
		`POST /v1/segments/query {"where":"!seen('app', 'shop')"}`, "DELETE /v1/entities/device/d"} {
		expectResponse(t, h, request, http.StatusServiceUnavailable, "unavailable")
	}
	s.unavailable.Store(false)
	expectResponse(t, h, `POST /v1/segments/query {"where":"seen('app', 'shop')"}`, http.StatusOK, `"count":1`)
}

func TestOpenAPIDocumentMatchesRoutes(t *testing.T) {
	h, _ := newSingleDeviceServer(t)
	text := serveRequest(h, "GET /openapi.json").Body.Bytes()
	var document struct {
		Paths      map[string]map[string]struct{ OperationID, Summary string }
		Components struct{ Schemas map[string]any }
	}
	if err := json.Unmarshal(text, &document); err != nil || document.Paths["/v1/entities/{type}/{id}/timeline"]["get"].OperationID == "" {
		t.Fatalf("%v: %.300s", err, text)
	}
	for _, ref := range regexp.MustCompile(`"#/components/schemas/([^"]+)"`).FindAllSubmatch(text, -1) {
		if document.Components.Schemas[string(ref[1])] == nil {
			t.Errorf("%s is not defined", ref[1])
		}
	}
	for _, releasedName := range []string{"Tally", "Version", "Spot", "Share", "Receipt", "Trial"} {
		if document.Components.Schemas[releasedName] == nil {
			t.Errorf("the released schema name %s is missing", releasedName)
		}
	}
	ids := map[string]bool{"": true}
	for path, operations := range document.Paths {
		for method, op := range operations {
			if ids[op.OperationID] || op.Summary == "" {
				t.Errorf("%s %s requires a unique operation id and a summary", method, path)
			}
			ids[op.OperationID] = true
			w := serveRequest(h, strings.ToUpper(method)+" "+regexp.MustCompile(`\{[^}]*\}`).ReplaceAllString(path, "x"))
			if w.Code == http.StatusMethodNotAllowed || w.Code == http.StatusInternalServerError || strings.Contains(w.Body.String(), "no such route") {
				t.Errorf("%s %s: %d %s", method, path, w.Code, w.Body)
			}
		}
	}
}
