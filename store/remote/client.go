package remote

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"spoor/internal/wire"
	"spoor/store"
)

var (
	// ErrNotServed means that the process that has locked the store directory is not serving it, or not yet.
	ErrNotServed = errors.New("no process is serving the store directory")
	// errServerStopped fails every call after the server has stopped. It is not retryable.
	errServerStopped = errors.New("the process that served the store has stopped; run this command again")
)

// Client is a store.Store that forwards calls to a Server in another process.
type Client struct {
	endpoint endpointFile
	lifetime context.Context // a context that is cancelled when the server stops or this client closes
	cancel   context.CancelCauseFunc

	mu        sync.Mutex
	idleConns []*frameConn
	// canceledWrites has a channel per write whose caller's context ended; it is closed when that write completes.
	canceledWrites []<-chan struct{}
}

// Dial connects to the server of the store in dir.
func Dial(ctx context.Context, dir string) (*Client, error) {
	text, err := os.ReadFile(filepath.Join(dir, endpointFileName))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	g := &Client{}
	if json.Unmarshal(text, &g.endpoint) != nil { // the endpoint file is missing or partially written
		return nil, ErrNotServed
	}
	g.lifetime, g.cancel = context.WithCancelCause(context.Background())
	monitorConn, err := g.connect(ctx)
	if err != nil {
		err = ErrNotServed
	} else if g.endpoint.Protocol != protocolVersion {
		err = fmt.Errorf("store directory %s is served by another version of spoor: stop that process, or use the same version", dir)
	}
	if err != nil {
		g.cancel(err)
		return nil, err
	}
	go func() {
		_, _, _ = monitorConn.receiveFrame() // receiveFrame blocks until the connection closes
		g.cancel(errServerStopped)
	}()
	return g, nil
}

// SessionID returns the sessionID that the server passed to Serve.
func (cl *Client) SessionID() string { return cl.endpoint.SessionID }

// Context returns a context that is cancelled with cause errServerStopped when the server stops.
func (cl *Client) Context() context.Context { return cl.lifetime }

// Close cancels all calls.
func (g *Client) Close() error {
	g.cancel(errors.New("the store is closed"))
	return nil
}

func (cl *Client) connect(ctx context.Context) (*frameConn, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", cl.endpoint.Address)
	if err != nil {
		return nil, err
	}
	l := newFrameConn(conn)
	stopTimeout := context.AfterFunc(ctx, func() { _ = l.Close() })
	if _, err := io.WriteString(l, cl.endpoint.ClientSecret); err != nil || !l.verifySecret(cl.endpoint.ServerSecret) || !stopTimeout() {
		return nil, fmt.Errorf("handshake with the process that serves the store failed at address %s", cl.endpoint.Address)
	}
	unregister := context.AfterFunc(cl.lifetime, func() { _ = conn.Close() })
	l.Conn = unregisteringConn{conn, unregister}
	return l, nil
}

// unregisteringConn removes its context.AfterFunc on Close, so that closed connections do not accumulate in Client.lifetime.
type unregisteringConn struct {
	net.Conn
	unregister func() bool
}

func (f unregisteringConn) Close() error {
	f.unregister()
	return f.Conn.Close()
}

func (cl *Client) acquireConn(ctx context.Context) (*frameConn, error) {
	if ctx.Err() != nil || cl.lifetime.Err() != nil {
		return nil, cl.toConnectionError(ctx, nil)
	}
	cl.mu.Lock()
	if last := len(cl.idleConns) - 1; last >= 0 {
		defer cl.mu.Unlock()
		l := cl.idleConns[last]
		cl.idleConns = cl.idleConns[:last]
		return l, nil
	}
	cl.mu.Unlock()
	l, err := cl.connect(ctx)
	if err != nil {
		return nil, cl.toConnectionError(ctx, err)
	}
	return l, nil
}

func (cl *Client) releaseConn(l *frameConn) {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	cl.idleConns = append(cl.idleConns, l)
}

// toConnectionError returns the cause of a connection failure: ctx, server shutdown, or else err.
func (cl *Client) toConnectionError(ctx context.Context, err error) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-cl.lifetime.Done():
		return context.Cause(cl.lifetime)
	case <-time.After(time.Second): // the delay allows Dial's monitorConn to detect a shutdown
		return fmt.Errorf("connecting to the process that serves the store: %w", err)
	}
}

// roundTrip sends the request buffered in l, passes each response frame to read, and releases or closes l.
func (cl *Client) roundTrip(ctx context.Context, l *frameConn, call byte, read func(*wire.Reader) error) error {
	stopCloseOnCancel := context.AfterFunc(ctx, func() { _ = l.Close() })
	response := responsePartial
	defer func() {
		if stopCloseOnCancel() && response != responsePartial {
			cl.releaseConn(l)
		} else {
			_ = l.Close()
		}
	}()
	if store.CanUseReserve(ctx) {
		call |= reserveFlag
	}
	if err := l.sendFrame(call); err != nil {
		return cl.toConnectionError(ctx, err)
	}
	for response == responsePartial {
		kind, body, err := l.receiveFrame()
		if err != nil {
			return cl.toConnectionError(ctx, err)
		}
		r := wire.NewReader(body)
		if response = kind; response == responseError {
			return readError(&r)
		}
		for r.Len() > 0 {
			if err := read(&r); err != nil {
				return err
			}
		}
	}
	return nil
}

// sendWrite sends a mutating request. If ctx ends, the request continues and later writes wait for it, to preserve their order. So read
// must not use the caller's memory.
func (cl *Client) sendWrite(ctx context.Context, call byte, encode func(*frameConn), read func(*wire.Reader) error) error {
	cl.mu.Lock()
	earlier := slices.Clone(cl.canceledWrites)
	cl.mu.Unlock()
	for _, done := range earlier {
		select {
		case <-done:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	l, err := cl.acquireConn(ctx)
	if err != nil {
		return err
	}
	encode(l)
	done := make(chan struct{})
	go func() {
		defer close(done)
		err = cl.roundTrip(context.WithoutCancel(ctx), l, call, read)
	}()
	select {
	case <-done:
		return err
	case <-ctx.Done():
		cl.mu.Lock()
		defer cl.mu.Unlock()
		cl.canceledWrites = append(slices.DeleteFunc(cl.canceledWrites, func(c <-chan struct{}) bool { return slices.Contains(earlier, c) }), done)
		return ctx.Err()
	}
}
