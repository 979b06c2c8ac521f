package ingest

import (
	"slices"
	"time"

	"spoor/bitmap/dictionary"
	"spoor/schema"
	"spoor/store/journal"
)

// LatenessBounds returns the upper bounds of the ChunkStats.ByLateness buckets, except the unbounded last one.
func LatenessBounds() [8]time.Duration {
	const day = 24 * time.Hour
	return [...]time.Duration{time.Second, 10 * time.Second, time.Minute, 10 * time.Minute, time.Hour, day, 7 * day, 30 * day}
}

// ChunkStats aggregates a chunk's metrics, so that shared counters are not updated per event.
type ChunkStats struct {
	SubmitTime time.Time
	// Received counts the events decoded and the records rejected.
	Received int
	// BySource and ByLateness are histograms of the accepted events. LatenessSeconds is the sum of their lateness.
	BySource        [schema.FromTrack + 1]int
	ByLateness      [9]int
	LatenessSeconds float64
	// TopEntities has the entities with the most events, in descending order. Unused entries are zero.
	TopEntities [3]EntityEventCount
}

// EntityEventCount is an entity's event count in one chunk.
type EntityEventCount struct {
	Key    journal.Key
	Events int
}

// observeChunk calls Options.Observe for a committed chunk.
func (p *Pipeline) observeChunk(c *packedChunk) {
	if !c.chunk.IsReplay {
		p.observe(&c.outcome, &c.stats)
		return
	}
	outcome, stats := c.outcome, c.stats
	outcome.Rejected, stats.Received = nil, stats.Received-len(outcome.Rejected)
	p.observe(&outcome, &stats)
}

func (s *ChunkStats) countEvents(events []schema.Event, now schema.Time) {
	var bounds [len(s.ByLateness) - 1]int64
	for i, bound := range LatenessBounds() {
		bounds[i] = bound.Milliseconds()
	}
	var total int64
	bucket := 0 // adjacent events have similar lateness, so the search starts at the previous bucket
	for i := range events {
		latenessMillis := max(int64(now-events[i].Time), 0)
		for bucket < len(bounds) && latenessMillis > bounds[bucket] {
			bucket++
		}
		for bucket > 0 && latenessMillis <= bounds[bucket-1] {
			bucket--
		}
		total += latenessMillis
		s.ByLateness[bucket]++
		s.BySource[events[i].Position.Source]++
	}
	s.LatenessSeconds += float64(total) / 1000
}

// rankEntities updates TopEntities. ends has each entity's end offset in the events grouped by entity.
func (s *ChunkStats) rankEntities(entries []dictionary.Entry, ends []int32) {
	var start int32
	for i, end := range ends {
		events, rank := int(end-start), len(s.TopEntities)
		if previousRank := slices.IndexFunc(s.TopEntities[:], func(l EntityEventCount) bool { return l.Key == entries[i].Key }); previousRank >= 0 { // an earlier slice has already ranked this entity
			events += s.TopEntities[previousRank].Events
			copy(s.TopEntities[previousRank:], s.TopEntities[previousRank+1:])
			s.TopEntities[rank-1] = EntityEventCount{}
		}
		for rank > 0 && events > s.TopEntities[rank-1].Events {
			rank--
		}
		if start = end; rank < len(s.TopEntities) {
			copy(s.TopEntities[rank+1:], s.TopEntities[rank:])
			s.TopEntities[rank] = EntityEventCount{entries[i].Key, events}
		}
	}
}
