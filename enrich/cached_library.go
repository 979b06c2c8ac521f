package enrich

import (
	"context"
	"time"

	"spoor/enrich/internal/coverage"
)

// cachedStation is an entry of a Locator's cache. An unknown station has the zero value.
type cachedStation struct {
	footprint coverage.Footprint
	imported  Imported
	learned   recordRef
}

// stationList holds copies of stations and their footprints, parallel to a list of keys. It reuses its memory.
type stationList struct {
	stations   []Station
	footprints []coverage.Footprint
	learned    []byte
}

// reset makes s a list of keys' stations, all unknown.
func (s *stationList) reset(keys []Key) {
	s.stations, s.footprints, s.learned = s.stations[:0], s.footprints[:0], s.learned[:0]
	for _, key := range keys {
		s.stations, s.footprints = append(s.stations, Station{Key: key}), append(s.footprints, coverage.Footprint{})
	}
}

func (s *stationList) setParts(i int, imported Imported, learned []byte) {
	start := len(s.learned)
	s.learned = append(s.learned, learned...)
	s.stations[i].Imported, s.stations[i].Learned = imported, s.learned[start:]
}

// fetch replaces s with the stations of keys in lib.
func (s *stationList) fetch(ctx context.Context, lib Library, keys []Key) error {
	s.reset(keys)
	return lib.Get(ctx, keys, func(i int, station Station) (err error) {
		s.setParts(i, station.Imported, station.Learned)
		s.footprints[i], _, err = resolveFootprint(&station)
		return err
	})
}

// putStations caches s. The caller must hold l.mu.
func (l *Locator) putStations(s *stationList) {
	for i := range s.stations {
		station := &s.stations[i]
		l.cache.Put(station.Key, cachedStation{s.footprints[i], station.Imported, l.records.add(station.Learned)})
	}
	l.isComplete = l.isComplete && !l.cache.HasEvicted()
}

// getStations is Library.Get through the cache.
func (l *Locator) getStations(ctx context.Context, keys []Key, visit func(int, Station) error) error {
	if err := l.syncIfExpired(ctx); err != nil {
		return err
	}
	f := l.lookupPool.Get().(*lookupBatch)
	defer l.lookupPool.Put(f)
	f.cached.reset(keys)
	f.keys, f.misses = f.keys[:0], f.misses[:0]
	l.mu.RLock()
	for i, key := range keys {
		entry, isCached := l.cache.Get(key)
		if learned, hasRecord := l.records.get(entry.learned); hasRecord && (isCached || l.isComplete) {
			f.cached.setParts(i, entry.imported, learned)
		} else {
			f.misses, f.keys = append(f.misses, miss{int32(i), int32(len(f.keys))}), append(f.keys, key)
		}
	}
	generation := l.generation
	l.mu.RUnlock()

	if len(f.keys) > 0 {
		if err := f.fetched.fetch(ctx, l.lib, f.keys); err != nil {
			return err
		}
		l.cacheFetched(&f.fetched, generation, 0) // a preload would not have saved these lookups, since it omits the records
		for _, m := range f.misses {
			f.cached.stations[m.observedIndex] = f.fetched.stations[m.key]
		}
	}
	for i, s := range f.cached.stations {
		if s.Imported == (Imported{}) && len(s.Learned) == 0 {
			continue
		}
		if err := visit(i, s); err != nil {
			return err
		}
	}
	return nil
}

// OpenCachedLibrary returns the library as of now, for one read-modify-write job. Its Get reads through l's cache, and its PutLearned updates
// the cache instead of invalidating it, so each station passed to PutLearned must have the Imported part that Get returned.
func (l *Locator) OpenCachedLibrary(ctx context.Context) (Library, error) {
	if err := l.Sync(ctx); err != nil {
		return nil, err
	}
	l.mu.RLock()
	defer l.mu.RUnlock()
	return cachedLibrary{l.lib, l, l.clearCount}, nil
}

type cachedLibrary struct {
	Library
	locator    *Locator
	clearCount uint64 // the locator's, when opened
}

func (c cachedLibrary) Get(ctx context.Context, keys []Key, visit func(int, Station) error) error {
	return c.locator.getStations(ctx, keys, visit)
}

// PutLearned keeps the cache if the version shows that nothing else has written to the library.
func (c cachedLibrary) PutLearned(ctx context.Context, stations []Station) (err error) {
	written := stationList{stations: stations, footprints: make([]coverage.Footprint, len(stations))}
	for i := range stations {
		if written.footprints[i], _, err = resolveFootprint(&stations[i]); err != nil {
			return err
		}
	}
	err = c.Library.PutLearned(ctx, stations)
	var version Version
	checkedAt := time.Now()
	if err == nil {
		version, err = c.Version(ctx)
	}
	l := c.locator
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil { // any subset of stations may be written
		l.clearCache()
		return err
	}
	// After a clear, l.version may already include this write, and the increment would be another writer's.
	if l.clearCount == c.clearCount && version == (Version{l.version.Imported, l.version.Learned + 1}) {
		l.putStations(&written)
		l.generation++
	} else {
		l.clearCache()
	}
	l.version, l.versionCheckedAt = version, checkedAt
	return nil
}
