package storetest

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"sync"

	"spoor/store"
)

// NewMemory returns an empty in-memory store, the reference for the conformance suite. It zeroes the slices passed to visit afterwards, so
// that code that retains them fails early. It stays usable after Close, so a test can simulate a restart.
func NewMemory() store.Store {
	m := &memoryStore{tables: map[store.Table]map[string][]columnValue{}}
	for _, t := range store.ListTables() {
		m.tables[t] = map[string][]columnValue{}
	}
	return m
}

type memoryStore struct {
	mu     sync.RWMutex
	tables map[store.Table]map[string][]columnValue
}

type columnValue struct{ column, value []byte }

func findColumn(row []columnValue, column []byte) (int, bool) {
	return slices.BinarySearchFunc(row, column, func(e columnValue, c []byte) int { return bytes.Compare(e.column, c) })
}

func (m *memoryStore) setLocked(t store.Table, c store.Cell) {
	row := m.tables[t][string(c.Row)]
	switch i, found := findColumn(row, c.Column); {
	case found && c.Value == nil:
		row = slices.Delete(row, i, i+1)
	case found:
		row[i].value = bytes.Clone(c.Value)
	case c.Value != nil:
		row = slices.Insert(row, i, columnValue{bytes.Clone(c.Column), bytes.Clone(c.Value)})
	}
	m.tables[t][string(c.Row)] = row
	if len(row) == 0 {
		delete(m.tables[t], string(c.Row))
	}
}

func (m *memoryStore) Apply(ctx context.Context, b *store.Batch) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := b.Validate(); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, mutation := range b.Mutations() {
		m.setLocked(mutation.Table, mutation.Cell)
	}
	return nil
}

func (m *memoryStore) Load(ctx context.Context, t store.Table, cells []store.Cell) error {
	return m.Apply(ctx, buildPutBatch(t, cells))
}

func (m *memoryStore) Swap(ctx context.Context, t store.Table, swaps []store.Swap, _ store.Durability) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := store.ValidateSwaps(swaps); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for i, s := range swaps {
		var current []byte
		row := m.tables[t][string(s.Row)]
		if index, found := findColumn(row, s.Column); found {
			current = row[index].value
		}
		if bytes.Equal(current, s.Old) {
			current = s.New
			m.setLocked(t, store.Cell{Row: s.Row, Column: s.Column, Value: s.New})
		}
		swaps[i].Current = bytes.Clone(current)
	}
	return nil
}

func (m *memoryStore) Read(ctx context.Context, t store.Table, ranges []store.Range, visit func(i int, column, value []byte) error) error {
	// Visit the ranges in reverse, because callers must not rely on their order.
	for i, r := range slices.Backward(ranges) {
		if err := m.visitRange(ctx, t, r, func(c store.Cell) error { return visit(i, c.Column, c.Value) }); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (m *memoryStore) Scan(ctx context.Context, t store.Table, split store.Split, visit func(store.Cell) error) error {
	m.mu.RLock()
	rows := slices.Sorted(maps.Keys(m.tables[t]))
	m.mu.RUnlock()
	from, to := split.Bounds()
	for _, row := range slices.Backward(rows) {
		if row < string(from) || len(to) > 0 && row >= string(to) {
			continue
		}
		if err := m.visitRange(ctx, t, store.Range{Row: []byte(row)}, visit); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (m *memoryStore) visitRange(ctx context.Context, t store.Table, r store.Range, visit func(store.Cell) error) error {
	m.mu.RLock()
	row := m.tables[t][string(r.Row)]
	if len(r.To) > 0 {
		end, _ := findColumn(row, r.To)
		row = row[:end]
	}
	start, _ := findColumn(row, r.From)
	row = slices.Clone(row[start:])
	m.mu.RUnlock()

	var c store.Cell
	for _, e := range row {
		if err := ctx.Err(); err != nil {
			return err
		}
		c = store.Cell{Row: append(c.Row[:0], r.Row...), Column: append(c.Column[:0], e.column...), Value: append(c.Value[:0], e.value...)}
		err := visit(c)
		clear(c.Row)
		clear(c.Column)
		clear(c.Value)
		if err != nil {
			return err
		}
	}
	return nil
}

func (*memoryStore) Reclaim(ctx context.Context, _ bool) error { return ctx.Err() }

func (*memoryStore) Close() error { return nil }

func buildPutBatch(t store.Table, cells []store.Cell) *store.Batch {
	var b store.Batch
	for _, c := range cells {
		b.Put(t, c.Row, c.Column, c.Value)
	}
	return &b
}
