package scylla

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"math/bits"

	"spoor/store"
	"spoor/store/cql"
)

// These are the column indexes of every result.
const (
	selectCells                             = "SELECT row_key, column_key, value FROM "
	rowKeyIndex, columnKeyIndex, valueIndex = 0, 1, 2
)

// lookup is the ranges that one statement reads: the same columns of several rows or, if keyIndex is columnKeyIndex, single columns of one
// row.
type lookup struct {
	keyIndex int
	ranges   map[string]int // the index of each range, keyed by row or by column
}

// Read batches up to cql.MaxInKeys ranges per request, and sends requests concurrently.
func (s *Store) Read(ctx context.Context, t store.Table, ranges []store.Range, visit func(i int, column, value []byte) error) error {
	lookups := planLookups(ranges)
	statements := make([]cql.Statement, len(lookups))
	for i, l := range lookups {
		statements[i] = l.buildStatement(s.session.QualifyTableName(t.String()), ranges)
	}
	return s.session.Select(ctx, statements, func(i int, cell cql.Row) error {
		if len(cell[valueIndex]) == 0 { // an empty value marks a deleted cell
			return nil
		}
		return visit(lookups[i].ranges[string(cell[lookups[i].keyIndex])], cell[columnKeyIndex], cell[valueIndex])
	})
}

// planLookups groups each single-column range by row or by column, whichever group is larger.
func planLookups(ranges []store.Range) []lookup {
	countByRow, countByColumn := map[string]int{}, map[string]int{}
	for _, r := range ranges {
		if r.IsColumn() {
			countByRow[string(r.Row)]++
			countByColumn[string(r.From)]++
		}
	}
	type groupKey struct{ row, from, to string }
	var lookups []lookup
	openLookups := map[groupKey]lookup{}
	for i, r := range ranges {
		if len(r.To) > 0 && bytes.Compare(r.From, r.To) >= 0 {
			continue
		}
		group, key, keyIndex := groupKey{from: string(r.From), to: string(r.To)}, string(r.Row), rowKeyIndex
		if r.IsColumn() && countByRow[key] > countByColumn[group.from] {
			group, key, keyIndex = groupKey{row: key}, group.from, columnKeyIndex
		}
		l, ok := openLookups[group]
		if _, isDuplicate := l.ranges[key]; !ok || isDuplicate || len(l.ranges) == cql.MaxInKeys {
			l = lookup{keyIndex, map[string]int{}}
			openLookups[group], lookups = l, append(lookups, l)
		}
		l.ranges[key] = i
	}
	return lookups
}

func (l lookup) buildStatement(table string, ranges []store.Range) cql.Statement {
	var r store.Range // any range of the lookup, for the fields that all share
	keys := make([]string, 0, len(l.ranges))
	for key, i := range l.ranges {
		r, keys = ranges[i], append(keys, key)
	}
	s := cql.Statement{CQL: selectCells + table}
	where := func(clause string, arg any) { s.CQL, s.Args = s.CQL+clause, append(s.Args, arg) }
	if l.keyIndex == rowKeyIndex && len(keys) > 1 {
		where(" WHERE row_key IN ?", keys)
	} else {
		where(" WHERE row_key = ?", r.Row) // a single row key allows token-aware routing to a replica
	}
	switch {
	case l.keyIndex == columnKeyIndex:
		where(" AND column_key IN ?", keys)
	case r.IsColumn():
		where(" AND column_key = ?", r.From)
	default:
		if len(r.From) > 0 {
			where(" AND column_key >= ?", r.From)
		}
		if len(r.To) > 0 {
			where(" AND column_key < ?", r.To)
		}
	}
	return s
}

// Scan divides a table by the servers' own tokens, not by store.Split.Bounds.
func (s *Store) Scan(ctx context.Context, t store.Table, split store.Split, visit func(store.Cell) error) error {
	if split.Index < 0 || split.Index >= split.Count {
		return fmt.Errorf("invalid split: index %d, count %d", split.Index, split.Count)
	}
	scan := cql.Statement{
		CQL:  selectCells + s.session.QualifyTableName(t.String()) + " WHERE token(row_key) > ? AND token(row_key) <= ?",
		Args: []any{getTokenBound(split.Index, split.Count), getTokenBound(split.Index+1, split.Count)},
	}
	return s.session.Select(ctx, []cql.Statement{scan}, func(_ int, cell cql.Row) error {
		if len(cell[valueIndex]) == 0 {
			return nil
		}
		return visit(store.Cell{Row: cell[rowKeyIndex], Column: cell[columnKeyIndex], Value: cell[valueIndex]})
	})
}

// getTokenBound returns the token at fraction i/count of the token ring. No key has the minimum token.
func getTokenBound(i, count int) int64 {
	if i == count {
		return math.MaxInt64
	}
	offset, _ := bits.Div64(uint64(i), 0, uint64(count))
	return int64(offset) + math.MinInt64
}
