package flatcache

import (
	"math/rand/v2"
	"testing"
)

func TestCacheReturnsStoredValuesWithinSizeLimit(t *testing.T) {
	const bytes = 64 << 10
	c := New[uint64, uint64](bytes, func(k uint64) uint64 { return k * 0x9e3779b97f4a7c15 })
	r, expected := rand.New(rand.NewPCG(1, 2)), map[uint64]uint64{}
	countHits := func() (hitCount int) {
		for key, value := range expected {
			if got, ok := c.Get(key); ok && got != value {
				t.Fatalf("key %d: got %d, expected %d", key, got, value)
			} else if ok {
				hitCount++
			}
		}
		return hitCount
	}
	fill := func(n int) {
		for len(expected) < n {
			key := 1 + r.Uint64N(1<<16)
			expected[key] = r.Uint64()
			c.Put(key, expected[key])
		}
	}
	if fill(c.Capacity()); countHits() != len(expected) || c.HasEvicted() {
		t.Fatalf("within its capacity, the cache has %d of %d entries", countHits(), len(expected))
	}
	if fill(40_000); countHits() > bytes/16 || !c.HasEvicted() {
		t.Fatalf("a cache of %d bytes holds %d entries, evicted: %v", bytes, countHits(), c.HasEvicted())
	}
	if c.Clear(); countHits() != 0 || c.HasEvicted() {
		t.Fatal("the cache is not empty after Clear")
	}
}
