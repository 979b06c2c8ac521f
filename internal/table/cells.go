package table

import (
	"errors"
	"slices"
	"strings"
)

var (
	errUnclosedQuote  = errors.New("a quote is never closed: set --quote none if quotes are text")
	errTextAfterQuote = errors.New("a closing quote is followed by more text; write a quote inside a cell as two, or set --quote none")
)

// splitter parses a row line by line. Unlike encoding/csv, its caller can abandon an unclosed quote, so that later rows are not lost.
type splitter struct {
	separator     byte
	quote, escape byte // 0 for none
	nullMarkers   []string

	cells      []string
	quotedText []byte // the content of the open quoted cell
	inQuote    bool
	hasNull    bool // a cell is a null marker, so the row is not blank
}

func (s *splitter) reset() { s.cells, s.inQuote, s.hasNull = s.cells[:0], false, false }

// parseRow parses the first line of a row.
func (s *splitter) parseRow(text string) error {
	if s.quote == 0 {
		s.parseUnquotedRow(text)
		return nil
	}
	s.reset()
	return s.parseLine(text)
}

// parseUnquotedRow parses a row in which quotes are text. With an escape character, this is the text format of PostgreSQL and ClickHouse.
func (s *splitter) parseUnquotedRow(text string) {
	s.reset()
	for start, end := 0, 0; end <= len(text); end++ {
		if end == len(text) || text[end] == s.separator {
			cell := strings.TrimSpace(text[start:end])
			if s.addUnquotedCell(cell); s.escape != 0 && s.cells[len(s.cells)-1] != "" {
				s.cells[len(s.cells)-1] = decodeEscapes(cell, s.escape)
			}
			start = end + 1
		} else if s.escape != 0 && text[end] == s.escape && end+1 < len(text) {
			end++
		}
	}
}

func decodeEscapes(cell string, escape byte) string {
	if strings.IndexByte(cell, escape) < 0 {
		return cell
	}
	decoded := make([]byte, 0, len(cell))
	for i := 0; i < len(cell); i++ {
		c := cell[i]
		if c == escape && i+1 < len(cell) {
			i++
			c = cell[i]
			if index := strings.IndexByte("0bfnrtv", c); index >= 0 {
				c = "\x00\b\f\n\r\t\v"[index]
			}
		}
		decoded = append(decoded, c)
	}
	return string(decoded)
}

func (s *splitter) addUnquotedCell(cell string) {
	if slices.Contains(s.nullMarkers, cell) {
		cell, s.hasNull = "", cell != "" || s.hasNull
	}
	s.cells = append(s.cells, unescapeCell(cell))
}

// parseLine returns errUnclosedQuote if the row continues on the next line.
func (s *splitter) parseLine(text string) error {
	if s.inQuote {
		s.quotedText = append(s.quotedText, '\n')
	}
	for {
		if !s.inQuote {
			if remaining := trimLeadingSpaces(text); remaining != "" && remaining[0] == s.quote {
				text, s.inQuote, s.quotedText = remaining[1:], true, s.quotedText[:0]
			}
		}
		wasQuoted := s.inQuote
		if wasQuoted {
			if text = s.readQuoted(text); s.inQuote {
				return errUnclosedQuote
			}
		}
		end := strings.IndexByte(text, s.separator)
		if end < 0 {
			end = len(text)
		}
		switch cell := strings.TrimSpace(text[:end]); {
		case !wasQuoted:
			s.addUnquotedCell(cell)
		case cell != "":
			return errTextAfterQuote
		default:
			s.cells = append(s.cells, unescapeCell(string(s.quotedText)))
		}
		if end == len(text) {
			return nil
		}
		text = text[end+1:]
	}
}

func trimLeadingSpaces(text string) string {
	for text != "" && text[0] == ' ' {
		text = text[1:]
	}
	return text
}

// readQuoted returns what follows the closing quote.
func (s *splitter) readQuoted(text string) string {
	for {
		end := strings.IndexByte(text, s.quote)
		if end < 0 {
			end = len(text)
		}
		if s.escape != 0 {
			if index := strings.IndexByte(text[:end], s.escape); index >= 0 {
				end = index
			}
		}
		if s.quotedText, text = append(s.quotedText, text[:end]...), text[end:]; text == "" {
			return ""
		}
		switch {
		case len(text) > 1 && (text[1] == s.quote || text[1] == text[0]):
			s.quotedText, text = append(s.quotedText, text[1]), text[2:]
		case text[0] == s.quote:
			s.inQuote = false
			return text[1:]
		default:
			s.quotedText, text = append(s.quotedText, text[0]), text[1:]
		}
	}
}

// unescapeCell reverses the two spreadsheet escapes for text: ="007", and the leading apostrophe that Writer adds.
func unescapeCell(cell string) string {
	switch {
	case len(cell) < 2:
	case cell[0] == '\'' && needsEscape(cell[1:]):
		return cell[1:]
	case cell[0] == '=' && cell[1] == '"' && strings.IndexByte(cell[2:], '"') == len(cell)-3 && len(cell) > 2:
		return cell[2 : len(cell)-1]
	}
	return cell
}

// splitLine returns the cells of a one-line row, or nil. It does not change s.
func (s *splitter) splitLine(text string, separator byte) []string {
	trial := splitter{separator: separator, quote: s.quote, escape: s.escape}
	if trial.parseRow(text) != nil {
		return nil
	}
	return trial.cells
}
