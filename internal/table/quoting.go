package table

import (
	"errors"
	"slices"
	"strings"
)

var (
	errAmbiguousQuote = errors.New("a quoted cell would contain lines that are complete rows: " +
		`set --quote none if quotes are text, or --quote '"' if cells span lines`)
	errBackslashEscape = errors.New(`a quote is escaped with a backslash, as Spark writes it: set --escape '\', or --quote none if quotes are text`)
)

// freeTextColumn is the only column whose cells may have unescaped separators and quotes.
type freeTextColumn struct {
	index      int
	isRowValid func() bool
}

// AllowUnescapedText declares that only column may contain unescaped separators and quotes. A row that otherwise does not match the header
// is then split from both ends, and used if isRowValid accepts its cells.
func (r *Reader) AllowUnescapedText(column int, isRowValid func() bool) {
	r.freeText = &freeTextColumn{column, isRowValid}
}

// readRow parses the row that starts at r.firstLine. Many writers do not quote at all, so a quote may be text.
func (r *Reader) readRow() error {
	if r.continuation = nil; r.firstLine.tooLong {
		return errTooLong
	}
	text := r.firstLine.text
	err := r.row.parseRow(text)
	if err == nil && len(r.row.cells) == len(r.Header) {
		return nil
	}
	if r.freeText != nil && r.countUnquotedCells(text) >= len(r.Header) {
		if r.splitAroundFreeText(text) {
			return nil
		}
		return r.row.parseRow(text)
	}
	if r.row.inQuote && r.firstLine.number >= r.minMultilineStart {
		err = r.readContinuation()
	}
	switch {
	case (err != nil || len(r.row.cells) > len(r.Header) && r.HasHeader && !r.hasExplicitQuoting) && r.row.escape == 0 && strings.Contains(text, `\"`):
		return errBackslashEscape
	case r.row.separator == '\t' && r.isQuoteOptional(text) && r.continuation == nil && (err != nil || len(r.row.cells) < len(r.Header)):
		r.row.parseUnquotedRow(text) // the TSV media type has no quoting
		return nil
	}
	return err
}

func (r *Reader) countUnquotedCells(text string) int {
	return strings.Count(text, string(r.row.separator)) + 1
}

// isQuoteOptional reports whether the dialect leaves quoting open, and text is a complete row without it.
func (r *Reader) isQuoteOptional(text string) bool {
	return !r.hasExplicitQuoting && len(r.Header) > 1 && r.countUnquotedCells(text) == len(r.Header)
}

// readContinuation reads the lines of a quoted cell. After an error, they are read again as rows.
func (r *Reader) readContinuation() error {
	var extraLines []line
	err := errUnclosedQuote
	for size := len(r.firstLine.text); r.row.inQuote; {
		l, ok := r.lines.readLine()
		if !ok {
			break
		}
		extraLines, r.minMultilineStart = append(extraLines, l), l.number
		if size += len(l.text) + 1; size > maxRowBytes || l.tooLong {
			break
		}
		if r.row.parseLine(l.text) != nil {
			continue
		}
		if !r.isQuoteOptional(r.firstLine.text) || !slices.ContainsFunc(extraLines, func(l line) bool { return r.isQuoteOptional(l.text) }) {
			r.continuation = extraLines
			return nil
		}
		err = errAmbiguousQuote
	}
	r.lines.unread(extraLines)
	return err
}

func (r *Reader) splitAroundFreeText(text string) bool {
	separator := string(r.row.separator)
	cells := strings.Split(text, separator)
	start := r.freeText.index
	end := start + 1 + len(cells) - len(r.Header)
	r.row.reset()
	for _, cell := range slices.Replace(cells, start, end, strings.Join(cells[start:end], separator)) {
		r.row.addUnquotedCell(strings.TrimSpace(cell))
	}
	return r.freeText.isRowValid()
}
