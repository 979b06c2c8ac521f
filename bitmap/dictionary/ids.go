package dictionary

import (
	"context"
	"encoding/binary"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/store"
	"spoor/store/journal"
)

const (
	// A lookup of this many ordinals is not cached, since it would evict frequently read ids.
	maxCachedLookupSize = 1 << 14
	// Ingest blocks on cacheMu while this many ids are inserted.
	cacheBatchSize = 1 << 10
)

// A row has the ids of 256 consecutive ordinals.
func encodeIDRow(o Ordinal) []byte {
	return store.NewRowKey(string(binary.BigEndian.AppendUint32(nil, o)[:3]))
}
func encodeIDColumn(o Ordinal) []byte { return []byte{1, byte(o)} }

// ReadIDs returns the id of each ordinal, or "" if it has none. A cached id can outlive its erasure, so exclude erased ordinals. Pass
// ordinals in ascending order, so that adjacent ones share a read.
func (d *Dictionary) ReadIDs(ctx context.Context, ordinals []Ordinal) ([]string, error) {
	ids, caching := make([]string, len(ordinals)), len(ordinals) < maxCachedLookupSize
	ranges, bounds := d.fillFromCache(ordinals, ids, caching)
	if len(ranges) == 0 {
		return ids, nil
	}
	var readOrdinals []Ordinal
	var readIDs []string
	err := d.journal.Store.Read(ctx, store.Dictionary, ranges, func(n int, column, value []byte) error {
		index, end := &bounds[n][0], bounds[n][1]
		o, id := ordinals[end-1]&^0xff|Ordinal(column[1]), string(value)
		for ; *index < end && ordinals[*index] <= o; *index++ {
			if ordinals[*index] == o {
				ids[*index] = id
			}
		}
		if caching {
			readOrdinals, readIDs = append(readOrdinals, o), append(readIDs, id)
		}
		if len(readOrdinals) == cacheBatchSize {
			d.cacheIDs(readOrdinals, readIDs)
			readOrdinals, readIDs = readOrdinals[:0], readIDs[:0]
		}
		return nil
	})
	d.cacheIDs(readOrdinals, readIDs)
	return ids, err
}

// fillFromCache copies the cached ids, and returns the ranges to read for the misses, each with its bounds in ordinals. A row that fits the
// cache is read whole, since that costs little more than the seek.
func (d *Dictionary) fillFromCache(ordinals []Ordinal, ids []string, caching bool) (ranges []store.Range, bounds [][2]int) {
	d.cacheMu.RLock()
	defer d.cacheMu.RUnlock()
	var previous Ordinal
	for i, o := range ordinals {
		if ids[i], _ = d.idCache.Get(o + 1); ids[i] != "" {
			continue
		}
		first, last, maxGap := o, o, Ordinal(16)
		if caching && !d.hasLongIDs && uint64(o|0xff) < uint64(d.idCache.Capacity()) {
			first, last, maxGap = o&^0xff, o|0xff, 256
		}
		to := append(encodeIDColumn(last), 0)
		if n := len(ranges) - 1; n >= 0 && o>>8 == previous>>8 && o-previous < maxGap {
			ranges[n].To, bounds[n][1] = to, i+1
		} else {
			ranges, bounds = append(ranges, store.Range{Row: encodeIDRow(o), From: encodeIDColumn(first), To: to}), append(bounds, [2]int{i, i + 1})
		}
		previous = o
	}
	return ranges, bounds
}

func (d *Dictionary) cacheIDs(ordinals []Ordinal, ids []string) {
	const maxIDBytes = 64 // maxIDBytes bounds the memory of the cached strings
	d.cacheMu.Lock()
	defer d.cacheMu.Unlock()
	for i, o := range ordinals {
		if len(ids[i]) <= maxIDBytes {
			d.idCache.Put(o+1, ids[i])
		} else {
			d.hasLongIDs = true
		}
	}
}

// EachID visits the members that have ids, in batches.
func (d *Dictionary) EachID(ctx context.Context, members *roaring.Bitmap, visit func(ordinals []Ordinal, ids []string) error) error {
	buffer := make([]Ordinal, maxCachedLookupSize)
	for it := members.ManyIterator(); ; {
		ordinals := buffer[:it.NextMany(buffer)]
		if len(ordinals) == 0 {
			return nil
		}
		ids, err := d.ReadIDs(ctx, ordinals)
		if err != nil {
			return err
		}
		count := 0
		for i, id := range ids {
			if id != "" {
				ordinals[count], ids[count], count = ordinals[i], id, count+1
			}
		}
		if err := visit(ordinals[:count], ids[:count]); err != nil {
			return err
		}
	}
}

// deleteIDs deletes the ids of unassigned or retired ordinals.
func (d *Dictionary) deleteIDs(ctx context.Context, ordinals []Ordinal, durability store.Durability) error {
	if len(ordinals) == 0 {
		return nil
	}
	b := store.Batch{Durability: durability}
	for _, o := range ordinals {
		b.Delete(store.Dictionary, encodeIDRow(o), encodeIDColumn(o))
	}
	defer d.cacheIDs(ordinals, make([]string, len(ordinals)))
	return d.journal.Store.Apply(ctx, &b)
}

// DeleteOrphanIDs deletes erased entities' ids from ordinals that are not assigned to them.
func (d *Dictionary) DeleteOrphanIDs(ctx context.Context, st *journal.State, idsByOrdinal map[Ordinal]string) error {
	for o, id := range idsByOrdinal {
		entries, err := d.Read(ctx, []journal.Key{st.ComputeKey(id)})
		if err != nil {
			return err
		}
		e := entries[0]
		if e.Ordinal == InvalidOrdinal {
			// A concurrent allocation may be assigning o. Changing the entry makes its compare-and-set fail.
			e.ErasedBefore++
			swaps := []store.Swap{{Row: e.Key[:], Column: getEntryColumn(), Old: entries[0].encode(), New: e.encode()}}
			if err := d.journal.Store.Swap(ctx, store.Dictionary, swaps, store.Durable); err != nil {
				return err
			}
			e.decode(swaps[0].Current)
		}
		if e.Ordinal != o {
			if err := d.deleteIDs(ctx, []Ordinal{o}, store.Durable); err != nil {
				return err
			}
		}
	}
	return nil
}

// EachCell visits the dictionary's cells, for a backup. It scans ids after entries, so that a concurrently created entry has its id.
func (d *Dictionary) EachCell(ctx context.Context, visit func(store.Cell) error) error {
	for _, entries := range [...]bool{true, false} {
		err := d.journal.Store.Scan(ctx, store.Dictionary, store.NewFullSplit(), func(c store.Cell) error {
			if (string(c.Column) == string(getEntryColumn())) != entries {
				return nil
			}
			return visit(c)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
