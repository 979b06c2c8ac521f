// Package cql is the code shared by the two back ends on ScyllaDB and Cassandra: URL parsing, a reconnecting session, paged reads and table
// creation.
package cql

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/gocql/gocql"

	"spoor/internal/retry"
)

const (
	maxAttempts = 5
	// The driver can fail permanently, as when all nodes restart at new addresses. It is replaced after failing for this long.
	reconnectAfter = 5 * time.Second
)

var errClosed = errors.New("the connection is closed")

// Session is a connection to one keyspace. It is safe for concurrent use. A transient failure matches store.ErrUnavailable.
type Session struct {
	target *target

	mu                 sync.Mutex
	conn               *connection // the current connection, or nil after Close
	failingSince       time.Time
	isReconnecting     bool
	lastWriteTimestamp int64
}

// Statement is CQL with its arguments.
type Statement struct {
	CQL  string
	Args []any
}

func dial(ctx context.Context, url string) (*Session, error) {
	t, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	return t.dial(ctx, "")
}

func (t *target) dial(ctx context.Context, onlyNode string) (*Session, error) {
	conn, err := t.connect(ctx, onlyNode)
	if err != nil {
		return nil, err
	}
	pinned := *t
	pinned.datacenter = conn.datacenter
	return &Session{target: &pinned, conn: conn}, nil
}

// QualifyTableName prefixes name with the quoted keyspace.
func (s *Session) QualifyTableName(name string) string { return s.target.qualifyTableName(name) }

// Close ends the session and any calls that are using it.
func (s *Session) Close() error {
	s.mu.Lock()
	conn := s.conn
	s.conn = nil
	s.mu.Unlock()
	if conn != nil {
		conn.Close()
	}
	return nil
}

func (s *Session) getConnection() *connection {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.conn
}

// runWithRetry sends an idempotent request, and retries transient failures: an unreachable or overloaded node, or contention on a
// conditional write.
func (s *Session) runWithRetry(ctx context.Context, request func(*gocql.Session) error) (err error) {
	start := time.Now()
	for attempt := range retry.Attempts(ctx, func(attempt int) time.Duration { return rand.N(20 * time.Millisecond << attempt) }) {
		conn := s.getConnection()
		if conn == nil {
			return errClosed
		}
		err = request(conn.Session)
		if ctx.Err() == nil {
			s.recordResult(err)
		}
		if err == nil || !isTransient(err) || attempt+1 == maxAttempts || time.Since(start) >= requestTimeout {
			break
		}
	}
	return s.target.translateError(ctx, err)
}

// recordResult starts a reconnection once no server has responded for reconnectAfter.
func (s *Session) recordResult(err error) {
	_, isServerResponse := errors.AsType[gocql.RequestError](err)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case err == nil || isServerResponse:
		s.failingSince = time.Time{}
	case s.failingSince.IsZero():
		s.failingSince = time.Now()
	case !s.isReconnecting && time.Since(s.failingSince) > reconnectAfter:
		s.isReconnecting = true
		go s.reconnect()
	}
}

func (s *Session) reconnect() {
	conn, err := s.target.connect(context.Background(), "")
	s.mu.Lock()
	s.isReconnecting, s.failingSince = false, time.Time{}
	if err == nil && s.conn != nil {
		s.conn, conn = conn, s.conn
	}
	s.mu.Unlock()
	if conn != nil {
		conn.Close()
	}
}
