package export

import (
	"math"
	"math/big"
	"strconv"
	"strings"

	"spoor/app/export/parquetwriter"
	"spoor/schema"
)

// numberType is what a column needs to hold a set of numbers exactly.
type numberType struct {
	exceedsInt64, exceedsDouble bool
	integerDigits, scale        int // upper bounds
}

func getNumberType(v *schema.Value) numberType {
	const int64Digits, maxDoubleDigits = 19, 1e15 // every decimal of 15 digits survives a round trip through a double
	t := numberType{exceedsInt64: v.Scale > 0 || v.Kind == schema.BigNumber, integerDigits: int64Digits, scale: int(v.Scale)}
	if v.Kind == schema.Number && v.Int > -maxDoubleDigits && v.Int < maxDoubleDigits {
		return t
	}
	digits, exponent := splitDecimal(v.String())
	doubleDigits, doubleExponent := splitDecimal(strconv.FormatFloat(v.Float(), 'e', -1, 64))
	t.exceedsDouble = digits != doubleDigits || exponent != doubleExponent
	t.integerDigits, t.scale = max(len(digits)+exponent, 0), max(-exponent, 0)
	return t
}

// splitDecimal returns the magnitude of a JSON number as digits × 10^exponent, with no leading or trailing zeros in digits.
func splitDecimal(number string) (digits string, exponent int) {
	mantissa, exponentText, _ := strings.Cut(strings.ToLower(number), "e")
	exponent, _ = strconv.Atoi(exponentText) // 0 if it is absent, and clamped if it is out of range
	integerPart, fraction, _ := strings.Cut(strings.TrimPrefix(mantissa, "-"), ".")
	digits = strings.TrimRight(integerPart+fraction, "0")
	return strings.TrimLeft(digits, "0"), min(max(exponent, math.MinInt32), math.MaxInt32) + len(integerPart) - len(digits)
}

func (t *numberType) merge(other numberType) {
	t.exceedsInt64, t.exceedsDouble = t.exceedsInt64 || other.exceedsInt64, t.exceedsDouble || other.exceedsDouble
	t.integerDigits, t.scale = max(t.integerDigits, other.integerDigits), max(t.scale, other.scale)
}

// getColumnType returns the first of Int64, Double, Decimal and String that is exact.
func (t *numberType) getColumnType() parquetwriter.Type {
	switch {
	case !t.exceedsInt64:
		return parquetwriter.Int64
	case !t.exceedsDouble:
		return parquetwriter.Double
	case t.integerDigits+t.scale <= parquetwriter.DecimalDigits:
		return parquetwriter.Decimal
	}
	return parquetwriter.String
}

// includes reports whether t's column holds the numbers of other exactly.
func (t *numberType) includes(other numberType) bool {
	switch t.getColumnType() {
	case parquetwriter.Int64:
		return !other.exceedsInt64
	case parquetwriter.Double:
		return !other.exceedsDouble
	case parquetwriter.Decimal:
		return other.scale <= t.scale && other.integerDigits+t.scale <= parquetwriter.DecimalDigits
	}
	return true
}

func (t *numberType) putNumber(column *parquetwriter.Column, v *schema.Value) {
	switch t.getColumnType() {
	case parquetwriter.Int64:
		column.PutInt64(v.Int)
	case parquetwriter.Double:
		column.PutDouble(v.Float())
	case parquetwriter.Decimal:
		text := v.String()
		digits, exponent := splitDecimal(text)
		unscaled, _ := new(big.Int).SetString("0"+digits+strings.Repeat("0", max(exponent+t.scale, 0)), 10)
		if text[0] == '-' {
			unscaled.Neg(unscaled)
		}
		column.PutDecimal(unscaled)
	default:
		column.PutString(v.String())
	}
}
