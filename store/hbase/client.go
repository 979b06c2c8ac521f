package hbase

import (
	"cmp"
	"context"
	"net/url"
	"os"
	"os/user"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/tsuna/gohbase/hrpc"
	"github.com/tsuna/gohbase/region"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"spoor/store/hbase/internal/hfile"
)

const (
	dialTimeout = 4 * time.Second
	callTimeout = 20 * time.Second
)

type fields = hfile.Fields

// client uses gohbase's connections and messages, but implements routing and retries itself. gohbase's client retries indefinitely, skips
// rows after a lost response, does not detect an unresponsive server, and can exit the process.
type client struct {
	config
	user        string
	callTimeout time.Duration

	metaSemaphore chan struct{} // a semaphore that is held while reading hbase:meta
	blockPool     sync.Pool     // a pool of *[]byte buffers for the cell blocks of writes

	mu          sync.RWMutex
	connections map[endpoint]hrpc.RegionClient // the open connections, or nil after Close
	tables      map[string]regionList
	metaServer  string
}

type endpoint struct {
	server   string
	isMaster bool
	isBulk   bool // whether to use a separate connection, so that small reads do not queue behind bulk calls
}

// connect returns a client after reading the address of hbase:meta from ZooKeeper.
func connect(ctx context.Context, u *url.URL) (*client, error) {
	cfg, err := parseURL(u)
	if err != nil {
		return nil, err
	}
	meta, err := cfg.lookUpAddress(ctx, metaNode)
	if err != nil {
		return nil, err
	}
	// gohbase logs only to the global logger, and only errors that this package also returns.
	logrus.SetLevel(logrus.PanicLevel)
	login := "spoor"
	if current, err := user.Current(); err == nil {
		login = current.Username
	}
	return &client{
		config: cfg, user: cmp.Or(os.Getenv("HADOOP_USER_NAME"), login), callTimeout: callTimeout,
		metaSemaphore: make(chan struct{}, 1), metaServer: meta, blockPool: sync.Pool{New: func() any { return new([]byte) }},
		connections: map[endpoint]hrpc.RegionClient{}, tables: map[string]regionList{},
	}, nil
}

func (c *client) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, conn := range c.connections {
		conn.Close()
	}
	c.connections = nil
}

func (c *client) getConnection(ctx context.Context, to endpoint) (hrpc.RegionClient, error) {
	c.mu.RLock()
	conn, closed := c.connections[to], c.connections == nil
	c.mu.RUnlock()
	if closed {
		return nil, errClosed
	}
	if conn != nil {
		return conn, nil
	}

	service := region.RegionClient
	if to.isMaster {
		service = region.MasterClient
	}
	// Continuous traffic resets gohbase's read timeout, so sendRPC enforces the timeout instead.
	const noReadTimeout = 24 * time.Hour
	conn = region.NewClient(to.server, service, 1, 0, c.user, noReadTimeout, nil)
	dialCtx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if conn.Dial(dialCtx) != nil {
		if ctx.Err() != nil {
			return nil, toContextError(ctx, "HBase at "+to.server)
		}
		return nil, newUnavailableError("cannot reach HBase at %s", to.server)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.connections == nil {
		conn.Close()
		return nil, errClosed
	}
	if existing := c.connections[to]; existing != nil {
		conn.Close()
		return existing, nil
	}
	c.connections[to] = conn
	return conn, nil
}

// closeConnection closes a connection, which fails all of its calls.
func (c *client) closeConnection(to endpoint, conn hrpc.RegionClient) {
	c.mu.Lock()
	if c.connections[to] == conn {
		delete(c.connections, to)
	}
	c.mu.Unlock()
	conn.Close()
}

// sendRPC makes one attempt at k, and returns the response's cell block. On timeout the connection is closed, even if ctx has already
// ended.
func (c *client) sendRPC(ctx context.Context, to endpoint, k rpcCall) ([]byte, error) {
	if ctx.Err() != nil {
		return nil, toContextError(ctx, "HBase at "+to.server)
	}
	conn, err := c.getConnection(ctx, to)
	if err != nil {
		return nil, err
	}
	timeout := cmp.Or(k.timeout, c.callTimeout)
	k.result = make(chan hrpc.RPCResult, 1)
	// gohbase can drop a result while its connection closes, so closing the connection does not always end the call.
	timedOut := make(chan struct{})
	watchdog := time.AfterFunc(timeout, func() {
		c.closeConnection(to, conn)
		close(timedOut)
	})
	go conn.QueueRPC(&k) // QueueRPC blocks if the server has stopped reading

	select {
	case result := <-k.result:
		beforeTimeout := watchdog.Stop()
		if result.Error == nil {
			return k.responseBlock, nil
		}
		if !beforeTimeout {
			break
		}
		if _, broken := result.Error.(region.ServerError); broken { //nolint:errorlint // the error is never wrapped
			c.closeConnection(to, conn)
		}
		return nil, parseServerError(to.server, result.Error.Error())
	case <-timedOut:
	case <-ctx.Done():
		go func() {
			select {
			case <-k.result:
				watchdog.Stop()
			case <-timedOut:
			}
		}()
		return nil, toContextError(ctx, "HBase at "+to.server)
	}
	return nil, newUnavailableError("no response from HBase at %s within %v", to.server, timeout)
}

// rpcCall is a request. It can outlive sendRPC, so it must own all memory that it references.
type rpcCall struct {
	method            string
	request, response proto.Message
	block             []byte
	timeout           time.Duration // the call's timeout; 0 means client.callTimeout

	hrpc.Call     // the embedded interface is nil: a connection uses only the methods below
	result        chan hrpc.RPCResult
	responseBlock []byte
}

func (c *rpcCall) Name() string                    { return c.method }
func (c *rpcCall) ToProto() proto.Message          { return c.request }
func (c *rpcCall) NewResponse() proto.Message      { return c.response }
func (c *rpcCall) ResultChan() chan hrpc.RPCResult { return c.result }
func (c *rpcCall) Context() context.Context        { return context.Background() }
func (c *rpcCall) SetContext(context.Context)      {}
func (c *rpcCall) CellBlocksEnabled() bool         { return len(c.block) > 0 }

func (c *rpcCall) SerializeCellBlocks() (proto.Message, [][]byte, uint32) {
	return c.request, [][]byte{c.block}, uint32(len(c.block))
}

func (c *rpcCall) DeserializeCellBlocks(_ proto.Message, block []byte) (uint32, error) {
	c.responseBlock = block
	return uint32(len(block)), nil
}

// newRawMessage wraps fields for sending or, if they are nil, for receiving.
func newRawMessage(f fields) proto.Message {
	m := new(emptypb.Empty)
	m.ProtoReflect().SetUnknown([]byte(f))
	return m
}

func getUnknownFields(m proto.Message) fields { return fields(m.ProtoReflect().GetUnknown()) }
