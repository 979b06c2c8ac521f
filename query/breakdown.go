package query

import (
	"cmp"
	"errors"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap"
	"spoor/bitmap/dictionary"
	"spoor/query/aggregate"
	"spoor/query/match"
	"spoor/schema"
	"spoor/store/block"
)

// maxScanBreakdownMembers limits a breakdown that reads each member's events.
const maxScanBreakdownMembers = 200_000

// breakdownPlan is a validated breakdown.
type breakdownPlan struct {
	dimension string
	window    schema.Window
	isLinked  bool
	// needsScan is set for a linked dimension, whose postings cannot be enumerated, and for a window that splits a day.
	needsScan bool
	// isTrait is set if dimension is the name of a trait, which has no window.
	isTrait bool
}

func (s *segmentEvaluator) planBreakdown(r *SegmentRequest) (p breakdownPlan, err error) {
	exact, err := ParseWindow(s.st.Schema, r.From, r.To, s.now)
	if err != nil {
		return p, err
	}
	if name, isTrait := parseTraitReference(r.Breakdown); isTrait {
		return breakdownPlan{dimension: name, isTrait: true}, nil
	}
	w := NewSegmentWindow(s.st.Schema, [2]string{r.From, r.To}, exact)
	inner, outer := s.findDays(w.Window)
	// Whole days up to now must not need a scan, which is limited. A count-only caller's noise is computed from daily bitmaps.
	if inner != outer && (isCountOnly(s.ctx) || isNow(r.To) && inner.From == outer.From) {
		w.Window, inner = outer.ToWindow(s.st.Schema), outer
		w.Rounded = &RoundedWindow{Requested: [2]string{r.From, r.To}}
		if r.From != "" {
			w.Rounded.From = w.From
		}
		if r.To != "" {
			w.Rounded.To = w.To
		}
	}
	s.reportWindow(w)
	if len(bitmap.SplitDimension(r.Breakdown)) > 1 {
		return p, NewInvalidError("breakdown must be one dimension, not a combination, got %.100q", r.Breakdown)
	}
	if r.Breakdown == schema.GeofenceName { // like place, from which it is derived, it is read from events
		return breakdownPlan{dimension: r.Breakdown, window: w.Window, isLinked: true, needsScan: true}, nil
	}
	isLinked, err := s.usesPostings(r.Breakdown)
	return breakdownPlan{dimension: r.Breakdown, window: w.Window, isLinked: isLinked, needsScan: isLinked || inner != outer}, err
}

func (s *segmentEvaluator) computeBreakdown(r *SegmentRequest, members *roaring.Bitmap, limit int) ([]bitmap.Share, error) {
	p, err := s.planBreakdown(r)
	if err != nil {
		return nil, err
	}
	var valueCounts []bitmap.Share
	if p.isTrait {
		valueCounts, err = s.computeTraitBreakdown(p.dimension, members)
	} else if _, days := s.findDays(p.window); p.needsScan {
		valueCounts, err = s.scanBreakdown(p, members)
	} else if valueCounts, err = s.index.ComputeBreakdown(s.ctx, s.st, r.Breakdown, days, members); errors.Is(err, bitmap.ErrTooManyValues) {
		err = NewError(ErrLimitExceeded, "breakdown dimension %s exceeds the limit of %d distinct values", r.Breakdown, bitmap.MaxBreakdownValues)
	}
	slices.SortFunc(valueCounts, func(a, b bitmap.Share) int {
		if a.Count != b.Count {
			return cmp.Compare(b.Count, a.Count)
		}
		return a.Value.Compare(b.Value)
	})
	return append([]bitmap.Share{}, valueCounts[:min(limit, len(valueCounts))]...), err
}

func (s *segmentEvaluator) scanBreakdown(p breakdownPlan, members *roaring.Bitmap) ([]bitmap.Share, error) {
	if members.GetCardinality() > maxScanBreakdownMembers {
		return nil, NewError(ErrLimitExceeded, "a breakdown by a linked dimension, or over part of a day, reads each member's events, so it is limited to %d members: "+
			"narrow the segment, or use `spoor aggregate`", maxScanBreakdownMembers)
	}
	dimension, sel := match.NewDimension(s.st.Schema, p.dimension), block.Selection{Window: s.getRetainedWindow(p.window), Dimensions: []string{p.dimension}}
	var counter aggregate.ValueCounter
	var values []schema.Value
	err := s.index.Dictionary.EachID(s.ctx, members, func(ordinals []dictionary.Ordinal, ids []string) error {
		_, err := s.scanEntities(s.ctx, s.st, ids, func(int) block.Selection { return sel }, func(i int, events []*schema.Event) error {
			member := int64(ordinals[i]) + 1 // one event number per member makes each value count once per member
			for _, e := range events {
				values = dimension.ReadValues(values, e)
				for j := range values {
					counter.CountOnce(&values[j], e.Time, member)
				}
			}
			return checkEntryLimit(len(counter.Counts))
		})
		return err
	})
	valueCounts := make([]bitmap.Share, len(counter.Counts))
	for i, entry := range counter.Counts {
		valueCounts[i] = bitmap.Share{Value: entry.Value, Count: uint64(entry.Count)}
	}
	return valueCounts, err
}
