package aggregate

import (
	"errors"
	"sync/atomic"
)

// ErrBudgetExceeded means that a query's aggregators have outgrown their Budget.
var ErrBudgetExceeded = errors.New("the aggregation exceeds its memory budget")

// Estimates of memory: a value in a map, without its text, and a member of a sparse bitmap.
const (
	valueBytes   = 64
	ordinalBytes = 4
)

// Budget limits the estimated memory of one query's aggregators. It is safe for concurrent use.
type Budget struct {
	MaxBytes  int64
	usedBytes atomic.Int64
}

// Reserve accounts for size more bytes, or fewer if it is negative.
func (b *Budget) Reserve(size int) error {
	if b.usedBytes.Add(int64(size)) > b.MaxBytes {
		return ErrBudgetExceeded
	}
	return nil
}
