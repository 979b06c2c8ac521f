//go:build cluster

package rocketmq

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/primitive"

	"spoor/ingest"
	"spoor/ingest/stream"
	"spoor/ingest/stream/streamtest"
	"spoor/internal/testutil"
)

// harness is one topic and consumer group on the real broker.
type harness struct {
	*testing.T
	cluster   Cluster
	resolver  primitive.NsResolver
	sender    rocketmq.Producer
	options   stream.Options
	log       *slog.Logger
	sentCount int
}

func (h *harness) must(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

func newHarness(t *testing.T, queues int) *harness {
	r := &harness{T: t, cluster: Cluster{NameServers: []string{streamtest.GetAddress(9876)}}, log: slog.New(slog.NewTextHandler(t.Output(), nil))}
	var err error
	r.resolver, err = r.cluster.newResolver(t.Context())
	r.must(err)
	r.options = stream.Options{Topics: []string{r.newTopic(queues)}, Group: generateUniqueName("test")}
	r.sender, err = startProducer(r.resolver, r.cluster)
	r.must(err)
	t.Cleanup(func() { _ = r.sender.Shutdown() })
	return r
}

func (h *harness) newTopic(queues int) string {
	topic := generateUniqueName("test")
	topics, err := admin.NewAdmin(admin.WithResolver(h.resolver))
	h.must(err)
	h.must(topics.CreateTopic(h.Context(), admin.WithTopicCreate(topic), admin.WithBrokerAddrCreate(streamtest.GetAddress(10911)),
		admin.WithReadQueueNums(queues), admin.WithWriteQueueNums(queues)))
	h.must(topics.Close())
	testutil.WaitUntil(h, "the topic", func() bool { return checkTopic(h.Context(), h.resolver, h.cluster, topic) == nil })
	return topic
}

func (h *harness) produceEvents(topic string, n int) {
	for n > 0 {
		var batch []*primitive.Message
		for ; n > 0 && len(batch) < 50; n-- {
			h.sentCount++
			batch = append(batch, primitive.NewMessage(topic, fmt.Appendf(nil, `{"n":%d}`, h.sentCount)))
		}
		_, err := h.sender.SendSync(h.Context(), batch...)
		h.must(err)
	}
	time.Sleep(200 * time.Millisecond) // the broker indexes messages after it responds
}

func (h *harness) consumeUntilIdle(sink ingest.Sink, expected stream.Summary) {
	h.Helper()
	ctx, cancel := context.WithTimeout(h.Context(), time.Minute)
	defer cancel()
	options := h.options
	options.UntilIdle = true
	if actual, err := Consume(ctx, sink, options, h.cluster, h.log); err != nil || ctx.Err() != nil || actual != expected {
		h.Errorf("got %+v, %v, %v; expected %+v", actual, err, ctx.Err(), expected)
	}
}

func (h *harness) startConsumer(sink ingest.Sink) (stop func()) {
	ctx, cancel := context.WithCancel(h.Context())
	var running sync.WaitGroup
	options := h.options
	running.Go(func() {
		if _, err := Consume(ctx, sink, options, h.cluster, h.log); err != nil {
			h.Error(err)
		}
	})
	stop = func() { cancel(); running.Wait() }
	h.Cleanup(stop)
	return stop
}

func TestUntilIdleResumesFromCommittedOffset(t *testing.T) {
	r := newHarness(t, 4)
	r.options.Topics = append(r.options.Topics, r.newTopic(1))
	sink := streamtest.NewSink()
	r.consumeUntilIdle(sink, stream.Summary{})
	r.produceEvents(r.options.Topics[0], 5000)
	r.produceEvents(r.options.Topics[1], 1)
	r.options.DryRun = true
	r.consumeUntilIdle(streamtest.NewSink(), stream.Summary{Accepted: 5001})
	r.options.DryRun = false
	r.consumeUntilIdle(sink, stream.Summary{Accepted: 5001})
	r.produceEvents(r.options.Topics[0], 1)
	r.consumeUntilIdle(sink, stream.Summary{Accepted: 1})
	if len(sink.StoredCounts()) != 5002 || len(sink.Chunks()) > 5000/maxPullMessages/2 {
		t.Errorf("stored %d in %d chunks", len(sink.StoredCounts()), len(sink.Chunks()))
	}
}

func TestMissingTopicReturnsError(t *testing.T) {
	r := newHarness(t, 1)
	for _, options := range []stream.Options{
		{Group: "g", Topics: []string{"missing", r.options.Topics[0]}},
		{Group: "g", Topics: r.options.Topics, DeadLetter: "missing"},
	} {
		if _, err := Consume(t.Context(), nil, options, r.cluster, r.log); err == nil || !strings.Contains(err.Error(), "missing") {
			t.Errorf("unexpected error value: %v", err)
		}
	}
}

func TestOffsetStopsAtFirstNonDurableChunk(t *testing.T) {
	r := newHarness(t, 1)
	sink, release := streamtest.NewSink(), make(chan struct{})
	sink.BeforeStore = func(chunk ingest.Chunk) error {
		if chunk.Records[0].Line != 1 {
			return nil
		}
		<-release
		return errors.New("the process died")
	}
	var lag atomic.Int64
	r.options.Lag = func(_, _ string, records int64) { lag.Store(records) }
	stop := r.startConsumer(sink)
	r.produceEvents(r.options.Topics[0], 1)
	sink.WaitForRecords(t, 1)
	r.produceEvents(r.options.Topics[0], 1)
	r.produceEvents(r.options.Topics[0], 5)
	testutil.WaitUntil(t, "the lag to show", func() bool { return lag.Load() == 6 && len(sink.StoredCounts()) == 6 })
	stop()
	close(release)
	r.consumeUntilIdle(streamtest.NewSink(), stream.Summary{Accepted: 6})
}

func TestRejectsAreSentToDeadLetterTopic(t *testing.T) {
	r := newHarness(t, 1)
	r.options.DeadLetter = r.newTopic(1)
	_, err := r.sender.SendSync(t.Context(), primitive.NewMessage(r.options.Topics[0], []byte("poison")))
	r.must(err)
	r.produceEvents(r.options.Topics[0], 2)
	r.consumeUntilIdle(streamtest.NewSink(), stream.Summary{Accepted: 2, Rejected: 1})
	r.options = stream.Options{Topics: []string{r.options.DeadLetter}, Group: generateUniqueName("test")}
	r.consumeUntilIdle(streamtest.NewSink(), stream.Summary{Rejected: 1})
}

func TestMembersShareQueues(t *testing.T) {
	r := newHarness(t, 4)
	first, second := streamtest.NewSink(), streamtest.NewSink()
	r.startConsumer(first)
	stop := r.startConsumer(second)
	testutil.WaitUntil(t, "both to read", func() bool {
		r.produceEvents(r.options.Topics[0], 200)
		return len(first.StoredCounts()) > 0 && len(second.StoredCounts()) > 0
	})
	stop()
	r.produceEvents(r.options.Topics[0], 200)
	testutil.WaitUntil(t, "every message", func() bool {
		all := first.StoredCounts()
		for record := range second.StoredCounts() {
			all[record]++
		}
		return len(all) == r.sentCount
	})
}

func TestFaultKilledBrokerLosesNoRecords(t *testing.T) {
	r := newHarness(t, 4)
	r.produceEvents(r.options.Topics[0], 20_000)
	sink, killed := streamtest.NewSink(), make(chan struct{})
	var chunks atomic.Int64
	sink.BeforeStore = func(ingest.Chunk) error {
		if chunks.Add(1) > 1 {
			<-killed
		}
		return nil
	}
	r.startConsumer(sink)
	sink.WaitForRecords(t, 1)
	streamtest.CrashServer(t, "rocketmq", func() { close(killed) })
	r.produceEvents(r.options.Topics[0], 1000)
	sink.WaitForRecords(t, r.sentCount)
}
