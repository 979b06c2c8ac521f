package query

import (
	"context"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap/dictionary"
	"spoor/bitmap/trait"
	"spoor/query/match"
	"spoor/query/scan"
	"spoor/schema"
	"spoor/store/block"
)

// Planner compiles a segment. Package expr implements it, and imports this package.
type Planner func(context.Context, PlanRequest) (*Plan, error)

// PlanRequest is the input of a Planner.
type PlanRequest struct {
	Where  string
	Schema *schema.Schema
	Now    schema.Time
	// IsCountOnly is set by WithCountOnly.
	IsCountOnly bool
	Index       SegmentIndex
	// ExplainTerm, if not nil, must be called for each operand of the expression's logical operators.
	ExplainTerm func(text string, e Estimate) error
}

// SegmentIndex estimates calls from bitmaps and postings.
type SegmentIndex interface {
	EstimateSeen(match.Match, schema.Window) (Estimate, error)
	EstimateDays(match.Match, schema.Window) (CountEstimate, error)
	EstimateEvents(match.Match, schema.Window) (CountEstimate, error)
	EstimateNear(Circle, schema.Window) (Estimate, error)
	SelectLabel(name string) (Estimate, error)
	SelectTrait(name string, terms []trait.Term) (Estimate, error)
	CheckTrait(name string) error
}

// CountEstimate returns the estimate of the condition that a count is at least n.
type CountEstimate func(n int) Estimate

// Plan is a compiled segment.
type Plan struct {
	Estimate
	// Matches evaluates an entity that Estimate leaves undecided.
	Matches Predicate
	// Dimensions and Windows are those of the calls, as far as they are known before the scan.
	Dimensions []string
	Windows    []SegmentWindow
}

// Predicate evaluates a condition for one entity. It is safe for concurrent use.
type Predicate func(context.Context, dictionary.Ordinal, *EntityReader) (bool, error)

type countOnlyKey struct{}

// WithCountOnly marks a request whose caller may count entities but not identify them. Its segments cannot use what singles one out.
func WithCountOnly(ctx context.Context) context.Context {
	return context.WithValue(ctx, countOnlyKey{}, true)
}

func isCountOnly(ctx context.Context) bool { return ctx.Value(countOnlyKey{}) != nil }

var errExplainDenied = NewInvalidError("explain has exact counts, so it requires a key with the scope members")

// scanCandidates returns the candidates that satisfy matches.
func (s *segmentEvaluator) scanCandidates(candidates *roaring.Bitmap, matches Predicate) (*roaring.Bitmap, error) {
	if candidates.IsEmpty() {
		return candidates, nil
	}
	cutoff := s.st.Schema.RetentionCutoff(s.now)
	var results []*roaring.Bitmap
	var readers []*block.EntityReader
	advice := "add a condition on an indexed dimension, or " + FormatRunAdvice(s.runKind)
	err := s.runScan(s.ctx, scan.Request{Members: candidates}, advice, func() scan.VisitorFunc {
		matched, reader := roaring.New(), entityReaders.Get().(*block.EntityReader)
		results, readers = append(results, matched), append(readers, reader)
		return func(ctx context.Context, e *scan.Entity) error {
			h := &EntityReader{State: s.st, Manifest: *e.Manifest, q: s.Querier, reader: reader, subject: &resolvedSubject{st: s.st, cutoff: cutoff}}
			isMatch, err := matches(ctx, e.Ordinal, h)
			if isMatch {
				matched.Add(e.Ordinal)
			}
			return err
		}
	})
	for _, reader := range readers {
		entityReaders.Put(reader)
	}
	return roaring.FastOr(results...), err
}
