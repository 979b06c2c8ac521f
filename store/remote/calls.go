package remote

import (
	"bytes"
	"context"

	"spoor/internal/wire"
	"spoor/store"
)

func rejectResponseBody(*wire.Reader) error { return errMalformedFrame }

// Apply implements store.Store.
func (cl *Client) Apply(ctx context.Context, b *store.Batch) error {
	if err := b.Validate(); err != nil { // an empty value would be decoded as a delete
		return err
	}
	return cl.sendWrite(ctx, requestApply, func(l *frameConn) {
		l.putFlag(bool(b.Durability))
		for _, stage := range b.Stages() {
			l.putUint(len(stage))
			for i := range stage {
				l.putUint(int(stage[i].Table))
				l.putBytes(stage[i].Row, stage[i].Column, stage[i].Value)
			}
		}
	}, rejectResponseBody)
}

// Load implements store.Store.
func (cl *Client) Load(ctx context.Context, t store.Table, cells []store.Cell) error {
	return cl.sendWrite(ctx, requestLoad, func(l *frameConn) {
		l.putUint(int(t))
		l.putUint(len(cells))
		for _, c := range cells {
			l.putBytes(c.Row, c.Column, c.Value)
		}
	}, rejectResponseBody)
}

// Swap implements store.Store.
func (cl *Client) Swap(ctx context.Context, t store.Table, swaps []store.Swap, d store.Durability) error {
	var current [][]byte
	err := cl.sendWrite(ctx, requestSwap, func(l *frameConn) {
		l.putUint(int(t))
		l.putFlag(bool(d))
		l.putUint(len(swaps))
		for _, s := range swaps {
			l.putBytes(s.Row, s.Column, s.Old, s.New)
		}
	}, func(r *wire.Reader) error {
		current = append(current, bytes.Clone(readField(r)))
		return nil
	})
	if err != nil {
		return err
	}
	if len(current) != len(swaps) {
		return errMalformedFrame
	}
	for i := range swaps {
		swaps[i].Current = current[i]
	}
	return nil
}

// Read implements store.Store.
func (cl *Client) Read(ctx context.Context, t store.Table, ranges []store.Range, visit func(i int, column, value []byte) error) error {
	l, err := cl.acquireConn(ctx)
	if err != nil {
		return err
	}
	l.putUint(int(t))
	l.putUint(len(ranges))
	for _, r := range ranges {
		l.putBytes(r.Row, r.From, r.To)
	}
	return cl.roundTrip(ctx, l, requestRead, func(r *wire.Reader) error {
		i, column, value := r.ReadUint(), r.ReadBytes(), r.ReadBytes()
		if r.IsCorrupt() || i >= uint64(len(ranges)) {
			return errMalformedFrame
		}
		return visit(int(i), column, value)
	})
}

// Scan implements store.Store.
func (cl *Client) Scan(ctx context.Context, t store.Table, split store.Split, visit func(store.Cell) error) error {
	l, err := cl.acquireConn(ctx)
	if err != nil {
		return err
	}
	l.putUint(int(t))
	l.putUint(split.Index)
	l.putUint(split.Count)
	return cl.roundTrip(ctx, l, requestScan, func(r *wire.Reader) error {
		if c := readCell(r); !r.IsCorrupt() {
			return visit(c)
		}
		return errMalformedFrame
	})
}

// Reclaim implements store.Store.
func (cl *Client) Reclaim(ctx context.Context, force bool) error {
	l, err := cl.acquireConn(ctx)
	if err != nil {
		return err
	}
	l.putFlag(force)
	return cl.roundTrip(ctx, l, requestReclaim, rejectResponseBody)
}
