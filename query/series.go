package query

import (
	"context"
	"encoding/binary"

	"spoor/internal/wire"
	"spoor/query/aggregate"
	"spoor/schema"
	"spoor/store/block"
)

// SeriesOptions selects a numeric dimension and the step to aggregate it by.
type SeriesOptions struct {
	Dimension string
	Step      Step
	Paging
}

// Series is a page of periods, oldest first. Periods without numeric values are omitted.
type Series struct {
	Points []Point `json:"points"`
	Next   string  `json:"next,omitempty"`
}

// GetSeries aggregates one dimension's numbers and numeric strings, such as "29.60" from a CSV file. A summary that lies within one period
// replaces its events.
func (q *Querier) GetSeries(ctx context.Context, requested Subject, o SeriesOptions) (*Series, error) {
	limit, err := o.resolveLimit(MaxLimit)
	if err != nil {
		return nil, err
	}
	if o.Step.IsZero() {
		return nil, NewInvalidError("step is missing: a series requires one, such as step=1m")
	}
	err = o.decodeCursor(seriesCursor, func(r *wire.Reader) {
		requested.Window.From = max(requested.Window.From, schema.Time(r.ReadUint())&schema.MaxTime)
	})
	if err != nil {
		return nil, err
	}
	s, err := q.resolveSubject(ctx, requested)
	if err != nil {
		return nil, err
	}
	if s.isLinked() {
		return nil, s.newLinkedDimensionError()
	}
	a := &aggregate.Series{Dimension: schema.NewDimension(o.Dimension), FloorTime: o.Step.newFloorFunc(s.st.Schema), MaxPoints: limit}
	sel := block.Selection{Window: s.Window, LimitHint: limit, Dimensions: []string{o.Dimension}}
	if err := q.aggregatePrimaryEvents(ctx, s, aggregation{Aggregator: a, selection: sel, usesBlockSummaries: true}); err != nil {
		return nil, err
	}
	series := &Series{Points: append([]Point{}, a.Finish()...)}
	if a.IsTruncated {
		series.Next = encodeCursor(seriesCursor, binary.AppendUvarint(nil, uint64(a.NextPeriod)))
	}
	return series, nil
}
