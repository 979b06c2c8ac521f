package gateway

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/go-faster/jx"
	"github.com/influxdata/line-protocol/v2/lineprotocol"
	"github.com/zeebo/xxh3"

	"spoor/schema"
)

const measurementField = "measurement"

var precisions = map[string]lineprotocol.Precision{
	"ns": lineprotocol.Nanosecond, "us": lineprotocol.Microsecond, "ms": lineprotocol.Millisecond, "s": lineprotocol.Second,
}

// pointConverter converts InfluxDB line protocol to JSON objects, with both tags and fields as members.
type pointConverter struct {
	timeField string
	idField   string
	precision lineprotocol.Precision

	// The decoder cannot be reset, and allocating one per line doubles the cost, so it is reused and replaced only after an error.
	decoder *lineprotocol.Decoder
	input   bytes.Buffer
	output  jx.Writer

	// tags maps the hash of each tag's name in the current line to its member's bounds in output.
	tags  map[uint64][2]int
	hasID bool // whether the current line has a tag or field named idField
}

// convertLine returns JSON that is valid until the next call. line must not be a comment or contain a newline.
func (c *pointConverter) convertLine(line []byte) ([]byte, error) {
	if c.decoder == nil {
		c.input.Reset()
		c.decoder = lineprotocol.NewDecoder(&c.input)
	}
	c.input.Write(line)
	c.input.WriteByte('\n')
	c.output.Reset()
	c.hasID = false
	if clear(c.tags); c.tags == nil {
		c.tags = map[uint64][2]int{}
	}
	if err := c.writePoint(); err != nil {
		c.decoder = nil
		if syntax, ok := errors.AsType[*lineprotocol.DecodeError](err); ok {
			err = fmt.Errorf("at column %d: %w", syntax.Column, syntax.Err) // omit the decoder's line number, which differs from the connection's
		}
		return nil, err
	}
	return c.output.Buf, nil
}

func (c *pointConverter) writePoint() error {
	in, out := c.decoder, &c.output
	if !in.Next() {
		return errors.New("the line is empty")
	}
	measurement, err := in.Measurement()
	if err != nil {
		return err
	}
	out.RawStr(`{"` + measurementField + `":`)
	out.ByteStr(measurement)
	for {
		name, value, err := in.NextTag()
		if err != nil {
			return err
		}
		if name == nil {
			break
		}
		start := len(out.Buf) + len(`,"`)
		if err := c.writeName(name); err != nil {
			return err
		}
		out.ByteStr(value)
		c.tags[xxh3.Hash(name)] = [2]int{start, len(out.Buf)}
	}
	for {
		name, value, err := in.NextField()
		if err != nil {
			return err
		}
		if name == nil {
			break
		}
		c.preserveShadowedTag(name)
		if err := c.writeName(name); err != nil {
			return err
		}
		writeValue(out, value)
	}
	timestamp, err := in.Time(c.precision, time.Time{})
	if err != nil {
		return err
	}
	if timestamp.IsZero() {
		timestamp = time.Now()
	}
	c.writeID(timestamp)
	out.Comma()
	out.FieldStart(c.timeField)
	out.Buf = append(schema.FromTime(timestamp).Append(append(out.Buf, '"')), '"', '}')
	return nil
}

// preserveShadowedTag copies the tag named fieldName, if any, to sent_NAME, since the later member wins.
func (c *pointConverter) preserveShadowedTag(fieldName []byte) {
	hash := xxh3.Hash(fieldName)
	if bounds, exists := c.tags[hash]; exists {
		c.output.RawStr(`,"sent_`)
		c.output.Raw(c.output.Buf[bounds[0]:bounds[1]])
		delete(c.tags, hash)
	}
}

// writeID keeps equal readings within one millisecond from being deduplicated. The id hashes the
// members as well as the nanoseconds, because events with one time and id replace each other.
func (c *pointConverter) writeID(timestamp time.Time) {
	nanoseconds := timestamp.Nanosecond() % int(time.Millisecond)
	if nanoseconds == 0 || c.hasID {
		return
	}
	out := &c.output
	hash := xxh3.HashSeed(out.Buf, uint64(nanoseconds))
	out.Comma()
	out.FieldStart(c.idField)
	out.Buf = append(strconv.AppendUint(append(out.Buf, '"'), hash, 16), '"')
}

func (c *pointConverter) writeName(name []byte) error {
	if string(name) == c.timeField || string(name) == measurementField {
		return fmt.Errorf("a tag or field cannot be named %q", name)
	}
	c.hasID = c.hasID || string(name) == c.idField
	c.output.Comma()
	c.output.ByteStr(name)
	c.output.RawStr(":")
	return nil
}

func writeValue(out *jx.Writer, value lineprotocol.Value) {
	switch value.Kind() {
	case lineprotocol.Float:
		if f := value.FloatV(); math.Abs(f) >= 1<<53 { // the exponent shows the decoder that an id may be rounded
			out.Buf = strconv.AppendFloat(out.Buf, f, 'e', -1, 64)
		} else {
			out.Float64(f)
		}
	case lineprotocol.Int:
		out.Int64(value.IntV())
	case lineprotocol.Uint:
		out.UInt64(value.UintV())
	case lineprotocol.Bool:
		out.Bool(value.BoolV())
	default:
		out.ByteStr(value.BytesV())
	}
}
