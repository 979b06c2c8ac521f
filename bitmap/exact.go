package bitmap

import (
	"context"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap/internal/ordinalset"
	"spoor/schema"
	"spoor/store/journal"
)

// A stored bit is stale if all of its events are superseded by corrections, or have expired.
// Only a dirty entity's bits, or those of the day that has the retention cutoff, can be.
// The methods in this file check just those against the events.

// queryRange is the retained part of a query's days.
type queryRange struct {
	Days
	cutoff schema.Time
	// hasPartialDay is set if cutoff is after the start of the day From.
	hasPartialDay bool
	dirty         dailySets // the dirty entities of every day
}

func (in *Index) newQueryRange(ctx context.Context, st *journal.State, days Days) (r queryRange, err error) {
	r = queryRange{Days: days, cutoff: st.Schema.RetentionCutoff(in.journal.Now())}
	if r.cutoff > 0 {
		cutoffDay := st.Schema.ToDay(r.cutoff)
		r.From = max(r.From, cutoffDay)
		r.hasPartialDay = r.Contains(cutoffDay) && st.Schema.DayStart(cutoffDay) < r.cutoff
	}
	r.dirty, err = in.getDirtySets(ctx, st)
	return r, err
}

// splitDays returns the partially expired day, if there is one, and the other days.
func (r *queryRange) splitDays() (partial, whole Days) {
	boundary := r.From
	if r.hasPartialDay {
		boundary++
	}
	return Days{r.From, boundary}, Days{boundary, r.To}
}

// ReadUnion returns the entities that had k on any of days, erased ones included. The caller must not modify the set.
func (in *Index) ReadUnion(ctx context.Context, st *journal.State, k Key, days Days) (*roaring.Bitmap, error) {
	r, err := in.newQueryRange(ctx, st, days)
	if err != nil {
		return nil, err
	}
	partialDay, wholeDays := r.splitDays()
	set, err := in.readCorrectedUnion(ctx, st, k, wholeDays, &r)
	if err != nil || !r.hasPartialDay {
		return set, err
	}
	stored, err := in.readStoredUnion(ctx, st, k, partialDay)
	if err != nil {
		return nil, err
	}
	candidates := roaring.AndNot(stored, set)
	if candidates.IsEmpty() {
		return set, nil
	}
	expired, err := in.findStaleBits(ctx, st, k, partialDay.From, candidates, r.cutoff)
	if err != nil {
		return nil, err
	}
	candidates.AndNot(expired)
	return roaring.Or(set, candidates), nil
}

// readCorrectedUnion returns the union of k over days, none of which is partially expired, without stale bits.
func (in *Index) readCorrectedUnion(ctx context.Context, st *journal.State, k Key, days Days, r *queryRange) (*roaring.Bitmap, error) {
	set, err := in.readStoredUnion(ctx, st, k, days)
	if err != nil || k == activeKey { // a correction cannot change an event's time
		return set, err
	}
	for day, dirty := range r.dirty {
		if days.Contains(day) && set.Intersects(dirty) {
			sets, err := in.ReadDailySets(ctx, st, []Key{k}, days)
			var u ordinalset.Union
			for _, set := range sets {
				u.Add(set)
			}
			return u.Finish(), err
		}
	}
	return set, nil
}

// ReadDailySets returns each day's non-empty set of entities that had one of keys, erased ones included.
func (in *Index) ReadDailySets(ctx context.Context, st *journal.State, keys []Key, days Days) (map[schema.Day]*roaring.Bitmap, error) {
	r, err := in.newQueryRange(ctx, st, days)
	if err != nil {
		return nil, err
	}
	unions := dailyUnions{}
	for _, k := range keys {
		unchecked := dailyUnions{}
		err := in.readBitmaps(ctx, st, k, r.Days, 0, func(day schema.Day) *ordinalset.Union {
			if r.dirty[day] != nil || r.hasPartialDay && day == r.From {
				return unchecked.getOrCreate(day)
			}
			return unions.getOrCreate(day)
		})
		if err != nil {
			return nil, err
		}
		for day, set := range unchecked.finishSets() {
			candidates := set
			if !r.hasPartialDay || day != r.From {
				candidates = roaring.And(set, r.dirty[day])
			}
			stale, err := in.findStaleBits(ctx, st, k, day, candidates, r.cutoff)
			if err != nil {
				return nil, err
			}
			if set.AndNot(stale); !set.IsEmpty() {
				unions.getOrCreate(day).Add(set)
			}
		}
	}
	return unions.finishSets(), nil
}

// ComputeBreakdown counts the members per value of an indexed dimension on days. It omits zero counts, and does not sort.
func (in *Index) ComputeBreakdown(ctx context.Context, st *journal.State, dimension string, days Days, members *roaring.Bitmap) ([]Share, error) {
	if members.IsEmpty() {
		return nil, nil
	}
	r, err := in.newQueryRange(ctx, st, days)
	if err != nil {
		return nil, err
	}
	partialDay, wholeDays := r.splitDays()
	var candidates map[Key]*roaring.Bitmap
	if r.hasPartialDay {
		if candidates, err = in.readMembersByKey(ctx, st, dimension, partialDay, members); err != nil {
			return nil, err
		}
	}
	valueCounts, err := in.countStoredValues(ctx, st, dimension, wholeDays, members, candidates)
	if err != nil || len(candidates) == 0 && len(r.dirty) == 0 {
		return valueCounts, err
	}
	counts := make(map[schema.Value]uint64, len(valueCounts))
	for _, valueCount := range valueCounts {
		counts[valueCount.Value] = valueCount.Count
	}
	for k, set := range candidates {
		expired, err := in.findStaleBits(ctx, st, k, partialDay.From, set, r.cutoff)
		if err != nil {
			return nil, err
		}
		_, v := k.Split()
		counts[v] += set.GetCardinality() - expired.GetCardinality()
	}
	staleKeys, err := in.findStaleKeys(ctx, st, dimension, wholeDays, members, &r)
	if err != nil {
		return nil, err
	}
	for _, k := range staleKeys {
		set, err := in.ReadUnion(ctx, st, k, days)
		if err != nil {
			return nil, err
		}
		_, v := k.Split()
		counts[v] = set.AndCardinality(members)
	}
	valueCounts = valueCounts[:0]
	for v, count := range counts {
		if count > 0 {
			valueCounts = append(valueCounts, Share{v, count})
		}
	}
	return valueCounts, nil
}

// findStaleKeys returns the keys of dimension in which a dirty member has a stale bit on one of days.
func (in *Index) findStaleKeys(ctx context.Context, st *journal.State, dimension string, days Days, members *roaring.Bitmap, r *queryRange) ([]Key, error) {
	var keys []Key
	for day, dirty := range r.dirty {
		if !days.Contains(day) || !dirty.Intersects(members) {
			continue
		}
		candidates, err := in.readMembersByKey(ctx, st, dimension, Days{day, day + 1}, roaring.And(dirty, members))
		if err != nil {
			return nil, err
		}
		for k, set := range candidates {
			stale, err := in.findStaleBits(ctx, st, k, day, set, r.cutoff)
			if err != nil {
				return nil, err
			}
			if !stale.IsEmpty() {
				keys = append(keys, k)
			}
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys), nil
}

// readMembersByKey returns the members that have a stored bit on days, for each key of dimension that has any.
func (in *Index) readMembersByKey(ctx context.Context, st *journal.State, dimension string, days Days, members *roaring.Bitmap) (map[Key]*roaring.Bitmap, error) {
	sets := map[Key]*roaring.Bitmap{}
	return sets, in.eachValue(ctx, st, dimension, days, journal.Cursor{}, func(k Key, set *roaring.Bitmap) error {
		if set.Intersects(members) {
			sets[k] = roaring.And(set, members)
		}
		return nil
	})
}
