package bitmap

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap/dictionary"
	"spoor/bitmap/posting"
	"spoor/schema"
	"spoor/store"
	"spoor/store/journal"
)

// revisedDimension has no value. Its bitmaps hold the entities that have an event with a non-zero
// revision on a day. They outlive compaction, because a superseded copy can be sent again at any time.
const revisedDimension = "revised+"

var revisedKey, activeKey = NewKey(revisedDimension), NewKey(ActiveEntitiesDimension)

// dailySets has the non-empty set of each day.
type dailySets = map[schema.Day]*roaring.Bitmap

// revisionSnapshot is immutable.
type revisionSnapshot struct {
	cursor          journal.Cursor
	revisedOrdinals dailySets
	// dirty is the subset of revised with uncompacted events on the day. Only its bits and postings can be superseded.
	dirty dailySets
}

type revisionCache struct {
	snapshot atomic.Pointer[revisionSnapshot]
	loadMu   sync.Mutex
}

// getDirtySets returns the entities whose index entries for a day must be checked against their
// events. The caller must not change the result.
func (in *Index) getDirtySets(ctx context.Context, st *journal.State) (dailySets, error) {
	if len(st.Progress) == 0 {
		return nil, nil
	}
	isCurrent := func(s *revisionSnapshot) bool {
		return s != nil && s.cursor.CanAdvanceTo(st) && s.cursor.IsCurrent(st)
	}
	if cached := in.revisions.snapshot.Load(); isCurrent(cached) {
		return cached.dirty, nil
	}
	in.revisions.loadMu.Lock()
	defer in.revisions.loadMu.Unlock()
	cached := in.revisions.snapshot.Load()
	if isCurrent(cached) {
		return cached.dirty, nil
	}
	next, err := in.loadRevisions(ctx, st, cached)
	if err != nil {
		return nil, err
	}
	if cached == nil || !cached.cursor.IsCurrent(st) {
		in.revisions.snapshot.Store(next)
	}
	return next.dirty, nil
}

// loadRevisions reads only the batches after previous, unless a compaction has ended since.
func (in *Index) loadRevisions(ctx context.Context, st *journal.State, previous *revisionSnapshot) (*revisionSnapshot, error) {
	if previous == nil || !previous.cursor.CanAdvanceTo(st) {
		previous = new(revisionSnapshot)
	}
	revised, err := in.readLogSince(ctx, st, revisedKey, previous.cursor)
	readCompacted := func() error { return in.readCompacted(ctx, revisedKey, AllDays(), 0, revised.getOrCreate) }
	if err == nil && previous.cursor.IsZero() {
		err = readCompacted()
	}
	if err != nil {
		return nil, err
	}
	next := &revisionSnapshot{cursor: st.Cursor(), revisedOrdinals: mergeDailySets(previous.revisedOrdinals, revised.finishSets()), dirty: previous.dirty}
	if len(next.revisedOrdinals) > 0 {
		active, err := in.readLogSince(ctx, st, activeKey, previous.cursor)
		if err != nil {
			return nil, err
		}
		next.dirty = mergeDailySets(previous.dirty, intersectDailySets(active.finishSets(), next.revisedOrdinals))
	}
	return next, in.rereadIfCompacted(ctx, st, func() error {
		// The log entries may be deleted while bitmaps that are cached for st still have superseded bits.
		err := readCompacted()
		next.revisedOrdinals = mergeDailySets(next.revisedOrdinals, revised.finishSets())
		next.dirty = next.revisedOrdinals
		return err
	})
}

// HasCompactedRevisions reports whether any compacted event has a revision.
func (in *Index) HasCompactedRevisions(ctx context.Context) (bool, error) {
	listed, err := store.Get(ctx, in.journal.Store, store.Bitmaps, encodeValueListRow(revisedDimension), encodeValueColumn(revisedKey))
	return listed != nil, err
}

// readLogSince reads the uncompacted bits of k that are past since.
func (in *Index) readLogSince(ctx context.Context, st *journal.State, k Key, since journal.Cursor) (dailyUnions, error) {
	unions, ranges := dailyUnions{}, since.AppendUnread(nil, st, journal.Bitmaps, k.getBitmapBucket(st.Settings))
	return unions, in.readLogEntries(ctx, ranges, AllDays(), filterByKey(k, unions.getOrCreate))
}

// finishSets returns each day's union, and empties d.
func (d dailyUnions) finishSets() dailySets {
	sets := make(dailySets, len(d))
	for day, u := range d {
		sets[day] = u.Finish()
	}
	clear(d)
	return sets
}

// mergeDailySets returns the union for each day, and changes neither argument.
func mergeDailySets(base, added dailySets) dailySets {
	if len(added) == 0 {
		return base
	}
	merged := maps.Clone(added)
	for day, set := range base {
		if other := merged[day]; other != nil {
			set = roaring.Or(set, other)
		}
		merged[day] = set
	}
	return merged
}

func intersectDailySets(a, b dailySets) dailySets {
	common := dailySets{}
	for day, set := range a {
		if other := b[day]; other != nil && set.Intersects(other) {
			common[day] = roaring.And(set, other)
		}
	}
	return common
}

// recountDirtyPostings recomputes dirty entities' counts for k from their events, and removes superseded postings. postings is sorted by
// ordinal and time.
func (in *Index) recountDirtyPostings(ctx context.Context, st *journal.State, dirty dailySets, k Key, postings []posting.Posting) ([]posting.Posting, error) {
	if len(dirty) == 0 {
		return postings, nil
	}
	entities, window := roaring.New(), schema.Window{From: schema.MaxTime}
	counts := map[posting.Posting]uint32{} // event counts, keyed by a Posting with only Ordinal and Time set
	for _, v := range postings {
		if set := dirty[st.Schema.ToDay(v.Time)]; set != nil && set.Contains(v.Ordinal) {
			entities.Add(v.Ordinal)
			window = schema.Window{From: min(window.From, v.Time), To: max(window.To, v.Time+1)}
			counts[posting.Posting{Ordinal: v.Ordinal, Time: v.Time}] = 0
		}
	}
	if len(counts) == 0 {
		return postings, nil
	}
	dimension, _ := k.Split()
	indexer := NewIndexer(st.Settings, func(name string) bool { return name == dimension })
	err := in.readEvents(ctx, st, entities, window, func(o dictionary.Ordinal, events []*schema.Event) {
		indexer.EachPosting(o, events, func(entry IndexEntry) {
			id := posting.Posting{Ordinal: o, Time: entry.Time}
			if _, isDirty := counts[id]; isDirty && entry.Key == k {
				counts[id] = entry.Count
			}
		})
	})
	for i := range postings {
		v := &postings[i]
		if count, isDirty := counts[posting.Posting{Ordinal: v.Ordinal, Time: v.Time}]; isDirty {
			v.Count, v.Ambiguous = count, false
		}
	}
	return slices.DeleteFunc(postings, func(v posting.Posting) bool { return v.Count == 0 }), err
}
