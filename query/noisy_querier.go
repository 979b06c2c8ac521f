package query

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/zeebo/xxh3"

	"spoor/bitmap"
)

// NoisyQuerier has the counting methods of Querier, for a caller that may not identify entities. Every count goes through countNoise, and
// no order, cut-off or warning depends on an exact count.
type NoisyQuerier struct {
	querier  *Querier
	minCount uint64
}

// WithNoise returns a querier whose counts are noisy multiples of minCount, which must be positive.
func (q *Querier) WithNoise(minCount uint64) *NoisyQuerier { return &NoisyQuerier{q, minCount} }

func (n *NoisyQuerier) newSegmentEvaluator(ctx context.Context) (*segmentEvaluator, countNoise, error) {
	s, err := n.querier.newSegmentEvaluator(WithCountOnly(ctx))
	if err != nil {
		return nil, countNoise{}, err
	}
	return s, countNoise{secret: s.st.Salt, minCount: n.minCount}, nil
}

// QuerySegment is Querier.QuerySegment without the member list.
func (n *NoisyQuerier) QuerySegment(ctx context.Context, r SegmentRequest) (*Segment, error) {
	limit, err := Paging{Limit: r.Limit}.resolveLimit(defaultProfileLimit)
	if err != nil {
		return nil, err
	}
	if r.Explain {
		return nil, errExplainDenied
	}
	s, noise, err := n.newSegmentEvaluator(ctx)
	if err != nil {
		return nil, err
	}
	members, err := s.selectMembers(r.Where)
	if err != nil {
		return nil, MarkUnknownName(err, "where", r.Where)
	}
	segment := &Segment{Count: noise.computeCount(members)}
	if r.Breakdown != "" {
		if segment.Breakdown, err = s.computeNoisyBreakdown(noise, &r, members, limit, ""); err != nil {
			return nil, err
		}
	}
	segment.Windows, segment.Warnings = s.windows, noise.listWarnings()
	return segment, nil
}

// listWarnings replaces those of a segmentEvaluator, which would distinguish a count of 0 from a small count.
func (n countNoise) listWarnings() []string {
	return []string{fmt.Sprintf("this key's counts have noise and are multiples of %d: a smaller count is given as 0, or left out. "+
		"Windows are rounded out to whole hours", n.minCount)}
}

// GetTrend is Querier.GetTrend. r.To defaults to now, since the last active day could identify one member.
func (n *NoisyQuerier) GetTrend(ctx context.Context, r TrendRequest) (*Trend, error) {
	s, noise, err := n.newSegmentEvaluator(ctx)
	if err != nil {
		return nil, err
	}
	r.To = cmp.Or(r.To, "now")
	trend, err := s.computeTrend(r, noise.computeCount, noise.countIntersection)
	if err == nil {
		trend.MinCount = noise.minCount
	}
	return trend, err
}

// ListTopValues is Querier.ListTopValues with noisy counts.
func (n *NoisyQuerier) ListTopValues(ctx context.Context, dimension, substring string, limit int) (*TopValues, error) {
	s, noise, err := n.newSegmentEvaluator(ctx)
	if err != nil {
		return nil, err
	}
	return s.listTopValues(dimension, limit, func(allEntities *roaring.Bitmap, limit int) ([]bitmap.Share, error) {
		return s.computeNoisyBreakdown(noise, &SegmentRequest{Breakdown: dimension}, allEntities, limit, substring)
	})
}

// ListLabels is Querier.ListLabels with noisy counts.
func (n *NoisyQuerier) ListLabels(ctx context.Context) ([]Label, error) {
	_, noise, err := n.newSegmentEvaluator(ctx)
	if err != nil {
		return nil, err
	}
	return n.querier.countLabels(ctx, noise.countIntersection)
}

// computeNoisyBreakdown returns the limit values that contain a substring and have the highest noisy counts.
func (s *segmentEvaluator) computeNoisyBreakdown(noise countNoise, r *SegmentRequest, members *roaring.Bitmap, limit int, substring string) ([]bitmap.Share, error) {
	p, err := s.planBreakdown(r)
	if err != nil {
		return nil, err
	}
	// Rejecting on the exact count would reveal whether it exceeds the limit.
	if count := noise.computeCount(members); p.needsScan && count > 0 && count+noise.maxError() > maxScanBreakdownMembers {
		return nil, NewError(ErrLimitExceeded, "a breakdown by %s is limited to about %d members: narrow the segment", r.Breakdown, maxScanBreakdownMembers)
	}
	exact, err := s.computeBreakdown(r, members, bitmap.MaxBreakdownValues)
	if err != nil {
		return nil, err
	}
	top := []bitmap.Share{}
	for _, valueCount := range filterByValue(exact, substring) {
		// The exact counts descend, so no later value can enter top either.
		if valueCount.Count < noise.minCount || len(top) == limit && valueCount.Count+noise.maxError() <= top[limit-1].Count {
			break
		}
		entities, err := s.selectBreakdownValue(p, valueCount.Value)
		if err := cmp.Or(err, s.ctx.Err()); err != nil {
			return nil, err
		}
		if valueCount.Count = noise.countIntersection(entities, members); valueCount.Count == 0 {
			continue
		}
		index, _ := slices.BinarySearchFunc(top, valueCount, func(a, b bitmap.Share) int {
			return cmp.Or(cmp.Compare(b.Count, a.Count), a.Value.Compare(b.Value))
		})
		top = slices.Insert(top, index, valueCount)
		top = top[:min(len(top), limit)]
	}
	return top, nil
}

// countFunc returns the count to report for a set of entities.
type countFunc func(*roaring.Bitmap) uint64

// intersectionCountFunc is a countFunc of the intersection of two sets.
type intersectionCountFunc func(a, b *roaring.Bitmap) uint64

// countNoise perturbs counts. The noise is a keyed hash of the set's members, so repeating or rephrasing a query cannot average it out, and
// adding or removing one member gives independent noise.
type countNoise struct {
	secret   []byte
	minCount uint64
}

// maxError is an exclusive bound on the difference between computeCount and the true count.
func (n countNoise) maxError() uint64 { return 2 * n.minCount }

// computeCount returns 0 for a set smaller than minCount, and otherwise a multiple of minCount whose mean is the true count.
func (n countNoise) computeCount(members *roaring.Bitmap) uint64 {
	count := members.GetCardinality()
	if count < n.minCount {
		return 0
	}
	mac := hmac.New(sha256.New, n.secret)
	mac.Write(binary.BigEndian.AppendUint64([]byte("count noise"), hashMembers(members)))
	digest := mac.Sum(nil)
	// Two uniform terms make triangular noise, and the third makes rounding down unbiased.
	for i := range 3 {
		count += binary.BigEndian.Uint64(digest[8*i:]) % n.minCount
	}
	return (count - (n.minCount - 1)) / n.minCount * n.minCount
}

func (n countNoise) countIntersection(a, b *roaring.Bitmap) uint64 {
	return n.computeCount(roaring.And(a, b))
}

// hashMembers depends only on the ordinals, and not on the bitmap's containers.
func hashMembers(members *roaring.Bitmap) (hash uint64) {
	var ordinals [256]uint32
	var encoded [4 * len(ordinals)]byte
	for it := members.ManyIterator(); ; {
		size := it.NextMany(ordinals[:])
		if size == 0 {
			return hash
		}
		for i, ordinal := range ordinals[:size] {
			binary.LittleEndian.PutUint32(encoded[4*i:], ordinal)
		}
		hash = xxh3.HashSeed(encoded[:4*size], hash)
	}
}
