package hbase

import (
	"context"
	"errors"
	"sync"

	"github.com/tsuna/gohbase/pb"
	"golang.org/x/sync/errgroup"

	"spoor/store"
)

// maxConcurrentRPCs bounds one operation's calls in flight, and so its memory.
const maxConcurrentRPCs = 8

// job is an idempotent operation on indexed items, each of which belongs to one row.
type job struct {
	itemCount int
	getItem   func(i int) (table string, row []byte, size int)

	// maxItems and maxBytes limit the size of one rpcBatch.
	maxItems, maxBytes int
	singleRegion       bool

	// send makes one attempt. If it fails, the whole batch is retried.
	send func(p *rpcBatch) error
}

// rpcBatch is the items sent to one server in one RPC.
type rpcBatch struct {
	server               string
	groups               []regionGroup
	itemCount, byteCount int
}

type regionGroup struct {
	table  string
	region *regionLocation
	items  []int
}

// dispatchJob batches j's items by server and sends the batches in parallel. Failed items are located again, since their region may have
// split or moved.
func (c *client) dispatchJob(ctx context.Context, j job) error {
	pending := make([]int, j.itemCount)
	for i := range pending {
		pending[i] = i
	}
	return retryWithBackoff(ctx, func() error {
		batches, err := c.buildBatches(ctx, j, pending)
		if err != nil {
			return err
		}
		pending = nil
		var mu sync.Mutex
		var failure error
		send := func(p *rpcBatch) {
			mu.Lock()
			err := failure // after one failure, defer the remaining batches to the next attempt
			mu.Unlock()
			if err == nil {
				if err = j.send(p); err == nil {
					return
				}
			}
			mu.Lock()
			defer mu.Unlock()
			if failure == nil || !errors.Is(err, store.ErrUnavailable) {
				failure = err
			}
			for _, g := range p.groups {
				c.invalidateRegions(g.table, err)
				pending = append(pending, g.items...)
			}
		}
		if len(batches) == 1 {
			send(batches[0])
			return failure
		}
		var calls errgroup.Group
		calls.SetLimit(maxConcurrentRPCs)
		for _, p := range batches {
			calls.Go(func() error { send(p); return nil })
		}
		return errors.Join(calls.Wait(), failure)
	})
}

func (c *client) buildBatches(ctx context.Context, j job, items []int) ([]*rpcBatch, error) {
	type sizedGroup struct {
		regionGroup
		sizes []int
	}
	var (
		groups   []*sizedGroup
		byRegion = map[*regionLocation]*sizedGroup{}
		byTable  = map[string]regionList{}
		table    string
		located  regionList
	)
	for _, i := range items {
		name, row, size := j.getItem(i)
		if name != table {
			if table, located = name, byTable[name]; located == nil {
				var err error
				if located, err = c.locateRegions(ctx, table); err != nil {
					return nil, err
				}
				byTable[table] = located
			}
		}
		region := located.findRegion(row)
		t := byRegion[region]
		if t == nil {
			t = &sizedGroup{table: table, region: region}
			byRegion[region], groups = t, append(groups, t)
		}
		t.items, t.sizes = append(t.items, i), append(t.sizes, size)
	}

	var batches []*rpcBatch
	openBatches := map[string]*rpcBatch{}
	for _, t := range groups {
		server := t.region.server
		for start := 0; start < len(t.items); {
			p := openBatches[server]
			if p == nil || j.singleRegion || p.itemCount >= j.maxItems || p.byteCount >= j.maxBytes {
				p = &rpcBatch{server: server}
				openBatches[server], batches = p, append(batches, p)
			}
			end := start
			for ; end < len(t.items) && p.itemCount < j.maxItems && p.byteCount < j.maxBytes; end++ {
				p.itemCount, p.byteCount = p.itemCount+1, p.byteCount+t.sizes[end]
			}
			p.groups = append(p.groups, regionGroup{t.table, t.region, t.items[start:end]})
			start = end
		}
	}
	return batches, nil
}

// sendMulti sends a MultiRequest of actionCount region actions. HBase reports a failed action inside a successful response; sendMulti
// returns it as an error.
func (c *client) sendMulti(ctx context.Context, to endpoint, request fields, block []byte, actionCount int) ([]*pb.RegionActionResult, []byte, error) {
	var response pb.MultiResponse
	block, err := c.sendRPC(ctx, to, rpcCall{method: "Multi", request: newRawMessage(request), block: block, response: &response})
	if err != nil {
		return nil, nil, err
	}
	if len(response.RegionActionResult) != actionCount {
		return nil, nil, newMismatchError(to.server)
	}
	for _, action := range response.RegionActionResult {
		if action.Exception != nil {
			return nil, nil, parseServerError(to.server, action.Exception.GetName())
		}
		for _, result := range action.ResultOrException {
			if result.Exception != nil {
				return nil, nil, parseServerError(to.server, result.Exception.GetName())
			}
		}
	}
	return response.RegionActionResult, block, nil
}

func newMismatchError(server string) error {
	return newUnavailableError("a response from HBase at %s does not match its request", server)
}
