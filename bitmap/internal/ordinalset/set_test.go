package ordinalset

import (
	"errors"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/store"
)

func TestUnionMergesSetsOfAnyDensity(t *testing.T) {
	for seed := range uint64(30) {
		random, expected := rand.New(rand.NewPCG(seed, 0)), roaring.New()
		var u Union
		for range random.IntN(12) {
			set, ordinalLimit := roaring.New(), uint32(1)<<(16+random.IntN(7))
			for range random.IntN(12_000) {
				set.Add(random.Uint32N(ordinalLimit))
			}
			if expected.Or(set); u.AddEncoded(Append(nil, set)) != nil {
				t.Fatalf("seed %d: decoding a set failed", seed)
			}
		}
		if !u.Finish().Equals(expected) {
			t.Fatalf("seed %d: the union differs", seed)
		}
	}
}

func TestShardsRoundTripWithinCellSizeLimit(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	for _, size := range []int{1, maxListLength, maxListLength + 1, 400_000} {
		list := []uint32{math.MaxUint32 - 1}
		for i := range size - 1 {
			list = append(list, uint32(50*i+r.IntN(50)))
		}
		set := roaring.BitmapOf(list...)
		var u Union
		EachShard(set, func(shard *roaring.Bitmap) {
			stored := Append(nil, shard)
			if err := u.AddEncoded(stored); err != nil || len(stored) > store.MaxValueBytes/3 {
				t.Fatalf("shard of %d bytes: %v", len(stored), err)
			}
			if stored[len(stored)/2] ^= 1; shard.GetCardinality() > maxListLength && new(Union).AddEncoded(stored) == nil {
				t.Error("expected an error for a flipped bit")
			}
		})
		if !u.Finish().Equals(set) {
			t.Errorf("a set of %d ordinals differs after a round trip", size)
		}
	}
}

func FuzzSet(f *testing.F) {
	f.Add(Append(nil, roaring.BitmapOf(1, 5, 1<<30)))
	f.Add(Append(nil, roaring.Flip(roaring.New(), 0, 5000)))
	f.Fuzz(func(t *testing.T, stored []byte) {
		var u Union
		if err := u.AddEncoded(stored); err != nil && !errors.Is(err, store.ErrCorrupt) {
			t.Errorf("expected nil or ErrCorrupt, got %v", err)
		}
		u.Finish()
	})
}
