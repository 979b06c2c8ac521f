package query

import (
	"errors"
	"fmt"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/internal/wire"
	"spoor/query/aggregate"
	"spoor/store"
)

// partialAggregate implements PartialResult.
type partialAggregate struct {
	*cohortScan
	request    AggregateRequest
	definition *aggregate.Definition
	columns    []string
	table      *aggregate.Table
}

func (p *partialAggregate) AppendState(dst []byte) []byte {
	return p.table.AppendState(p.contributors.appendState(dst))
}

func (p *partialAggregate) MergeState(state []byte) error {
	return p.mergeState(state, p.table.MergeState)
}

func (p *partialAggregate) IsIdentifying() bool {
	names := slices.Clone(p.definition.GroupBy)
	for _, metric := range p.definition.Metrics {
		if metric.Function == aggregate.Distinct {
			names = append(names, metric.Dimension)
		}
	}
	return p.contributors.listIfFew() != nil || slices.ContainsFunc(names, p.canIdentify)
}

// partialFunnel implements PartialResult.
type partialFunnel struct {
	*cohortScan
	request FunnelRequest
	limit   int
	counter *aggregate.FunnelCounter
	// selected has the members of the label to save.
	selected     *roaring.Bitmap
	omitsPending bool
}

func (p *partialFunnel) AppendState(dst []byte) []byte {
	return p.counter.AppendState(aggregate.AppendBitmap(p.contributors.appendState(dst), p.selected))
}

func (p *partialFunnel) MergeState(state []byte) error {
	return p.mergeState(state, func(r *wire.Reader) error {
		p.selected.Or(aggregate.ReadBitmap(r))
		return p.counter.MergeState(r)
	})
}

func (p *partialFunnel) IsIdentifying() bool {
	return p.contributors.listIfFew() != nil || p.request.Breakdown != "" && p.canIdentify(p.request.Breakdown)
}

func (c *cohortScan) mergeState(state []byte, mergeAggregator func(*wire.Reader) error) error {
	r := wire.NewReader(state)
	c.contributors.mergeState(&r)
	switch err := mergeAggregator(&r); {
	case errors.Is(err, aggregate.ErrBudgetExceeded):
		return errAggregationTooLarge
	case err == nil && (r.IsCorrupt() || r.Len() > 0):
		return fmt.Errorf("%w: invalid aggregation state of %d bytes", store.ErrCorrupt, len(state))
	default:
		return err
	}
}
