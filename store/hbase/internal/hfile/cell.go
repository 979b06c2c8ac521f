// Package hfile implements HBase's binary formats: the cell, which files and RPCs share, and the HFile.
package hfile

import (
	"encoding/binary"
	"errors"

	"spoor/store"
)

// Family is the one column family of every table.
const Family = "d"

const (
	typePut          = 4
	typeDeleteColumn = 12

	// A key has a row length, a family length, a timestamp and a type.
	keyOverheadBytes = 2 + 1 + 8 + 1
)

func getKeySize(c store.Cell) int { return keyOverheadBytes + len(Family) + len(c.Row) + len(c.Column) }

// GetEncodedSize returns the number of bytes that AppendToBlock appends for c.
func GetEncodedSize(c store.Cell) int { return 12 + getKeySize(c) + len(c.Value) }

func appendKey(dst []byte, c store.Cell, timestamp int64) []byte {
	dst = binary.BigEndian.AppendUint16(dst, uint16(len(c.Row)))
	dst = append(dst, c.Row...)
	dst = append(append(dst, byte(len(Family))), Family...)
	dst = append(dst, c.Column...)
	dst = binary.BigEndian.AppendUint64(dst, uint64(timestamp))
	if c.Value == nil {
		return append(dst, typeDeleteColumn)
	}
	return append(dst, typePut)
}

func appendCell(dst []byte, c store.Cell, timestamp int64) []byte {
	dst = binary.BigEndian.AppendUint32(dst, uint32(getKeySize(c)))
	dst = binary.BigEndian.AppendUint32(dst, uint32(len(c.Value)))
	return append(appendKey(dst, c, timestamp), c.Value...)
}

// AppendToBlock adds a cell to the cell block of a call. A nil Value deletes
// the column's versions up to the timestamp.
func AppendToBlock(block []byte, c store.Cell, timestamp int64) []byte {
	return appendCell(binary.BigEndian.AppendUint32(block, uint32(GetEncodedSize(c)-4)), c, timestamp)
}

var errMalformedBlock = errors.New("malformed cell block")

// ParseBlock appends the cells of a reply's cell block. They alias the block.
func ParseBlock(cells []store.Cell, block []byte) ([]store.Cell, error) {
	for len(block) > 0 {
		if len(block) < 12+keyOverheadBytes {
			return nil, errMalformedBlock
		}
		size := 4 + int64(binary.BigEndian.Uint32(block))
		keyEnd := 12 + int64(binary.BigEndian.Uint32(block[4:]))
		valueEnd := keyEnd + int64(binary.BigEndian.Uint32(block[8:]))
		rowEnd := 14 + int64(binary.BigEndian.Uint16(block[12:]))
		if size > int64(len(block)) || valueEnd > size || rowEnd >= keyEnd {
			return nil, errMalformedBlock
		}
		columnStart, columnEnd := rowEnd+1+int64(block[rowEnd]), keyEnd-9
		if columnStart > columnEnd {
			return nil, errMalformedBlock
		}
		cells = append(cells, store.Cell{
			Row:    block[14:rowEnd:rowEnd],
			Column: block[columnStart:columnEnd:columnEnd],
			Value:  block[keyEnd:valueEnd:valueEnd],
		})
		block = block[size:]
	}
	return cells, nil
}
