// Package featurefile adds feature columns to a CSV or Parquet table, in bounded memory.
package featurefile

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"slices"

	"spoor/ingest/file"
	"spoor/internal/grow"
	"spoor/internal/table"
	"spoor/query/feature"
	"spoor/schema"
)

// Options describe the output.
type Options struct {
	Parquet bool
	// Verbatim disables formula escaping in CSV.
	Verbatim bool
	// OnFailure is called, in row order, for each row that is invalid or has a failed feature.
	OnFailure func(line int64, err error)
	// maxBatchBytes, if set, replaces defaultBatchBytes.
	maxBatchBytes int
}

// Summary describes a finished output.
type Summary struct {
	Rows int64 `json:"rows"`
	// Failed counts the rows in which an error left a feature null.
	Failed   int64             `json:"failed"`
	Rules    map[string]string `json:"rules,omitempty"`
	Warnings []string          `json:"warnings,omitempty"`
}

// An entity is read once for each batch that has a row of it, so batches are as large as is safe.
const defaultBatchBytes = 128 << 20

// output is a file format.
type output interface {
	// writeBatch may retain b only if isLast is set.
	writeBatch(b *batch, isLast bool) error
	finish() error
}

// writer is the state of one call of Write.
type writer struct {
	Options
	Summary
	ctx      context.Context
	set      *feature.Set
	output   output
	earliest schema.Time

	// These fields hold the rows of the current batch. inputErrors has the error of each invalid row, by index.
	rows        feature.Batch
	cells       cellList
	lines       []int64
	inputErrors map[int]error
}

// Write writes the rows of input to w in order, with a further column for each of set's features.
func Write(ctx context.Context, set *feature.Set, input *file.Table, w io.Writer, o Options) (Summary, error) {
	if err := set.CheckColumns(input.Header); err != nil {
		return Summary{}, err
	}
	x := &writer{Options: o, ctx: ctx, set: set, earliest: schema.MaxTime, inputErrors: map[int]error{}}
	x.maxBatchBytes = cmp.Or(o.maxBatchBytes, defaultBatchBytes)
	if o.Parquet {
		parquetFile := newParquetOutput(ctx, set, input, w)
		defer parquetFile.spool.Close()
		x.output = parquetFile
	} else {
		rows := table.NewWriter(w)
		rows.Verbatim, x.output = o.Verbatim, &csvOutput{rows, len(input.Header), len(set.Names)}
		if err := rows.Write(slices.Concat(input.Header, set.Names)...); err != nil {
			return Summary{}, err
		}
	}
	if err := x.copyRows(input); err != nil {
		return Summary{}, err
	}
	x.Rules, x.Warnings = set.RuleVersions, set.ListWarnings(ctx, x.earliest)
	return x.Summary, x.output.finish()
}

func (w *writer) copyRows(input *file.Table) error {
	// From Parquet to Parquet, the output copies the columns with their own types.
	if err := readAhead(w.ctx, input, !w.Parquet || input.Parquet == nil, w.addRow); err != nil {
		return err
	}
	return w.writeRows(0, len(w.lines), true)
}

// addRow appends row to the current batch, which it first writes and empties if it is full.
func (w *writer) addRow(row *file.Row) error {
	const intBytes, errorBytes = 8, 256
	size := w.rows.EstimateBytes(len(w.set.Names)) + len(w.cells.Text) + intBytes*(len(w.cells.Ends)+len(w.lines)) + errorBytes*len(w.inputErrors)
	if size >= w.maxBatchBytes {
		if err := w.writeRows(0, len(w.lines), false); err != nil {
			return err
		}
		w.rows.Reset()
		clear(w.inputErrors)
		w.cells, w.lines = cellList{Text: w.cells.Text[:0], Ends: w.cells.Ends[:0]}, w.lines[:0]
	}
	if row.Err != nil {
		w.inputErrors[len(w.lines)] = row.Err
	} else {
		w.earliest = min(w.earliest, row.Time)
	}
	w.rows.AddRow(row.Entity, row.Time)
	w.lines = append(grow.Double(w.lines, 1), row.Line)
	for _, cell := range row.Cells {
		w.cells.addCell(cell)
	}
	return nil
}

// writeRows computes and writes the current batch's rows in [from, to). It splits the range while its results are too large.
func (w *writer) writeRows(from, to int, isLast bool) error {
	results, rowErrors, err := w.set.ComputeBatch(w.ctx, &w.rows, from, to)
	if middle := (from + to) / 2; errors.Is(err, feature.ErrResultsTooLarge) && middle > from {
		if err := w.writeRows(from, middle, false); err != nil {
			return err
		}
		return w.writeRows(middle, to, isLast)
	} else if err != nil {
		return err
	}
	for index, err := range w.inputErrors {
		if index >= from && index < to {
			rowErrors[index-from] = err
		}
	}
	w.Rows, w.Failed = w.Rows+int64(to-from), w.Failed+int64(len(rowErrors))
	for _, index := range slices.Sorted(maps.Keys(rowErrors)) {
		w.OnFailure(w.lines[from+index], rowErrors[index])
	}
	columnCount := len(w.cells.Ends) / max(len(w.lines), 1)
	return w.output.writeBatch(&batch{w.cells.sliceCells(from*columnCount, to*columnCount), w.rows.GetTimes()[from:to], results}, isLast)
}

type csvOutput struct {
	rows                      *table.Writer
	columnCount, featureCount int
}

func (o *csvOutput) writeBatch(b *batch, _ bool) error {
	var cells []string
	var text []byte
	for i := range b.Times {
		cells = cells[:0]
		for column := range o.columnCount {
			cells = append(cells, b.Cells.getCell(i*o.columnCount+column))
		}
		for column := range o.featureCount {
			text = b.Results.GetResult(i*o.featureCount + column).AppendText(text[:0])
			cells = append(cells, string(text))
		}
		if err := o.rows.Write(cells...); err != nil {
			return err
		}
	}
	return nil
}

func (o *csvOutput) finish() error { return o.rows.Flush() }
