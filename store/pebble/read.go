package pebble

import (
	"bytes"
	"cmp"
	"context"
	"fmt"

	"github.com/cockroachdb/pebble/v2"

	"spoor/store"
)

// Read visits the ranges in key order, with one iterator.
func (s *Store) Read(ctx context.Context, t store.Table, ranges []store.Range, visit func(i int, column, value []byte) error) error {
	for _, r := range ranges {
		if len(r.Row) < 3 || len(r.Row) > store.MaxKeyBytes {
			return fmt.Errorf("row key length must be from 3 to %d bytes, got %d", store.MaxKeyBytes, len(r.Row))
		}
	}
	keys := sortKeys(len(ranges), func(i int) (store.Table, []byte, []byte) { return t, ranges[i].Row, ranges[i].From })
	return s.withCursor(ctx, t, func(c *cursor) (err error) {
		if t == store.Dictionary && isDenseRead(ranges, keys) {
			if keys, err = c.readSequentially(ctx, ranges, keys, visit); err != nil {
				return err
			}
		}
		for _, k := range keys {
			r := &ranges[k.index]
			if len(r.To) > 0 && bytes.Compare(r.From, r.To) >= 0 {
				continue
			}
			row := len(k.key) - len(r.From)
			err := c.visitCells(ctx, c.seek(k.key, row, r.To), func(key, value []byte) error { return visit(k.index, key[row:], value) })
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// Scan visits a snapshot of the split.
func (s *Store) Scan(ctx context.Context, t store.Table, split store.Split, visit func(store.Cell) error) error {
	first, last := getTableBounds(t)
	from, to := split.Bounds()
	if len(to) > 0 {
		last = append(last[:1], to...)
	}
	return s.withCursor(ctx, t, func(c *cursor) error {
		c.iter.SetBounds(append(append(first, from...), 0), last)
		var row []byte
		return c.visitCells(ctx, c.iter.First(), func(key, value []byte) error {
			start, end := findNameBounds(key)
			row = append(append(row[:0], key[1:nameLengthOffset]...), key[start:end]...)
			return visit(store.Cell{Row: row, Column: key[end:], Value: value})
		})
	})
}

// cursor is an iterator that is reused across rows.
type cursor struct {
	iter       *pebble.Iterator
	upperBound []byte
	stepCount  int
}

func (s *Store) withCursor(ctx context.Context, t store.Table, use func(*cursor) error) (err error) {
	if err := s.beginCall(ctx); err != nil {
		return err
	}
	defer s.activeCalls.Done()
	// The bottom level's bloom filters are large, and only benefit tables whose reads often miss.
	missesAreFrequent := t == store.Dictionary || t == store.Library
	iter, err := s.db.NewIter(&pebble.IterOptions{UseL6Filters: missesAreFrequent})
	if err != nil {
		return translateError(err)
	}
	defer func() { err = cmp.Or(err, translateError(iter.Close())) }()
	return use(&cursor{iter: iter})
}

// seek moves to the first cell at or after key in the row key[:row], before column to. The upper bound stops Pebble from iterating over
// tombstones beyond it.
func (c *cursor) seek(key []byte, row int, to []byte) bool {
	c.upperBound = append(append(c.upperBound[:0], key[:row]...), to...)
	if len(to) == 0 {
		for c.upperBound[len(c.upperBound)-1] == 0xff {
			c.upperBound = c.upperBound[:len(c.upperBound)-1]
		}
		c.upperBound[len(c.upperBound)-1]++
	}
	c.iter.SetBounds(key, c.upperBound)
	return c.iter.SeekPrefixGE(key)
}

// getValue returns one cell's value, which is valid until the cursor moves.
func (c *cursor) getValue(key []byte) (value []byte, err error) {
	c.upperBound = append(append(c.upperBound[:0], key...), 0)
	c.iter.SetBounds(key, c.upperBound)
	if c.iter.SeekPrefixGE(key) {
		value, err = c.iter.ValueAndErr()
	}
	return value, translateError(cmp.Or(err, c.iter.Error()))
}

func (c *cursor) visitCells(ctx context.Context, found bool, visit func(key, value []byte) error) error {
	for ; ; found = c.iter.Next() {
		if c.stepCount++; c.stepCount%64 == 0 && ctx.Err() != nil {
			return ctx.Err()
		}
		if !found {
			return translateError(c.iter.Error())
		}
		value, err := c.iter.ValueAndErr()
		if err != nil {
			return translateError(err)
		}
		// The capacity is capped so that an append in visit cannot write into Pebble's cache.
		key := c.iter.Key()
		if err := visit(key[:len(key):len(key)], value[:len(value):len(value)]); err != nil {
			return err
		}
	}
}
