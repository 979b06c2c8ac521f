package posting

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"spoor/internal/testutil"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
)

const testEpoch = 7

// generateSortedRun returns a cell with keys 0, 2 and 4, and each key's postings.
func generateSortedRun(r *rand.Rand) (column, value []byte, expected map[string][]Posting) {
	var b SortedRunBuilder
	expected = map[string][]Posting{}
	for _, key := range []string{"0", "2", "4"} {
		postings := generatePostings(r)
		for i := range postings {
			if postings[i].rank = computeRank(testEpoch, sortedRunSource); r.IntN(3) == 0 {
				postings[i].rank, postings[i].Count = computeRank(testEpoch, correctionSource), r.Uint32N(3)
			}
		}
		b.Add(key, postings)
		expected[key] = postings
	}
	column, value = b.Finish(1, block.ColumnNamer{Run: testEpoch})
	return column, value, expected
}

func TestSortedRunRoundTrips(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	for range 300 {
		column, value, expected := generateSortedRun(r)
		run, err := parseSortedRun(column, value)
		testutil.RequireNoError(t, err)
		keys := slices.DeleteFunc([]string{"0", "1", "2", "3", "4", "5"}, func(string) bool { return r.IntN(2) == 0 })
		got := make([][]Posting, len(keys))
		testutil.RequireNoError(t, run.FindEntries(keys, func(i int, payload []byte) (err error) {
			got[i], err = run.AppendPostings(nil, payload, schema.UnboundedWindow())
			return err
		}))
		for i, key := range keys {
			if slices.SortFunc(got[i], compareByEntity); !slices.Equal(got[i], expected[key]) {
				t.Fatalf("key %s: got %v\nexpected %v", key, got[i], expected[key])
			}
		}
	}
}

func TestSortedRunSupersedesContainedEpochs(t *testing.T) {
	var row SortedRunRow
	for i, epochs := range [][2]uint32{{1, 2}, {3, 3}, {4, 4}, {3, 5}, {5, 5}, {5, 5}} {
		row.add(SortedRun{Column: []byte{byte(i)}, FirstEpoch: epochs[0], LastEpoch: epochs[1]})
	}
	var live []byte
	for _, run := range row.Live {
		live = append(live, run.Column...)
	}
	if got, expected := fmt.Sprintf("%v %v", live, row.Superseded), "[0 3 5] [[2] [1] [4]]"; got != expected {
		t.Errorf("the live and superseded columns are %s, expected %s", got, expected)
	}
}

func FuzzSortedRun(f *testing.F) {
	column, value, _ := generateSortedRun(rand.New(rand.NewPCG(1, 0)))
	f.Add(column, value)
	f.Fuzz(func(t *testing.T, column, value []byte) {
		run, err := parseSortedRun(column, value)
		if err == nil {
			err = run.EachEntry(func(_, payload []byte) error {
				_, err := run.AppendPostings(nil, payload, schema.UnboundedWindow())
				return err
			})
		}
		if err != nil && !errors.Is(err, store.ErrCorrupt) {
			t.Errorf("expected nil or ErrCorrupt, got %v", err)
		}
	})
}
