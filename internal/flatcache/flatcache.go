// Package flatcache is a bounded, open-addressing cache. A lookup costs one CPU cache miss, a tenth of a general cache's time, and ingest
// makes several per event. The GC does not scan it if keys and values have no pointers.
package flatcache

import (
	"math/bits"
	"unsafe"
)

// Cache maps non-zero keys to values. It is not safe for concurrent use.
type Cache[K comparable, V any] struct {
	hash     func(K) uint64
	slots    []slot[K, V] // the hash table, whose length is a power of two
	count    int
	maxSlots int
	evicted  bool
}

type slot[K comparable, V any] struct {
	key   K
	value V
}

const (
	// maxProbes is the maximum length of a linear probe. In a half-full table, fewer than one in a million is longer.
	maxProbes = 64
	// An eviction replaces one of the first evictionProbes slots of a probe, so that hits in a full table stay fast.
	evictionProbes = 16
)

// New returns a cache that grows to at most bytes.
func New[K comparable, V any](bytes int, hash func(K) uint64) *Cache[K, V] {
	maxSlots := 1 << (bits.Len(uint(max(bytes/int(unsafe.Sizeof(slot[K, V]{})), maxProbes))) - 1)
	return &Cache[K, V]{hash: hash, slots: make([]slot[K, V], min(maxSlots, 1024)), maxSlots: maxSlots}
}

// Capacity is the number of entries that fit with a low probability of eviction.
func (c *Cache[K, V]) Capacity() int { return c.maxSlots / 2 }

// HasEvicted reports whether an entry has been evicted since the last Clear.
func (c *Cache[K, V]) HasEvicted() bool { return c.evicted }

// findSlot returns the slot that has the key, or else a free one for it, or else nil.
func (c *Cache[K, V]) findSlot(key K) (s *slot[K, V], found bool) {
	var zeroKey K
	startIndex := int(c.hash(key) >> 33)
	for i := range maxProbes {
		if s := &c.slots[(startIndex+i)&(len(c.slots)-1)]; s.key == key || s.key == zeroKey {
			return s, s.key != zeroKey
		}
	}
	return nil, false
}

// Get returns a key's value, if the cache has it.
func (c *Cache[K, V]) Get(key K) (value V, ok bool) {
	if s, found := c.findSlot(key); found {
		return s.value, true
	}
	return value, false
}

// Put sets the value of key, and may evict another entry.
func (c *Cache[K, V]) Put(key K, value V) {
	s, found := c.findSlot(key)
	for !found && (s == nil || c.count > len(c.slots)/2) && len(c.slots) < c.maxSlots {
		c.resize(2 * len(c.slots))
		s, _ = c.findSlot(key)
	}
	if !found {
		c.count++
	}
	if s == nil { // evict a slot in rotation
		s, c.evicted = &c.slots[(int(c.hash(key)>>33)+c.count%evictionProbes)&(len(c.slots)-1)], true
	}
	*s = slot[K, V]{key, value}
}

// Reserve grows the cache in one step to fit the given number of entries.
func (c *Cache[K, V]) Reserve(entries int) {
	if slots := min(1<<bits.Len(uint(2*entries)), c.maxSlots); slots > len(c.slots) {
		c.resize(slots)
	}
}

func (c *Cache[K, V]) resize(slots int) {
	var zeroKey K
	old := c.slots
	c.slots, c.count = make([]slot[K, V], slots), 0
	for _, s := range old {
		if s.key != zeroKey {
			c.Put(s.key, s.value)
		}
	}
}

// Clear removes all entries.
func (c *Cache[K, V]) Clear() {
	clear(c.slots)
	c.count, c.evicted = 0, false
}
