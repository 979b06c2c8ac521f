package file

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"spoor/internal/table"
	"spoor/internal/wire"
	"spoor/schema"
)

// csvRows converts the cells of a table to values.
type csvRows struct {
	*table.Reader
	roles []columnRole
	// The first time cell determines usesSerialDates, so that a later invalid Unix time is not parsed as a serial date.
	hasSeenTime, usesSerialDates bool
}

// readCell returns the value of a cell of the current row. The text of a composite value is valid JSON, but not canonical. An error
// rejects the row.
func (r *csvRows) readCell(column int) (schema.Value, error) {
	cell, role := r.Cell(column), r.roles[column]
	if cell == "" {
		return schema.Value{}, nil
	}
	switch role {
	case entityRole, idRole, linkedIDRole:
		id, err := table.ParseFloatID(cell)
		if err != nil {
			return schema.Value{}, fmt.Errorf("%s: %w", r.Header[column], err)
		}
		if role != entityRole && isPlainNumber(id) {
			return schema.ParseNumber(id), nil
		} else if role != linkedIDRole {
			return schema.Text(id), nil
		}
		fallthrough
	case nestedRole:
		if container, ok := parseContainer(cell); ok {
			return schema.Value{Kind: schema.Composite, Text: container}, nil
		}
	case textRole:
		return schema.Text(cell), nil
	case timeRole:
		return schema.Text(r.convertSerialDate(cell)), nil
	case degreesRole, radiusRole:
		parse := r.ParseDegrees
		if role == radiusRole {
			parse = r.ParseFloat
		} else if isPlainNumber(cell) {
			return schema.ParseNumber(cell), nil
		}
		if f, err := parse(cell); err == nil {
			return schema.ParseNumber(strconv.FormatFloat(f, 'f', -1, 64)), nil
		}
	case rowIndexRole:
		if isDigits(cell) {
			return schema.Value{}, nil
		}
	}
	return parseScalar(r.Delocalize(cell), role == versionRole), nil
}

// parseScalar returns text as a number if no digit is lost. Data frames write an integer column that has nulls as floats, and databases
// pad decimals, so a fraction of zeros is dropped unless text is a version, or may be thousands as 2.000 is.
func parseScalar(text string, isVersion bool) schema.Value {
	if isPlainNumber(text) || isScientific(text) {
		return schema.ParseNumber(text)
	}
	integer, fraction, _ := strings.Cut(text, ".")
	digits := strings.TrimPrefix(integer, "-")
	if fraction != "" && strings.Trim(fraction, "0") == "" && !isVersion && isDigits(digits) && isPlainNumber(digits) && (len(fraction) != 3 || len(digits) > 3 || digits == "0") {
		return schema.ParseNumber(integer)
	}
	return schema.Text(text)
}

func isVersionName(name string) bool { return strings.HasSuffix(strings.ToLower(name), "version") }

// parseContainer returns cell as JSON if it is a list or an object, in JSON or as a Python literal.
func parseContainer(cell string) (container string, ok bool) {
	if isJSONContainer(wire.UnsafeBytes(cell)) {
		return cell, true
	}
	if cell[0] != '[' && cell[0] != '{' || !strings.Contains(cell, "'") {
		return "", false
	}
	converted := convertPythonLiteral(cell)
	return wire.UnsafeString(converted), isJSONContainer(converted)
}

// The exponent's sign, or the point that Java and Spark write, distinguishes these from codes such as 1e5. Larger exponents may be rounded
// ids, and stay strings: printf drops digits, and Java does so from 2⁵³.
var scientificPattern = regexp.MustCompile(`^-?\d(?:(?:\.\d+)?[eE](?:-\d\d?|\+0?\d)|\.\d+E(?:\d|1[0-4]))$`)

func isScientific(text string) bool {
	return len(text) > 3 && strings.ContainsAny(text[len(text)-3:], "+-E") && isDigits(text[len(text)-1:]) && scientificPattern.MatchString(text)
}

// isPlainNumber reports whether text round-trips as a number. 007 and 11.0 do not.
func isPlainNumber(text string) bool {
	integerPart, fraction, hasPoint := strings.Cut(strings.TrimPrefix(text, "-"), ".")
	return isDigits(integerPart) && (integerPart[0] != '0' || len(integerPart) == 1) && text != "-0" &&
		(!hasPoint || isDigits(fraction) && fraction[len(fraction)-1] != '0')
}

func isDigits(text string) bool {
	for i := range len(text) {
		if text[i]-'0' > 9 {
			return false
		}
	}
	return text != ""
}

// convertSerialDate formats a spreadsheet serial date with localTimeLayout, and returns other cells unchanged.
func (r *csvRows) convertSerialDate(cell string) string {
	finerThanSeconds := len(cell) > len("46082.123") && (cell[5] == '.' || cell[5] == ',')
	if r.hasSeenTime && !r.usesSerialDates && !finerThanSeconds {
		return cell
	}
	const in1980, in2100, dayOf1970 = 29221, 73051, 25569
	days, err := r.ParseFloat(cell)
	isSerialDate := err == nil && days >= in1980 && days < in2100
	if !r.hasSeenTime {
		r.hasSeenTime, r.usesSerialDates = true, isSerialDate
	}
	if !isSerialDate {
		return cell
	}
	precision := time.Millisecond
	if len(cell) < len("46082.12345678") { // too few decimals for millisecond precision
		precision = time.Second
	}
	sinceEpoch := time.Duration(math.Round((days - dayOf1970) * float64(24*time.Hour)))
	return time.Unix(0, 0).UTC().Add(sinceEpoch.Round(precision)).Format(localTimeLayout)
}

// localTimeLayout has no zone, so the schema's time zone applies.
const localTimeLayout = "2006-01-02T15:04:05.999999999"
