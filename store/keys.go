package store

import (
	"bytes"
	"context"
	"encoding/binary"

	"github.com/zeebo/xxh3"
)

// NewRowKey returns a two-byte hash of name, which distributes rows over regions, followed by name.
func NewRowKey(name string) []byte { return AppendRowKey(make([]byte, 0, 2+len(name)), name) }

// AppendRowKey appends NewRowKey(name) to dst.
func AppendRowKey(dst []byte, name string) []byte {
	return append(binary.BigEndian.AppendUint16(dst, HashRowName(name)), name...)
}

// HashRowName returns the hash prefix of name's row key.
func HashRowName(name string) uint16 { return uint16(xxh3.HashString(name) >> 48) }

// GetRowName is the inverse of NewRowKey.
func GetRowName(row []byte) string { return string(row[2:]) }

// Bounds returns the split's row key range [from, to) on a back end with sorted rows. An empty bound is unbounded.
func (s Split) Bounds() (from, to []byte) {
	getBound := func(i int) []byte {
		if i == 0 || i == s.Count {
			return nil
		}
		return binary.BigEndian.AppendUint16(nil, uint16(i<<16/s.Count))
	}
	return getBound(s.Index), getBound(s.Index + 1)
}

// NewPrefixRange returns the range of a row's columns that start with prefix.
func NewPrefixRange(row, prefix []byte) Range {
	end := len(prefix)
	for end > 0 && prefix[end-1] == 0xff {
		end--
	}
	to := bytes.Clone(prefix[:end])
	if end > 0 {
		to[end-1]++
	}
	return Range{Row: row, From: prefix, To: to}
}

// Get returns a copy of one cell's value, or nil if there is no such cell.
func Get(ctx context.Context, s Store, t Table, row, column []byte) ([]byte, error) {
	var result []byte
	err := s.Read(ctx, t, []Range{NewColumnRange(row, column)}, func(_ int, _, value []byte) error {
		result = bytes.Clone(value)
		return nil
	})
	return result, err
}

// Put durably writes one cell.
func Put(ctx context.Context, s Store, t Table, row, column, value []byte) error {
	var b Batch
	b.Put(t, row, column, value)
	return s.Apply(ctx, &b)
}

// Update sets a cell to transform(old) by compare-and-set, retries on conflict, and returns the resulting value. If transform returns nil,
// the cell is unchanged.
func Update(ctx context.Context, s Store, t Table, row, column []byte, transform func(old []byte) ([]byte, error)) ([]byte, error) {
	old, err := Get(ctx, s, t, row, column)
	if err != nil {
		return nil, err
	}
	for {
		next, err := transform(old)
		if err != nil || next == nil {
			return old, err
		}
		swaps := []Swap{{Row: row, Column: column, Old: old, New: next}}
		if err := s.Swap(ctx, t, swaps, Durable); err != nil {
			return nil, err
		}
		if swaps[0].Succeeded() {
			return next, nil
		}
		old = swaps[0].Current
	}
}
