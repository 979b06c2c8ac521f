// Package dictionary maps entity ids to dense ordinals and back, and records the ordinals of erased entities.
package dictionary

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/internal/flatcache"
	"spoor/internal/hits"
	"spoor/internal/wire"
	"spoor/schema"
	"spoor/store"
	"spoor/store/journal"
)

// Ordinal is an entity's number in bitmaps and postings.
type Ordinal = uint32

// InvalidOrdinal is never assigned to an entity.
const InvalidOrdinal Ordinal = math.MaxUint32

// Entry is the dictionary record of an entity.
type Entry struct {
	Key     journal.Key
	Ordinal Ordinal // the entity's ordinal, or InvalidOrdinal if unassigned
	// ErasedBefore is the time before which its events are dropped, or 0.
	ErasedBefore schema.Time
}

// encode returns the entry's cell value, or nil if it has no cell.
func (e Entry) encode() []byte {
	if e.Ordinal == InvalidOrdinal && e.ErasedBefore == 0 {
		return nil
	}
	return binary.AppendUvarint(binary.AppendUvarint(nil, uint64(e.Ordinal+1)), uint64(e.ErasedBefore))
}

func (e *Entry) decode(stored []byte) {
	r := wire.NewReader(stored)
	e.Ordinal, e.ErasedBefore = Ordinal(r.ReadUint())-1, schema.Time(r.ReadUint())
}

func getEntryColumn() []byte { return []byte{0} }

// Dictionary maps entities to ordinals and back, in the store, with bounded caches. Many processes can add to it concurrently.
type Dictionary struct {
	// Hits counts the cache lookups of Find.
	Hits hits.Counter

	journal    *journal.Journal
	cacheMu    sync.RWMutex
	entryCache *flatcache.Cache[journal.Key, cachedEntry]
	idCache    *flatcache.Cache[Ordinal, string] // the ids, keyed by ordinal + 1, since 0 is not a valid key
	hasLongIDs bool                              // whether any id was too long to cache
	erased     journal.VersionedCache[*roaring.Bitmap]

	leaseMu        sync.Mutex
	next, end      Ordinal // the leased range that is still unallocated
	allocatedCount int
}

// cachedEntry is valid until its ordinal is retired.
type cachedEntry struct {
	erasedBefore schema.Time
	ordinal      Ordinal
}

// New returns a dictionary whose caches use about cacheBytes.
func New(j *journal.Journal, cacheBytes int) *Dictionary {
	const slotBytesDivisor = 3 // the id cache's slots get a third of its memory, and the strings the remainder
	d := &Dictionary{
		journal:    j,
		entryCache: flatcache.New[journal.Key, cachedEntry](cacheBytes/2, journal.Key.Hash),
		idCache:    flatcache.New[Ordinal, string](cacheBytes/2/slotBytesDivisor, func(o Ordinal) uint64 { return uint64(o) * 0x9e3779b97f4a7c15 }),
	}
	d.erased = journal.VersionedCache[*roaring.Bitmap]{VersionKey: erasedVersionKey, Load: d.loadErased}
	return d
}

// Read returns the entries of keys, from the store.
func (d *Dictionary) Read(ctx context.Context, keys []journal.Key) ([]Entry, error) {
	entries, ranges, column := make([]Entry, len(keys)), make([]store.Range, len(keys)), store.NewColumnRange(nil, getEntryColumn())
	for i := range keys {
		entries[i], ranges[i] = Entry{Key: keys[i], Ordinal: InvalidOrdinal}, column
		ranges[i].Row = keys[i][:]
	}
	return entries, d.journal.Store.Read(ctx, store.Dictionary, ranges, func(i int, _, value []byte) error {
		entries[i].decode(value)
		return nil
	})
}

// Find returns the entries of distinct, normalised ids. If getNewestTime is not nil, it allocates missing ordinals, except for entities
// erased after their newest event, getNewestTime(i). A new ordinal is durable by this process's next write.
func (d *Dictionary) Find(ctx context.Context, st *journal.State, ids []string, getNewestTime func(i int) schema.Time) ([]Entry, error) {
	entries := make([]Entry, len(ids))
	for i, id := range ids {
		entries[i].Key = st.ComputeKey(id)
	}
	missing, err := d.fillEntries(ctx, st, entries)
	if err != nil {
		return nil, err
	}
	for unassigned := slices.Clone(missing); getNewestTime != nil; {
		unassigned = slices.DeleteFunc(unassigned, func(i int) bool {
			return entries[i].Ordinal != InvalidOrdinal || getNewestTime(i) < entries[i].ErasedBefore
		})
		if len(unassigned) == 0 {
			break
		}
		if err := d.allocateOrdinals(ctx, ids, entries, unassigned); err != nil {
			return nil, err
		}
	}
	d.cacheEntries(entries, missing)
	return entries, nil
}

// allocateOrdinals assigns an ordinal to each unassigned entry by compare-and-set, and updates the entry to the stored value.
func (d *Dictionary) allocateOrdinals(ctx context.Context, ids []string, entries []Entry, unassigned []int) error {
	first, err := d.reserveOrdinals(ctx, len(unassigned))
	if err != nil {
		return err
	}
	// Write the id first, so that every assigned ordinal has one.
	idBatch := store.Batch{Durability: store.Deferred}
	swaps := make([]store.Swap, len(unassigned))
	for n, i := range unassigned {
		proposed := entries[i]
		proposed.Ordinal = first + Ordinal(n)
		idBatch.Put(store.Dictionary, encodeIDRow(proposed.Ordinal), encodeIDColumn(proposed.Ordinal), []byte(ids[i]))
		swaps[n] = store.Swap{Row: proposed.Key[:], Column: getEntryColumn(), Old: entries[i].encode(), New: proposed.encode()}
	}
	if err := d.journal.Store.Apply(ctx, &idBatch); err != nil {
		return err
	}
	if err := d.journal.Store.Swap(ctx, store.Dictionary, swaps, store.Deferred); err != nil {
		return err
	}
	var unused []Ordinal
	for n, i := range unassigned {
		if entries[i].decode(swaps[n].Current); !swaps[n].Succeeded() {
			unused = append(unused, first+Ordinal(n))
		}
	}
	return d.deleteIDs(ctx, unused, store.Deferred)
}

// reserveOrdinals returns the first of n consecutive ordinals that are exclusive to the caller.
func (d *Dictionary) reserveOrdinals(ctx context.Context, n int) (Ordinal, error) {
	d.leaseMu.Lock()
	defer d.leaseMu.Unlock()
	for int(d.end-d.next) < n {
		// Unused leased ordinals are gaps in every bitmap, so the lease size grows with allocatedCount.
		size := uint64(n + min(d.allocatedCount, 8192))
		var start uint64
		_, err := store.Update(ctx, d.journal.Store, store.Control, store.NewRowKey("ordinals"), getEntryColumn(), func(old []byte) ([]byte, error) {
			if start, _ = binary.Uvarint(old); start+size >= uint64(InvalidOrdinal) {
				return nil, errors.New("the store has exhausted its 32-bit entity ordinals")
			}
			return binary.BigEndian.AppendUint64(binary.AppendUvarint(nil, start+size), rand.Uint64()), nil
		})
		if err != nil {
			return 0, fmt.Errorf("leasing ordinals: %w", err)
		}
		if Ordinal(start) != d.end {
			d.next = Ordinal(start)
		}
		d.end = Ordinal(start + size)
	}
	d.next, d.allocatedCount = d.next+Ordinal(n), d.allocatedCount+n
	return d.next - Ordinal(n), nil
}

// ReadOrdinalLimit returns an exclusive upper bound of all allocated ordinals.
func (d *Dictionary) ReadOrdinalLimit(ctx context.Context) (Ordinal, error) {
	stored, err := store.Get(ctx, d.journal.Store, store.Control, store.NewRowKey("ordinals"), getEntryColumn())
	end, _ := binary.Uvarint(stored)
	return Ordinal(end), err
}
