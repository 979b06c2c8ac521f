package file

import (
	"cmp"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"spoor/schema"
)

// AttributeTable reads a CSV, TSV or Parquet table that has the entity's column, an optional time column, and a column for each attribute.
type AttributeTable struct {
	// Names has the attributes, including the partitions.
	Names []string

	table      *Table
	columns    []int // of the attributes that are not partitions
	unnamed    []int // the columns with no header, which must be empty
	partitions []schema.Value
}

// AttributeRow is a row of an AttributeTable. It is valid until the callback returns.
type AttributeRow struct {
	Line   int64
	Entity string      // normalised, or "" for a placeholder
	Time   schema.Time // 0 if the row has none
	Values []schema.Value
}

// OpenAttributeTable is OpenTable for a table of attributes. It also uses o.TextColumns and o.Partitions. If only is not empty, other
// attributes are skipped.
func OpenAttributeTable(r io.Reader, o Options, only []string) (*AttributeTable, error) {
	expected := slices.Concat([]string{o.Schema.Entity, o.Schema.Time}, getSortedKeys(o.Rename), o.TextColumns, only)
	t, err := openTable(r, o, expected)
	if err != nil {
		return nil, err
	}
	a := &AttributeTable{table: t}
	if err := a.findColumns(only); err != nil {
		t.Close()
		return nil, err
	}
	return a, nil
}

// Close releases the decompressor, and does not close the input.
func (a *AttributeTable) Close() { a.table.Close() }

func (a *AttributeTable) findColumns(only []string) error {
	t, o := a.table, &a.table.in.options
	names, err := t.in.resolveFieldNames(t.Header)
	if err != nil {
		return err
	}
	t.EntityColumn, t.TimeColumn, t.dateColumn = slices.Index(names, o.Schema.Entity), slices.Index(names, o.Schema.Time), -1
	if t.EntityColumn < 0 {
		return fmt.Errorf("no column is named %s: give --rename COLUMN=%[1]s for one of %.300s", o.Schema.Entity, strings.Join(t.Header, ", "))
	}
	for _, name := range o.TextColumns {
		if !slices.Contains(names, name) {
			return fmt.Errorf("--text: no column is named %s among %.300s", name, strings.Join(names, ", "))
		}
	}
	isSelected := func(name string) bool { return len(only) == 0 || slices.Contains(only, name) }
	t.layout = &layout{roles: make([]columnRole, len(names))}
	for column, name := range names {
		header := strings.TrimSpace(t.Header[column])
		switch role := t.in.getColumnRole(name, nil); {
		case header != "" && slices.Index(t.Header, t.Header[column]) < column:
			return fmt.Errorf("two columns are named %.100q: rename or remove one", header)
		case column == t.EntityColumn:
			t.layout.roles[column] = entityRole
		case column == t.TimeColumn:
			t.layout.roles[column] = timeRole
		case !isSelected(name) || header == "" && column == 0 || rowIndexPattern.MatchString(name):
		case header == "":
			a.unnamed = append(a.unnamed, column)
		default:
			if a.Names, a.columns = append(a.Names, name), append(a.columns, column); role == textRole || role == versionRole {
				t.layout.roles[column] = role
			}
		}
	}
	for _, partition := range o.Partitions {
		if matchColumnName(names, partition.Name) == "" && isSelected(partition.Name) {
			a.Names, a.partitions = append(a.Names, partition.Name), append(a.partitions, partition.Value)
		}
	}
	return nil
}

// ReadRows visits each row in order. An invalid row is an error, since a partial table is indistinguishable from a complete one.
func (a *AttributeTable) ReadRows(visit func(*AttributeRow) error) error {
	row := &AttributeRow{Values: append(make([]schema.Value, len(a.columns)), a.partitions...)}
	return a.table.readRows(true, func(line int64, readCell cellReader) error {
		row.Line = line
		if err := cmp.Or(a.readKey(row, readCell), a.readValues(row, readCell)); err != nil {
			return fmt.Errorf("line %d: %w", line, err)
		}
		return visit(row)
	})
}

func (a *AttributeTable) readKey(row *AttributeRow, readCell cellReader) error {
	t := a.table
	entity, err := readCell(t.EntityColumn)
	if err != nil {
		return err
	}
	if entity.Kind == schema.Composite || len(entity.Text) > schema.MaxIDBytes {
		return fmt.Errorf("an id must be text or a number of up to %d bytes, got %.60q", schema.MaxIDBytes, entity)
	}
	if row.Entity, row.Time = entity.AsEntity().Text, 0; row.Entity == "" || t.TimeColumn < 0 {
		return nil
	}
	rowTime, err := readCell(t.TimeColumn)
	if err == nil && rowTime.Kind != schema.None {
		_, row.Time, err = t.keys.Parse(entity, rowTime, schema.Value{})
	}
	return err
}

func (a *AttributeTable) readValues(row *AttributeRow, readCell cellReader) error {
	for _, column := range a.unnamed {
		if v, _ := readCell(column); v.Kind != schema.None {
			return fmt.Errorf("column %d has a value but no header", column+1)
		}
	}
	for i, column := range a.columns {
		v, err := readCell(column)
		switch role := a.table.layout.roles[column]; {
		case err != nil:
			return err
		case v == schema.Text(""):
			v = schema.Value{}
		case v.Kind == schema.Composite || v.Kind != schema.None && role == textRole:
			v = schema.Text(v.String())
		case v.Kind == schema.String && role == plainRole && a.table.text != nil:
			v = parseAttribute(v.Text)
		}
		row.Values[i] = v
	}
	return nil
}

var paddedDecimalPattern = regexp.MustCompile(`^-?(?:0|[1-9]\d*)\.\d+$`)

// parseAttribute converts the text that an event would keep verbatim, but that is of use only as a boolean or a number, such as 19.90.
func parseAttribute(text string) schema.Value {
	if boolean, ok := schema.ParseBoolean(text); ok {
		return boolean
	}
	if strings.HasSuffix(text, "0") && paddedDecimalPattern.MatchString(text) {
		return schema.ParseNumber(text)
	}
	return schema.Text(text)
}
