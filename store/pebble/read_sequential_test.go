package pebble

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"spoor/internal/testutil"
	"spoor/store"
)

func TestDensePointReadsMatchModel(t *testing.T) {
	const rowCount = 20_000
	s, random, valuesByRow := openStoreOnFS(t, vfs.NewMem(), "db"), rand.New(rand.NewPCG(1, 2)), map[string]string{}
	encodeRow := func(number int) []byte { return fmt.Appendf([]byte{7, byte(number % 16)}, "row-%d", number) }
	for round := range 3 { // the last round stays in the memtable
		testutil.RequireNoError(t, s.db.Flush())
		var b store.Batch
		for _, number := range random.Perm(rowCount)[:rowCount/2] {
			row := encodeRow(number)
			if b.Put(store.Dictionary, row, []byte{1, 0}, []byte("other column")); random.IntN(4) == 0 {
				b.Delete(store.Dictionary, row, []byte{1})
				delete(valuesByRow, string(row))
			} else {
				valuesByRow[string(row)] = fmt.Sprint(number, "-", round)
				b.Put(store.Dictionary, row, []byte{1}, []byte(valuesByRow[string(row)]))
			}
		}
		testutil.RequireNoError(t, s.Apply(t.Context(), &b))
	}
	for _, rangeCount := range [...]int{300, rowCount} { // 300 keys exhaust the step budget
		ranges, expected, actual := make([]store.Range, rangeCount), map[int]string{}, map[int]string{}
		for i := range ranges {
			ranges[i] = store.NewColumnRange(encodeRow(random.IntN(rowCount+100)), []byte{1})
			if value, exists := valuesByRow[string(ranges[i].Row)]; exists {
				expected[i] = "\x01" + value
			}
		}
		testutil.RequireNoError(t, s.Read(t.Context(), store.Dictionary, ranges, func(i int, column, value []byte) error {
			actual[i] += string(column) + string(value)
			return nil
		}))
		if !maps.Equal(actual, expected) {
			t.Errorf("%d ranges: got %d cells that differ from the %d expected", rangeCount, len(actual), len(expected))
		}
	}
}
