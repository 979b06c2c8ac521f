package storetest

import (
	"context"
	"errors"
	"math/rand/v2"

	"spoor/store"
)

// FaultInjector is a store that calls Hook before each Apply stage, Swap and Load. Reads are not intercepted.
type FaultInjector struct {
	store.Store
	// Hook runs on the writer's goroutine with no lock held, so it may block or use the store. If it returns an error, the call fails with
	// it and writes nothing, unless the error is from FailAfterPartialWrite or FailAfterWrite.
	Hook func(Write) error
}

// Write describes a pending write.
type Write struct {
	Method    string // the store method: "Apply", "Swap" or "Load"
	Stage     int    // the 0-based stage index of an Apply
	Mutations []store.Mutation
}

// FailAfterPartialWrite wraps a hook's err so that it is returned after a random subset of the write is applied.
func FailAfterPartialWrite(err error, seed uint64) error {
	random := rand.New(rand.NewPCG(seed, 0))
	fraction := random.Float64()
	return &postWriteError{err, func() bool { return random.Float64() < fraction }}
}

// FailAfterWrite wraps a hook's err so that it is returned after the whole write is applied, as with a lost response.
func FailAfterWrite(err error) error { return &postWriteError{err, func() bool { return true }} }

type postWriteError struct {
	error
	shouldApply func() bool
}

func (e *postWriteError) Unwrap() error { return e.error }

// Apply writes the stages one by one.
func (f *FaultInjector) Apply(ctx context.Context, b *store.Batch) error {
	if err := b.Validate(); err != nil {
		return err
	}
	for i, stage := range b.Stages() {
		err := writeWithFault(f.Hook(Write{"Apply", i, stage}), stage, func(subset []store.Mutation) error {
			return f.Store.Apply(ctx, buildBatch(subset, b.Durability))
		})
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

// Swap passes Hook the cells that would be written if every swap succeeded.
func (f *FaultInjector) Swap(ctx context.Context, t store.Table, swaps []store.Swap, d store.Durability) error {
	var b store.Batch
	for _, s := range swaps {
		b.Put(t, s.Row, s.Column, s.New)
	}
	return writeWithFault(f.Hook(Write{"Swap", 0, b.Mutations()}), swaps, func(subset []store.Swap) error {
		return f.Store.Swap(ctx, t, subset, d)
	})
}

// Load calls Hook once.
func (f *FaultInjector) Load(ctx context.Context, t store.Table, cells []store.Cell) error {
	return writeWithFault(f.Hook(Write{"Load", 0, buildPutBatch(t, cells).Mutations()}), cells, func(subset []store.Cell) error {
		return f.Store.Load(ctx, t, subset)
	})
}

// writeWithFault writes all, a subset or none of items, depending on hookErr.
func writeWithFault[T any](hookErr error, items []T, write func([]T) error) error {
	if hookErr == nil {
		return write(items)
	}
	postWrite, ok := errors.AsType[*postWriteError](hookErr)
	if !ok {
		return hookErr
	}
	var subset []T
	for _, item := range items {
		if postWrite.shouldApply() {
			subset = append(subset, item)
		}
	}
	return errors.Join(hookErr, write(subset))
}

func buildBatch(mutations []store.Mutation, d store.Durability) *store.Batch {
	b := &store.Batch{Durability: d}
	for _, m := range mutations {
		if m.Value == nil {
			b.Delete(m.Table, m.Row, m.Column)
		} else {
			b.Put(m.Table, m.Row, m.Column, m.Value)
		}
	}
	return b
}
