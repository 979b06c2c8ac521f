package table

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// ErrNoHeader means that a required header has none of the expected column names.
var ErrNoHeader = errors.New("no header row")

var errTooLong = fmt.Errorf("the row is longer than %d KB", maxRowBytes>>10)

// Options describe the expected columns of a table.
type Options struct {
	Dialect
	// ExpectedColumns has column names and their aliases. They identify the header among title lines, and the separator.
	ExpectedColumns []string
	// DefaultColumns names the columns of a table without a header. If it is nil, a header is required.
	DefaultColumns []string
}

// Reader streams the rows of a table. Call Next until it returns false, checking RowErr for each row, and then check Err.
type Reader struct {
	// Header has the names of the columns as written, or as Options gives them.
	Header []string
	// HasHeader is false if Header is Options.DefaultColumns.
	HasHeader bool

	content      io.Closer
	lines        *lineReader
	headerText   string
	row          splitter
	firstLine    line
	continuation []line // the row's lines after the first
	rowErr       error
	freeText     *freeTextColumn
	// hasExplicitQuoting is set if the dialect has a quote or escape character.
	hasExplicitQuoting bool
	// hasDecimalCommas is set once a semicolon-separated table has had a decimal comma.
	hasDecimalCommas bool
	// Rows before this line cannot span lines, since they follow an unclosed quote. This keeps parsing linear.
	minMultilineStart int64
}

// Open reads as far as the first row of a table, which may be compressed. The
// separator is a comma, a semicolon, a tab or a bar. An empty input has no rows.
func Open(r io.Reader, o Options) (*Reader, error) {
	content, err := Decompress(r)
	if err != nil {
		return nil, err
	}
	t, err := OpenText(DecodeText(content), o)
	if err != nil {
		_ = content.Close() // err takes precedence
		return nil, err
	}
	t.content = content
	return t, nil
}

// OpenText is Open for a caller that has applied Decompress and Text itself,
// such as one that limits the size in between.
func OpenText(text io.Reader, o Options) (*Reader, error) {
	if err := o.Check(); err != nil {
		return nil, err
	}
	t := &Reader{content: io.NopCloser(text), lines: newLineReader(text), row: o.newSplitter(), hasExplicitQuoting: o.Quote != "" || o.Escape != ""}
	if len(o.Columns) > 0 {
		t.useColumns(o.Columns)
	} else if err := t.findHeader(o); err != nil {
		return nil, err
	}
	return t, nil
}

// Close releases the decompressor. It does not close the reader passed to Open.
func (r *Reader) Close() {
	_ = r.content.Close() // Err already reports any read error
}

// FindColumn returns the index of the first of the names that is in the header, or -1.
func (r *Reader) FindColumn(names ...string) int {
	for _, name := range names {
		if index := slices.IndexFunc(r.Header, func(column string) bool { return EqualNames(column, name) }); index >= 0 {
			return index
		}
	}
	return -1
}

// Next advances to the next row, skipping empty rows and repeated headers.
func (r *Reader) Next() bool {
	for {
		var ok bool
		if r.firstLine, ok = r.lines.readLine(); !ok {
			return false
		}
		if r.firstLine.text == r.headerText {
			continue
		}
		if r.rowErr = r.readRow(); r.rowErr != nil {
			r.row.reset()
			return true
		}
		width := len(r.row.cells)
		for width > 0 && r.row.cells[width-1] == "" {
			width--
		}
		if r.HasHeader && width > len(r.Header) {
			r.rowErr = fmt.Errorf("the row has %d cells and the header %d; quote any cell that contains %q", width, len(r.Header), r.row.separator)
		}
		if r.row.cells = r.row.cells[:width]; width > 0 || r.row.hasNull {
			return true
		}
	}
}

// RowErr returns the current row's parse error, or nil. Later rows remain readable.
func (r *Reader) RowErr() error { return r.rowErr }

// Line returns the line that the row starts on, from 1.
func (r *Reader) Line() int64 { return r.firstLine.number }

// Raw returns the row's lines as they were written.
func (r *Reader) Raw() string {
	lines := []string{r.firstLine.text}
	for _, l := range r.continuation {
		lines = append(lines, l.text)
	}
	return strings.Join(lines, "\n")
}

// Cells returns the row without its trailing empty cells. Next reuses the
// slice, but not the strings.
func (r *Reader) Cells() []string { return r.row.cells }

// Cell returns a cell of the row, or "" if it has no such column.
func (r *Reader) Cell(column int) string {
	if column < 0 || column >= len(r.row.cells) {
		return ""
	}
	return r.row.cells[column]
}

// Err returns the error that ended the table early.
func (r *Reader) Err() error { return r.lines.scanner.Err() }
