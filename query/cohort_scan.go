package query

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap/label"
	"spoor/query/aggregate"
	"spoor/query/funnel"
	"spoor/query/match"
	"spoor/query/scan"
	"spoor/schema"
	"spoor/store"
	"spoor/store/journal"
)

// maxAggregationBytes limits the estimated memory of one aggregate or funnel.
const maxAggregationBytes = 256 << 20

var errAggregationTooLarge = NewError(ErrLimitExceeded,
	"the query's groups and values exceed the limit of %d MB: use fewer dimensions, a longer step, or a narrower where or window", maxAggregationBytes>>20)

// CohortFilter selects the entities and events of an aggregate or a funnel.
type CohortFilter struct {
	Where string `json:"where,omitempty" doc:"A segment's condition that selects the entities; all by default."`
	From  string `json:"from,omitempty" doc:"The start of the events' window, inclusive."`
	To    string `json:"to,omitempty" doc:"The end of the events' window, exclusive."`
}

// CohortNotes describe how a request was interpreted, and what it saved.
type CohortNotes struct {
	Saved    *Label          `json:"saved,omitempty"`
	Windows  []RoundedWindow `json:"windows,omitempty" doc:"The whole days that the relative windows in where were rounded out to, and the whole hours of a count-only key's from and to."`
	Warnings []string        `json:"warnings,omitempty"`
	// EntityReads has the entities that the result describes individually. The caller must authorize and audit a read of each.
	EntityReads []journal.Key `json:"-"`
}

// cohortScan is the state of one aggregate or funnel.
type cohortScan struct {
	*segmentEvaluator
	where  string
	window schema.Window
	budget aggregate.Budget
	// noise is nil if the caller gets exact counts.
	noise        *countNoise
	contributors contributorSet
}

// newCohortScan takes a minCount of 0 for exact counts.
func (q *Querier) newCohortScan(ctx context.Context, runKind string, filter CohortFilter, minCount uint64) (*cohortScan, error) {
	s, err := q.newSegmentEvaluator(ctx)
	if err != nil {
		return nil, err
	}
	s.runKind = runKind
	c := &cohortScan{segmentEvaluator: s, where: filter.Where, budget: aggregate.Budget{MaxBytes: maxAggregationBytes}}
	if minCount > 0 {
		c.noise = &countNoise{secret: s.st.Salt, minCount: minCount}
	}
	if c.window, err = ParseWindow(s.st.Schema, filter.From, filter.To, s.now); err != nil {
		return nil, err
	}
	// The exact time of one event identifies its entity.
	if hours := RoundOutToHours(s.st.Schema, c.window); isCountOnly(ctx) && hours != c.window {
		rounded := RoundedWindow{Requested: [2]string{filter.From, filter.To}, From: hours.From}
		if filter.To != "" {
			rounded.To = hours.To
		}
		c.window, c.windows = hours, append(c.windows, rounded)
	}
	return c, nil
}

func (c *cohortScan) parseMatch(parameter string, spec match.Spec) (match.Match, error) {
	m, err := match.Parse(c.st.Schema, spec)
	if err != nil {
		return nil, NewInvalidError("%s: %v", parameter, err)
	}
	// Match.ListDimensions omits the entity's field, so scanCohort does not check it.
	if entity := c.st.Schema.Entity; spec[entity] != nil {
		return m, c.CheckDimensions(c.ctx, []string{entity})
	}
	return m, nil
}

// selectCandidates returns the cohort without the entities that the index proves to have no matching event. It returns nil for all
// entities if that is most of the store, which a scan then reads without resolving ordinals.
func (c *cohortScan) selectCandidates(required match.Match) (*roaring.Bitmap, error) {
	estimate, err := c.EstimateSeen(required, c.window)
	if err != nil {
		return nil, err
	}
	if strings.TrimSpace(c.where) != "" {
		members, err := c.selectMembers(c.where)
		if err != nil {
			return nil, err
		}
		return estimate.possible.intersect(entitySet{Bitmap: members}).Bitmap, nil
	}
	live, err := c.index.ReadLiveEntities(c.ctx, c.st, c.getRetainedDays())
	if err != nil {
		return nil, err
	}
	_, isSharded := getShard(c.ctx)
	if candidates := estimate.possible.intersect(entitySet{Bitmap: c.restrictToShard(live)}); isSharded || candidates.GetCardinality() <= live.GetCardinality()/2 {
		return candidates.Bitmap, nil
	}
	return nil, nil
}

// scanCohort calls newVisitor once for each worker, and returns when they have visited every entity with an event that satisfies
// matches[0]. It may omit the events that satisfy none of matches.
func (c *cohortScan) scanCohort(matches []match.Match, dimensions []string, needsOrdinals bool, newVisitor func() scan.VisitorFunc) (err error) {
	r := scan.Request{Window: c.window, Dimensions: append([]string{}, dimensions...), NeedsOrdinals: needsOrdinals || c.noise != nil}
	r.Columns.Filters = match.ListFilters(matches...)
	if err := c.CheckDimensions(c.ctx, dimensions); err != nil {
		return err
	}
	if r.Members, err = c.selectCandidates(matches[0]); err != nil {
		return err
	}
	err = c.runScan(c.ctx, r, "narrow where or the window, or "+FormatRunAdvice(c.runKind), c.trackContributors(matches[0], newVisitor))
	switch {
	case errors.Is(err, aggregate.ErrBudgetExceeded):
		return errAggregationTooLarge
	case errors.Is(err, funnel.ErrTooManyChains):
		return NewError(ErrLimitExceeded, "%v: narrow the window or the first step", err)
	}
	return err
}

// runScan is scan.Run, except that a timeout while the store responds is ErrLimitExceeded, with advice.
func (q *Querier) runScan(ctx context.Context, r scan.Request, advice string, newVisitor func() scan.VisitorFunc) error {
	var hasProgress atomic.Bool
	r.Columns.Cache = q.columns
	r.Geofences = q.Geofences
	_, err := scan.Run(ctx, q.journal, q.index.Dictionary, r, func() scan.VisitorFunc {
		visit := newVisitor()
		return func(ctx context.Context, e *scan.Entity) error {
			if !hasProgress.Load() {
				hasProgress.Store(true)
			}
			return visit(ctx, e)
		}
	})
	if errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, store.ErrUnavailable) && hasProgress.Load() {
		return NewError(ErrLimitExceeded, "the query reads too many events to finish within the timeout: %s", advice)
	}
	return err
}

// GetNotes returns the windows and warnings.
func (c *cohortScan) GetNotes() CohortNotes {
	notes := CohortNotes{Windows: c.windows, Warnings: c.warnings}
	if c.noise != nil {
		notes.Warnings = c.noise.listWarnings()
	}
	return notes
}

// finishScan saves members as the label name, unless that is nil, and returns the notes.
func (c *cohortScan) finishScan(name *string, members *roaring.Bitmap) (CohortNotes, error) {
	notes := c.GetNotes()
	if name == nil {
		return notes, nil
	}
	saved, err := c.SaveLabels(c.ctx, map[string]*label.Members{*name: {Ordinals: members}})
	if err == nil {
		notes.Saved = &saved[0].Label
	}
	return notes, err
}
