package ingest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"spoor/bitmap/dictionary"
	"spoor/enrich"
	"spoor/schema"
	"spoor/store"
	"spoor/store/journal"
)

const (
	// A batch is committed once it has batchBytes of packed data.
	batchBytes = 24 << 20
	// A batch of bulk chunks waits up to bulkLinger to fill, and up to idleTimeout for each next chunk.
	bulkLinger  = time.Second
	idleTimeout = 25 * time.Millisecond
	// Any other chunk waits up to lowLatencyLinger for chunks that are being packed concurrently.
	lowLatencyLinger = 2 * time.Millisecond
	// sliceBytes is the size of the records that are processed together, so that their events stay in the CPU cache.
	sliceBytes = 128 << 10
	// remoteSliceBytes fits a whole typical chunk, which minimizes round trips to a remote store.
	remoteSliceBytes = 4 << 20
	// A chunk that expands to more than partBytes is packed and committed in several parts.
	partBytes = 8 << 20
)

// ErrClosed is returned by a pipeline that is shutting down.
var ErrClosed = fmt.Errorf("%w: shutting down", store.ErrUnavailable)

// Options configure a Pipeline.
type Options struct {
	// Packers and Writers are the concurrency of packing and of commits. A remote store needs more than the CPU count, since both block on
	// I/O.
	Packers, Writers int
	// Remote means that each lookup costs a round trip, so lookups use larger batches.
	Remote bool
	Log    *slog.Logger
	// Observe, if set, is called after each chunk is committed. It must not block or retain its arguments.
	Observe func(*Outcome, *ChunkStats)
	Forward ForwardFunc
	// Admit, if set, is called before a chunk is submitted, and blocks to slow ingest.
	Admit func(ctx context.Context, recordCount int) error
}

// ForwardFunc receives located events before they are stored, at least once. They are valid until it returns. An error fails their chunk.
type ForwardFunc func(context.Context, *schema.Schema, []schema.Event) error

// Pipeline stores chunks in bounded memory: Submit blocks while the store is slow or unavailable.
type Pipeline struct {
	journal        *journal.Journal
	dictionary     *dictionary.Dictionary
	locator        *enrich.Locator
	compactedTimes *compactedTimeCache
	log            *slog.Logger
	packerCount    int
	sliceBytes     int // the size of the records that are packed together
	forward        ForwardFunc
	observe        func(*Outcome, *ChunkStats)
	admit          func(context.Context, int) error

	jobs         chan job
	packedChunks chan *packedChunk
	packingCount atomic.Int64 // chunks submitted and not yet in a batch
	memoryBudget *semaphore.Weighted
	chunkPool    sync.Pool
	batchMu      sync.Mutex

	submitMu sync.RWMutex // Submit read-locks this, so that Close cannot close jobs concurrently
	closing  chan struct{}
	finished chan struct{}
	cancel   context.CancelCauseFunc
}

type job struct {
	chunk      Chunk
	done       func(Outcome, error)
	submitTime time.Time
}

// NewPipeline starts a pipeline, which runs until Close.
func NewPipeline(j *journal.Journal, d *dictionary.Dictionary, l *enrich.Locator, o Options) *Pipeline {
	ctx, cancel := context.WithCancelCause(context.Background())
	p := &Pipeline{
		journal: j, dictionary: d, locator: l, compactedTimes: newCompactedTimeCache(), log: o.Log, observe: o.Observe, forward: o.Forward, admit: o.Admit, cancel: cancel,
		jobs: make(chan job, 2*o.Packers), packedChunks: make(chan *packedChunk, 4096),
		memoryBudget: semaphore.NewWeighted(int64(o.Writers+1) * batchBytes),
		closing:      make(chan struct{}), finished: make(chan struct{}),
		chunkPool: sync.Pool{New: func() any { return new(packedChunk) }},
	}
	if p.packerCount, p.sliceBytes = o.Packers, sliceBytes; o.Remote || o.Forward != nil {
		p.sliceBytes = remoteSliceBytes
	}
	var packers, writers sync.WaitGroup
	for range o.Packers {
		packers.Go(func() { p.runPacker(ctx) })
	}
	for range o.Writers {
		writers.Go(func() { p.runCommitter(ctx) })
	}
	go func() {
		packers.Wait()
		close(p.packedChunks)
		writers.Wait()
		close(p.finished)
	}()
	return p
}

// Submit implements Sink.
func (p *Pipeline) Submit(ctx context.Context, c Chunk, done func(Outcome, error)) error {
	if p.admit != nil {
		if err := p.admit(ctx, len(c.Records)); err != nil {
			return err
		}
	}
	p.submitMu.RLock()
	defer p.submitMu.RUnlock()
	select {
	case <-p.closing:
		return ErrClosed
	default:
	}
	// A low-latency chunk is split across the packers if all are idle.
	const minRecordsPerPart = 128
	if parts := min(p.packerCount, len(c.Records)/minRecordsPerPart); !c.Bulk && parts > 1 && p.packingCount.CompareAndSwap(0, int64(parts)) {
		for _, part := range splitJob(job{c, done, time.Now()}, parts) {
			p.jobs <- part // the send cannot block: packingCount was 0, so jobs is empty
		}
		return nil
	}
	p.packingCount.Add(1)
	var err error
	select {
	case p.jobs <- job{c, done, time.Now()}:
		return nil
	case <-p.closing:
		err = ErrClosed
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	p.packingCount.Add(-1)
	return err
}

// Close stores what has been submitted. If ctx ends first, those chunks fail.
func (p *Pipeline) Close(ctx context.Context) {
	close(p.closing)
	p.submitMu.Lock()
	close(p.jobs)
	p.submitMu.Unlock()
	defer context.AfterFunc(ctx, func() { p.cancel(ErrClosed) })()
	<-p.finished
	p.cancel(ErrClosed)
}

func (p *Pipeline) runPacker(ctx context.Context) {
	var w packer
	for next := range p.jobs {
		w.load(next.chunk.Records)
		for more := true; more; {
			out := p.chunkPool.Get().(*packedChunk)
			out.job = next
			err := w.packChunk(ctx, p, out)
			if more = err == nil && w.hasInput(); more {
				callbacks := splitCallback(next.done, 2)
				out.done, next.done = callbacks[0], callbacks[1]
				p.packingCount.Add(1)
			} else if w.load(nil); next.chunk.Release != nil {
				next.chunk.Release()
			}
			out.chunk.Records = nil
			if err == nil {
				out.reservedBytes = int64(min(out.size(), batchBytes))
				err = p.memoryBudget.Acquire(ctx, out.reservedBytes)
			}
			if err != nil {
				p.packingCount.Add(-1)
				out.done(Outcome{}, joinContextCause(ctx, err))
				continue
			}
			p.packedChunks <- out
		}
	}
}

// joinContextCause adds the cause of ctx's cancellation, if any, to a non-nil err.
func joinContextCause(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return errors.Join(context.Cause(ctx), err)
	}
	return err
}

func (p *Pipeline) runCommitter(ctx context.Context) {
	c := committer{writer: p.journal.NewWriter()}
	var chunks []*packedChunk
	for {
		if chunks = p.collectBatch(chunks[:0]); len(chunks) == 0 {
			return
		}
		rejects := encodeRejectCells(chunks, p.journal.Now()) // ids are assigned once, so that retries write the same cells
		err := joinContextCause(ctx, store.RetryWithBackoff(ctx, p.log, func() error { return c.commitChunks(ctx, chunks, rejects) }))
		for _, chunk := range chunks {
			if err != nil {
				chunk.outcome = Outcome{}
			} else if p.observe != nil {
				p.observeChunk(chunk)
			}
			chunk.done(chunk.outcome, err)
			p.memoryBudget.Release(chunk.reservedBytes)
			chunk.job, chunk.outcome = job{}, Outcome{}
			p.chunkPool.Put(chunk)
		}
	}
}

// collectBatch returns the next batch, which is empty once the pipeline has drained. Chunks that arrive during a commit join the next one,
// so batch size grows with load.
func (p *Pipeline) collectBatch(chunks []*packedChunk) []*packedChunk {
	p.batchMu.Lock()
	defer p.batchMu.Unlock()
	var size int64
	var deadline time.Time
	isLowLatency := false
	for next, ok := <-p.packedChunks; ok; {
		p.packingCount.Add(-1)
		if len(chunks) == 0 {
			deadline = time.Now().Add(bulkLinger)
		}
		if !isLowLatency && !next.chunk.Bulk {
			isLowLatency, deadline = true, time.Now().Add(lowLatencyLinger)
		}
		if chunks, size = append(chunks, next), size+next.reservedBytes; size >= batchBytes || isLowLatency && p.packingCount.Load() == 0 {
			break
		}
		next, ok = p.receiveChunk(deadline)
	}
	return chunks
}

func (p *Pipeline) receiveChunk(deadline time.Time) (*packedChunk, bool) {
	for {
		select {
		case next, ok := <-p.packedChunks:
			return next, ok
		default:
		}
		select {
		case next, ok := <-p.packedChunks:
			return next, ok
		case <-time.After(min(time.Until(deadline), idleTimeout)):
			if p.packingCount.Load() == 0 || !time.Now().Before(deadline) {
				return nil, false
			}
		}
	}
}
