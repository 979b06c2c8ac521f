package hbase

import (
	"bytes"
	"context"
	"errors"
	"math"

	"github.com/tsuna/gohbase/pb"

	"spoor/store"
	"spoor/store/hbase/internal/hfile"
)

const (
	// A server writes an RPC's swaps to its WAL sequentially, so several small RPCs are faster than one large one.
	maxSwapsPerRPC = 256
	// serverTimestamp selects the server's clock or, if greater, the compared cell's timestamp, so a swap takes effect even if the client's
	// clock lags. A swap also writes a version at the client's time: otherwise a cell's timestamp would never advance, and reads iterate
	// over equal timestamps one by one.
	serverTimestamp = math.MaxInt64
)

var errUnsupportedServer = errors.New("the HBase server ignores conditions in a batch: spoor requires HBase 2.4 or later")

// Swap implements store.Store.
func (s *Store) Swap(ctx context.Context, t store.Table, swaps []store.Swap, _ store.Durability) error {
	if err := store.ValidateSwaps(swaps); err != nil {
		return err
	}
	if err := s.checkConditionSupport(ctx); err != nil {
		return err
	}
	succeeded, err := s.compareAndSet(ctx, t, swaps)
	if err != nil {
		return err
	}
	// A failed condition may be a retry of a swap that already succeeded, so read the current value.
	var failed []*store.Swap
	var cells []store.Range
	for i := range swaps {
		if swap := &swaps[i]; succeeded[i] {
			swap.Current = bytes.Clone(swap.New)
		} else {
			swap.Current = nil
			failed, cells = append(failed, swap), append(cells, store.NewColumnRange(swap.Row, swap.Column))
		}
	}
	return s.Read(ctx, t, cells, func(i int, _, value []byte) error {
		failed[i].Current = bytes.Clone(value)
		return nil
	})
}

// checkConditionSupport rejects an old server, which would apply swaps unconditionally. It probes with a conditional delete on a row key
// too short to be in use.
func (s *Store) checkConditionSupport(ctx context.Context) error {
	if s.supportsConditions.Load() {
		return nil
	}
	_, err := s.compareAndSet(ctx, store.Control, []store.Swap{{Row: []byte{0}, Column: []byte{0}, Old: []byte{0}}})
	if err == nil {
		s.supportsConditions.Store(true)
	}
	return err
}

func (s *Store) compareAndSet(ctx context.Context, t store.Table, swaps []store.Swap) (succeeded []bool, err error) {
	succeeded, now := make([]bool, len(swaps)), s.nextTimestamp()
	return succeeded, s.client.dispatchJob(ctx, job{
		itemCount: len(swaps), maxItems: maxSwapsPerRPC, maxBytes: maxWriteBytes,
		getItem: func(i int) (string, []byte, int) {
			swap := &swaps[i]
			return t.String(), swap.Row, 2*(len(swap.Row)+len(swap.Column)) + len(swap.Old) + len(swap.New)
		},
		send: func(p *rpcBatch) error {
			var request, action, condition fields
			var block []byte
			for _, g := range p.groups {
				region := g.region.encodeSpecifier()
				for _, i := range g.items {
					swap := &swaps[i]
					cell, versions := store.Cell{Row: swap.Row, Column: swap.Column, Value: swap.New}, 1
					block = hfile.AppendToBlock(block, cell, now)
					if len(swap.Old) > 0 {
						block, versions = hfile.AppendToBlock(block, cell, serverTimestamp), 2
					}
					condition = appendCondition(condition[:0], swap)
					action = appendMutation(action[:0].AppendBytes(1, region), 0, cell, versions).AppendBytes(4, condition)
					request = request.AppendBytes(1, action)
				}
			}
			results, _, err := s.client.sendMulti(ctx, endpoint{server: p.server, isBulk: p.itemCount > 16}, request, block, p.itemCount)
			if err != nil {
				return err
			}
			for _, g := range p.groups {
				for _, i := range g.items {
					processed := getUnknownFields(results[0]).FindField(3)
					if processed == nil {
						return errUnsupportedServer
					}
					succeeded[i], results = processed[0] == 1, results[1:]
				}
			}
			return nil
		},
	})
}

// appendCondition encodes "the cell equals Old". HBase treats an empty value as an absent cell.
func appendCondition(f fields, swap *store.Swap) fields {
	var value, comparable, comparator [128]byte
	return f.AppendBytes(1, swap.Row).AppendBytes(2, []byte(hfile.Family)).AppendBytes(3, swap.Column).AppendInt(4, int(pb.CompareType_EQUAL)).
		AppendBytes(5, fields(comparator[:0]).
			AppendBytes(1, []byte("org.apache.hadoop.hbase.filter.BinaryComparator")).
			AppendBytes(2, fields(comparable[:0]).AppendBytes(1, fields(value[:0]).AppendBytes(1, swap.Old))))
}
