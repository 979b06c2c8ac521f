package hbase

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tsuna/gohbase/hrpc"
	"github.com/tsuna/gohbase/pb"

	"spoor/store"
)

// fakeConnection passes each call to handle, which may never deliver a result.
type fakeConnection struct {
	hrpc.RegionClient
	handle func(*rpcCall)
}

func (f *fakeConnection) QueueRPC(call hrpc.Call) { f.handle(call.(*rpcCall)) }
func (f *fakeConnection) Close()                  {}

// newFakeClient returns a client whose table "t" and hbase:meta are on the server "rs".
func newFakeClient(handle func(*rpcCall)) *client {
	return &client{
		callTimeout: callTimeout, metaSemaphore: make(chan struct{}, 1), metaServer: "rs",
		connections: map[endpoint]hrpc.RegionClient{{server: "rs"}: &fakeConnection{handle: handle}},
		tables:      map[string]regionList{"t": {{info: new(pb.RegionInfo), server: "rs"}}},
	}
}

func TestCallWithLostResultTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newFakeClient(func(*rpcCall) {})
		if _, err := c.sendRPC(t.Context(), endpoint{server: "rs"}, rpcCall{}); !errors.Is(err, store.ErrUnavailable) || len(c.connections) > 0 {
			t.Errorf("got error %v and %d connections, expected ErrUnavailable and 0", err, len(c.connections))
		}
	})
}

func TestScanTimeoutExceedsHeartbeatInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newFakeClient(func(k *rpcCall) {
			time.Sleep(31 * time.Second)
			k.response.(*pb.ScanResponse).MoreResultsInRegion = new(false)
			k.result <- hrpc.RPCResult{}
		})
		if result := c.scanRegion(t.Context(), "t", &pb.Scan{StartRow: []byte("r"), StopRow: []byte("r")}, nil); result.storeErr != nil {
			t.Error(result.storeErr)
		}
	})
}

func TestExceptionClassDeterminesRetryAndRegionLookup(t *testing.T) {
	for class, expected := range map[string]struct{ isRetried, readsMeta bool }{
		"RegionTooBusyException": {true, false}, "CallQueueTooBigException": {true, false}, "CallDroppedException": {true, false},
		"quotas.RpcThrottlingException": {true, false}, "NotServingRegionException": {true, true},
		"exceptions.FailedSanityCheckException": {}, "quotas.QuotaExceededException": {}, "quotas.SpaceLimitingException": {},
	} {
		synctest.Test(t, func(t *testing.T) {
			callCount, readsMeta := 0, false
			c := newFakeClient(func(k *rpcCall) {
				callCount++
				exceptionClass := class
				if readsMeta = string(k.request.(*pb.ScanRequest).Region.Value) == "hbase:meta,,1"; readsMeta {
					exceptionClass = "AccessDeniedException" // ends the retries, which would next query ZooKeeper
				}
				k.result <- hrpc.RPCResult{Error: errors.New("org.apache.hadoop.hbase." + exceptionClass + ": details")}
			})
			err := c.scanRow(t.Context(), "t", store.Range{Row: []byte("r")}, nil)
			if err == nil || (callCount > 1) != expected.isRetried || readsMeta != expected.readsMeta {
				t.Errorf("%s: got %d calls, readsMeta %t and error %v, expected %+v", class, callCount, readsMeta, err, expected)
			}
		})
	}
}
