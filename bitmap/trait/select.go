package trait

import (
	"cmp"
	"context"
	"slices"
	"sort"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/schema"
)

// Select returns the entities whose value matches any of terms.
func (v *View) Select(ctx context.Context, terms []Term) (*roaring.Bitmap, error) {
	shardCount := 0
	if numbers := v.version.Shards; len(numbers) > 0 {
		shardCount = int(numbers[len(numbers)-1]) + 1
	}
	for o := range v.overrides {
		shardCount = max(shardCount, int(getShardNumber(o))+1)
	}
	words := make([]uint64, shardCount*shardWords)
	batches := slices.Collect(slices.Chunk(v.version.Shards, shardsPerRead))
	err := runTasks(ctx, len(batches), func(ctx context.Context, _ *struct{}, batch int) error {
		return v.store.eachShard(ctx, v.version, batches[batch], func(locations []cellLocation, shards []*shard) error {
			ranges, err := v.store.findRanges(ctx, locations, shards, terms)
			for i := range ranges {
				shards[i].selectRanges((*bitset)(words[int(locations[i].shard)*shardWords:]), ranges[i])
			}
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	for o, value := range v.overrides {
		if words[o/64] &^= 1 << (o % 64); slices.ContainsFunc(terms, func(t Term) bool { return t.Matches(value) }) {
			words[o/64] |= 1 << (o % 64)
		}
	}
	return roaring.FromDense(words, false), nil
}

// rankRange is the ranks [from, to) of a shard's dictionary.
type rankRange struct{ from, to int }

// boundary is the first value that compares with a term's operand as at least minOrder.
type boundary struct {
	term     *Term
	minOrder int
}

func (b boundary) search(valueCount int, getValue func(index int) schema.Value) int {
	return sort.Search(valueCount, func(i int) bool { return b.term.compareAnyKind(getValue(i)) >= b.minOrder })
}

// findRanges returns the ranks that terms select in each of shards, sorted and disjoint.
func (s *Store) findRanges(ctx context.Context, locations []cellLocation, shards []*shard, terms []Term) ([][]rankRange, error) {
	boundaries := make([]boundary, 0, 2*len(terms))
	for i := range terms {
		boundaries = append(boundaries, boundary{&terms[i], 0}, boundary{&terms[i], 1})
	}
	ranks := make([]int, 0, len(shards)*len(boundaries))
	var pageLocations []cellLocation
	var pagedIndexes []int // in ranks
	for i, header := range shards {
		for _, b := range boundaries {
			rank := b.search(len(header.headerValues), func(index int) schema.Value { return header.headerValues[index] })
			if header.hasPages() && rank > 0 {
				pageLocations = append(pageLocations, cellLocation{locations[i].version, locations[i].shard, rank - 1})
				pagedIndexes, rank = append(pagedIndexes, len(ranks)), (rank-1)*pageSize
			}
			ranks = append(ranks, rank)
		}
	}
	pages, err := readDistinctCells(ctx, s, pageLocations, parsePage)
	if err != nil {
		return nil, err
	}
	for n, index := range pagedIndexes {
		ranks[index] += boundaries[index%len(boundaries)].search(pages[n].countValues(), pages[n].getValue)
	}
	ranges := make([][]rankRange, len(shards))
	for i, header := range shards {
		for _, t := range terms {
			bounds := [...]int{header.kindBounds[t.Kind], ranks[0], ranks[1], header.kindBounds[t.Kind+1]}
			for n, order := range [...]Orders{Less, Equal, Greater} {
				if t.Orders&order != 0 && bounds[n] < bounds[n+1] {
					ranges[i] = append(ranges[i], rankRange{bounds[n], min(bounds[n+1], header.countValues())})
				}
			}
			ranks = ranks[2:]
		}
		ranges[i] = mergeRanges(ranges[i])
	}
	return ranges, nil
}

func mergeRanges(ranges []rankRange) []rankRange {
	slices.SortFunc(ranges, func(a, b rankRange) int { return cmp.Compare(a.from, b.from) })
	merged := ranges[:0]
	for _, r := range ranges {
		if last := len(merged) - 1; last >= 0 && r.from <= merged[last].to {
			merged[last].to = max(merged[last].to, r.to)
		} else {
			merged = append(merged, r)
		}
	}
	return merged
}

// selectRanges sets the bits in result, which must be empty, of the entities whose rank is in one of ranges.
func (s *shard) selectRanges(result *bitset, ranges []rankRange) {
	const maxSlicedRanges = 64 // from here on, decoding every entity's code is faster
	switch {
	case len(ranges) == 1 && ranges[0].to == s.countValues():
		s.selectAtLeast(result, ranges[0].from+1)
	case len(ranges) <= maxSlicedRanges:
		var lower, upper bitset
		for _, r := range ranges {
			s.selectAtLeast(&lower, r.from+1)
			s.selectAtLeast(&upper, r.to+1)
			for w := range result {
				result[w] |= lower[w] &^ upper[w]
			}
		}
	default:
		bitsByCode := make([]uint8, s.countValues()+1)
		for _, r := range ranges {
			for rank := r.from; rank < r.to; rank++ {
				bitsByCode[rank+1] = 1
			}
		}
		for offset := range shardSize {
			result[offset/64] |= uint64(bitsByCode[s.getCode(uint16(offset))]) << (offset % 64)
		}
	}
}
