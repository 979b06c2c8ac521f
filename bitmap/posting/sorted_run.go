package posting

import (
	"context"
	"encoding/binary"
	"slices"
	"sync"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/internal/wire"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
)

// SortedRun is one cell that has the postings of many keys, sorted by key, from a range of epochs.
//
// A row's sorted runs are in write order, and each supersedes the earlier ones whose FirstEpoch is at least its own. A merge writes its
// output before it deletes its input, so a reader that misses part of the input reaches the output and ignores the rest.
type SortedRun struct {
	Column                []byte
	FirstEpoch, LastEpoch uint32

	baseTime schema.Time
	entries  []byte
}

const (
	// sortedRunKind starts a sorted run's column. It is no block kind, so manifest scans skip the cell.
	sortedRunKind        = 0xf0
	sortedRunColumnBytes = 1 + 4 + 4
)

func parseSortedRun(column, value []byte) (SortedRun, error) {
	r := wire.NewReader(value)
	run := SortedRun{Column: column, FirstEpoch: uint32(r.ReadUint()), baseTime: schema.Time(r.ReadUint()), entries: r.ReadRemaining()}
	if r.IsCorrupt() || len(column) != sortedRunColumnBytes {
		return run, errCorrupt
	}
	run.LastEpoch = binary.BigEndian.Uint32(column[1:])
	return run, nil
}

// Bytes returns the size of the entries.
func (s *SortedRun) Bytes() int { return len(s.entries) }

// EachEntry visits each key in order, with its payload for AppendPostings.
func (s *SortedRun) EachEntry(visit func(key, payload []byte) error) error {
	for r := wire.NewReader(s.entries); r.Len() > 0; {
		key, payload := r.ReadBytes(), r.ReadBytes()
		if r.IsCorrupt() {
			return errCorrupt
		}
		if err := visit(key, payload); err != nil {
			return err
		}
	}
	return nil
}

// FindEntries visits the payload of each of sortedKeys that s has, with the key's index.
func (s *SortedRun) FindEntries(sortedKeys []string, visit func(i int, payload []byte) error) error {
	r := wire.NewReader(s.entries)
	for i := 0; i < len(sortedKeys) && r.Len() > 0; {
		key, payload := wire.UnsafeString(r.ReadBytes()), r.ReadBytes()
		if r.IsCorrupt() {
			return errCorrupt
		}
		for ; i < len(sortedKeys) && sortedKeys[i] <= key; i++ {
			if sortedKeys[i] != key {
				continue
			}
			if err := visit(i, payload); err != nil {
				return err
			}
		}
	}
	return nil
}

// AppendPostings appends the postings in w of one entry's payload. A correction may have a Count of 0.
func (s *SortedRun) AppendPostings(dst []Posting, payload []byte, w schema.Window) ([]Posting, error) {
	r, start := wire.NewReader(payload), len(dst)
	dst, err := decodePostings(dst, r.ReadBytes(), s.baseTime, computeRank(s.LastEpoch, correctionSource), w)
	if err != nil || r.IsCorrupt() {
		return nil, errCorrupt
	}
	for i := range dst[start:] {
		dst[start+i].Count--
	}
	return decodePostings(dst, r.ReadRemaining(), s.baseTime, computeRank(s.LastEpoch, sortedRunSource), w)
}

// HasCorrection reports whether one entry's payload has a correction for one of ordinals.
func (s *SortedRun) HasCorrection(payload []byte, ordinals *roaring.Bitmap) bool {
	r := wire.NewReader(payload)
	corrections, _ := decodePostings(nil, r.ReadBytes(), s.baseTime, 0, schema.UnboundedWindow()) // AppendPostings reports corruption
	return slices.ContainsFunc(corrections, func(v Posting) bool { return ordinals.Contains(v.Ordinal) })
}

// SortedRunRow is the contents of one row of sorted runs.
type SortedRunRow struct {
	// Live has increasing FirstEpoch values.
	Live []SortedRun
	// Superseded has the columns of sorted runs that a merge has yet to delete.
	Superseded [][]byte
}

func (r *SortedRunRow) add(run SortedRun) {
	for n := len(r.Live); n > 0 && r.Live[n-1].FirstEpoch >= run.FirstEpoch; n-- {
		r.Superseded, r.Live = append(r.Superseded, r.Live[n-1].Column), r.Live[:n-1]
	}
	r.Live = append(r.Live, run)
}

// SelectMergeStart returns the index of the first live sorted run to merge with newBytes of postings. The policy is size-tiered, so a
// posting is rewritten a logarithmic number of times.
func (r *SortedRunRow) SelectMergeStart(newBytes int) int {
	const smallRunBytes = 1 << 10
	start, tailBytes := len(r.Live), newBytes
	for i, run := range slices.Backward(r.Live) {
		if run.Bytes() <= max(tailBytes, smallRunBytes) {
			start = i
		}
		tailBytes += run.Bytes()
	}
	return start
}

var arenaPool = sync.Pool{New: func() any { return new(block.Arena) }}

// ReadSortedRuns visits each non-empty one of rows, with its index. With a nil arena the contents are valid only until visit returns.
func ReadSortedRuns(ctx context.Context, s store.Store, rows [][]byte, arena *block.Arena, visit func(i int, row SortedRunRow) error) error {
	ranges := make([]store.Range, len(rows))
	for i, row := range rows {
		ranges[i].Row = row
	}
	isTemporary := arena == nil
	if isTemporary {
		arena = arenaPool.Get().(*block.Arena)
		defer arenaPool.Put(arena)
	}
	var current SortedRunRow
	currentIndex := 0
	finishRow := func() (err error) {
		if len(current.Live) > 0 {
			err = visit(currentIndex, current)
		}
		if current = (SortedRunRow{}); isTemporary {
			arena.Reset()
		}
		return err
	}
	err := s.Read(ctx, store.Postings, ranges, func(i int, column, value []byte) error {
		if i != currentIndex {
			if err := finishRow(); err != nil {
				return err
			}
			currentIndex = i
		}
		run, err := parseSortedRun(arena.Clone(column), arena.Clone(value))
		current.add(run)
		return err
	})
	if err != nil {
		return err
	}
	return finishRow()
}

// SortedRunBuilder encodes one sorted run at a time, and reuses its buffers. The zero value is ready to use.
type SortedRunBuilder struct {
	keys                 []string
	endOffsets           []int // of each key's corrections, and then of its other postings
	postings             []Posting
	corrections, payload []byte
	value                []byte
}

// Add buffers the merged postings of key, which must sort after the earlier keys and stay valid until Finish.
func (b *SortedRunBuilder) Add(key string, postings []Posting) {
	if len(postings) == 0 {
		return
	}
	for _, v := range postings {
		if v.isExact() {
			v.Count++ // encodeBlock has no encoding for 0
			b.postings = append(b.postings, v)
		}
	}
	correctionsEnd := len(b.postings)
	for _, v := range postings {
		if !v.isExact() {
			b.postings = append(b.postings, v)
		}
	}
	b.keys, b.endOffsets = append(b.keys, key), append(b.endOffsets, correctionsEnd, len(b.postings))
}

// IsEmpty reports whether no postings are buffered.
func (b *SortedRunBuilder) IsEmpty() bool { return len(b.keys) == 0 }

// Finish empties b, and returns the cell of a sorted run for the epochs from firstEpoch to namer.Run. The value is valid until the next call.
func (b *SortedRunBuilder) Finish(firstEpoch uint32, namer block.ColumnNamer) (column, value []byte) {
	var baseTime schema.Time
	if !b.IsEmpty() {
		baseTime = computeTimeRange(b.postings).First
	}
	b.value = binary.AppendUvarint(binary.AppendUvarint(b.value[:0], uint64(firstEpoch)), uint64(baseTime))
	start := 0
	for i, key := range b.keys {
		correctionsEnd, end := b.endOffsets[2*i], b.endOffsets[2*i+1]
		b.corrections = encodeBlock(b.corrections[:0], b.postings[start:correctionsEnd], baseTime)
		b.payload = encodeBlock(wire.AppendBytes(b.payload[:0], b.corrections), b.postings[correctionsEnd:end], baseTime)
		b.value, start = wire.AppendBytes(wire.AppendBytes(b.value, key), b.payload), end
	}
	b.keys, b.endOffsets, b.postings = b.keys[:0], b.endOffsets[:0], b.postings[:0]
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32([]byte{sortedRunKind}, namer.Run), namer.Sequence), b.value
}
