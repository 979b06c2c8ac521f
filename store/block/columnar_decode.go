package block

import (
	"encoding/binary"
	"slices"

	"spoor/internal/wire"
	"spoor/schema"
)

// columnarRun is the times and some fields of a ColumnLayout run, decoded into arrays.
type columnarRun struct {
	entity  string
	times   []schema.Time
	columns []decodedColumn
}

// decodedColumn is one field in dictionary encoding. Event i has values[codes[i]-1], or no value if its code is 0. values may repeat.
type decodedColumn struct {
	name   string
	values []schema.Value
	codes  []uint16 // maxRunEvents bounds a code
}

// findColumn returns nil if the field name was not decoded.
func (r *columnarRun) findColumn(name string) *decodedColumn {
	for i := range r.columns {
		if r.columns[i].name == name {
			return &r.columns[i]
		}
	}
	return nil
}

// columnarDecoder decodes a run without building its events. It reuses its memory, so a result is valid until the next call.
type columnarDecoder struct {
	result   columnarRun
	builders []columnBuilder
	// shapes has the projected fields of each of decoder.shapes, and members is their storage.
	shapes  [][]builderMember
	members []builderMember
}

type columnBuilder struct {
	*decodedColumn
	reader *columnReader
	// stringCodes has the code of each of reader.strings.
	stringCodes []uint16
	lastCode    uint16
}

type builderMember struct {
	*columnBuilder
	flagIndex uint // the byte of the field's change flag
	flagMask  byte
}

// decodeColumns decodes the fields names, which must be distinct and have no dots, of r's events before end.
func (cd *columnarDecoder) decodeColumns(d *decoder, r run, end schema.Time, names []string) (*columnarRun, error) {
	d.projection = projection{dimensions: names}
	if err := d.openRun(r); err != nil {
		return nil, err
	}
	cd.result.entity = d.readValue(d.columns[idColumn]).Text
	if !cd.decodeTimes(d.streams[timeStream].ReadRemaining(), r, end) {
		return nil, errCorruptRun
	}
	eventCount := len(cd.result.times)
	cd.result.columns, cd.builders = resize(cd.result.columns, len(names)), resize(cd.builders, len(names))
	for i, name := range names {
		c := &cd.result.columns[i]
		c.name, c.values, c.codes = name, c.values[:0], resize(c.codes, eventCount)
		clear(c.codes)
		cd.builders[i] = columnBuilder{decodedColumn: c, stringCodes: cd.builders[i].stringCodes[:0]}
	}
	if len(names) > 0 {
		cd.decodeFields(d, eventCount)
	}
	if d.isCorrupt() {
		return nil, errCorruptRun
	}
	return &cd.result, nil
}

// resize returns a slice of length n that keeps the elements in the capacity of s.
func resize[T any](s []T, n int) []T {
	s = s[:cap(s)]
	return slices.Grow(s, max(n-len(s), 0))[:n]
}

// decodeTimes reports whether the stream is valid.
func (cd *columnarDecoder) decodeTimes(stream []byte, r run, end schema.Time) bool {
	times, eventTime, gap := resize(cd.result.times, r.count), r.First, schema.Time(0)
	for i := range times {
		code, size := binary.Uvarint(stream)
		if code != 0 {
			gap = schema.Time(code - 1)
		}
		if eventTime += gap; size <= 0 || gap < 0 || eventTime < r.First || eventTime > r.Last {
			return false
		}
		if eventTime >= end {
			times = times[:i]
			break
		}
		times[i], stream = eventTime, stream[size:]
	}
	cd.result.times = times
	return true
}

func (cd *columnarDecoder) decodeFields(d *decoder, eventCount int) {
	input, flagBytes := d.streams[shapeStream], 0
	var members []builderMember
	cd.shapes, cd.members = cd.shapes[:0], cd.members[:0]
	for i := range eventCount {
		if flags := input.Byte(); flags&(hasRevision|hasNewShape) != 0 {
			if flags&hasRevision != 0 {
				input.ReadUint()
			}
			if flags&hasNewShape != 0 {
				members, flagBytes = cd.readShape(d, input), d.shape.flagBytes
			}
		}
		changeFlags := input.ReadN(flagBytes)
		if len(changeFlags) < flagBytes {
			return
		}
		for _, m := range members {
			if changeFlags[m.flagIndex]&m.flagMask != 0 {
				m.lastCode = m.readCode(d)
			}
			m.codes[i] = m.lastCode
		}
	}
}

// readShape returns the projected fields of the next shape in input.
func (cd *columnarDecoder) readShape(d *decoder, input *wire.Reader) []builderMember {
	lookahead := *input
	if d.readShape(input); input.IsCorrupt() {
		return nil
	}
	if index := lookahead.ReadUint(); index > 0 {
		return cd.shapes[index-1]
	}
	start := len(cd.members)
	for _, m := range d.shape.members {
		b := &cd.builders[slices.Index(d.dimensions, m.column.name)]
		if b.reader != nil && b.reader != m.column { // two columns have one name
			input.MarkCorrupt()
			return nil
		}
		b.reader, cd.members = m.column, append(cd.members, builderMember{b, m.index / 8, 1 << (m.index % 8)})
	}
	cd.shapes = append(cd.shapes, cd.members[start:])
	return cd.members[start:]
}

// readCode reads the column's next value, and returns its code.
func (b *columnBuilder) readCode(d *decoder) uint16 {
	lookahead := b.reader.reader
	if code := lookahead.ReadUint(); code&0b11 == dictionaryCode && code>>2 < uint64(len(b.stringCodes)) {
		b.reader.reader = lookahead
		return b.stringCodes[code>>2]
	}
	if len(b.values) == len(b.codes) { // only a shape that repeats a field has more values than events
		b.reader.input.MarkCorrupt()
		return 0
	}
	if b.values = append(b.values, d.readValue(b.reader)); len(b.reader.strings) > len(b.stringCodes) {
		b.stringCodes = append(b.stringCodes, uint16(len(b.values)))
	}
	return uint16(len(b.values))
}
