package enrich

import (
	"context"

	"spoor/enrich/internal/coverage"
	"spoor/schema"
)

// stationCache holds the footprints and tiles of the stations that a set of events observed.
type stationCache struct {
	indexByKey map[Key]int
	keys       []Key
	entries    []cacheEntry // parallel to keys
	learned    []byte       // backing array of the entries' records
	record     coverage.Record
	observed   []observedStation
}

type cacheEntry struct {
	footprint     coverage.Footprint
	learnedRecord []byte // the encoded record, if its tiles are usable and not yet decoded
	tiles         []coverage.WeightedTile
}

func (c *stationCache) reset() {
	clear(c.indexByKey)
	c.keys = c.keys[:0]
}

// listStations lists every station that could locate e. The result is valid until the next call.
func (c *stationCache) listStations(e *schema.Event) []observedStation {
	c.observed = appendObservedStations(c.observed[:0], e)
	for _, h := range c.observed[len(c.observed)-len(e.Cells):] {
		c.observed = appendFallbacks(c.observed, h)
	}
	return c.observed
}

// requestStations adds e's stations to the keys that loadStations reads.
func (c *stationCache) requestStations(e *schema.Event) {
	if c.indexByKey == nil {
		c.indexByKey = map[Key]int{}
	}
	for _, h := range c.listStations(e) {
		if _, listed := c.indexByKey[h.key]; !listed {
			c.indexByKey[h.key], c.keys = len(c.keys), append(c.keys, h.key)
		}
	}
}

// loadFootprints loads only the footprints, which are usually in l's cache.
func (c *stationCache) loadFootprints(ctx context.Context, l *Locator) error {
	c.entries = append(c.entries[:0], make([]cacheEntry, len(c.keys))...)
	return l.resolveFootprints(ctx, func(f *lookupBatch) int {
		for i, key := range c.keys {
			f.observed = appendStation(f.observed, key, 0, 0)
			f.readCached(i)
		}
		return len(c.keys)
	}, func(f *lookupBatch) {
		for i := range c.entries {
			c.entries[i].footprint = f.observed[i].Footprint
		}
	})
}

// loadStations loads the footprints and the learned records with get, which is a Library's Get.
func (c *stationCache) loadStations(ctx context.Context, get func(context.Context, []Key, func(int, Station) error) error) error {
	c.learned = c.learned[:0]
	c.entries = append(c.entries[:0], make([]cacheEntry, len(c.keys))...)
	return get(ctx, c.keys, func(i int, s Station) error {
		footprint, tiled, err := resolveFootprint(&s)
		if c.entries[i].footprint = footprint; tiled {
			c.learned = append(c.learned, s.Learned...)
			c.entries[i].learnedRecord = c.learned[len(c.learned)-len(s.Learned):]
		}
		return err
	})
}

// selectStations selects the stations that locate e, which must have been requested. The result is valid until the next call.
func (c *stationCache) selectStations(e *schema.Event) selection {
	stations := c.listStations(e)
	for i := range stations {
		stations[i].Footprint = c.entries[c.indexByKey[stations[i].key]].footprint
	}
	return selectStations(stations, coverage.ToHour(e.Time))
}

// getTrustedTiles returns the trusted tiles of a requested station, if any.
func (c *stationCache) getTrustedTiles(key Key) ([]coverage.WeightedTile, error) {
	e := &c.entries[c.indexByKey[key]]
	if e.learnedRecord != nil {
		if err := c.record.Decode(e.learnedRecord); err != nil {
			return nil, err
		}
		e.learnedRecord, e.tiles = nil, c.record.ListTrustedTiles()
	}
	return e.tiles, nil
}
