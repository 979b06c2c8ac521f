package enrich

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"spoor/internal/flatcache"
	"spoor/internal/hits"
)

// DefaultCacheBytes holds about a million stations.
const DefaultCacheBytes = 160 << 20

// versionTTL is the interval between checks of the library's version.
const versionTTL = time.Second

// Locator computes event positions from a library. It is safe for concurrent use.
type Locator struct {
	// Hits counts cache lookups and misses.
	Hits hits.Counter

	lib        Library
	lookupPool sync.Pool
	scales     atomic.Pointer[versionedScales]

	mu               sync.RWMutex
	cache            *flatcache.Cache[Key, cachedStation]
	records          recordRing
	version          Version
	versionCheckedAt time.Time
	generation       uint64 // counts clears and write-through updates; a lookup that overlaps one may be stale, and is not cached
	clearCount       uint64

	preloadMu                sync.Mutex
	lookupCount, nextPreload int  // lookups since the last cache clear, and the count that triggers a preload (0 for never)
	stationCount             int  // the latest estimate; a library never shrinks
	isComplete               bool // whether the cache has every station of the library
}

// NewLocator returns a Locator whose cache grows to at most cacheBytes.
func NewLocator(lib Library, cacheBytes int) *Locator {
	recordBytes := cacheBytes / 5
	return &Locator{lib: lib, cache: flatcache.New[Key, cachedStation](cacheBytes-recordBytes, Key.Hash), records: newRecordRing(recordBytes),
		lookupPool: sync.Pool{New: func() any { return &lookupBatch{indexByKey: map[Key]int32{}} }}}
}

// Sync makes all library changes so far visible to Fill and Refine. Otherwise they become visible within versionTTL.
func (l *Locator) Sync(ctx context.Context) error {
	startedAt := time.Now()
	version, err := l.lib.Version(ctx)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if version != l.version {
		l.clearCache()
	}
	l.version, l.versionCheckedAt = version, startedAt
	return nil
}

func (l *Locator) syncIfExpired(ctx context.Context) error {
	l.mu.RLock()
	isExpired := time.Since(l.versionCheckedAt) > versionTTL
	l.mu.RUnlock()
	if !isExpired {
		return nil
	}
	return l.Sync(ctx)
}

// clearCache empties the cache. The caller must hold l.mu.
func (l *Locator) clearCache() {
	l.cache.Clear()
	l.lookupCount, l.nextPreload, l.isComplete = 0, l.computePreloadThreshold(), false
	l.generation++
	l.clearCount++
}

// lookupBatch is the scratch state of one resolveFootprints or getStations call.
type lookupBatch struct {
	cache      *flatcache.Cache[Key, cachedStation] // the locator's cache, valid only while the locator is locked
	isComplete bool

	observed   []observedStation
	pending    []pendingEvent
	misses     []miss
	keys       []Key // cache misses to fetch
	indexByKey map[Key]int32
	fetched    stationList // the fetched footprints, parallel to keys
	cached     stationList // the result of getStations
}

// pendingEvent is an event with a cache miss, and its range in lookupBatch.observed.
type pendingEvent struct{ event, from, to int32 }

// miss pairs an index in lookupBatch.observed or lookupBatch.cached with the index of its key in lookupBatch.keys.
type miss struct{ observedIndex, key int32 }

// resolveFootprints calls collect, which adds stations and returns their count, fetches the cache misses, and calls use. It calls neither
// if the library is empty.
func (l *Locator) resolveFootprints(ctx context.Context, collect func(*lookupBatch) int, use func(*lookupBatch)) error {
	if err := l.preload(ctx); err != nil {
		return err
	}
	if err := l.syncIfExpired(ctx); err != nil {
		return err
	}
	l.mu.RLock()
	if l.version == (Version{}) {
		l.mu.RUnlock()
		return nil
	}
	f := l.lookupPool.Get().(*lookupBatch)
	defer l.lookupPool.Put(f)
	f.observed, f.pending, f.misses, f.keys = f.observed[:0], f.pending[:0], f.misses[:0], f.keys[:0]
	f.cache, f.isComplete = l.cache, l.isComplete
	clear(f.indexByKey)
	requestCount := collect(f)
	l.Hits.Add(requestCount, len(f.misses))
	generation := l.generation
	l.mu.RUnlock()

	if len(f.keys) > 0 {
		if err := f.fetched.fetch(ctx, l.lib, f.keys); err != nil {
			return err
		}
		l.cacheFetched(&f.fetched, generation, len(f.keys))
		for _, m := range f.misses {
			f.observed[m.observedIndex].Footprint = f.fetched.footprints[m.key]
		}
	}
	use(f)
	return nil
}

// readCached sets the footprint of observed[i] from the cache, or records a miss.
func (b *lookupBatch) readCached(i int) *observedStation {
	h := &b.observed[i]
	entry, cached := b.cache.Get(h.key)
	if h.Footprint = entry.footprint; !cached && !b.isComplete {
		b.recordMiss(i)
	}
	return h
}

func (b *lookupBatch) recordMiss(i int) {
	key := b.observed[i].key
	index, listed := b.indexByKey[key]
	if !listed {
		index = int32(len(b.keys))
		b.indexByKey[key], b.keys = index, append(b.keys, key)
	}
	b.misses = append(b.misses, miss{int32(i), index})
}

// cacheFetched caches stations that were read during generation, and adds lookupCount to the count that triggers a preload.
func (l *Locator) cacheFetched(fetched *stationList, generation uint64, lookupCount int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.generation == generation {
		l.lookupCount += lookupCount
		l.putStations(fetched)
	}
}
