package query

import (
	"cmp"
	"context"
	"slices"

	"spoor/bitmap/dictionary"
	"spoor/bitmap/posting"
	"spoor/query/aggregate"
	"spoor/schema"
)

// visitorAggregator counts a linked entity's events by primary entity. Only resolveVisitorIDs sets the Value of a count.
type visitorAggregator struct {
	bucketCount int
	ordinals    []dictionary.Ordinal       // the visitors' ordinals, parallel to counts
	indexes     map[dictionary.Ordinal]int // indexes maps an ordinal to its index; it is built on the second batch of postings
	counts      []ValueCount
	eventCount  int64
	first, last schema.Time
}

// postingSource scans a subject's postings, as scanPostings does.
type postingSource func(restart func(), visit func([]posting.Posting) error) error

func (q *Querier) newPostingSource(ctx context.Context, s *resolvedSubject) postingSource {
	return func(restart func(), visit func([]posting.Posting) error) error {
		return q.scanPostings(ctx, s, s.Window, restart, visit)
	}
}

// withCache returns a source that reads the store only once, unless there are more than maxCachedPostings.
func (scan postingSource) withCache() postingSource {
	const maxCachedPostings = 2 << 20
	var cached [][]posting.Posting
	count, isCached := 0, false
	return func(restart func(), visit func([]posting.Posting) error) (err error) {
		if isCached {
			for i := 0; i < len(cached) && err == nil; i++ {
				err = visit(cached[i])
			}
			return err
		}
		err = scan(func() { cached, count = nil, 0; restart() }, func(postings []posting.Posting) error {
			if count += len(postings); count <= maxCachedPostings {
				cached = append(cached, slices.Clone(postings))
			}
			return visit(postings)
		})
		isCached = err == nil && count <= maxCachedPostings
		return err
	}
}

// countVisitors counts the events of each visitor of s, or only of ordinalFilter if it is set.
func countVisitors(ctx context.Context, s *resolvedSubject, step Step, ordinalFilter *dictionary.Ordinal, scan postingSource) (*visitorAggregator, error) {
	v := new(visitorAggregator)
	restart := func() { *v = visitorAggregator{first: schema.MaxTime} }
	return v, scan(restart, func(postings []posting.Posting) error {
		if v.indexes == nil && len(v.counts) > 0 {
			v.indexes = make(map[dictionary.Ordinal]int, len(v.ordinals))
			for index, o := range v.ordinals {
				v.indexes[o] = index
			}
		}
		if v.counts == nil && ordinalFilter == nil {
			v.counts = make([]ValueCount, 0, countEntities(postings))
		}
		index := 0
		for i := range postings {
			posting := &postings[i]
			if ordinalFilter != nil && posting.Ordinal != *ordinalFilter {
				continue
			}
			if i == 0 || posting.Ordinal != postings[i-1].Ordinal {
				index = v.findOrAdd(posting.Ordinal)
			}
			entry := &v.counts[index]
			entry.Add(posting.Time, posting.Time, int64(posting.Count))
			if !step.IsZero() && aggregate.AddBucketCount(&entry.Buckets, step.FloorTime(s.st.Schema, posting.Time), int64(posting.Count)) {
				v.bucketCount++
			}
			v.eventCount, v.first, v.last = v.eventCount+int64(posting.Count), min(v.first, posting.Time), max(v.last, posting.Time)
		}
		return cmp.Or(checkEntryLimit(len(v.counts)+v.bucketCount), ctx.Err())
	})
}

// countEntities counts the distinct ordinals of postings, which are sorted by ordinal.
func countEntities(postings []posting.Posting) (n int) {
	for i := range postings {
		if i == 0 || postings[i].Ordinal != postings[i-1].Ordinal {
			n++
		}
	}
	return n
}

func (v *visitorAggregator) findOrAdd(o dictionary.Ordinal) int {
	index, exists := v.indexes[o]
	if !exists {
		index, v.ordinals, v.counts = len(v.counts), append(v.ordinals, o), append(v.counts, ValueCount{})
		if v.indexes != nil {
			v.indexes[o] = index
		}
	}
	return index
}

// resolveVisitorIDs returns the counts that filter accepts, with Value set to the entity's id.
func (q *Querier) resolveVisitorIDs(ctx context.Context, v *visitorAggregator, filter func(*ValueCount) bool) ([]ValueCount, error) {
	indexes := make([]int, 0, len(v.counts))
	for i := range v.counts {
		if filter(&v.counts[i]) {
			indexes = append(indexes, i)
		}
	}
	slices.SortFunc(indexes, func(a, b int) int { return cmp.Compare(v.ordinals[a], v.ordinals[b]) })
	ordinals := make([]dictionary.Ordinal, len(indexes))
	for i, index := range indexes {
		ordinals[i] = v.ordinals[index]
	}
	ids, err := q.index.Dictionary.ReadIDs(ctx, ordinals)
	counts := make([]ValueCount, 0, len(ids))
	for i, id := range ids {
		if id != "" {
			counts = append(counts, v.counts[indexes[i]])
			counts[len(counts)-1].Value = schema.Text(id)
		}
	}
	return counts, err
}

// selectTopVisitors is aggregate.SelectTopCounts for visitors. Ids only break ties, so it resolves only those that can be on the page.
func (q *Querier) selectTopVisitors(ctx context.Context, v *visitorAggregator, after *ValueCount, n int) (page []*ValueCount, more bool, err error) {
	var minCount int64
	if len(v.counts) > n {
		var eventCounts []int64
		for i := range v.counts {
			if count := v.counts[i].Count; after == nil || count < after.Count {
				eventCounts = append(eventCounts, count)
			}
		}
		if slices.Sort(eventCounts); len(eventCounts) > n {
			minCount = eventCounts[len(eventCounts)-n-1]
		}
	}
	counts, err := q.resolveVisitorIDs(ctx, v, func(t *ValueCount) bool { return t.Count >= minCount && (after == nil || t.Count <= after.Count) })
	page, more = aggregate.SelectTopCounts(counts, after, n)
	return page, more, err
}
