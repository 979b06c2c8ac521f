package bitmap

import (
	"context"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/maypok86/otter/v2"

	"spoor/bitmap/dictionary"
	"spoor/bitmap/internal/ordinalset"
	"spoor/bitmap/label"
	"spoor/bitmap/trait"
	"spoor/internal/hits"
	"spoor/internal/wire"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
	"spoor/store/journal"
)

// Index reads a store's bitmaps and postings. It is safe for concurrent use.
//
// Late events can change any day, so each cache entry records its journal state and applies later batches on its next use. Batches only set
// bits. So do most compactions, after which an entry adds the blocks that they wrote. One that clears a bit invalidates its dimension.
type Index struct {
	Dictionary *dictionary.Dictionary
	Labels     *label.Store
	Traits     *trait.Store
	// Hits counts the lookups in the bitmap cache.
	Hits hits.Counter

	journal              *journal.Journal
	sets                 *ordinalset.Cache
	forwardIndexes       *otter.Cache[forwardIndexKey, *forwardIndex]
	maxForwardIndexBytes int
	revisions            revisionCache
	eventKeys            eventKeyCache
}

type forwardIndexKey struct {
	name string
	Days
}

// NewIndex returns an index whose caches, including the dictionary's, use about cacheBytes.
func NewIndex(j *journal.Journal, cacheBytes int) *Index {
	const overhead, unit = 256, 16 // cache weights are 32 bits, so they count units of 16 bytes
	bytesPerCache := cacheBytes / 3
	x := &Index{
		Dictionary:           dictionary.New(j, bytesPerCache),
		journal:              j,
		maxForwardIndexBytes: bytesPerCache / 2,
		eventKeys:            eventKeyCache{maxBytes: bytesPerCache / 2},
		sets:                 ordinalset.NewCache(bytesPerCache),
		forwardIndexes: otter.Must(&otter.Options[forwardIndexKey, *forwardIndex]{MaximumWeight: uint64(bytesPerCache / unit), Weigher: func(_ forwardIndexKey, t *forwardIndex) uint32 {
			return uint32((overhead + t.bytes.Load()) / unit)
		}}),
	}
	readActive := func(ctx context.Context, st *journal.State) (*roaring.Bitmap, error) {
		return x.ReadUnion(ctx, st, activeKey, AllDays())
	}
	x.Labels, x.Traits = label.NewStore(j, x.Dictionary, x.sets, readActive), trait.NewStore(j, x.Dictionary, x.sets, readActive)
	return x
}

// readStoredUnion returns the union of k's bitmaps over days, stale bits included.
// The caller must not change the set.
func (in *Index) readStoredUnion(ctx context.Context, st *journal.State, k Key, days Days) (*roaring.Bitmap, error) {
	name := ordinalset.CacheKey{Name: string(k), From: days.From, To: days.To}
	cached, ok := in.sets.GetIfPresent(name)
	dimension, _ := k.Split()
	ok = ok && (cached.Cursor.Epoch > st.Compacted || cached.Cursor.HasOnlySetBits(st, dimension))
	in.Hits.AddLookup(ok)
	if ok && cached.Cursor.IsCurrent(st) {
		return cached.Set, nil
	}
	var u ordinalset.Union
	selectAll := func(schema.Day) *ordinalset.Union { return &u }
	var err error
	if ok && cached.Cursor.CanAdvanceTo(st) {
		ranges := cached.Cursor.AppendUnread(nil, st, journal.Bitmaps, k.getBitmapBucket(st.Settings))
		err = in.readLogEntries(ctx, ranges, days, filterByKey(k, selectAll))
		if u.Add(cached.Set); err == nil {
			err = in.rereadIfCompacted(ctx, st, func() error { return in.readCompacted(ctx, k, days, st.Compacted+1, selectAll) })
		}
	} else if ok {
		u.Add(cached.Set)
		err = in.readBitmaps(ctx, st, k, days, cached.Cursor.Epoch, selectAll)
	} else {
		err = in.readBitmaps(ctx, st, k, days, 0, selectAll)
	}
	if err != nil {
		return nil, err
	}
	set := u.Finish()
	in.sets.Set(name, &ordinalset.CacheEntry{Set: set, Cursor: st.Cursor()})
	return set, nil
}

// rereadIfCompacted follows a read of only the index log. It calls readCompacted if a compaction has finished since st, because that may
// have deleted log entries before they were read.
func (in *Index) rereadIfCompacted(ctx context.Context, st *journal.State, readCompacted func() error) error {
	current, err := in.journal.Refresh(ctx)
	if err != nil || current.Compacted == st.Compacted {
		return err
	}
	return readCompacted()
}

// ReadCompactedUnion is readStoredUnion without the index log or the cache.
func (in *Index) ReadCompactedUnion(ctx context.Context, k Key, days Days) (*roaring.Bitmap, error) {
	var u ordinalset.Union
	err := in.readCompacted(ctx, k, days, 0, func(schema.Day) *ordinalset.Union { return &u })
	return u.Finish(), err
}

// ReadLiveEntities returns the unerased entities that have events on days. The caller must not modify the set.
func (in *Index) ReadLiveEntities(ctx context.Context, st *journal.State, days Days) (*roaring.Bitmap, error) {
	set, err := in.ReadUnion(ctx, st, activeKey, days)
	if err != nil {
		return nil, err
	}
	return in.Dictionary.ExcludeErased(ctx, st, set)
}

// readBitmaps reads k's index log entries, and then the blocks that firstRun and later maintenance runs wrote.
func (in *Index) readBitmaps(ctx context.Context, st *journal.State, k Key, days Days, firstRun uint32, selectUnion func(schema.Day) *ordinalset.Union) error {
	if err := in.readLogEntries(ctx, st.AppendUncompacted(nil, journal.Bitmaps, k.getBitmapBucket(st.Settings)), days, filterByKey(k, selectUnion)); err != nil {
		return err
	}
	return in.readCompacted(ctx, k, days, firstRun, selectUnion)
}

func filterByKey(requested Key, selectUnion func(schema.Day) *ordinalset.Union) func(Key, schema.Day) *ordinalset.Union {
	return func(k Key, day schema.Day) *ordinalset.Union {
		if k != requested {
			return nil
		}
		return selectUnion(day)
	}
}

// readLogEntries adds the index log entries for days to the union that selectUnion returns, unless that is nil.
func (in *Index) readLogEntries(ctx context.Context, ranges []store.Range, days Days, selectUnion func(Key, schema.Day) *ordinalset.Union) error {
	if len(ranges) == 0 {
		return nil
	}
	return in.journal.Store.Read(ctx, store.IndexLog, ranges, func(_ int, _, value []byte) error {
		return eachLogEntry(value, func(k Key, payload []byte) error {
			r := wire.NewReader(payload)
			if day, correction := readEntryHeader(&r); !correction && days.Contains(schema.Day(day)) {
				if u := selectUnion(k, schema.Day(day)); u != nil {
					return u.AddLogEntry(&r)
				}
			}
			return nil
		})
	})
}

func (in *Index) readCompacted(ctx context.Context, k Key, days Days, firstRun uint32, selectUnion func(schema.Day) *ordinalset.Union) error {
	return in.eachCompactedSet(ctx, []Key{k}, days, firstRun, func(_ int, day schema.Day, stored []byte) error { return selectUnion(day).AddEncoded(stored) })
}

// eachCompactedSet visits the stored sets of each key in order, from the blocks of firstRun and later maintenance runs. A retry may
// visit a set twice.
func (in *Index) eachCompactedSet(ctx context.Context, keys []Key, days Days, firstRun uint32, visit func(i int, day schema.Day, stored []byte) error) error {
	doneCount := 0
	return block.RetryIfMoved(func() error {
		var a block.Arena
		manifests, err := block.ReadManifests(ctx, in.journal.Store, store.Bitmaps, encodeRows(keys[doneCount:]), days.toBlockWindow(), &a)
		for i := 0; i < len(manifests) && err == nil; i++ {
			blocks := slices.DeleteFunc(manifests[i].Blocks, func(meta block.Meta) bool { return meta.Run() < firstRun })
			err = eachStoredSet(ctx, in.journal.Store, &manifests[i], blocks, days, func(day schema.Day, stored []byte) error {
				return visit(doneCount, day, stored)
			})
			if err == nil {
				doneCount++
			}
		}
		return err
	})
}
