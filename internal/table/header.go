package table

import (
	"fmt"
	"slices"
	"strings"
)

const (
	separators = "\t;,|"
	// The header may follow up to this many lines of titles and export metadata.
	maxHeaderSearchLines = 40
)

// EqualNames reports whether two column names differ only in case, spaces,
// dashes and underscores.
func EqualNames(a, b string) bool { return normalizeName(a) == normalizeName(b) }

func normalizeName(name string) string {
	return strings.Map(func(r rune) rune {
		if strings.ContainsRune(" _-#\u00a0", r) {
			return -1
		}
		return r
	}, strings.ToLower(name))
}

// findHeader selects the first line with two expected names, or else the first with one.
func (r *Reader) findHeader(o Options) error {
	expected := map[string]bool{}
	for _, name := range o.ExpectedColumns {
		expected[normalizeName(name)] = true
	}
	var scanned []line
	candidates, best, headerEnd := separators, 0, 0
	for best < min(2, max(len(expected), 1)) && len(scanned) < maxHeaderSearchLines {
		l, ok := r.lines.readLine()
		if !ok {
			break
		}
		if hint, ok := strings.CutPrefix(l.text, "sep="); ok && len(hint) == 1 && l.number == 1 {
			candidates = hint
			continue
		}
		// If the header is optional, a single match among data rows is not a header.
		cells, separator, n := r.splitAtBestSeparator(l.text, candidates, expected)
		minMatches := best + 1
		if o.DefaultColumns != nil && len(scanned) > 0 && !canHeaderFollow(scanned, len(cells)) {
			minMatches = 2
		}
		if scanned = append(scanned, l); n >= minMatches {
			r.Header, r.row.separator, r.headerText, best, headerEnd = cells, separator, l.text, n, len(scanned)
		}
	}
	if err := r.Err(); err != nil && best == 0 {
		return err
	}
	r.lines.unread(scanned[headerEnd:])
	if r.HasHeader = best > 0; r.HasHeader {
		return nil
	}
	nonBlank := slices.DeleteFunc(slices.Clone(scanned), func(l line) bool { return isBlank(l.text) })
	if o.DefaultColumns == nil && len(nonBlank) > 0 {
		return fmt.Errorf("%w: expected columns such as %s, but the table starts %.120q", ErrNoHeader, strings.Join(o.ExpectedColumns[:min(len(o.ExpectedColumns), 6)], ", "), nonBlank[0].text)
	}
	r.Header, r.row.separator = o.DefaultColumns, r.detectSeparator(nonBlank, candidates)
	return nil
}

// useColumns takes the header from columns, and the separator that best divides the first row into that many cells. It skips that row
// if it has the same names.
func (r *Reader) useColumns(columns []string) {
	r.Header, r.HasHeader, r.row.separator = columns, true, '\t'
	first, ok := r.lines.readLine()
	for ok && isBlank(first.text) {
		first, ok = r.lines.readLine()
	}
	if !ok {
		return
	}
	var best []string
	for _, candidate := range []byte("\t,;|") {
		cells := r.row.splitLine(first.text, candidate)
		if cells == nil {
			cells = strings.Split(first.text, string(candidate))
		}
		if len(best) != len(columns) && (len(cells) > len(best) || len(cells) == len(columns)) {
			best, r.row.separator = cells, candidate
		}
	}
	if !slices.EqualFunc(best, columns, EqualNames) {
		r.lines.unread([]line{first})
	}
}

// canHeaderFollow reports whether a header of width columns may follow above. A single-column header may directly follow multi-word lines,
// which rarely start a list of ids.
func canHeaderFollow(above []line, width int) bool {
	isWord := func(l line) bool { return !isBlank(l.text) && !strings.Contains(strings.TrimSpace(l.text), " ") }
	return isBlank(above[len(above)-1].text) || width == 1 && !slices.ContainsFunc(above, isWord)
}

func isBlank(text string) bool { return strings.Trim(text, separators+` "`) == "" }

// splitAtBestSeparator splits text at the candidate that yields the most expected names.
func (r *Reader) splitAtBestSeparator(text, candidates string, expected map[string]bool) (best []string, separator byte, matches int) {
	for _, candidate := range []byte(candidates) {
		cells := r.row.splitLine(text, candidate)
		found := map[string]bool{}
		for _, cell := range cells {
			if name := normalizeName(cell); name != "" && expected[name] {
				found[name] = true
			}
		}
		if len(found) > matches || len(found) == matches && len(cells) == 1 && candidate == ',' {
			best, separator, matches = cells, candidate, len(found)
		}
	}
	return best, separator, matches
}

// detectSeparator returns the separator of the majority of lines. It never infers "|", which occurs in ids.
func (r *Reader) detectSeparator(sample []line, candidates string) byte {
	if len(candidates) == 1 {
		return candidates[0]
	}
	for _, candidate := range []byte("\t;") {
		n := 0
		for _, l := range sample {
			if len(r.row.splitLine(l.text, candidate)) > 1 {
				n++
			}
		}
		if 2*n > len(sample) {
			return candidate
		}
	}
	return ','
}
