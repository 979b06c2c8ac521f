package ingest

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"spoor/bitmap/dictionary"
	"spoor/internal/flatcache"
	"spoor/schema"
	"spoor/store/block"
	"spoor/store/journal"
)

// Maintenance learns stations and refines positions, so a duplicate of a compacted event would be located differently and indexed at two
// positions until the next run. It therefore copies the stored position. Only events no newer than the newest compacted one are checked, so
// live streams rarely incur the read.

// compactedTimeCache caches each entity's compacted event times, so that a backfill reads each entity once, not once per chunk.
type compactedTimeCache struct {
	sync.Mutex
	compactedEpoch uint32
	filters        *flatcache.Cache[journal.Key, timeFilter]
}

func newCompactedTimeCache() *compactedTimeCache {
	const bytes = 32 << 20
	return &compactedTimeCache{filters: flatcache.New[journal.Key, timeFilter](bytes, journal.Key.Hash)}
}

// timeFilter is a Bloom filter. An entity with many events saturates it, and is then read every time.
type timeFilter [30]uint64

func (f *timeFilter) locateBits(t schema.Time) (word *uint64, bits uint64) {
	h := uint64(t) * 0x9e3779b97f4a7c15
	h = (h ^ h>>32) * 0xbf58476d1ce4e5b9
	return &f[(h&0xffff)*uint64(len(f))>>16], 1<<(h>>58) | 1<<(h>>52&63) | 1<<(h>>46&63) | 1<<(h>>40&63) | 1<<(h>>34&63)
}

func (f *timeFilter) add(t schema.Time) {
	word, bits := f.locateBits(t)
	*word |= bits
}

func (f *timeFilter) mayContainAny(events []*schema.Event) bool {
	return slices.ContainsFunc(events, func(e *schema.Event) bool {
		word, bits := f.locateBits(e.Time)
		return *word&bits == bits
	})
}

type duplicateCandidate struct {
	key             journal.Key
	events          []*schema.Event
	hasCachedFilter bool
}

func (pa *packer) findDuplicateCandidates(st *journal.State, entries []dictionary.Entry, cache *compactedTimeCache) []duplicateCandidate {
	var candidates []duplicateCandidate
	indexes := map[int32]int{}
	for i := range pa.events {
		e := &pa.events[i]
		if e.Time > st.NewestEventTime || e.Position.Source != schema.NoSource || len(e.WiFi)+len(e.Cells) == 0 {
			continue
		}
		index, exists := indexes[pa.entityIndexes[i]]
		if !exists {
			index, candidates = len(candidates), append(candidates, duplicateCandidate{key: entries[pa.entityIndexes[i]].Key})
			indexes[pa.entityIndexes[i]] = index
		}
		candidates[index].events = append(candidates[index].events, e)
	}
	if len(candidates) == 0 {
		return nil
	}
	cache.Lock()
	defer cache.Unlock()
	if cache.compactedEpoch < st.Compacted {
		cache.compactedEpoch = st.Compacted
		cache.filters.Clear()
	}
	remaining := candidates[:0]
	for _, s := range candidates {
		var filter timeFilter
		if filter, s.hasCachedFilter = cache.filters.Get(s.key); !s.hasCachedFilter || filter.mayContainAny(s.events) {
			remaining = append(remaining, s)
		}
	}
	return remaining
}

// copyStoredPositions sets the position of each duplicate of a compacted event to the stored one.
func (pa *packer) copyStoredPositions(ctx context.Context, p *Pipeline, st *journal.State, entries []dictionary.Entry) error {
	candidates := pa.findDuplicateCandidates(st, entries, p.compactedTimes)
	keys := make([]journal.Key, len(candidates))
	for i := range candidates {
		keys[i] = candidates[i].key
	}
	pa.reader.BatchSize = 256
	return pa.reader.ReadManifests(ctx, p.journal.Store, keys, block.SelectAll, func(i int, h *block.Manifest) error {
		// A deferred delta block was located with an earlier library too.
		indexed := h.Filter(func(o block.Origin) bool { return o.Batch.Epoch <= st.Compacted })
		return pa.copyEntityPositions(ctx, p, st, indexed, &candidates[i])
	})
}

func (pa *packer) copyEntityPositions(ctx context.Context, p *Pipeline, st *journal.State, h *block.Manifest, s *duplicateCandidate) error {
	if !s.hasCachedFilter && !h.HasOverflowBlock() {
		var filter timeFilter
		err := pa.reader.ReadEvents(ctx, p.journal.Store, h, block.Selection{Window: schema.UnboundedWindow(), Dimensions: []string{}}, func(r *block.MergedBatch) error {
			for _, e := range r.Events {
				filter.add(e.Time)
			}
			return nil
		})
		if err != nil {
			return err
		}
		if p.compactedTimes.Lock(); p.compactedTimes.compactedEpoch == st.Compacted {
			p.compactedTimes.filters.Put(s.key, filter)
		}
		if p.compactedTimes.Unlock(); !filter.mayContainAny(s.events) {
			return nil
		}
	}
	slices.SortFunc(s.events, func(a, b *schema.Event) int { return cmp.Compare(a.Time, b.Time) })
	window := schema.Window{From: s.events[0].Time, To: s.events[len(s.events)-1].Time + 1}
	return pa.reader.ReadEventsWithRetry(ctx, p.journal.Store, h, block.Selection{Window: window}, func(r *block.MergedBatch) error {
		for _, e := range s.events {
			if stored := r.FindEvent(e); stored != nil && stored.Position.Source != schema.FromGPS && stored.Revision == e.Revision &&
				slices.Equal(stored.WiFi, e.WiFi) && slices.Equal(stored.Cells, e.Cells) {
				e.Position = stored.Position
			}
		}
		return nil
	})
}
