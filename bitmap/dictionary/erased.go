package dictionary

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap/internal/ordinalset"
	"spoor/schema"
	"spoor/store"
	"spoor/store/journal"
)

const erasedVersionKey = "erased"

// This row holds sets of retired ordinals. A column is a generation and a random suffix, so a merged set sorts after its inputs.
func getErasedRow() []byte { return store.NewRowKey("erased") }

// GetErased returns the retired ordinals, which readers exclude and compaction drops. The caller must not modify the set.
func (d *Dictionary) GetErased(ctx context.Context, st *journal.State) (*roaring.Bitmap, error) {
	return d.erased.Get(ctx, st)
}

// ExcludeErased returns set without the retired ordinals. It returns set itself if it has none.
func (d *Dictionary) ExcludeErased(ctx context.Context, st *journal.State, set *roaring.Bitmap) (*roaring.Bitmap, error) {
	erased, err := d.GetErased(ctx, st)
	if err != nil || !set.Intersects(erased) {
		return set, err
	}
	return roaring.AndNot(set, erased), nil
}

// ReadCached is Read for a caller that knows the bound of each entity's latest erasure. Only an erasure changes an assigned entry, so a
// cached entry with that bound is current.
func (d *Dictionary) ReadCached(ctx context.Context, keys []journal.Key, getErasedBefore func(i int) schema.Time) ([]Entry, error) {
	entries := make([]Entry, len(keys))
	var missingIndexes []int
	var missingKeys []journal.Key
	d.cacheMu.RLock()
	for i, key := range keys {
		if c, ok := d.entryCache.Get(key); ok && c.erasedBefore == getErasedBefore(i) {
			entries[i] = Entry{key, c.ordinal, c.erasedBefore}
		} else {
			missingIndexes, missingKeys = append(missingIndexes, i), append(missingKeys, key)
		}
	}
	d.cacheMu.RUnlock()
	if len(missingKeys) == 0 {
		return entries, nil
	}
	stored, err := d.Read(ctx, missingKeys)
	for n, i := range missingIndexes {
		entries[i] = stored[n]
	}
	return entries, err
}

func (d *Dictionary) loadErased(ctx context.Context) (*roaring.Bitmap, error) {
	set, _, err := d.readErased(ctx)
	return set, err
}

func (d *Dictionary) readErased(ctx context.Context) (set *roaring.Bitmap, columns [][]byte, err error) {
	var u ordinalset.Union
	err = d.journal.Store.Read(ctx, store.Control, []store.Range{{Row: getErasedRow()}}, func(_ int, column, value []byte) error {
		columns = append(columns, bytes.Clone(column))
		return u.AddEncoded(value)
	})
	return u.Finish(), columns, err
}

func putErased(b *store.Batch, generation uint32, set *roaring.Bitmap) {
	ordinalset.EachShard(set, func(shard *roaring.Bitmap) {
		column := append(binary.BigEndian.AppendUint32(nil, generation), rand.Text()...)
		b.Put(store.Control, getErasedRow(), column, ordinalset.Append(nil, shard))
	})
}

// RetireEntities excludes each entity's ordinal from all results, deletes its id, and makes ingest drop its events before ErasedBefore. It
// is idempotent, and completes an interrupted call.
func (d *Dictionary) RetireEntities(ctx context.Context, erasures []Entry) error {
	keys := make([]journal.Key, len(erasures))
	for i := range erasures {
		keys[i] = erasures[i].Key
	}
	current, err := d.Read(ctx, keys)
	if err != nil {
		return err
	}
	for pending := slices.Clone(erasures); ; {
		var swaps []store.Swap
		var retired []Ordinal
		pendingCount := 0
		for i, e := range current {
			if e.ErasedBefore < pending[i].ErasedBefore {
				pending[pendingCount], current[pendingCount], pendingCount = pending[i], e, pendingCount+1
				swaps = append(swaps, store.Swap{Row: e.Key[:], Column: getEntryColumn(), Old: e.encode(),
					New: Entry{Ordinal: InvalidOrdinal, ErasedBefore: pending[i].ErasedBefore}.encode()})
				if e.Ordinal != InvalidOrdinal {
					retired = append(retired, e.Ordinal)
				}
			}
		}
		if pendingCount == 0 {
			return nil
		}
		// Update the entry last, since it is the only record of which ordinal to retire.
		if err := d.retireOrdinals(ctx, retired); err != nil {
			return err
		}
		if err := d.journal.Store.Swap(ctx, store.Dictionary, swaps, store.Durable); err != nil {
			return err
		}
		pending, current = pending[:pendingCount], current[:pendingCount]
		for i := range swaps {
			current[i].decode(swaps[i].Current)
		}
	}
}

func (d *Dictionary) retireOrdinals(ctx context.Context, ordinals []Ordinal) error {
	if len(ordinals) == 0 {
		return nil
	}
	var b store.Batch
	putErased(&b, 0, roaring.BitmapOf(ordinals...))
	if err := d.journal.Store.Apply(ctx, &b); err != nil {
		return err
	}
	if err := d.journal.Invalidate(ctx, erasedVersionKey); err != nil {
		return err
	}
	return d.deleteIDs(ctx, ordinals, store.Durable)
}

// CompactErased merges the sets of retired ordinals, of which each erasure adds one.
func (d *Dictionary) CompactErased(ctx context.Context, runNumber uint32) error {
	set, columns, err := d.readErased(ctx)
	if err != nil || len(columns) < 2 {
		return err
	}
	var b store.Batch
	putErased(&b, runNumber+1, set)
	b.AddBarrier()
	for _, column := range columns {
		if binary.BigEndian.Uint32(column) <= runNumber {
			b.Delete(store.Control, getErasedRow(), column)
		}
	}
	return d.journal.Store.Apply(ctx, &b)
}
