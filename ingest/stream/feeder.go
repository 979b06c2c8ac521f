package stream

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"spoor/ingest"
)

// DrainTimeout bounds how long in-flight chunks delay a rebalance or exit. During a store outage they stay uncommitted and are redelivered.
const DrainTimeout = 5 * time.Second

const (
	// maxInFlightBytes bounds submitted data that is not yet durable. The sink's backpressure normally applies first, unless dead letters
	// are blocked.
	maxInFlightBytes = 512 << 20
	// chunkOverheadBytes is charged for each chunk, so that tiny ones are bounded too.
	chunkOverheadBytes = 4 << 10
	// recordOverheadBytes is charged for each record, and deadLetterOverheadBytes too if it may become a DeadLetter.
	recordOverheadBytes     = 64
	deadLetterOverheadBytes = 512
)

// DeadLetter is a rejected record, with headers for its source, offset and reason.
type DeadLetter struct {
	Data    []byte
	Headers map[string]string
}

// Truncate returns the first 1 KB of an oversize letter, with its original size in a header. The other headers locate the full record in
// the source.
func (d DeadLetter) Truncate() DeadLetter {
	headers := maps.Clone(d.Headers)
	headers["spoor-truncated-from"] = strconv.Itoa(len(d.Data))
	return DeadLetter{d.Data[:min(len(d.Data), 1<<10)], headers}
}

// DeadLetterFunc returns nil once all letters are durable in the dead-letter topic. It is retried on ErrUnavailable.
type DeadLetterFunc func(ctx context.Context, letters []DeadLetter) error

// Feeder submits a log's records to a sink, and reports when they are durable as events or as rejects. It is safe for concurrent use.
type Feeder struct {
	sink           ingest.Sink
	options        Options
	deadLetterFunc DeadLetterFunc
	log            *slog.Logger
	inFlightBytes  *semaphore.Weighted

	// lifetimeCtx outlives reading, so that in-flight chunks can complete.
	lifetimeCtx    context.Context
	cancelLifetime context.CancelFunc
	cancelReading  context.CancelFunc

	mu       sync.Mutex
	summary  Summary
	firstErr error
}

// NewFeeder returns a feeder, and a child of ctx that is canceled when a chunk fails. If deadLetterFunc is nil, the sink stores rejected
// records.
func NewFeeder(ctx context.Context, sink ingest.Sink, options Options, deadLetterFunc DeadLetterFunc, log *slog.Logger) (*Feeder, context.Context) {
	f := &Feeder{sink: sink, options: options, deadLetterFunc: deadLetterFunc, log: log, inFlightBytes: semaphore.NewWeighted(maxInFlightBytes)}
	f.lifetimeCtx, f.cancelLifetime = context.WithCancel(context.WithoutCancel(ctx))
	ctx, f.cancelReading = context.WithCancel(ctx)
	return f, ctx
}

// Batch is consecutive records of one partition.
type Batch struct {
	Topic, Partition string
	Records          []ingest.Record // the records, whose Line fields are log offsets
	Bulk             bool            // whether more records are pending
}

// SubmitBatch submits batch, and blocks while the sink is full. onDurable, which must not block, is called once its offsets may be
// committed, and never on failure.
func (f *Feeder) SubmitBatch(ctx context.Context, batch Batch, onDurable func()) error {
	if len(batch.Records) == 0 {
		onDurable()
		return nil
	}
	chunk := ingest.Chunk{Source: batch.Topic + "/" + batch.Partition, Records: batch.Records, Bulk: batch.Bulk, OwnsRejects: f.deadLetterFunc != nil}
	if f.options.Mapping != nil {
		chunk.Mapping = f.options.Mapping(batch.Topic)
	}
	chargedBytes := int64(chunkOverheadBytes + len(batch.Records)*recordOverheadBytes)
	if f.deadLetterFunc != nil {
		chargedBytes += int64(len(batch.Records)) * deadLetterOverheadBytes
	}
	for _, record := range batch.Records {
		chargedBytes += int64(len(record.Data))
	}
	chargedBytes = min(chargedBytes, maxInFlightBytes)
	if err := f.inFlightBytes.Acquire(ctx, chargedBytes); err != nil {
		return err
	}
	source := chunk.Source // the callbacks must not keep the records alive
	finish := func(outcome ingest.Outcome, err error) {
		defer f.inFlightBytes.Release(chargedBytes)
		if err == nil {
			f.addSummary(outcome.Summary())
			onDurable()
		} else if ctx.Err() == nil {
			f.Fail(fmt.Errorf("storing records of %s: %w", source, err))
		}
	}
	err := f.sink.Submit(ctx, chunk, func(outcome ingest.Outcome, err error) {
		if err != nil || f.deadLetterFunc == nil || len(outcome.Rejected) == 0 {
			finish(outcome, err)
			return
		}
		go func() { finish(outcome, f.sendDeadLetters(source, outcome.Rejected)) }()
	})
	if err != nil {
		finish(ingest.Outcome{}, err)
	}
	return err
}

func (f *Feeder) sendDeadLetters(source string, rejected []ingest.Rejection) error {
	letters := make([]DeadLetter, len(rejected))
	for i, r := range rejected {
		letters[i] = DeadLetter{r.Data, map[string]string{
			"spoor-source": source, "spoor-offset": strconv.FormatInt(r.Line, 10), "spoor-reason": r.Reason,
		}}
	}
	return Retry(f.lifetimeCtx, f.log, "sending dead letters", func() error { return f.deadLetterFunc(f.lifetimeCtx, letters) })
}

func (f *Feeder) addSummary(delta Summary) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.summary.Add(delta)
}

// CountTombstones counts n records that were skipped because they have no value.
func (f *Feeder) CountTombstones(n int) { f.addSummary(Summary{Tombstones: n}) }

// ReportExpired logs and counts the offsets in [requested, oldest), which the broker has deleted.
func (f *Feeder) ReportExpired(topic, partition string, requested, oldest int64) {
	f.log.Error("RECORDS LOST: the broker deleted them before they were consumed; increase the topic's retention and resend them from their source",
		"topic", topic, "partition", partition, "from_offset", requested, "resuming_at", oldest, "lost", oldest-requested)
	f.addSummary(Summary{Expired: int(oldest - requested)})
}

// Fail cancels the context that NewFeeder returned. Close returns the first err.
func (f *Feeder) Fail(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.firstErr == nil {
		f.firstErr = err
	}
	f.cancelReading()
}

// Drain waits up to DrainTimeout for all in-flight chunks to complete or fail.
func (f *Feeder) Drain() {
	ctx, cancel := context.WithTimeout(f.lifetimeCtx, DrainTimeout)
	defer cancel()
	if f.inFlightBytes.Acquire(ctx, maxInFlightBytes) == nil {
		f.inFlightBytes.Release(maxInFlightBytes)
	}
}

// Close cancels pending dead letters, and returns the summary and the first error.
func (f *Feeder) Close() (Summary, error) {
	f.cancelReading()
	f.cancelLifetime()
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.summary, f.firstErr
}
