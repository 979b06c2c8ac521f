package storetest

import (
	"fmt"
	"strings"

	"golang.org/x/sync/errgroup"

	"spoor/store"
)

func testSwaps(p harness) {
	row := p.makeRowKey("r")
	for _, step := range []struct{ old, new, expected string }{
		{"x", "a", ""},
		{"", "b", "b"},
		{"", "c", "b"},
		{"x", "c", "b"},
		{"b", "a", "a"},
		{"b", "a", "a"},
	} {
		s := []store.Swap{{Row: row, Column: []byte("c"), Old: []byte(step.old), New: []byte(step.new), Current: []byte("stale")}}
		p.requireNoError(p.store.Swap(p.Context(), p.table, s, store.Deferred))
		stored, err := store.Get(p.Context(), p.store, p.table, row, s[0].Column)
		p.requireNoError(err)
		if string(s[0].Current) != step.expected || string(stored) != step.expected {
			p.Fatalf("swap %q: Current is %q and the stored value is %q", step, s[0].Current, stored)
		}
	}
	p.deleteCells(newCell(row, "c", ""))
	p.assertRange(newRange(row, "", ""))

	conflicting := []store.Swap{{Row: row, Column: []byte("d"), New: []byte("1")}, {Row: row, Column: []byte("d"), New: []byte("2")}}
	p.requireNoError(p.store.Swap(p.Context(), p.table, conflicting, store.Durable))
	if conflicting[0].Succeeded() == conflicting[1].Succeeded() {
		p.Fatalf("two swaps of one cell in one call returned Current %q and %q", conflicting[0].Current, conflicting[1].Current)
	}
}

// testConcurrentSwaps swaps the same cells from several writers, which must all observe the same Current.
func testConcurrentSwaps(p harness) {
	const writers, cells = 4, 120
	var group errgroup.Group
	claims := make([][]store.Swap, writers)
	for w := range claims {
		for i := range cells {
			claims[w] = append(claims[w], store.Swap{Row: p.makeRowKey(i / 2), Column: fmt.Append(nil, i), New: fmt.Append(nil, "writer ", w)})
		}
		group.Go(func() error { return p.store.Swap(p.Context(), p.table, claims[w], store.Durable) })
	}
	p.requireNoError(group.Wait())
	for _, claim := range claims {
		var observed []store.Cell
		for _, s := range claim {
			observed = append(observed, store.Cell{Row: s.Row, Column: s.Column, Value: s.Current})
		}
		p.assertPointReads(observed)
	}
}

// testConcurrentUpdates sets distinct flags in one cell from several writers. No update may be lost.
func testConcurrentUpdates(p harness) {
	const writers, updateCount = 4, 5
	row, column := p.makeRowKey("r"), []byte("c")
	var group errgroup.Group
	for w := range writers {
		group.Go(func() error {
			for update := range updateCount {
				flagIndex := byte(w*updateCount + update)
				_, err := store.Update(p.Context(), p.store, p.table, row, column, func(old []byte) ([]byte, error) {
					flags := make([]byte, writers*updateCount)
					copy(flags, old)
					flags[flagIndex] = 1
					return flags, nil
				})
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
	p.requireNoError(group.Wait())
	p.assertRange(newRange(row, "", ""), newCell(row, "c", strings.Repeat("\x01", writers*updateCount)))
}
