package query

import (
	"context"
	"fmt"
	"io"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/schema"
)

// Shard is one part of a query that is too long for a request. Queries on disjoint shards have mergeable results.
type Shard struct {
	// Now replaces the clock, so that all shards resolve relative windows alike.
	Now schema.Time
	// Members are the only entities that segments, aggregates and funnels select.
	Members *roaring.Bitmap
}

type shardKey struct{}

// WithShard restricts the queries that use the returned context to shard.
func WithShard(ctx context.Context, shard Shard) context.Context {
	return context.WithValue(ctx, shardKey{}, shard)
}

func getShard(ctx context.Context) (Shard, bool) {
	shard, exists := ctx.Value(shardKey{}).(Shard)
	return shard, exists
}

func (q *Querier) getQueryTime(ctx context.Context) schema.Time {
	if shard, exists := getShard(ctx); exists {
		return shard.Now
	}
	return q.journal.Now()
}

func (s *segmentEvaluator) restrictToShard(set *roaring.Bitmap) *roaring.Bitmap {
	if shard, exists := getShard(s.ctx); exists {
		return roaring.And(set, shard.Members)
	}
	return set
}

// FormatRunAdvice names the background form of a request, where kind is its member in the body of a run.
func FormatRunAdvice(kind string) string {
	return fmt.Sprintf(`run it in the background: POST /v1/runs with {%q: REQUEST}`, kind)
}

// PartialResult is the state of an aggregate or a funnel after the entities of a shard, or all of them.
type PartialResult interface {
	AppendState(dst []byte) []byte
	// MergeState adds the state of the same request on another shard.
	MergeState(state []byte) error
	// IsIdentifying reports whether the state can contain an identifier, or describes only a few entities.
	IsIdentifying() bool
	// GetNotes returns the windows and warnings.
	GetNotes() CohortNotes
	// Finish returns the response, and saves the request's label.
	Finish() (CohortResult, error)
}

// CohortResult is an *Aggregate or a *Funnel.
type CohortResult interface {
	WriteCSV(io.Writer) error
	// Notes returns the result's own notes, which the caller may modify.
	Notes() *CohortNotes
}

// finishQuery finishes the result of ScanAggregate or ScanFunnel.
func finishQuery[R CohortResult](partial PartialResult, err error) (result R, _ error) {
	if err != nil {
		return result, err
	}
	finished, err := partial.Finish()
	result, _ = finished.(R) // finished may be nil after an error
	return result, err
}

// Notes returns n.
func (n *CohortNotes) Notes() *CohortNotes { return n }

// FilterMembers returns those of members that satisfy matches. It reads them in parallel.
func (q *Querier) FilterMembers(ctx context.Context, members *roaring.Bitmap, matches Predicate) (*roaring.Bitmap, error) {
	s, err := q.newSegmentEvaluator(ctx)
	if err != nil {
		return nil, err
	}
	return s.scanCandidates(members, matches)
}
