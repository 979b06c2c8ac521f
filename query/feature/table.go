package feature

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"spoor/ingest"
	"spoor/internal/table"
	"spoor/query"
	"spoor/query/expr"
	"spoor/schema"
)

// TableRequest is rows and the features to add to them.
type TableRequest struct {
	Rows []map[string]schema.Value `json:"rows" doc:"Objects with the schema's entity and time fields, and any others."`
	Spec
}

// Table has a request's rows in order. Its columns are the entity, the time, the other fields by name, and the features.
type Table struct {
	Columns  []string            `json:"columns"`
	Rows     [][]json.RawMessage `json:"rows"`
	Rules    map[string]string   `json:"rules,omitempty" doc:"NAME@VERSION for each feature that is a published rule."`
	Warnings []string            `json:"warnings,omitempty"`
}

// ListFields returns the entity field, the time field, and the rows' other fields in sorted order.
func (r *TableRequest) ListFields(s *schema.Schema) []string {
	others := map[string]schema.Value{}
	for _, row := range r.Rows {
		maps.Copy(others, row)
	}
	delete(others, s.Entity)
	delete(others, s.Time)
	return append([]string{s.Entity, s.Time}, slices.Sorted(maps.Keys(others))...)
}

// ParseRows returns the entity and the time of each of r.Rows[from:to].
func (r *TableRequest) ParseRows(s *schema.Schema, from, to int) ([]Row, error) {
	keys, err := ingest.NewKeyParser(s, ingest.RecordOptions{})
	if err != nil {
		return nil, err
	}
	rows := make([]Row, to-from)
	for i, object := range r.Rows[from:to] {
		if rows[i].Entity, rows[i].Time, err = keys.Parse(object[s.Entity], object[s.Time], object["date"]); err != nil {
			return nil, query.NewInvalidError("rows[%d]: %v", from+i, err)
		}
	}
	return rows, nil
}

// ListEntityIDs returns the distinct entities of rows.
func ListEntityIDs(rows []Row) []string {
	ids := make([]string, len(rows))
	for i := range rows {
		ids[i] = rows[i].Entity
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// FindEarliestTime returns the minimum time of rows.
func FindEarliestTime(rows []Row) schema.Time {
	earliest := schema.MaxTime
	for i := range rows {
		earliest = min(earliest, rows[i].Time)
	}
	return earliest
}

// ComputeAll is Compute, but fails if any row does. firstIndex is the index of rows[0] in the request.
func (s *Set) ComputeAll(ctx context.Context, rows []Row, firstIndex int) ([]expr.Result, error) {
	results, err := s.Compute(ctx, rows)
	if i := slices.IndexFunc(rows, func(row Row) bool { return row.Err != nil }); i >= 0 && err == nil {
		err = fmt.Errorf("rows[%d]: %w", firstIndex+i, rows[i].Err)
	}
	return results, err
}

// Output is the response to Request, as JSON or CSV.
type Output struct {
	Request *TableRequest
	// Fields are from ListFields, and Results from Compute.
	Fields   []string
	Results  []expr.Result
	Rules    map[string]string
	Warnings []string
}

func (o *Output) listColumns() []string {
	columns := slices.Clone(o.Fields)
	for _, f := range o.Request.Features {
		columns = append(columns, f.Name)
	}
	return columns
}

func (o *Output) getRowResults(index int) []expr.Result {
	count := len(o.Request.Features)
	return o.Results[index*count:][:count]
}

// MarshalJSON encodes o as a Table.
func (o *Output) MarshalJSON() ([]byte, error) {
	t := Table{Columns: o.listColumns(), Rows: make([][]json.RawMessage, len(o.Request.Rows)), Rules: o.Rules, Warnings: o.Warnings}
	for i, row := range o.Request.Rows {
		for _, field := range o.Fields {
			t.Rows[i] = append(t.Rows[i], row[field].AppendJSON(nil))
		}
		for _, result := range o.getRowResults(i) {
			t.Rows[i] = append(t.Rows[i], result.AppendJSON(nil))
		}
	}
	return json.Marshal(t)
}

// WriteCSV writes the header and the rows.
func (o *Output) WriteCSV(w io.Writer) error {
	rows, cells := table.NewWriter(w), o.listColumns()
	err := rows.Write(cells...)
	for i := 0; i < len(o.Request.Rows) && err == nil; i++ {
		for column, field := range o.Fields {
			cells[column] = o.Request.Rows[i][field].String()
		}
		for column, result := range o.getRowResults(i) {
			cells[len(o.Fields)+column] = string(result.AppendText(nil))
		}
		err = rows.Write(cells...)
	}
	return errors.Join(err, rows.Flush())
}
