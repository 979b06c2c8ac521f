package kafka

import (
	"context"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kfake"

	"spoor/ingest"
	"spoor/ingest/stream"
	"spoor/internal/testutil"
)

// harness is one topic and consumer group on a fake or real cluster.
type harness struct {
	testing.TB
	cluster   Cluster
	fake      *kfake.Cluster
	admin     *Admin
	options   stream.Options
	topic     string
	log       *slog.Logger
	sentCount int
}

func startFakeCluster(t testing.TB, options ...kfake.Opt) *kfake.Cluster {
	fake, err := kfake.NewCluster(append([]kfake.Opt{kfake.NumBrokers(2)}, options...)...)
	testutil.RequireNoError(t, err)
	t.Cleanup(fake.Close)
	return fake
}

func newFakeHarness(t *testing.T, partitions int) *harness {
	t.Parallel()
	fake := startFakeCluster(t)
	r := newHarness(t, Cluster{Brokers: fake.ListenAddrs()}, partitions)
	r.fake = fake
	return r
}

func newHarness(t testing.TB, cluster Cluster, partitions int) *harness {
	admin, err := NewAdmin(context.Background(), cluster)
	testutil.RequireNoError(t, err)
	t.Cleanup(admin.Close)
	r := &harness{TB: t, cluster: cluster, admin: admin, log: slog.New(slog.NewTextHandler(t.Output(), nil))}
	r.topic = r.newTopic(partitions)
	r.options = stream.Options{Topics: []string{r.topic}, Group: r.topic}
	return r
}

func (h *harness) newTopic(partitions int) string {
	topic := fmt.Sprintf("test-%d", time.Now().UnixNano())
	testutil.RequireNoError(h, h.admin.CreateTopic(h.Context(), topic, partitions))
	h.Cleanup(func() { _ = h.admin.admin.DeleteTopic(topic) })
	return topic
}

func (h *harness) sendMessages(topic string, messages ...Message) {
	producer, err := NewProducer(h.Context(), h.cluster, ProducerOptions{Topic: topic}, h.log)
	testutil.RequireNoError(h, err)
	defer producer.Close()
	tooLarge, err := producer.Send(h.Context(), messages)
	if err != nil || tooLarge != nil {
		h.Fatal(tooLarge, err)
	}
}

// generateEvents returns n unique records.
func (h *harness) generateEvents(n int) []Message {
	messages := make([]Message, n)
	for i := range messages {
		h.sentCount++
		messages[i] = Message{Key: fmt.Append(nil, h.sentCount), Value: fmt.Appendf(nil, `{"n":%d}`, h.sentCount)}
	}
	return messages
}

func (h *harness) produceEvents(n int) { h.sendMessages(h.topic, h.generateEvents(n)...) }

func (h *harness) consumeUntilIdle(sink ingest.Sink) stream.Summary {
	h.Helper()
	ctx, cancel := context.WithTimeout(h.Context(), time.Minute)
	defer cancel()
	options := h.options
	options.UntilIdle = true
	summary, err := Consume(ctx, sink, options, h.cluster, h.log)
	testutil.RequireNoError(h, err)
	testutil.RequireNoError(h, ctx.Err())
	return summary
}

// startConsumer consumes in the background, until stop is called.
func (h *harness) startConsumer(sink ingest.Sink) (stop func()) {
	ctx, cancel := context.WithCancel(h.Context())
	ended, options := make(chan struct{}), h.options
	go func() {
		defer close(ended)
		if _, err := Consume(ctx, sink, options, h.cluster, h.log); err != nil {
			h.Error(err)
		}
	}()
	stop = func() { cancel(); <-ended }
	h.Cleanup(stop)
	return stop
}

// sumCommittedOffsets returns the sum of the group's offsets, counting -1 for each that is missing.
func (h *harness) sumCommittedOffsets() (sum int64) {
	all, err := fetchPartitions(h.admin.client, h.topic)
	testutil.RequireNoError(h, err)
	found, err := fetchCommittedOffsets(h.admin.client, h.options.Group, all)
	testutil.RequireNoError(h, err)
	for _, offset := range found {
		sum += offset
	}
	return sum
}

// beginTransaction produces n records in one transaction, and returns a function that commits or aborts it.
func (h *harness) beginTransaction(id string, n int) (end func(commit bool)) {
	config, err := h.cluster.buildConfig()
	testutil.RequireNoError(h, err)
	config.Producer.Idempotent, config.Producer.Transaction.ID, config.Net.MaxOpenRequests = true, h.topic+id, 1
	producer, err := sarama.NewSyncProducer(h.cluster.Brokers, config)
	testutil.RequireNoError(h, err)
	testutil.RequireNoError(h, producer.BeginTxn())
	for _, event := range h.generateEvents(n) {
		_, _, err := producer.SendMessage(&sarama.ProducerMessage{Topic: h.topic, Value: sarama.ByteEncoder(event.Value)})
		testutil.RequireNoError(h, err)
	}
	return func(commit bool) {
		if commit {
			testutil.RequireNoError(h, producer.CommitTxn())
		} else {
			testutil.RequireNoError(h, producer.AbortTxn())
		}
		testutil.RequireNoError(h, producer.Close())
	}
}

func (h *harness) assertEqual(description string, actual, expected any) {
	h.Helper()
	if fmt.Sprint(actual) != fmt.Sprint(expected) {
		h.Errorf("%s: got %v, expected %v", description, actual, expected)
	}
}
