package posting

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"spoor/bitmap/dictionary"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
)

func TestMergerSortsPostingsByEntityAndTime(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	var m Merger
	for _, n := range []int{10, 5000} {
		for _, ordinals := range []uint32{3, 300, 70_000, 1<<32 - 1} {
			postings := make([]Posting, n)
			for i := range postings {
				postings[i] = Posting{Ordinal: r.Uint32N(ordinals), Time: schema.Time(r.IntN(1000))}
			}
			expected := slices.SortedFunc(slices.Values(postings), compareByEntity)
			if m.sortPostings(postings); !slices.Equal(postings, expected) {
				t.Errorf("%d postings of %d ordinals are not sorted", n, ordinals)
			}
		}
	}
}

func newBlockMeta(body []byte) *block.Meta {
	return &block.Meta{First: 1000, Column: block.ColumnNamer{Run: 1}.EncodeColumn(0), Body: body}
}

// generatePostings returns time gaps at and just below each boundary of the gap encoding.
func generatePostings(r *rand.Rand) (postings []Posting) {
	for _, o := range []dictionary.Ordinal{0, 1, 300, dictionary.InvalidOrdinal - 1}[r.IntN(4):] {
		at := schema.Time(1000 + r.IntN(2))
		for range 1 + r.IntN(5) {
			postings = append(postings, Posting{Time: at, Ordinal: o, Count: []uint32{1, 1, 2, 70_000}[r.IntN(4)], rank: computeRank(1, blockSource)})
			at += []schema.Time{2, 0xe0 << 8, 1 << 28, 15 << 32}[r.IntN(4)] - schema.Time(r.IntN(2))
		}
	}
	return postings
}

func TestPostingBlockRoundTrips(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	for range 1000 {
		postings := generatePostings(r)
		body, w := encodeBlock(nil, postings, 1000), schema.Window{From: postings[r.IntN(len(postings))].Time, To: schema.MaxTime}
		expected := slices.DeleteFunc(postings, func(v Posting) bool { return !w.Contains(v.Time) })
		if got, err := decodeBlock(nil, newBlockMeta(body), w); err != nil || !slices.Equal(got, expected) {
			t.Fatalf("got %v, %v\nexpected %v", got, err, expected)
		}
	}
}

func FuzzPostingBlock(f *testing.F) {
	f.Add(encodeBlock(nil, generatePostings(rand.New(rand.NewPCG(1, 0))), 1000), uint16(0))
	f.Fuzz(func(t *testing.T, body []byte, from uint16) {
		_, err := decodeBlock(nil, newBlockMeta(body), schema.Window{From: schema.Time(from), To: schema.MaxTime})
		if err != nil && !errors.Is(err, store.ErrCorrupt) {
			t.Errorf("expected nil or ErrCorrupt, got %v", err)
		}
	})
}
