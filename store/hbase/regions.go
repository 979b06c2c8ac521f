package hbase

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sort"

	"github.com/tsuna/gohbase/pb"
	"google.golang.org/protobuf/proto"

	"spoor/store"
)

type regionLocation struct {
	info   *pb.RegionInfo
	name   []byte
	server string
}

func (l *regionLocation) buildSpecifier() *pb.RegionSpecifier {
	return &pb.RegionSpecifier{Type: pb.RegionSpecifier_REGION_NAME.Enum(), Value: l.name}
}

// encodeSpecifier is buildSpecifier for a manually encoded request.
func (l *regionLocation) encodeSpecifier() fields {
	return make(fields, 0, len(l.name)+8).AppendInt(1, int(pb.RegionSpecifier_REGION_NAME)).AppendBytes(2, l.name)
}

// regionList covers a whole table, in row order.
type regionList []*regionLocation

func (r regionList) findRegion(row []byte) *regionLocation {
	return r[sort.Search(len(r), func(i int) bool { return bytes.Compare(r[i].info.StartKey, row) > 0 })-1]
}

// locateRegions returns a table's regions, which are cached until an RPC to one fails.
func (c *client) locateRegions(ctx context.Context, table string) (regionList, error) {
	if found, _ := c.getCachedRegions(table); found != nil {
		return found, nil
	}
	select {
	case c.metaSemaphore <- struct{}{}:
		defer func() { <-c.metaSemaphore }()
	case <-ctx.Done():
		return nil, toContextError(ctx, "hbase:meta")
	}
	found, meta := c.getCachedRegions(table)
	if found != nil {
		return found, nil
	}
	var err error
	if meta == "" {
		if meta, err = c.lookUpAddress(ctx, metaNode); err != nil {
			return nil, err
		}
	}
	found, err = c.readMeta(ctx, meta, table)

	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil {
		c.metaServer = ""
		return nil, err
	}
	c.metaServer = meta
	if len(found) == 0 {
		return nil, fmt.Errorf("%w: HBase table %s does not exist", store.ErrNoStore, c.qualifyTableName(table))
	}
	if !found.isComplete() {
		return nil, newUnavailableError("regions of %s are in transition", c.qualifyTableName(table))
	}
	c.tables[table] = found
	return found, nil
}

func (c *client) getCachedRegions(table string) (found regionList, metaServer string) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.tables[table], c.metaServer
}

// invalidateRegions drops a table's cached regions, unless cause is context.Canceled or shows that the location was correct.
func (c *client) invalidateRegions(table string, cause error) {
	if errors.Is(cause, context.Canceled) || isOverload(cause) {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.tables, table)
}

func (c config) qualifyTableName(table string) string {
	if c.namespace == "default" {
		return table
	}
	return c.namespace + ":" + table
}

func (c *client) readMeta(ctx context.Context, server, table string) (regionList, error) {
	name := c.qualifyTableName(table)
	scan := &pb.Scan{
		StartRow: []byte(name + ",,"), StopRow: []byte(name + " ,,"),
		Column: []*pb.Column{{Family: []byte("info"), Qualifier: [][]byte{[]byte("regioninfo"), []byte("server")}}},
	}
	var found regionList
	for cells, err := range c.iteratePages(ctx, endpoint{server: server}, &regionLocation{name: []byte("hbase:meta,,1")}, scan) {
		if err != nil {
			return nil, err
		}
		for _, cell := range cells {
			if string(cell.Column) == "server" {
				if n := len(found); n > 0 && bytes.Equal(found[n-1].name, cell.Row) {
					found[n-1].server = string(cell.Value)
				}
				continue
			}
			info := new(pb.RegionInfo)
			if err := proto.Unmarshal(bytes.TrimPrefix(cell.Value, []byte("PBUF")), info); err != nil {
				return nil, fmt.Errorf("%w: a region of %s in hbase:meta", store.ErrCorrupt, name)
			}
			if !info.GetOffline() && !info.GetSplit() {
				found = append(found, &regionLocation{info: info, name: bytes.Clone(cell.Row)})
			}
		}
	}
	return found, nil
}

// isComplete reports whether the regions cover every row exactly once, and each has a server.
func (r regionList) isComplete() bool {
	var end []byte
	for i, l := range r {
		if l.server == "" || !bytes.Equal(l.info.StartKey, end) || i > 0 && len(end) == 0 {
			return false
		}
		end = l.info.EndKey
	}
	return len(end) == 0
}

// waitForRegions returns a table's regions, waiting if they are in transition.
func (c *client) waitForRegions(ctx context.Context, table string) (found regionList, err error) {
	err = retryWithBackoff(ctx, func() error {
		found, err = c.locateRegions(ctx, table)
		return err
	})
	return found, err
}
