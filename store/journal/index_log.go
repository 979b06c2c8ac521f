package journal

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"spoor/store"
)

// Family is a set of index log rows. Columns start with the batch name, so a read seeks past the tombstones of earlier epochs.
type Family byte

// The Family values. Their letters are part of the stored format.
const (
	DirtyEntities     Family = 't' // one row per shard, with the entities that each batch wrote
	Postings          Family = 'l' // one row per bucket
	Bitmaps           Family = 'b' // one row per bucket
	ReprocessRequests Family = 'r' // one row per shard, with the entities that a maintenance run must reprocess
	Observations      Family = 'o' // one row per station shard, with the input of a run's learn phase
	SelectedEntities  Family = 's' // one row per shard, with the dirty entities that a deferring run compacts
	DeferredEntities  Family = 'd' // one row per shard, with the entities whose compaction each run began to defer
	DeferredRuns      Family = 'e' // one row, of DeferredRun records
)

// Row returns one of the family's rows.
func (f Family) Row(n int) []byte {
	return store.NewRowKey(string([]byte{byte(f), byte(n >> 8), byte(n)}))
}

// GetEpochRange returns the range of row n's cells from epochs first to last, inclusive.
func (f Family) GetEpochRange(n int, first, last uint32) store.Range {
	r := store.Range{Row: f.Row(n), From: binary.BigEndian.AppendUint32(nil, first)}
	if last < math.MaxUint32 {
		r.To = binary.BigEndian.AppendUint32(nil, last+1)
	}
	return r
}

// AppendUncompacted appends the range of row n's uncompacted epochs, unless st.Progress is empty.
func (st *State) AppendUncompacted(dst []store.Range, f Family, n int) []store.Range {
	if len(st.Progress) == 0 {
		return dst
	}
	return append(dst, f.GetEpochRange(n, st.Compacted+1, math.MaxUint32))
}

// AppendSince appends the ranges of row n's batches that are in p and not in seen.
func (p Progress) AppendSince(dst []store.Range, f Family, n int, seen Progress) []store.Range {
	row := f.Row(n)
	for writer, last := range p {
		if last > seen[writer] {
			dst = append(dst, store.Range{Row: row, From: Batch{writer, seen[writer] + 1}.Append(nil), To: Batch{writer, last + 1}.Append(nil)})
		}
	}
	return dst
}

// MaxPartBytes is the approximate size limit of an index log cell.
const MaxPartBytes = 96 << 10

// EncodeColumn returns the index log column of one part written by source, such as a maintenance shard. Columns sort by part.
func (b Batch) EncodeColumn(source, part int) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint16(b.Append(make([]byte, 0, batchBytes+6)), uint16(source)), uint32(part))
}

// ShardCount returns the number of tasks in each maintenance phase.
func (s *Settings) ShardCount() int { return max(s.Buckets/64, 8) }

// GetShard returns k's shard, which equals its split on a store with sorted rows.
func (s *Settings) GetShard(k Key) int {
	return int(binary.BigEndian.Uint16(k[:])) * s.ShardCount() >> 16
}

// Flags describe a batch for maintenance.
type Flags byte

const (
	// OutdatedSchema means that the batch's postings and bitmaps were built under an earlier schema.
	OutdatedSchema Flags = 1 << iota
	// HasStations means that some of the batch's events have access points or cell towers.
	HasStations
	// NoLibraryWork means that the batch has no event of these entities that teaches a station, or is waiting for one.
	NoLibraryWork
)

// PutEntityKeys lists keys under name, in the rows of a family that has one for each shard.
func (s *Settings) PutEntityKeys(b *store.Batch, family Family, name Batch, keys []Key, flags Flags) {
	lists := make([][]byte, s.ShardCount())
	for _, k := range keys {
		list := &lists[s.GetShard(k)]
		if *list == nil {
			*list = make([]byte, 0, len(k)*(2*len(keys)/len(lists)+1))
		}
		*list = append(*list, k[:]...)
	}
	for shard, list := range lists {
		part := 0
		for chunk := range slices.Chunk(list, MaxPartBytes) {
			b.Put(store.IndexLog, family.Row(shard), append(name.EncodeColumn(0, part), byte(flags)), chunk)
			part++
		}
	}
}

// ReadEntityKeys visits the records of PutEntityKeys in ranges.
func (j *Journal) ReadEntityKeys(ctx context.Context, ranges []store.Range, visit func(b Batch, k Key, flags Flags)) error {
	return j.Store.Read(ctx, store.IndexLog, ranges, func(_ int, column, value []byte) error {
		if len(value)%len(Key{}) != 0 {
			return fmt.Errorf("%w: entity key list length is not a multiple of the key size", store.ErrCorrupt)
		}
		batch, flags := ParseBatch(column), Flags(column[len(column)-1])
		for key := range slices.Chunk(value, len(Key{})) {
			visit(batch, Key(key), flags)
		}
		return nil
	})
}

// ParseSource returns the source argument of EncodeColumn.
func ParseSource(column []byte) int { return int(binary.BigEndian.Uint16(column[batchBytes:])) }

// DeleteCells deletes the cells in ranges of t whose columns filter accepts, or all of them if filter is nil.
func DeleteCells(ctx context.Context, s store.Store, t store.Table, ranges []store.Range, filter func(column []byte) bool) error {
	const batchSize = 50_000
	var b store.Batch
	err := s.Read(ctx, t, ranges, func(i int, column, _ []byte) error {
		if filter == nil || filter(column) {
			b.Delete(t, ranges[i].Row, bytes.Clone(column))
		}
		if len(b.Mutations()) < batchSize {
			return nil
		}
		defer b.Reset()
		return s.Apply(ctx, &b)
	})
	if err != nil || len(b.Mutations()) == 0 {
		return err
	}
	return s.Apply(ctx, &b)
}

// DeleteProgress deletes the progress of epochs first to last.
func DeleteProgress(ctx context.Context, s store.Store, first, last uint32) error {
	progress := getProgressRange(first)
	progress.To = getProgressRange(last + 1).From
	return DeleteCells(ctx, s, store.Control, []store.Range{progress}, nil)
}
