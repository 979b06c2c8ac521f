package remote

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"spoor/store"
)

// Server serves a store to other processes.
type Server struct {
	store      store.Store
	onWrite    WriteHook
	endpoint   endpointFile
	dir        string
	stop       context.CancelFunc
	goroutines sync.WaitGroup
}

// WriteHook is called for each table that a client's request wrote to, before the response is sent.
type WriteHook func(context.Context, store.Table) error

// Serve serves s, which is open in dir, until Close. Clients receive sessionID, which the caller generates each time it opens dir.
func Serve(dir string, s store.Store, sessionID string, onWrite WriteHook) (*Server, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	h := &Server{store: s, onWrite: onWrite, dir: dir, endpoint: endpointFile{protocolVersion, listener.Addr().String(), rand.Text(), rand.Text(), sessionID}}
	text, err := json.Marshal(h.endpoint)
	if err == nil {
		err = errors.Join(RemoveEndpointFile(dir), os.WriteFile(filepath.Join(dir, endpointFileName), text, 0o600))
	}
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	ctx, stop := context.WithCancel(context.Background())
	h.stop = stop
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	h.goroutines.Go(func() {
		for ctx.Err() == nil {
			if conn, err := listener.Accept(); err == nil {
				h.goroutines.Go(func() { h.serveConn(ctx, newFrameConn(conn)) })
			} else if ctx.Err() == nil {
				time.Sleep(50 * time.Millisecond) // Accept fails temporarily if the process is out of file descriptors
			}
		}
	})
	return h, nil
}

// RemoveEndpointFile removes the endpoint file in dir, if any. Only the owner of dir's lock may call it.
func RemoveEndpointFile(dir string) error {
	if err := os.Remove(filepath.Join(dir, endpointFileName)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Close disconnects the clients and waits for their requests to end. It leaves the store open.
func (s *Server) Close() error {
	err := RemoveEndpointFile(s.dir)
	s.stop()
	s.goroutines.Wait()
	return err
}

func (s *Server) serveConn(ctx context.Context, l *frameConn) {
	defer l.Close() //nolint:errcheck // the client detects any failure
	defer context.AfterFunc(ctx, func() { _ = l.Close() })()
	if l.SetDeadline(time.Now().Add(handshakeTimeout)) != nil || !l.verifySecret(s.endpoint.ClientSecret) {
		return
	}
	if _, err := io.WriteString(l, s.endpoint.ServerSecret); err != nil || l.SetDeadline(time.Time{}) != nil {
		return
	}
	for {
		call, body, err := l.receiveFrame()
		if err != nil {
			return
		}
		response := responseDone
		if err := s.handleRequest(ctx, l, call, body); err != nil {
			response, l.out = responseError, l.out[:headerBytes]
			l.putError(err)
		}
		if ctx.Err() != nil || l.sendFrame(response) != nil {
			return
		}
	}
}

func (c *frameConn) verifySecret(secret string) bool {
	received := make([]byte, len(secret))
	_, err := io.ReadFull(c.reader, received)
	return err == nil && subtle.ConstantTimeCompare(received, []byte(secret)) == 1
}
