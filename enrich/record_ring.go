package enrich

import "slices"

// recordRing is a ring buffer of learned records, in which new records overwrite the oldest. The GC does not scan it or its references.
type recordRing struct {
	buffer   []byte // grows to capacity
	capacity uint64
	head     uint64 // the position of the next record; its offset in buffer is head % capacity
}

// recordRef is a record's position in a recordRing, followed by its length in recordLengthBits. Zero is the empty record.
type recordRef uint64

const (
	recordLengthBits = 12
	// evictedRecord has position 0, which is before the oldest valid position of every ring.
	evictedRecord recordRef = 1
)

func newRecordRing(bytes int) recordRing {
	capacity := uint64(max(bytes, MaxLearnedBytes))
	return recordRing{capacity: capacity, head: 2 * capacity}
}

// add copies record into the ring.
func (r *recordRing) add(record []byte) recordRef {
	length := uint64(len(record))
	switch offset := r.head % r.capacity; {
	case length == 0:
		return 0
	case length > MaxLearnedBytes:
		return evictedRecord
	case offset+length > r.capacity:
		r.head += r.capacity - offset
	}
	position, offset := r.head, r.head%r.capacity
	if end := int(offset + length); end > len(r.buffer) {
		r.buffer = slices.Grow(r.buffer, end-len(r.buffer))[:end]
	}
	r.head += uint64(copy(r.buffer[offset:], record))
	return recordRef(position<<recordLengthBits | length)
}

// get returns a record unless it has been overwritten. The result is valid until the next add.
func (r *recordRing) get(ref recordRef) (record []byte, ok bool) {
	position, length := uint64(ref>>recordLengthBits), ref&(1<<recordLengthBits-1)
	if length == 0 || position+r.capacity < r.head {
		return nil, length == 0
	}
	return r.buffer[position%r.capacity:][:length], true
}
