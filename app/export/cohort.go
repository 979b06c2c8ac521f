package export

import (
	"bytes"
	"context"
	"io"
	"slices"

	"spoor/app/bulkload"
	"spoor/app/engine"
	"spoor/bitmap/dictionary"
	"spoor/store"
	"spoor/store/block"
	"spoor/store/journal"
)

// Cohort is a set of entities, which an export reads by key instead of scanning the store.
type Cohort struct {
	keys []journal.Key // sorted and distinct
}

func newCohort(keys []journal.Key) *Cohort {
	slices.SortFunc(keys, func(a, b journal.Key) int { return bytes.Compare(a[:], b[:]) })
	return &Cohort{slices.Compact(keys)}
}

// SelectCohort returns the entities that match where.
func SelectCohort(ctx context.Context, e *engine.Engine, where string) (*Cohort, error) {
	members, err := SelectMembers(ctx, e, where, store.NewFullSplit())
	if err != nil {
		return nil, err
	}
	st, keys := e.Journal.LastState(), make([]journal.Key, 0, members.Count())
	err = members.forEachMember(ctx, func(_ dictionary.Ordinal, id string) error {
		keys = append(keys, st.ComputeKey(id))
		return nil
	})
	return newCohort(keys), err
}

// ReadCohort returns the entities in a list of ids, which has the format of a label's.
func ReadCohort(e *engine.Engine, r io.Reader, o bulkload.Options) (*Cohort, error) {
	list, err := bulkload.OpenList(r, e.Schema().Entity, o)
	if err != nil {
		return nil, err
	}
	var keys []journal.Key
	st := e.Journal.LastState()
	err = list.EachID(func(id string) error {
		keys = append(keys, st.ComputeKey(id))
		return nil
	})
	return newCohort(keys), err
}

// scanManifests is block.ScanManifests for the cohort's entities, and returns how many of those in split have no events. A nil cohort is
// every entity.
func (c *Cohort) scanManifests(ctx context.Context, s store.Store, split store.Split, visit func(*block.Manifest) error) (unknownCount int64, err error) {
	if c == nil {
		return 0, block.ScanManifests(ctx, s, store.Events, split, visit)
	}
	findKey := func(bound []byte) int {
		index, _ := slices.BinarySearchFunc(c.keys, bound, func(key journal.Key, bound []byte) int { return bytes.Compare(key[:], bound) })
		return index
	}
	keys := c.keys
	from, to := split.Bounds()
	if to != nil {
		keys = keys[:findKey(to)]
	}
	var reader block.EntityReader
	err = reader.ReadManifests(ctx, s, keys[findKey(from):], block.SelectAll, func(_ int, h *block.Manifest) error {
		if !h.HasEventsSince(1) {
			unknownCount++
			return nil
		}
		return visit(h)
	})
	return unknownCount, err
}
