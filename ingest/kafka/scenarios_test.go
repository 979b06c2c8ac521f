package kafka

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"

	"spoor/ingest"
	"spoor/ingest/stream"
	"spoor/ingest/stream/streamtest"
	"spoor/internal/testutil"
)

// scenarios run on the fake cluster, and with the cluster tag on the real one.
var scenarios = map[string]struct {
	partitions int
	run        func(*harness)
}{
	"until idle":          {4, testUntilIdle},
	"several topics":      {1, testMultipleTopics},
	"chunk sizes":         {1, testChunkSizes},
	"transactions":        {1, testTransactions},
	"expired offsets":     {1, testExpiredOffsets},
	"dead letters":        {1, testDeadLetters},
	"start":               {2, testStartOffsets},
	"dry run":             {2, testDryRun},
	"contiguous prefix":   {1, testContiguousCommits},
	"failed chunk":        {1, testFailedChunk},
	"added partitions":    {1, testAddedPartitions},
	"other members":       {4, testMemberTakeover},
	"outage in rebalance": {4, testOutageDuringRebalance},
}

func TestScenarios(t *testing.T) {
	t.Parallel()
	for name, scenario := range scenarios {
		t.Run(name, func(t *testing.T) { scenario.run(newFakeHarness(t, scenario.partitions)) })
	}
}

func testUntilIdle(r *harness) {
	sink := streamtest.NewSink()
	r.assertEqual("an empty topic", r.consumeUntilIdle(sink), stream.Summary{})
	r.produceEvents(1) // a single event leaves three partitions empty
	r.assertEqual("accepted", r.consumeUntilIdle(sink).Accepted, 1)
	r.sendMessages(r.topic, append(r.generateEvents(999), Message{Key: []byte("deleted")})...)
	r.assertEqual("summary", r.consumeUntilIdle(sink), stream.Summary{Accepted: 999, Tombstones: 1})
	r.assertEqual("stored", len(sink.StoredCounts()), 1000)
	r.assertEqual("committed", r.sumCommittedOffsets(), 1001)
}

func testMultipleTopics(r *harness) {
	other := r.newTopic(1)
	r.produceEvents(3)
	r.sendMessages(other, r.generateEvents(2)...)
	r.options.Topics = []string{r.topic, other, other}
	r.options.Mapping = func(topic string) string { return "for " + topic }
	sink := streamtest.NewSink()
	r.assertEqual("accepted", r.consumeUntilIdle(sink).Accepted, 5)
	for _, chunk := range sink.Chunks() {
		r.assertEqual("mapping", chunk.Mapping+"/0", "for "+chunk.Source)
	}
}

func testChunkSizes(r *harness) {
	events := r.generateEvents(3000)
	for i := range events {
		events[i].Value = append(events[i].Value, bytes.Repeat([]byte(" "), 1000)...)
	}
	r.sendMessages(r.topic, events...)
	sink := streamtest.NewSink()
	r.startConsumer(sink)
	sink.WaitForRecords(r, 3000)
	r.produceEvents(1)
	sink.WaitForRecords(r, 3001)
	r.assertEqual("chunks", len(sink.Chunks()), 4)
	for _, chunk := range sink.Chunks() {
		r.assertEqual("backlog", chunk.Bulk, chunk.Records[len(chunk.Records)-1].Line < 2999)
	}
}

func testTransactions(r *harness) {
	endCommitted, endAborted := r.beginTransaction("a", 2), r.beginTransaction("b", 3)
	endAborted(false)
	endCommitted(true)
	r.beginTransaction("b", 1)(true)
	r.beginTransaction("b", 4)(false) // the topic ends in aborted records and a marker
	testutil.WaitUntil(r, "the markers", func() bool {
		ends, err := fetchOffsetsAt(r.admin.client, []partition{{r.topic, 0}}, sarama.OffsetNewest)
		return err == nil && ends[partition{r.topic, 0}] == 14
	})
	open := r.beginTransaction("c", 1)
	defer open(false)
	sink := streamtest.NewSink()
	r.consumeUntilIdle(sink)
	r.assertEqual("stored", sink.StoredCounts(), map[string]int{`{"n":1}`: 1, `{"n":2}`: 1, `{"n":6}`: 1})
	r.assertEqual("committed", r.sumCommittedOffsets(), 14)
}

func testExpiredOffsets(r *harness) {
	r.produceEvents(10)
	r.consumeUntilIdle(streamtest.NewSink())
	r.produceEvents(90)
	testutil.RequireNoError(r, r.admin.admin.DeleteRecords(r.topic, map[int32]int64{0: 50}))
	r.assertEqual("summary", r.consumeUntilIdle(streamtest.NewSink()), stream.Summary{Accepted: 50, Expired: 40})
	r.options.Group += "-new"
	r.assertEqual("a new group", r.consumeUntilIdle(streamtest.NewSink()), stream.Summary{Accepted: 50})
}

func testDeadLetters(r *harness) {
	r.options.DeadLetter = r.newTopic(1)
	r.sendMessages(r.topic, append(r.generateEvents(2), Message{Value: []byte("poison")})...)
	r.produceEvents(1)
	sink := streamtest.NewSink()
	r.assertEqual("summary", r.consumeUntilIdle(sink), stream.Summary{Accepted: 3, Rejected: 1})
	r.assertEqual("owns rejects", sink.Chunks()[0].OwnsRejects, true)
	reader, err := sarama.NewConsumerFromClient(r.admin.client)
	testutil.RequireNoError(r, err)
	letters, err := reader.ConsumePartition(r.options.DeadLetter, 0, 0)
	testutil.RequireNoError(r, err)
	defer func() { testutil.RequireNoError(r, letters.Close()) }()
	if letters.HighWaterMarkOffset() != 1 {
		r.Fatal("there is not exactly one dead letter")
	}
	letter, headers := <-letters.Messages(), map[string]string{}
	for _, header := range letter.Headers {
		headers[string(header.Key)] = string(header.Value)
	}
	r.assertEqual("letter", string(letter.Value), "poison")
	r.assertEqual("headers", headers, map[string]string{"spoor-source": r.topic + "/0", "spoor-offset": "2", "spoor-reason": "not JSON"})
}

func testStartOffsets(r *harness) {
	r.produceEvents(10)
	time.Sleep(5 * time.Millisecond)
	between := time.Now()
	r.produceEvents(1)
	r.options.Start = stream.Start{Time: between}
	r.assertEqual("since a time", r.consumeUntilIdle(streamtest.NewSink()).Accepted, 1)

	r.options.Group, r.options.Start = r.topic+"-newest", stream.Start{Newest: true}
	r.assertEqual("from the newest", r.consumeUntilIdle(streamtest.NewSink()).Accepted, 0)
	testutil.RequireNoError(r, r.admin.GrowTopic(r.Context(), r.topic, 4))
	r.produceEvents(40)
	r.assertEqual("records produced while stopped", r.consumeUntilIdle(streamtest.NewSink()).Accepted, 40)
}

func testDryRun(r *harness) {
	r.sendMessages(r.topic, append(r.generateEvents(5), Message{Value: []byte("poison")})...)
	r.options.DryRun, r.options.DeadLetter = true, "missing"
	r.assertEqual("summary", r.consumeUntilIdle(streamtest.NewSink()), stream.Summary{Accepted: 5, Rejected: 1})
	groups, err := r.admin.admin.ListConsumerGroups()
	testutil.RequireNoError(r, err)
	_, joined := groups[r.options.Group]
	r.assertEqual("the group exists", joined, false)
}

func testContiguousCommits(r *harness) {
	blocked, release := make(chan struct{}), make(chan struct{})
	sink := streamtest.NewSink()
	sink.BeforeStore = func(chunk ingest.Chunk) error {
		if chunk.Records[0].Line == 1 {
			close(blocked)
			<-release
		}
		return nil
	}
	var lag atomic.Int64
	r.options.Lag = func(_, _ string, records int64) { lag.Store(records) }
	r.produceEvents(1)
	stop := r.startConsumer(sink)
	sink.WaitForRecords(r, 1)
	r.produceEvents(1)
	<-blocked
	r.produceEvents(5)
	sink.WaitForRecords(r, 6)
	testutil.WaitUntil(r, "the lag to show", func() bool { return lag.Load() == 6 })
	r.assertEqual("committed while one chunk is blocked", r.sumCommittedOffsets(), 1)
	close(release)
	stop()
	r.assertEqual("committed", r.sumCommittedOffsets(), 7)
	r.assertEqual("lag after partition release", lag.Load(), 0)
}

func testFailedChunk(r *harness) {
	r.produceEvents(3)
	sink, errCorrupt := streamtest.NewSink(), errors.New("corrupt store")
	sink.BeforeStore = func(ingest.Chunk) error { return errCorrupt }
	_, err := Consume(r.Context(), sink, r.options, r.cluster, r.log)
	r.assertEqual("the sink's error is returned", errors.Is(err, errCorrupt), true)
	r.assertEqual("read again", r.consumeUntilIdle(streamtest.NewSink()).Accepted, 3)
}

func testAddedPartitions(r *harness) {
	sink := streamtest.NewSink()
	r.produceEvents(1)
	r.startConsumer(sink)
	sink.WaitForRecords(r, 1)
	testutil.RequireNoError(r, r.admin.GrowTopic(r.Context(), r.topic, 3))
	r.produceEvents(50)
	sink.WaitForRecords(r, 51)
}

// blockingSink blocks in Submit until ctx is done.
type blockingSink struct{}

func (blockingSink) Submit(ctx context.Context, _ ingest.Chunk, _ func(ingest.Outcome, error)) error {
	<-ctx.Done()
	return ctx.Err()
}

// An --until-idle member stays in the group while another has unread records, and takes over its partitions.
func testMemberTakeover(r *harness) {
	r.produceEvents(200)
	stopOther := r.startConsumer(blockingSink{})
	testutil.WaitUntil(r, "the other member", func() bool { return r.countMembers() == 1 })
	sink := streamtest.NewSink()
	var once sync.Once
	sink.BeforeStore = func(ingest.Chunk) error {
		once.Do(func() { time.AfterFunc(time.Second, stopOther) })
		return nil
	}
	r.assertEqual("accepted", r.consumeUntilIdle(sink).Accepted, 200)
	r.assertEqual("committed", r.sumCommittedOffsets(), 200)
}

func (h *harness) countMembers() int {
	groups, err := h.admin.admin.DescribeConsumerGroups([]string{h.options.Group})
	if err != nil || !strings.EqualFold(groups[0].State, "stable") {
		return 0
	}
	return len(groups[0].Members)
}

func testOutageDuringRebalance(r *harness) {
	var outage sync.RWMutex
	var waiting atomic.Int64
	sink := streamtest.NewSink()
	sink.BeforeStore = func(ingest.Chunk) error {
		waiting.Add(1)
		outage.RLock()
		defer outage.RUnlock()
		return nil
	}
	outage.Lock()
	r.produceEvents(500)
	r.startConsumer(sink)
	testutil.WaitUntil(r, "a blocked chunk", func() bool { return waiting.Load() > 0 })
	r.startConsumer(sink)
	testutil.WaitUntil(r, "two members", func() bool { return r.countMembers() == 2 })
	r.produceEvents(500)
	if r.sumCommittedOffsets() > 0 {
		r.Error("committed during the outage")
	}
	outage.Unlock()
	testutil.WaitUntil(r, "the commits", func() bool { return r.sumCommittedOffsets() == 1000 })
	r.assertEqual("stored", len(sink.StoredCounts()), 1000)
}
