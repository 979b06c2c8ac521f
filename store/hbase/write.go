package hbase

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/tsuna/gohbase/pb"

	"spoor/store"
	"spoor/store/hbase/internal/hfile"
)

const (
	maxWriteCells = 4000 // HBase warns of more than 5,000 rows in a call
	maxWriteBytes = 2 << 20
)

// Apply implements store.Store. Every write waits for HBase's WAL, including Deferred ones.
func (s *Store) Apply(ctx context.Context, b *store.Batch) error {
	if err := b.Validate(); err != nil {
		return err
	}
	for _, stage := range b.Stages() {
		now := s.nextTimestamp()
		err := s.client.writeCells(ctx, len(stage), func(i int) (string, store.Cell, int64) {
			return stage[i].Table.String(), stage[i].Cell, now
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// nextTimestamp returns a strictly increasing time in microseconds. It is assigned before a write's first attempt, so a delayed retry
// cannot supersede a newer write. With HBase's default milliseconds, a delete would mask a put that closely follows it, and a tie-breaking
// counter would run ahead of other processes.
func (s *Store) nextTimestamp() int64 {
	for {
		last := s.lastTimestamp.Load()
		if next := max(time.Now().UnixMicro(), last+1); s.lastTimestamp.CompareAndSwap(last, next) {
			return next
		}
	}
}

// writeCells puts cells, and deletes those with a nil Value, in any order.
func (c *client) writeCells(ctx context.Context, count int, getCell func(i int) (table string, cell store.Cell, timestamp int64)) error {
	return c.dispatchJob(ctx, job{
		itemCount: count, maxItems: maxWriteCells, maxBytes: maxWriteBytes,
		getItem: func(i int) (string, []byte, int) {
			table, cell, _ := getCell(i)
			return table, cell.Row, hfile.GetEncodedSize(cell)
		},
		send: func(p *rpcBatch) error {
			var request fields
			buffer := c.blockPool.Get().(*[]byte)
			block := slices.Grow((*buffer)[:0], p.byteCount)
			for _, g := range p.groups {
				actions := make(fields, 0, 256+16*len(g.items)).AppendBytes(1, g.region.encodeSpecifier())
				// Adjacent cells with the same row and type share a mutation, and so a row lock.
				var last store.Cell
				index, run := 0, 0
				for _, i := range g.items {
					_, cell, timestamp := getCell(i)
					if run > 0 && (!bytes.Equal(cell.Row, last.Row) || (cell.Value == nil) != (last.Value == nil)) {
						actions = appendMutation(actions, index, last, run)
						index, run = index+1, 0
					}
					last, run = cell, run+1
					block = hfile.AppendToBlock(block, cell, timestamp)
				}
				request = request.AppendBytes(1, appendMutation(actions, index, last, run))
			}
			_, _, err := c.sendMulti(ctx, endpoint{server: p.server, isBulk: p.byteCount > 64<<10}, request, block, len(p.groups))
			if err == nil { // otherwise the connection may still be sending the block
				*buffer = block
				c.blockPool.Put(buffer)
			}
			return err
		},
	})
}

// appendMutation adds to a RegionAction the put or delete of the cell block's next cells.
func appendMutation(actions fields, index int, template store.Cell, cells int) fields {
	kind := pb.MutationProto_PUT
	if template.Value == nil {
		kind = pb.MutationProto_DELETE
	}
	var mutation, action [32]byte
	return actions.AppendBytes(3, fields(action[:0]).AppendInt(1, index).AppendBytes(2, fields(mutation[:0]).AppendInt(2, int(kind)).AppendInt(8, cells)))
}
