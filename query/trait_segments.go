package query

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap"
	"spoor/bitmap/dictionary"
	"spoor/bitmap/trait"
	"spoor/query/aggregate"
	"spoor/schema"
	"spoor/store/block"
	"spoor/store/journal"
)

// traitSnapshot gives all the terms of one query the same version of each trait.
type traitSnapshot struct {
	views map[string]*trait.View
	// state is set if a trait was replaced after the query's own state.
	state *journal.State
}

// parseTraitReference returns the name in trait(NAME) or trait("NAME").
func parseTraitReference(text string) (name string, isTrait bool) {
	name, hasPrefix := strings.CutPrefix(text, "trait(")
	name, hasSuffix := strings.CutSuffix(name, ")")
	if last := len(name) - 1; last > 0 && name[0] == name[last] && (name[0] == '"' || name[0] == '\'') {
		name = name[1:last]
	}
	return name, hasPrefix && hasSuffix
}

// retryIfTraitMoved calls operation again, with new views, if a trait was replaced while it ran.
func (s *segmentEvaluator) retryIfTraitMoved(operation func() error) error {
	return block.RetryIfMoved(func() error {
		err := operation()
		if !errors.Is(err, block.ErrMoved) {
			return err
		}
		st, refreshErr := s.journal.Refresh(s.ctx)
		s.traits = traitSnapshot{state: st}
		return cmp.Or(refreshErr, err)
	})
}

func (s *segmentEvaluator) getTraitView(name string) (*trait.View, error) {
	if view := s.traits.views[name]; view != nil {
		return view, nil
	}
	universe, err := s.getLabelUniverse()
	if err != nil {
		return nil, err
	}
	view, err := s.index.Traits.OpenView(s.ctx, cmp.Or(s.traits.state, s.st), name, universe)
	if err != nil {
		return nil, err
	}
	if s.traits.views == nil {
		s.traits.views = map[string]*trait.View{}
	}
	s.traits.views[name] = view
	return view, nil
}

// isIdentifying reports whether a trait's values are mostly unique, like ids.
func isIdentifying(s trait.Summary) bool { return 2*s.DistinctCount > s.EntityCount }

// openTrait rejects an unknown name, since a negated misspelling would select every entity, and a trait that the caller may not use.
func (s *segmentEvaluator) openTrait(name string) (*trait.View, error) {
	view, err := s.getTraitView(name)
	if errors.Is(err, trait.ErrNotFound) {
		names, listErr := s.index.Traits.ListNames(s.ctx, s.st)
		return nil, cmp.Or(listErr, NewInvalidError("%s", DescribeUnknownTrait(name, names)))
	}
	if err != nil || !isCountOnly(s.ctx) {
		return view, err
	}
	summary, err := view.Summarize(s.ctx)
	if err == nil && isIdentifying(summary) {
		err = NewInvalidError("trait %q has mostly unique values and can single out one entity, so it requires a key with the scope members", name)
	}
	return view, err
}

// DescribeUnknownTrait says that name is not among the existing traits.
func DescribeUnknownTrait(name string, existing []string) string {
	if len(existing) == 0 {
		return fmt.Sprintf("no trait %.150q was found: load it with `spoor traits load`", name)
	}
	return fmt.Sprintf("no trait %.150q was found; the nearest name is %q", name, findNearestName(existing, name))
}

// CheckTrait rejects a trait that SelectTrait would reject.
func (s *segmentEvaluator) CheckTrait(name string) error {
	_, err := s.openTrait(name)
	return err
}

// SelectTrait selects the entities whose value of a trait matches any of terms.
func (s *segmentEvaluator) SelectTrait(name string, terms []trait.Term) (Estimate, error) {
	view, err := s.openTrait(name)
	if err != nil {
		return Estimate{}, err
	}
	members, err := view.Select(s.ctx, terms)
	if err != nil || !members.IsEmpty() || len(terms) == 0 {
		return newExactEstimate(entitySet{Bitmap: members}), err
	}
	summary, err := view.Summarize(s.ctx)
	if !slices.ContainsFunc(terms, func(t trait.Term) bool { return t.Orders != trait.Equal && summary.HasKind[t.Kind] }) {
		s.addWarning("no entity has such a value of the trait %q, whose kind is %s", name, summary.DescribeKind())
	}
	return newExactEstimate(entitySet{Bitmap: members}), err
}

// computeTraitBreakdown counts the members that have each value of a trait, in no order.
func (s *segmentEvaluator) computeTraitBreakdown(name string, members *roaring.Bitmap) (valueCounts []bitmap.Share, err error) {
	var counts map[schema.Value]uint64
	err = s.retryIfTraitMoved(func() error {
		view, err := s.openTrait(name)
		if err == nil {
			counts, err = view.CountValues(s.ctx, members, bitmap.MaxBreakdownValues)
		}
		return err
	})
	if errors.Is(err, trait.ErrTooManyValues) {
		return nil, NewError(ErrLimitExceeded, "breakdown trait %s exceeds the limit of %d distinct values", name, bitmap.MaxBreakdownValues)
	}
	for value, count := range counts {
		valueCounts = append(valueCounts, bitmap.Share{Value: value, Count: count})
	}
	return valueCounts, err
}

// selectBreakdownValue returns the entities that have one value of a breakdown.
func (s *segmentEvaluator) selectBreakdownValue(p breakdownPlan, value schema.Value) (entities *roaring.Bitmap, err error) {
	if !p.isTrait {
		return s.selectByKeys(p.isLinked, []bitmap.Key{bitmap.NewKey(p.dimension, value)}, p.window)
	}
	err = s.retryIfTraitMoved(func() error {
		estimate, err := s.SelectTrait(p.dimension, []trait.Term{trait.NewTerm(trait.Equal, value)})
		entities = estimate.sure.Bitmap
		return err
	})
	return entities, err
}

// traitReaders has, for each reference such as trait(tier), a function that returns an entity's value.
type traitReaders = map[string]func(dictionary.Ordinal) schema.Value

// loadTraitColumns reads into memory those of dimensions that are references to traits.
func (c *cohortScan) loadTraitColumns(dimensions ...string) (traitReaders, error) {
	readers := traitReaders{}
	for _, dimension := range dimensions {
		name, isTrait := parseTraitReference(dimension)
		if !isTrait {
			continue
		}
		err := c.retryIfTraitMoved(func() error {
			view, err := c.openTrait(name)
			if err != nil {
				return err
			}
			column, err := view.ReadColumn(c.ctx, c.labelUniverse, c.budget.Reserve)
			readers[dimension] = column.GetValue
			return err
		})
		if errors.Is(err, aggregate.ErrBudgetExceeded) {
			return nil, NewError(ErrLimitExceeded, "the values of the trait %s exceed the limit of %d MB for groups: use a trait with fewer distinct values", name, maxAggregationBytes>>20)
		} else if err != nil {
			return nil, err
		}
	}
	return readers, nil
}

// OpenTraits returns a snapshot of each of names. An unknown name is ErrInvalid.
func (q *Querier) OpenTraits(ctx context.Context, names []string) ([]*trait.View, error) {
	s, err := q.newSegmentEvaluator(ctx)
	views := make([]*trait.View, len(names))
	for i := 0; i < len(names) && err == nil; i++ {
		views[i], err = s.openTrait(names[i])
	}
	return views, err
}
