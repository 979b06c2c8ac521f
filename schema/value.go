package schema

import (
	"bytes"
	"cmp"
	"math"
	"math/big"
	"strconv"
	"strings"

	"spoor/internal/wire"
)

// Kind is the JSON type of a value.
type Kind uint8

// The Kind values. Their numbers are part of the stored format.
const (
	None      Kind = iota
	Bool           // Int is 0 or 1
	Number         // Int / 10^Scale, with the minimal Scale
	BigNumber      // Text is a JSON number that a Number cannot hold
	String
	Composite // Text is a JSON object or list, compact and with keys sorted

	// These are strings in JSON, stored as integers so that aggregation needs no text. Only built-in dimensions use them.
	Address // a MAC
	Tower   // a CellID
	Geohash // a Place, of Scale characters
)

// Value is a JSON value in canonical form, so that == compares values. The compiler
// keeps a struct of four fields in registers, and one of five in memory.
type Value struct {
	Text  string
	Int   int64
	Scale uint32
	Kind  Kind
}

// MaxScale is the maximum number of decimal places of a Number.
const MaxScale = 18

// Text returns a string value.
func Text(s string) Value { return Value{Kind: String, Text: s} }

// Integer returns an integer value.
func Integer(n int64) Value { return Value{Kind: Number, Int: n} }

// Boolean returns a boolean value.
func Boolean(b bool) Value {
	if b {
		return Value{Kind: Bool, Int: 1}
	}
	return Value{Kind: Bool}
}

// Decimal returns the number n / 10^scale.
func Decimal(n int64, scale uint8) Value {
	for scale > 0 && n%10 == 0 {
		n, scale = n/10, scale-1
	}
	return Value{Kind: Number, Int: n, Scale: uint32(scale)}
}

// ParseNumber returns the value of text, which must be a valid JSON number.
func ParseNumber(text string) Value {
	if v, length := parseNumberPrefix(text); length > 0 {
		return v
	}
	return parseLongNumber(text)
}

// parseNumberPrefix parses the JSON number at the start of text. length is 0 if it is invalid, has an exponent or exceeds maxDigits.
func parseNumberPrefix(text string) (v Value, length int) {
	const maxDigits = 18
	digits := strings.TrimPrefix(text, "-")
	var n int64
	end, point := 0, 0
	for ; end < len(digits); end++ {
		if c := digits[end]; isDigit(c) {
			n = n*10 + int64(c-'0')
		} else if c == '.' && point == 0 && end > 0 {
			point = end
		} else if c == ',' || c == '}' || c == ']' || c == ' ' {
			break
		} else {
			return Value{}, 0
		}
	}
	if end == 0 || end > maxDigits || point > 0 && point == end-1 || digits[0] == '0' && end > 1 && point != 1 {
		return Value{}, 0
	}
	if len(digits) < len(text) {
		n = -n
	}
	if length = len(text) - len(digits) + end; point == 0 {
		return Integer(n), length
	}
	return Decimal(n, uint8(end-1-point)), length
}

// parseLongNumber reads a number that has an exponent or may not fit 64 bits.
func parseLongNumber(text string) Value {
	verbatim := Value{Kind: BigNumber, Text: text}
	mantissa, exponent, hasExponent := strings.Cut(strings.ToLower(text), "e")
	shift, err := strconv.Atoi(exponent)
	if hasExponent && (err != nil || shift > 400 || shift < -400) {
		return verbatim
	}
	whole, fraction, _ := strings.Cut(mantissa, ".")
	digits := strings.TrimRight(whole+fraction, "0")
	if strings.TrimLeft(digits, "-0") == "" {
		return Integer(0)
	}
	scale := len(digits) - len(whole) - shift
	n, err := strconv.ParseInt(digits+strings.Repeat("0", max(-scale, 0)), 10, 64)
	if err != nil || scale > MaxScale {
		return verbatim
	}
	return Decimal(n, uint8(max(scale, 0)))
}

// Equal is a faster equivalent of ==.
func (v Value) Equal(w Value) bool {
	return v.Int == w.Int && v.Kind == w.Kind && v.Scale == w.Scale && wire.Equal(v.Text, w.Text)
}

// IsNumber reports whether the value is a number of any size.
func (v Value) IsNumber() bool { return v.Kind == Number || v.Kind == BigNumber }

// Float returns the nearest float64, clamped to ±math.MaxFloat64.
func (v Value) Float() float64 {
	switch {
	case v.Kind == Number && v.Scale == 0:
		return float64(v.Int)
	case v.Kind == Number && v.Int > -1<<53 && v.Int < 1<<53:
		return float64(v.Int) / math.Pow10(int(v.Scale)) // both are exact, so this rounds once
	}
	f, _ := strconv.ParseFloat(v.String(), 64)
	return max(min(f, math.MaxFloat64), -math.MaxFloat64)
}

// AppendText appends v as plain text: a string is not quoted.
func (v Value) AppendText(dst []byte) []byte {
	switch v.Kind {
	case Bool:
		return strconv.AppendBool(dst, v.Int != 0)
	case Number:
		return appendDecimal(dst, v.Int, int(v.Scale))
	case Address:
		return MAC(v.Int).Append(dst)
	case Tower:
		return v.toCellID().Append(dst)
	case Geohash:
		return Place(v.Int).Append(dst, int(v.Scale))
	default:
		return append(dst, v.Text...)
	}
}

func (v Value) String() string {
	if v.hasText() {
		return v.Text
	}
	return string(v.AppendText(nil))
}

func (v Value) hasText() bool { return v.Kind >= BigNumber && v.Kind <= Composite }

func appendDecimal(dst []byte, n int64, scale int) []byte {
	if scale == 0 {
		return strconv.AppendInt(dst, n, 10)
	}
	size := uint64(n)
	if n < 0 {
		dst, size = append(dst, '-'), -size
	}
	var buf [24]byte
	at := len(buf)
	for digitIndex := 0; size > 0 || digitIndex <= scale; digitIndex++ {
		if digitIndex == scale {
			at--
			buf[at] = '.'
		}
		at--
		buf[at] = byte('0' + size%10)
		size /= 10
	}
	return append(dst, buf[at:]...)
}

// Compare orders booleans, then numbers by size, then strings by their bytes.
func (v Value) Compare(w Value) int {
	switch {
	case v.Kind == w.Kind && (v.Kind == String || v.Kind == Composite):
		return strings.Compare(v.Text, w.Text)
	case v.Kind == Tower && w.Kind == Tower:
		var a, b [48]byte
		return bytes.Compare(v.toCellID().Append(a[:0]), w.toCellID().Append(b[:0]))
	case v.Kind == w.Kind && v.Kind != BigNumber && v.Scale == w.Scale:
		return cmp.Compare(v.Int, w.Int)
	case !v.IsNumber() || !w.IsNumber():
		return cmp.Compare(v.Kind, w.Kind)
	}
	if order := cmp.Compare(v.Float(), w.Float()); order != 0 {
		return order
	}
	return cmp.Or(v.toBigFloat().Cmp(w.toBigFloat()), strings.Compare(v.Text, w.Text))
}

func (v Value) toBigFloat() *big.Float {
	f, _, err := big.ParseFloat(v.String(), 10, 256, big.ToNearestEven)
	if err != nil { // the exponent is out of range
		return big.NewFloat(v.Float())
	}
	return f
}

// Clone returns v with a copy of Text, which outlives the input buffer.
func (v Value) Clone() Value {
	v.Text = strings.Clone(v.Text)
	return v
}
