package query

import (
	"context"
	"encoding/binary"
	"slices"
	"sort"
	"unsafe"

	"spoor/bitmap/dictionary"
	"spoor/internal/wire"
	"spoor/query/aggregate"
	"spoor/schema"
	"spoor/store/block"
)

const defaultPageLimit = 100

// ValuesOptions selects the values of one dimension.
type ValuesOptions struct {
	Dimension string
	Value     *string // if set, the only value to count
	Step      Step    // if set, each value has counts by period
	Paging
}

// Values is a page of a dimension's values, the most frequent first.
type Values struct {
	Values []*ValueCount `json:"values"`
	Next   string        `json:"next,omitempty"`
}

// GetValues returns a page of an entity's values of one dimension.
func (q *Querier) GetValues(ctx context.Context, requested Subject, o ValuesOptions) (*Values, error) {
	limit, err := o.resolveLimit(defaultPageLimit)
	if err != nil {
		return nil, err
	}
	var after *ValueCount
	var listingID uint64
	if err := o.decodeCursor(valuesCursor, func(r *wire.Reader) {
		after = &ValueCount{Count: int64(r.ReadUint()), Value: schema.ReadKey(r)}
		listingID = readOptionalUint(r)
	}); err != nil {
		return nil, err
	}
	s, err := q.resolveSubject(ctx, requested)
	if err != nil {
		return nil, err
	}
	var page []*ValueCount
	var more bool
	if after == nil {
		page, more, err = q.listValues(ctx, s, &o, nil, limit)
	} else {
		var key snapshotKey
		if key, err = q.makeSnapshotKey(ctx, s, listingID, o.Dimension, formatOptional(o.Value), o.Step); err != nil {
			return nil, err
		}
		listingID = key.listingID
		page, more, err = q.listNextValues(ctx, s, &o, key, after, limit)
	}
	if err != nil {
		return nil, err
	}
	values := &Values{Values: page}
	if more {
		values.Next = encodeValuesCursor(page[len(page)-1], listingID)
	}
	return values, nil
}

func (q *Querier) listValues(ctx context.Context, s *resolvedSubject, o *ValuesOptions, after *ValueCount, limit int) ([]*ValueCount, bool, error) {
	if s.isLinked() {
		return q.listLinkedValues(ctx, s, o, after, limit)
	}
	return q.listPrimaryValues(ctx, s, o, after, limit)
}

// listNextValues returns a page other than the first. It reads the listing's snapshot if that
// extends past the page, and otherwise the store.
func (q *Querier) listNextValues(ctx context.Context, s *resolvedSubject, o *ValuesOptions, key snapshotKey, after *ValueCount, limit int) (page []*ValueCount, more bool, err error) {
	if cached := q.snapshots.get(key); cached != nil && cached.matchesWindow(s.Window) && aggregate.CompareByCount(cached.afterValue, after) <= 0 {
		start := sort.Search(len(cached.values), func(i int) bool { return aggregate.CompareByCount(after, &cached.values[i]) < 0 })
		if start+limit < len(cached.values) {
			for _, value := range cached.values[start : start+limit] {
				value.Buckets = slices.Clone(value.Buckets) // the caller owns the page
				page = append(page, &value)
			}
			return page, true, nil
		}
	}
	all, _, err := q.listValues(ctx, s, o, after, maxAggregateEntries)
	if err != nil || len(all) <= limit {
		return all, false, err
	}
	last := *all[limit-1]
	remainder := &snapshot{key: key, window: s.Window, afterValue: &last}
	for i := limit; i < len(all) && remainder.bytes < maxSnapshotBytes; i++ {
		remainder.values = append(remainder.values, *all[i])
		remainder.bytes += int(unsafe.Sizeof(ValueCount{})) + len(all[i].Value.Text) + cap(all[i].Buckets)*int(unsafe.Sizeof(BucketCount{}))
	}
	q.snapshots.put(remainder)
	return all[:limit], true, nil
}

// encodeValuesCursor stores a string in full, since AppendKey would truncate it and change its sort order.
func encodeValuesCursor(t *ValueCount, listingID uint64) string {
	content := aggregate.AppendFullKey(binary.AppendUvarint(nil, uint64(t.Count)), t.Value)
	if listingID != 0 {
		content = binary.AppendUvarint(content, listingID)
	}
	return encodeCursor(valuesCursor, content)
}

func (q *Querier) listPrimaryValues(ctx context.Context, s *resolvedSubject, o *ValuesOptions, after *ValueCount, limit int) ([]*ValueCount, bool, error) {
	options := aggregate.DimensionsOptions{Names: []string{o.Dimension}, FloorTime: o.Step.newFloorFunc(s.st.Schema), HasGeofences: true, MaxEntries: maxAggregateEntries}
	if o.Value != nil {
		candidates := schema.ParseCandidates(o.Dimension, *o.Value)
		options.AcceptsValue = func(v schema.Value) bool { return slices.Contains(candidates, v) }
	}
	a := aggregate.NewDimensions(options)
	if err := q.aggregatePrimaryEvents(ctx, s, aggregation{Aggregator: a, selection: block.Selection{Window: s.Window, Dimensions: options.Names}}); err != nil {
		return nil, false, err
	}
	page, more := aggregate.SelectTopCounts(a.List[0].Counts, after, limit)
	return page, more, nil
}

func (q *Querier) listLinkedValues(ctx context.Context, s *resolvedSubject, o *ValuesOptions, after *ValueCount, limit int) ([]*ValueCount, bool, error) {
	if o.Dimension != s.st.Schema.Entity {
		return nil, false, s.newLinkedDimensionError()
	}
	var ordinalFilter *dictionary.Ordinal
	if o.Value != nil {
		ordinalFilter = new(dictionary.InvalidOrdinal)
		if id, err := schema.NormalizeID(*o.Value); err == nil {
			entries, err := q.index.Dictionary.Find(ctx, s.st, []string{id}, nil)
			if err != nil {
				return nil, false, err
			}
			ordinalFilter = &entries[0].Ordinal
		}
	}
	v, err := countVisitors(ctx, s, o.Step, ordinalFilter, q.newPostingSource(ctx, s))
	if err != nil {
		return nil, false, err
	}
	return q.selectTopVisitors(ctx, v, after, limit)
}

func (s *resolvedSubject) newLinkedDimensionError() error {
	return NewInvalidError("a %s has only one dimension, %s, which lists its visitors", s.Type, s.st.Schema.Entity)
}
