package hbase

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"net"
	"slices"
	"time"

	"github.com/tsuna/gohbase/pb"
	"google.golang.org/protobuf/encoding/protowire"

	"spoor/store"
	"spoor/store/hbase/internal/hfile"
)

const (
	// Below minBulkBytes, puts are as fast as a bulk load, and create no small files to compact.
	minBulkBytes = 1 << 20
	maxFileBytes = 1 << 30
	// loadTimeout limits staging one file, and a server's copying of it.
	loadTimeout = 10 * time.Minute
)

var errNotLoaded = errors.New("HBase rejected a staged file; see the region server's log for the cause")

// Load implements store.Store. It bulk-loads HFiles if the region servers can read a staging directory, and otherwise uses puts.
func (s *Store) Load(ctx context.Context, t store.Table, cells []store.Cell) error {
	if err := store.ValidatePuts(cells); err != nil {
		return err
	}
	size := 0
	for _, cell := range cells {
		size += hfile.GetEncodedSize(cell)
	}
	c, table, now := s.client, t.String(), s.nextTimestamp()
	if size >= s.minBulkBytes {
		located, err := c.waitForRegions(ctx, table)
		if err != nil {
			return err
		}
		if c.staging != nil {
			if err = c.loadFiles(ctx, table, cells, now); errors.Is(err, errNotLoaded) {
				return fmt.Errorf("%w: check that every region server can read %s", errNotLoaded, c.staging)
			}
			return err
		}
		if located.isOnLoopback(ctx) {
			// The server may be unable to read os.TempDir, for example from a container.
			if err := c.loadFiles(ctx, table, cells, now); err == nil || errors.Is(err, store.ErrUnavailable) {
				return err
			}
		}
	}
	return c.writeCells(ctx, len(cells), func(i int) (string, store.Cell, int64) { return table, cells[i], now })
}

func (r regionList) isOnLoopback(ctx context.Context) bool {
	checked := map[string]bool{}
	for _, l := range r {
		if checked[l.server] {
			continue
		}
		checked[l.server] = true
		host, _, _ := net.SplitHostPort(l.server)
		addresses, err := net.DefaultResolver.LookupIP(ctx, "ip", host)
		if err != nil || slices.ContainsFunc(addresses, func(ip net.IP) bool { return !ip.IsLoopback() }) {
			return false
		}
	}
	return true
}

func (c *client) loadFiles(ctx context.Context, table string, cells []store.Cell, timestamp int64) error {
	return c.dispatchJob(ctx, job{
		itemCount: len(cells), maxItems: math.MaxInt, maxBytes: maxFileBytes, singleRegion: true,
		getItem: func(i int) (string, []byte, int) { return table, cells[i].Row, hfile.GetEncodedSize(cells[i]) },
		send: func(p *rpcBatch) error {
			g := p.groups[0]
			write := func(w io.Writer) error { return hfile.Write(w, iterateSorted(cells, g.items), timestamp) }
			return c.withStagedFile(ctx, write, func(path string) error { return c.bulkLoadFile(ctx, g, path) })
		},
	})
}

// iterateSorted yields the cells at indexes in HFile order. It sorts by 8-byte row prefixes, which resolve most comparisons without reading
// the cell.
func iterateSorted(cells []store.Cell, indexes []int) iter.Seq[store.Cell] {
	type key struct {
		prefix uint64
		index  int
	}
	keys := make([]key, len(indexes))
	for n, i := range indexes {
		var prefix [8]byte
		copy(prefix[:], cells[i].Row)
		keys[n] = key{binary.BigEndian.Uint64(prefix[:]), i}
	}
	slices.SortFunc(keys, func(a, b key) int {
		if a.prefix != b.prefix {
			return cmp.Compare(a.prefix, b.prefix)
		}
		return hfile.Compare(cells[a.index], cells[b.index])
	})
	return func(yield func(store.Cell) bool) {
		for _, k := range keys {
			if !yield(cells[k.index]) {
				return
			}
		}
	}
}

// bulkLoadFile makes g's region copy and load the staged file at path.
func (c *client) bulkLoadFile(ctx context.Context, g regionGroup, path string) error {
	to, region := endpoint{server: g.region.server, isBulk: true}, g.region.encodeSpecifier()
	prepared := newRawMessage(nil)
	request := fields{}.AppendBytes(1, pb.MustMarshal(c.buildTableName(g.table))).AppendBytes(2, region)
	if _, err := c.sendRPC(ctx, to, rpcCall{method: "PrepareBulkLoad", request: newRawMessage(request), response: prepared}); err != nil {
		return err
	}
	token, _ := protowire.ConsumeBytes(getUnknownFields(prepared).FindField(1))
	defer func() {
		// A failure only leaves a directory in HBase's staging area.
		request := fields{}.AppendBytes(1, token).AppendBytes(2, region)
		_, _ = c.sendRPC(ctx, to, rpcCall{method: "CleanupBulkLoad", request: newRawMessage(request), response: newRawMessage(nil)})
	}()

	const assignSequenceNumber, copyFile = 3, 6
	request = fields{}.AppendBytes(1, region).AppendBytes(2, fields{}.AppendBytes(1, []byte(hfile.Family)).AppendBytes(2, []byte(path))).
		AppendInt(assignSequenceNumber, 1).AppendBytes(5, token).AppendInt(copyFile, 1)
	var response pb.BulkLoadHFileResponse
	if _, err := c.sendRPC(ctx, to, rpcCall{method: "BulkLoadHFile", request: newRawMessage(request), response: &response, timeout: loadTimeout}); err != nil {
		return err
	}
	if response.GetLoaded() {
		return nil
	}
	if c.staging != nil {
		return newUnavailableError("%w", errNotLoaded) // the region may have been closing, so this is retryable
	}
	return errNotLoaded
}
