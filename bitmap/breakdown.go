package bitmap

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap/dictionary"
	"spoor/bitmap/internal/ordinalset"
	"spoor/schema"
	"spoor/store"
	"spoor/store/journal"
)

// MaxBreakdownValues is the maximum cardinality of a dimension in a breakdown.
const MaxBreakdownValues = 1 << 20

// ErrTooManyValues means that a dimension's cardinality exceeds MaxBreakdownValues.
var ErrTooManyValues = errors.New("the dimension exceeds the breakdown limit of 1048576 values")

// Share is the entity count of one value. Its name is a released OpenAPI schema name.
type Share struct {
	Value schema.Value `json:"value"`
	Count uint64       `json:"count"`
}

// forwardIndex maps each ordinal to its values of one dimension in a range of days, so that a breakdown costs one lookup per member instead
// of one intersection per value.
type forwardIndex struct {
	sync.RWMutex
	cursor       journal.Cursor // the journal position of the index, or zero until it is built
	bytes        atomic.Uint64
	valueIndexes map[Key]int
	values       []schema.Value
	// firstValues has, per ordinal, 1 + the index of one of the entity's values, or 0.
	firstValues []uint16
	// overflowSets has, per value, the entities for which it is not the entry in firstValues.
	overflowSets []*roaring.Bitmap
}

// countStoredValues is Breakdown with stale bits included. It removes the members
// that it counts for a key from that key's set in uncounted.
func (in *Index) countStoredValues(ctx context.Context, st *journal.State, dimension string, days Days, members *roaring.Bitmap, uncounted map[Key]*roaring.Bitmap) ([]Share, error) {
	name := forwardIndexKey{dimension, days}
	t, _ := in.forwardIndexes.ComputeIfAbsent(name, func() (*forwardIndex, bool) { return new(forwardIndex), false })
	t.RLock()
	if t.cursor.IsCurrent(st) && !t.isTooLarge() {
		defer t.RUnlock()
		t.removeCounted(uncounted)
		return t.countValues(members), nil
	}
	t.RUnlock()

	t.Lock()
	defer t.Unlock()
	if !t.isTooLarge() {
		err := in.updateForwardIndex(ctx, st, dimension, days, t)
		in.forwardIndexes.Set(name, t) // setting the entry again recomputes its cache weight
		if err == nil {
			t.removeCounted(uncounted)
			return t.countValues(members), nil
		} else if !errors.Is(err, errForwardIndexTooLarge) {
			return nil, err
		}
	}
	var valueCounts []Share
	err := in.eachValue(ctx, st, dimension, days, journal.Cursor{}, func(k Key, set *roaring.Bitmap) error {
		if remaining := uncounted[k]; remaining != nil {
			remaining.AndNot(set)
		}
		if count := set.AndCardinality(members); count > 0 {
			_, v := k.Split()
			valueCounts = append(valueCounts, Share{v, count})
		}
		return nil
	})
	return valueCounts, err
}

var errForwardIndexTooLarge = errors.New("the forward index exceeds its cache limit")

// isTooLarge reports whether t exceeded its size limit, so that each breakdown streams the bitmaps.
func (i *forwardIndex) isTooLarge() bool { return !i.cursor.IsZero() && i.valueIndexes == nil }

func (in *Index) updateForwardIndex(ctx context.Context, st *journal.State, dimension string, days Days, t *forwardIndex) error {
	if t.cursor.IsCurrent(st) {
		return nil
	}
	since := t.cursor
	if !since.CanAdvanceTo(st) && !since.HasOnlySetBits(st, dimension) {
		since, t.valueIndexes, t.values, t.firstValues, t.overflowSets = journal.Cursor{}, map[Key]int{}, nil, nil, nil
		t.bytes.Store(0)
	}
	t.cursor = journal.Cursor{}
	err := in.eachValue(ctx, st, dimension, days, since, func(k Key, set *roaring.Bitmap) error { return t.addValue(k, set, in.maxForwardIndexBytes) })
	if errors.Is(err, errForwardIndexTooLarge) {
		t.cursor, t.valueIndexes, t.values, t.firstValues, t.overflowSets = st.Cursor(), nil, nil, nil, nil
		t.bytes.Store(0)
	} else if err == nil {
		t.cursor = st.Cursor()
	}
	return err
}

func (i *forwardIndex) addValue(k Key, set *roaring.Bitmap, maxBytes int) error {
	const valueBytes = 200
	number, known := i.valueIndexes[k]
	if !known {
		_, v := k.Split()
		number, i.values, i.overflowSets = len(i.values), append(i.values, v), append(i.overflowSets, roaring.New())
		i.valueIndexes[k] = number
		i.bytes.Add(valueBytes)
	}
	addedCount := max(int(set.Maximum())+1-len(i.firstValues), 0)
	if i.bytes.Add(2*uint64(addedCount)) > uint64(maxBytes) {
		return errForwardIndexTooLarge
	}
	i.firstValues = append(i.firstValues, make([]uint16, addedCount)...)
	var others []dictionary.Ordinal
	ordinalset.EachChunk(set, func(chunk []dictionary.Ordinal) {
		for _, o := range chunk {
			if i.firstValues[o] == 0 && number < math.MaxUint16 {
				i.firstValues[o] = uint16(number + 1)
			} else if int(i.firstValues[o]) != number+1 {
				others = append(others, o)
			}
		}
	})
	before := i.overflowSets[number].GetSizeInBytes()
	i.overflowSets[number].AddMany(others)
	i.bytes.Add(i.overflowSets[number].GetSizeInBytes() - before)
	return nil
}

func (i *forwardIndex) countValues(members *roaring.Bitmap) []Share {
	counts := make([]uint32, 1+len(i.values))
	ordinalset.EachChunk(members, func(chunk []dictionary.Ordinal) {
		for _, o := range chunk {
			if int(o) < len(i.firstValues) {
				counts[i.firstValues[o]]++
			}
		}
	})
	var valueCounts []Share
	for number, v := range i.values {
		count := uint64(counts[number+1])
		if !i.overflowSets[number].IsEmpty() {
			count += i.overflowSets[number].AndCardinality(members)
		}
		if count > 0 {
			valueCounts = append(valueCounts, Share{v, count})
		}
	}
	return valueCounts
}

// removeCounted removes from each key's set the entities that t has for that key.
func (i *forwardIndex) removeCounted(sets map[Key]*roaring.Bitmap) {
	for k, set := range sets {
		number, known := i.valueIndexes[k]
		if !known {
			continue
		}
		remaining := roaring.New()
		ordinalset.EachChunk(roaring.AndNot(set, i.overflowSets[number]), func(ordinals []dictionary.Ordinal) {
			for _, o := range ordinals {
				if int(o) >= len(i.firstValues) || int(i.firstValues[o]) != number+1 {
					remaining.Add(o)
				}
			}
		})
		sets[k] = remaining
	}
}

// eachValue visits each key of a dimension once, with its union over the days unless that is
// empty. It may omit what precedes since.
func (in *Index) eachValue(ctx context.Context, st *journal.State, dimension string, days Days, since journal.Cursor, visit func(Key, *roaring.Bitmap) error) error {
	firstRun := since.Epoch
	if !since.CanAdvanceTo(st) {
		since = journal.Cursor{}
	}
	unions, err := in.readUncompactedValues(ctx, st, dimension, days, since)
	if err != nil {
		return err
	}
	emitUnion := func(k Key) error {
		u := unions[k]
		if delete(unions, k); u == nil {
			return nil
		}
		return visit(k, u.Finish())
	}
	readCompacted := func() error {
		keys, err := in.readCompactedKeys(ctx, dimension)
		for chunk := range slices.Chunk(keys, 256) {
			current := 0
			err = in.eachCompactedSet(ctx, chunk, days, firstRun, func(i int, _ schema.Day, stored []byte) error {
				if i != current {
					if err := emitUnion(chunk[current]); err != nil {
						return err
					}
					current = i
				}
				if unions[chunk[i]] == nil {
					unions[chunk[i]] = new(ordinalset.Union)
				}
				return unions[chunk[i]].AddEncoded(stored)
			})
			if err != nil {
				break
			}
		}
		return err
	}
	if since.IsZero() {
		err = readCompacted()
	} else {
		err = in.rereadIfCompacted(ctx, st, readCompacted)
	}
	for _, k := range slices.Collect(maps.Keys(unions)) {
		if err == nil {
			err = emitUnion(k)
		}
	}
	return err
}

func (in *Index) readUncompactedValues(ctx context.Context, st *journal.State, dimension string, days Days, since journal.Cursor) (map[Key]*ordinalset.Union, error) {
	var ranges []store.Range
	for i := range countBitmapBuckets(st.Settings) {
		ranges = since.AppendUnread(ranges, st, journal.Bitmaps, (getFirstBitmapBucket(st.Settings, dimension)+i)%st.Buckets)
	}
	unions, prefix := map[Key]*ordinalset.Union{}, string(NewKey(dimension))
	return unions, in.readLogEntries(ctx, ranges, days, func(k Key, _ schema.Day) *ordinalset.Union {
		u := unions[k]
		if u == nil && strings.HasPrefix(string(k), prefix) {
			u = new(ordinalset.Union)
			unions[Key(strings.Clone(string(k)))] = u
		}
		return u
	})
}

func (in *Index) readCompactedKeys(ctx context.Context, dimension string) ([]Key, error) {
	var keys []Key
	err := in.journal.Store.Read(ctx, store.Bitmaps, []store.Range{{Row: encodeValueListRow(dimension)}}, func(_ int, column, _ []byte) error {
		if keys = append(keys, Key(column[1:])); len(keys) > MaxBreakdownValues {
			return ErrTooManyValues
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return keys, nil
}

// encodeValueColumn returns k's column in its value list row. Its first byte is no block kind, so manifest scans skip it.
func encodeValueColumn(k Key) []byte { return append([]byte{0}, k...) }
