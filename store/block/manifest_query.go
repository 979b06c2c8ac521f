package block

import (
	"cmp"
	"iter"
	"slices"

	"spoor/schema"
	"spoor/store/journal"
)

// IsEmpty reports whether the manifest lists no block.
func (m *Manifest) IsEmpty() bool { return len(m.Blocks) == 0 }

// IterateOrigins yields each block's time range and origin.
func (m *Manifest) IterateOrigins() iter.Seq2[TimeRange, Origin] {
	return func(yield func(TimeRange, Origin) bool) {
		for i := 0; i < len(m.Blocks) && yield(m.Blocks[i].TimeRange, m.Blocks[i].Origin()); i++ {
		}
	}
}

// Filter returns a copy of the manifest with only the blocks that keep accepts. It shares their bytes.
func (m *Manifest) Filter(keep func(Origin) bool) *Manifest {
	filtered := *m
	filtered.Blocks = slices.DeleteFunc(slices.Clone(m.Blocks), func(r Meta) bool { return !keep(r.Origin()) })
	return &filtered
}

// LastTime returns the time of the last event, or 0.
func (m *Manifest) LastTime() (t schema.Time) {
	for i := range m.Blocks {
		t = max(t, m.Blocks[i].Last)
	}
	return t
}

// HasEventsSince reports whether a block ends at or after both t and ErasedBefore.
func (m *Manifest) HasEventsSince(t schema.Time) bool {
	return slices.ContainsFunc(m.Blocks, func(r Meta) bool { return r.Last >= max(t, m.ErasedBefore) })
}

// HasOverflowBlock reports whether reading every event needs another round trip.
func (m *Manifest) HasOverflowBlock() bool {
	return slices.ContainsFunc(m.Blocks, func(r Meta) bool { return r.Overflow })
}

// Extent is a block's time range and event count.
type Extent struct {
	TimeRange
	Count int
}

// ListExtents returns the blocks that end at or after both t and ErasedBefore, sorted by First.
func (m *Manifest) ListExtents(t schema.Time) []Extent {
	extents := make([]Extent, 0, len(m.Blocks))
	for i := range m.Blocks {
		if meta := &m.Blocks[i]; meta.Last >= max(t, m.ErasedBefore) {
			extents = append(extents, Extent{meta.TimeRange, meta.Count})
		}
	}
	slices.SortFunc(extents, func(a, b Extent) int { return cmp.Compare(a.First, b.First) })
	return extents
}

// Size is the total of some blocks. Events includes duplicates.
type Size struct{ Blocks, Events, Bytes int }

// Measure returns the size of the blocks that overlap w.
func (m *Manifest) Measure(w schema.Window) (size Size) {
	for i := range m.Blocks {
		if meta := &m.Blocks[i]; w.Overlaps(meta.First, meta.Last) {
			size = Size{size.Blocks + 1, size.Events + meta.Count, size.Bytes + meta.Size}
		}
	}
	return size
}

// FindRecentStart returns the start of a suffix of w whose blocks have at least eventCount events, or w.From.
func (m *Manifest) FindRecentStart(w schema.Window, eventCount int) schema.Time {
	if m.Measure(w).Events <= eventCount {
		return w.From
	}
	var blocks []*Meta
	for i := range m.Blocks {
		if meta := &m.Blocks[i]; w.Overlaps(meta.First, meta.Last) {
			blocks = append(blocks, meta)
		}
	}
	slices.SortFunc(blocks, func(a, b *Meta) int { return cmp.Compare(b.Last, a.Last) })
	for _, meta := range blocks {
		if eventCount <= 0 && meta.Last+1 < w.To {
			return meta.Last + 1
		}
		eventCount -= meta.Count
	}
	return w.From
}

// AppendUnreadRanges appends, unsorted, the time ranges that may have events missing from a read of w that began at c.
// A delta block that is not in c.Seen counts as unread even before c.Epoch: it was incomplete when that epoch was compacted.
func (m *Manifest) AppendUnreadRanges(dst []TimeRange, c journal.Cursor, w schema.Window) []TimeRange {
	for i := range m.Blocks {
		meta := &m.Blocks[i]
		if o := meta.Origin(); o.Delta && !c.Seen.Has(o.Batch) || !o.Delta && o.Run >= c.Epoch {
			dst = meta.AppendRunRanges(dst)
			continue
		}
		if meta.First < w.From {
			dst = append(dst, TimeRange{meta.First, w.From - 1})
		}
		if meta.Last >= w.To {
			dst = append(dst, TimeRange{w.To, meta.Last})
		}
	}
	return dst
}
