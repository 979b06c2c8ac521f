package schema

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-faster/jx"

	"spoor/internal/wire"
)

// These constants limit the size of one event.
const (
	maxNesting = 32
	MaxFields  = 2000 // the maximum number of fields in one object
)

var (
	errTooDeep       = fmt.Errorf("value is nested more than %d levels deep", maxNesting)
	errTooManyFields = fmt.Errorf("an object has more than %d fields", MaxFields)
	errInvalidValue  = errors.New("missing value or invalid literal, such as NaN or None")
)

// valueReader reads JSON values in canonical form. They alias the input or the text buffer.
type valueReader struct {
	text []byte
}

func (r *valueReader) read(d *jx.Decoder) (Value, error) { return r.readNested(d, 1) }

func (r *valueReader) readNested(d *jx.Decoder, depth int) (Value, error) {
	switch kind := d.Next(); kind {
	case jx.Object, jx.Array:
		if depth > maxNesting {
			return Value{}, errTooDeep
		}
		if kind == jx.Array {
			return r.readArray(d, depth)
		}
		return r.readObject(d, depth)
	default:
		return readScalar(d, kind)
	}
}

func readScalar(d *jx.Decoder, kind jx.Type) (Value, error) {
	switch kind {
	case jx.String:
		text, err := d.StrBytes()
		return Text(wire.UnsafeString(text)), err
	case jx.Number:
		raw, err := d.Raw()
		if err != nil {
			return Value{}, err
		}
		return ParseNumber(wire.UnsafeString(raw)), nil
	case jx.Bool:
		b, err := d.Bool()
		return Boolean(b), err
	case jx.Null:
		return Value{}, d.Null()
	default:
		return Value{}, errInvalidValue
	}
}

func (r *valueReader) readArray(d *jx.Decoder, depth int) (Value, error) {
	var buffer [8]Value
	items := buffer[:0]
	err := d.Arr(func(d *jx.Decoder) error {
		item, err := r.readNested(d, depth+1)
		items = append(items, item)
		return err
	})
	return r.encodeArray(items), err
}

func (r *valueReader) readObject(d *jx.Decoder, depth int) (Value, error) {
	var buffer [8]Field
	members := buffer[:0]
	err := d.ObjBytes(func(d *jx.Decoder, key []byte) error {
		if len(members) == MaxFields {
			return errTooManyFields
		}
		value, err := r.readNested(d, depth+1)
		members = append(members, Field{wire.UnsafeString(key), value})
		return err
	})
	return r.encodeObject(members), err
}

func (r *valueReader) encodeArray(items []Value) Value {
	start := len(r.text)
	r.text = append(r.text, '[')
	for i, item := range items {
		if i > 0 {
			r.text = append(r.text, ',')
		}
		r.text = item.AppendJSON(r.text)
	}
	r.text = append(r.text, ']')
	return Value{Kind: Composite, Text: wire.UnsafeString(r.text[start:])}
}

// encodeObject sorts members by name. The last duplicate key takes precedence, as in most parsers.
func (r *valueReader) encodeObject(members []Field) Value {
	slices.SortStableFunc(members, func(a, b Field) int { return strings.Compare(a.Name, b.Name) })
	start := len(r.text)
	r.text = append(r.text, '{')
	for i, m := range members {
		if i+1 < len(members) && members[i+1].Name == m.Name {
			continue
		}
		if len(r.text) > start+1 {
			r.text = append(r.text, ',')
		}
		r.text = m.Value.AppendJSON(appendName(r.text, m.Name))
	}
	r.text = append(r.text, '}')
	return Value{Kind: Composite, Text: wire.UnsafeString(r.text[start:])}
}

// AsNumber returns v if it is a number, parses a numeric string such as "460" or "00", and otherwise returns kind None.
func (v Value) AsNumber() Value {
	if v.IsNumber() {
		return v
	}
	if v.Kind != String {
		return Value{}
	}
	text := strings.TrimPrefix(strings.TrimSpace(v.Text), "+")
	for len(text) > 1 && text[0] == '0' && text[1] >= '0' && text[1] <= '9' {
		text = text[1:]
	}
	return parseExactNumber(text)
}

// parseExactNumber returns the value of text if all of it is one JSON number.
func parseExactNumber(text string) Value {
	if text == "" || text[0] != '-' && (text[0] < '0' || text[0] > '9') {
		return Value{}
	}
	for i := range len(text) { // jx errors capture a stack trace, which is too slow for every id that starts with a digit
		if c := text[i]; c > '9' && c != 'e' && c != 'E' {
			return Value{}
		}
	}
	if raw, err := jx.DecodeStr(text).Raw(); err != nil || len(raw) != len(text) {
		return Value{}
	}
	return ParseNumber(text)
}

// toBoundedInt returns v as an integer, and whether it is in the range 0 to limit.
func (v Value) toBoundedInt(limit int64) (int64, bool) {
	if v.Kind != Number {
		v = v.AsNumber()
	}
	return v.Int, v.Kind == Number && v.Scale == 0 && v.Int >= 0 && v.Int <= limit
}
