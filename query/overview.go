package query

import (
	"cmp"
	"context"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"spoor/bitmap/dictionary"
	"spoor/bitmap/posting"
	"spoor/query/aggregate"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
)

// maxOverviewValues limits the values that an overview lists for each dimension.
const maxOverviewValues = 100

// Overview is the data of the console's entity page. Its size is independent of the event count.
type Overview struct {
	Type              string                  `json:"type"`
	ID                string                  `json:"id"`
	Events            int64                   `json:"events"`
	First             schema.Time             `json:"first,omitempty"`
	Last              schema.Time             `json:"last,omitempty"`
	IsPartial         bool                    `json:"partial,omitempty" doc:"The window was truncated to its latest events, as requested. The response is exact from first on."`
	Step              string                  `json:"step,omitempty" doc:"The step that divides the window into at most about 200 periods."`
	Boundaries        []schema.Time           `json:"edges" doc:"The period boundaries: each period's start, then the last period's end."`
	Activity          []BucketCount           `json:"activity" doc:"The event count of each non-empty period."`
	WeeklyActivity    [7][24]int64            `json:"weekly_activity" doc:"The event counts by day of the week, from Monday, and then by hour of the day, in the schema's zone."`
	Dimensions        map[string]Facet        `json:"dimensions"`
	HasMoreDimensions bool                    `json:"more_dimensions,omitempty" doc:"There are more than 300 dimensions, and only the first 300 to occur are given."`
	Labels            []string                `json:"labels,omitempty"`
	Traits            map[string]schema.Value `json:"traits,omitempty"`
	PositionClusters  []PositionCluster       `json:"spots" doc:"The entity's positions, clustered for a map."`
}

// Facet is one dimension of an overview.
type Facet struct {
	Distinct           int               `json:"distinct"`
	Values             []*ValueCount     `json:"values" doc:"The most frequent values, with their counts for each period."`
	ExceedsCardinality bool              `json:"crowded,omitempty" doc:"The dimension exceeds the overview's cardinality limit, so its values are omitted."`
	Points             []Point           `json:"points,omitempty" doc:"The time series by the overview's step, if the dimension is numeric."`
	NonNumeric         *NonNumericValues `json:"non_numeric,omitempty" doc:"The values that points omits, such as error codes."`
}

// NonNumericValues are the values of a numeric dimension that are not numbers.
type NonNumericValues struct {
	Distinct int           `json:"distinct"`
	Values   []*ValueCount `json:"values" doc:"The most frequent."`
}

// OverviewOptions limits the size of an overview.
type OverviewOptions struct {
	Limit int // the maximum number of values per dimension
	// LatestEvents, if set, truncates a primary entity's window to about this many events if it has more than twice as many.
	LatestEvents int
}

// GetOverview aggregates an entity's events by period. It uses the summaries that lie within one period, and reads each other event once.
func (q *Querier) GetOverview(ctx context.Context, requested Subject, options OverviewOptions) (*Overview, error) {
	limit := cmp.Or(options.Limit, defaultProfileLimit)
	if limit < 1 || limit > maxOverviewValues {
		return nil, NewInvalidError("limit must be from 1 to %d, got %d", maxOverviewValues, limit)
	}
	s, err := q.resolveSubject(ctx, requested)
	if err != nil {
		return nil, err
	}
	o := &Overview{Type: s.Type, ID: s.ID, Boundaries: []schema.Time{}, Activity: []BucketCount{}, Dimensions: map[string]Facet{}, PositionClusters: []PositionCluster{}}
	// An omitted bound defaults to the events' time range, and only events within it are then read.
	setTimeRange := func(events block.TimeRange) {
		if requested.Window.From == 0 {
			s.Window.From = max(s.Window.From, events.First)
		}
		if s.Window.To > max(events.Last, q.journal.Now())+schema.Time(day.Milliseconds()) {
			s.Window.To = events.Last + 1
		}
		o.Step, o.Boundaries = computePeriods(s.st.Schema, s.Window)
	}
	if s.isLinked() {
		return o, q.fillLinkedOverview(ctx, s, o, setTimeRange, limit)
	}
	ids, profiles := []string{s.ID}, []*Profile{{}}
	if err := cmp.Or(q.addLabels(ctx, s.st, ids, profiles), q.addTraits(ctx, s.st, ids, profiles)); err != nil {
		return nil, err
	}
	o.Labels, o.Traits = profiles[0].Labels, profiles[0].Traits
	extents, err := q.listBlocks(ctx, s)
	if len(extents) == 0 || s.Window.From >= s.Window.To {
		return o, err
	}
	if from, isTruncated := findTruncationTime(extents, options.LatestEvents); isTruncated && from > s.Window.From {
		o.IsPartial, s.Window.From = true, from
		extents = slices.DeleteFunc(extents, func(r block.Extent) bool { return r.Last < from })
	}
	return o, q.fillPrimaryOverview(ctx, s, extents, o, setTimeRange, limit)
}

// findTruncationTime returns the start of about the last `events` events, if the blocks (oldest first) hold over twice as many.
func findTruncationTime(extents []block.Extent, events int) (from schema.Time, isTruncated bool) {
	total := 0
	for _, r := range slices.Backward(extents) {
		if total < events {
			from = r.First
		}
		total += r.Count
	}
	return from, events > 0 && total/2 > events && from > extents[0].First
}

// listBlocks returns the descriptors of the blocks that overlap s.Window, oldest first, without reading the blocks.
func (q *Querier) listBlocks(ctx context.Context, s *resolvedSubject) ([]block.Extent, error) {
	key := s.st.ComputeKey(s.ID)
	manifests, err := block.ReadManifests(ctx, q.journal.Store, store.Events, [][]byte{key[:]}, schema.Window{}, new(block.Arena))
	if err != nil {
		return nil, err
	}
	extents := manifests[0].ListExtents(s.cutoff)
	if len(extents) == 0 {
		return nil, s.newNotFoundError()
	}
	return slices.DeleteFunc(extents, func(r block.Extent) bool { return !s.Window.Overlaps(r.First, r.Last) }), nil
}

func (q *Querier) fillPrimaryOverview(ctx context.Context, s *resolvedSubject, extents []block.Extent, o *Overview, setTimeRange func(block.TimeRange), limit int) error {
	span := extents[0].TimeRange
	for i := range extents {
		span = span.Union(extents[i].TimeRange)
	}
	setTimeRange(span)
	ranges := partitionWindow(s.Window, extents, o.Boundaries, runtime.GOMAXPROCS(0))
	merged, err := q.aggregateRanges(ctx, s, o.Boundaries, ranges)
	if err == nil && merged.HasMoreDimensions && len(ranges) > 1 {
		// Each range kept its own first dimensions, so the merged counts are incomplete.
		merged, err = q.aggregateRanges(ctx, s, o.Boundaries, []schema.Window{s.Window})
	}
	if err == nil {
		o.setAggregates(merged, limit)
	}
	return err
}

// aggregateRanges reads consecutive time ranges concurrently, and merges their aggregates.
func (q *Querier) aggregateRanges(ctx context.Context, s *resolvedSubject, boundaries []schema.Time, ranges []schema.Window) (*aggregate.Dimensions, error) {
	aggregators := make([]*aggregate.Dimensions, len(ranges))
	group, ctx := errgroup.WithContext(ctx)
	for i, w := range ranges {
		aggregators[i] = aggregate.NewDetailedDimensions(s.st.Schema, newBoundaryFloorFunc(boundaries), maxAggregateEntries/len(ranges))
		group.Go(func() error {
			defer aggregators[i].ClosePeriod()
			return q.aggregatePrimaryEvents(ctx, s, aggregation{Aggregator: aggregators[i], selection: block.Selection{Window: w}})
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	for _, later := range aggregators[1:] {
		aggregators[0].Merge(later)
	}
	return aggregators[0], nil
}

func (o *Overview) setAggregates(a *aggregate.Dimensions, limit int) {
	o.Events, o.First, o.Last, o.HasMoreDimensions = a.Events.Count, a.Events.First, a.Events.Last, a.HasMoreDimensions
	o.Activity, o.WeeklyActivity, o.PositionClusters = append(o.Activity, a.Activity...), a.Weekly.Counts, a.ListClusters()
	for _, d := range a.List {
		facet := Facet{Values: []*ValueCount{}, ExceedsCardinality: d.IsOmitted}
		if !d.IsOmitted {
			facet.Distinct = len(d.Counts)
			facet.Values, _ = aggregate.SelectTopCounts(d.Counts, nil, limit)
		}
		if d.HasNumber {
			facet.Points = d.Points
		}
		if d.HasNumber && !d.IsOmitted {
			facet.NonNumeric = selectNonNumericValues(d.Counts, limit)
		}
		if facet.Distinct > 0 || facet.ExceedsCardinality {
			o.Dimensions[d.Name] = facet
		}
	}
}

// selectNonNumericValues returns nil if every value in counts is a number.
func selectNonNumericValues(counts []ValueCount, limit int) *NonNumericValues {
	var nonNumeric []ValueCount
	for i := range counts {
		if number := counts[i].Value.AsNumber(); !number.IsNumber() {
			nonNumeric = append(nonNumeric, counts[i])
		}
	}
	if nonNumeric == nil {
		return nil
	}
	top, _ := aggregate.SelectTopCounts(nonNumeric, nil, limit)
	return &NonNumericValues{len(nonNumeric), top}
}

// partitionWindow splits w at period boundaries into time ranges with similar event counts, at most one for each core.
func partitionWindow(w schema.Window, extents []block.Extent, boundaries []schema.Time, cores int) (ranges []schema.Window) {
	const minRangeEvents, maxRanges = 20_000, 4
	total, precedingEvents := 0, 0
	for i := range extents {
		total += extents[i].Count
	}
	n := min(cores, maxRanges, total/minRangeEvents)
	for i := range extents {
		if len(ranges)+1 < n && precedingEvents >= total*(len(ranges)+1)/n && extents[i].First > w.From {
			if boundary := boundaries[findPeriodIndex(boundaries, extents[i].First)]; boundary > w.From {
				ranges, w.From = append(ranges, schema.Window{From: w.From, To: boundary}), boundary
			}
		}
		precedingEvents += extents[i].Count
	}
	return append(ranges, w)
}

// fillLinkedOverview scans the postings twice: for the time range and the most frequent visitors, then for their counts by period.
func (q *Querier) fillLinkedOverview(ctx context.Context, s *resolvedSubject, o *Overview, setTimeRange func(block.TimeRange), limit int) error {
	scan := q.newPostingSource(ctx, s).withCache()
	v, err := countVisitors(ctx, s, Step{}, nil, scan)
	if err != nil || v.eventCount == 0 {
		return err
	}
	o.Events, o.First, o.Last = v.eventCount, v.first, v.last
	setTimeRange(block.TimeRange{First: v.first, Last: v.last})
	page, _, err := q.selectTopVisitors(ctx, v, nil, limit)
	if err != nil {
		return err
	}
	o.Dimensions[s.st.Schema.Entity] = Facet{Distinct: len(v.counts), Values: page}
	ids := make([]string, len(page))
	for i, t := range page {
		ids[i] = t.Value.Text
	}
	entries, err := q.index.Dictionary.Find(ctx, s.st, ids, nil)
	if err != nil {
		return err
	}
	countsByOrdinal := make(map[dictionary.Ordinal]*ValueCount, len(page))
	for i, t := range page {
		countsByOrdinal[entries[i].Ordinal] = t
	}
	counts, weekly := make([]int64, len(o.Boundaries)), aggregate.WeeklyCounter{Schema: s.st.Schema}
	restart := func() {
		clear(counts)
		clear(weekly.Counts[:])
		for _, t := range page {
			t.Buckets = nil
		}
	}
	err = scan(restart, func(postings []posting.Posting) error {
		for i := range postings {
			period := findPeriodIndex(o.Boundaries, postings[i].Time)
			counts[period] += int64(postings[i].Count)
			weekly.Add(postings[i].Time, int64(postings[i].Count))
			if t := countsByOrdinal[postings[i].Ordinal]; t != nil {
				aggregate.AddBucketCount(&t.Buckets, o.Boundaries[period], int64(postings[i].Count))
			}
		}
		return ctx.Err()
	})
	o.WeeklyActivity = weekly.Counts
	for period, count := range counts {
		if count > 0 {
			o.Activity = append(o.Activity, BucketCount{Time: o.Boundaries[period], Count: count})
		}
	}
	return err
}
