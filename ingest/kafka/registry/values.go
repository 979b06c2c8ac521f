package registry

import (
	"encoding/hex"
	"fmt"
	"math/big"
	"time"
	"unicode/utf8"

	"github.com/go-faster/jx"

	"spoor/ingest"
)

// These layouts match the conversion of Parquet files.
const localTimeLayout, timeOfDayLayout = "2006-01-02T15:04:05.999999999", "15:04:05.999999999"

func writeTime(out *jx.Writer, t time.Time, layout string) {
	out.Buf = append(t.UTC().AppendFormat(append(out.Buf, '"'), layout), '"')
}

// writeBytes writes UTF-8 as text, and other bytes in hexadecimal.
func writeBytes(out *jx.Writer, value []byte) {
	if utf8.Valid(value) {
		out.ByteStr(value)
	} else {
		out.Str(hex.EncodeToString(value))
	}
}

// writeDecimal writes unscaled, a big-endian two's complement integer, divided by 10 to the power of scale.
func writeDecimal(out *jx.Writer, unscaled []byte, scale int) error {
	const maxBytes = 1000 // formatting takes more than linear time
	if len(unscaled) > maxBytes {
		return fmt.Errorf("a decimal has %d bytes, expected at most %d", len(unscaled), maxBytes)
	}
	n := new(big.Int).SetBytes(unscaled)
	if len(unscaled) > 0 && unscaled[0] >= 0x80 {
		n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(unscaled))))
	}
	if out.Buf = n.Append(out.Buf, 10); scale != 0 {
		out.RawStr("e")
		out.Int(-scale)
	}
	return nil
}

// writeContainer writes an array or an object, whose elements each call writeSeparator first.
func writeContainer(out *jx.Writer, delimiters string, writeElements func() error) error {
	out.Buf = append(out.Buf, delimiters[0])
	err := writeElements()
	out.Buf = append(out.Buf, delimiters[1])
	return err
}

// writeSeparator writes a comma, unless a container has just started. It fails once the record is too large, since a short payload can
// expand to any size.
func writeSeparator(out *jx.Writer) error {
	if len(out.Buf) > ingest.MaxRecordBytes {
		return errTooLarge
	}
	if last := out.Buf[len(out.Buf)-1]; last != '[' && last != '{' {
		out.Comma()
	}
	return nil
}

func writeMemberName(out *jx.Writer, name string) error {
	err := writeSeparator(out)
	out.FieldStart(name)
	return err
}
