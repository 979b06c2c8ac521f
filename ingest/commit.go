package ingest

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"slices"

	"spoor/bitmap"
	"spoor/store"
	"spoor/store/block"
	"spoor/store/journal"
)

// A block with at least overflowEventCount events is an overflow block, stored outside the manifest row.
const overflowEventCount = 256

// committer writes many packed chunks as one batch.
type committer struct {
	writer *journal.Writer
	edit   block.Edit
	sorter bitmap.Partitioner

	runs     []encodedRun
	sortKeys []uint64 // key prefix in the high 32 bits, index in runs in the low 32
	parts    [][]byte
	deltas   []*bitmap.Delta
	columns  []byte
	// The dirty entities with and without events that need the library.
	libraryKeys, otherKeys []journal.Key
}

type encodedRun struct {
	*eventRun
	bytes, fieldStats []byte
}

func (c *committer) commitChunks(ctx context.Context, chunks []*packedChunk, rejects []store.Cell) error {
	c.runs, c.sortKeys, c.deltas = c.runs[:0], c.sortKeys[:0], c.deltas[:0]
	for _, chunk := range chunks {
		c.deltas = append(c.deltas, &chunk.delta)
		for i := range chunk.runs {
			r := &chunk.runs[i]
			c.sortKeys = append(c.sortKeys, binary.BigEndian.Uint64(r.key[:])>>32<<32|uint64(len(c.runs)))
			c.runs = append(c.runs, encodedRun{eventRun: r, bytes: chunk.bytes[r.start:r.end]})
			if r.statsNumber > 0 {
				c.runs[len(c.runs)-1].fieldStats = chunk.fieldStats[r.statsNumber-1]
			}
		}
	}
	c.sortRuns()
	c.listDirtyEntities()

	return c.writer.Commit(ctx, func(b *store.Batch, name journal.Batch, st *journal.State) {
		c.putEvents(name)
		var flags journal.Flags
		for _, chunk := range chunks {
			if flags |= chunk.flags; chunk.settings.SchemaText != st.SchemaText {
				flags |= journal.OutdatedSchema
			}
		}
		st.PutEntityKeys(b, journal.DirtyEntities, name, c.libraryKeys, flags)
		st.PutEntityKeys(b, journal.DirtyEntities, name, c.otherKeys, flags|journal.NoLibraryWork)
		putRejects(b, rejects)
		b.AddBarrier()
		c.edit.AppendPuts(b)
		c.sorter.Put(b, st.Settings, name, 0, c.deltas...)
	})
}

// sortRuns sorts order by key and then time, so that late events do not widen the time range of every block of a hot entity.
func (c *committer) sortRuns() {
	slices.Sort(c.sortKeys)
	compare := func(a, b uint64) int {
		x, y := c.runs[uint32(a)], c.runs[uint32(b)]
		if x.key != y.key {
			return bytes.Compare(x.key[:], y.key[:])
		}
		return cmp.Compare(x.First, y.First)
	}
	for start, end := 0, 1; start < len(c.sortKeys); end++ {
		if end == len(c.sortKeys) || c.sortKeys[end]>>32 != c.sortKeys[start]>>32 {
			slices.SortStableFunc(c.sortKeys[start:end], compare)
			start = end
		}
	}
}

func (c *committer) listDirtyEntities() {
	c.libraryKeys, c.otherKeys = c.libraryKeys[:0], c.otherKeys[:0]
	needsLibrary := false
	for i, order := range c.sortKeys {
		r := c.runs[uint32(order)]
		switch needsLibrary = needsLibrary || r.needsLibrary; {
		case i+1 < len(c.sortKeys) && c.runs[uint32(c.sortKeys[i+1])].key == r.key:
		case needsLibrary:
			c.libraryKeys, needsLibrary = append(c.libraryKeys, r.key), false
		default:
			c.otherKeys = append(c.otherKeys, r.key)
		}
	}
}

// putEvents merges each entity's runs into as few blocks as possible.
func (c *committer) putEvents(name journal.Batch) {
	c.edit.Reset()
	c.columns = c.columns[:0]
	var previousKey journal.Key
	part, batch := 0, name.Append(nil)
	for remaining := c.sortKeys; len(remaining) > 0; part++ {
		first := c.runs[uint32(remaining[0])]
		if first.key != previousKey {
			previousKey, part = first.key, 0
		}
		ref, size := block.Meta{TimeRange: first.TimeRange, Summary: first.fieldStats}, 0
		for c.parts = c.parts[:0]; len(remaining) > 0; remaining = remaining[1:] {
			next := c.runs[uint32(remaining[0])]
			if len(c.parts) > 0 && (next.key != first.key || size+len(next.bytes) > block.MaxInlineBytes || exceedsOverflowSpan(ref, next)) {
				break
			}
			if len(c.parts) > 0 && next.First > ref.Last {
				ref.Summary = block.MergeFieldStats(ref.Summary, next.fieldStats)
			} else if len(c.parts) > 0 { // overlapping runs may have duplicates
				ref.Summary = nil
			}
			ref.TimeRange, ref.Count, size = ref.Union(next.TimeRange), ref.Count+int(next.count), size+len(next.bytes)
			c.parts = append(c.parts, next.bytes)
		}
		start := len(c.columns)
		c.columns = block.AppendDeltaColumn(c.columns, ref.Last, batch, part)
		ref.Column, ref.Overflow = slices.Clip(c.columns[start:]), ref.Count >= overflowEventCount
		c.edit.Put(store.Events, first.key[:], ref, c.parts...)
	}
}

// exceedsOverflowSpan reports whether adding next would make an overflow block span more than a day. Compaction sees only its time range,
// and would rewrite every block in that range.
func exceedsOverflowSpan(ref block.Meta, next encodedRun) bool {
	const day = 24 * 60 * 60 * 1000
	joined := ref.Union(next.TimeRange)
	return ref.Count+int(next.count) >= overflowEventCount && joined.Last-joined.First > day
}
