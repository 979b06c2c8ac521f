package parquetwriter

import (
	"encoding/binary"
	"math"
	"math/big"
	"slices"

	"spoor/internal/wire"
)

// Column receives the values of a Field. A Struct's value is one value in each of Children. A List's or a Map's value is PutEmpty, or for
// each entry BeginEntry and one value in each of Children.
type Column struct {
	Children []*Column

	field  Field
	path   []string
	leaves []*Column
	// The definition level of a present value, and the repetition level of the innermost list that is or contains this column.
	definitionLevel, repetitionLevel byte
	nextRepetitionLevel              byte
	keyText                          []byte // scratch buffer of PutKeyed
	dictionary                       *dictionary
	chunk
}

func newColumn(f Field, path []string, definitionLevel, repetitionLevel byte) *Column {
	if !f.Required {
		definitionLevel++
	}
	c := &Column{field: f, path: path, definitionLevel: definitionLevel, repetitionLevel: repetitionLevel}
	if f.Type < Struct {
		c.leaves, c.dictionary = []*Column{c}, new(dictionary)
		c.resetChunk()
	}
	for i, childField := range f.Children {
		var child *Column
		if f.Type == Struct {
			child = newColumn(childField, slices.Concat(path, []string{childField.Name}), definitionLevel, repetitionLevel)
		} else {
			group, names := f.getEntryNames()
			c.repetitionLevel = repetitionLevel + 1
			child = newColumn(childField, slices.Concat(path, []string{group, names[i]}), definitionLevel+1, c.repetitionLevel)
		}
		c.Children, c.leaves = append(c.Children, child), append(c.leaves, child.leaves...)
	}
	return c
}

func (c *Column) putLevels(definitionLevel byte) {
	c.definitionLevels = append(c.definitionLevels, definitionLevel)
	if c.repetitionLevel > 0 {
		c.repetitionLevels, c.nextRepetitionLevel = append(c.repetitionLevels, c.nextRepetitionLevel), 0
	}
}

func (c *Column) putAbsent(definitionLevel byte) {
	for _, leaf := range c.leaves {
		leaf.putLevels(definitionLevel)
	}
}

// PutNull writes a null to a column that is not Required.
func (c *Column) PutNull() { c.putAbsent(c.definitionLevel - 1) }

// PutEmpty writes a List or a Map with no entries.
func (c *Column) PutEmpty() { c.putAbsent(c.definitionLevel) }

// BeginEntry starts the entry at index in a List or a Map.
func (c *Column) BeginEntry(index int) {
	if index > 0 {
		for _, leaf := range c.leaves {
			leaf.nextRepetitionLevel = c.repetitionLevel
		}
	}
}

// PutString copies text.
func (c *Column) PutString(text string) {
	if c.putLevels(c.definitionLevel); !c.usesDictionary {
		c.values = appendPlainString(c.values, text)
		return
	}
	d := c.dictionary
	if text != c.lastText || d.entryCount == 0 { // consecutive rows often have the same value
		index, isKnown := d.byText.Intern(wire.UnsafeBytes(text))
		if c.lastIndex, c.lastText = int32(index), d.byText.Key(index); !isKnown {
			d.addEntry(text)
		}
	}
	c.indexes = append(c.indexes, c.lastIndex)
}

// PutKeyed writes the string that appendText appends, and calls it only if key is not in the dictionary. It must not be mixed with
// PutString in one column.
func (c *Column) PutKeyed(key Key, appendText func([]byte) []byte) {
	if c.putLevels(c.definitionLevel); !c.usesDictionary {
		c.keyText = appendText(c.keyText[:0])
		c.values = appendPlainString(c.values, wire.UnsafeString(c.keyText))
		return
	}
	slot := c.dictionary.findSlot(key)
	if slot.number == 0 {
		c.keyText = appendText(c.keyText[:0])
		c.dictionary.addEntry(wire.UnsafeString(c.keyText))
		*slot = keySlot{key.Low, key.High, c.dictionary.entryCount}
	}
	c.indexes = append(c.indexes, slot.number-1)
}

// ShareDictionary makes c use the dictionary of other, which saves lookups. In each row, both must be given the same set of keys.
func (c *Column) ShareDictionary(other *Column) { c.dictionary = other.dictionary }

// TryRepeatLast writes count copies of the value or null that was written since the last EndRows. It writes nothing and returns false
// for a column that has no fast way to do so.
func (c *Column) TryRepeatLast(count int) bool {
	if c.Children != nil || c.repetitionLevel > 0 {
		return false
	}
	level := c.definitionLevels[len(c.definitionLevels)-1]
	switch {
	case level < c.definitionLevel:
	case c.usesDictionary:
		c.indexes = appendCopies(c.indexes, c.indexes[len(c.indexes)-1], count)
	case c.field.Type == Int64 || c.field.Type == Double:
		last := binary.LittleEndian.Uint64(c.values[len(c.values)-8:])
		for range count {
			c.values = binary.LittleEndian.AppendUint64(c.values, last)
		}
	default:
		return false
	}
	c.definitionLevels = appendCopies(c.definitionLevels, level, count)
	return true
}

func appendCopies[T any](dst []T, value T, count int) []T {
	dst = slices.Grow(dst, count)[:len(dst)+count]
	for i := len(dst) - count; i < len(dst); i++ {
		dst[i] = value
	}
	return dst
}

// PutRepeatedString writes text to count rows.
func (c *Column) PutRepeatedString(text string, count int) {
	for ; count > 0; count-- {
		if c.PutString(text); c.TryRepeatLast(count - 1) {
			return
		}
	}
}

// PutBytes is PutString for UTF-8 bytes.
func (c *Column) PutBytes(text []byte) { c.PutString(wire.UnsafeString(text)) }

func appendPlainString(dst []byte, text string) []byte {
	return append(binary.LittleEndian.AppendUint32(dst, uint32(len(text))), text...)
}

// PutBoolean writes to a Boolean column.
func (c *Column) PutBoolean(b bool) {
	if c.putLevels(c.definitionLevel); c.bitCount%8 == 0 {
		c.values = append(c.values, 0)
	}
	if b {
		c.values[len(c.values)-1] |= 1 << (c.bitCount % 8)
	}
	c.bitCount++
}

// PutInt64 writes to an Int64 or a Timestamp column.
func (c *Column) PutInt64(n int64) {
	c.putLevels(c.definitionLevel)
	c.minInt, c.maxInt = min(c.minInt, n), max(c.maxInt, n)
	if !c.usesDictionary {
		c.values = binary.LittleEndian.AppendUint64(c.values, uint64(n))
		return
	}
	d := c.dictionary
	slot := d.findSlot(Key{Low: uint64(n)})
	if slot.number == 0 {
		d.plainValues, d.entryCount = binary.LittleEndian.AppendUint64(d.plainValues, uint64(n)), d.entryCount+1
		*slot = keySlot{low: uint64(n), number: d.entryCount}
	}
	c.indexes = append(c.indexes, slot.number-1)
}

// PutDouble writes f, which must not be NaN.
func (c *Column) PutDouble(f float64) {
	c.putLevels(c.definitionLevel)
	c.values = binary.LittleEndian.AppendUint64(c.values, math.Float64bits(f))
	c.minDouble, c.maxDouble = min(c.minDouble, f), max(c.maxDouble, f)
}

// PutDecimal writes unscaled / 10^Scale. unscaled must have at most DecimalDigits digits, and is overwritten.
func (c *Column) PutDecimal(unscaled *big.Int) {
	if c.putLevels(c.definitionLevel); unscaled.Sign() < 0 { // two's complement
		unscaled.Add(unscaled, new(big.Int).Lsh(big.NewInt(1), 8*decimalBytes))
	}
	c.values = append(c.values, unscaled.FillBytes(make([]byte, decimalBytes))...)
}
