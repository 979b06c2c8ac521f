package storetest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"spoor/store"
)

func testSizeLimits(p harness) {
	maxKey := strings.Repeat("k", store.MaxKeyBytes)
	maxCell := newCell(store.NewRowKey(maxKey[2:]), maxKey, strings.Repeat("v", store.MaxValueBytes))
	p.putCells(maxCell)
	p.assertRange(store.NewColumnRange(maxCell.Row, maxCell.Column), maxCell)

	row := p.makeRowKey("r")
	valid := newCell(row, "good", "v")
	for name, invalid := range map[string]store.Cell{
		"short row":   newCell([]byte("ab"), "c", "v"),
		"long row":    newCell(store.NewRowKey(maxKey[1:]), "c", "v"),
		"no column":   newCell(row, "", "v"),
		"long column": newCell(row, maxKey+"k", "v"),
		"empty value": newCell(row, "c", ""),
		"nil value":   {Row: row, Column: []byte("c")},
		"long value":  newCell(row, "c", string(maxCell.Value)+"v"),
	} {
		for call, err := range map[string]error{
			"Apply": p.store.Apply(p.Context(), buildPutBatch(p.table, []store.Cell{valid, invalid})),
			"Load":  p.store.Load(p.Context(), p.table, []store.Cell{valid, invalid}),
			"Swap":  p.store.Swap(p.Context(), p.table, []store.Swap{{Row: invalid.Row, Column: invalid.Column, New: invalid.Value}}, store.Durable),
		} {
			if err == nil || errors.Is(err, store.ErrUnavailable) {
				p.Errorf("%s with a %s: got %v, expected a non-retryable error", call, name, err)
			}
		}
	}
	p.assertRange(newRange(row, "", ""))
}

// testLastWriteWins writes decreasing values within one millisecond, since some servers resolve a timestamp tie in favour of the greater
// value or the delete.
func testLastWriteWins(p harness) {
	row := p.makeRowKey("r")
	for i := 999; i > 900; i-- {
		first, second := newCell(row, "c", fmt.Sprint(i, "b")), newCell(row, "c", fmt.Sprint(i, "a"))
		p.deleteCells(first)
		p.putCells(first)
		if i%2 == 0 {
			p.assertRange(newRange(row, "", ""), first)
		}
		p.putCells(second)
		if i%3 == 0 {
			p.deleteCells(second)
			p.assertRange(newRange(row, "", ""))
		} else {
			p.assertRange(newRange(row, "", ""), second)
		}
	}
}

// testLargeBatch exceeds the size at which back ends split a batch or use a bulk load.
func testLargeBatch(p harness) {
	deleted, replaced := newCell(p.makeRowKey("old"), "gone", "1"), newCell(p.makeRowKey("old"), "replaced", "1")
	early := buildPutBatch(p.table, []store.Cell{deleted, replaced})
	early.Durability = store.Deferred
	p.requireNoError(p.store.Apply(p.Context(), early))

	var cells []store.Cell
	for i := range 300 {
		cells = append(cells, makeNumberedCells(p.makeRowKey(i), 4, 8<<10)...)
	}
	replaced.Value = []byte("0")
	cells = append(cells, replaced)
	b := buildPutBatch(p.table, cells)
	b.AddBarrier()
	b.Delete(p.table, deleted.Row, deleted.Column)
	for range 2 {
		p.requireNoError(p.store.Apply(p.Context(), b))
	}
	p.assertPointReads(cells)
	p.assertRange(newRange(deleted.Row, "", ""), replaced)
}

func testLoadBetweenPuts(p harness) {
	row := p.makeRowKey("r")
	kept := newCell(row, "kept", "put")
	p.putCells(newCell(row, "a", "z put"), newCell(row, "b", "put"), kept)
	p.deleteCells(newCell(row, "b", ""))

	loaded := []store.Cell{newCell(row, "d", "loaded"), newCell(row, "c", "loaded"), newCell(row, "b", "loaded"), newCell(row, "a", "loaded")}
	var multiRow []store.Cell
	for i := range 300 {
		multiRow = append(multiRow, makeNumberedCells(p.makeRowKey(i), 2, 100)...)
	}
	p.loadCells(slices.Concat(loaded, multiRow)...)
	later := newCell(row, "c", "a later put")
	p.putCells(later)
	p.deleteCells(loaded[0])
	p.assertRange(newRange(row, "", ""), loaded[3], loaded[2], later, kept)
	p.assertPointReads(multiRow)

	reloaded := newCell(row, "a", "again")
	p.loadCells(reloaded)
	p.requireNoError(p.store.Reclaim(p.Context(), true))
	p.assertRange(newRange(row, "", ""), reloaded, loaded[2], later, kept)
}

func testEmptyOperations(p harness) {
	p.putCells()
	p.loadCells()
	p.readRanges()
	p.deleteCells(newCell(p.makeRowKey("missing"), "c", ""))
	p.requireNoError(p.store.Swap(p.Context(), p.table, nil, store.Durable))
	p.requireNoError(p.store.Reclaim(p.Context(), false))
	p.assertRange(newRange(p.makeRowKey("missing"), "", ""))
}

func testCancelledContext(p harness) {
	c := newCell(p.makeRowKey("r"), "c", "v")
	p.putCells(c)
	ctx, cancel := context.WithCancel(p.Context())
	cancel()
	for call, err := range map[string]error{
		"Apply": p.store.Apply(ctx, buildPutBatch(p.table, []store.Cell{c})),
		"Load":  p.store.Load(ctx, p.table, []store.Cell{c}),
		"Swap":  p.store.Swap(ctx, p.table, []store.Swap{{Row: c.Row, Column: []byte("s"), New: c.Value}}, store.Durable),
		"Read":  p.store.Read(ctx, p.table, []store.Range{{Row: c.Row}}, func(int, []byte, []byte) error { return nil }),
		"Scan":  p.store.Scan(ctx, p.table, store.NewFullSplit(), func(store.Cell) error { return nil }),
	} {
		if !errors.Is(err, context.Canceled) {
			p.Errorf("%s: got %v, expected context.Canceled", call, err)
		}
	}

	// A read that is cancelled midway returns all cells or an error, never a truncated result.
	wide := makeNumberedCells(p.makeRowKey("wide"), 3000, 1)
	p.putCells(wide...)
	ctx, cancel = context.WithCancel(p.Context())
	defer cancel()
	visits := 0
	err := p.store.Read(ctx, p.table, []store.Range{{Row: wide[0].Row}}, func(int, []byte, []byte) error {
		cancel()
		visits++
		return nil
	})
	if !errors.Is(err, context.Canceled) && (err != nil || visits != len(wide)) {
		p.Errorf("got %v after %d of %d cells", err, visits, len(wide))
	}
}
