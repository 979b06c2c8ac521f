package kafka

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"spoor/ingest/kafka/registry"
	"spoor/ingest/stream/streamtest"
	"spoor/internal/testutil"
)

const avroPrefix, protobufPrefix = "\x00\x00\x00\x00\x01", "\x00\x00\x00\x00\x02\x00"

func (h *harness) startRegistry() *srfake.Registry {
	fake := srfake.New()
	h.Cleanup(fake.Close)
	fake.SeedSchema("a", 1, 1, sr.Schema{Schema: `{"type":"record","name":"E","fields":[{"name":"n","type":"int"}]}`})
	fake.SeedSchema("b", 1, 2, sr.Schema{Type: sr.TypeProtobuf, Schema: `syntax = "proto3"; message E { int32 n = 1; }`})
	var err error
	h.cluster.Registry, err = registry.NewClient(registry.Options{URL: fake.URL()}, h.log)
	testutil.RequireNoError(h, err)
	return fake
}

func TestConsumeDecodesMixedFormatsAfterRegistryOutage(t *testing.T) {
	r := newFakeHarness(t, 1)
	var requestCount atomic.Int64
	var hasRecovered atomic.Bool
	r.startRegistry().Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		if requestCount.Add(1); hasRecovered.Load() {
			return false
		}
		w.WriteHeader(http.StatusBadGateway)
		return true
	})
	r.options.Mapping = func(string) string { return "meters" }
	r.sendMessages(r.topic,
		Message{Value: []byte(`{"n":1}`)}, Message{Value: []byte(avroPrefix + "\x04")}, Message{Value: []byte(protobufPrefix + "\x08\x03")},
		Message{Value: []byte(avroPrefix)}, Message{Value: []byte{}, Headers: map[string]string{registry.HeaderName: protobufPrefix}})
	sink := streamtest.NewSink()
	r.startConsumer(sink)
	testutil.WaitUntil(t, "retries", func() bool { return requestCount.Load() > 3 })
	r.assertEqual("committed during the outage", r.sumCommittedOffsets(), 0)
	hasRecovered.Store(true)
	testutil.WaitUntil(t, "the commit", func() bool { return r.sumCommittedOffsets() == 5 })
	r.assertEqual("stored", sink.StoredCounts(), map[string]int{`{"n":0}`: 1, `{"n":1}`: 1, `{"n":2}`: 1, `{"n":3}`: 1})
	r.assertEqual("mapping", sink.Chunks()[0].Mapping, "meters")
}

func TestRecordWithUnavailableSchemaStopsConsumer(t *testing.T) {
	r := newFakeHarness(t, 1)
	r.sendMessages(r.topic, Message{Value: []byte("\x00\x00\x00\x00\x09{}")})
	r.options.UntilIdle = true
	for _, expected := range []string{"set --schema-registry", "set --dead-letter"} {
		if _, err := Consume(t.Context(), streamtest.NewSink(), r.options, r.cluster, r.log); !strings.Contains(fmt.Sprint(err), expected) {
			t.Errorf("got error %v, expected %q", err, expected)
		}
		r.assertEqual("committed", r.sumCommittedOffsets(), 0)
		r.startRegistry()
	}
	r.options.DeadLetter = r.newTopic(1)
	r.assertEqual("rejected", r.consumeUntilIdle(streamtest.NewSink()).Rejected, 1)
}
