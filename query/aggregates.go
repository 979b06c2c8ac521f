package query

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"spoor/internal/table"
	"spoor/internal/wire"
	"spoor/query/aggregate"
	"spoor/query/match"
	"spoor/query/scan"
	"spoor/schema"
)

const (
	defaultAggregateLimit = 1000
	maxGroupDimensions    = 8
	maxMetrics            = 32
	aggregateCursor       = 'a'
)

// ErrNeedsExactCounts means that a NoisyQuerier cannot compute a requested metric.
var ErrNeedsExactCounts = errors.New("a key with noisy counts may use only the metric entities")

// AggregateRequest is a query for metrics of many entities' events, by group.
type AggregateRequest struct {
	CohortFilter
	Match   match.Spec     `json:"match,omitempty" doc:"Dimensions that an event must match, each with a value, a list or bounds."`
	Step    string         `json:"step,omitempty" doc:"The period to group by, such as 1h or 1d."`
	GroupBy []string       `json:"group_by,omitempty" doc:"The dimensions to group by. One may be the entity, or a trait as trait(NAME)."`
	Metrics []string       `json:"metrics,omitempty" doc:"events, entities, or distinct, sum, min, max or mean of a dimension, such as sum(amount); the first two by default."`
	OrderBy string         `json:"order_by,omitempty" doc:"One of metrics, to sort the rows by, descending."`
	Limit   int            `json:"limit,omitempty" doc:"The maximum number of rows; by default 1,000, or all for CSV." minimum:"0" maximum:"10000"`
	Cursor  string         `json:"cursor,omitempty" doc:"The next cursor of the previous page."`
	Save    *AggregateSave `json:"save,omitempty"`
	// DefaultsToAllRows makes a Limit of 0 unlimited, for formats that have no cursor.
	DefaultsToAllRows bool `json:"-"`
}

// AggregateSave replaces a label with the entities of one row.
type AggregateSave struct {
	Label string         `json:"label"`
	Row   []schema.Value `json:"row,omitempty" doc:"The row's time, if there is a step, and its group_by values."`
}

// Describe summarizes r for the audit log. It omits values, which may identify an entity.
func (r *AggregateRequest) Describe() string {
	text := fmt.Sprintf("group by %.200s", strings.Join(r.GroupBy, ", "))
	if len(r.GroupBy) == 0 {
		text = "no groups"
	}
	if r.Save != nil {
		text += fmt.Sprintf("; save %.150s", r.Save.Label)
	}
	return text
}

// Aggregate is the response to an AggregateRequest.
type Aggregate struct {
	Columns []string         `json:"columns"`
	Rows    [][]schema.Value `json:"rows"`
	Next    string           `json:"next,omitempty"`
	CohortNotes
}

// QueryAggregate computes r.Metrics for each group of the matching events.
func (q *Querier) QueryAggregate(ctx context.Context, r AggregateRequest) (*Aggregate, error) {
	return finishQuery[*Aggregate](q.ScanAggregate(ctx, r, 0))
}

// QueryAggregate is Querier.QueryAggregate for the metric entities. Any other metric would reveal one entity's events by subtraction.
func (n *NoisyQuerier) QueryAggregate(ctx context.Context, r AggregateRequest) (*Aggregate, error) {
	return finishQuery[*Aggregate](n.querier.ScanAggregate(ctx, r, n.minCount))
}

// ScanAggregate reads the events for QueryAggregate. minCount is that of WithNoise, or 0 for exact counts.
func (q *Querier) ScanAggregate(ctx context.Context, r AggregateRequest, minCount uint64) (PartialResult, error) {
	switch {
	case minCount > 0 && slices.ContainsFunc(r.Metrics, func(metric string) bool { return metric != "entities" }):
		return nil, ErrNeedsExactCounts
	case minCount > 0:
		r.Metrics, r.Save = []string{"entities"}, nil
	case len(r.Metrics) == 0:
		r.Metrics = []string{"events", "entities"}
	}
	c, err := q.newCohortScan(ctx, "aggregate", r.CohortFilter, minCount)
	if err != nil {
		return nil, err
	}
	d, columns, err := c.defineAggregate(&r)
	if err != nil {
		return nil, err
	}
	if d.EntityValues, err = c.loadTraitColumns(r.GroupBy...); err != nil {
		return nil, err
	}
	var tables []*aggregate.Table
	err = c.scanCohort([]match.Match{d.Match}, d.ListDimensions(), r.Save != nil || len(d.EntityValues) > 0, func() scan.VisitorFunc {
		t := aggregate.NewTable(d)
		tables = append(tables, t)
		return func(ctx context.Context, e *scan.Entity) error {
			t.StartEntity(e.Ordinal)
			return e.ReadEvents(ctx, t.Add)
		}
	})
	if err != nil {
		return nil, err
	}
	for _, t := range tables[1:] {
		tables[0].Merge(t)
	}
	return &partialAggregate{c, r, d, columns, tables[0]}, nil
}

func (p *partialAggregate) Finish() (_ CohortResult, err error) {
	r, d := &p.request, p.definition
	result := &Aggregate{Columns: p.columns, Rows: p.table.ListRows()}
	if d.Limit > 0 && len(result.Rows) == d.Limit {
		result.Rows = result.Rows[:d.Limit-1]
		result.Next = encodeCursor(aggregateCursor, encodeRow(result.Rows[len(result.Rows)-1]))
	}
	var labelName *string
	if r.Save != nil {
		if labelName = &r.Save.Label; p.table.Selected.IsEmpty() && len(r.Save.Row) > 0 {
			return nil, NewInvalidError("save.row matches no row, so the label %q was not replaced", r.Save.Label)
		}
	}
	result.CohortNotes, err = p.finishScan(labelName, p.table.Selected)
	result.EntityReads = p.listEntityReads(result.Rows)
	return result, err
}

// defineAggregate validates r. The definition's Limit includes one extra row, which shows that there is a next page.
func (c *cohortScan) defineAggregate(r *AggregateRequest) (d *aggregate.Definition, columns []string, err error) {
	d = &aggregate.Definition{Schema: c.st.Schema, GroupBy: r.GroupBy, Budget: &c.budget}
	if d.Match, err = c.parseMatch("match", r.Match); err != nil {
		return nil, nil, err
	}
	if c.noise != nil {
		d.CountEntities = c.noise.computeCount
	}
	if r.Step != "" {
		step, err := ParseStep(r.Step)
		if err != nil {
			return nil, nil, err
		}
		if isCountOnly(c.ctx) && step.length%time.Hour != 0 {
			return nil, nil, NewInvalidError("step %.40q is not a multiple of 1h and can single out one entity, so it requires a key with the scope members", r.Step)
		}
		columns, d.FloorTime = []string{"time"}, func(t schema.Time) schema.Time { return step.FloorTime(d.Schema, t) }
	}
	if len(r.GroupBy) > maxGroupDimensions || len(r.Metrics) > maxMetrics {
		return nil, nil, NewInvalidError("an aggregate is limited to %d group_by dimensions and %d metrics, got %d and %d", maxGroupDimensions, maxMetrics, len(r.GroupBy), len(r.Metrics))
	}
	for i, name := range r.GroupBy {
		if name == "" || slices.Contains(r.GroupBy[:i], name) {
			return nil, nil, NewInvalidError("group_by has an empty or repeated dimension %.100q", name)
		}
	}
	for _, text := range r.Metrics {
		metric, err := aggregate.ParseMetric(text)
		if err != nil {
			return nil, nil, NewInvalidError("%v", err)
		}
		d.Metrics = append(d.Metrics, metric)
	}
	if columns = append(columns, r.GroupBy...); r.Save != nil {
		if d.IsSelected, err = c.newRowSelector(r, columns); err != nil {
			return nil, nil, err
		}
	}
	columns = append(columns, r.Metrics...)
	d.Page, err = r.parsePage(len(columns))
	return d, columns, err
}

func (r *AggregateRequest) parsePage(columnCount int) (page aggregate.Page, err error) {
	if page.OrderBy = 1 + slices.Index(r.Metrics, r.OrderBy); page.OrderBy == 0 && r.OrderBy != "" {
		return page, NewInvalidError("order_by must be one of the metrics %s, got %.100q", strings.Join(r.Metrics, ", "), r.OrderBy)
	}
	paging := Paging{Limit: r.Limit, Cursor: r.Cursor}
	limit, err := paging.resolveLimit(defaultAggregateLimit)
	if err != nil {
		return page, err
	}
	if r.Limit != 0 || !r.DefaultsToAllRows {
		page.Limit = limit + 1
	}
	err = paging.decodeCursor(aggregateCursor, func(reader *wire.Reader) { page.After = decodeRow(reader, columnCount) })
	return page, err
}

// newRowSelector returns a test for the key in r.Save.Row. As in a match, 12 and "12" are equal.
func (c *cohortScan) newRowSelector(r *AggregateRequest, keyColumns []string) (func([]schema.Value) bool, error) {
	requested := slices.Clone(r.Save.Row)
	if len(requested) != len(keyColumns) {
		return nil, NewInvalidError("save.row must have a value for each of the columns [%s], got %d values", strings.Join(keyColumns, ", "), len(requested))
	}
	if r.Step != "" {
		t, _, err := c.st.Schema.ParseBound(requested[0].String(), c.now)
		if err != nil {
			return nil, NewInvalidError("save.row: %v", err)
		}
		requested[0] = schema.Text(t.String())
	}
	return func(key []schema.Value) bool {
		return slices.EqualFunc(key, requested, func(a, b schema.Value) bool {
			return (a.Kind == schema.None) == (b.Kind == schema.None) && a.String() == b.String()
		})
	}, CheckLabelName(r.Save.Label)
}

func encodeRow(row aggregate.Row) (encoded []byte) {
	for _, v := range row {
		encoded = aggregate.AppendValue(encoded, v)
	}
	return encoded
}

func decodeRow(r *wire.Reader, columnCount int) aggregate.Row {
	row := make(aggregate.Row, columnCount)
	for i := range row {
		row[i] = aggregate.ReadValue(r)
	}
	return row
}

// WriteCSV writes a header and the rows. A null is an empty cell.
func (a *Aggregate) WriteCSV(w io.Writer) error {
	writer, cells := table.NewWriter(w), make([]string, len(a.Columns))
	_ = writer.Write(a.Columns...) // Flush returns the first error
	for _, row := range a.Rows {
		for i, v := range row {
			cells[i] = v.String()
		}
		_ = writer.Write(cells...)
	}
	return writer.Flush()
}
