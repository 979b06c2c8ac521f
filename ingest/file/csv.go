package file

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"spoor/ingest"
	"spoor/internal/table"
	"spoor/schema"
)

func (in *input) readTable(text io.Reader) error {
	t, err := table.OpenText(text, table.Options{Dialect: in.options.Dialect, ExpectedColumns: in.listExpectedColumns()})
	if errors.Is(err, table.ErrNoHeader) {
		return fmt.Errorf("the input is not JSON or Parquet, and parsing it as a table found %w; --rename OLD=NEW maps columns, and --columns names those of a table without a header", err)
	}
	if err != nil {
		return err
	}
	defer t.Close()
	if !t.HasHeader {
		return nil // the input is empty
	}
	eventColumn, err := in.findEventColumn(t.Header)
	if err != nil {
		return err
	}
	var addRow func() error
	if eventColumn >= 0 {
		var event []byte
		addRow = func() error {
			in.batcher.addRecord(convertExportedEvent(&event, t.Cell(eventColumn), t.Line()), nil)
			return nil
		}
	} else {
		l, err := in.newLayout(t.Header)
		if err != nil {
			return err
		}
		builder := csvTableBuilder{rows: csvRows{Reader: t, roles: l.roles}, layout: l, batcher: &in.batcher, values: make([]schema.Value, len(t.Header)),
			isHeaderUTF8: utf8.ValidString(strings.Join(t.Header, ","))}
		addRow = builder.addRow
	}
	for t.Next() {
		err := t.RowErr()
		if err == nil {
			err = addRow()
		}
		if err != nil {
			in.batcher.addRecord(ingest.Record{Data: []byte(t.Raw()), Line: t.Line(), ParseError: err.Error()}, nil)
		}
	}
	return t.Err()
}

// csvTableBuilder collects rows in a table for each chunk.
type csvTableBuilder struct {
	rows         csvRows
	layout       *layout
	batcher      *batcher
	values       []schema.Value // of the current row
	isHeaderUTF8 bool

	table       *schema.Column
	columns     []*schema.Column
	chunkNumber int // the batcher's chunkCount when table was started
}

// startTable reserves about as many slots as the previous table has.
func (b *csvTableBuilder) startTable() {
	previous := b.columns
	b.table, b.columns = b.layout.newTable()
	b.chunkNumber = b.batcher.chunkCount
	for i, column := range previous {
		b.columns[i].Indexes, b.columns[i].Values = make([]int32, 0, len(column.Indexes)*9/8), make([]schema.Value, 0, len(column.Values)*9/8)
	}
}

// addRow submits the reader's current row, or returns the reason to reject it.
func (b *csvTableBuilder) addRow() (err error) {
	const slotBytes, memberBytes = 1, 8
	size, isUTF8 := slotBytes*len(b.values), b.isHeaderUTF8
	for i := range b.values {
		v := &b.values[i]
		if *v, err = b.rows.readCell(i); err != nil {
			return err
		} else if v.Kind != schema.None {
			size, isUTF8 = size+len(b.layout.names[i])+len(v.Text)+memberBytes, isUTF8 && utf8.ValidString(v.Text)
		}
	}
	if b.table == nil || b.chunkNumber != b.batcher.chunkCount {
		b.startTable()
	}
	record := ingest.Record{Row: schema.Row{Table: b.table, Index: int32(len(b.columns[0].Indexes)), Size: int32(size)}, Line: b.rows.Line()}
	for i, v := range b.values {
		b.columns[i].AppendValue(v)
	}
	if b.layout.appendPartitionValues(b.columns, 1); isUTF8 {
		b.batcher.addRow(record)
	} else { // the decoder rejects it, and names the cause
		b.batcher.addRecord(ingest.Record{Data: record.ToJSON(ingest.MaxRecordBytes), Line: record.Line}, nil)
	}
	return nil
}
