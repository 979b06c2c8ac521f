package kafka

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/go-faster/jx"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"spoor/ingest"
	"spoor/ingest/stream"
	"spoor/ingest/stream/streamtest"
	"spoor/internal/testutil"
	"spoor/internal/tlsfiles"
)

func TestConsumeSupportsTLSAndSASL(t *testing.T) {
	cert, key := streamtest.WriteCertificate(t)
	tlsConfig, err := tlsfiles.LoadConfig("", cert, key)
	testutil.RequireNoError(t, err)
	for _, mechanism := range []string{"plain", "scram-sha-256", "scram-sha-512"} {
		t.Run(mechanism, func(t *testing.T) {
			t.Parallel()
			fake := startFakeCluster(t, kfake.TLS(tlsConfig), kfake.EnableSASL(), kfake.Superuser(strings.ToUpper(mechanism), "ann", "s3cret"))
			validCluster := Cluster{Brokers: fake.ListenAddrs(), CA: cert, SASL: mechanism, User: "ann", Password: "s3cret"}
			r := newHarness(t, validCluster, 1)
			r.produceEvents(3)
			r.assertEqual("accepted", r.consumeUntilIdle(streamtest.NewSink()).Accepted, 3)

			wrongPassword, untrusted := validCluster, validCluster
			wrongPassword.Password = "s3cret-not"
			untrusted.CA, untrusted.TLS = "", true
			for _, cluster := range []Cluster{wrongPassword, untrusted} {
				if _, err := Consume(t.Context(), nil, r.options, cluster, r.log); err == nil || strings.Contains(err.Error(), "s3cret") {
					t.Errorf("unexpected error value: %v", err)
				}
			}
		})
	}
}

func TestMissingTopicErrorNamesTopic(t *testing.T) {
	r := newFakeHarness(t, 1)
	r.options.Topics = append(r.options.Topics, "evnets")
	if _, err := Consume(t.Context(), nil, r.options, r.cluster, r.log); err == nil || !strings.Contains(err.Error(), `"evnets"`) {
		t.Errorf("unexpected error value: %v", err)
	}
}

func TestConsumeSurvivesLeaderChanges(t *testing.T) {
	r := newFakeHarness(t, 4)
	sink := streamtest.NewSink()
	r.startConsumer(sink)
	for iteration := 1; iteration <= 3; iteration++ {
		r.produceEvents(100)
		sink.WaitForRecords(t, 100*iteration)
		r.fake.ShufflePartitionLeaders()
		r.fake.RehashCoordinators()
	}
}

func TestOffsetInsideOpenTransactionIsKept(t *testing.T) {
	r := newFakeHarness(t, 1)
	r.produceEvents(5)
	endTransaction := r.beginTransaction("open", 2)
	request := &sarama.OffsetCommitRequest{Version: 2, ConsumerGroup: r.options.Group, ConsumerGroupGeneration: -1, RetentionTime: -1}
	request.AddBlock(r.topic, 0, 6, 0, "")
	testutil.RequireNoError(t, withCoordinator(r.admin.client, r.options.Group, func(coordinator *sarama.Broker) error {
		_, err := coordinator.CommitOffset(request)
		return err
	}))
	r.assertEqual("accepted during the transaction", r.consumeUntilIdle(streamtest.NewSink()).Accepted, 0)
	endTransaction(true)
	r.assertEqual("accepted after the transaction", r.consumeUntilIdle(streamtest.NewSink()).Accepted, 1)
}

func TestLagIsUnknownDuringOutage(t *testing.T) {
	r := newFakeHarness(t, 1)
	var lag atomic.Int64
	lag.Store(99)
	r.options.Lag = func(_, _ string, records int64) { lag.Store(records) }
	var isDown atomic.Bool
	r.fake.Control(func(kmsg.Request) (kmsg.Response, error, bool) {
		r.fake.KeepControl()
		return nil, errors.New("down"), isDown.Load()
	})
	r.startConsumer(streamtest.NewSink())
	testutil.WaitUntil(t, "a lag of 0", func() bool { return lag.Load() == 0 })
	isDown.Store(true)
	testutil.WaitUntil(t, "an unknown lag", func() bool { return lag.Load() < 0 })
	isDown.Store(false)
	testutil.WaitUntil(t, "a lag of 0 again", func() bool { return lag.Load() == 0 })
}

func TestConsumeReadsCompactedTopic(t *testing.T) {
	r := newFakeHarness(t, 1)
	testutil.RequireNoError(t, r.fake.CreateTopic("compacted", 1, map[string]string{"cleanup.policy": "compact"}))
	for _, event := range r.generateEvents(6) {
		r.sendMessages("compacted", Message{Key: []byte("one key"), Value: event.Value})
	}
	r.fake.Compact()
	r.topic, r.options.Topics = "compacted", []string{"compacted"}
	sink := streamtest.NewSink()
	if summary := r.consumeUntilIdle(sink); summary.Accepted >= 6 || sink.StoredCounts()[`{"n":6}`] != 1 {
		t.Errorf("stored %v", sink.StoredCounts())
	}
	r.assertEqual("committed", r.sumCommittedOffsets(), 6)
}

// Compaction keeps the header of a producer's last batch after removing its records.
func TestConsumeSkipsBatchEmptiedByCompaction(t *testing.T) {
	r := newFakeHarness(t, 1)
	r.produceEvents(5)
	empty := (&kmsg.RecordBatch{Length: 49, Magic: 2, LastOffsetDelta: 4}).AppendTo(nil)
	binary.BigEndian.PutUint32(empty[17:], crc32.Checksum(empty[21:], crc32.MakeTable(crc32.Castagnoli)))
	r.fake.ControlKey(int16(kmsg.Fetch), func(request kmsg.Request) (kmsg.Response, error, bool) {
		r.fake.KeepControl()
		response := request.ResponseKind().(*kmsg.FetchResponse)
		response.Topics = []kmsg.FetchResponseTopic{{Topic: r.topic, Partitions: []kmsg.FetchResponseTopicPartition{
			{HighWatermark: 5, LastStableOffset: 5, RecordBatches: empty},
		}}}
		return response, nil, request.(*kmsg.FetchRequest).Topics[0].Partitions[0].FetchOffset < 5
	})
	r.assertEqual("summary", r.consumeUntilIdle(streamtest.NewSink()), stream.Summary{})
	r.assertEqual("committed", r.sumCommittedOffsets(), 5)
}

func TestVisitRecordsDecodesLegacyFormat(t *testing.T) {
	inner := &sarama.MessageSet{}
	for offset, value := range []string{"a", "b", "c"} {
		inner.Messages = append(inner.Messages, &sarama.MessageBlock{Offset: int64(offset), Msg: &sarama.Message{Value: []byte(value)}})
	}
	set := &sarama.MessageSet{Messages: []*sarama.MessageBlock{{Offset: 12, Msg: &sarama.Message{Set: inner}}}}
	actual := ""
	next := visitRecords(&sarama.FetchResponseBlock{RecordsSet: []*sarama.Records{{MsgSet: set}}}, 11, func(_ int64, _, value []byte, _ []*sarama.RecordHeader) { actual += string(value) })
	if actual != "bc" || next != 13 {
		t.Errorf("got %q, and %d next", actual, next)
	}
}

func TestOffsetIsCommittedAfterDeadLetter(t *testing.T) {
	r := newFakeHarness(t, 1)
	r.options.DeadLetter = r.newTopic(1)
	r.sendMessages(r.topic, Message{Value: []byte("poison")})
	var rejectedCount atomic.Int64
	var recovered atomic.Bool
	r.fake.ControlKey(int16(kmsg.Produce), func(request kmsg.Request) (kmsg.Response, error, bool) {
		r.fake.KeepControl()
		rejectedCount.Add(1)
		response := request.ResponseKind().(*kmsg.ProduceResponse)
		response.Topics = []kmsg.ProduceResponseTopic{{Topic: r.options.DeadLetter, Partitions: []kmsg.ProduceResponseTopicPartition{
			{ErrorCode: kerr.NotEnoughReplicas.Code},
		}}}
		return response, nil, !recovered.Load()
	})
	r.startConsumer(streamtest.NewSink())
	testutil.WaitUntil(t, "sarama's retries to be exhausted", func() bool { return rejectedCount.Load() > 6 })
	r.assertEqual("committed before the dead letter", r.sumCommittedOffsets(), 0)
	recovered.Store(true)
	testutil.WaitUntil(t, "the commit", func() bool { return r.sumCommittedOffsets() == 1 })
}

func TestOversizeDeadLetterIsTruncated(t *testing.T) {
	r := newFakeHarness(t, 1)
	producer, err := NewProducer(t.Context(), r.cluster, ProducerOptions{Topic: r.topic}, r.log)
	testutil.RequireNoError(t, err)
	defer producer.Close()
	testutil.RequireNoError(t, producer.sendDeadLetters(t.Context(), []stream.DeadLetter{{Data: make([]byte, 2<<20), Headers: map[string]string{}}, {Data: []byte("small")}}))
	var sizes []int
	_, err = r.admin.SampleTopic(t.Context(), r.topic, time.Unix(0, 0), 10, func(_, value []byte) { sizes = append(sizes, len(value)) })
	testutil.RequireNoError(t, err)
	r.assertEqual("sizes", sizes, []int{5, 1024})
}

func TestProducerImplementsSink(t *testing.T) {
	r := newFakeHarness(t, 1)
	producer, err := NewProducer(t.Context(), r.cluster, ProducerOptions{Topic: "made", Partitions: 3, KeyField: "user.id"}, r.log)
	testutil.RequireNoError(t, err)
	defer producer.Close()
	var outcome ingest.Outcome
	testutil.RequireNoError(t, producer.Submit(t.Context(), ingest.Chunk{Records: []ingest.Record{
		{Line: 1, Data: []byte(`{"id":"no","user":{"x":[1],"id":"a\u0062"}}`)},
		{Line: 2, Data: []byte(`{"user.id":9007199254740993}`)},
		{Line: 3, Data: []byte("a,b"), ParseError: "too few columns"},
		{Line: 4, Data: bytes.Repeat([]byte("1"), 2<<20)},
		{Line: 5, Data: []byte(`{}`)},
	}}, func(o ingest.Outcome, _ error) { outcome = o }))
	r.assertEqual("accepted", outcome.Accepted, 3)
	r.assertEqual("rejected", []int64{outcome.Rejected[0].Line, outcome.Rejected[1].Line}, []int{3, 4})
	keys := map[string]int{}
	_, err = r.admin.SampleTopic(t.Context(), "made", time.Unix(0, 0), 10, func(key, _ []byte) { keys[string(key)]++ })
	testutil.RequireNoError(t, err)
	r.assertEqual("keys", keys, map[string]int{"ab": 1, "9007199254740993": 1, "": 1})
	topics, err := r.admin.ListTopics()
	testutil.RequireNoError(t, err)
	r.assertEqual("partitions", topics["made"], 3)
}

func TestSendReturnsErrUnavailableDuringOutage(t *testing.T) {
	t.Parallel()
	fake := startFakeCluster(t, kfake.SeedTopics(1, "out"))
	producer, err := NewProducer(t.Context(), Cluster{Brokers: fake.ListenAddrs()}, ProducerOptions{Topic: "out"}, slog.Default())
	testutil.RequireNoError(t, err)
	defer producer.Close()
	fake.Close()
	if _, err := producer.Send(t.Context(), []Message{{Value: []byte("1")}}); !errors.Is(err, stream.ErrUnavailable) {
		t.Errorf("unexpected error value: %v", err)
	}
}

func FuzzExtractKey(f *testing.F) {
	f.Add([]byte(`{"a":{"b":"c"}}`), "a.b")
	f.Fuzz(func(t *testing.T, record []byte, path string) {
		if key := extractKey(jx.DecodeBytes(record), path); len(key) > 3*len(record) {
			t.Errorf("key %q from %q", key, record)
		}
	})
}
