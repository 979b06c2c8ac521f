// Package hits counts cache hits and misses.
package hits

import "sync/atomic"

// Counter is safe for concurrent use. Update it per batch, not per lookup.
type Counter struct{ hits, misses atomic.Uint64 }

// Add records lookupCount lookups, of which missCount were misses.
func (c *Counter) Add(lookupCount, missCount int) {
	c.hits.Add(uint64(lookupCount - missCount))
	c.misses.Add(uint64(missCount))
}

// AddLookup records one lookup.
func (c *Counter) AddLookup(hit bool) {
	if hit {
		c.hits.Add(1)
	} else {
		c.misses.Add(1)
	}
}

// Totals returns the counts so far.
func (c *Counter) Totals() (hits, misses uint64) { return c.hits.Load(), c.misses.Load() }
