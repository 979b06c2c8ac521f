package query

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"spoor/query/aggregate"
	"spoor/schema"
	"spoor/store/block"
)

const defaultProfileLimit = 10

// MaxBatchSize limits the ids in one batch request.
const MaxBatchSize = 1000

// Profile summarizes an entity's events in a window.
type Profile struct {
	Type       string                  `json:"type"`
	ID         string                  `json:"id"`
	Events     int64                   `json:"events"`
	First      schema.Time             `json:"first,omitempty"`
	Last       schema.Time             `json:"last,omitempty"`
	Dimensions map[string]Dimension    `json:"dimensions"`
	Labels     []string                `json:"labels"`
	Traits     map[string]schema.Value `json:"traits,omitempty"`
}

// Dimension is one dimension of a profile.
type Dimension struct {
	Distinct int            `json:"distinct"`
	Latest   []schema.Value `json:"latest"` // the values of the newest event that has any
	Values   []*ValueCount  `json:"values"` // the most frequent values
}

// ProfileOptions selects a profile's dimensions and size.
type ProfileOptions struct {
	Dimensions []string // the dimensions to include, or empty for all
	Limit      int      // the maximum number of values per dimension; 0 selects the default
}

// GetProfile returns the profile of one entity.
func (q *Querier) GetProfile(ctx context.Context, requested Subject, o ProfileOptions) (*Profile, error) {
	s, err := q.resolveSubject(ctx, requested)
	if err != nil {
		return nil, err
	}
	profiles, err := q.buildProfiles(ctx, []*resolvedSubject{s}, o)
	if err != nil {
		return nil, err
	}
	if profiles[0] == nil {
		return nil, s.newNotFoundError()
	}
	return profiles[0], nil
}

// GetProfiles returns the profiles of ids, keyed by the id as requested. An unknown id maps to nil.
func (q *Querier) GetProfiles(ctx context.Context, entityType string, ids []string, w schema.Window, o ProfileOptions) (map[string]*Profile, error) {
	if len(ids) > MaxBatchSize {
		return nil, NewInvalidError("a batch must have at most %d ids, got %d", MaxBatchSize, len(ids))
	}
	st, err := q.journal.State(ctx)
	if err != nil {
		return nil, err
	}
	if err := checkEntityType(st, entityType); err != nil {
		return nil, err
	}
	found := make(map[string]*Profile, len(ids))
	var subjects []*resolvedSubject
	var requestedIDs []string
	for _, id := range ids {
		if _, isDuplicate := found[id]; isDuplicate {
			continue
		}
		found[id] = nil
		if s, err := q.resolveSubject(ctx, Subject{entityType, id, w}); err == nil {
			subjects, requestedIDs = append(subjects, s), append(requestedIDs, id)
		} else if !errors.Is(err, ErrNotFound) {
			return nil, err
		}
	}
	profiles, err := q.buildProfiles(ctx, subjects, o)
	for i, p := range profiles {
		found[requestedIDs[i]] = p
	}
	return found, err
}

// buildProfiles requires subjects of one type and window.
func (q *Querier) buildProfiles(ctx context.Context, subjects []*resolvedSubject, o ProfileOptions) (profiles []*Profile, err error) {
	if o.Limit, err = (Paging{Limit: o.Limit}).resolveLimit(defaultProfileLimit); err != nil || len(subjects) == 0 {
		return nil, err
	}
	profiles = make([]*Profile, len(subjects))
	for i, s := range subjects {
		profiles[i] = &Profile{Type: s.Type, ID: s.ID, Dimensions: map[string]Dimension{}, Labels: []string{}}
	}
	if !subjects[0].isLinked() {
		return profiles, q.fillPrimaryProfiles(ctx, subjects, profiles, o)
	}
	valueCount := 0
	for i, s := range subjects {
		if err := q.fillLinkedProfile(ctx, s, profiles[i], o); errors.Is(err, ErrNotFound) {
			profiles[i] = nil
		} else if err != nil {
			return nil, err
		} else if valueCount += profiles[i].countValues(); valueCount > maxAggregateEntries {
			return nil, newEntryLimitError()
		}
	}
	return profiles, nil
}

func (p *Profile) countValues() (values int) {
	for _, d := range p.Dimensions {
		values += len(d.Values) + len(d.Latest)
	}
	return values
}

func (q *Querier) fillPrimaryProfiles(ctx context.Context, subjects []*resolvedSubject, profiles []*Profile, o ProfileOptions) error {
	ids := make([]string, len(subjects))
	for i, s := range subjects {
		ids[i] = s.ID
	}
	valueCount := 0
	st, sel := subjects[0].st, block.Selection{Window: subjects[0].Window}
	if len(o.Dimensions) > 0 {
		sel.Dimensions = o.Dimensions
	}
	geofences, err := q.Geofences.GetCatalog(ctx, st)
	if err != nil {
		return err
	}
	exists, err := q.forEachManifest(ctx, st, ids, func(int) block.Selection { return sel }, func(i int, reader *block.EntityReader, h *block.Manifest) error {
		a := aggregate.NewDimensions(aggregate.DimensionsOptions{Names: o.Dimensions, HasGeofences: !geofences.IsEmpty(), MaxEntries: maxAggregateEntries - valueCount})
		if err := q.aggregateManifest(ctx, st, reader, h, aggregation{Aggregator: a, selection: sel}); err != nil {
			return convertEntryLimitError(err)
		}
		profiles[i].setAggregates(a, o.Limit)
		valueCount += profiles[i].countValues()
		return nil
	})
	if err != nil {
		return err
	}
	for i := range profiles {
		if !exists[i] {
			profiles[i] = nil
		}
	}
	return cmp.Or(q.addLabels(ctx, st, ids, profiles), q.addTraits(ctx, st, ids, profiles))
}

func (p *Profile) setAggregates(a *aggregate.Dimensions, limit int) {
	p.Events, p.First, p.Last = a.Events.Count, a.Events.First, a.Events.Last
	for _, d := range a.List {
		if len(d.Counts) == 0 {
			continue
		}
		summary := Dimension{Distinct: len(d.Counts), Latest: d.AppendLatest(nil)}
		slices.SortFunc(summary.Latest, schema.Value.Compare)
		summary.Values, _ = aggregate.SelectTopCounts(d.Counts, nil, limit)
		if len(d.Counts) > 64*limit { // copy the top values, so that a batch does not retain every value
			for i, entry := range summary.Values {
				summary.Values[i] = new(*entry)
			}
		}
		p.Dimensions[d.Name] = summary
	}
}

func (q *Querier) fillLinkedProfile(ctx context.Context, s *resolvedSubject, p *Profile, o ProfileOptions) error {
	v, err := countVisitors(ctx, s, Step{}, nil, q.newPostingSource(ctx, s))
	if err != nil || v.eventCount == 0 {
		return err
	}
	p.Events, p.First, p.Last = v.eventCount, v.first, v.last
	if len(o.Dimensions) > 0 && !slices.Contains(o.Dimensions, s.st.Schema.Entity) {
		return nil
	}
	d := Dimension{Distinct: len(v.counts), Latest: []schema.Value{}}
	newest, err := q.resolveVisitorIDs(ctx, v, func(t *ValueCount) bool { return t.Last == v.last })
	if len(newest) > 0 {
		d.Latest = append(d.Latest, slices.MinFunc(newest, func(a, b ValueCount) int { return cmp.Compare(a.Value.Text, b.Value.Text) }).Value)
	}
	if err == nil {
		d.Values, _, err = q.selectTopVisitors(ctx, v, nil, o.Limit)
	}
	p.Dimensions[s.st.Schema.Entity] = d
	return err
}
