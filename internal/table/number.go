package table

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const groupSpaces = "\u00a0\u202f'’"

var (
	decimalComma     = regexp.MustCompile(`^-?\d+,\d+(?:[eE][+-]?\d+)?$`)
	singleCommaGroup = regexp.MustCompile(`^-?[1-9]\d{0,2},\d{3}$`)
	singlePointGroup = regexp.MustCompile(`^-?[1-9]\d{0,2}\.\d{3}$`)
	decimalPoint     = regexp.MustCompile(`^-?\d+\.\d+$`)
	commaGroups      = regexp.MustCompile(`^-?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?$`)
	pointGroups      = regexp.MustCompile(`^-?[1-9]\d{0,2}(?:[. ]\d{3})+,\d+$`)
	twoPointGroups   = regexp.MustCompile(`^-?[1-9]\d{0,2}(?:\.\d{3}){2}$`) // a further group would also match an IP address
	spaceGroups      = regexp.MustCompile(`^-?[1-9]\d{0,2}(?:[` + groupSpaces + `]\d{3})+(?:[.,]\d+)?$`)
)

// Delocalize normalises an unambiguous number, such as 1,234.5 or 1.234,5, to 1234.5, and returns other cells unchanged. With a semicolon
// separator a single comma is decimal, and once one has occurred 2.800 is 2800. With other separators, each row's unambiguous decimal marks
// decide, and a quoted 3,4 may be a list.
func (r *Reader) Delocalize(cell string) string {
	if r.hasPointGrouping(cell) {
		return removeRunes(cell, ".")
	}
	if cell == "" || cell[len(cell)-1]-'0' > 9 || !strings.ContainsAny(cell, ",−"+groupSpaces) {
		return cell
	}
	number := strings.Replace(cell, "−", "-", 1)
	switch {
	case r.row.separator == ';' && decimalComma.MatchString(number):
		r.hasDecimalCommas = true
		return strings.Replace(number, ",", ".", 1)
	case r.row.separator == '\t' && (hasDecimalComma(number) || singleCommaGroup.MatchString(number) && r.rowHasOnly(hasDecimalComma, hasDecimalPoint)):
		return strings.Replace(number, ",", ".", 1)
	case spaceGroups.MatchString(number):
		return strings.Replace(removeRunes(number, groupSpaces), ",", ".", 1)
	case pointGroups.MatchString(number):
		return strings.Replace(removeRunes(number, ". "), ",", ".", 1)
	case commaGroups.MatchString(number) && !singleCommaGroup.MatchString(number),
		singleCommaGroup.MatchString(number) && r.rowHasOnly(hasDecimalPoint, hasDecimalComma):
		return removeRunes(number, ",")
	}
	if _, err := strconv.ParseFloat(number, 64); err == nil {
		return number
	}
	return cell
}

// hasPointGrouping reports whether cell is like 2.800 or 1.200.000 in a table with decimal commas.
func (r *Reader) hasPointGrouping(cell string) bool {
	if len(cell) < 5 || cell[len(cell)-4] != '.' {
		return false
	}
	switch r.row.separator {
	case ';':
		return (r.mayBeThousands(cell) || twoPointGroups.MatchString(cell)) &&
			(r.hasDecimalCommas || slices.ContainsFunc(r.row.cells, decimalComma.MatchString))
	case '\t':
		return strings.Contains(r.firstLine.text, ",") && (singlePointGroup.MatchString(cell) || twoPointGroups.MatchString(cell)) &&
			r.rowHasOnly(hasDecimalComma, hasDecimalPoint)
	}
	return false
}

// rowHasOnly reports whether the row has one decimal mark and not the other.
func (r *Reader) rowHasOnly(mark, other func(string) bool) bool {
	return slices.ContainsFunc(r.row.cells, mark) && !slices.ContainsFunc(r.row.cells, other)
}

// hasDecimalPoint and hasDecimalComma match a mark that cannot be a thousands separator.
func hasDecimalPoint(cell string) bool {
	return decimalPoint.MatchString(cell) && !singlePointGroup.MatchString(cell)
}
func hasDecimalComma(cell string) bool {
	return decimalComma.MatchString(cell) && !singleCommaGroup.MatchString(cell)
}

func removeRunes(text, marks string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(marks, r) }), "")
}

// ParseFloat parses a cell of the current row as a finite number. It rejects a mark that could be either decimal or thousands.
func (r *Reader) ParseFloat(cell string) (float64, error) {
	if strings.IndexByte(cell, ',') > 0 && singleCommaGroup.MatchString(cell) {
		if cell = r.Delocalize(cell); singleCommaGroup.MatchString(cell) {
			return 0, fmt.Errorf("the comma in %q may mark decimals or thousands: write it with a point, or with neither", cell)
		}
	} else if r.mayBeThousands(cell) {
		if cell = r.Delocalize(cell); singlePointGroup.MatchString(cell) {
			return 0, fmt.Errorf("the point in %q may mark decimals or thousands: write it with a comma, or with neither", cell)
		}
	} else if r.hasPointGrouping(cell) {
		cell = removeRunes(cell, ".")
	}
	return r.parseDecimal(cell)
}

// mayBeThousands reports whether cell is like 2.800, in a semicolon-separated row with no unambiguous decimal point.
func (r *Reader) mayBeThousands(cell string) bool {
	return r.row.separator == ';' && len(cell) > 4 && cell[len(cell)-4] == '.' && singlePointGroup.MatchString(cell) &&
		!slices.ContainsFunc(r.row.cells, hasDecimalPoint)
}

// ParseDegrees is ParseFloat for a latitude or longitude, in which a single mark is always decimal. It also reads a spreadsheet's
// negative numbers (3.5) and 3.5-.
func (r *Reader) ParseDegrees(cell string) (float64, error) {
	if last := len(cell) - 1; last > 1 && cell[0] == '(' && cell[last] == ')' {
		cell = "-" + cell[1:last]
	} else if last > 0 && cell[last] == '-' {
		cell = "-" + cell[:last]
	}
	return r.parseDecimal(cell)
}

func (r *Reader) parseDecimal(cell string) (float64, error) {
	f, err := strconv.ParseFloat(cell, 64)
	if err != nil {
		number := strings.Replace(cell, "−", "-", 1)
		if r.row.separator != ';' && decimalComma.MatchString(number) {
			number = strings.Replace(number, ",", ".", 1)
		} else {
			number = r.Delocalize(cell)
		}
		f, err = strconv.ParseFloat(number, 64)
	}
	if err != nil || math.IsNaN(f) || math.IsInf(f, 0) {
		return 0, fmt.Errorf("%.40q is not a number", cell)
	}
	return f, nil
}

// ParseInt parses a cell as an integer, such as 12, 012 or 12.0.
func (r *Reader) ParseInt(cell string) (int64, error) {
	if n, err := strconv.ParseInt(cell, 10, 64); err == nil {
		return n, nil
	}
	if _, err := ParseFloatID(cell); err != nil {
		return 0, err
	}
	f, err := r.ParseFloat(cell)
	if err == nil && (f != math.Trunc(f) || math.Abs(f) >= 1<<53) {
		return 0, fmt.Errorf("%.40q is not a whole number", cell)
	}
	return int64(f), err
}
