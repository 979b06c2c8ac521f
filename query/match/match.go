// Package match tests events against a map of dimensions to a value, a list of values, or numeric bounds.
package match

import (
	"slices"

	"spoor/schema"
)

// Match is a conjunction of terms, sorted by dimension. It is immutable, and an empty one matches every event.
type Match []Term

// Term requires a dimension to have one of Values or, if it has bounds, a number within all of them.
type Term struct {
	Dimension
	// Texts are the requested values, and Values the stored values that they can denote: 12 matches "12".
	Texts  []string
	Values []schema.Value

	valueSet map[schema.Value]bool // a set of values, which replaces the linear search of a long list
	bounds   []bound
}

// bound accepts a number whose comparison with limit is from minOrder to maxOrder.
type bound struct {
	limit              schema.Value
	minOrder, maxOrder int
}

// HasBounds reports whether t is a numeric range and not a list of values.
func (t *Term) HasBounds() bool { return len(t.bounds) > 0 }

// Accepts reports whether v, a value of t's dimension, satisfies t.
func (t *Term) Accepts(v schema.Value) bool {
	if t.valueSet != nil {
		return t.valueSet[v]
	}
	if !t.HasBounds() {
		return slices.ContainsFunc(t.Values, v.Equal)
	}
	if v = v.AsNumber(); v.Kind == schema.None {
		return false
	}
	for _, b := range t.bounds {
		if order := v.Compare(b.limit); order < b.minOrder || order > b.maxOrder {
			return false
		}
	}
	return true
}

// ListDimensions returns the dimensions that a reader must decode for m. The entity id is not among them, since every event has it.
func (m Match) ListDimensions() []string {
	names := make([]string, 0, len(m))
	for i := range m {
		if !m[i].IsEntityID {
			names = append(names, m[i].Name)
		}
	}
	return names
}

// Matcher tests events against a Match. It is not safe for concurrent use.
type Matcher struct {
	terms  []Term
	values []schema.Value
}

// NewMatcher returns a matcher for one goroutine.
func (m Match) NewMatcher() Matcher { return Matcher{terms: slices.Clone(m)} }

// Matches reports whether e satisfies every term.
func (m *Matcher) Matches(e *schema.Event) bool {
	for i := range m.terms {
		t := &m.terms[i]
		if v := t.FindScalarFast(e); v != nil && !t.asEntity && len(t.Values) == 1 { // fast path for one value of a scalar field
			if !v.Equal(t.Values[0]) {
				return false
			}
		} else if m.values = t.ReadValues(m.values, e); !slices.ContainsFunc(m.values, t.Accepts) {
			return false
		}
	}
	return true
}
