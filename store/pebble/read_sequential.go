package pebble

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"

	"spoor/store"
)

// isDenseRead reports whether ranges are point reads whose sorted keys are so close that the table may have few cells between them. A bulk
// job that reads in key order qualifies. A batch of ingest does not, since its keys span all hashes.
func isDenseRead(ranges []store.Range, keys []sortedKey) bool {
	const minKeyCount, minKeysPerHash = 256, 2
	if len(keys) < minKeyCount {
		return false
	}
	getHash := func(k sortedKey) int { return int(binary.BigEndian.Uint16(k.key[1:])) }
	hashCount := getHash(keys[len(keys)-1]) - getHash(keys[0]) + 1
	return len(keys) >= minKeysPerHash*hashCount && !slices.ContainsFunc(ranges, func(r store.Range) bool { return !r.IsColumn() })
}

// readSequentially merges keys with a scan, since a step costs a small fraction of a seek in every level. If the table has too many cells
// between the keys, it stops and returns the keys that it has not read.
func (c *cursor) readSequentially(ctx context.Context, ranges []store.Range, keys []sortedKey, visit func(i int, column, value []byte) error) (remaining []sortedKey, err error) {
	const initialSteps, stepsPerKey = 2048, 24
	c.iter.SetBounds(keys[0].key, append(slices.Clip(keys[len(keys)-1].key), 0))
	isValid, stepBudget := c.iter.First(), initialSteps
	for n, k := range keys {
		if n%64 == 0 && ctx.Err() != nil {
			return nil, ctx.Err()
		}
		for stepBudget += stepsPerKey; isValid && bytes.Compare(c.iter.Key(), k.key) < 0; isValid = c.iter.Next() {
			if stepBudget--; stepBudget < 0 {
				return keys[n:], nil
			}
		}
		if !isValid {
			return nil, translateError(c.iter.Error())
		}
		if !bytes.Equal(c.iter.Key(), k.key) {
			continue
		}
		value, err := c.iter.ValueAndErr()
		if err != nil {
			return nil, translateError(err)
		}
		if err := visit(k.index, slices.Clip(ranges[k.index].From), slices.Clip(value)); err != nil {
			return nil, err
		}
	}
	return nil, nil
}
