package expr

import (
	"spoor/query/match"
	"spoor/schema"
	"spoor/store/block"
)

// listFieldFilters returns filters of which every event that affects the call's result passes one, or nil if there are none.
func (s *callSpec) listFieldFilters() []block.FieldFilter {
	if len(s.steps) > 0 {
		return match.ListFilters(s.steps...)
	}
	if filters := match.ListFilters(s.match); filters != nil {
		return filters
	}
	if filter, ok := s.dimension.NewPresenceFilter(); ok && s.signature == signatureDimension {
		return []block.FieldFilter{filter}
	}
	return nil
}

// newSelection returns the dimensions that any of calls needs in w, and filters for the events that any needs.
func newSelection(w schema.Window, calls []*callState) (_ block.Selection, filters []block.FieldFilter) {
	sel, needsAllEvents := block.Selection{Window: w, Dimensions: []string{}}, false
	for _, a := range calls {
		callFilters := a.listFieldFilters()
		sel.Dimensions, filters = append(sel.Dimensions, a.projection...), append(filters, callFilters...)
		needsAllEvents = needsAllEvents || callFilters == nil
	}
	if needsAllEvents {
		return sel, nil
	}
	return sel, filters
}
