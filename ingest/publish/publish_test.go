package publish

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kfake"

	"spoor/ingest/stream/streamtest"
	"spoor/internal/testutil"
)

func openPublisher(t *testing.T, address string) Publisher {
	t.Helper()
	publisher, err := Open(t.Context(), address, slog.Default())
	testutil.RequireNoError(t, err)
	t.Cleanup(publisher.Close)
	return publisher
}

func newDocument(id string, version int64, body string) Document {
	return Document{ID: id, Key: "gate-7", Version: version, Body: []byte(body)}
}

// classifyResult summarizes err as durable, rejected, transient or failed.
func classifyResult(err error) string {
	if rejected, ok := errors.AsType[*RejectedError](err); ok {
		text := "rejected"
		for _, rejection := range rejected.Rejections {
			text += fmt.Sprint(" ", rejection.Index)
		}
		return text
	}
	switch {
	case err == nil:
		return "durable"
	case errors.Is(err, ErrUnavailable):
		return "transient"
	}
	return "failed"
}

func TestInvalidURLErrorOmitsPassword(t *testing.T) {
	for _, address := range []string{
		"kafka://u:s3cret@127.0.0.1:1", "kafka://u:s3cret%zz@127.0.0.1:1/t", "kafka://u:12/s3cret@127.0.0.1:1/t",
		"ftp://u:s3cret@127.0.0.1:1/t", "opensearch://u:s3cret@127.0.0.1:1/i?sasl=plain", "opensearch://u:s3cret@127.0.0.1:1/a/b",
		"opensearch://u:s3cret@127.0.0.1:1/i?tls=perhaps", "kafka://u:s3cret@127.0.0.1:1/t?sasl=magic",
	} {
		if _, err := Open(t.Context(), address, slog.Default()); classifyResult(err) != "failed" || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: got %v", address, err)
		}
	}
}

func TestTopicPublisherSendsKeyAndHeaders(t *testing.T) {
	fake := kfake.MustCluster(kfake.NumBrokers(1))
	defer fake.Close()
	err := openPublisher(t, "kafka://"+fake.ListenAddrs()[0]+"/out?partitions=1").Publish(t.Context(),
		[]Document{newDocument("big", 0, strings.Repeat("1", 2<<20)), newDocument("e1", 3, `{"level":1}`)})
	if classifyResult(err) != "rejected 0" {
		t.Fatalf("unexpected error value: %v", err)
	}
	reader, err := sarama.NewConsumer(fake.ListenAddrs(), nil)
	testutil.RequireNoError(t, err)
	defer func() { _ = reader.Close() }()
	partition, err := reader.ConsumePartition("out", 0, 0)
	testutil.RequireNoError(t, err)
	defer partition.AsyncClose()
	message := <-partition.Messages()
	actual := map[string]string{string(message.Key): string(message.Value)}
	for _, header := range message.Headers {
		actual[string(header.Key)] = string(header.Value)
	}
	if fmt.Sprint(actual) != `map[gate-7:{"level":1} spoor-id:e1 spoor-version:3]` {
		t.Errorf("unexpected error value: %v", actual)
	}
}

// startMockIndex serves an index with TLS and basic authentication. bulk handles its bulk requests.
func startMockIndex(t *testing.T, bulk func(w http.ResponseWriter, documents int)) Publisher {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if user, password, _ := r.BasicAuth(); user != "ann" || password != "p/w" {
			w.WriteHeader(http.StatusUnauthorized)
		} else if r.URL.Path == "/events/_bulk" {
			bulk(w, bytes.Count(body, []byte("\n"))/2)
		}
	}))
	t.Cleanup(server.Close)
	ca, _ := streamtest.WriteCertificate(t)
	return openPublisher(t, "elasticsearch://ann:p%2Fw@"+server.Listener.Addr().String()+"/events?ca="+ca)
}

func TestIndexPublisherClassifiesResponses(t *testing.T) {
	formatBulkResponse := func(result string) string { return `{"items":[{"index":{"status":201}},{"index":` + result + `}]}` }
	for _, c := range []struct {
		status             int
		response, expected string
	}{
		{200, formatBulkResponse(`{"status":409}`), "durable"},
		{200, formatBulkResponse(`{"status":400,"error":{"type":"mapper_parsing_exception","reason":"failed to parse field [a] in document 'gate-7'"}}`), "rejected 1"},
		{200, formatBulkResponse(`{"status":400,"error":{"type":"illegal_argument_exception","reason":"Limit of total fields [1000] has been exceeded"}}`), "rejected 1"},
		{200, formatBulkResponse(`{"status":400,"error":{"type":"illegal_argument_exception","reason":"only write ops with an op_type of create are allowed in data streams"}}`), "failed"},
		{200, formatBulkResponse(`{"status":400,"error":{"type":"illegal_argument_exception","reason":"no write index is defined for alias [events]"}}`), "failed"},
		{200, formatBulkResponse(`{"status":429}`), "transient"},
		{200, formatBulkResponse(`{"status":400,"error":{"type":"index_closed_exception"}}`), "transient"},
		{200, formatBulkResponse(`{"status":403,"error":{"type":"security_exception"}}`), "failed"},
		{200, `{"items":[{"index":{"status":201}}]}`, "transient"},
		{200, `{"items":[`, "transient"},
		{502, "<html>", "transient"},
		{401, "", "failed"},
		{413, "", "rejected 0 1"},
	} {
		err := startMockIndex(t, func(w http.ResponseWriter, _ int) {
			w.WriteHeader(c.status)
			fmt.Fprint(w, c.response)
		}).Publish(t.Context(), []Document{newDocument("a", 0, "{}"), newDocument("b", 0, "{}")})
		if classifyResult(err) != c.expected || strings.Contains(fmt.Sprint(err), "gate-7") {
			t.Errorf("%d %s: got %v, expected %s", c.status, c.response, err, c.expected)
		}
	}
}

func TestCloseFailsIfEveryDocumentWasRejected(t *testing.T) {
	const rejected, created = `{"status":400,"error":{"type":"strict_dynamic_mapping_exception"}}`, `{"status":201}`
	for _, results := range [][]string{{rejected, rejected}, {rejected, created}, {}} {
		var result string
		index := startMockIndex(t, func(w http.ResponseWriter, _ int) { fmt.Fprint(w, `{"items":[{"index":`+result+`}]}`) })
		for _, result = range results {
			_ = index.Publish(t.Context(), []Document{newDocument("a", 0, "{}")})
		}
		if err := (Forwarder{Destination: index}).Close(); (err != nil) != (result == rejected) {
			t.Errorf("results %v: got error %v", results, err)
		}
	}
}

func TestOversizeBulkRequestIsSplit(t *testing.T) {
	acceptedCount := 0
	err := startMockIndex(t, func(w http.ResponseWriter, documents int) {
		if documents > 1 {
			w.WriteHeader(http.StatusRequestEntityTooLarge)
			return
		}
		acceptedCount++
		fmt.Fprint(w, `{"items":[{"index":{"status":201}}]}`)
	}).Publish(t.Context(), []Document{newDocument("a", 0, "{}"), newDocument("", 0, "{}"), newDocument("b", 0, "{}"), newDocument("c", 0, "{}"), newDocument("d", 0, "{")})
	if classifyResult(err) != "rejected 1 4" || acceptedCount != 3 {
		t.Errorf("%d accepted, error %v", acceptedCount, err)
	}
}

// encodeAction returns an error or exactly two lines of JSON.
func FuzzEncodeAction(f *testing.F) {
	f.Add("a\"\n", "{\n\"position\":{\"lat\":1,\"lon\":2e0}}")
	f.Add("a", "{}\n{\"delete\":{\"_id\":\"b\"}}")
	f.Fuzz(func(t *testing.T, id, body string) {
		action, err := encodeAction(newDocument(id, 0, body))
		if lines := bytes.Split(action, []byte("\n")); err == nil && (len(lines) != 3 || !json.Valid(lines[0]) || !json.Valid(lines[1])) {
			t.Errorf("got %q", action)
		}
	})
}
