//go:build cluster

package kafka

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"spoor/ingest"
	"spoor/ingest/stream/streamtest"
	"spoor/internal/testutil"
)

func newClusterHarness(t testing.TB, partitions int) *harness {
	return newHarness(t, Cluster{Brokers: []string{streamtest.GetAddress(9092)}}, partitions)
}

func TestScenariosOnKafka(t *testing.T) {
	for name, scenario := range scenarios {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario.run(newClusterHarness(t, scenario.partitions))
		})
	}
}

func TestFaultKilledBrokerLosesNoRecords(t *testing.T) {
	r := newClusterHarness(t, 4)
	producer, err := NewProducer(t.Context(), r.cluster, ProducerOptions{Topic: r.topic, KeyField: "n"}, r.log)
	testutil.RequireNoError(t, err)
	defer producer.Close()
	sink := streamtest.NewSink()
	sink.BeforeStore = func(ingest.Chunk) error { time.Sleep(20 * time.Millisecond); return nil }
	r.startConsumer(sink)
	r.startConsumer(sink)
	const chunkCount, recordsPerChunk = 200, 100
	produced := make(chan error, 1)
	go func() {
		var err error
		for i := 0; i < chunkCount && err == nil; i++ {
			var chunk ingest.Chunk
			for _, event := range r.generateEvents(recordsPerChunk) {
				chunk.Records = append(chunk.Records, ingest.Record{Data: event.Value})
			}
			err = producer.Submit(t.Context(), chunk, func(ingest.Outcome, error) { time.Sleep(10 * time.Millisecond) })
		}
		produced <- err
	}()
	sink.WaitForRecords(t, 20*recordsPerChunk)
	streamtest.CrashServer(t, "kafka", func() {
		if len(sink.StoredCounts()) == chunkCount*recordsPerChunk {
			t.Error("all records were stored before the broker was killed")
		}
	})
	testutil.RequireNoError(t, <-produced)
	sink.WaitForRecords(t, chunkCount*recordsPerChunk)
	r.consumeUntilIdle(sink)
}

// BenchmarkUntilIdle times a whole run, from connecting to leaving the group.
func BenchmarkUntilIdle(b *testing.B) {
	for _, partitions := range []int{1, 2, 4} {
		b.Run(fmt.Sprint("partitions=", partitions), func(b *testing.B) { benchmarkUntilIdle(b, newClusterHarness(b, partitions)) })
	}
}

func benchmarkUntilIdle(b *testing.B, r *harness) {
	const events = 500_000
	for range events / 10_000 {
		batch := r.generateEvents(10_000)
		for i := range batch {
			value := fmt.Appendf(nil, `{"id":"%x%x","wifi":[`, rand.Uint64(), rand.Uint64())
			for range 16 {
				value = fmt.Appendf(value, `{"bssid":"%017x","rssi":-70},`, rand.Uint32())
			}
			batch[i].Value = append(value, "0]}"...)
		}
		r.sendMessages(r.topic, batch...)
	}
	for b.Loop() {
		r.options.Group += "+"
		r.assertEqual("accepted", r.consumeUntilIdle(streamtest.Discard{}).Accepted, events)
	}
	b.ReportMetric(float64(b.N*events)/b.Elapsed().Seconds(), "events/s")
}

// BenchmarkSingleEventLatency measures one record's latency from producer to sink.
func BenchmarkSingleEventLatency(b *testing.B) {
	r := newClusterHarness(b, 4)
	producer, err := NewProducer(b.Context(), r.cluster, ProducerOptions{Topic: r.topic}, r.log)
	testutil.RequireNoError(b, err)
	defer producer.Close()
	sink, arrived := streamtest.NewSink(), make(chan struct{}, 1)
	sink.BeforeStore = func(ingest.Chunk) error { arrived <- struct{}{}; return nil }
	r.startConsumer(sink)
	for b.Loop() {
		_, err := producer.Send(b.Context(), r.generateEvents(1))
		testutil.RequireNoError(b, err)
		<-arrived
	}
}
