package query

import (
	"errors"

	"spoor/query/aggregate"
)

// These parts of a response are computed by aggregators.
type (
	ValueCount      = aggregate.ValueCount
	BucketCount     = aggregate.BucketCount
	Point           = aggregate.Point
	PositionCluster = aggregate.PositionCluster
)

func newEntryLimitError() error {
	return NewError(ErrLimitExceeded, "the result exceeds the limit of %d values and versions: "+
		"narrow the window, request fewer dimensions or one value, or use a longer step", maxAggregateEntries)
}

func checkEntryLimit(entryCount int) error {
	if entryCount > maxAggregateEntries {
		return newEntryLimitError()
	}
	return nil
}

// convertEntryLimitError replaces the error of an aggregate.Dimensions that has reached its MaxEntries.
func convertEntryLimitError(err error) error {
	if errors.Is(err, aggregate.ErrBudgetExceeded) {
		return newEntryLimitError()
	}
	return err
}
