package feature

import (
	"bytes"
	"slices"
	"strings"

	"spoor/internal/grow"
	"spoor/schema"
	"spoor/store/journal"
)

// Batch is (entity, time) rows. A row has no pointers, so the garbage collector does not scan it. The zero value is empty.
type Batch struct {
	times []schema.Time
	// entityIndexes has each row's index in ids.
	entityIndexes []int32
	ids           []string
	indexByID     map[string]int32
	idBytes       int
}

// AddRow appends a row for a normalised id, which it copies. A row at time 0 has null features.
func (b *Batch) AddRow(id string, t schema.Time) {
	index, exists := b.indexByID[id]
	if !exists {
		if b.indexByID == nil {
			b.indexByID = map[string]int32{}
		}
		id, index = strings.Clone(id), int32(len(b.ids))
		b.indexByID[id], b.ids, b.idBytes = index, append(b.ids, id), b.idBytes+len(id)
	}
	b.times, b.entityIndexes = append(grow.Double(b.times, 1), t), append(grow.Double(b.entityIndexes, 1), index)
}

// Reset removes all rows, and retains the memory.
func (b *Batch) Reset() {
	clear(b.indexByID)
	clear(b.ids)
	b.times, b.entityIndexes, b.ids, b.idBytes = b.times[:0], b.entityIndexes[:0], b.ids[:0], 0
}

// GetTimes returns the time of each row. The result is valid until Reset.
func (b *Batch) GetTimes() []schema.Time { return b.times }

// EstimateBytes returns the memory of b and of computing featureCount features for it, without text results.
func (b *Batch) EstimateBytes(featureCount int) int {
	const rowBytes, resultBytes, entityBytes = 16, 9, 112
	return len(b.times)*(rowBytes+resultBytes*featureCount) + len(b.ids)*entityBytes + b.idBytes
}

// entityRows is an entity and its range in rowGroups.rowIndexes.
type entityRows struct {
	key                 journal.Key
	idIndex, start, end int32
}

// rowGroups is row indexes grouped by entity.
type rowGroups struct {
	// entities are in key order, in which neighbours share the store's blocks and regions.
	entities   []entityRows
	rowIndexes []int32
}

// groupRows groups the rows in [from, to) whose time is not 0. The row at from gets index 0.
func (b *Batch) groupRows(st *journal.State, from, to int) rowGroups {
	times, entityIndexes, offsets := b.times[from:to], b.entityIndexes[from:to], make([]int32, len(b.ids))
	for i, index := range entityIndexes {
		if times[i] != 0 {
			offsets[index]++
		}
	}
	g := rowGroups{make([]entityRows, 0, min(len(b.ids), len(times))), make([]int32, len(times))}
	start := int32(0)
	for i, count := range offsets {
		if count > 0 {
			g.entities = append(g.entities, entityRows{st.ComputeKey(b.ids[i]), int32(i), start, start + count})
			offsets[i], start = start, start+count
		}
	}
	for i, index := range entityIndexes {
		if times[i] != 0 {
			g.rowIndexes[offsets[index]] = int32(i)
			offsets[index]++
		}
	}
	slices.SortFunc(g.entities, func(a, b entityRows) int { return bytes.Compare(a.key[:], b.key[:]) })
	return g
}
