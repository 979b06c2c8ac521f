package file

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/parquet-go/parquet-go"

	"spoor/ingest"
	"spoor/internal/table"
	"spoor/schema"
)

// Table reads the entity and time of each row of a CSV, TSV or Parquet table as Ingest does, and stores nothing.
type Table struct {
	Header                   []string // as written
	EntityColumn, TimeColumn int
	// Parquet is nil for CSV and TSV.
	Parquet *parquet.File

	in         *input
	layout     *layout
	text       *table.Reader
	builder    *nodeBuilder
	dateColumn int // -1 if there is none
	keys       *ingest.KeyParser
	row        Row
}

// Row is a row of a Table. Its strings may be retained, but not its Cells slice.
type Row struct {
	Line   int64
	Entity string      // normalised
	Time   schema.Time // 0 if Err is set
	// Err is why the entity or the time is invalid.
	Err error
	// Cells has the text of each column.
	Cells []string
}

// OpenTable reads a table's header. Parquet needs an r that is an io.ReaderAt and an io.Seeker. Of o, it uses Schema, Rename, DateOrder,
// DateField and Dialect.
func OpenTable(r io.Reader, o Options) (*Table, error) {
	t, err := openTable(r, o, (&input{options: o}).listExpectedColumns())
	if err != nil {
		return nil, err
	}
	if err := t.findColumns(); err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

// openTable reads the header, which expectedColumns identify among title lines.
func openTable(r io.Reader, o Options, expectedColumns []string) (_ *Table, err error) {
	t := &Table{in: &input{options: o}}
	if t.keys, err = ingest.NewKeyParser(o.Schema, ingest.RecordOptions{DateOrder: o.DateOrder}); err != nil {
		return nil, err
	}
	if err := t.openParquet(r); err != nil {
		return nil, err
	}
	if t.Parquet == nil {
		if t.text, err = table.Open(r, table.Options{Dialect: o.Dialect, ExpectedColumns: expectedColumns}); err != nil {
			return nil, fmt.Errorf("the input is not Parquet, and cannot be read as CSV: %w", err)
		}
		t.Header = t.text.Header
	}
	if len(t.Header) == 0 {
		t.Close()
		return nil, errors.New("the input is empty: expected a header row")
	}
	return t, nil
}

func (t *Table) findColumns() (err error) {
	if t.layout, err = t.in.newLayout(t.Header); err != nil {
		return err
	}
	t.EntityColumn, t.TimeColumn = slices.Index(t.layout.roles, entityRole), slices.Index(t.layout.roles, timeRole)
	names, err := t.in.resolveFieldNames(t.Header)
	t.dateColumn = slices.IndexFunc(names, func(name string) bool { return table.EqualNames(name, cmp.Or(t.in.options.DateField, "date")) })
	if t.dateColumn < 0 && t.in.options.DateField != "" {
		return fmt.Errorf("--date-field: no column is named %.100q", t.in.options.DateField)
	}
	return err
}

// Close releases the decompressor, and does not close the input.
func (t *Table) Close() {
	if t.text != nil {
		t.text.Close()
	}
}

// ReadRows visits each row in order. Row.Cells is empty unless needsCells is set. A row that cannot be split into cells is an error.
func (t *Table) ReadRows(needsCells bool, visit func(*Row) error) error {
	return t.readRows(needsCells, func(line int64, readCell cellReader) error {
		t.row.Cells = t.row.Cells[:0]
		for column := 0; needsCells && column < len(t.Header); column++ {
			if t.text != nil {
				t.row.Cells = append(t.row.Cells, t.text.Cell(column))
			} else {
				v, _ := readCell(column) // fillRow reports an invalid id
				t.row.Cells = append(t.row.Cells, v.String())
			}
		}
		return visit(t.fillRow(line, readCell))
	})
}

// cellReader returns a value of the current row.
type cellReader func(column int) (schema.Value, error)

// readRows visits each row in order. Unless needsAllColumns is set, only the entity, the time and the date may be read.
func (t *Table) readRows(needsAllColumns bool, visit func(line int64, readCell cellReader) error) error {
	if t.Parquet != nil {
		return t.readParquetRows(needsAllColumns, visit)
	}
	readCell := (&csvRows{Reader: t.text, roles: t.layout.roles}).readCell
	for t.text.Next() {
		if err := t.text.RowErr(); err != nil {
			return fmt.Errorf("line %d: %w", t.text.Line(), err)
		}
		if err := visit(t.text.Line(), readCell); err != nil {
			return err
		}
	}
	return t.text.Err()
}

func (t *Table) fillRow(line int64, readCell cellReader) *Row {
	var date schema.Value
	if t.dateColumn >= 0 {
		date, _ = readCell(t.dateColumn) // a missing date is reported if the time needs it
	}
	entity, entityErr := readCell(t.EntityColumn)
	eventTime, timeErr := readCell(t.TimeColumn)
	row := &t.row
	if row.Line, row.Entity, row.Time, row.Err = line, "", 0, cmp.Or(entityErr, timeErr); row.Err == nil {
		row.Entity, row.Time, row.Err = t.keys.Parse(entity, eventTime, date)
	}
	return row
}
