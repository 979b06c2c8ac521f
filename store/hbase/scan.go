package hbase

import (
	"bytes"
	"context"
	"iter"
	"math"

	"github.com/tsuna/gohbase/pb"

	"spoor/store"
	"spoor/store/hbase/internal/hfile"
)

const (
	pageBytes = 2 << 20
	// Callers often read only the start of a wide row, so its first page is two batches of batchCells cells. With one batch, the server
	// would stop at the end of a short row without detecting that the scan is complete.
	batchCells = 128
	// scanTimeoutFactor extends callTimeout past the heartbeat of a slow scan, which a server sends after 30 seconds by default.
	scanTimeoutFactor = 2
)

// Scan implements store.Store.
func (s *Store) Scan(ctx context.Context, t store.Table, split store.Split, visit func(store.Cell) error) error {
	c, table := s.client, t.String()
	from, to := split.Bounds()
	var b backoff
	for len(to) == 0 || bytes.Compare(from, to) < 0 {
		result := c.scanRegion(ctx, table, &pb.Scan{StartRow: from, StopRow: to, CacheBlocks: new(false)}, visit)
		if result.storeErr == nil {
			if from = result.regionEnd; result.visitErr != nil || len(from) == 0 {
				return result.visitErr
			}
			b = backoff{}
			continue
		}
		if err := result.waitBeforeRetry(ctx, &b); err != nil {
			return err
		}
		if last := result.lastCell; last.Row != nil {
			// The scanner may have stopped within a row.
			if err := c.scanRow(ctx, table, store.Range{Row: last.Row, From: getSuccessor(last.Column)}, visit); err != nil {
				return err
			}
			from = getSuccessor(last.Row)
		}
	}
	return nil
}

// scanRow visits a range a page at a time, and resumes after the last cell seen.
func (c *client) scanRow(ctx context.Context, table string, r store.Range, visit func(store.Cell) error) error {
	var b backoff
	row := bytes.Clone(r.Row)
	for !isEmptyRange(r) {
		// HBase reads equal bounds as that one row, and consults its bloom filters.
		result := c.scanRegion(ctx, table, &pb.Scan{StartRow: row, StopRow: row, Filter: buildColumnFilter(r), BatchSize: new(uint32(batchCells))}, visit)
		if result.storeErr == nil {
			return result.visitErr
		}
		if err := result.waitBeforeRetry(ctx, &b); err != nil {
			return err
		}
		if result.lastCell.Row != nil {
			r.From = getSuccessor(result.lastCell.Column)
		}
	}
	return nil
}

type scanResult struct {
	lastCell  store.Cell // the last cell visited
	regionEnd []byte
	visitErr  error // the error from visit
	storeErr  error // the error from the RPC or region lookup
}

// waitBeforeRetry waits before the next scanner. It resets b if the scanner visited any cell.
func (r scanResult) waitBeforeRetry(ctx context.Context, b *backoff) error {
	if r.lastCell.Row != nil {
		*b = backoff{}
	}
	return b.wait(ctx, r.storeErr)
}

// scanRegion runs one scanner on the region that holds the scan's first row.
func (c *client) scanRegion(ctx context.Context, table string, scan *pb.Scan, visit func(store.Cell) error) (result scanResult) {
	located, err := c.locateRegions(ctx, table)
	if err != nil {
		return scanResult{storeErr: err}
	}
	region := located.findRegion(scan.StartRow)
	result.regionEnd = region.info.EndKey
	wholeRows := !bytes.Equal(scan.StartRow, scan.StopRow) || len(scan.StartRow) == 0
	for cells, err := range c.iteratePages(ctx, endpoint{server: region.server, isBulk: wholeRows}, region, scan) {
		if result.storeErr = err; err != nil {
			c.invalidateRegions(table, err)
			break
		}
		for _, result.lastCell = range cells {
			if result.visitErr = visit(result.lastCell); result.visitErr != nil {
				return result
			}
		}
	}
	return result
}

// iteratePages yields one scanner's cells. It never retries: each request advances the scanner, and NextCallSeq makes the server reject an
// out-of-sequence request.
func (c *client) iteratePages(ctx context.Context, to endpoint, region *regionLocation, scan *pb.Scan) iter.Seq2[[]store.Cell, error] {
	return func(yield func([]store.Cell, error) bool) {
		scan.MaxResultSize = new(uint64(pageBytes))
		request := &pb.ScanRequest{Region: region.buildSpecifier(), Scan: scan}
		var cells []store.Cell
		for sequence := uint64(0); ; sequence++ {
			request.NextCallSeq, request.NumberOfRows = new(sequence), new(uint32(math.MaxInt32))
			if sequence == 0 && scan.BatchSize != nil {
				request.NumberOfRows = new(uint32(2))
			}
			request.ClientHandlesPartials, request.ClientHandlesHeartbeats = new(true), new(true)
			var response pb.ScanResponse
			block, err := c.sendRPC(ctx, to, rpcCall{method: "Scan", request: request, response: &response, timeout: scanTimeoutFactor * c.callTimeout})
			if err == nil {
				if cells, err = hfile.ParseBlock(cells[:0], block); err != nil || response.MoreResultsInRegion == nil {
					err = newMismatchError(to.server)
				}
			}
			if err != nil {
				c.closeScanner(to, request.ScannerId)
				yield(nil, err)
				return
			}
			more := response.GetMoreResultsInRegion() // if more is false, the server has closed the scanner
			if shouldContinue := yield(cells, nil); !more {
				return
			} else if !shouldContinue {
				c.closeScanner(to, response.ScannerId)
				return
			}
			request = &pb.ScanRequest{ScannerId: response.ScannerId}
		}
	}
}

// closeScanner releases a scanner early. If that fails, its lease expires.
func (c *client) closeScanner(to endpoint, id *uint64) {
	if id == nil {
		return
	}
	request := &pb.ScanRequest{ScannerId: id, CloseScanner: new(true), NumberOfRows: new(uint32(0))}
	go func() {
		_, _ = c.sendRPC(context.Background(), to, rpcCall{method: "Scan", request: request, response: newRawMessage(nil)})
	}()
}
