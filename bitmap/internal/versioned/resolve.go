package versioned

import (
	"bytes"
	"context"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap/dictionary"
	"spoor/store/journal"
)

// Ingest updates neither labels nor traits. Instead, a version with unresolved members records a checked set: the entities that were live
// before those members were looked up. An entity has an ordinal before it is live, so readers need to resolve only the live, unchecked
// entities.

// MinSavedLookups is the number of dictionary lookups from which it pays to store a reader's resolution.
const MinSavedLookups = 1 << 10

// ActiveReader returns the entities that have events on any day, erased ones included.
type ActiveReader func(context.Context, *journal.State) (*roaring.Bitmap, error)

// ResolveUnchecked visits the members of list that are among unchecked, and may visit others that have an ordinal. It looks up the
// unchecked entities or the members, whichever are fewer.
func (s *Store) ResolveUnchecked(ctx context.Context, st *journal.State, list *UnresolvedList, unchecked *roaring.Bitmap, visit func(dictionary.Ordinal, Entry) error) error {
	resolve := func(entries []Entry) error {
		return s.ResolveEntries(ctx, entries, func(o dictionary.Ordinal, e Entry) error {
			if o == dictionary.InvalidOrdinal {
				return nil
			}
			return visit(o, e)
		})
	}
	if unchecked.GetCardinality() >= uint64(list.Count) {
		return s.EachUnresolved(ctx, list, resolve)
	}
	keys := make([]journal.Key, 0, unchecked.GetCardinality())
	err := s.Dictionary.EachID(ctx, unchecked, func(_ []dictionary.Ordinal, ids []string) error {
		for _, id := range ids {
			keys = append(keys, st.ComputeKey(id))
		}
		return nil
	})
	if err != nil {
		return err
	}
	return s.FindKeys(ctx, list, keys, resolve)
}

// FindKeys visits, in batches, the entries of list that have one of keys, which it sorts.
func (s *Store) FindKeys(ctx context.Context, list *UnresolvedList, keys []journal.Key, visit func([]Entry) error) error {
	slices.SortFunc(keys, func(a, b journal.Key) int { return bytes.Compare(a[:], b[:]) })
	var locations []unresolvedLocation
	for _, key := range keys {
		if location := list.locateKey(key); len(locations) == 0 || locations[len(locations)-1] != location {
			locations = append(locations, location)
		}
	}
	var matched []Entry
	return s.eachUnresolvedCell(ctx, locations, func(i int, c *unresolvedCell) error {
		for ; len(keys) > 0 && list.locateKey(keys[0]) == locations[i]; keys = keys[1:] {
			matched = c.appendEntries(matched, keys[0][:])
		}
		if len(matched) == 0 || len(matched) < membersPerCell && len(keys) > 0 {
			return nil
		}
		defer func() { matched = matched[:0] }()
		return visit(matched)
	})
}

// ResolveEntries visits each of entries with its ordinal or dictionary.InvalidOrdinal. It skips those that have since been erased.
func (s *Store) ResolveEntries(ctx context.Context, entries []Entry, visit func(dictionary.Ordinal, Entry) error) error {
	keys := make([]journal.Key, len(entries))
	for i := range entries {
		keys[i] = entries[i].Member.GetKey()
	}
	entities, err := s.Dictionary.Read(ctx, keys)
	for i := 0; i < len(entities) && err == nil; i++ {
		if NewMember(entities[i]) == entries[i].Member {
			err = visit(entities[i].Ordinal, entries[i])
		}
	}
	return err
}
