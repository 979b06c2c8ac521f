package enrich

import (
	"context"

	"spoor/store"
)

const (
	// scannedPerLookup is the number of stations that a preload may scan for each lookup so far. Scanning them takes about 8 lookups' time.
	scannedPerLookup = 128
	// minLookupsBeforePreload is the lookup count at which the library's size is first estimated.
	minLookupsBeforePreload = 2048
	// preloadBatchSize is the number of stations cached under one lock.
	preloadBatchSize = 4096
)

// preload scans a library that fits into the cache, once lookups have cost a fraction of that. A cache miss then means an unknown station.
func (l *Locator) preload(ctx context.Context) error {
	if !l.isPreloadDue() || !l.preloadMu.TryLock() { // other callers continue with lookups
		return nil
	}
	defer l.preloadMu.Unlock()
	if !l.isPreloadDue() {
		return nil
	}
	size, err := l.lib.Size(ctx)
	if err != nil {
		return err
	}
	l.mu.Lock()
	l.stationCount = int(size)
	l.nextPreload = l.computePreloadThreshold()
	l.mu.Unlock()
	if !l.isPreloadDue() {
		return nil
	}
	return l.scanIntoCache(ctx)
}

func (l *Locator) scanIntoCache(ctx context.Context) error {
	l.mu.Lock()
	clearCount := l.clearCount
	l.cache.Reserve(l.stationCount)
	l.mu.Unlock()
	var keys []Key
	var entries []cachedStation
	// A write during the scan is already cached, and is kept. After an eviction that no longer holds, so the scan ends.
	flush := func() (isValid bool) {
		l.mu.Lock()
		defer l.mu.Unlock()
		for i := 0; i < len(keys) && l.clearCount == clearCount && !l.cache.HasEvicted(); i++ {
			if _, isCached := l.cache.Get(keys[i]); !isCached {
				l.cache.Put(keys[i], entries[i])
			}
		}
		keys, entries = keys[:0], entries[:0]
		return l.clearCount == clearCount && !l.cache.HasEvicted()
	}
	err := l.lib.Scan(ctx, func(s Station) error {
		footprint, _, err := resolveFootprint(&s)
		entry := cachedStation{footprint: footprint, imported: s.Imported}
		if len(s.Learned) > 0 {
			entry.learned = evictedRecord // Fill needs only the footprint
		}
		if keys, entries = append(keys, s.Key), append(entries, entry); len(keys) == preloadBatchSize && !flush() {
			return store.ErrStopIteration
		}
		return err
	})
	if err := store.IgnoreStopIteration(err); err != nil {
		return err
	}
	flush()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.clearCount == clearCount {
		l.nextPreload, l.isComplete = 0, !l.cache.HasEvicted()
	}
	return nil
}

// computePreloadThreshold returns the lookup count that triggers a scan after a version change, or 0 if the library exceeds the cache.
func (l *Locator) computePreloadThreshold() int {
	if l.stationCount > l.cache.Capacity() {
		return 0
	}
	return max(minLookupsBeforePreload, l.stationCount/scannedPerLookup)
}

func (l *Locator) isPreloadDue() bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.nextPreload > 0 && l.lookupCount >= l.nextPreload
}
