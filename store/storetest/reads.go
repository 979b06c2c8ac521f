package storetest

import (
	"errors"
	"fmt"
	"slices"

	"spoor/store"
)

func testRangeBounds(p harness) {
	row := p.makeRowKey("r")
	b, d, f := newCell(row, "b", "1"), newCell(row, "d", "2"), newCell(row, "f", "3")
	p.putCells(f, b, d)
	p.assertRange(newRange(row, "", ""), b, d, f)
	p.assertRange(newRange(row, "d", ""), d, f)
	p.assertRange(newRange(row, "", "d"), b)
	p.assertRange(newRange(row, "b", "f"), b, d)
	p.assertRange(newRange(row, "c", "e"), d)
	p.assertRange(newRange(row, "d", "d"))
	p.assertRange(newRange(row, "f", "b"))
	p.assertRange(newRange(row, "g", ""))
	p.assertRange(store.NewColumnRange(row, d.Column), d)
	p.assertRange(store.NewColumnRange(row, []byte("c")))
	p.assertRange(newRange(p.makeRowKey("missing"), "", ""))
}

// testEdgeCaseKeys uses rows and columns that are prefixes of one another and contain likely delimiter or bound bytes.
func testEdgeCaseKeys(p harness) {
	suffixes := []string{"\x00", "\x00\x00", "\x00\x01", "\x00\xff", "\x01", "\x01\x00", ",", "a", "a\x00", "a\x00a", "a\xff", "\x80", "\xff", "\xff\x00", "\xff\xff"}
	rows := map[string][]store.Cell{}
	var all []store.Cell
	for _, hashPrefix := range []string{"\x00\x00", "\x7f\xff", "\xff\xff"} {
		for _, name := range suffixes {
			row := hashPrefix + name
			for _, column := range suffixes {
				rows[row] = append(rows[row], newCell([]byte(row), column, row+"|"+column))
			}
			all = append(all, rows[row]...)
		}
	}
	p.putCells(all...)
	scanned := p.scanSplit(store.NewFullSplit())
	for row, cells := range rows {
		p.assertCellsEqual("scan", scanned[row], cells)
		p.assertRange(newRange([]byte(row), "", ""), cells...)
		p.assertRange(store.NewPrefixRange([]byte(row), []byte("a")), cells[7:11]...)
		p.assertRange(store.NewPrefixRange([]byte(row), []byte("\xff")), cells[12:]...)
	}
	if len(scanned) != len(rows) {
		p.Fatalf("scanned %d rows, expected %d", len(scanned), len(rows))
	}
	p.assertPointReads(all)
}

// assertPointReads reads all cells in one call, each as a single-column range.
func (h harness) assertPointReads(cells []store.Cell) {
	h.Helper()
	var ranges []store.Range
	for _, c := range cells {
		ranges = append(ranges, store.NewColumnRange(c.Row, c.Column))
	}
	for i, got := range h.readRanges(ranges...) {
		h.assertCellsEqual("point", got, cells[i:i+1])
	}
}

func testTableIsolation(p harness) {
	row, tables := p.makeRowKey("r"), []store.Table{store.Control, store.Dictionary, store.IndexLog, store.Events}
	var b store.Batch
	for _, t := range tables {
		b.Put(t, row, []byte("c"), []byte(t.String()))
		b.AddBarrier()
	}
	p.requireNoError(p.store.Apply(p.Context(), &b))
	for _, p.table = range tables {
		p.assertRange(newRange(row, "", ""), newCell(row, "c", p.table.String()))
	}
	p.table = store.Postings
	p.assertRange(newRange(row, "", ""))
}

func testWideRow(p harness) {
	row := p.makeRowKey("r")
	cells := makeNumberedCells(row, 12_000, 200)
	p.putCells(cells...)
	p.assertRange(newRange(row, "", ""), cells...)
	p.assertRange(newRange(row, "000100", "011000"), cells[100:11_000]...)
	p.assertCellsEqual("scan", p.scanSplit(store.NewFullSplit())[string(row)], cells)

	// A run of deleted cells must not be mistaken for the end of the row.
	p.deleteCells(cells[1:11_900]...)
	p.assertRange(newRange(row, "", ""), slices.Concat(cells[:1], cells[11_900:])...)
}

func testManyRanges(p harness) {
	var all []store.Cell
	var ranges []store.Range
	var expected [][]store.Cell
	addRange := func(r store.Range, cells ...store.Cell) {
		ranges, expected = append(ranges, r), append(expected, cells)
	}
	for i := range 250 {
		row := p.makeRowKey(i)
		cells := makeNumberedCells(row, 3, i)
		all = append(all, cells...)
		addRange(newRange(row, "", ""), cells...)
		addRange(store.NewColumnRange(row, cells[1].Column), cells[1])
		addRange(newRange(row, "000001", ""), cells[1:]...)
		addRange(store.NewColumnRange(p.makeRowKey(-i-1), cells[1].Column))
		if i%50 == 0 {
			addRange(newRange(row, "", ""), cells...)
			addRange(store.NewColumnRange(row, cells[1].Column), cells[1])
		}
	}
	wide := makeNumberedCells(p.makeRowKey("wide"), 250, 1)
	p.putCells(slices.Concat(all, wide)...)
	for i, got := range p.readRanges(ranges...) {
		p.assertCellsEqual(fmt.Sprint("range ", i), got, expected[i])
	}
	p.assertPointReads(wide)
}

func testReentrantVisit(p harness) {
	from, to := p.makeRowKey("from"), p.makeRowKey("to")
	cells := makeNumberedCells(from, 10, 1)
	p.putCells(cells...)
	p.requireNoError(p.store.Read(p.Context(), p.table, []store.Range{{Row: from}}, func(_ int, column, value []byte) error {
		p.assertRange(newRange(from, "", ""), cells...)
		return store.Put(p.Context(), p.store, p.table, to, column, value)
	}))
	p.assertRange(newRange(to, "", ""), makeNumberedCells(to, 10, 1)...)

	p.requireNoError(p.store.Scan(p.Context(), p.table, store.NewFullSplit(), func(c store.Cell) error {
		if string(c.Row) == string(from) {
			p.deleteCells(c)
		}
		return nil
	}))
	p.assertRange(newRange(from, "", ""))
}

func testEarlyStop(p harness) {
	var ranges []store.Range
	var cells []store.Cell
	for i := range 150 {
		ranges, cells = append(ranges, store.Range{Row: p.makeRowKey(i)}), append(cells, makeNumberedCells(p.makeRowKey(i), 2, 1)...)
	}
	p.putCells(cells...)
	errStop, visits := errors.New("stop"), 0
	stop := func() error { visits++; return errStop }
	for _, err := range []error{
		p.store.Read(p.Context(), p.table, ranges, func(int, []byte, []byte) error { return stop() }),
		p.store.Scan(p.Context(), p.table, store.NewFullSplit(), func(store.Cell) error { return stop() }),
	} {
		if !errors.Is(err, errStop) || errors.Is(err, store.ErrUnavailable) {
			p.Errorf("got %v, expected the visitor's error", err)
		}
	}
	if visits != 2 {
		p.Errorf("got %d visits, expected 2: each of two calls stops at its first cell", visits)
	}
}

func testSplits(p harness) {
	const rows = 500
	var all []store.Cell
	for i := range rows {
		all = append(all, makeNumberedCells(p.makeRowKey(i), 3, 1)...)
	}
	p.putCells(all...)
	for _, count := range []int{1, 2, 7, 16} {
		seen := map[string]bool{}
		for index := range count {
			part := p.scanSplit(store.Split{Index: index, Count: count})
			if len(part) == 0 || len(part) > 2*rows/count {
				p.Errorf("split %d of %d has %d of %d rows", index, count, len(part), rows)
			}
			for row, cells := range part {
				if seen[row] {
					p.Fatalf("row %q is in two of %d splits", row, count)
				}
				seen[row] = true
				p.assertCellsEqual("scan", cells, makeNumberedCells([]byte(row), 3, 1))
			}
		}
		if len(seen) != rows {
			p.Fatalf("%d splits contain %d rows, expected %d", count, len(seen), rows)
		}
	}
}
