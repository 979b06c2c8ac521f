package block

import (
	"spoor/internal/numbering"
	"spoor/internal/wire"
	"spoor/schema"
)

// columnState is the reference against which a column's next value is delta-encoded.
type columnState struct {
	name      string
	lastValue schema.Value
	literal   string // the last string that was written as a literal
	digits    int64  // the last number, at scale
	scale     uint8
}

type columnWriter struct {
	columnState
	buffer, raw       stream
	output, rawOutput *stream
	strings           numbering.Interner[string]
}

func (c *columnWriter) reset(name string) {
	c.columnState = columnState{name: name}
	c.buffer, c.raw, c.output, c.rawOutput = c.buffer[:0], c.raw[:0], &c.buffer, &c.raw
	c.strings.Reset()
}

func (c *columnWriter) putSpecialCode(kind uint64) { c.output.writeUint(kind<<3 | specialCode) }

func (c *columnWriter) putValue(v schema.Value) {
	c.lastValue = v
	if v.Kind == schema.String {
		if index, known := c.strings.Intern(v.Text); known {
			c.output.writeUint(uint64(index)<<2 | dictionaryCode)
			return
		}
	}
	c.putLiteral(v)
}

// putID skips the dictionary lookup, since ids rarely repeat.
func (en *Encoder) putID(v schema.Value) { en.columns[idColumn].putLiteral(v) }

func (c *columnWriter) putLiteral(v schema.Value) {
	switch v.Kind {
	case schema.Bool:
		c.putSpecialCode(falseValue + uint64(v.Int))
	case schema.Number:
		c.putNumber(v)
	case schema.BigNumber:
		c.putSpecialCode(bigValue)
		c.output.writeString(v.Text)
	case schema.Composite:
		c.putSpecialCode(compositeValue)
		c.output.writeString(v.Text)
	default:
		c.putString(v.Text)
	}
}

func (c *columnWriter) putNumber(v schema.Value) {
	_, lastFits := schema.Integer(c.digits).Rescaled(0)
	if scaled, fits := v.Rescaled(c.scale); fits && lastFits {
		c.output.writeUint(wire.Zigzag(scaled.Int-c.digits)<<1 | deltaCode)
		c.digits = scaled.Int
		return
	}
	c.putSpecialCode(numberValue)
	c.output.writeByte(byte(v.Scale))
	c.output.writeInt(v.Int)
	c.digits, c.scale = v.Int, uint8(v.Scale)
}

func (c *columnWriter) putString(text string) {
	var scratch [32]byte
	if packed, ok := packUUID(scratch[:0], text); ok {
		c.putSpecialCode(uuidValue)
		c.rawOutput.writeBytes(packed)
		return
	}
	if len(text) >= 12 && len(text) <= 2*len(scratch) && len(text)%2 == 0 {
		if packed, ok := appendDecodedHex(scratch[:0], text); ok {
			c.putSpecialCode(hexValue)
			c.output.writeUint(uint64(len(packed)))
			c.rawOutput.writeBytes(packed)
			return
		}
	}
	shared := 0
	for shared < min(len(text), len(c.literal), maxSharedPrefix) && text[shared] == c.literal[shared] {
		shared++
	}
	c.output.writeUint(uint64(shared)<<3 | literalCode)
	c.output.writeString(text[shared:])
	c.literal = text
}
