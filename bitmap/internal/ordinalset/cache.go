package ordinalset

import (
	"github.com/RoaringBitmap/roaring/v2"
	"github.com/maypok86/otter/v2"

	"spoor/schema"
	"spoor/store/journal"
)

// Cache is shared by daily bitmaps, labels and traits, so that one memory limit covers all.
type Cache = otter.Cache[CacheKey, *CacheEntry]

// CacheKey is a bitmap key and a range of days. Labels and traits use a version ID and a negative or empty range.
type CacheKey struct {
	Name     string
	From, To schema.Day
}

// CacheEntry is immutable.
type CacheEntry struct {
	Set     *roaring.Bitmap
	Cursor  journal.Cursor  // the journal position at which Set was read; zero for labels
	Checked *roaring.Bitmap // for a label or a trait, the entities already checked against unresolved members
	// Decoded is an immutable cell of a label or a trait, which takes DecodedBytes of memory.
	Decoded      any
	DecodedBytes int
}

// NewCache returns a cache that uses about maxBytes.
func NewCache(maxBytes int) *Cache {
	const overhead, unit = 256, 16 // cache weights are 32 bits, so they count units of 16 bytes
	return otter.Must(&otter.Options[CacheKey, *CacheEntry]{MaximumWeight: uint64(maxBytes / unit), Weigher: func(k CacheKey, e *CacheEntry) uint32 {
		size := uint64(overhead + len(k.Name) + e.DecodedBytes)
		for _, set := range [...]*roaring.Bitmap{e.Set, e.Checked} {
			if set != nil {
				size += set.GetSizeInBytes()
			}
		}
		return uint32(size / unit)
	}})
}
