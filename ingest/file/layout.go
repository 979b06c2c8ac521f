package file

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"spoor/internal/table"
	"spoor/schema"
)

type columnRole uint8

const (
	plainRole columnRole = iota
	entityRole
	idRole
	linkedIDRole // of one of the schema's other entity types
	timeRole
	textRole // the cell is a string, even if it is all digits
	degreesRole
	radiusRole
	nestedRole   // the cell may contain JSON
	versionRole  // 11.0 is not the integer 11
	rowIndexRole // an integer is a data frame's row number, which differs between exports of one event
)

// layout arranges the columns of CSV or Parquet as the members of an event.
type layout struct {
	// names and roles describe the file's columns, and then the partitions.
	names []string
	roles []columnRole
	// groups has the top-level columns, then those within position, wifi and cell.
	groups     [4][]columnMember
	partitions []schema.Value
}

type columnMember struct {
	column int
	name   string
}

var groupNames = [4]string{"", schema.PositionField, schema.WiFiField, schema.CellField}

var positionColumns = map[string]string{"lat": "lat", "latitude": "lat", "lon": "lon", "lng": "lon", "long": "lon", "longitude": "lon", "accuracy": "accuracy"}

// rowIndexPattern matches the names that pandas gives an unnamed index in Parquet, and after reading it back from CSV.
var rowIndexPattern = regexp.MustCompile(`^(?:[Uu]nnamed: 0(?:\.\d+)*|__index_level_\d+__)$`)

func getSortedKeys(m map[string]string) []string { return slices.Sorted(maps.Keys(m)) }

// listExpectedColumns returns the column names that the schema or the options refer to.
func (in *input) listExpectedColumns() []string {
	s := in.options.Schema
	return slices.Concat([]string{s.Entity, s.Time, s.ID}, getSortedKeys(in.options.Rename), in.listMappedColumns(), s.Indexed, s.Entities,
		groupNames[1:], getSortedKeys(positionColumns), []string{schema.RevisionField, cmp.Or(in.options.DateField, s.Time)}, in.options.TextColumns)
}

// listMappedColumns returns the columns that the mapping may read.
func (in *input) listMappedColumns() (columns []string) {
	if in.mapping != nil {
		for _, path := range in.mapping.Sources() {
			root, _, _ := strings.Cut(path, ".")
			columns = append(columns, path, root)
		}
	}
	return columns
}

// matchColumnName returns the element of names that column matches, or "".
func matchColumnName(names []string, column string) string {
	if slices.Contains(names, column) {
		return column
	}
	if index := slices.IndexFunc(names, func(name string) bool { return table.EqualNames(name, column) }); index >= 0 {
		return names[index]
	}
	return ""
}

func (in *input) newLayout(header []string) (*layout, error) {
	l := new(layout)
	for _, partition := range in.options.Partitions {
		if matchColumnName(header, partition.Name) == "" {
			header, l.partitions = append(slices.Clip(header), partition.Name), append(l.partitions, partition.Value)
		}
	}
	if len(header) > schema.MaxFields {
		return nil, fmt.Errorf("the table has more than %d columns", schema.MaxFields)
	}
	names, err := in.resolveFieldNames(header)
	if err != nil {
		return nil, err
	}
	s, mapped := in.options.Schema, in.listMappedColumns()
	for _, required := range []string{s.Entity, s.Time} {
		if in.mapping == nil && !slices.Contains(names, required) {
			return nil, fmt.Errorf("no column is named %s: give --rename COLUMN=%s for one of %.300s, or --columns if that is not a header", required, required, strings.Join(header, ", "))
		}
	}
	for _, name := range in.options.TextColumns {
		if !slices.Contains(names, name) {
			return nil, fmt.Errorf("--text: no column is named %s among %.300s", name, strings.Join(names, ", "))
		}
	}
	hasPosition := !slices.Contains(names, schema.PositionField) &&
		slices.ContainsFunc(names, func(name string) bool { return positionColumns[name] == "lat" })
	l.names, l.roles = names, make([]columnRole, len(names))
	for column, name := range names {
		l.roles[column] = in.getColumnRole(name, mapped)
		if l.roles[column] == plainRole && (name == "column_1" && header[0] == "" || rowIndexPattern.MatchString(name)) {
			l.roles[column] = rowIndexRole
		}
		if qualifiedName := "position." + positionColumns[name]; hasPosition && positionColumns[name] != "" && !slices.Contains(mapped, name) && !slices.Contains(names, qualifiedName) {
			name, names[column] = qualifiedName, qualifiedName
		}
		parent, childName, _ := strings.Cut(name, ".")
		group := max(slices.Index(groupNames[:], parent), 0)
		if group == 0 || childName == "" || slices.Contains(names, parent) {
			group, childName = 0, name
		} else if parent == schema.PositionField && childName == "accuracy" {
			l.roles[column] = radiusRole
		} else if parent == schema.PositionField && positionColumns[childName] != "" {
			l.roles[column] = degreesRole
		} else if parent == schema.WiFiField && (childName == "bssid" || childName == "ssid") {
			l.roles[column] = textRole
		}
		l.groups[group] = append(l.groups[group], columnMember{column, childName})
	}
	for i, role := range l.roles[len(names)-len(l.partitions):] {
		if role == textRole && l.partitions[i].IsNumber() {
			l.partitions[i] = schema.Text(l.partitions[i].String())
		}
	}
	return l, nil
}

func (in *input) getColumnRole(name string, mapped []string) columnRole {
	populates := func(field string) bool {
		return name == field || in.mapping != nil && slices.Contains(in.mapping.Spec().Fields[field], name)
	}
	switch s := in.options.Schema; {
	case slices.Contains(in.options.TextColumns, name):
		return textRole
	case populates(s.Entity):
		return entityRole
	case populates(s.ID):
		return idRole
	case populates(s.Time):
		return timeRole
	case slices.Contains(groupNames[1:], name):
		return nestedRole
	case slices.ContainsFunc(s.Entities, populates):
		return linkedIDRole
	case isVersionName(name):
		return versionRole
	case slices.Contains(mapped, name):
		return nestedRole
	}
	return plainRole
}

// resolveFieldNames returns a unique field name for each column.
func (in *input) resolveFieldNames(header []string) ([]string, error) {
	o, expected := &in.options, in.listExpectedColumns()
	names := make([]string, len(header))
	isCapitalized := false
	for i, column := range header {
		if name := matchColumnName(expected, column); name != "" && (name == column || !slices.Contains(header, name)) {
			names[i] = name
			isCapitalized = isCapitalized || name != column && name == strings.ToLower(column) && (name == o.Schema.Entity || name == o.Schema.Time)
		}
	}
	for i, column := range header {
		// If the entity or time column is capitalized, the other columns are assumed to be too.
		if column = strings.TrimSpace(column); isCapitalized {
			column = strings.ToLower(column)
		}
		names[i] = cmp.Or(names[i], column, fmt.Sprint("column_", i+1))
	}
	originalNames := slices.Clone(names)
	for _, old := range getSortedKeys(o.Rename) {
		index := slices.Index(originalNames, matchColumnName(originalNames, old))
		if index < 0 {
			return nil, fmt.Errorf("--rename: no column is named %s among %.300s", old, strings.Join(header, ", "))
		}
		if displaced := slices.Index(originalNames, o.Rename[old]); displaced >= 0 && names[displaced] == originalNames[displaced] {
			names[displaced] = "sent_" + names[displaced]
		}
		names[index] = o.Rename[old]
	}
	usedNames := map[string]bool{}
	for i := range names {
		for usedNames[names[i]] {
			names[i] = fmt.Sprint(names[i], "_", i+1)
		}
		usedNames[names[i]] = true
	}
	return names, nil
}

// newTable returns a table with no rows, and the column in it for each of l.names.
func (l *layout) newTable() (table *schema.Column, columns []*schema.Column) {
	columns = make([]*schema.Column, len(l.names))
	newGroup := func(group int) schema.Column {
		children := make([]schema.Column, len(l.groups[group]), len(l.groups[group])+len(l.groups))
		for i, member := range l.groups[group] {
			children[i].Name, columns[member.column] = member.name, &children[i]
		}
		return schema.Column{Name: groupNames[group], Kind: schema.GroupColumn, Children: children}
	}
	table = new(newGroup(0))
	for group := 1; group < len(l.groups); group++ {
		if len(l.groups[group]) > 0 {
			table.Children = append(table.Children, newGroup(group)) // within its capacity, so columns stays valid
		}
	}
	return table, columns
}

// appendPartitionValues adds rowCount slots to each partition's column.
func (l *layout) appendPartitionValues(columns []*schema.Column, rowCount int) {
	for i, column := range columns[len(columns)-len(l.partitions):] {
		column.Dictionary = l.partitions[i : i+1]
		for range rowCount {
			column.Indexes = append(column.Indexes, 1)
		}
	}
}
