package query

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/mmcloughlin/geohash"

	"spoor/bitmap"
	"spoor/bitmap/dictionary"
	"spoor/bitmap/posting"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
)

// TopValues is the most frequent values of an indexed dimension, over all entities and all history.
type TopValues struct {
	Values  []bitmap.Share `json:"values" doc:"Each value with its count of entities."`
	HasMore bool           `json:"more,omitempty"`
}

// ListTopValues returns the most frequent values of an indexed dimension that contain substring, ignoring case.
func (q *Querier) ListTopValues(ctx context.Context, dimension, substring string, limit int) (*TopValues, error) {
	s, err := q.newSegmentEvaluator(ctx)
	if err != nil {
		return nil, err
	}
	return s.listTopValues(dimension, limit, func(allEntities *roaring.Bitmap, _ int) ([]bitmap.Share, error) {
		valueCounts, err := s.computeBreakdown(&SegmentRequest{Breakdown: dimension}, allEntities, bitmap.MaxBreakdownValues)
		return filterByValue(valueCounts, substring), err
	})
}

// filterByValue keeps the valueCounts whose value contains substring, ignoring case.
func filterByValue(valueCounts []bitmap.Share, substring string) []bitmap.Share {
	if substring == "" {
		return valueCounts
	}
	substring = strings.ToLower(substring)
	return slices.DeleteFunc(valueCounts, func(valueCount bitmap.Share) bool {
		return !strings.Contains(strings.ToLower(valueCount.Value.String()), substring)
	})
}

// listTopValues truncates the result of rankValues to limit. rankValues must return at least the top limit values that exist.
func (s *segmentEvaluator) listTopValues(dimension string, limit int, rankValues func(allEntities *roaring.Bitmap, limit int) ([]bitmap.Share, error)) (*TopValues, error) {
	limit, err := Paging{Limit: limit}.resolveLimit(defaultProfileLimit)
	if err != nil {
		return nil, err
	}
	if linked, err := s.usesPostings(dimension); err != nil {
		return nil, err
	} else if linked {
		return nil, NewInvalidError("cannot list the values of %s, which is an entity type: search for one, or use it as a segment's breakdown", dimension)
	}
	allEntities, err := s.index.ReadLiveEntities(s.ctx, s.st, s.getRetainedDays())
	if err != nil {
		return nil, err
	}
	valueCounts, err := rankValues(allEntities, limit+1)
	return &TopValues{Values: append([]bitmap.Share{}, valueCounts[:min(limit, len(valueCounts))]...), HasMore: len(valueCounts) > limit}, err
}

// Match identifies an existing entity.
type Match struct {
	Type string `json:"type"`
	ID   string `json:"id"`
}

// Search returns the entities of any type that text identifies: an id, a MAC in any format, a cell tower, a geohash of at least
// schema.PlaceLength characters, or a latitude and longitude.
func (q *Querier) Search(ctx context.Context, text string) ([]Match, error) {
	st, err := q.journal.State(ctx)
	if err != nil {
		return nil, err
	}
	matches := []Match{}
	for _, entityType := range append([]string{st.Schema.Entity}, st.Schema.Entities...) {
		if slices.Contains(st.UnindexedDimensions, entityType) {
			continue
		}
		for _, id := range listCandidateIDs(entityType, text) {
			s, err := q.resolveSubject(ctx, Subject{entityType, id, schema.UnboundedWindow()})
			if err == nil {
				err = q.checkExists(ctx, s)
			}
			if err == nil {
				matches = append(matches, Match{entityType, s.ID})
				break
			} else if !errors.Is(err, ErrNotFound) {
				return nil, err
			}
		}
	}
	return matches, nil
}

func (q *Querier) checkExists(ctx context.Context, s *resolvedSubject) error {
	if s.isLinked() {
		return q.scanPostings(ctx, s, s.Window, func() {}, func([]posting.Posting) error { return store.ErrStopIteration })
	}
	_, err := q.listBlocks(ctx, s)
	return err
}

// listCandidateIDs returns the ids of entityType that text can denote, the most likely first.
func listCandidateIDs(entityType, text string) []string {
	trimmed := strings.Trim(text, " \t\r\n\"',")
	ids := []string{text, trimmed}
	if address, ok := schema.ParseMAC(trimmed); ok {
		ids = append(ids, address.String())
	}
	if entityType == schema.PlaceName {
		if lat, lon, isPoint := parsePoint(text); isPoint {
			ids = append(ids, schema.PlaceAt(lat, lon).Value().String())
		} else if len(trimmed) > schema.PlaceLength && geohash.Validate(strings.ToLower(trimmed)) == nil {
			ids = append(ids, trimmed[:schema.PlaceLength])
		}
	}
	return slices.Compact(ids)
}

// Example is a sample entity for the console's start page.
type Example struct {
	Match
	Last schema.Time `json:"last" doc:"The time of the entity's newest event, or of the event that references it."`
	// Values is set only for the primary entity type.
	Values map[string]schema.Value `json:"values,omitempty" doc:"The indexed values of its newest event."`
}

// ListExamples returns primary entities sampled across the store, and the linked entities that their newest events reference.
func (q *Querier) ListExamples(ctx context.Context) ([]Example, error) {
	const maxExamples, maxEvents = 6, 50
	s, err := q.newSegmentEvaluator(ctx)
	if err != nil {
		return nil, err
	}
	allEntities, err := s.index.ReadLiveEntities(ctx, s.st, s.getRetainedDays())
	if err != nil {
		return nil, err
	}
	total := allEntities.GetCardinality()
	ordinals := make([]dictionary.Ordinal, min(total, maxExamples))
	for i := range ordinals {
		ordinals[i], _ = allEntities.Select(uint32(uint64(i) * total / uint64(len(ordinals)))) // the rank is below the total
	}
	ids, err := q.index.Dictionary.ReadIDs(ctx, ordinals)
	if err != nil {
		return nil, err
	}
	examples := []Example{}
	newest := block.Selection{Window: schema.Window{From: s.st.Schema.RetentionCutoff(s.now), To: schema.MaxTime}, Descending: true, LimitHint: maxEvents}
	_, err = q.scanEntities(ctx, s.st, ids, func(int) block.Selection { return newest }, func(i int, events []*schema.Event) error {
		last := events[len(events)-1]
		example := Example{Match{s.st.Schema.Entity, ids[i]}, last.Time, map[string]schema.Value{}}
		for _, name := range s.st.Schema.Indexed {
			if v, _, ok := findLastValue(name, events[len(events)-1:]); ok {
				example.Values[name] = v
			}
		}
		examples = append(examples, example)
		for _, name := range s.st.Schema.Entities {
			v, at, ok := findLastValue(name, events[max(len(events)-maxEvents, 0):])
			match := Match{name, v.AsEntity().String()}
			if ok && v.AsEntity().Kind != schema.None && !slices.ContainsFunc(examples, func(e Example) bool { return e.Match == match }) {
				examples = append(examples, Example{Match: match, Last: at})
			}
		}
		return store.ErrStopIteration
	})
	return examples, err
}

func findLastValue(name string, events []*schema.Event) (schema.Value, schema.Time, bool) {
	dimension := schema.NewDimension(name)
	for _, e := range slices.Backward(events) {
		if values := dimension.Append(nil, e); len(values) > 0 {
			return values[0].Clone(), e.Time, true
		}
	}
	return schema.Value{}, 0, false
}
