// Package ordinalset encodes, merges and caches sets of entity ordinals.
package ordinalset

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/internal/wire"
	"spoor/store"
)

var errCorrupt = fmt.Errorf("%w: invalid encoding of an ordinal set", store.ErrCorrupt)

const (
	// A set of up to maxListLength ordinals is smaller, and faster to read, as a delta-encoded list.
	maxListLength = 4096
	// A larger set is split by ordinal into shards of at most 512 KB.
	shardBits = 22
)

// EachShard visits the non-empty shards of set, which are stored separately.
func EachShard(set *roaring.Bitmap, visit func(*roaring.Bitmap)) {
	if set.IsEmpty() {
		return
	}
	if set.GetSerializedSizeInBytes() <= 1<<(shardBits-3) {
		visit(set)
		return
	}
	for shard := uint64(set.Minimum() >> shardBits); shard <= uint64(set.Maximum()>>shardBits); shard++ {
		shardSet := roaring.New()
		shardSet.AddRange(shard<<shardBits, (shard+1)<<shardBits)
		if shardSet.And(set); !shardSet.IsEmpty() {
			visit(shardSet)
		}
	}
}

// Append encodes set as 0 and a delta-encoded list, or as 1, a checksum and a portable Roaring bitmap.
func Append(dst []byte, set *roaring.Bitmap) []byte {
	if set.GetCardinality() <= maxListLength {
		dst = append(dst, 0)
		var last uint32
		set.Iterate(func(o uint32) bool {
			dst, last = binary.AppendUvarint(dst, uint64(o-last)), o
			return true
		})
		return dst
	}
	set.RunOptimize()
	portable, _ := set.ToBytes() // writing to memory cannot fail
	return append(binary.BigEndian.AppendUint32(append(dst, 1), crc32.ChecksumIEEE(portable)), portable...)
}

// Union accumulates sets. Lists are concatenated until Finish, since one sort is much faster than a merge per list.
type Union struct {
	list []uint32
	sets []*roaring.Bitmap
}

// Add adds set, which Finish may return without copying it.
func (u *Union) Add(set *roaring.Bitmap) { u.sets = append(u.sets, set) }

// AddEncoded adds a set that Append encoded.
func (u *Union) AddEncoded(stored []byte) error {
	r := wire.NewReader(stored)
	if r.Byte() == 0 {
		for o := uint32(0); r.Len() > 0; {
			o += uint32(r.ReadUint())
			u.list = append(u.list, o)
		}
		return u.compactIfLarge(&r)
	}
	sum, portable := r.ReadN(4), r.ReadRemaining()
	set := roaring.New()
	if r.IsCorrupt() || binary.BigEndian.Uint32(sum) != crc32.ChecksumIEEE(portable) || set.UnmarshalBinary(portable) != nil {
		return errCorrupt
	}
	u.sets = append(u.sets, set)
	return u.compactIfLarge(&r)
}

// AddLogEntry adds the ordinals of an index log entry whose header has been read.
func (u *Union) AddLogEntry(r *wire.Reader) error {
	for r.Len() > 0 {
		u.list = append(u.list, uint32(r.ReadUint()))
	}
	return u.compactIfLarge(r)
}

func (u *Union) compactIfLarge(r *wire.Reader) error {
	if len(u.list) > 1<<20 || len(u.sets) > 64 {
		u.sets = []*roaring.Bitmap{u.Finish()}
	}
	if r.IsCorrupt() {
		return errCorrupt
	}
	return nil
}

// Finish returns the union, and empties u.
func (u *Union) Finish() *roaring.Bitmap {
	sets := u.sets
	if len(u.list) > 0 || len(sets) == 0 {
		sets = append(sets, buildSet(u.list))
	}
	sets = mergeSparseSets(sets)
	u.list, u.sets = u.list[:0], nil
	if len(sets) == 1 {
		return sets[0]
	}
	return roaring.FastOr(sets...)
}

// mergeSparseSets unions the sets of array containers through a dense bitset where that is faster: FastOr is quadratic for arrays.
func mergeSparseSets(sets []*roaring.Bitmap) []*roaring.Bitmap {
	const minSetCount = 3
	if len(sets) < minSetCount {
		return sets
	}
	var sparse, remaining []*roaring.Bitmap
	var bits, words uint64
	for _, set := range sets {
		if n := set.GetCardinality(); n > 0 && n < set.GetSizeInBytes() {
			sparse, bits, words = append(sparse, set), bits+n, max(words, uint64(set.Maximum())/64+1)
		} else {
			remaining = append(remaining, set)
		}
	}
	if len(sparse) < minSetCount || words > 8*bits {
		return sets
	}
	dense := make([]uint64, words)
	for _, set := range sparse {
		EachChunk(set, func(chunk []uint32) { setBits(dense, chunk) })
	}
	return append(remaining, roaring.FromDense(dense, true))
}

func setBits(dense []uint64, ordinals []uint32) {
	for _, o := range ordinals {
		dense[o/64] |= 1 << (o % 64)
	}
}

// buildSet returns the set of the ordinals in list, which it may sort.
func buildSet(list []uint32) *roaring.Bitmap {
	if !slices.IsSorted(list) {
		// A dense bitset is faster than sorting unless the ordinals are very sparse.
		if words := int(slices.Max(list)/64 + 1); words <= 16*len(list) {
			dense := make([]uint64, words)
			setBits(dense, list)
			return roaring.FromDense(dense, true)
		}
		slices.Sort(list)
	}
	return roaring.BitmapOf(list...)
}

// EachChunk visits the ordinals of set in ascending order, up to 2048 per call.
func EachChunk(set *roaring.Bitmap, visit func([]uint32)) {
	chunk := make([]uint32, min(set.GetCardinality(), 2048))
	for it := set.ManyIterator(); ; {
		n := it.NextMany(chunk)
		if n == 0 {
			return
		}
		visit(chunk[:n])
	}
}
