package hbase

import (
	"bytes"
	"context"

	"github.com/tsuna/gohbase/pb"

	"spoor/store"
	"spoor/store/hbase/internal/hfile"
)

// A Get can be limited only in cells, not in bytes. So ranges are read in chunks, each with a cell budget derived from the previous chunk's
// mean cell size, and a range that reaches its per-range limit continues as a scan, which has a byte limit.
const (
	firstChunkCells              = 2048
	minChunkCells, maxChunkCells = 64, 16384
	targetChunkBytes             = 16 << 20
	minRangeCells, maxRangeCells = 16, 128
	maxGetsPerRPC                = 1024 // the maximum number of Get operations in one RPC
)

// Read implements store.Store.
func (s *Store) Read(ctx context.Context, t store.Table, ranges []store.Range, visit func(i int, column, value []byte) error) error {
	if len(ranges) == 1 && !ranges[0].IsColumn() {
		return s.client.scanRow(ctx, t.String(), ranges[0], func(c store.Cell) error { return visit(0, c.Column, c.Value) })
	}
	cellBudget := firstChunkCells
	for done := 0; done < len(ranges); {
		chunk, rangeLimit := takeChunk(ranges[done:], cellBudget)
		found, err := s.client.getRanges(ctx, t.String(), chunk, rangeLimit)
		if err != nil {
			return err
		}
		cells, size := 0, 0
		for i, r := range chunk {
			visitCell := func(c store.Cell) error {
				cells, size = cells+1, size+hfile.GetEncodedSize(c)
				return visit(done+i, c.Column, c.Value)
			}
			for _, c := range found[i] {
				if err := visitCell(c); err != nil {
					return err
				}
			}
			if len(found[i]) == rangeLimit {
				r.From = getSuccessor(found[i][rangeLimit-1].Column)
				if err := s.client.scanRow(ctx, t.String(), r, visitCell); err != nil {
					return err
				}
			}
		}
		if cells > 0 {
			cellBudget = min(max(targetChunkBytes/(size/cells), minChunkCells), maxChunkCells)
		}
		done += len(chunk)
	}
	return nil
}

// takeChunk returns the prefix of ranges that fits in cellBudget, and the cell limit of each multi-column range.
func takeChunk(ranges []store.Range, cellBudget int) (chunk []store.Range, rangeLimit int) {
	rangeLimit = min(max(cellBudget/len(ranges), minRangeCells), maxRangeCells)
	for i, r := range ranges {
		if r.IsColumn() {
			cellBudget--
		} else {
			cellBudget -= rangeLimit
		}
		if cellBudget < 0 {
			return ranges[:i], rangeLimit
		}
	}
	return ranges, rangeLimit
}

// getRanges returns the first limit cells of each range.
func (c *client) getRanges(ctx context.Context, table string, ranges []store.Range, limit int) ([][]store.Cell, error) {
	var rangeIndexes []int
	for i, r := range ranges {
		if !isEmptyRange(r) {
			rangeIndexes = append(rangeIndexes, i)
		}
	}
	found := make([][]store.Cell, len(ranges))
	return found, c.dispatchJob(ctx, job{
		itemCount: len(rangeIndexes), maxItems: maxGetsPerRPC, maxBytes: maxWriteBytes,
		getItem: func(i int) (string, []byte, int) {
			r := &ranges[rangeIndexes[i]]
			return table, r.Row, len(r.Row) + len(r.From) + len(r.To)
		},
		send: func(p *rpcBatch) error {
			var request, get, action fields
			for _, g := range p.groups {
				actions := make(fields, 0, 256+64*len(g.items)).AppendBytes(1, g.region.encodeSpecifier())
				for index, i := range g.items {
					get = appendGet(get[:0], ranges[rangeIndexes[i]], limit)
					action = action[:0].AppendInt(1, index).AppendBytes(3, get)
					actions = actions.AppendBytes(3, action)
				}
				request = request.AppendBytes(1, actions)
			}
			results, block, err := c.sendMulti(ctx, endpoint{server: p.server, isBulk: p.itemCount > 64}, request, nil, len(p.groups))
			if err != nil {
				return err
			}
			cells, err := hfile.ParseBlock(make([]store.Cell, 0, p.itemCount), block)
			if err != nil {
				return newMismatchError(p.server)
			}
			for n, g := range p.groups {
				if len(results[n].ResultOrException) != len(g.items) {
					return newMismatchError(p.server)
				}
				for _, result := range results[n].ResultOrException {
					index, count := int(result.GetIndex()), int(uint32(result.Result.GetAssociatedCellCount()))
					if index >= len(g.items) || count > len(cells) {
						return newMismatchError(p.server)
					}
					found[rangeIndexes[g.items[index]]], cells = cells[:count], cells[count:]
				}
			}
			return nil
		},
	})
}

func appendGet(get fields, r store.Range, limit int) fields {
	get = get.AppendBytes(1, r.Row)
	if r.IsColumn() {
		var column [128]byte
		return get.AppendBytes(2, fields(column[:0]).AppendBytes(1, []byte(hfile.Family)).AppendBytes(2, r.From))
	}
	if filter := buildColumnFilter(r); filter != nil {
		get = get.AppendBytes(4, fields{}.AppendBytes(1, []byte(filter.GetName())).AppendBytes(2, filter.SerializedFilter))
	}
	return get.AppendInt(8, limit)
}

// buildColumnFilter returns nil for a whole row.
func buildColumnFilter(r store.Range) *pb.Filter {
	var bounds fields
	if len(r.From) > 0 {
		bounds = bounds.AppendBytes(1, r.From).AppendInt(2, 1)
	}
	if len(r.To) > 0 {
		bounds = bounds.AppendBytes(3, r.To).AppendInt(4, 0)
	}
	if bounds == nil {
		return nil
	}
	return &pb.Filter{Name: new("org.apache.hadoop.hbase.filter.ColumnRangeFilter"), SerializedFilter: bounds}
}

// isEmptyRange reports whether r cannot contain a cell. HBase would reject some such row keys, and treat an empty one as the whole table.
func isEmptyRange(r store.Range) bool {
	return len(r.Row) == 0 || len(r.Row) > store.MaxKeyBytes || len(r.To) > 0 && bytes.Compare(r.From, r.To) >= 0
}

// getSuccessor returns the least key that is greater than key.
func getSuccessor(key []byte) []byte { return append(key[:len(key):len(key)], 0) }
