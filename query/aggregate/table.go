// Package aggregate has aggregators that each worker of a scan fills on its own, and that merge to the same result in any order.
package aggregate

import (
	"maps"
	"slices"
	"unsafe"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/query/match"
	"spoor/schema"
)

// Definition describes a grouped aggregation. A row has the period if FloorTime is set, the values of GroupBy, and then Metrics.
type Definition struct {
	Schema *schema.Schema
	Match  match.Match
	// FloorTime, if set, returns the start of the period that contains a time.
	FloorTime func(schema.Time) schema.Time
	GroupBy   []string
	// EntityValues reads, by ordinal, those of GroupBy that are attributes of the entity and not dimensions of its events.
	EntityValues map[string]func(ordinal uint32) schema.Value
	Metrics      []Metric
	Page
	// CountEntities, if set, computes the metric Entities from a group's ordinals. A group for which it returns 0 is omitted.
	CountEntities func(*roaring.Bitmap) uint64
	// IsSelected, if set, chooses by their keys the groups whose entities are added to Table.Selected.
	IsSelected func(key []schema.Value) bool
	Budget     *Budget
}

// ListDimensions returns the dimensions that d reads.
func (d *Definition) ListDimensions() []string {
	names := d.Match.ListDimensions()
	for _, name := range d.GroupBy {
		if d.EntityValues[name] == nil {
			names = append(names, name)
		}
	}
	for _, m := range d.Metrics {
		if m.Dimension != "" {
			names = append(names, m.Dimension)
		}
	}
	return names
}

// Table aggregates events by group. It is not safe for concurrent use.
type Table struct {
	// Selected has the ordinals of the entities in the groups that Definition.IsSelected accepts.
	Selected *roaring.Bitmap

	definition *Definition
	matcher    match.Matcher
	groupBy    []match.Dimension
	// entityValues has Definition.EntityValues for each of groupBy.
	entityValues []func(ordinal uint32) schema.Value
	// numeric and distinct are the dimensions of group.stats and group.distinct, and slots has each metric's index in one of them.
	numeric, distinct []match.Dimension
	slots             []int
	groups            map[string]*group

	entityNumber int64
	ordinal      uint32

	// The key and group of the previous event, which the next one often shares.
	period    schema.Time
	key       []schema.Value
	lastGroup *group

	groupValues [][]schema.Value
	values      []schema.Value
	encodedKey  []byte
}

type group struct {
	period                  schema.Time
	values                  []schema.Value
	eventCount, entityCount int64
	lastEntityNumber        int64
	stats                   []schema.Stats
	distinct                []map[schema.Value]struct{}
	members                 *roaring.Bitmap // if Definition.CountEntities is set
	isSelected              bool
	reservedBytes           int
}

// NewTable returns an empty table.
func NewTable(d *Definition) *Table {
	t := &Table{Selected: roaring.New(), definition: d, matcher: d.Match.NewMatcher(), groups: map[string]*group{},
		key: make([]schema.Value, len(d.GroupBy)), groupValues: make([][]schema.Value, len(d.GroupBy)), slots: make([]int, len(d.Metrics))}
	for _, name := range d.GroupBy {
		t.groupBy = append(t.groupBy, match.NewDimension(d.Schema, name))
		t.entityValues = append(t.entityValues, d.EntityValues[name])
	}
	for i, m := range d.Metrics {
		dimensions := &t.numeric
		if m.Function < Distinct {
			continue
		} else if m.Function == Distinct {
			dimensions = &t.distinct
		}
		if t.slots[i] = slices.IndexFunc(*dimensions, func(other match.Dimension) bool { return other.Name == m.Dimension }); t.slots[i] < 0 {
			t.slots[i], *dimensions = len(*dimensions), append(*dimensions, match.NewDimension(d.Schema, m.Dimension))
		}
	}
	return t
}

// StartEntity precedes the events of each entity, which no other table may receive. Only CountEntities, IsSelected and
// EntityValues need ordinal.
func (t *Table) StartEntity(ordinal uint32) {
	t.entityNumber, t.ordinal = t.entityNumber+1, ordinal
	for i, readValue := range t.entityValues {
		if readValue != nil {
			t.groupValues[i] = append(t.groupValues[i][:0], readValue(ordinal))
		}
	}
	t.pruneCompleteGroups()
}

// Add takes events of the current entity.
func (t *Table) Add(events []*schema.Event) error {
	for _, e := range events {
		if !t.matcher.Matches(e) {
			continue
		}
		if t.definition.FloorTime != nil {
			t.period = t.definition.FloorTime(e.Time)
		}
		for i := range t.groupBy {
			if t.entityValues[i] != nil {
				continue
			}
			if t.groupValues[i] = t.groupBy[i].ReadValues(t.groupValues[i], e); len(t.groupValues[i]) == 0 {
				t.groupValues[i] = append(t.groupValues[i], schema.Value{})
			}
		}
		if err := t.addToGroups(e, 0); err != nil {
			return err
		}
	}
	return nil
}

// addToGroups adds e under each combination of its values of the dimensions from index on.
func (t *Table) addToGroups(e *schema.Event, index int) error {
	if index == len(t.key) {
		g, err := t.findGroup()
		if err != nil {
			return err
		}
		return t.addToGroup(g, e)
	}
	for _, t.key[index] = range t.groupValues[index] {
		if err := t.addToGroups(e, index+1); err != nil {
			return err
		}
	}
	return nil
}

// findGroup returns the group of t.period and t.key, and creates it if necessary.
func (t *Table) findGroup() (*group, error) {
	if g := t.lastGroup; g != nil && g.period == t.period && slices.EqualFunc(g.values, t.key, schema.Value.Equal) {
		return g, nil
	}
	t.encodedKey = schema.Integer(int64(t.period)).AppendKey(t.encodedKey[:0])
	for _, v := range t.key {
		t.encodedKey = v.AppendKey(t.encodedKey)
	}
	if t.lastGroup = t.groups[string(t.encodedKey)]; t.lastGroup != nil {
		return t.lastGroup, nil
	}
	g := t.newGroup()
	t.groups[string(t.encodedKey)], t.lastGroup = g, g
	// A row of the result is included.
	size := int(unsafe.Sizeof(*g)) + len(t.encodedKey) + len(t.numeric)*int(unsafe.Sizeof(schema.Stats{})) + (len(t.key)+len(t.slots)+4*len(t.distinct)+2)*valueBytes
	for _, v := range t.key {
		size += len(v.Text)
	}
	return g, t.reserve(g, size)
}

func (t *Table) newGroup() *group {
	g := &group{period: t.period, values: make([]schema.Value, len(t.key)), stats: make([]schema.Stats, len(t.numeric))}
	for i, v := range t.key {
		g.values[i] = v.Clone()
	}
	for range t.distinct {
		g.distinct = append(g.distinct, map[schema.Value]struct{}{})
	}
	if t.definition.CountEntities != nil {
		g.members = roaring.New()
	}
	g.isSelected = t.definition.IsSelected != nil && t.definition.IsSelected(t.appendKey(nil, g))
	return g
}

func (t *Table) reserve(g *group, size int) error {
	g.reservedBytes += size
	return t.definition.Budget.Reserve(size)
}

func (t *Table) addToGroup(g *group, e *schema.Event) error {
	newBytes := 0
	if g.eventCount++; g.lastEntityNumber != t.entityNumber {
		g.entityCount, g.lastEntityNumber = g.entityCount+1, t.entityNumber
		if g.isSelected {
			t.Selected.Add(t.ordinal)
		}
		if g.members != nil {
			g.members.Add(t.ordinal)
			newBytes += ordinalBytes
		}
	}
	for i := range t.numeric {
		t.values = t.numeric[i].Append(t.values[:0], e)
		for _, v := range t.values {
			if v = v.AsNumber(); v.IsNumber() {
				g.stats[i].Add(v)
			}
		}
	}
	for i := range t.distinct {
		t.values = t.distinct[i].ReadValues(t.values, e)
		for _, v := range t.values {
			if _, exists := g.distinct[i][v]; !exists {
				g.distinct[i][v.Clone()], newBytes = struct{}{}, newBytes+valueBytes+len(v.Text)
			}
		}
	}
	if newBytes == 0 {
		return nil
	}
	return t.reserve(g, newBytes)
}

// Merge moves other's groups into t. Neither may receive events afterwards.
func (t *Table) Merge(other *Table) {
	t.Selected.Or(other.Selected)
	for key, source := range other.groups {
		g := t.groups[key]
		if g == nil {
			t.groups[key] = source
			continue
		}
		g.eventCount, g.entityCount = g.eventCount+source.eventCount, g.entityCount+source.entityCount
		for i := range g.stats {
			g.stats[i].Merge(&source.stats[i])
		}
		for i := range g.distinct {
			maps.Copy(g.distinct[i], source.distinct[i])
		}
		if g.members != nil {
			g.members.Or(source.members)
		}
	}
	other.groups = nil
}
