package bulkload

import (
	"bytes"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"spoor/query"
)

// generateFiles returns files of 32 and 64 bits that have every kind of container.
func generateFiles(seed uint64) (file32, wide []byte, values []uint64) {
	random, set := rand.New(rand.NewPCG(seed, 0)), roaring.New()
	for container := range random.Uint32N(7) {
		start := container<<16 + random.Uint32N(100)
		if random.IntN(3) == 0 {
			set.AddRange(uint64(start), uint64(start+random.Uint32N(3000)))
			continue
		}
		for range []int{20, 6000}[random.IntN(2)] {
			set.Add(start + random.Uint32N(60_000))
		}
	}
	set.RunOptimize()
	large := roaring64.BitmapOf(1<<63, 5<<32)
	for o := range roaring.Values(set) {
		large.Add(uint64(o))
	}
	large.RunOptimize()
	file32, _ = set.ToBytes()
	wide, _ = large.ToBytes()
	return file32, wide, large.ToArray()
}

func decodeValues(data []byte, wide bool, maxCardinality uint64) (values []uint64, err error) {
	file, err := readPortable(bytes.NewReader(data), wide, maxCardinality)
	if err != nil {
		return nil, err
	}
	err = file.eachBitmap(func(high uint64, low *roaring.Bitmap) error {
		for o := range roaring.Values(low) {
			values = append(values, high|uint64(o))
		}
		return low.Validate()
	})
	return values, err
}

func TestReadPortableAcceptsValidAndRejectsTruncatedFiles(t *testing.T) {
	for seed := range uint64(40) {
		file32, wide, values := generateFiles(seed)
		for format, data := range map[Format][]byte{Roaring32: file32, Roaring64: wide} {
			expected, isWide := values, format == Roaring64
			if !isWide {
				expected = values[:len(values)-2]
			}
			if got, err := decodeValues(data, isWide, maxIDs); err != nil || !slices.Equal(got, expected) || detectFormat(data[:min(16, len(data))]) != format {
				t.Fatalf("seed %d, %s: got %d of %d values, and %v", seed, format, len(got), len(expected), err)
			}
			for _, invalid := range [][]byte{nil, data[:len(data)/2], data[:len(data)-1], append(slices.Clip(data), 0)} {
				if _, err := decodeValues(invalid, isWide, maxIDs); !errors.Is(err, query.ErrInvalid) {
					t.Fatalf("seed %d, %s: %d of %d bytes gave %v", seed, format, len(invalid), len(data), err)
				}
			}
		}
	}
}

func TestReadPortableRejectsInvalidCounts(t *testing.T) {
	if _, err := decodeValues([]byte("\xff\xff\xff\xff\xff\xff\x00\x00"), true, maxIDs); !errors.Is(err, query.ErrInvalid) {
		t.Errorf("oversized bucket count: expected ErrInvalid, got %v", err)
	}
	overlappingRuns := "\x3b\x30\x00\x00\x01\x00\x00\x05\x00\x02\x00\x01\x00\x02\x00\x02\x00\x02\x00"
	if _, err := decodeValues([]byte(overlappingRuns), false, maxIDs); !errors.Is(err, query.ErrInvalid) {
		t.Errorf("overlapping runs: expected ErrInvalid, got %v", err)
	}
	allValues := roaring.New()
	allValues.AddRange(0, math.MaxUint32)
	data, _ := allValues.ToBytes()
	if _, err := readPortable(bytes.NewReader(data), false, maxIDs); !errors.Is(err, query.ErrLimitExceeded) {
		t.Errorf("four billion ids: expected a limit error, got %v", err)
	}
}

// Any input that readPortable accepts must be sorted and pass the library's validation.
func FuzzPortable(f *testing.F) {
	for seed := range uint64(6) {
		file32, wide, _ := generateFiles(seed)
		f.Add(file32, false)
		f.Add(wide, true)
	}
	f.Fuzz(func(t *testing.T, data []byte, wide bool) {
		values, err := decodeValues(data, wide, 1<<18)
		if err != nil && !errors.Is(err, query.ErrInvalid) && !errors.Is(err, query.ErrLimitExceeded) || !slices.IsSorted(values) {
			t.Fatal(err)
		}
	})
}
