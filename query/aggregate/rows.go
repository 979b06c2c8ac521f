package aggregate

import (
	"slices"

	"spoor/schema"
)

// Row is a group's key followed by its metrics. A null cell has the kind schema.None.
type Row = []schema.Value

// Page selects and orders the rows of a table.
type Page struct {
	// OrderBy is 1 + the index of the metric to sort by, descending, or 0. Keys break ties.
	OrderBy int
	// After, if not nil, is the last row of the previous page.
	After Row
	// Limit, if not 0, is the maximum number of rows.
	Limit int
}

type groupRow struct {
	cells      Row
	encodedKey string
}

// ListRows returns the page's rows. An aggregation without a key has one row, even if no event matched.
func (t *Table) ListRows() []Row {
	if d := t.definition; len(t.groups) == 0 && d.FloorTime == nil && len(d.GroupBy) == 0 {
		t.groups[""] = t.newGroup()
	}
	page := t.computePage()
	rows := make([]Row, len(page))
	for i := range page {
		rows[i] = page[i].cells
	}
	return rows
}

func (t *Table) computePage() []groupRow {
	d, rows := t.definition, make([]groupRow, 0, len(t.groups))
	for key, g := range t.groups {
		if cells := t.computeRow(g); cells != nil && (d.After == nil || t.compareRows(cells, d.After) > 0) {
			rows = append(rows, groupRow{cells, key})
		}
	}
	slices.SortFunc(rows, func(a, b groupRow) int { return t.compareRows(a.cells, b.cells) })
	if d.Limit > 0 {
		return rows[:min(len(rows), d.Limit)]
	}
	return rows
}

// pruneCompleteGroups keeps a top N of entities in bounded memory: if the key includes the entity, a group is final once that has ended.
func (t *Table) pruneCompleteGroups() {
	const slackGroups = 1024
	d := t.definition
	if d.Limit == 0 || len(t.groups) < 2*d.Limit+slackGroups || !slices.Contains(d.GroupBy, d.Schema.Entity) {
		return
	}
	kept := make(map[string]*group, 2*d.Limit+slackGroups)
	for _, row := range t.computePage() {
		kept[row.encodedKey] = t.groups[row.encodedKey]
		delete(t.groups, row.encodedKey)
	}
	for _, g := range t.groups {
		_ = t.reserve(g, -g.reservedBytes) // the next reservation reports an excess
	}
	t.groups, t.lastGroup = kept, nil
}

func (t *Table) compareRows(a, b Row) int {
	keyLength := len(a) - len(t.slots)
	if column := keyLength + t.definition.OrderBy - 1; column >= keyLength {
		if order := b[column].Compare(a[column]); order != 0 {
			return order
		}
	}
	return slices.CompareFunc(a[:keyLength], b[:keyLength], schema.Value.Compare)
}

func (t *Table) appendKey(dst Row, g *group) Row {
	if t.definition.FloorTime != nil {
		dst = append(dst, schema.Text(g.period.String()))
	}
	return append(dst, g.values...)
}

// computeRow returns nil for a group that Definition.CountEntities omits.
func (t *Table) computeRow(g *group) Row {
	row, entityCount := t.appendKey(make(Row, 0, 1+len(g.values)+len(t.slots)), g), g.entityCount
	if g.members != nil {
		if entityCount = int64(t.definition.CountEntities(g.members)); entityCount == 0 && len(row) > 0 {
			return nil
		}
	}
	for i, m := range t.definition.Metrics {
		switch m.Function {
		case Events:
			row = append(row, schema.Integer(g.eventCount))
		case Entities:
			row = append(row, schema.Integer(entityCount))
		case Distinct:
			row = append(row, schema.Integer(int64(len(g.distinct[t.slots[i]]))))
		default:
			row = append(row, m.Function.computeStatistic(&g.stats[t.slots[i]]))
		}
	}
	return row
}
