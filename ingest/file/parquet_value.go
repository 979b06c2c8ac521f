package file

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"time"
	"unicode/utf8"
	"uuid"

	"github.com/go-faster/jx"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"

	"spoor/internal/wire"
	"spoor/schema"
)

const secondsPerDay = 24 * 60 * 60

// Logical types that package format has no struct for.
type (
	intervalType struct{}
	rawBytesType struct{} // bytes that are decoded later, such as a variant's
)

// valueConverter converts the values of one Parquet column.
type valueConverter struct {
	logicalType any
	mayHoldJSON bool // text that is a JSON object or list is read as one
	arena       textArena
	scratch     []byte
}

// textArena allocates strings from slabs, which are freed with their last string.
type textArena []byte

func (a *textArena) cloneText(text []byte) string {
	const minSlabBytes, maxSlabBytes = 256, 32 << 10
	if cap(*a)-len(*a) < len(text) {
		*a = make([]byte, 0, max(min(2*cap(*a), maxSlabBytes), minSlabBytes, len(text)))
	}
	*a = append(*a, text...)
	return wire.UnsafeString((*a)[len(*a)-len(text):])
}

func (c *valueConverter) makeText(scratch []byte) schema.Value {
	c.scratch = scratch[:0]
	return schema.Text(c.arena.cloneText(scratch))
}

func (c *valueConverter) makeNumber(scratch []byte) schema.Value {
	c.scratch = scratch[:0]
	v := schema.ParseNumber(wire.UnsafeString(scratch))
	v.Text = c.arena.cloneText(wire.UnsafeBytes(v.Text))
	return v
}

func (c *valueConverter) convertValue(v parquet.Value) schema.Value {
	switch t := c.logicalType.(type) {
	case *format.NullType:
		return schema.Value{}
	case *format.TimestampType:
		return c.convertTimestamp(toTime(v.Int64(), t.Unit), t.IsAdjustedToUTC)
	case *format.DateType:
		return c.makeText(time.Unix(int64(v.Int32())*secondsPerDay, 0).UTC().AppendFormat(c.scratch, time.DateOnly))
	case *format.TimeType:
		return c.makeText(toTime(v.Int64(), t.Unit).UTC().AppendFormat(c.scratch, "15:04:05.999999999"))
	case *format.DecimalType:
		return c.convertDecimal(v, t.Scale)
	case *format.UUIDType:
		text, _ := uuid.UUID(v.ByteArray()).AppendText(c.scratch) // it never fails
		return c.makeText(text)
	case *format.Float16Type:
		return c.convertFloat16(binary.LittleEndian.Uint16(v.ByteArray()))
	case intervalType:
		return c.makeText(appendInterval(c.scratch, v.ByteArray()))
	case rawBytesType:
		return schema.Text(c.arena.cloneText(v.ByteArray()))
	case *format.JsonType:
		var parsed schema.Value
		if text := v.ByteArray(); utf8.Valid(text) && jx.Valid(text) && parsed.UnmarshalJSON(text) == nil {
			return parsed
		}
	case *format.IntType:
		if !t.IsSigned && v.Kind() == parquet.Int32 {
			return schema.Integer(int64(v.Uint32()))
		} else if !t.IsSigned && v.Int64() < 0 {
			return c.makeNumber(strconv.AppendUint(c.scratch, v.Uint64(), 10))
		}
	}
	switch v.Kind() {
	case parquet.Boolean:
		return schema.Boolean(v.Boolean())
	case parquet.Int32:
		return schema.Integer(int64(v.Int32()))
	case parquet.Int64:
		return schema.Integer(v.Int64())
	case parquet.Int96: // Spark's timestamp: nanoseconds of the day, then a Julian day
		const julian1970 = 2_440_588
		words := v.Int96()
		return c.convertTimestamp(time.Unix((int64(int32(words[2]))-julian1970)*secondsPerDay, int64(words[1])<<32|int64(words[0])), true)
	case parquet.Float:
		return c.convertFloat(float64(v.Float()), 32)
	case parquet.Double:
		return c.convertFloat(v.Double(), 64)
	}
	return c.convertBytes(v.ByteArray())
}

// convertBytes returns binary data in hex. Older writers do not annotate strings, so unannotated data that is printable is text.
func (c *valueConverter) convertBytes(data []byte) schema.Value {
	isControl := func(r rune) bool { return r < ' ' && r != '\t' && r != '\n' && r != '\r' }
	if !utf8.Valid(data) || c.logicalType == nil && bytes.ContainsFunc(data, isControl) {
		return c.makeText(hex.AppendEncode(c.scratch, data))
	}
	v := schema.Text(c.arena.cloneText(data))
	if c.mayHoldJSON && isJSONContainer(data) {
		v.Kind = schema.Composite
	}
	return v
}

// tryAppendStrings converts consecutive byte arrays with one copy, if convertValue would return each unchanged.
func (c *valueConverter) tryAppendStrings(dst []schema.Value, data []byte, offsets []uint32) (_ []schema.Value, ok bool) {
	first := offsets[0]
	data = data[first:offsets[len(offsets)-1]]
	if _, isString := c.logicalType.(*format.StringType); !isString || c.mayHoldJSON || !utf8.Valid(data) {
		return dst, false
	}
	text, start := c.arena.cloneText(data), len(dst)
	for i, end := range offsets[1:] {
		value := text[offsets[i]-first : end-first]
		if value != "" && !utf8.RuneStart(value[0]) { // a character spans two values
			return dst[:start], false
		}
		dst = append(dst, schema.Text(value))
	}
	return dst, true
}

func isJSONContainer(text []byte) bool {
	return len(text) > 0 && (text[0] == '[' || text[0] == '{') && jx.Valid(text)
}

func toTime(n int64, unit format.TimeUnit) time.Time {
	switch unit.Value.(type) {
	case *format.MilliSeconds:
		return time.UnixMilli(n)
	case *format.MicroSeconds:
		return time.UnixMicro(n)
	}
	return time.Unix(0, n)
}

// convertTimestamp omits the zone of a local time, so that the schema's applies.
func (c *valueConverter) convertTimestamp(t time.Time, isUTC bool) schema.Value {
	const year10000 = 253_402_300_800
	var text []byte
	if t.Nanosecond()%1e6 == 0 && t.Unix() >= 0 && t.Unix() < year10000 { // the same text, several times as fast
		text = schema.FromTime(t).Append(c.scratch)
		text = bytes.TrimSuffix(bytes.TrimRight(text[:len(text)-len("Z")], "0"), []byte("."))
	} else {
		text = t.UTC().AppendFormat(c.scratch, localTimeLayout)
	}
	if isUTC {
		text = append(text, 'Z')
	}
	return c.makeText(text)
}

// convertFloat returns the shortest decimal that rounds to f. NaN, which is how data frames mark a missing value, and the infinities are
// null.
func (c *valueConverter) convertFloat(f float64, bitSize int) schema.Value {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		return schema.Value{}
	}
	// No two decimals of 15 digits round to the same double, so one that rounds to f is the shortest.
	if scaled := math.Round(f * 1e7); bitSize == 64 && math.Abs(scaled) < 1e15 && scaled/1e7 == f {
		return schema.Decimal(int64(scaled), 7)
	}
	return c.makeNumber(strconv.AppendFloat(c.scratch, f, 'f', -1, bitSize))
}

// convertFloat16 is convertFloat for IEEE 754 binary16.
func (c *valueConverter) convertFloat16(bits uint16) schema.Value {
	exponent, significand := int(bits>>10&31), float64(bits&1023)
	if exponent == 31 {
		return schema.Value{}
	} else if exponent > 0 {
		significand += 1024
	}
	unit := math.Ldexp(1, max(exponent, 1)-25)
	exact := math.Copysign(significand*unit, float64(int16(bits)))
	for precision := 0; unit < 1; precision++ { // larger values are integers, and keep all their digits
		rounded, _ := strconv.ParseFloat(strconv.FormatFloat(exact, 'e', precision, 64), 64)
		if difference := math.Abs(rounded - exact); difference < unit/4 || difference < unit/2 && significand != 1024 {
			return c.convertFloat(rounded, 64)
		}
	}
	return c.convertFloat(exact, 64)
}

// appendInterval appends an ISO 8601 duration. Its months and days have no fixed length in seconds.
func appendInterval(dst, interval []byte) []byte {
	order := binary.LittleEndian
	months, days, milliseconds := int32(order.Uint32(interval)), int32(order.Uint32(interval[4:])), order.Uint32(interval[8:])
	if dst = append(dst, 'P'); months != 0 {
		dst = fmt.Appendf(dst, "%dM", months)
	}
	if days != 0 {
		dst = fmt.Appendf(dst, "%dD", days)
	}
	if milliseconds != 0 || months == 0 && days == 0 {
		dst = fmt.Appendf(dst, "T%sS", schema.Decimal(int64(milliseconds), 3))
	}
	return dst
}

func (c *valueConverter) convertDecimal(v parquet.Value, scale int32) schema.Value {
	var unscaled big.Int
	switch v.Kind() {
	case parquet.Int32:
		unscaled.SetInt64(int64(v.Int32()))
	case parquet.Int64:
		unscaled.SetInt64(v.Int64())
	default: // the bytes are a big-endian two's complement integer
		digits := v.ByteArray()
		if unscaled.SetBytes(digits); len(digits) > 0 && digits[0] >= 0x80 {
			unscaled.Sub(&unscaled, new(big.Int).Lsh(big.NewInt(1), uint(8*len(digits))))
		}
	}
	if unscaled.IsInt64() && scale >= 0 && scale <= schema.MaxScale {
		return schema.Decimal(unscaled.Int64(), uint8(scale))
	}
	text := unscaled.Append(c.scratch, 10)
	if scale != 0 {
		text = strconv.AppendInt(append(text, 'e'), -int64(scale), 10)
	}
	return c.makeNumber(text)
}
