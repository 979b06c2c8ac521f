package bitmap

import (
	"encoding/binary"
	"slices"

	"spoor/internal/wire"
	"spoor/store"
	"spoor/store/journal"
)

// Delta buffers entries for the index log. An entry is a key and a payload.
type Delta struct {
	postings, bitmaps entryBuffer
}

type entryBuffer struct {
	bytes     []byte
	locations []entryLocation
}

type entryLocation struct {
	bucket uint16
	size   uint32
}

func (e *entryBuffer) add(bucket int, key, payload []byte) {
	start := len(e.bytes)
	e.bytes = wire.AppendBytes(wire.AppendBytes(e.bytes, key), payload)
	e.locations = append(e.locations, entryLocation{uint16(bucket), uint32(len(e.bytes) - start)})
}

// Bytes returns the total size of the entries.
func (d *Delta) Bytes() int { return len(d.postings.bytes) + len(d.bitmaps.bytes) }

// Reset empties the delta, and keeps its memory.
func (d *Delta) Reset() {
	for _, e := range [...]*entryBuffer{&d.postings, &d.bitmaps} {
		e.bytes, e.locations = e.bytes[:0], e.locations[:0]
	}
}

// Partitioner groups deltas into index log cells by bucket. The zero value is ready to use. The cells alias its buffers until the next Put.
type Partitioner struct {
	postings, bitmaps bucketedEntries
}

type bucketedEntries struct {
	bytes []byte
	ends  []int
	rows  [][]byte
}

// Put adds the deltas to a batch as the cells of one source.
func (p *Partitioner) Put(b *store.Batch, st *journal.Settings, name journal.Batch, source int, deltas ...*Delta) {
	postings, bitmaps := make([]*entryBuffer, len(deltas)), make([]*entryBuffer, len(deltas))
	for i, d := range deltas {
		postings[i], bitmaps[i] = &d.postings, &d.bitmaps
	}
	p.postings.sortByBucket(st.Buckets, postings)
	p.postings.putCells(b, journal.Postings, name, source)
	p.bitmaps.sortByBucket(st.Buckets, bitmaps)
	p.bitmaps.putCells(b, journal.Bitmaps, name, source)
}

// sortByBucket is a stable counting sort.
func (be *bucketedEntries) sortByBucket(buckets int, buffers []*entryBuffer) {
	be.ends = append(be.ends[:0], make([]int, buckets)...)
	for _, e := range buffers {
		for _, p := range e.locations {
			be.ends[p.bucket] += int(p.size)
		}
	}
	total := 0
	for bucket, size := range be.ends {
		be.ends[bucket], total = total, total+size
	}
	be.bytes = slices.Grow(be.bytes[:0], total)[:total]
	for _, e := range buffers {
		remaining := e.bytes
		for _, p := range e.locations {
			be.ends[p.bucket] += copy(be.bytes[be.ends[p.bucket]:], remaining[:p.size])
			remaining = remaining[p.size:]
		}
	}
}

func (be *bucketedEntries) putCells(b *store.Batch, f journal.Family, name journal.Batch, source int) {
	if len(be.rows) != len(be.ends) {
		be.rows = make([][]byte, len(be.ends))
	}
	first, start := name.EncodeColumn(source, 0), 0
	for bucket, end := range be.ends {
		if end > start && be.rows[bucket] == nil {
			be.rows[bucket] = f.Row(bucket)
		}
		for part := 0; start < end; part++ {
			column, size := first, computeCellLength(be.bytes[start:end])
			if part > 0 {
				column = name.EncodeColumn(source, part)
			}
			b.Put(store.IndexLog, be.rows[bucket], column, be.bytes[start:start+size])
			start += size
		}
	}
}

// computeCellLength returns the length of the whole entries that go in the next cell.
func computeCellLength(bytes []byte) int {
	if len(bytes) <= journal.MaxPartBytes {
		return len(bytes)
	}
	r := wire.NewReader(bytes)
	for len(bytes)-r.Len() < journal.MaxPartBytes {
		r.ReadBytes()
		r.ReadBytes()
	}
	return len(bytes) - r.Len()
}

// A payload starts with a number and a correction flag.
//
// For a posting, the number is the ordinal, followed by one delta-encoded time per event. A correction has one time and its exact count.
//
// For a bitmap, the number is the day, followed by ordinals. A correction has one ordinal, then 1 to set it or 0 to clear it.
func appendEntryHeader(dst []byte, number uint32, correction bool) []byte {
	header := uint64(number) << 1
	if correction {
		header++
	}
	return binary.AppendUvarint(dst, header)
}

func readEntryHeader(r *wire.Reader) (number uint32, correction bool) {
	header := r.ReadUint()
	return uint32(header >> 1), header&1 != 0
}
