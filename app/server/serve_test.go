package server

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"spoor/app/access"
	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
)

type discardResponseWriter http.Header

func (w discardResponseWriter) Header() http.Header       { return http.Header(w) }
func (discardResponseWriter) Write(p []byte) (int, error) { return len(p), nil }
func (discardResponseWriter) WriteHeader(int)             {}

// BenchmarkRequestOverhead measures admission, authentication and auditing for an entity read.
func BenchmarkRequestOverhead(b *testing.B) {
	a := New(enginetest.New(b, enginetest.Options{}).Engine, Options{})
	_, secret, err := a.Keys.Create(b.Context(), access.Key{Name: "bench", Scopes: []access.Scope{access.Read}})
	testutil.RequireNoError(b, err)
	r := &route{method: http.MethodGet, id: "read", scope: scopeRead, metrics: a.Metrics.NewRouteMetricsFactory()("read"), handle: func(*call) error { return nil }}
	request, w := httptest.NewRequest(http.MethodGet, "/", nil), discardResponseWriter{}
	request.SetPathValue("id", "c58faf29")
	request.Header.Set("Authorization", "Bearer "+secret)
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		if a.serveRoute(r, w, request); i%100_000 == 0 { // the loop outpaces the periodic audit flush, so flush explicitly
			if err := a.Audit.Write(b.Context(), (&call{principal: new(access.Principal), route: r, r: request}).newAuditRecord(), ""); err != nil {
				b.Fatal(err)
			}
		}
	}
}
