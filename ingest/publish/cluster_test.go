//go:build cluster

package publish

import (
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"time"

	"spoor/ingest/stream"
	"spoor/ingest/stream/streamtest"
	"spoor/internal/testutil"
)

func openClusterIndex(t *testing.T) *indexPublisher {
	address := fmt.Sprintf("opensearch://%s/test-%d", streamtest.GetAddress(9200), time.Now().UnixNano())
	openPublisher(t, address)
	return openPublisher(t, address).(*indexPublisher) // the second open finds an existing index
}

func assertCount(t *testing.T, x *indexPublisher, query string, expected int) {
	t.Helper()
	var response struct{ Count int }
	err := x.sendRequest(t.Context(), http.MethodPost, "/_refresh", nil, nil)
	if err == nil {
		err = x.sendRequest(t.Context(), http.MethodPost, "/_count", []byte(`{"query":`+query+`}`), &response)
	}
	if err != nil || response.Count != expected {
		t.Errorf("%s: got %d, %v; expected %d", query, response.Count, err, expected)
	}
}

func TestOpenSearchIndexesAndRejectsDocuments(t *testing.T) {
	x := openClusterIndex(t)
	publish := func(expected string, documents ...Document) {
		t.Helper()
		if err := x.Publish(t.Context(), documents); classifyResult(err) != expected || strings.Contains(fmt.Sprint(err), "high") {
			t.Errorf("got %v, expected %s", err, expected)
		}
	}
	first := newDocument("a", 0, `{"station":"Gate 7","level":1,"time":"2026-03-01T00:00:04.175Z"}`)
	publish("durable", first)
	publish("durable", newDocument("a", 1, `{"station":"Gate 7","level":1,"position":{"lat":39.9,"lon":116.4,"source":"wifi"}}`), first, first)
	publish("rejected 0 2", newDocument("b", 0, `{"level":"high"}`),
		newDocument("c", 0, "{\n\"level\":1.5,\"time\":\"2026-03-02T00:00:00.000Z\"}"), newDocument("d", 0, `{"level":{"high":1}}`))

	assertCount(t, x, `{"match_all":{}}`, 2)
	assertCount(t, x, `{"term":{"station":"Gate 7"}}`, 1)
	assertCount(t, x, `{"range":{"level":{"gt":1.2}}}`, 1)
	assertCount(t, x, `{"range":{"time":{"gte":"2026-03-01||+1d"}}}`, 1)
	assertCount(t, x, `{"geo_distance":{"distance":"200m","position_point":{"lat":39.901,"lon":116.4}}}`, 1)

	testutil.RequireNoError(t, x.sendRequest(t.Context(), http.MethodPost, "/_close", nil, nil))
	publish("transient", first)
}

func TestFaultKilledSearchServer(t *testing.T) {
	x := openClusterIndex(t)
	const batches, size = 40, 200
	started, finished := make(chan struct{}), make(chan error, 1)
	failureCount := 0
	go func() {
		var err error
		for batch := 0; batch < batches && err == nil; batch++ {
			if batch == 5 {
				close(started)
			}
			var documents []Document
			for i := range size {
				documents = append(documents, newDocument(fmt.Sprint(batch, "-", i), 0, `{"level":1}`))
			}
			err = stream.Retry(t.Context(), slog.Default(), "publishing", func() error {
				err := x.Publish(t.Context(), documents)
				if err != nil {
					failureCount++
				}
				return err
			})
		}
		finished <- err
	}()
	select {
	case <-started:
	case err := <-finished:
		t.Fatal(err)
	}
	streamtest.CrashServer(t, "opensearch", func() {})
	if err := <-finished; err != nil || failureCount == 0 {
		t.Fatalf("after %d failures: %v", failureCount, err)
	}
	assertCount(t, x, `{"match_all":{}}`, batches*size)
}
