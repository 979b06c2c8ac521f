package bitmap

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap/dictionary"
	"spoor/internal/wire"
	"spoor/schema"
	"spoor/store/block"
	"spoor/store/journal"
)

// eventKeyCache has the bitmap keys of some entities' events, by day, as read from the events themselves.
type eventKeyCache struct {
	sync.Mutex
	state    *journal.State // the latest journal state whose batches have been applied as invalidations
	days     map[schema.Day]*dayKeys
	maxBytes int
}

type dayKeys struct {
	loadedOrdinals *roaring.Bitmap
	// lastTimes has the time of each loaded entity's last event with a key.
	lastTimes map[Key]map[dictionary.Ordinal]schema.Time
	bytes     int
}

// findStaleBits returns those of candidates that have no event with k on day at or after cutoff.
func (in *Index) findStaleBits(ctx context.Context, st *journal.State, k Key, day schema.Day, candidates *roaring.Bitmap, cutoff schema.Time) (*roaring.Bitmap, error) {
	stale := roaring.New()
	if candidates.IsEmpty() {
		return stale, nil
	}
	c := &in.eventKeys
	c.Lock()
	defer c.Unlock()
	if err := in.invalidateEventKeys(ctx, st); err != nil {
		return nil, err
	}
	const batchSize = 1024
	for ordinals := range slices.Chunk(candidates.ToArray(), batchSize) {
		keys := c.getDay(day)
		if err := in.loadEventKeys(ctx, st, day, roaring.AndNot(roaring.BitmapOf(ordinals...), keys.loadedOrdinals), keys); err != nil {
			return nil, err
		}
		lastTimes := keys.lastTimes[k]
		for _, o := range ordinals {
			if last, found := lastTimes[o]; !found || last < cutoff {
				stale.Add(o)
			}
		}
	}
	return stale, nil
}

// getDay first empties the cache if it exceeds maxBytes.
func (c *eventKeyCache) getDay(day schema.Day) *dayKeys {
	totalBytes := 0
	for _, keys := range c.days {
		totalBytes += keys.bytes
	}
	if totalBytes > c.maxBytes {
		clear(c.days)
	}
	if c.days[day] == nil {
		c.days[day] = &dayKeys{loadedOrdinals: roaring.New(), lastTimes: map[Key]map[dictionary.Ordinal]schema.Time{}}
	}
	return c.days[day]
}

// invalidateEventKeys drops each day on which a loaded entity has had events since the cache's state.
func (in *Index) invalidateEventKeys(ctx context.Context, st *journal.State) error {
	c := &in.eventKeys
	if c.state == nil || c.state.Compacted < st.Compacted || c.state.Settings != st.Settings {
		c.state, c.days = st, map[schema.Day]*dayKeys{}
	}
	if c.state.ChangeCount >= st.ChangeCount {
		return nil
	}
	active, err := in.readLogSince(ctx, st, activeKey, c.state.Cursor())
	if err != nil {
		return err
	}
	maps.DeleteFunc(c.days, func(day schema.Day, keys *dayKeys) bool {
		return active[day] != nil && active[day].Finish().Intersects(keys.loadedOrdinals)
	})
	if err := in.rereadIfCompacted(ctx, st, func() error { clear(c.days); return nil }); err != nil {
		return err
	}
	c.state = st
	return nil
}

func (in *Index) loadEventKeys(ctx context.Context, st *journal.State, day schema.Day, entities *roaring.Bitmap, keys *dayKeys) error {
	if entities.IsEmpty() {
		return nil
	}
	const keyBytes, entryBytes = 256, 32
	indexer := NewIndexer(st.Settings, nil)
	err := in.readEvents(ctx, st, entities, Days{day, day + 1}.ToWindow(st.Schema), func(o dictionary.Ordinal, events []*schema.Event) {
		for i, e := range events {
			indexer.eachBitmapKey(events[i:i+1], func(key []byte) {
				lastTimes := keys.lastTimes[Key(wire.UnsafeString(key))]
				if lastTimes == nil {
					lastTimes = map[dictionary.Ordinal]schema.Time{}
					keys.lastTimes[Key(strings.Clone(wire.UnsafeString(key)))] = lastTimes
					keys.bytes += keyBytes + len(key)
				}
				entryCount := len(lastTimes)
				lastTimes[o] = e.Time
				keys.bytes += entryBytes * (len(lastTimes) - entryCount)
			})
		}
	})
	if err != nil {
		delete(in.eventKeys.days, day) // the day has partial entries that no later batch would invalidate
		return err
	}
	keys.loadedOrdinals.Or(entities)
	return nil
}

// readEvents visits each entity's events in window, oldest first. They are valid until visit returns.
func (in *Index) readEvents(ctx context.Context, st *journal.State, entities *roaring.Bitmap, window schema.Window, visit func(dictionary.Ordinal, []*schema.Event)) error {
	const batchSize = 128
	var reader block.EntityReader
	selection := func(int) block.Selection { return block.Selection{Window: window} }
	for ordinals := range slices.Chunk(entities.ToArray(), batchSize) {
		ids, err := in.Dictionary.ReadIDs(ctx, ordinals)
		if err != nil {
			return err
		}
		keys := make([]journal.Key, len(ids))
		for i, id := range ids {
			keys[i] = st.ComputeKey(id) // an erased ordinal has the empty id, which has no events
		}
		err = reader.ReadManifests(ctx, in.journal.Store, keys, selection, func(i int, h *block.Manifest) error {
			return reader.ReadEventsWithRetry(ctx, in.journal.Store, h, selection(i), func(r *block.MergedBatch) error {
				visit(ordinals[i], r.Events)
				return ctx.Err()
			})
		})
		if err != nil {
			return err
		}
	}
	return nil
}
