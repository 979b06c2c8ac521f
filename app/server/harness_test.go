package server

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"spoor/app/access"
	"spoor/app/engine/enginetest"
)

// apiHarness is an API with a test engine and a captured log.
type apiHarness struct {
	*API
	engine    *enginetest.Engine
	t         *testing.T
	logOutput *lockedBuffer
}

type lockedBuffer struct {
	sync.Mutex
	text bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	return b.text.Write(p)
}

func (b *lockedBuffer) String() string {
	b.Lock()
	defer b.Unlock()
	return b.text.String()
}

func newAPIHarness(t *testing.T, eo enginetest.Options, o Options) *apiHarness {
	eo.Clock = enginetest.NewClock("2026-03-10T12:00:00Z")
	e, logged := enginetest.New(t, eo), new(lockedBuffer)
	e.Log = slog.New(slog.NewTextHandler(logged, &slog.HandlerOptions{Level: slog.LevelDebug}))
	return &apiHarness{New(e.Engine, o), e, t, logged}
}

func (h *apiHarness) createKey(k access.Key) string {
	h.t.Helper()
	keys, _ := h.Keys.List(h.t.Context())
	k.Name = fmt.Sprint("key", len(keys))
	_, secret, err := h.Keys.Create(h.t.Context(), k)
	if err != nil {
		h.t.Fatal(err)
	}
	return secret
}

func (h *apiHarness) createKeyWithScopes(scopes ...access.Scope) string {
	return h.createKey(access.Key{Scopes: scopes})
}

// sendRequest serves a request such as "GET /healthz". headers alternates names and values.
func (h *apiHarness) sendRequest(secret, request, body string, headers ...string) *httptest.ResponseRecorder {
	method, target, _ := strings.Cut(request, " ")
	r, w := httptest.NewRequest(method, "http://127.0.0.1:8080"+target, strings.NewReader(body)), httptest.NewRecorder()
	if secret != "" {
		r.Header.Set("Authorization", "Bearer "+secret)
	}
	for i := 0; i < len(headers); i += 2 {
		if r.Header.Set(headers[i], headers[i+1]); headers[i] == "Host" {
			r.Host = headers[i+1]
		}
	}
	h.ServeHTTP(w, r)
	return w
}

// expectStatus calls sendRequest, checks the status, and returns the body.
func (h *apiHarness) expectStatus(status int, secret, request, body string, headers ...string) string {
	h.t.Helper()
	w := h.sendRequest(secret, request, body, headers...)
	if w.Code != status {
		h.t.Errorf("%s %v: got %d, expected %d: %.300s", request, headers, w.Code, status, w.Body)
	}
	if (status == http.StatusServiceUnavailable || status == http.StatusTooManyRequests) && w.Header().Get("Retry-After") == "" {
		h.t.Errorf("%s: a %d with no Retry-After", request, status)
	}
	return w.Body.String()
}

// addRoute registers a test-only route.
func (h *apiHarness) addRoute(r route) {
	r.id, r.metrics = "test", h.Metrics.NewRouteMetricsFactory()("test")
	h.mux.HandleFunc(r.method+" "+r.path, func(w http.ResponseWriter, request *http.Request) { h.serveRoute(&r, w, request) })
}
