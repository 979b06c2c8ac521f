package export

import (
	"maps"
	"slices"
	"strings"

	"spoor/app/export/parquetwriter"
	"spoor/schema"
)

// A value of mixed type is a struct with one of these members set.
var kindNames = [kindCount]string{"boolean", "number", "string", "object", "list"}

// renamedColumnPrefix is prepended to a name until it is unique.
const renamedColumnPrefix = "field_"

// listKinds returns the kinds of t's values. If all are null, it is a column of strings.
func (t *valueType) listKinds() (kinds []jsonKind) {
	for kind := range kindCount {
		if t != nil && t.hasKind[kind] {
			kinds = append(kinds, kind)
		}
	}
	if kinds == nil {
		return []jsonKind{stringKind}
	}
	return kinds
}

func (t *valueType) listMemberNames() []string { return slices.Sorted(maps.Keys(t.members)) }

func (t *valueType) buildField(name string) parquetwriter.Field {
	var alternatives []parquetwriter.Field
	for _, kind := range t.listKinds() {
		field := parquetwriter.Field{Name: kindNames[kind], Type: parquetwriter.String}
		switch {
		case kind == booleanKind:
			field.Type = parquetwriter.Boolean
		case kind == numberKind:
			field.Type, field.Scale = t.numbers.getColumnType(), t.numbers.scale
		case kind == listKind:
			field.Type, field.Children = parquetwriter.List, []parquetwriter.Field{t.element.buildField("")}
		case kind == objectKind && len(t.members) == 0: // Parquet has no empty struct
			field.Type, field.Children = parquetwriter.Map, []parquetwriter.Field{{Required: true}, t.mapValue.buildField("")}
		case kind == objectKind:
			field.Type, field.Children = parquetwriter.Struct, t.appendMemberFields(nil)
		}
		alternatives = append(alternatives, field)
	}
	if len(alternatives) > 1 {
		return parquetwriter.Field{Name: name, Type: parquetwriter.Struct, Children: alternatives}
	}
	alternatives[0].Name = name
	return alternatives[0]
}

// appendMemberFields appends a field for each member, in name order. Names are unique regardless of case, which DuckDB and Spark ignore.
func (t *valueType) appendMemberFields(fields []parquetwriter.Field) []parquetwriter.Field {
	usedNames := map[string]bool{"": true}
	for _, field := range fields {
		usedNames[field.Name] = true
	}
	claimName := func(name string) bool {
		wasUsed := usedNames[strings.ToLower(name)]
		usedNames[strings.ToLower(name)] = true
		return !wasUsed
	}
	start := len(fields)
	for _, name := range t.listMemberNames() {
		fields = append(fields, t.members[name].buildField(name))
	}
	var collisions []*parquetwriter.Field
	for i := len(fields) - 1; i >= start; i-- { // backwards, so that a lower-case name takes precedence
		if !claimName(fields[i].Name) {
			collisions = append(collisions, &fields[i])
		}
	}
	for _, field := range collisions {
		for !claimName(field.Name) {
			field.Name = renamedColumnPrefix + field.Name
		}
	}
	return fields
}

// typedColumn writes values to the column that valueType.buildField describes.
type typedColumn struct {
	valueType *valueType
	column    *parquetwriter.Column
	isMixed   bool
	byKind    [kindCount]*parquetwriter.Column

	element, mapValue *typedColumn
	members           memberColumns
}

func newTypedColumn(t *valueType, column *parquetwriter.Column) *typedColumn {
	kinds := t.listKinds()
	c := &typedColumn{valueType: t, column: column, isMixed: len(kinds) > 1}
	for i, kind := range kinds {
		if c.isMixed {
			column = c.column.Children[i]
		}
		switch c.byKind[kind] = column; {
		case kind == listKind:
			c.element = newTypedColumn(t.element, column.Children[0])
		case kind == objectKind && len(t.members) == 0:
			c.mapValue = newTypedColumn(t.mapValue, column.Children[1])
		case kind == objectKind:
			c.members = newMemberColumns(t, column.Children)
		}
	}
	return c
}

// putValue writes v, which c.valueType must accept.
func (c *typedColumn) putValue(v *schema.Value) {
	if v.Kind == schema.None {
		c.column.PutNull()
		return
	}
	kind := getJSONKind(v)
	if c.isMixed {
		for other, column := range c.byKind {
			if column != nil && jsonKind(other) != kind {
				column.PutNull()
			}
		}
	}
	switch column := c.byKind[kind]; kind {
	case stringKind:
		column.PutString(v.Text)
	case numberKind:
		c.valueType.numbers.putNumber(column, v)
	case booleanKind:
		column.PutBoolean(v.Int != 0)
	default:
		c.putChildren(kind, v)
	}
}

func (c *typedColumn) putChildren(kind jsonKind, v *schema.Value) {
	if kind == objectKind && c.mapValue == nil {
		forEachChild(v, func(name string, member schema.Value) {
			if member.Kind != schema.None {
				c.members.byName[name].value = member
			}
		})
		c.members.putValues()
		return
	}
	column, entryCount := c.byKind[kind], 0
	forEachChild(v, func(name string, child schema.Value) {
		column.BeginEntry(entryCount)
		if entryCount++; kind == listKind {
			c.element.putValue(&child)
		} else {
			column.Children[0].PutString(name)
			c.mapValue.putValue(&child)
		}
	})
	if entryCount == 0 {
		column.PutEmpty()
	}
}

// memberColumns buffers the members of one object, so that absent ones are written as nulls.
type memberColumns struct {
	columns []memberColumn
	byName  map[string]*memberColumn
}

type memberColumn struct {
	*typedColumn
	value schema.Value
}

func newMemberColumns(t *valueType, columns []*parquetwriter.Column) memberColumns {
	m := memberColumns{make([]memberColumn, len(t.members)), map[string]*memberColumn{}}
	for i, name := range t.listMemberNames() {
		m.columns[i].typedColumn, m.byName[name] = newTypedColumn(t.members[name], columns[i]), &m.columns[i]
	}
	return m
}

func (m *memberColumns) putValues() {
	for i := range m.columns {
		c := &m.columns[i]
		c.putValue(&c.value)
		c.value.Kind = schema.None
	}
}

// fieldCache caches a lookup by a field's index in its event, since consecutive events mostly have the same fields.
type fieldCache[T any] []struct {
	name   string
	result *T
}

func (c *fieldCache[T]) lookUp(index int, name string, find func(name string) *T) *T {
	if index == len(*c) {
		*c = slices.Grow(*c, 1)[:index+1]
	}
	entry := &(*c)[index]
	if entry.name != name || entry.result == nil {
		entry.name, entry.result = strings.Clone(name), find(name)
	}
	return entry.result
}
