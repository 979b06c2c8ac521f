// Package storetest verifies that a back end conforms to store.Store, and provides an in-memory and a fault-injecting store.
package storetest

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"spoor/store"
)

// Run runs the conformance suite. It calls open once, for an empty store that open's cleanup must close. The cases share the store: each
// uses distinct rows, and each case that scans uses a distinct table.
func Run(t *testing.T, open func(*testing.T) store.Store) {
	s := open(t)
	for _, c := range []struct {
		name  string
		table store.Table
		run   func(harness)
	}{
		{"Bounds", store.Events, testRangeBounds},
		{"EdgeCaseKeys", store.Library, testEdgeCaseKeys},
		{"TableIsolation", store.Events, testTableIsolation},
		{"Limits", store.Events, testSizeLimits},
		{"WideRow", store.IndexLog, testWideRow},
		{"ManyRanges", store.Dictionary, testManyRanges},
		{"ReentrantVisit", store.Control, testReentrantVisit},
		{"EarlyStop", store.Control, testEarlyStop},
		{"LastWriteWins", store.Control, testLastWriteWins},
		{"LargeBatch", store.Events, testLargeBatch},
		{"LoadBetweenPuts", store.Events, testLoadBetweenPuts},
		{"EmptyOperations", store.Events, testEmptyOperations},
		{"CancelledContext", store.Control, testCancelledContext},
		{"Swaps", store.Dictionary, testSwaps},
		{"ConcurrentSwaps", store.Dictionary, testConcurrentSwaps},
		{"ConcurrentUpdates", store.Control, testConcurrentUpdates},
		{"Splits", store.Postings, testSplits},
		{"Model", store.Bitmaps, testAgainstModel},
	} {
		t.Run(c.name, func(t *testing.T) { c.run(harness{t, s, c.table}) })
	}
}

// harness is one test case's handle on the store. Its methods fail the test on any error.
type harness struct {
	*testing.T
	store store.Store
	table store.Table
}

func (h harness) makeRowKey(name any) []byte { return store.NewRowKey(fmt.Sprint(h.Name(), "/", name)) }

func (h harness) requireNoError(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

func (h harness) putCells(cells ...store.Cell) {
	h.Helper()
	h.requireNoError(h.store.Apply(h.Context(), buildPutBatch(h.table, cells)))
}

func (h harness) deleteCells(cells ...store.Cell) {
	h.Helper()
	var b store.Batch
	for _, c := range cells {
		b.Delete(h.table, c.Row, c.Column)
	}
	h.requireNoError(h.store.Apply(h.Context(), &b))
}

func (h harness) loadCells(cells ...store.Cell) {
	h.Helper()
	h.requireNoError(h.store.Load(h.Context(), h.table, slices.Clone(cells)))
}

// readRanges returns each range's cells, and asserts that ranges do not interleave.
func (h harness) readRanges(ranges ...store.Range) [][]store.Cell {
	h.Helper()
	found, last := make([][]store.Cell, len(ranges)), -1
	h.requireNoError(h.store.Read(h.Context(), h.table, ranges, func(i int, column, value []byte) error {
		if i != last && len(found[i]) > 0 {
			return fmt.Errorf("range %d was not visited contiguously", i)
		}
		found[i], last = append(found[i], newCell(ranges[i].Row, string(column), string(value))), i
		return nil
	}))
	return found
}

// scanSplit returns a split's cells by row, and asserts that rows do not interleave.
func (h harness) scanSplit(split store.Split) map[string][]store.Cell {
	h.Helper()
	rows, last := map[string][]store.Cell{}, ""
	h.requireNoError(h.store.Scan(h.Context(), h.table, split, func(c store.Cell) error {
		row := string(c.Row)
		if row != last && len(rows[row]) > 0 {
			return fmt.Errorf("row %q was not visited contiguously", row)
		}
		rows[row], last = append(rows[row], newCell([]byte(row), string(c.Column), string(c.Value))), row
		return nil
	}))
	return rows
}

func (h harness) assertRange(r store.Range, expected ...store.Cell) {
	h.Helper()
	h.assertCellsEqual(fmt.Sprintf("range %.40q", r), h.readRanges(r)[0], expected)
}

func (h harness) assertCellsEqual(label string, got, expected []store.Cell) {
	h.Helper()
	for i := range min(len(got), len(expected)) {
		if g, w := got[i], expected[i]; !bytes.Equal(g.Row, w.Row) || !bytes.Equal(g.Column, w.Column) || !bytes.Equal(g.Value, w.Value) {
			h.Fatalf("%s: cell %d is %.40q, expected %.40q", label, i, g, w)
		}
	}
	if len(got) != len(expected) {
		h.Fatalf("%s: %d cells, expected %d", label, len(got), len(expected))
	}
}

func newCell(row []byte, column, value string) store.Cell {
	return store.Cell{Row: row, Column: []byte(column), Value: []byte(value)}
}

func newRange(row []byte, from, to string) store.Range {
	return store.Range{Row: row, From: []byte(from), To: []byte(to)}
}

// makeNumberedCells returns n cells of row in column order, with values of at least size bytes.
func makeNumberedCells(row []byte, n, size int) []store.Cell {
	cells := make([]store.Cell, n)
	for i := range cells {
		cells[i] = newCell(row, fmt.Sprintf("%06d", i), fmt.Sprintf("%0*d", size, i))
	}
	return cells
}
