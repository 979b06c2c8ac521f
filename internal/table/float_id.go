package table

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// maxExactFloat is the smallest integer that a float64 cannot distinguish from its successor.
const maxExactFloat = 1 << 53

var (
	pointZero = regexp.MustCompile(`^(?:0|-?[1-9]\d*)\.0$`)
	// A point or a plus sign distinguishes these from hexadecimal ids such as 8e12.
	scientific = regexp.MustCompile(`^-?\d(?:[.,](\d+)[eE]\+?|[eE]\+)(\d+)$`)
)

// ParseFloatID returns 1234 for 1234.0 or 1.234E3, and any text that is not an integer in floating-point notation unchanged. It returns an error
// if rounding may have changed the integer.
func ParseFloatID(text string) (string, error) {
	if len(text) < 3 {
		return text, nil
	}
	isTruncated := false
	if mark := strings.TrimPrefix(text, "-")[1]; !strings.HasSuffix(text, ".0") {
		if mark != '.' && mark != ',' && (mark|0x20 != 'e' || !strings.Contains(text, "+")) {
			return text, nil
		}
		match := scientific.FindStringSubmatch(text)
		if match == nil {
			return text, nil
		}
		exponent, _ := strconv.Atoi(match[2]) // saturates
		if exponent < len(match[1]) {
			return text, nil
		}
		// Spreadsheets and printf write a plus sign and drop digits. Java writes no sign and drops only zeros.
		isTruncated = exponent > len(match[1]) && strings.Contains(text, "+")
	} else if !pointZero.MatchString(text) {
		return text, nil
	}
	f, err := strconv.ParseFloat(strings.Replace(text, ",", ".", 1), 64)
	if err != nil || isTruncated || f >= maxExactFloat || f <= -maxExactFloat {
		return text, fmt.Errorf("the id %.40s was rounded as a floating-point number, and its digits are unrecoverable: export it again as text", text)
	}
	return strconv.FormatFloat(f, 'f', 0, 64), nil
}
