package file

import (
	"context"
	"sync"
	"time"

	"spoor/ingest"
	"spoor/schema"
)

const (
	// A partial chunk is submitted after lingerTimeout if the input blocks.
	lingerTimeout = 25 * time.Millisecond
	// maxSampleBytes is the length of the prefix that is retained to identify an oversize record.
	maxSampleBytes = 1 << 10
)

var oversizeReason = schema.ErrEventTooLarge.Error()

// batcher groups records into chunks and submits them. The reader holds mu except while blocked on input, when the timer may flush.
type batcher struct {
	ctx             context.Context
	sink            ingest.Sink
	source, mapping string
	options         ingest.RecordOptions
	outcomes        outcomeAggregator

	mu           sync.Mutex
	pendingChunk *chunkBuffer
	pendingBytes int
	chunkCount   int
	copyBlock    *block
	timer        *time.Timer
	isTimerArmed bool
	err          error // the first error, after which no chunk is submitted
}

type chunkBuffer struct {
	records []ingest.Record
	blocks  []*block
	release func()
	// tableReleases has the functions that were passed to beginTable.
	tableReleases []func()
}

var chunkBufferPool sync.Pool

func newChunkBuffer() *chunkBuffer {
	if p, ok := chunkBufferPool.Get().(*chunkBuffer); ok {
		return p
	}
	p := new(chunkBuffer)
	p.release = func() {
		for _, b := range p.blocks {
			b.release()
		}
		for _, release := range p.tableReleases {
			release()
		}
		clear(p.records)
		clear(p.blocks)
		clear(p.tableReleases)
		p.records, p.blocks, p.tableReleases = p.records[:0], p.blocks[:0], p.tableReleases[:0]
		chunkBufferPool.Put(p)
	}
	return p
}

// addRecord appends a record whose Data is in owner. If owner is nil, Data is copied.
func (b *batcher) addRecord(record ingest.Record, owner *block) {
	if len(record.Data) > ingest.MaxRecordBytes {
		record.Data, record.ParseError = record.Data[:maxSampleBytes], oversizeReason
	}
	if owner == nil {
		record.Data = b.copyData(record.Data)
		owner = b.copyBlock
	}
	if b.pendingChunk == nil {
		b.pendingChunk = newChunkBuffer()
	}
	p := b.pendingChunk
	if n := len(p.blocks); n == 0 || p.blocks[n-1] != owner {
		owner.refCount.Add(1)
		p.blocks = append(p.blocks, owner)
	}
	b.appendRecord(&record, len(record.Data))
}

// addRow appends a record that has a Row. Once its chunk is submitted, which increments chunkCount, the table must not be modified.
func (b *batcher) addRow(record ingest.Record) {
	if b.pendingChunk == nil {
		b.pendingChunk = newChunkBuffer()
	}
	b.appendRecord(&record, int(record.Row.Size))
}

// beginTable puts the next rowCount rows, of rowBytes each, in one chunk, and calls release once the sink has read them. All but the last
// row must fit in ingest.ChunkBytes, and rowCount must be from 1 to ingest.MaxChunkRecords.
func (b *batcher) beginTable(rowCount, rowBytes int, release func()) {
	if b.pendingChunk != nil && (b.pendingBytes+(rowCount-1)*rowBytes >= ingest.ChunkBytes || len(b.pendingChunk.records)+rowCount > ingest.MaxChunkRecords) {
		b.flush(true)
	}
	if b.pendingChunk == nil {
		b.pendingChunk = newChunkBuffer()
	}
	b.pendingChunk.tableReleases = append(b.pendingChunk.tableReleases, release)
}

func (b *batcher) appendRecord(record *ingest.Record, size int) {
	b.pendingChunk.records = append(b.pendingChunk.records, *record)
	if b.pendingBytes += size; b.pendingBytes >= ingest.ChunkBytes || len(b.pendingChunk.records) == ingest.MaxChunkRecords {
		b.flush(true)
	}
}

func (b *batcher) copyData(data []byte) []byte {
	if full := b.copyBlock; full == nil || len(full.getFreeSpace()) < len(data) {
		b.copyBlock = acquireBlock(full, len(data))
		b.retireBlock(full)
	}
	start := len(b.copyBlock.data)
	b.copyBlock.data = append(b.copyBlock.data, data...)
	return b.copyBlock.data[start:len(b.copyBlock.data):len(b.copyBlock.data)]
}

// retireBlock releases a full block. A maximum-size block also flushes the chunk, so that no chunk pins two.
func (b *batcher) retireBlock(full *block) {
	if full != nil && full.sizeClass == maxSizeClass {
		b.flush(true)
	}
	full.release()
}

func (b *batcher) flush(isBulk bool) {
	if b.isTimerArmed {
		b.timer.Stop()
		b.isTimerArmed = false
	}
	p := b.pendingChunk
	if p == nil {
		return
	}
	b.pendingChunk, b.pendingBytes, b.chunkCount = nil, 0, b.chunkCount+1
	if b.err == nil {
		b.err = b.outcomes.getError()
	}
	if b.err != nil {
		p.release()
		return
	}
	done := b.outcomes.addPending()
	chunk := ingest.Chunk{Source: b.source, Mapping: b.mapping, Options: b.options, Records: p.records, Bulk: isBulk, Release: p.release}
	if b.err = b.sink.Submit(b.ctx, chunk, done); b.err != nil {
		done(ingest.Outcome{}, b.err)
	}
}

// beginWait arms the timer and unlocks mu before a blocking read. On error, mu stays locked.
func (b *batcher) beginWait() error {
	if b.err == nil {
		b.err = b.ctx.Err()
	}
	if b.err != nil {
		return b.err
	}
	if b.pendingChunk != nil && !b.isTimerArmed {
		if b.isTimerArmed = true; b.timer == nil {
			b.timer = time.AfterFunc(lingerTimeout, b.flushIdle)
		} else {
			b.timer.Reset(lingerTimeout)
		}
	}
	b.mu.Unlock()
	return nil
}

func (b *batcher) endWait() { b.mu.Lock() }

func (b *batcher) flushIdle() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.flush(false)
}

// finish submits the last chunk and waits for all outcomes.
func (b *batcher) finish() (Summary, error) {
	b.flush(false)
	b.copyBlock.release()
	stopErr := b.err
	b.mu.Unlock()
	summary, err := b.outcomes.wait(b.ctx)
	if err == nil {
		err = stopErr
	}
	return summary, err
}
