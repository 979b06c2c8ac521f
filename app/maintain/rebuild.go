package maintain

import (
	"context"
	"fmt"
	"slices"

	"spoor/bitmap"
	"spoor/bitmap/dictionary"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
	"spoor/store/journal"
)

// Rebuild specifies the postings and bitmaps that a run regenerates from the events.
type Rebuild struct {
	Days       bitmap.Days `json:"days"`
	Dimensions []string    `json:"dimensions,omitempty"` // the dimensions to rebuild, or empty for all
}

func (r *Rebuild) equal(other *Rebuild) bool {
	return r != nil && r.Days == other.Days && slices.Equal(r.Dimensions, other.Dimensions)
}

func (r *Rebuild) hasDimension(dimension string) bool {
	return len(r.Dimensions) == 0 || slices.Contains(r.Dimensions, dimension)
}

func (r *Rebuild) getReplacedDays(dimension string) bitmap.Days {
	if r.hasDimension(dimension) {
		return r.Days
	}
	return bitmap.Days{}
}

// Shard identifies one of Count shards by its 1-based Number.
type Shard struct{ Number, Count int }

// UnmarshalText parses a shard such as 3/16.
func (s *Shard) UnmarshalText(text []byte) error {
	_, err := fmt.Sscanf(string(text), "%d/%d", &s.Number, &s.Count)
	if err != nil || s.Number < 1 || s.Number > s.Count || s.Count > journal.MaxBuckets || fmt.Sprintf("%d/%d", s.Number, s.Count) != string(text) {
		return fmt.Errorf("invalid shard %q: expected NUMBER/COUNT such as 3/16, counted from 1", text)
	}
	return nil
}

// MarshalText is the inverse of UnmarshalText.
func (s Shard) MarshalText() ([]byte, error) {
	return fmt.Appendf(nil, "%d/%d", s.Number, s.Count), nil
}

// Split returns s as a table split. A nil s is the whole table.
func (s *Shard) Split() store.Split {
	if s == nil {
		return store.NewFullSplit()
	}
	return store.Split{Index: s.Number - 1, Count: s.Count}
}

func (s *Shard) containsTaskShard(shard int) bool { return shard%s.Split().Count == s.Split().Index }

// scanEntities scans a split of the events, and visits each entity with its dictionary entry.
func (m *Maintainer) scanEntities(ctx context.Context, split store.Split, visit func(*block.Manifest, dictionary.Entry) error) error {
	const batchSize, maxBytes = 512, 16 << 20
	var manifests []block.Manifest
	var keys []journal.Key
	var arena block.Arena
	size := 0
	flush := func() error {
		entries, err := m.Index.Dictionary.Read(ctx, keys)
		for i := 0; i < len(manifests) && err == nil; i++ {
			manifests[i].ErasedBefore = max(manifests[i].ErasedBefore, entries[i].ErasedBefore)
			err = visit(&manifests[i], entries[i])
		}
		manifests, keys, size = manifests[:0], keys[:0], 0
		arena.Reset()
		return err
	}
	err := block.ScanManifests(ctx, m.Journal.Store, store.Events, split, func(h *block.Manifest) error {
		manifests, keys = append(manifests, h.Clone(&arena)), append(keys, journal.Key(h.Row))
		for i := range h.Blocks {
			size += len(h.Blocks[i].Body)
		}
		if len(manifests) < batchSize && size < maxBytes {
			return nil
		}
		return flush()
	})
	if err != nil {
		return err
	}
	return flush()
}

// deriveIndexEntries scans the shard's compacted events, and bulk-loads their postings and bitmaps into the index log.
func (t *task) deriveIndexEntries(ctx context.Context) error {
	const loadBytes = 48 << 20
	indexer := bitmap.NewIndexer(t.st.Settings, t.run.Rebuild.hasDimension)
	var delta bitmap.Delta
	var sorter bitmap.Partitioner
	var reader block.EntityReader
	sequence, unflushed := t.getFirstSequence(), 0
	load := func() error {
		var b store.Batch
		indexer.Flush(&delta)
		sequence++
		// Sources below the shard count are used by event compaction's corrections.
		sorter.Put(&b, t.st.Settings, journal.NewCorrectionBatch(t.run.Number, sequence), t.st.ShardCount()+t.shard, &delta)
		delta.Reset()
		return b.LoadAll(ctx, t.store)
	}
	sel := block.Selection{Window: t.run.Rebuild.Days.ToWindow(t.st.Schema)}
	err := t.scanEntities(ctx, store.Split{Index: t.shard, Count: t.st.ShardCount()}, func(h *block.Manifest, entry dictionary.Entry) error {
		if entry.Ordinal == dictionary.InvalidOrdinal {
			return nil
		}
		return reader.ReadEvents(ctx, t.store, h.Filter(block.Origin.IsCompacted), sel, func(r *block.MergedBatch) error {
			t.st.Schema.ForEachDay(r.Events, func(day schema.Day, events []*schema.Event) { indexer.Add(&delta, entry.Ordinal, day, events) })
			t.result.Rebuilt += int64(len(r.Events))
			if unflushed += len(r.Events); unflushed > 1<<17 {
				indexer.Flush(&delta)
				unflushed = 0
			}
			if delta.Bytes() < loadBytes {
				return nil
			}
			return load()
		})
	})
	if err != nil {
		return err
	}
	return load()
}

// removeStaleKeys deletes the old postings and bitmaps of keys that no longer occur in any event.
func (t *task) removeStaleKeys(ctx context.Context) error {
	f, err := t.newIndexCompactor(ctx)
	if err != nil {
		return err
	}
	for table, family := range map[store.Table]journal.Family{store.Postings: journal.Postings, store.Bitmaps: journal.Bitmaps} {
		var keys []bitmap.Key
		err := block.ScanManifests(ctx, t.store, table, store.Split{Index: t.shard, Count: t.st.ShardCount()}, func(h *block.Manifest) (err error) {
			if f.HasInvalidatedBlocks(h) {
				keys = append(keys, bitmap.ParseRowKey(h.Row))
			}
			if len(keys) == 1<<14 {
				keys, err = nil, f.Recompact(ctx, family, keys)
			}
			return err
		})
		if err == nil {
			err = f.Recompact(ctx, family, keys)
		}
		if err != nil {
			return err
		}
	}
	return f.Flush(ctx)
}
