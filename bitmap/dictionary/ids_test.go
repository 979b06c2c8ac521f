package dictionary

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"spoor/internal/testutil"
	"spoor/store"
	"spoor/store/journal"
	"spoor/store/pebble"
)

// The cache has capacity for only the first row of ids, which is read whole.
func TestReadIDsMatchesAcrossFullRowsPartialRowsAndCache(t *testing.T) {
	s, err := pebble.Open(t.TempDir(), true)
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { _ = s.Close() })
	var stored [1000]string
	var b store.Batch
	for o := range Ordinal(len(stored)) {
		if o%7 != 3 {
			stored[o] = fmt.Sprint("d", o)
			b.Put(store.Dictionary, encodeIDRow(o), encodeIDColumn(o), []byte(stored[o]))
		}
	}
	testutil.RequireNoError(t, s.Apply(t.Context(), &b))
	random := rand.New(rand.NewPCG(1, 1))
	for range 50 {
		d := New(&journal.Journal{Store: s}, 100<<10)
		for range 4 {
			ordinals := make([]Ordinal, random.IntN(100))
			for i := range ordinals {
				ordinals[i] = random.Uint32N(uint32(len(stored)))
			}
			slices.Sort(ordinals)
			ids, err := d.ReadIDs(t.Context(), ordinals)
			for i, o := range ordinals {
				if err != nil || ids[i] != stored[o] {
					t.Fatalf("ordinal %d: got id %q, error %v", o, ids[i], err)
				}
			}
		}
		if capacity := d.idCache.Capacity(); capacity < 256 || capacity >= 512 {
			t.Fatalf("cache capacity is %d, expected 256 to 511", capacity)
		}
	}
}
