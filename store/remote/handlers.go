package remote

import (
	"context"
	"slices"

	"spoor/internal/wire"
	"spoor/store"
)

// handleRequest runs one request on the store, and leaves the last frame of its response in l.out.
func (s *Server) handleRequest(ctx context.Context, l *frameConn, call byte, body []byte) error {
	if call&reserveFlag != 0 {
		ctx, call = store.WithReserve(ctx), call&^reserveFlag
	}
	r := wire.NewReader(body)
	switch call {
	case requestApply:
		return s.handleApply(ctx, &r)
	case requestReclaim:
		return s.store.Reclaim(ctx, r.Byte() == 1)
	}
	t := store.Table(r.Byte())
	if !slices.Contains(store.ListTables(), t) {
		return errMalformedFrame
	}
	switch call {
	case requestRead:
		return s.handleRead(ctx, l, t, &r)
	case requestScan:
		return s.handleScan(ctx, l, t, &r)
	case requestSwap:
		return s.handleSwap(ctx, l, t, &r)
	case requestLoad:
		return s.handleLoad(ctx, t, &r)
	}
	return errMalformedFrame
}

func (s *Server) handleApply(ctx context.Context, r *wire.Reader) error {
	b := store.Batch{Durability: r.Byte() == 1}
	var isWritten [256]bool
	tables := store.ListTables()
	for r.Len() > 0 {
		for range r.ReadCount() {
			t, c := store.Table(r.Byte()), readCell(r)
			if !slices.Contains(tables, t) {
				return errMalformedFrame
			}
			if isWritten[t] = true; c.Value == nil {
				b.Delete(t, c.Row, c.Column)
			} else {
				b.Put(t, c.Row, c.Column, c.Value)
			}
		}
		b.AddBarrier()
	}
	if r.IsCorrupt() {
		return errMalformedFrame
	}
	err := s.store.Apply(ctx, &b)
	for _, t := range tables {
		if isWritten[t] && err == nil {
			err = s.onWrite(ctx, t)
		}
	}
	return err
}

func (s *Server) handleRead(ctx context.Context, l *frameConn, t store.Table, r *wire.Reader) error {
	ranges := make([]store.Range, r.ReadCount())
	for i := range ranges {
		ranges[i] = store.Range{Row: readField(r), From: readField(r), To: readField(r)}
	}
	if r.IsCorrupt() {
		return errMalformedFrame
	}
	return s.store.Read(ctx, t, ranges, func(i int, column, value []byte) error {
		l.putUint(i)
		l.putBytes(column, value)
		return l.sendIfFull()
	})
}

func (s *Server) handleScan(ctx context.Context, l *frameConn, t store.Table, r *wire.Reader) error {
	split := store.Split{Index: int(r.ReadUint()), Count: int(r.ReadUint())}
	if split.Index < 0 || split.Index >= split.Count {
		return errMalformedFrame
	}
	return s.store.Scan(ctx, t, split, func(c store.Cell) error {
		l.putBytes(c.Row, c.Column, c.Value)
		return l.sendIfFull()
	})
}

func (c *frameConn) sendIfFull() error {
	if len(c.out) < targetFrameBytes {
		return nil
	}
	return c.sendFrame(responsePartial)
}

func (s *Server) handleSwap(ctx context.Context, l *frameConn, t store.Table, r *wire.Reader) error {
	durability := store.Durability(r.Byte() == 1)
	swaps := make([]store.Swap, r.ReadCount())
	for i := range swaps {
		swaps[i] = store.Swap{Row: readField(r), Column: readField(r), Old: readField(r), New: readField(r)}
	}
	if r.IsCorrupt() {
		return errMalformedFrame
	}
	if err := s.store.Swap(ctx, t, swaps, durability); err != nil {
		return err
	}
	for i := range swaps {
		l.putBytes(swaps[i].Current)
	}
	return s.onWrite(ctx, t)
}

func (s *Server) handleLoad(ctx context.Context, t store.Table, r *wire.Reader) error {
	cells := make([]store.Cell, r.ReadCount())
	for i := range cells {
		cells[i] = readCell(r)
	}
	if r.IsCorrupt() {
		return errMalformedFrame
	}
	if err := s.store.Load(ctx, t, cells); err != nil {
		return err
	}
	return s.onWrite(ctx, t)
}
