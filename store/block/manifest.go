package block

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"spoor/internal/wire"
	"spoor/schema"
	"spoor/store"
	"spoor/store/journal"
)

// A block list is the blocks of one entity, posting list or bitmap. Its manifest row has a descriptor for each, with small bodies inline,
// so a short list takes one read. An overflow block's body is in another row.
//
// A column starts with its kind. Compaction output sorts after its input, so a reader that misses a deleted input still reaches the output.
const (
	timeIndexKind    = iota // the sparse time index of a long block list
	erasureKind             // an ErasedBefore bound, or a list of ErasedTimes
	deltaKind               // the kind is followed by the inverted last time, so that the newest is first, and the batch name
	compactedKind           // the kind is followed by the maintenance run, sequence number and index
	bodyKind                // in an overflow row, the kind is followed by the descriptor's column
	overflowListKind        // in the list of overflow rows, the kind is followed by the row's time bucket
	summaryKind             // the kind is followed by an interval summary's inverted end and level, and the maintenance run and sequence number
)

const (
	// MaxInlineBytes is the maximum size of a body in a manifest row.
	MaxInlineBytes = 32 << 10
	// An overflow row has the blocks that start in one interval of 2^22 ms, about 70 minutes.
	overflowRowShift = 22
	// A delta block's column starts with its kind and a 6-byte time.
	deltaPrefixBytes = 1 + 6
)

// ErrMoved means that a compaction replaced a block after its manifest was read. The caller must reread the manifest.
var ErrMoved = errors.New("block was replaced by a compaction")

// TimeRange is the interval from First to Last, inclusive.
type TimeRange struct{ First, Last schema.Time }

// Union returns the smallest range that contains s and t.
func (r TimeRange) Union(t TimeRange) TimeRange {
	return TimeRange{min(r.First, t.First), max(r.Last, t.Last)}
}

// Overlaps reports whether r and t have a common time.
func (r TimeRange) Overlaps(t TimeRange) bool { return r.First <= t.Last && t.First <= r.Last }

func readTimeRange(r *wire.Reader) TimeRange {
	first, length := r.ReadUint(), r.ReadUint()
	if first > uint64(schema.MaxTime) || length > uint64(schema.MaxTime) {
		r.MarkCorrupt()
	}
	return TimeRange{schema.Time(first), schema.Time(first + length)}
}

// Meta is a block descriptor.
type Meta struct {
	TimeRange
	Column   []byte
	Count    int
	Size     int    // the body's size in bytes
	Body     []byte // the body; nil for an unfetched overflow block, or a block outside the requested window
	Overflow bool
	Summary  []byte // optional field statistics, only for an overflow block
}

// Origin identifies the writer of a block.
type Origin struct {
	Batch journal.Batch // the batch that wrote a delta block
	Run   uint32        // the maintenance run that wrote a compacted block
	Delta bool
}

// IsCompacted reports whether a maintenance run wrote the block.
func (o Origin) IsCompacted() bool { return !o.Delta }

// Origin decodes the block's writer from its column.
func (m *Meta) Origin() Origin {
	if m.Column[0] != deltaKind {
		return Origin{Run: m.Run()}
	}
	return Origin{Batch: journal.ParseBatch(m.Column[min(deltaPrefixBytes, len(m.Column)):]), Delta: true}
}

// Run returns the maintenance run that wrote a compacted block, or 0 for a delta block.
func (m *Meta) Run() uint32 {
	if m.Column[0] != compactedKind || len(m.Column) < 5 {
		return 0
	}
	return binary.BigEndian.Uint32(m.Column[1:])
}

// AppendDeltaColumn appends the column of a batch's delta block whose last event time is last.
func AppendDeltaColumn(dst []byte, last schema.Time, batch []byte, part int) []byte {
	dst = binary.BigEndian.AppendUint64(dst, deltaKind<<56|uint64(schema.MaxTime-last)<<8)[:len(dst)+deltaPrefixBytes]
	return binary.AppendUvarint(append(dst, batch...), uint64(part))
}

// Manifest lists the blocks of one entity, posting list or bitmap.
type Manifest struct {
	Table  store.Table
	Row    []byte
	Blocks []Meta
	// Summaries are the interval summaries, in column order. Some may be outdated.
	Summaries []SummaryMeta
	// ErasedBefore is the time before which events are erased.
	ErasedBefore schema.Time
	// ErasedTimes are the sorted times of erased events that were future-dated at the erasure.
	ErasedTimes []schema.Time
	// ErasedBlocks end at one of ErasedTimes, and so predate an erasure. Blocks omits them.
	ErasedBlocks []Meta
	// CompleteSince is the time before which ReadRecent may have omitted blocks.
	CompleteSince schema.Time

	timeIndex []byte
}

// AddCell parses one cell of a manifest row, and keeps its body if it overlaps w. It ignores cells of overflow rows, which table scans
// return.
func (m *Manifest) AddCell(a *Arena, column, value []byte, w schema.Window) error {
	r := wire.NewReader(value)
	switch column[0] {
	case timeIndexKind:
		m.timeIndex = a.Clone(value)
	case erasureKind:
		m.addErasureMark(column, &r)
	case summaryKind:
		m.addSummaryCell(a, column, &r)
	case deltaKind, compactedKind:
		meta := Meta{TimeRange: readTimeRange(&r), Column: a.Clone(column)}
		code := r.ReadUint()
		meta.Count, meta.Overflow, meta.Size = int(code>>1), code&1 != 0, r.Len()
		if meta.Overflow {
			meta.Size, meta.Summary = int(r.ReadUint()), a.Clone(r.ReadRemaining())
		} else if w.Overlaps(meta.First, meta.Last) {
			meta.Body = a.Clone(r.ReadRemaining())
		}
		if m.hasErasedTime(meta.Last) {
			m.ErasedBlocks = append(m.ErasedBlocks, meta)
		} else {
			m.Blocks = append(m.Blocks, meta)
		}
	}
	if r.IsCorrupt() {
		return fmt.Errorf("%w: invalid manifest cell in table %s", store.ErrCorrupt, m.Table)
	}
	return nil
}

// ReadManifests reads the manifests of rows in one round trip, keeping the bodies that overlap w.
func ReadManifests(ctx context.Context, s store.Store, t store.Table, rows [][]byte, w schema.Window, a *Arena) ([]Manifest, error) {
	manifests, ranges := make([]Manifest, len(rows)), make([]store.Range, len(rows))
	for i, row := range rows {
		manifests[i], ranges[i] = Manifest{Table: t, Row: row}, store.Range{Row: row}
	}
	reusesBlocks := len(rows) == 1 && !a.areBlocksInUse
	if reusesBlocks {
		manifests[0].Blocks = a.blocks[:0]
	}
	err := s.Read(ctx, t, ranges, func(i int, column, value []byte) error { return manifests[i].AddCell(a, column, value, w) })
	if reusesBlocks {
		a.blocks, a.areBlocksInUse = manifests[0].Blocks, true
	}
	return manifests, err
}

// ScanManifests visits each manifest in one split of t. A manifest is valid until visit returns.
func ScanManifests(ctx context.Context, s store.Store, t store.Table, split store.Split, visit func(*Manifest) error) error {
	var a Arena
	h := Manifest{Table: t}
	flush := func() error {
		if len(h.Blocks) == 0 && h.ErasedBefore == 0 {
			return nil
		}
		return visit(&h)
	}
	err := s.Scan(ctx, t, split, func(c store.Cell) error {
		if string(c.Row) != string(h.Row) {
			if err := flush(); err != nil {
				return err
			}
			a.Reset()
			h = Manifest{Table: t, Row: a.Clone(c.Row), Blocks: h.Blocks[:0]}
		}
		return h.AddCell(&a, c.Column, c.Value, schema.UnboundedWindow())
	})
	if err != nil {
		return err
	}
	return flush()
}

// FetchBodies reads the body of each overflow block in blocks. It returns ErrMoved if one has been deleted.
func (m *Manifest) FetchBodies(ctx context.Context, s store.Store, blocks []Meta, a *Arena) error {
	var ranges []store.Range
	var overflowBlocks []*Meta
	for i := range blocks {
		if meta := &blocks[i]; meta.Overflow {
			ranges, overflowBlocks = append(ranges, store.NewColumnRange(getOverflowRow(m.Row, meta.First), getBodyColumn(meta.Column))), append(overflowBlocks, meta)
		}
	}
	if len(ranges) == 0 {
		return nil
	}
	found := 0
	err := s.Read(ctx, m.Table, ranges, func(i int, _, value []byte) error {
		overflowBlocks[i].Body = a.Clone(value)
		found++
		return nil
	})
	if err == nil && found < len(ranges) {
		return ErrMoved
	}
	return err
}

// RetryIfMoved repeats read while it returns ErrMoved. A compaction moves a block once, so a body missing after maxAttempts is lost.
func RetryIfMoved(read func() error) error {
	const maxAttempts = 8
	for range maxAttempts {
		if err := read(); !errors.Is(err, ErrMoved) {
			return err
		}
	}
	return fmt.Errorf("%w: overflow block body not found after %d attempts", store.ErrCorrupt, maxAttempts)
}

func getOverflowRow(manifestRow []byte, first schema.Time) []byte {
	return store.NewRowKey(string(binary.AppendUvarint(append([]byte{0xff}, manifestRow...), uint64(first>>overflowRowShift))))
}

func getOverflowListRow(manifestRow []byte) []byte {
	return store.NewRowKey("\xfe" + string(manifestRow))
}

func getBodyColumn(column []byte) []byte { return append([]byte{bodyKind}, column...) }

// Clone returns a deep copy of h, with its bytes allocated from a.
func (m *Manifest) Clone(a *Arena) Manifest {
	clone := Manifest{Table: m.Table, Row: a.Clone(m.Row), Blocks: slices.Clone(m.Blocks), ErasedBefore: m.ErasedBefore, ErasedTimes: m.ErasedTimes, CompleteSince: m.CompleteSince}
	clone.Summaries = cloneSummaries(m.Summaries, a)
	for i := range clone.Blocks {
		meta := &clone.Blocks[i]
		if meta.Column, meta.Summary = a.Clone(meta.Column), a.Clone(meta.Summary); meta.Body != nil {
			meta.Body = a.Clone(meta.Body)
		}
	}
	return clone
}
