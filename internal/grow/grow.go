// Package grow extends large slices with few copies and page faults.
package grow

// Double returns slice with capacity for count more elements. Unlike slices.Grow, it doubles the capacity of a large slice, and does not
// write to the spare capacity of fresh memory.
func Double[T any](slice []T, count int) []T {
	if len(slice)+count <= cap(slice) {
		return slice
	}
	return append(make([]T, 0, 2*len(slice)+count), slice...)
}
