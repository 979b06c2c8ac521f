package export

import (
	"slices"

	"spoor/app/export/parquetwriter"
	"spoor/schema"
)

// fieldWriter writes events' fields to their typed columns. Most fields are unchanged from the previous event, so a column's value is
// written as a run, when it changes or at flush.
type fieldWriter struct {
	columns []runColumn
	byName  map[string]*runColumn
	cache   fieldCache[runColumn]
	// byIndex has the column of each field of the last event, or nil for one in otherFields.
	byIndex  []*runColumn
	rowCount int
	// otherFields has the fields that are past maxTypeCount, and those of a new type that arrived after the types were inferred.
	otherFields *parquetwriter.Column
	text        []byte
}

// runColumn is a column whose rows from startRow have value, and are not yet written.
type runColumn struct {
	memberColumn
	startRow int
}

func newFieldWriter(root *valueType, columns []*parquetwriter.Column, otherFields *parquetwriter.Column) fieldWriter {
	w := fieldWriter{columns: make([]runColumn, len(columns)), byName: map[string]*runColumn{}, otherFields: otherFields}
	for i, name := range root.listMemberNames() {
		w.columns[i].typedColumn, w.byName[name] = newTypedColumn(root.members[name], columns[i]), &w.columns[i]
	}
	return w
}

// putFields adds one row. changedIndexes lists the fields that differ from the last row's field at the same index. The fields must remain
// valid until flush.
func (w *fieldWriter) putFields(fields []schema.Field, changedIndexes []int) {
	for len(w.byIndex) < len(fields) {
		w.byIndex = append(w.byIndex, nil)
	}
	// All old values are cleared first, since a field may have moved to a lower index.
	for _, column := range w.byIndex[len(fields):] {
		w.clearValue(column)
	}
	w.byIndex = w.byIndex[:len(fields)]
	for _, i := range changedIndexes {
		w.clearValue(w.byIndex[i])
	}
	findColumn := func(name string) *runColumn { return w.byName[name] }
	for _, i := range changedIndexes {
		field := &fields[i]
		column := w.cache.lookUp(i, field.Name, findColumn)
		if column == nil || !column.valueType.acceptsValue(&field.Value) {
			w.byIndex[i] = nil
			continue
		}
		w.endRun(column)
		w.byIndex[i], column.value = column, field.Value
	}
	w.putOtherFields(fields)
	w.rowCount++
}

// clearValue makes c null from the current row. c may be nil.
func (w *fieldWriter) clearValue(c *runColumn) {
	if c != nil {
		w.endRun(c)
		c.value.Kind = schema.None
	}
}

// endRun writes c's rows before the current one.
func (w *fieldWriter) endRun(c *runColumn) {
	for c.startRow < w.rowCount {
		c.putValue(&c.value)
		if c.startRow++; c.startRow < w.rowCount && c.column.TryRepeatLast(w.rowCount-c.startRow) {
			c.startRow = w.rowCount
		}
	}
}

// flush writes all pending runs.
func (w *fieldWriter) flush() {
	for i := range w.columns {
		w.endRun(&w.columns[i])
	}
}

func (w *fieldWriter) putOtherFields(fields []schema.Field) {
	if !slices.Contains(w.byIndex, nil) {
		w.otherFields.PutNull()
		return
	}
	w.text = w.text[:0]
	for i, field := range fields {
		if w.byIndex[i] == nil {
			w.text = field.Value.AppendJSON(append(schema.AppendString(append(w.text, ','), field.Name), ':'))
		}
	}
	w.text[0] = '{' // replaces the first comma
	w.otherFields.PutBytes(append(w.text, '}'))
}
