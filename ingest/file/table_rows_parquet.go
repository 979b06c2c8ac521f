package file

import (
	"errors"
	"fmt"
	"io"

	"github.com/parquet-go/parquet-go"

	"spoor/schema"
)

// openParquet sets t.Parquet and t.Header if r is a Parquet file.
func (t *Table) openParquet(r io.Reader) (err error) {
	source, ok := r.(interface {
		io.ReaderAt
		io.Seeker
	})
	if !ok {
		return nil
	}
	magic := make([]byte, len(parquetMagic))
	if n, _ := source.ReadAt(magic, 0); string(magic[:n]) != parquetMagic { // the CSV reader reports a read error
		return nil
	}
	size, err := source.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	defer recoverParquetPanic(&err)
	if t.Parquet, err = parquet.OpenFile(source, size, parquetOptions...); err != nil {
		return wrapCorruptParquet(err)
	}
	if t.builder, err = newNodeBuilder(t.Parquet, source); err != nil {
		return wrapCorruptParquet(err)
	}
	for _, column := range t.Parquet.Root().Columns() {
		t.Header = append(t.Header, column.Name())
	}
	return nil
}

func recoverParquetPanic(err *error) {
	if cause := recover(); cause != nil {
		*err = wrapCorruptParquet(fmt.Errorf("%v", cause))
	}
}

func (t *Table) readParquetRows(needsAllColumns bool, visit func(line int64, readCell cellReader) error) (err error) {
	defer recoverParquetPanic(&err)
	r := parquetReader{nodes: make([]*parquetNode, len(t.Header))}
	for i, column := range t.Parquet.Root().Columns() {
		if needsAllColumns || i == t.EntityColumn || i == t.TimeColumn || i == t.dateColumn {
			r.nodes[i] = t.builder.buildNode(column, nodeLevels{})
		}
	}
	if t.builder.err != nil {
		return t.builder.err
	}
	return r.readTables(t.Parquet, t.builder.leaves, func(columns []schema.Column, rowCount, _ int) error {
		idErrors := map[int]string{}
		if entities := &columns[t.EntityColumn]; entities.Kind == schema.ScalarColumn {
			findRoundedIDs(entities, r.nodes[t.EntityColumn], idErrors)
		}
		for slot := range rowCount {
			readCell := func(column int) (schema.Value, error) {
				if column == t.EntityColumn && idErrors[slot] != "" {
					return columns[column].GetValue(slot), errors.New(idErrors[slot])
				}
				return columns[column].GetValue(slot), nil
			}
			r.rowCount++
			if err := visit(r.rowCount, readCell); err != nil {
				return err
			}
		}
		return nil
	})
}
