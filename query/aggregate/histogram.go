package aggregate

import (
	"maps"
	"slices"
)

// Histogram counts integers exactly.
type Histogram map[int64]uint64

const histogramEntryBytes = 32

// Add counts value.
func (h Histogram) Add(value int64, budget *Budget) error {
	if h[value]++; h[value] > 1 {
		return nil
	}
	return budget.Reserve(histogramEntryBytes)
}

// Merge adds the counts of other.
func (h Histogram) Merge(other Histogram) {
	for value, count := range other {
		h[value] += count
	}
}

// ComputeMedian returns the middle value, or the mean of the middle two. It returns 0 if h is empty.
func (h Histogram) ComputeMedian() (median float64) {
	var total, rank uint64
	for _, count := range h {
		total += count
	}
	for _, value := range slices.Sorted(maps.Keys(h)) {
		for _, middle := range [...]uint64{(total - 1) / 2, total / 2} {
			if rank <= middle && middle < rank+h[value] {
				median += float64(value) / 2
			}
		}
		rank += h[value]
	}
	return median
}
