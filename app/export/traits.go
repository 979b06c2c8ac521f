package export

import (
	"context"
	"errors"
	"io"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/app/export/parquetwriter"
	"spoor/bitmap/dictionary"
	"spoor/bitmap/trait"
	"spoor/internal/table"
	"spoor/schema"
	"spoor/store/block"
)

// TraitTable has a row for each member, and a column for each of a snapshot of traits.
type TraitTable struct {
	members Members
	names   []string
	views   []*trait.View
}

// SelectTraits returns the members' values of the traits in names, or of all if it is empty.
func (m Members) SelectTraits(ctx context.Context, names []string) (_ *TraitTable, err error) {
	if len(names) == 0 {
		if names, err = m.engine.Querier.ListTraitNames(ctx); err != nil {
			return nil, err
		}
	}
	views, err := m.engine.Querier.OpenTraits(ctx, names)
	return &TraitTable{m, names, views}, err
}

func (t *TraitTable) forEachRow(ctx context.Context, visit func(id string, values []schema.Value) error) error {
	columns, values := make([]*trait.Column, len(t.views)), make([]schema.Value, len(t.views))
	err := t.members.engine.Index.Dictionary.EachID(ctx, t.members.set, func(ordinals []dictionary.Ordinal, ids []string) (err error) {
		batch := roaring.BitmapOf(ordinals...)
		for i := 0; i < len(columns) && err == nil; i++ {
			columns[i], err = t.views[i].ReadColumn(ctx, batch, func(int) error { return nil })
		}
		for n := 0; n < len(ordinals) && err == nil; n++ {
			for i, column := range columns {
				values[i] = column.GetValue(ordinals[n])
			}
			err = visit(ids[n], values)
		}
		return err
	})
	if errors.Is(err, block.ErrMoved) {
		return errors.New("a trait was replaced or compacted during the export: run it again")
	}
	return err
}

// WriteCSV writes a header and the rows, and flushes rows.
func (t *TraitTable) WriteCSV(ctx context.Context, rows *table.Writer) error {
	cells := append([]string{t.members.engine.Schema().Entity}, t.names...)
	if err := rows.Write(cells...); err != nil {
		return err
	}
	err := t.forEachRow(ctx, func(id string, values []schema.Value) error {
		cells[0] = id
		for i, v := range values {
			cells[i+1] = v.String()
		}
		return rows.Write(cells...)
	})
	if err != nil {
		return err
	}
	return rows.Flush()
}

// WriteParquet gives each trait a type that holds its values exactly, or text if they are of several kinds.
func (t *TraitTable) WriteParquet(ctx context.Context, w io.Writer) error {
	var inferrer typeInferrer
	valueTypes := make([]valueType, len(t.names))
	err := t.forEachRow(ctx, func(_ string, values []schema.Value) error {
		for i := range values {
			inferrer.addValue(&valueTypes[i], &values[i])
		}
		return nil
	})
	if err != nil {
		return err
	}
	fields := []parquetwriter.Field{{Name: t.members.engine.Schema().Entity, Required: true, Unique: true}}
	for i, name := range t.names {
		if len(valueTypes[i].listKinds()) > 1 {
			valueTypes[i] = valueType{}
		}
		fields = append(fields, valueTypes[i].buildField(name))
	}
	file := parquetwriter.NewFile(w, fields)
	rows := file.NewRowWriter()
	columns := make([]*typedColumn, len(t.names))
	for i := range columns {
		columns[i] = newTypedColumn(&valueTypes[i], rows.Columns[i+1])
	}
	err = t.forEachRow(ctx, func(id string, values []schema.Value) error {
		rows.Columns[0].PutString(id)
		for i := range values {
			if v := &values[i]; v.Kind != schema.None && fields[i+1].Type == parquetwriter.String {
				rows.Columns[i+1].PutString(v.String())
			} else {
				columns[i].putValue(v)
			}
		}
		return rows.EndRows(1)
	})
	if err == nil {
		err = rows.Flush()
	}
	if err != nil {
		return err
	}
	return file.Close()
}
