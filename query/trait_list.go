package query

import (
	"context"
	"errors"

	"spoor/bitmap"
	"spoor/bitmap/trait"
)

// maxListedShardValues is the cardinality above which a list of traits omits a trait's top values.
const maxListedShardValues = 4096

// Trait describes one attribute of the primary entities.
type Trait struct {
	Name   string         `json:"name"`
	Kind   string         `json:"kind" enum:"text,number,boolean,mixed,empty" doc:"The type of its values."`
	Count  uint64         `json:"count" doc:"The entities that have a value and events."`
	Values []bitmap.Share `json:"values,omitzero" doc:"The most frequent values. Omitted for a trait with thousands of distinct values."`
}

// ListTraits lists the traits in order of name, each with up to valueLimit values.
func (q *Querier) ListTraits(ctx context.Context, valueLimit int) ([]Trait, error) {
	s, err := q.newSegmentEvaluator(ctx)
	if err != nil {
		return nil, err
	}
	return s.listTraits(nil, valueLimit)
}

// ListTraits is Querier.ListTraits with noisy counts.
func (n *NoisyQuerier) ListTraits(ctx context.Context, valueLimit int) ([]Trait, error) {
	s, noise, err := n.newSegmentEvaluator(ctx)
	if err != nil {
		return nil, err
	}
	return s.listTraits(&noise, valueLimit)
}

// listTraits takes a nil noise for exact counts.
func (s *segmentEvaluator) listTraits(noise *countNoise, valueLimit int) ([]Trait, error) {
	if valueLimit < 0 || valueLimit > MaxLimit {
		return nil, NewInvalidError("limit must be from 0 to %d, got %d", MaxLimit, valueLimit)
	}
	names, err := s.index.Traits.ListNames(s.ctx, s.st)
	traits := []Trait{}
	for _, name := range names {
		var described Trait
		err := s.retryIfTraitMoved(func() (err error) {
			described, err = s.describeTrait(name, noise, valueLimit)
			return err
		})
		if clear(s.traits.views); err == nil {
			traits = append(traits, described)
		} else if !errors.Is(err, trait.ErrNotFound) { // ErrNotFound means that the trait was deleted concurrently
			return nil, err
		}
	}
	return traits, err
}

func (s *segmentEvaluator) describeTrait(name string, noise *countNoise, valueLimit int) (t Trait, err error) {
	view, err := s.getTraitView(name)
	if err != nil {
		return t, err
	}
	summary, err := view.Summarize(s.ctx)
	if err != nil {
		return t, err
	}
	withValue, err := view.Select(s.ctx, trait.ListAllTerms())
	if err != nil {
		return t, err
	}
	members, err := s.listEntities(entitySet{Bitmap: withValue})
	if err != nil {
		return t, err
	}
	if t = (Trait{Name: name, Kind: summary.DescribeKind(), Count: members.GetCardinality()}); noise != nil {
		t.Count = noise.computeCount(members)
	}
	switch request := (&SegmentRequest{Breakdown: `trait("` + name + `")`}); {
	case valueLimit == 0 || summary.MaxShardValues > maxListedShardValues || isCountOnly(s.ctx) && isIdentifying(summary):
	case noise == nil:
		t.Values, err = s.computeBreakdown(request, members, valueLimit)
	default:
		t.Values, err = s.computeNoisyBreakdown(*noise, request, members, valueLimit, "")
	}
	return t, err
}
