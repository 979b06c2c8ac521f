package gateway

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"spoor/ingest"
)

// minChunkInterval is the minimum time between partial chunks. A line after an idle period is submitted immediately; under load, lines are
// batched for this long.
const minChunkInterval = 10 * time.Millisecond

// maxChunkRecords bounds the record count of a chunk of very short lines.
const maxChunkRecords = 32 << 10

type lineBuffer struct {
	data    []byte
	entries []lineEntry
}

type lineEntry struct {
	size       int
	line       int64 // the line number within its connection
	parseError string
}

func (l *lineBuffer) reset() { l.data, l.entries = l.data[:0], l.entries[:0] }

// connectionRange is one connection's consecutive entries in a batch.
type connectionRange struct {
	acks        *ackTracker
	count       int // the number of entries
	markDurable func()
}

// batch is the lines of many connections, which become one chunk.
type batch struct {
	lineBuffer
	ranges  []connectionRange
	records []ingest.Record
}

func (b *batch) isFull() bool {
	return len(b.data) >= ingest.ChunkBytes || len(b.entries) >= maxChunkRecords
}

// batcher merges all connections' lines into chunks. While the sink is full, the current batch fills and connections stop reading, which
// applies TCP backpressure.
type batcher struct {
	sink      ingest.Sink
	mapping   string
	log       *slog.Logger
	batchPool sync.Pool

	mu           sync.Mutex
	notFull      sync.Cond
	currentBatch *batch
	stopped      bool

	batchStarted, batchFilled chan struct{} // signaled when the current batch becomes non-empty and full, respectively
	submittedCount            int64         // the number of records submitted
}

func newBatcher(sink ingest.Sink, mapping string, log *slog.Logger) *batcher {
	b := &batcher{sink: sink, mapping: mapping, log: log, currentBatch: new(batch), batchStarted: make(chan struct{}, 1), batchFilled: make(chan struct{}, 1)}
	b.batchPool.New = func() any { return new(batch) }
	b.notFull.L = &b.mu
	return b
}

func trySignal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// addLines copies source into the current batch, blocking while it is full.
func (b *batcher) addLines(source *lineBuffer, acks *ackTracker, markDurable func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.currentBatch.isFull() && !b.stopped {
		b.notFull.Wait()
	}
	if b.stopped {
		return
	}
	b.currentBatch.data = append(b.currentBatch.data, source.data...)
	b.currentBatch.entries = append(b.currentBatch.entries, source.entries...)
	b.currentBatch.ranges = append(b.currentBatch.ranges, connectionRange{acks, len(source.entries), markDurable})
	trySignal(b.batchStarted)
	if b.currentBatch.isFull() {
		trySignal(b.batchFilled)
	} else {
		b.notFull.Signal() // wake one waiter at a time, to preserve FIFO order
	}
}

func (b *batcher) takeBatch() *batch {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.currentBatch.ranges) == 0 {
		return nil
	}
	ready := b.currentBatch
	b.currentBatch = b.batchPool.Get().(*batch)
	b.notFull.Signal()
	return ready
}

func (b *batcher) runSubmitLoop(ctx context.Context) {
	defer func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.stopped = true
		b.notFull.Broadcast()
	}()
	for {
		select {
		case <-ctx.Done():
			return
		case <-b.batchStarted:
		}
		if ready := b.takeBatch(); ready != nil {
			b.submitBatch(ctx, ready)
		}
		select {
		case <-b.batchFilled:
		case <-time.After(minChunkInterval):
		}
	}
}

// inFlightBatch is the state retained between a batch's packing and its commit. It must be small: one commit can have a million readings.
type inFlightBatch struct {
	firstLine   int64   // the Line of the batch's first record
	lineNumbers []int64 // each record's line number within its connection
	ranges      []connectionRange
}

func (b *batcher) submitBatch(ctx context.Context, ready *batch) {
	inFlight, data := inFlightBatch{b.submittedCount + 1, make([]int64, len(ready.entries)), slices.Clone(ready.ranges)}, ready.data
	for i, e := range ready.entries {
		b.submittedCount++
		ready.records = append(ready.records, ingest.Record{Data: data[:e.size:e.size], Line: b.submittedCount, ParseError: e.parseError})
		inFlight.lineNumbers[i], data = e.line, data[e.size:]
	}
	release := func() {
		ready.reset()
		clear(ready.ranges)
		ready.ranges, ready.records = ready.ranges[:0], ready.records[:0]
		b.batchPool.Put(ready)
	}
	done := func(outcome ingest.Outcome, err error) {
		if err != nil && ctx.Err() == nil {
			b.log.Error("gateway failed to store lines; closing their connections", "lines", len(inFlight.lineNumbers), "error", err)
		}
		inFlight.reportOutcome(outcome.Rejected, err)
	}
	chunk := ingest.Chunk{Source: "gateway", Records: ready.records, Mapping: b.mapping, Bulk: ready.isFull(), Release: release}
	if err := b.sink.Submit(ctx, chunk, done); err != nil {
		done(ingest.Outcome{}, err)
	}
}

// reportOutcome updates each connection's acknowledgement state with the outcome of its range.
func (b *inFlightBatch) reportOutcome(rejected []ingest.Rejection, err error) {
	var reasons map[int]string
	if len(rejected) > 0 {
		reasons = make(map[int]string, len(rejected))
		for _, r := range rejected {
			reasons[int(r.Line-b.firstLine)] = r.Reason
		}
	}
	start := 0
	for _, s := range b.ranges {
		for i := start; reasons != nil && i < start+s.count; i++ {
			if reason, ok := reasons[i]; ok {
				s.acks.recordRejection(b.lineNumbers[i], reason)
			}
		}
		start += s.count
		if err != nil {
			s.acks.setError("lines could not be stored: reconnect and resend the lines after the durable count")
			continue
		}
		s.markDurable()
		trySignal(s.acks.changed)
	}
}
