//go:build browser || cluster

package console_test

import (
	"context"
	"sync/atomic"
	"time"

	"spoor/store"
)

// faultyStore is a store that a test can make unavailable, or whose reads of events it can block.
type faultyStore struct {
	store.Store
	isDown, blocksEvents atomic.Bool
}

func (s *faultyStore) runUnlessDown(operation func() error) error {
	if s.isDown.Load() {
		return store.ErrUnavailable
	}
	return operation()
}

func (s *faultyStore) Read(ctx context.Context, t store.Table, ranges []store.Range, visit func(int, []byte, []byte) error) error {
	for t == store.Events && s.blocksEvents.Load() && ctx.Err() == nil {
		time.Sleep(5 * time.Millisecond)
	}
	return s.runUnlessDown(func() error { return s.Store.Read(ctx, t, ranges, visit) })
}

func (s *faultyStore) Scan(ctx context.Context, t store.Table, split store.Split, visit func(store.Cell) error) error {
	return s.runUnlessDown(func() error { return s.Store.Scan(ctx, t, split, visit) })
}

func (s *faultyStore) Apply(ctx context.Context, b *store.Batch) error {
	return s.runUnlessDown(func() error { return s.Store.Apply(ctx, b) })
}

func (s *faultyStore) Swap(ctx context.Context, t store.Table, swaps []store.Swap, d store.Durability) error {
	return s.runUnlessDown(func() error { return s.Store.Swap(ctx, t, swaps, d) })
}

func (s *faultyStore) Load(ctx context.Context, t store.Table, cells []store.Cell) error {
	return s.runUnlessDown(func() error { return s.Store.Load(ctx, t, cells) })
}
