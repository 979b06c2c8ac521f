package file

import (
	"bytes"
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"spoor/ingest"
)

// readBuffer is the part of a stream that has been read but not yet split into records.
type readBuffer struct {
	data    []byte // a suffix of block.data
	block   *block
	in      io.Reader
	batcher *batcher
	err     error
}

// fill extends data, and returns false at the end of the stream. len(data) must not much exceed ingest.MaxRecordBytes.
func (b *readBuffer) fill() bool {
	for b.err == nil {
		if full := b.block; full == nil || len(full.getFreeSpace()) == 0 {
			b.block = acquireBlock(full, len(b.data))
			b.block.data = append(b.block.data, b.data...)
			b.data = b.block.data
			b.batcher.retireBlock(full)
		}
		var n int
		n, b.err = b.in.Read(b.block.getFreeSpace())
		filled := b.block.data[:len(b.block.data)+n]
		b.block.data, b.data = filled, filled[len(b.block.data)-len(b.data):]
		if n > 0 {
			return true
		}
	}
	return false
}

// hasByte reports whether data[i] exists, reading more input if necessary.
func (b *readBuffer) hasByte(i int) bool {
	for i >= len(b.data) {
		if !b.fill() {
			return false
		}
	}
	return true
}

// findLineEnd returns the index of the first newline at or after from, or len(data) if the stream ends or exceeds the record limit first.
func (b *readBuffer) findLineEnd(from int) int {
	for {
		if index := bytes.IndexByte(b.data[from:], '\n'); index >= 0 {
			return from + index
		}
		if from = len(b.data); from > ingest.MaxRecordBytes+1 || !b.fill() {
			return from
		}
	}
}

// getError returns the read error, or nil for io.EOF.
func (b *readBuffer) getError() error {
	if errors.Is(b.err, io.EOF) {
		return nil
	}
	return b.err
}

// newRemainderReader returns a reader of data followed by the unread stream.
func (b *readBuffer) newRemainderReader() io.Reader {
	return &remainderReader{buffered: bytes.Clone(b.data), in: b.in, err: b.err}
}

func (b *readBuffer) close() {
	b.block.release()
	b.block, b.data = nil, nil
}

// remainderReader makes the stream's final error sticky, which io.Reader does not guarantee.
type remainderReader struct {
	buffered []byte
	in       io.Reader
	err      error
}

func (r *remainderReader) Read(p []byte) (n int, _ error) {
	if len(r.buffered) > 0 {
		n = copy(p, r.buffered)
		r.buffered = r.buffered[n:]
		return n, nil
	}
	if r.err == nil {
		n, r.err = r.in.Read(p)
	}
	return n, r.err
}

// Blocks grow through these size classes, so that a small input allocates little memory.
var blockSizes = [...]int{8 << 10, 128 << 10, ingest.ChunkBytes}

const maxSizeClass = len(blockSizes) - 1

var blockPools [len(blockSizes)]sync.Pool

// block is a pooled, reference-counted buffer, shared by the reader and the chunks that point into it.
type block struct {
	data      []byte // len is the number of bytes filled
	sizeClass int    // an index into blockSizes
	refCount  atomic.Int32
}

// acquireBlock returns an empty block with capacity above minBytes, and larger than previous if possible.
func acquireBlock(previous *block, minBytes int) *block {
	sizeClass := 0
	if previous != nil {
		sizeClass = min(previous.sizeClass+1, maxSizeClass)
	}
	for blockSizes[sizeClass] <= minBytes {
		sizeClass++
	}
	b, _ := blockPools[sizeClass].Get().(*block)
	if b == nil {
		b = &block{data: make([]byte, 0, blockSizes[sizeClass]), sizeClass: sizeClass}
	}
	b.data = b.data[:0]
	b.refCount.Store(1)
	return b
}

func (b *block) getFreeSpace() []byte { return b.data[len(b.data):cap(b.data)] }

func (b *block) release() {
	if b != nil && b.refCount.Add(-1) == 0 {
		blockPools[b.sizeClass].Put(b)
	}
}
