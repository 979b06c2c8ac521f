package scylla

import (
	"bytes"
	"context"
	"fmt"

	"spoor/store"
	"spoor/store/cql"
)

// One request stays below ScyllaDB's warning at 128 KB, unless one cell is larger.
const (
	maxBatchBytes = 100 << 10
	cellOverhead  = 64
)

// ttlMarginSeconds is added to a deletion marker's TTL. A marker that expires within gc_grace_seconds, even in the last second, counts as a
// tombstone until that period ends.
const ttlMarginSeconds = 5

const setValueClause = " SET value = ? WHERE row_key = ? AND column_key = ?"

// Apply writes the stages one after another. Every write is durable.
func (s *Store) Apply(ctx context.Context, b *store.Batch) error {
	if err := b.Validate(); err != nil {
		return err
	}
	for _, stage := range b.Stages() {
		if err := s.writeMutations(ctx, stage); err != nil {
			return err
		}
	}
	return nil
}

// Load is Apply: CQL has no bulk path.
func (s *Store) Load(ctx context.Context, t store.Table, cells []store.Cell) error {
	var b store.Batch
	for _, c := range cells {
		b.Put(t, c.Row, c.Column, c.Value)
	}
	return s.Apply(ctx, &b)
}

// writeMutations deletes a cell by writing an empty value, which reads skip and which expires after gc_grace_seconds. Cassandra fails a
// read that scans 100,000 tombstones, but pages through these markers, and drops them once they expire.
func (s *Store) writeMutations(ctx context.Context, mutations []store.Mutation) error {
	put, erase := map[store.Table]string{}, map[store.Table]string{}
	for _, t := range store.ListTables() {
		update := "UPDATE " + s.session.QualifyTableName(t.String())
		put[t], erase[t] = update+setValueClause, fmt.Sprint(update, " USING TTL ", getGCGraceSeconds(t)+ttlMarginSeconds, setValueClause)
	}
	batches := batchByPartition(mutations)
	return s.session.Write(ctx, len(batches), func(i int) []cql.Statement {
		statements := make([]cql.Statement, len(batches[i]))
		for j, m := range batches[i] {
			statements[j] = cql.Statement{CQL: put[m.Table], Args: []any{m.Value, m.Row, m.Column}}
			if m.Value == nil {
				statements[j].CQL, statements[j].Args[0] = erase[m.Table], []byte{}
			}
		}
		return statements
	})
}

// batchByPartition divides mutations into batches of one row and of bounded size.
func batchByPartition(mutations []store.Mutation) [][]*store.Mutation {
	type partition struct {
		table store.Table
		row   string
	}
	type openBatch struct{ index, bytes int }
	var batches [][]*store.Mutation
	openBatches := make(map[partition]openBatch, len(mutations))
	for i := range mutations {
		m := &mutations[i]
		key, size := partition{m.Table, string(m.Row)}, len(m.Row)+len(m.Column)+len(m.Value)+cellOverhead
		batch, ok := openBatches[key]
		if !ok || batch.bytes+size > maxBatchBytes {
			batch, batches = openBatch{index: len(batches)}, append(batches, nil)
		}
		batches[batch.index] = append(batches[batch.index], m)
		openBatches[key] = openBatch{batch.index, batch.bytes + size}
	}
	return batches
}

// Swap runs rows concurrently and each row's swaps sequentially, since concurrent conditional writes to one partition conflict and retry.
func (s *Store) Swap(ctx context.Context, t store.Table, swaps []store.Swap, _ store.Durability) error {
	if err := store.ValidateSwaps(swaps); err != nil {
		return err
	}
	rows := groupBy(len(swaps), func(i int) string { return string(swaps[i].Row) })
	update := "UPDATE " + s.session.QualifyTableName(t.String()) + setValueClause + " IF value = ?"
	return s.session.RunConcurrently(ctx, len(rows), func(ctx context.Context, row int) error {
		for _, i := range rows[row] {
			if err := s.compareAndSet(ctx, update, &swaps[i]); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *Store) compareAndSet(ctx context.Context, update string, swap *store.Swap) error {
	expected := [][]byte{swap.Old}
	if len(swap.Old) == 0 {
		expected = [][]byte{nil, {}, nil} // the cell was never written, is deleted, or is deleted and has just expired
	}
	for _, old := range expected {
		applied, found, err := s.session.WriteIf(ctx, cql.Statement{CQL: update, Args: []any{swap.New, swap.Row, swap.Column, old}})
		if err != nil {
			return err
		}
		if applied { // ignore the old row, which ScyllaDB may also return
			swap.Current = bytes.Clone(swap.New)
			return nil
		}
		if swap.Current, _ = found["value"].([]byte); len(swap.Current) > 0 {
			return nil
		}
	}
	swap.Current = nil
	return nil
}

// groupBy groups the indexes 0 to n-1 by key, in order of first appearance.
func groupBy[K comparable](n int, key func(i int) K) [][]int {
	var groups [][]int
	index := map[K]int{}
	for i := range n {
		k := key(i)
		g, ok := index[k]
		if !ok {
			g, groups = len(groups), append(groups, nil)
			index[k] = g
		}
		groups[g] = append(groups[g], i)
	}
	return groups
}
