package query

import (
	"context"
	"slices"
	"strings"

	"spoor/bitmap/dictionary"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
)

// These constants limit the size of one DimensionSample.
const (
	maxSampledEntities = 256
	maxSampledEvents   = 1 << 17
	maxSampledNames    = 10_000
)

// DimensionSample is the dimension names that a sample of the store's events has.
type DimensionSample struct {
	Names map[string]bool
	// IsComplete reports that the sample covered every event, so no other name exists.
	IsComplete bool
}

// SampleDimensions reads the newest events of the entities in ids, and of others from across the
// store. It stops as soon as it has found every name in requested.
func (q *Querier) SampleDimensions(ctx context.Context, requested, ids []string) (DimensionSample, error) {
	s, live, err := q.readLiveEntities(ctx)
	if err != nil {
		return DimensionSample{}, err
	}
	total := live.GetCardinality()
	ordinals := make([]dictionary.Ordinal, min(total, maxSampledEntities))
	for i := range ordinals {
		ordinals[i], _ = live.Select(uint32(uint64(i) * total / uint64(len(ordinals)))) // the rank is below total
	}
	sampledIDs, err := q.index.Dictionary.ReadIDs(ctx, ordinals)
	if err != nil {
		return DimensionSample{}, err
	}
	ids = slices.Concat(ids[:min(len(ids), maxSampledEntities)], sampledIDs)
	sample := DimensionSample{Names: map[string]bool{}, IsComplete: total <= maxSampledEntities}
	eventLimit := maxSampledEvents / max(len(ids), 1)
	selection := block.Selection{Window: schema.Window{From: s.st.Schema.RetentionCutoff(s.now), To: schema.MaxTime}, Descending: true, LimitHint: eventLimit}
	for _, text := range ids {
		if !slices.ContainsFunc(requested, func(name string) bool { return !sample.Names[name] }) {
			sample.IsComplete = false
			break
		}
		id, err := schema.NormalizeID(text)
		if err != nil { // an erased entity or a placeholder has no events
			continue
		}
		eventCount := 0
		// Each call scans one id, so that only its newest blocks are read.
		_, err = q.scanEntities(ctx, s.st, []string{id}, func(int) block.Selection { return selection }, func(_ int, events []*schema.Event) error {
			sample.addEvents(events)
			if eventCount += len(events); eventCount < eventLimit {
				return nil
			}
			sample.IsComplete = false
			return store.ErrStopIteration
		})
		if err != nil {
			return DimensionSample{}, err
		}
	}
	return sample, nil
}

func (s *DimensionSample) addEvents(events []*schema.Event) {
	addName := func(name string, _ schema.Value) {
		switch {
		case s.Names[name]:
		case len(s.Names) == maxSampledNames:
			s.IsComplete = false
		default:
			s.Names[strings.Clone(name)] = true
		}
	}
	for _, e := range events {
		for i := range e.Fields {
			e.Fields[i].Flatten(addName)
		}
	}
}
