package featurefile

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"reflect"
	"runtime"
	"slices"
	"unicode/utf8"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress"
	"github.com/parquet-go/parquet-go/encoding"
	"golang.org/x/sync/errgroup"

	"spoor/ingest/file"
	"spoor/internal/spool"
	"spoor/query/expr"
	"spoor/query/feature"
)

// parquetOutput writes a row group for each batch. A column's type depends on all of its values, so it spools every batch before the last.
type parquetOutput struct {
	ctx          context.Context
	input        *file.Table
	w            io.Writer
	featureNames []string
	// cellTypes is empty if the input is Parquet, whose columns are copied.
	cellTypes, featureTypes []columnType

	spool        spool.File
	encoder      *gob.Encoder
	spooledCount int
	last         *batch
}

func newParquetOutput(ctx context.Context, set *feature.Set, input *file.Table, w io.Writer) *parquetOutput {
	o := &parquetOutput{ctx: ctx, input: input, w: w, featureNames: set.Names}
	if input.Parquet == nil {
		o.cellTypes = make([]columnType, len(input.Header))
		o.cellTypes[input.EntityColumn].kind, o.cellTypes[input.TimeColumn].kind = expr.StringResult, expr.TimeResult
	}
	for _, kind := range set.Kinds {
		o.featureTypes = append(o.featureTypes, columnType{kind: kind})
	}
	return o
}

// getCell returns a CSV cell as a value of its column's type so far.
func (o *parquetOutput) getCell(b *batch, row, column int) expr.Result {
	switch cell, kind := b.Cells.getCell(row*len(o.cellTypes)+column), o.cellTypes[column].kind; {
	case cell == "":
		return expr.Result{}
	case kind == expr.TimeResult && b.Times[row] != 0:
		return expr.Result{Kind: expr.TimeResult, Bits: int64(b.Times[row])}
	case kind == expr.TimeResult || kind == expr.StringResult:
		return expr.Result{Kind: expr.StringResult, Text: cell}
	default:
		return parseCell(cell)
	}
}

func (o *parquetOutput) writeBatch(b *batch, isLast bool) error {
	if !utf8.Valid(b.Cells.Text) {
		for i := range b.Cells.Ends {
			if cell := b.Cells.getCell(i); !utf8.ValidString(cell) {
				return fmt.Errorf("column %.100q has text that is not UTF-8, which Parquet requires: %.40q", o.input.Header[i%len(o.cellTypes)], cell)
			}
		}
	}
	for column := range o.cellTypes {
		for row := 0; row < len(b.Times) && o.cellTypes[column].kind != expr.StringResult; row++ {
			o.cellTypes[column].addValue(o.getCell(b, row, column))
		}
	}
	for row := range b.Times {
		for i := range o.featureTypes {
			o.featureTypes[i].addValue(b.Results.GetResult(row*len(o.featureTypes) + i))
		}
	}
	if isLast {
		o.last = b
		return nil
	}
	if o.encoder == nil {
		o.encoder = gob.NewEncoder(&o.spool)
	}
	o.spooledCount++
	return o.encoder.Encode(b)
}

func (o *parquetOutput) buildSchema() (*parquet.Schema, error) {
	var root orderedGroup
	if o.input.Parquet != nil {
		for _, field := range o.input.Parquet.Schema().Fields() {
			root.fields = append(root.fields, copiedField{field})
		}
	}
	names := slices.Concat(o.input.Header[:len(o.cellTypes)], o.featureNames)
	for i, t := range slices.Concat(o.cellTypes, o.featureTypes) {
		if names[i] == "" {
			names[i] = fmt.Sprint("column_", i+1)
		}
		if slices.Contains(names[:i], names[i]) {
			return nil, fmt.Errorf("two columns are named %q, which Parquet does not allow", names[i])
		}
		node := t.getNode()
		if o.input.Parquet == nil && i == o.input.EntityColumn { // ids repeat
			node = parquet.Encoded(node, &parquet.RLEDictionary)
		}
		root.fields = append(root.fields, parquet.Group{names[i]: parquet.Optional(node)}.Fields()[0])
	}
	return parquet.NewSchema("schema", root), nil
}

// orderedGroup is a parquet.Group that does not sort its fields by name.
type orderedGroup struct {
	parquet.Group
	fields []parquet.Field
}

func (g orderedGroup) Fields() []parquet.Field { return g.fields }
func (g orderedGroup) GoType() reflect.Type    { return reflect.TypeFor[map[string]any]() }

// copiedField is an input's column without its encoding and codec, which the library may be unable to write.
type copiedField struct{ parquet.Field }

func (copiedField) Encoding() encoding.Encoding { return nil }
func (copiedField) Compression() compress.Codec { return nil }

func (f copiedField) Fields() (fields []parquet.Field) {
	for _, field := range f.Field.Fields() {
		fields = append(fields, copiedField{field})
	}
	return fields
}

func (o *parquetOutput) finish() (err error) {
	fileSchema, err := o.buildSchema()
	if err != nil {
		return err
	}
	writer := parquet.NewGenericWriter[any](o.w, fileSchema, parquet.Compression(&parquet.Snappy), parquet.DataPageVersion(1), parquet.DefaultEncoding(&parquet.Plain))
	var copier rowCopier
	if o.input.Parquet != nil {
		copier.rows = parquet.MultiRowGroup(o.input.Parquet.RowGroups()...).Rows()
		defer func() { err = errors.Join(err, copier.rows.Close()) }()
	}
	decoder := gob.NewDecoder(o.spool.NewReader())
	for i := range o.spooledCount + 1 {
		b := o.last
		if i < o.spooledCount {
			b = new(batch)
			if err := decoder.Decode(b); err != nil {
				return err
			}
		}
		if err := o.writeRowGroups(writer, b, &copier); err != nil {
			return err
		}
	}
	return writer.Close()
}

// The writer holds a row group in memory. With copied columns, which a batch's size omits, its row count has a limit.
const maxCopiedGroupRows = 1 << 17

func (o *parquetOutput) writeRowGroups(writer *parquet.GenericWriter[any], b *batch, copier *rowCopier) error {
	columns, groupRows := writer.ColumnWriters(), len(b.Times)
	firstFeature := len(columns) - len(o.featureTypes)
	if copier.rows != nil {
		groupRows = maxCopiedGroupRows
	}
	for start := 0; start < len(b.Times); start += groupRows {
		end := min(start+groupRows, len(b.Times))
		var tasks errgroup.Group
		tasks.SetLimit(runtime.GOMAXPROCS(0))
		writeColumn := func(index int, t *columnType, getValue func(row int) expr.Result) {
			tasks.Go(func() error {
				values := make([]parquet.Value, 0, 512)
				for row := start; row < end; row++ {
					if values = append(values, t.toValue(getValue(row), index)); len(values) < cap(values) && row+1 < end {
						continue
					}
					if _, err := columns[index].WriteRowValues(values); err != nil {
						return err
					}
					values = values[:0]
				}
				return o.ctx.Err()
			})
		}
		if copier.rows != nil {
			tasks.Go(func() error { return copier.copyRows(columns[:firstFeature], end-start) })
		}
		for i := range o.cellTypes {
			writeColumn(i, &o.cellTypes[i], func(row int) expr.Result { return o.getCell(b, row, i) })
		}
		for i := range o.featureTypes {
			writeColumn(firstFeature+i, &o.featureTypes[i], func(row int) expr.Result { return b.Results.GetResult(row*len(o.featureTypes) + i) })
		}
		if err := tasks.Wait(); err != nil {
			return err
		}
		if err := writer.Flush(); err != nil {
			return err
		}
	}
	return nil
}

// rowCopier copies a Parquet input's values with their types and levels.
type rowCopier struct {
	rows   parquet.Rows
	buffer [128]parquet.Row
}

func (c *rowCopier) copyRows(columns []*parquet.ColumnWriter, rowCount int) (err error) {
	defer func() {
		if cause := recover(); cause != nil { // the library panics on corrupt data
			err = fmt.Errorf("the Parquet input cannot be copied: %v", cause)
		}
	}()
	for rowCount > 0 {
		n, err := c.rows.ReadRows(c.buffer[:min(rowCount, len(c.buffer))])
		if rowCount -= n; n == 0 || err != nil && !errors.Is(err, io.EOF) {
			return fmt.Errorf("the Parquet input cannot be copied: %w", errors.Join(err, io.ErrUnexpectedEOF))
		}
		for _, row := range c.buffer[:n] {
			for index, values := range row.Range {
				if _, err := columns[index].WriteRowValues(values); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
