package featurefile

import (
	"spoor/internal/grow"
	"spoor/internal/wire"
	"spoor/query/feature"
	"spoor/schema"
)

// batch is consecutive rows with their features. Cells and Results are in row-major order. A Parquet output spools it.
type batch struct {
	Cells   cellList
	Times   []schema.Time // 0 for an invalid row
	Results feature.Results
}

// cellList stores strings without a pointer for each, which the garbage collector would scan. The zero value is empty.
type cellList struct {
	// Text has a newline after each cell, so that it is valid UTF-8 only if every cell is.
	Text []byte
	// Ends has the offset after each cell's newline. Base is the offset of Text[0].
	Ends []int
	Base int
}

func (l *cellList) addCell(cell string) {
	l.Text = append(append(grow.Double(l.Text, len(cell)+1), cell...), '\n')
	l.Ends = append(grow.Double(l.Ends, 1), l.Base+len(l.Text))
}

func (l *cellList) getStart(index int) int {
	if index == 0 {
		return 0
	}
	return l.Ends[index-1] - l.Base
}

// getCell returns the cell at index, which aliases l.Text.
func (l *cellList) getCell(index int) string {
	return wire.UnsafeString(l.Text[l.getStart(index) : l.Ends[index]-l.Base-1])
}

// sliceCells returns the cells in [from, to), which share memory with l.
func (l *cellList) sliceCells(from, to int) cellList {
	start := l.getStart(from)
	return cellList{l.Text[start:l.getStart(to)], l.Ends[from:to], l.Base + start}
}
