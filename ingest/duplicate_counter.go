package ingest

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/zeebo/xxh3"

	"spoor/internal/spool"
	"spoor/schema"
)

const (
	fingerprintBytes = 16
	// Count holds one partition in memory at a time.
	partitionCount = 1024
	// A partition's buffer spills to disk at spillBytes, so all buffers take at most 32 MB.
	spillBytes = 32 << 10
)

// DuplicateCounter is a Sink that forwards chunks and counts accepted events with the same entity, time and identity as another. It stores
// a 128-bit fingerprint per event.
type DuplicateCounter struct {
	sink       Sink
	spillBytes int

	mu         sync.Mutex
	partitions [partitionCount]fingerprintPartition
	eventCount int
	file       spool.File
	err        error
}

type fingerprintPartition struct {
	buffer  []byte
	offsets []int64 // the file offsets of the spilled blocks, each spillBytes long
}

// NewDuplicateCounter returns a counter of the events that are submitted through it to sink.
func NewDuplicateCounter(sink Sink) *DuplicateCounter {
	return &DuplicateCounter{sink: sink, spillBytes: spillBytes}
}

// Submit implements Sink.
func (d *DuplicateCounter) Submit(ctx context.Context, c Chunk, done func(Outcome, error)) error {
	c.Duplicates = d
	return d.sink.Submit(ctx, c, done)
}

func computeFingerprint(e *schema.Event) xxh3.Uint128 {
	var buffer [128]byte
	identity := e.Identity()
	key := binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(buffer[:0], identity.Hi), identity.Lo)
	return xxh3.Hash128(append(binary.LittleEndian.AppendUint64(key, uint64(e.Time)), e.Entity...))
}

// addEvents does nothing if d is nil.
func (d *DuplicateCounter) addEvents(events []schema.Event) {
	if d == nil {
		return
	}
	// Hashing is outside the lock, so that packers do it in parallel.
	var fingerprints [512]xxh3.Uint128
	for batch := range slices.Chunk(events, len(fingerprints)) {
		for i := range batch {
			fingerprints[i] = computeFingerprint(&batch[i])
		}
		d.addFingerprints(fingerprints[:len(batch)])
	}
}

func (d *DuplicateCounter) addFingerprints(fingerprints []xxh3.Uint128) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.eventCount += len(fingerprints)
	for i := 0; i < len(fingerprints) && d.err == nil; i++ {
		f := fingerprints[i]
		p := &d.partitions[f.Hi%partitionCount]
		if p.buffer = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(p.buffer, f.Hi), f.Lo); len(p.buffer) == d.spillBytes {
			d.err = d.spillPartition(p)
		}
	}
}

func (d *DuplicateCounter) spillPartition(p *fingerprintPartition) error {
	p.offsets = append(p.offsets, d.file.Size())
	_, err := d.file.Write(p.buffer)
	p.buffer = p.buffer[:0]
	return err
}

// Count returns acceptedCount minus the number of distinct events. It fails if acceptedCount
// is not the number of events that were packed, as happens when a commit fails.
func (d *DuplicateCounter) Count(acceptedCount int) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.err != nil {
		return 0, d.err
	}
	if acceptedCount != d.eventCount {
		return 0, fmt.Errorf("only %d of %d events were acknowledged", acceptedCount, d.eventCount)
	}
	distinct := map[[fingerprintBytes]byte]struct{}{}
	addBlock := func(block []byte) {
		for ; len(block) > 0; block = block[fingerprintBytes:] {
			distinct[[fingerprintBytes]byte(block)] = struct{}{}
		}
	}
	count, block := d.eventCount, make([]byte, d.spillBytes)
	for i := range d.partitions {
		clear(distinct)
		addBlock(d.partitions[i].buffer)
		for _, offset := range d.partitions[i].offsets {
			if _, err := d.file.NewReader().ReadAt(block, offset); err != nil {
				return 0, err
			}
			addBlock(block)
		}
		count -= len(distinct)
	}
	return count, nil
}

// Close deletes the temporary file.
func (d *DuplicateCounter) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.err = errors.New("the duplicate counter is closed")
	d.file.Close()
}
