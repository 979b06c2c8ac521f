package match

import (
	"spoor/schema"
	"spoor/store/block"
)

// isStoredField reports whether d's values are those of one top-level field, unconverted.
func (d *Dimension) isStoredField() bool { return !d.asEntity && schema.IsTopLevelField(d.Name) }

// NewPresenceFilter returns a filter that every event with a value of d passes, if d has one.
func (d *Dimension) NewPresenceFilter() (_ block.FieldFilter, ok bool) {
	return block.FieldFilter{Name: d.Name}, d.isStoredField()
}

// NewFilter returns a filter that every event that matches m passes, if m has one. It is safe for concurrent use.
func (m Match) NewFilter() (_ block.FieldFilter, ok bool) {
	for i := range m {
		if t := &m[i]; t.isStoredField() {
			return block.FieldFilter{Name: t.Name, Accepts: t.Accepts}, true
		}
	}
	return block.FieldFilter{}, false
}

// ListFilters returns block.ColumnOptions.Filters for the events that match any of matches, or nil if that may be any event.
func ListFilters(matches ...Match) (filters []block.FieldFilter) {
	for _, m := range matches {
		filter, ok := m.NewFilter()
		if !ok {
			return nil
		}
		filters = append(filters, filter)
	}
	return filters
}
