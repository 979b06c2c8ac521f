package query

import (
	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap/dictionary"
)

// entitySet is a bitmap or, if isNegated, its complement, so that `a && !b` never reads the set of all entities.
type entitySet struct {
	*roaring.Bitmap
	isNegated bool
}

func (s entitySet) complement() entitySet { return entitySet{s.Bitmap, !s.isNegated} }

func (s entitySet) intersect(t entitySet) entitySet {
	switch {
	case s.isNegated && t.isNegated:
		return entitySet{roaring.Or(s.Bitmap, t.Bitmap), true}
	case s.isNegated:
		return entitySet{roaring.AndNot(t.Bitmap, s.Bitmap), false}
	case t.isNegated:
		return entitySet{roaring.AndNot(s.Bitmap, t.Bitmap), false}
	}
	return entitySet{roaring.And(s.Bitmap, t.Bitmap), false}
}

func (s entitySet) union(t entitySet) entitySet {
	return s.complement().intersect(t.complement()).complement()
}

func (s entitySet) contains(ordinal dictionary.Ordinal) bool {
	return s.Contains(ordinal) != s.isNegated
}

// Estimate is what the index knows of a condition: it holds for every entity in sure, and for none outside possible. It is immutable.
type Estimate struct{ sure, possible entitySet }

func newExactEstimate(members entitySet) Estimate { return Estimate{members, members} }

// NewConstantEstimate returns the estimate of a condition that has value for every entity.
func NewConstantEstimate(value bool) Estimate {
	return newExactEstimate(entitySet{roaring.New(), value})
}

// IsExact reports whether the index decides every entity. That depends on the condition, and not on the events.
func (e Estimate) IsExact() bool { return e.sure == e.possible }

// AsUpperBound returns the estimate of any condition that implies e's.
func (e Estimate) AsUpperBound() Estimate {
	return Estimate{entitySet{Bitmap: roaring.New()}, e.possible}
}

// Not returns the estimate of the negation.
func (e Estimate) Not() Estimate { return Estimate{e.possible.complement(), e.sure.complement()} }

// And returns the estimate of the conjunction.
func (e Estimate) And(other Estimate) Estimate {
	if e.IsExact() && other.IsExact() {
		return newExactEstimate(e.sure.intersect(other.sure))
	}
	return Estimate{e.sure.intersect(other.sure), e.possible.intersect(other.possible)}
}

// Or returns the estimate of the disjunction.
func (e Estimate) Or(other Estimate) Estimate { return e.Not().And(other.Not()).Not() }

// Decide returns the condition's value for an entity, if the index determines it.
func (e Estimate) Decide(ordinal dictionary.Ordinal) (value, isDecided bool) {
	value = e.sure.contains(ordinal)
	return value, value || !e.possible.contains(ordinal)
}
