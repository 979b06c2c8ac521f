package pebble

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"spoor/store"
)

// All tables share one key space:
//
//	table (1) | hash (2) | length of name (1, or 2 from 128 on) | name | column
//
// where a row key is its hash and its name. Rows need no order beyond their
// hash, so a length can delimit them, and nothing has to be escaped.
const (
	nameLengthOffset = 3
	longNameFlag     = 0x80
)

func appendKey(dst []byte, t store.Table, row, column []byte) []byte {
	dst = append(dst, byte(t), row[0], row[1])
	name := row[2:]
	if len(name) >= longNameFlag {
		dst = append(dst, longNameFlag|byte(len(name)>>8))
	}
	return append(append(append(dst, byte(len(name))), name...), column...)
}

// findNameBounds accepts arbitrary bytes, because Pebble also passes the shortened separator keys of its indexes.
func findNameBounds(key []byte) (start, end int) {
	start, length := nameLengthOffset+1, 0
	if len(key) > start {
		length = int(key[nameLengthOffset])
	}
	if length >= longNameFlag {
		start, length = start+1, (length-longNameFlag)<<8|int(key[start])
	}
	return min(start, len(key)), min(start+length, len(key))
}

func findColumnOffset(key []byte) int {
	_, end := findNameBounds(key)
	return end
}

// getTableBounds returns two keys that enclose all cells of t and are not valid cell keys.
func getTableBounds(t store.Table) (first, last []byte) {
	return []byte{byte(t)}, []byte{byte(t), 0xff, 0xff, 0xff}
}

// newComparer orders keys bytewise, and uses the row key as the bloom filter prefix.
func newComparer() *pebble.Comparer {
	c := *pebble.DefaultComparer
	c.Name = "spoor.cells.1"
	c.Split = findColumnOffset
	c.ImmediateSuccessor = nil // only range keys require ImmediateSuccessor
	c.FormatKey = func(key []byte) fmt.Formatter {
		return pebble.DefaultComparer.FormatKey(key[:min(len(key), nameLengthOffset)]) // omit row names, which are personal data
	}
	return &c
}

// sortedKey is the key of the caller's item at index.
type sortedKey struct {
	prefix uint64
	key    []byte
	index  int
}

// sortKeys encodes the keys of n items and sorts them, equal ones by index.
func sortKeys(n int, item func(i int) (t store.Table, row, column []byte)) []sortedKey {
	size := 8 // padding, so that the last key's 8-byte prefix is readable
	for i := range n {
		_, row, column := item(i)
		size += nameLengthOffset + len(row) + len(column)
	}
	keys, arena := make([]sortedKey, n), make([]byte, 0, size)
	for i := range keys {
		t, row, column := item(i)
		key := appendKey(arena[len(arena):], t, row, column)
		arena = arena[:len(arena)+len(key)]
		keys[i] = sortedKey{binary.BigEndian.Uint64(key[:8]), key, i}
	}
	slices.SortFunc(keys, func(a, b sortedKey) int {
		if a.prefix != b.prefix {
			return cmp.Compare(a.prefix, b.prefix)
		}
		return cmp.Or(bytes.Compare(a.key, b.key), a.index-b.index)
	})
	return keys
}
