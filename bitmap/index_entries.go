package bitmap

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"spoor/bitmap/dictionary"
	"spoor/bitmap/posting"
	"spoor/internal/wire"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
	"spoor/store/journal"
)

// IndexEntry is one posting or one bit, for verifying the index against the events. Key is valid until the callback returns.
type IndexEntry struct {
	Key     Key
	Ordinal dictionary.Ordinal
	Time    schema.Time // a posting's event time or, for a bit, the start of its day in UTC
	Count   uint32      // a posting's event count, or 0 for a bit
}

// Describe formats the entry for a message, with entity as its entity's id.
func (e IndexEntry) Describe(entity string) string {
	if e.Count == 0 {
		return fmt.Sprintf("the bit of %s in %s on %s", entity, e.Key, schema.Day(e.Time/millisecondsPerDay))
	}
	return fmt.Sprintf("the link from %s to %s at %s, with count %d", e.Key, entity, e.Time, e.Count)
}

// EachPosting visits the postings of one entity's events, which must be sorted by time.
func (in *Indexer) EachPosting(o dictionary.Ordinal, events []*schema.Event, visit func(IndexEntry)) {
	in.eachPostingKey(events, func(key []byte, listIndex int) {
		f := IndexEntry{Key: Key(wire.UnsafeString(key)), Ordinal: o}
		for t := range in.postingTimes.iterate(listIndex) {
			if f.Count > 0 && t != f.Time {
				visit(f)
				f.Count = 0
			}
			f.Time, f.Count = t, f.Count+1
		}
		visit(f)
	})
}

// ToIndexEntry returns the entry of ordinal o in bitmap b.
func (b Bit) ToIndexEntry(o dictionary.Ordinal) IndexEntry {
	return IndexEntry{Key: b.Key, Ordinal: o, Time: toBlockTime(b.Day)}
}

// ParseRowKey returns the Key whose blocks are stored in row.
func ParseRowKey(row []byte) Key { return Key(store.GetRowName(row)) }

func visitPostings(k Key, postings []posting.Posting, visit func(IndexEntry)) {
	for _, v := range postings {
		visit(IndexEntry{k, v.Ordinal, v.Time, v.Count})
	}
}

func visitBits(k Key, days dailyUnions, visit func(IndexEntry)) {
	for day, u := range days {
		u.Finish().Iterate(func(o dictionary.Ordinal) bool {
			visit(Bit{k, day}.ToIndexEntry(o))
			return true
		})
	}
}

func visitMergedPostings(ctx context.Context, s store.Store, m *posting.Reader, h *block.Manifest, added []posting.Posting, visit func(IndexEntry)) error {
	return m.EachOverlapGroup(ctx, s, h, added, schema.UnboundedWindow(), func(postings []posting.Posting) error {
		visitPostings(ParseRowKey(h.Row), postings, visit)
		return nil
	})
}

// scanSortedRunEntries calls retract for the blocks of each key that is in a sorted run, and visit for the two merged.
func scanSortedRunEntries(ctx context.Context, s store.Store, bucket int, visit, retract func(IndexEntry)) error {
	var m posting.Reader
	return posting.ReadSortedRuns(ctx, s, encodePartitionRows(listPartitions(bucket)...), nil, func(_ int, row posting.SortedRunRow) error {
		postingsByKey := map[Key][]posting.Posting{}
		for _, run := range row.Live {
			err := run.EachEntry(func(key, payload []byte) (err error) {
				postingsByKey[Key(key)], err = run.AppendPostings(postingsByKey[Key(key)], payload, schema.UnboundedWindow())
				return err
			})
			if err != nil {
				return err
			}
		}
		keys := slices.Collect(maps.Keys(postingsByKey))
		manifests, err := block.ReadManifests(ctx, s, store.Postings, encodeRows(keys), schema.UnboundedWindow(), new(block.Arena))
		for i := 0; i < len(manifests) && err == nil; i++ {
			if err = visitMergedPostings(ctx, s, &m, &manifests[i], nil, retract); err == nil {
				err = visitMergedPostings(ctx, s, &m, &manifests[i], postingsByKey[keys[i]], visit)
			}
		}
		return err
	})
}

// ScanCompactedEntries calls visit once more than retract for each compacted posting and bit, and equally often for any other entry. It
// must not run concurrently with a compaction.
func ScanCompactedEntries(ctx context.Context, s store.Store, settings *journal.Settings, visit, retract func(IndexEntry)) error {
	var m posting.Reader
	err := block.ScanManifests(ctx, s, store.Postings, store.NewFullSplit(), func(h *block.Manifest) error {
		return visitMergedPostings(ctx, s, &m, h, nil, visit)
	})
	for bucket := 0; bucket < settings.Buckets && settings.HasSortedRuns() && err == nil; bucket++ {
		err = scanSortedRunEntries(ctx, s, bucket, visit, retract)
	}
	if err != nil {
		return err
	}
	return block.ScanManifests(ctx, s, store.Bitmaps, store.NewFullSplit(), func(h *block.Manifest) error {
		k := ParseRowKey(h.Row)
		dimension, _ := k.Split()
		listed, err := store.Get(ctx, s, store.Bitmaps, encodeValueListRow(dimension), encodeValueColumn(k))
		if listed == nil { // a breakdown would skip an unlisted key, so the key counts as missing
			return err
		}
		days := dailyUnions{}
		err = eachStoredSet(ctx, s, h, h.Blocks, AllDays(), func(day schema.Day, stored []byte) error { return days.getOrCreate(day).AddEncoded(stored) })
		visitBits(k, days, visit)
		return err
	})
}

// ScanUncompactedEntries visits each entry of the index log once, from the batches that filter accepts.
func ScanUncompactedEntries(ctx context.Context, s store.Store, st *journal.State, filter func(journal.Batch) bool, visit func(IndexEntry)) error {
	var m posting.Merger
	for bucket := range st.Buckets {
		postingsByKey, bits := map[Key]*[]posting.Posting{}, map[Key]dailyUnions{}
		ranges := st.AppendUncompacted(st.AppendUncompacted(nil, journal.Postings, bucket), journal.Bitmaps, bucket)
		err := s.Read(ctx, store.IndexLog, ranges, func(i int, column, value []byte) error {
			if !filter(journal.ParseBatch(column)) {
				return nil
			}
			return eachLogEntry(value, func(k Key, payload []byte) error {
				r := wire.NewReader(payload)
				number, _ := readEntryHeader(&r)
				if i == 0 {
					if postingsByKey[k] == nil {
						postingsByKey[Key(strings.Clone(string(k)))] = new([]posting.Posting)
					}
					*postingsByKey[k] = posting.AppendLogEntry(*postingsByKey[k], &r, number, 0, schema.UnboundedWindow())
					return nil
				}
				if bits[k] == nil {
					bits[Key(strings.Clone(string(k)))] = dailyUnions{}
				}
				return bits[k].getOrCreate(schema.Day(number)).AddLogEntry(&r)
			})
		})
		if err != nil {
			return err
		}
		for k, postings := range postingsByKey {
			visitPostings(k, m.Merge(*postings), visit)
		}
		for k, days := range bits {
			visitBits(k, days, visit)
		}
	}
	return nil
}
