package query

import (
	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap/posting"
	"spoor/query/match"
	"spoor/schema"
)

func (s *segmentEvaluator) EstimateDays(m match.Match, w schema.Window) (CountEstimate, error) {
	if index := findGeofenceTerm(m); index >= 0 && len(m) == 1 {
		return s.estimateGeofenceDays(m[0].Texts, w)
	} else if index >= 0 {
		return newUpperBoundCount(s.estimateGeofenceSeen(m, index, w))
	}
	conditions, isEquivalent := s.findConditions(m)
	c := &conditions[0]
	if !isEquivalent {
		return newUpperBoundCount(s.estimateUpperBound(conditions, w))
	}
	daily, err := s.readDailyBitmaps(c, w)
	for i := 0; i < len(c.alternatives) && len(daily) == 0 && err == nil; i++ {
		err = s.warnIfNeverSeen(c, c.alternatives[i])
	}
	_, isExact := s.findInnerWindow(c.isLinked, w)
	innerDays, _ := s.findDays(w)
	var lower, upper bitSlicedCounter
	for day, entities := range daily {
		if upper.add(entities); !isExact && innerDays.Contains(day) {
			lower.add(entities)
		}
	}
	return func(n int) Estimate {
		if isExact || n <= 0 {
			return newExactEstimate(upper.selectAtLeast(n))
		}
		return Estimate{lower.selectAtLeast(n), upper.selectAtLeast(n)}
	}, err
}

// newUpperBoundCount estimates a count that is 0 outside upperBound.
func newUpperBoundCount(upperBound Estimate, err error) (CountEstimate, error) {
	return func(n int) Estimate {
		if n <= 0 {
			return NewConstantEstimate(true)
		}
		return upperBound
	}, err
}

func (s *segmentEvaluator) EstimateEvents(m match.Match, w schema.Window) (CountEstimate, error) {
	days, err := s.EstimateDays(m, w)
	return func(n int) Estimate {
		if n <= 1 {
			return days(n)
		}
		return Estimate{days(n).sure, days(1).possible}
	}, err
}

// readDailyBitmaps is selectByKeys for each day.
func (s *segmentEvaluator) readDailyBitmaps(c *condition, w schema.Window) (map[schema.Day]*roaring.Bitmap, error) {
	_, days := s.findDays(w)
	if w.From >= w.To || days.From >= days.To {
		return nil, nil
	}
	if !c.isLinked {
		return s.index.ReadDailySets(s.ctx, s.st, c.listKeys(), days)
	}
	daily := map[schema.Day]*roaring.Bitmap{}
	return daily, s.forEachPosting(c.listKeys(), w, func(v *posting.Posting, _ bool) {
		day := s.st.Schema.ToDay(v.Time)
		if daily[day] == nil {
			daily[day] = roaring.New()
		}
		daily[day].Add(v.Ordinal)
	})
}

// bitSlicedCounter counts the sets that contain each entity: element i holds the entities whose count has bit i set.
type bitSlicedCounter []*roaring.Bitmap

func (c *bitSlicedCounter) add(carry *roaring.Bitmap) {
	for i := 0; !carry.IsEmpty(); i++ {
		if i == len(*c) {
			*c = append(*c, roaring.New())
		}
		next := roaring.And((*c)[i], carry)
		(*c)[i], carry = roaring.Xor((*c)[i], carry), next
	}
}

func (c bitSlicedCounter) selectAtLeast(n int) entitySet {
	if n>>len(c) > 0 {
		return entitySet{Bitmap: roaring.New()}
	}
	selected := entitySet{roaring.New(), true}
	for i := 0; i < len(c) && n > 0; i++ {
		if n>>i&1 == 1 {
			selected = selected.intersect(entitySet{Bitmap: c[i]})
		} else {
			selected = selected.union(entitySet{Bitmap: c[i]})
		}
	}
	return selected
}
