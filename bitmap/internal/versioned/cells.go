package versioned

import (
	"context"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap/dictionary"
	"spoor/bitmap/internal/ordinalset"
	"spoor/store"
	"spoor/store/block"
)

// SetShardBits is the number of low bits of ordinals that one cell of a set covers, so that a lookup of one entity reads at most 32 KB.
const SetShardBits = 18

// ListSetShards returns the non-empty shards of set.
func ListSetShards(set *roaring.Bitmap) (shards []uint16) {
	for it := set.Iterator(); it.HasNext(); {
		shard := it.PeekNext() >> SetShardBits
		if shards = append(shards, uint16(shard)); shard == dictionary.InvalidOrdinal>>SetShardBits {
			break
		}
		it.AdvanceIfNeeded((shard + 1) << SetShardBits)
	}
	return shards
}

// ParseSet decodes one cell of a set.
func ParseSet(stored []byte) (*roaring.Bitmap, error) {
	var u ordinalset.Union
	err := u.AddEncoded(stored)
	return u.Finish(), err
}

// ReadSet reads the set that CellWriter.AddSet wrote for v, without the cache.
func (s *Store) ReadSet(ctx context.Context, v *Version) (*roaring.Bitmap, error) {
	if len(v.Shards) == 0 {
		return roaring.New(), nil
	}
	sets, ranges := make([]*roaring.Bitmap, len(v.Shards)), make([]store.Range, len(v.Shards))
	for i, row := range v.encodeRows() {
		ranges[i] = store.NewColumnRange(row, EncodeColumn())
	}
	err := s.Journal.Store.Read(ctx, store.Bitmaps, ranges, func(i int, _, stored []byte) (err error) {
		sets[i], err = ParseSet(stored)
		return err
	})
	if err == nil && slices.Contains(sets, nil) {
		err = block.ErrMoved
	}
	if err != nil {
		return nil, err
	}
	return roaring.FastOr(sets...), nil
}

// CellLocation identifies an immutable cell.
type CellLocation interface {
	// GetCacheKey returns a key whose From is negative, so that it cannot collide with the days of a bitmap.
	GetCacheKey() ordinalset.CacheKey
	GetRange() store.Range
}

// ReadCells returns the decoded cell at each of locations, from the cache where possible. parse also returns the size in memory. A missing
// cell is block.ErrMoved.
func ReadCells[L CellLocation, T any](ctx context.Context, s *Store, locations []L, parse func(stored []byte) (T, int, error)) ([]T, error) {
	cells := make([]T, len(locations))
	var missing []int
	var ranges []store.Range
	for i, location := range locations {
		if cached, ok := s.Cache.GetIfPresent(location.GetCacheKey()); ok {
			cells[i] = cached.Decoded.(T)
		} else {
			missing, ranges = append(missing, i), append(ranges, location.GetRange())
		}
	}
	if len(missing) == 0 {
		return cells, nil
	}
	foundCount := 0
	err := s.Journal.Store.Read(ctx, store.Bitmaps, ranges, func(n int, _, stored []byte) error {
		cell, size, err := parse(stored)
		if err == nil {
			cells[missing[n]], foundCount = cell, foundCount+1
			s.Cache.Set(locations[missing[n]].GetCacheKey(), &ordinalset.CacheEntry{Decoded: cell, DecodedBytes: size})
		}
		return err
	})
	if err == nil && foundCount < len(missing) {
		err = block.ErrMoved
	}
	return cells, err
}

// CellWriter batches the cells of pending versions, and writes large batches by the bulk path.
type CellWriter struct {
	store store.Store
	batch store.Batch
}

// NewCellWriter returns a writer, which is not safe for concurrent use.
func (s *Store) NewCellWriter() *CellWriter { return &CellWriter{store: s.Journal.Store} }

// AddSet adds a cell for each of v's shards of set.
func (w *CellWriter) AddSet(ctx context.Context, v *Version, set *roaring.Bitmap) error {
	for _, shard := range v.Shards {
		shardRange := roaring.New()
		shardRange.AddRange(uint64(shard)<<SetShardBits, uint64(shard+1)<<SetShardBits)
		if err := w.PutCell(ctx, v.EncodeRow(shard), EncodeColumn(), ordinalset.Append(nil, roaring.And(shardRange, set))); err != nil {
			return err
		}
	}
	return nil
}

// PutCell adds a cell, whose slices it retains.
func (w *CellWriter) PutCell(ctx context.Context, row, column, value []byte) error {
	const maxBatchBytes = 64 << 20
	if w.batch.Put(store.Bitmaps, row, column, value); w.batch.Bytes() > maxBatchBytes {
		return w.Flush(ctx)
	}
	return nil
}

// Flush writes the added cells.
func (w *CellWriter) Flush(ctx context.Context) error {
	const minBulkLoadBytes = 256 << 10 // every bulk load creates a file
	defer w.batch.Reset()
	if w.batch.Bytes() < minBulkLoadBytes {
		return w.store.Apply(ctx, &w.batch)
	}
	return w.batch.LoadAll(ctx, w.store)
}
