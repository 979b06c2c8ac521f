package table

import (
	"encoding/csv"
	"io"
	"regexp"
	"strings"
)

var negativeNumber = regexp.MustCompile(`^-\d+(?:\.\d+)?(?:[eE][+-]?\d+)?$`)

// Writer writes CSV, prefixing an apostrophe to any cell that would be a spreadsheet formula. Reader removes the prefix.
type Writer struct {
	// Verbatim disables escaping, for consumers that do not evaluate formulas.
	Verbatim bool

	csv          *csv.Writer
	escapedCells []string
}

// NewWriter returns a buffered writer.
func NewWriter(w io.Writer) *Writer { return &Writer{csv: csv.NewWriter(w)} }

// Write writes one row.
func (w *Writer) Write(cells ...string) error {
	w.escapedCells = w.escapedCells[:0]
	for _, cell := range cells {
		if !w.Verbatim && needsEscape(cell) {
			cell = "'" + cell
		}
		w.escapedCells = append(w.escapedCells, cell)
	}
	return w.csv.Write(w.escapedCells)
}

// Flush writes the buffered rows, and returns the first error of any write.
func (w *Writer) Flush() error {
	w.csv.Flush()
	return w.csv.Error()
}

// needsEscape skips leading apostrophes, so that a cell that already looks escaped survives a round trip.
func needsEscape(cell string) bool {
	start := strings.TrimLeft(cell, "' ")
	for _, formulaPrefix := range [...]string{"=", "+", "-", "@", "\t", "\r", "\n", "＝", "＋", "－", "＠"} {
		if strings.HasPrefix(start, formulaPrefix) {
			return !negativeNumber.MatchString(cell)
		}
	}
	return false
}
