package query

import (
	"context"
	"fmt"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/schema"
	"spoor/store/journal"
)

type segmentEvaluator struct {
	*Querier
	ctx                  context.Context
	st                   *journal.State
	now                  schema.Time
	windows              []RoundedWindow
	warnings             []string
	keyCount, placeCount int // looked up so far
	// runKind is the member of a run's request that executes this query in the background.
	runKind string
	// explanation is nil unless it was requested.
	explanation *Explanation
	// labelUniverse is the set of entities for which labels and traits were resolved, or nil if none was used.
	labelUniverse *roaring.Bitmap
	traits        traitSnapshot
}

func (q *Querier) newSegmentEvaluator(ctx context.Context) (*segmentEvaluator, error) {
	st, err := q.journal.State(ctx)
	return &segmentEvaluator{Querier: q, ctx: ctx, st: st, now: q.getQueryTime(ctx), runKind: "segment"}, err
}

// selectMembers takes the entities that the index proves to match, and scans only those that it leaves undecided.
func (s *segmentEvaluator) selectMembers(where string) (*roaring.Bitmap, error) {
	if where == "" {
		return nil, NewInvalidError(`where is missing: expected a condition such as seen("os", "ios"), or true for all entities`)
	}
	request := PlanRequest{Where: where, Schema: s.st.Schema, Now: s.now, IsCountOnly: isCountOnly(s.ctx), Index: s}
	if s.explanation != nil {
		request.ExplainTerm = s.explainTerm
	}
	var plan *Plan
	err := s.retryIfTraitMoved(func() (err error) {
		if s.explanation != nil {
			s.explanation.Terms = s.explanation.Terms[:0]
		}
		plan, err = s.planner(s.ctx, request)
		return err
	})
	if err == nil {
		err = s.CheckDimensions(s.ctx, plan.Dimensions)
	}
	if err != nil {
		return nil, err
	}
	for _, w := range plan.Windows {
		s.reportWindow(w)
	}
	members, err := s.listEntities(plan.sure)
	if err != nil {
		return nil, err
	}
	if s.explanation != nil {
		s.explanation.Sure = members.GetCardinality()
	}
	if plan.IsExact() {
		return members, nil
	}
	candidates, err := s.listEntities(plan.possible.intersect(plan.sure.complement()))
	if err != nil {
		return nil, err
	}
	if s.explanation != nil {
		s.explanation.Scanned = candidates.GetCardinality()
	}
	matched, err := s.scanCandidates(candidates, plan.Matches)
	if err != nil {
		return nil, err
	}
	return roaring.Or(members, matched), nil
}

// listEntities returns the live entities in set.
func (s *segmentEvaluator) listEntities(set entitySet) (*roaring.Bitmap, error) {
	if s.labelUniverse != nil { // otherwise an entity ingested during the query could bypass an opt-out label
		set = set.intersect(entitySet{Bitmap: s.labelUniverse})
	}
	if !set.isNegated {
		return s.index.Dictionary.ExcludeErased(s.ctx, s.st, s.restrictToShard(set.Bitmap))
	}
	live, err := s.index.ReadLiveEntities(s.ctx, s.st, s.getRetainedDays())
	if err != nil {
		return nil, err
	}
	return roaring.AndNot(s.restrictToShard(live), set.Bitmap), nil
}

func (s *segmentEvaluator) explainTerm(text string, e Estimate) error {
	sure, err := s.listEntities(e.sure)
	if err != nil {
		return err
	}
	undecided, err := s.listEntities(e.possible.intersect(e.sure.complement()))
	if err == nil {
		s.explanation.Terms = append(s.explanation.Terms, ExplainedTerm{text, sure.GetCardinality(), undecided.GetCardinality()})
	}
	return err
}

func (s *segmentEvaluator) addWarning(format string, args ...any) {
	const maxWarnings = 20
	if text := fmt.Sprintf(format, args...); len(s.warnings) < maxWarnings && !slices.Contains(s.warnings, text) {
		s.warnings = append(s.warnings, text)
	}
}
