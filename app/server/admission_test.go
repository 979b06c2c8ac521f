package server

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
)

// startBlockedRequest starts a request that stays in its handler until the returned function is called.
func (h *apiHarness) startBlockedRequest(r route, body string) (release func()) {
	entered, released := make(chan struct{}), make(chan struct{})
	r.method, r.path, r.handle = http.MethodPost, "/held", func(c *call) error {
		close(entered)
		<-released
		return c.writeJSON(true, nil)
	}
	h.addRoute(r)
	var request sync.WaitGroup
	request.Go(func() { h.expectStatus(200, "", "POST /held", body) })
	<-entered
	return func() {
		close(released)
		request.Wait()
	}
}

func TestOverloadReturns503UntilResourcesAreReleased(t *testing.T) {
	const event = `{"device":"d","time":"2026-03-01T00:00:00Z"}`
	for name, c := range map[string]struct {
		options       Options
		blockedScope  scope
		request, body string
	}{
		"requests": {Options{MaxRequests: 1}, scopeRead, "POST /v1/events", event},
		"queries":  {Options{MaxQueries: 1, QueryTimeout: 300 * time.Millisecond}, scopeRead, "GET /v1/schema", ""},
		"bodies":   {Options{MaxInFlightMB: 1, QueryTimeout: 300 * time.Millisecond}, scopeWrite, "POST /v1/events", event},
		"answers":  {Options{MaxInFlightMB: 1}, scopeWrite, "GET /large", ""},
	} {
		t.Run(name, func(t *testing.T) {
			g := newAPIHarness(t, enginetest.Options{}, c.options)
			g.addRoute(route{method: http.MethodGet, path: "/large", handle: func(c *call) error { return c.writeJSON(make([]byte, 100<<10), nil) }})
			release := g.startBlockedRequest(route{scope: c.blockedScope, body: Health{}}, "{}")
			g.expectStatus(503, "", c.request, c.body)
			g.expectStatus(200, "", "GET /healthz", "")
			release()
			g.expectStatus(200, "", c.request, c.body)
		})
	}
}

func TestPanicReturns500AndReleasesReservation(t *testing.T) {
	g := newAPIHarness(t, enginetest.Options{}, Options{MaxRequests: 1, MaxQueries: 1})
	g.addRoute(route{method: http.MethodGet, path: "/bug", handle: func(*call) error { panic("a bug") }})
	g.expectStatus(500, "", "GET /bug", "")
	g.expectStatus(200, "", "GET /v1/schema", "")
	if !strings.Contains(g.logOutput.String(), "a bug") {
		t.Error("the panic was not logged")
	}
}

func TestParquetAndOversizedBodiesAreRejected(t *testing.T) {
	g := newAPIHarness(t, enginetest.Options{}, Options{})
	if body := g.expectStatus(400, "", "POST /v1/events", "PAR1"+strings.Repeat("\x00", 100)); !strings.Contains(body, "spoor ingest") {
		t.Errorf("Parquet got %s", body)
	}
	g.expectStatus(413, "", "POST /v1/segments/query", strings.Repeat(" ", maxRequestBodyBytes+1))
	var compressed bytes.Buffer
	w, _ := gzip.NewWriterLevel(&compressed, gzip.BestSpeed)
	if _, err := w.Write(append([]byte("{}\n"), bytes.Repeat([]byte(" "), maxEventsBodyBytes)...)); err != nil || w.Close() != nil {
		t.Fatal(err)
	}
	g.expectStatus(413, "", "POST /v1/events", compressed.String(), "Content-Encoding", "gzip")
}

// A zstd header of a few bytes can declare a window of many megabytes.
func TestZstdWindowIsBoundedAndReserved(t *testing.T) {
	const event = `{"device":"d","userId":"d","time":"2026-03-01T00:00:00Z"}`
	compress := func(window int) string {
		var out strings.Builder
		w, _ := zstd.NewWriter(&out, zstd.WithWindowSize(window), zstd.WithEncoderConcurrency(1))
		if _, err := io.WriteString(w, event); err != nil || w.Flush() != nil || w.Close() != nil {
			t.Fatal(err)
		}
		return out.String()
	}
	g := newAPIHarness(t, enginetest.Options{}, Options{MaxInFlightMB: 18})
	for _, request := range []string{"POST /v1/events", "POST /v1/track"} {
		g.expectStatus(200, "", request, compress(8<<20))
		if body := g.expectStatus(400, "", request, compress(16<<20)); !strings.Contains(body, "--long") {
			t.Errorf("%s got %s", request, body)
		}
	}
	defer g.startBlockedRequest(route{scope: scopeWrite, body: Health{}}, compress(8<<20))()
	g.expectStatus(200, "", "POST /v1/events", event)
	g.expectStatus(503, "", "POST /v1/events", compress(8<<20))
}

func TestSegmentTrackingRoutesReturnStandardErrors(t *testing.T) {
	g := newAPIHarness(t, enginetest.Options{}, Options{})
	secret := g.createKeyWithScopes(scopeWrite)
	if body := g.expectStatus(400, secret, "POST /v1/track", "[]"); !strings.Contains(body, `"request":"`) {
		t.Errorf("no request id in %s", body)
	}
	g.expectStatus(413, "", "POST /v1/batch", `{"writeKey":"`+secret+`"}`+strings.Repeat(" ", 4<<20))
}

// sendRawRequest sends the start of a request to a real server.
func sendRawRequest(t *testing.T, server *httptest.Server, request, remainder string) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", server.Listener.Addr().String())
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(20 * time.Second))
	fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: localhost\r\n%s", request, remainder)
	return conn
}

func TestStalledRequestBodyTimesOut(t *testing.T) {
	g := newAPIHarness(t, enginetest.Options{}, Options{ClientTimeout: 200 * time.Millisecond})
	server := httptest.NewServer(g)
	t.Cleanup(server.Close)
	stalled := map[net.Conn]int{}
	for request, status := range map[string]int{"POST /v1/events": 408, "POST /v1/track": 408, "POST /v1/segments/query": 408, "POST /nowhere": 404, "POST /v1/events?wrong=1": 400} {
		stalled[sendRawRequest(t, server, request, "Content-Length: 1000\r\n\r\n{")] = status
	}
	for conn, expected := range stalled {
		body, err := io.ReadAll(conn) // ReadAll returns once the server closes the connection
		if err != nil || len(body) > 0 && !bytes.HasPrefix(body, fmt.Append(nil, "HTTP/1.1 ", expected)) || len(body) == 0 && expected == 408 {
			t.Errorf("expected %d, got %v: %s", expected, err, body)
		}
	}
}

func TestClientTimeoutExcludesServerDelays(t *testing.T) {
	const timeout = 300 * time.Millisecond
	g := newAPIHarness(t, enginetest.Options{}, Options{ClientTimeout: timeout})
	g.addRoute(route{method: http.MethodPost, path: "/slow", scope: scopeWrite, body: mediaTypes{}, handle: func(c *call) error {
		time.Sleep(timeout + 100*time.Millisecond)
		_, err := io.ReadAll(c.r.Body)
		_, _ = c.r.Body.Read(make([]byte, 1))
		time.Sleep(timeout + 100*time.Millisecond)
		if err == nil {
			err = c.ctx.Err()
		}
		return c.writeJSON(true, err)
	}})
	server := httptest.NewServer(g)
	t.Cleanup(server.Close)
	conn := sendRawRequest(t, server, "POST /slow", "Content-Length: 20000\r\n\r\n"+strings.Repeat(" ", 20000))
	if status, err := bufio.NewReader(conn).ReadString('\n'); !strings.Contains(status, "200") {
		t.Errorf("got %q, %v", status, err)
	}
}

func TestResponseWriteToStalledClientTimesOut(t *testing.T) {
	g := newAPIHarness(t, enginetest.Options{}, Options{ClientTimeout: 200 * time.Millisecond, MaxQueries: 1})
	writing, ended := make(chan struct{}), make(chan struct{})
	g.addRoute(route{method: http.MethodGet, path: "/endless", handle: func(c *call) (err error) {
		defer close(ended)
		c.w.WriteHeader(http.StatusOK)
		if len(g.admission.querySlots) != 0 {
			t.Error("the query slot is held while the response is written")
		}
		for close(writing); err == nil; {
			_, err = c.w.Write(make([]byte, 1<<20))
		}
		return nil
	}})
	server := httptest.NewServer(g)
	t.Cleanup(server.Close)
	sendRawRequest(t, server, "GET /endless", "\r\n")
	<-writing
	select {
	case <-ended:
	case <-time.After(20 * time.Second):
		t.Error("the server is still writing")
	}
}
