package query

import (
	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap"
	"spoor/bitmap/posting"
	"spoor/query/match"
	"spoor/schema"
	"spoor/store/block"
)

func (s *segmentEvaluator) EstimateSeen(m match.Match, w schema.Window) (Estimate, error) {
	if index := findGeofenceTerm(m); index >= 0 {
		return s.estimateGeofenceSeen(m, index, w)
	}
	conditions, isEquivalent := s.findConditions(m)
	if isEquivalent {
		return s.estimateCondition(&conditions[0], w)
	}
	return s.estimateUpperBound(conditions, w)
}

// estimateUpperBound returns the estimate of a term that implies every one of conditions.
func (s *segmentEvaluator) estimateUpperBound(conditions []condition, w schema.Window) (Estimate, error) {
	possible := entitySet{roaring.New(), true}
	for i := range conditions {
		found, err := s.selectByCondition(&conditions[i], w)
		if err != nil {
			return Estimate{}, err
		}
		possible = possible.intersect(entitySet{Bitmap: found})
	}
	return Estimate{possible: possible}.AsUpperBound(), nil
}

func (s *segmentEvaluator) estimateCondition(c *condition, w schema.Window) (Estimate, error) {
	possible, err := s.selectByCondition(c, w)
	innerWindow, isExact := s.findInnerWindow(c.isLinked, w)
	if err != nil || isExact {
		return newExactEstimate(entitySet{Bitmap: possible}), err
	}
	sure, err := s.selectByKeys(c.isLinked, c.listKeys(), innerWindow)
	// The copy keeps the estimate inexact even if both are one cached bitmap.
	return Estimate{entitySet{Bitmap: roaring.And(sure, possible)}, entitySet{Bitmap: possible}}, err
}

// findInnerWindow returns the largest part of w that the index resolves exactly: postings have times, and bitmaps only days.
func (s *segmentEvaluator) findInnerWindow(usesPostings bool, w schema.Window) (_ schema.Window, isWhole bool) {
	inner, outer := s.findDays(w)
	if usesPostings || inner == outer {
		return w, true
	}
	return inner.ToWindow(s.st.Schema), false
}

// selectByCondition is selectByKeys with a warning for each value that was never seen.
func (s *segmentEvaluator) selectByCondition(c *condition, w schema.Window) (*roaring.Bitmap, error) {
	var all unionBuilder
	for _, alternative := range c.alternatives {
		found, err := s.selectByKeys(c.isLinked, alternative.keys, w)
		if err == nil && found.IsEmpty() {
			err = s.warnIfNeverSeen(c, alternative)
		}
		if err != nil {
			return nil, err
		}
		all.add(found)
	}
	return all.build(), nil
}

// neverSeenSuffix follows a dimension and a value in a warning.
const neverSeenSuffix = " was never seen"

func (s *segmentEvaluator) warnIfNeverSeen(c *condition, alternative alternative) error {
	if alternative.text == "" { // the activity condition
		return nil
	}
	retained, err := s.selectByKeys(c.isLinked, alternative.keys, schema.UnboundedWindow())
	if err == nil && retained.IsEmpty() {
		s.addWarning("%.200s"+neverSeenSuffix, alternative.text)
	}
	return err
}

// selectByKeys returns the entities that have any of keys in w or, without postings, on a day that w overlaps.
func (s *segmentEvaluator) selectByKeys(usesPostings bool, keys []bitmap.Key, w schema.Window) (*roaring.Bitmap, error) {
	_, days := s.findDays(w)
	if w.From >= w.To || days.From >= days.To || len(keys) == 0 {
		return roaring.New(), nil
	}
	if usesPostings {
		visitors := roaring.New()
		return visitors, s.forEachPosting(keys, w, func(v *posting.Posting, isFirstOfEntity bool) {
			if isFirstOfEntity {
				visitors.Add(v.Ordinal)
			}
		})
	}
	var all unionBuilder
	for _, key := range keys {
		found, err := s.index.ReadUnion(s.ctx, s.st, key, days)
		if err != nil {
			return nil, err
		}
		all.add(found)
	}
	return all.build(), nil
}

// forEachPosting may visit a posting twice.
func (s *segmentEvaluator) forEachPosting(keys []bitmap.Key, w schema.Window, visit func(v *posting.Posting, isFirstOfEntity bool)) error {
	return block.RetryIfMoved(func() error {
		return s.index.ReadPostings(s.ctx, s.st, keys, s.getRetainedWindow(w), func(_ int, postings []posting.Posting) error {
			for i := range postings {
				visit(&postings[i], i == 0 || postings[i].Ordinal != postings[i-1].Ordinal)
			}
			return s.ctx.Err()
		})
	})
}

// unionBuilder computes a union without modifying its inputs, and retains at most 32 of them.
type unionBuilder []*roaring.Bitmap

func (u *unionBuilder) add(set *roaring.Bitmap) {
	if len(*u) == 32 {
		*u = unionBuilder{u.build()}
	}
	if !set.IsEmpty() {
		*u = append(*u, set)
	}
}

func (u unionBuilder) build() *roaring.Bitmap {
	if len(u) == 1 {
		return u[0]
	}
	return roaring.FastOr(u...)
}
