package gateway

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	"spoor/store"
)

const (
	handshakePrefix = "#spoor" // other line protocol parsers treat this prefix as a comment
	// handshakeTimeout bounds how long a connection may remain unauthenticated.
	handshakeTimeout    = 10 * time.Second
	writeTimeout        = 10 * time.Second
	reauthorizeInterval = time.Second
	// maxSampleBytes is the prefix of an oversize line that is stored in its rejection.
	maxSampleBytes = 1 << 10
)

type connection struct {
	socket     net.Conn
	options    *Options
	batcher    *batcher
	ackTracker *ackTracker
	points     pointConverter

	key          string
	authorizedAt time.Time // the last authorization time; zero if authorization is disabled or pending

	pendingLines lineBuffer // lines that are read, but not yet passed to the batcher
	lineCount    int64      // lines read, excluding the handshake
	flushedCount int64      // the value of lineCount at the last flush

	mu       sync.Mutex
	stopping bool // whether the read deadline is final
}

func newConnection(socket net.Conn, options *Options, batcher *batcher) *connection {
	return &connection{
		socket: socket, options: options, batcher: batcher, ackTracker: newAckTracker(),
		points: pointConverter{timeField: options.TimeField, idField: options.IDField, precision: precisions[options.Precision]},
	}
}

// serve reads until the client closes or ctx is done, then waits until every line is durable or lifetimeCtx is done.
func (c *connection) serve(ctx, lifetimeCtx context.Context) {
	defer func() { _ = c.socket.Close() }()
	defer context.AfterFunc(lifetimeCtx, func() { _ = c.socket.Close() })()
	defer context.AfterFunc(ctx, func() { c.setReadTimeout(shutdownReadTimeout, true) })()
	if c.options.Authorize != nil {
		c.setReadTimeout(min(handshakeTimeout, c.options.IdleTimeout), false)
	} else {
		c.setReadTimeout(c.options.IdleTimeout, false)
	}
	reader := bufio.NewReaderSize(c, c.options.MaxLineBytes+1)
	line, err := reader.ReadSlice('\n')
	if len(line) == 0 || errors.Is(err, os.ErrDeadlineExceeded) && c.options.Authorize != nil {
		return
	}
	hasHandshake, acks, authErr := c.parseHandshake(string(line))
	if authErr != nil {
		_ = c.sendAck(ack{Error: authErr.Error()})
		return
	}
	if hasHandshake {
		c.setReadTimeout(c.options.IdleTimeout, false)
		line, err = reader.ReadSlice('\n')
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		c.readLines(reader, line, err)
	}()
	c.runAckLoop(lifetimeCtx, acks, ended)
	_ = c.socket.Close()
	<-ended
}

// parseHandshake parses and authorizes the first line, which may be "#spoor [ack] [key=KEY]".
func (c *connection) parseHandshake(line string) (hasHandshake, acks bool, err error) {
	words, key := strings.Fields(line), ""
	if len(words) == 3 && strings.HasPrefix(words[2], "HTTP/") || strings.HasPrefix(line, "POST /") {
		// Reject HTTP, or a cross-site request's body would be stored. The prefix check covers URLs longer than MaxLineBytes.
		return false, false, errors.New("this port accepts lines over plain TCP: send HTTP requests to the API port")
	}
	if hasHandshake = len(words) > 0 && words[0] == handshakePrefix; hasHandshake {
		for _, word := range words[1:] {
			if value, ok := strings.CutPrefix(word, "key="); ok {
				key = value
			} else if word == "ack" {
				acks = true
			} else {
				return true, false, errors.New(`invalid handshake: expected "#spoor", then "ack" or "key=KEY" or both`)
			}
		}
	}
	if c.options.Authorize != nil {
		c.key, c.authorizedAt, err = key, time.Now(), c.options.Authorize(key)
	}
	if err != nil && key == "" {
		return hasHandshake, false, errors.New(`an API key is required: the first line must be "#spoor key=KEY"`)
	}
	return hasHandshake, acks, err
}

// readLines handles line and err, the result of the previous read, and then all remaining lines.
func (c *connection) readLines(reader *bufio.Reader, line []byte, err error) {
	defer c.flush()
	for ; err == nil || errors.Is(err, bufio.ErrBufferFull); line, err = reader.ReadSlice('\n') {
		if err == nil {
			c.handleLine(line)
			continue
		}
		start := bytes.Clone(line[:min(len(line), maxSampleBytes)])
		for errors.Is(err, bufio.ErrBufferFull) {
			_, err = reader.ReadSlice('\n')
		}
		c.lineCount++
		c.appendRecord(start, fmt.Sprintf("the line is longer than %d bytes", c.options.MaxLineBytes))
		if err != nil {
			return
		}
	}
	// An unterminated JSON object can be checked for completeness, but "level=12" may be a truncated "level=125".
	if remainder := bytes.TrimSpace(line); len(remainder) > 0 && remainder[0] == '{' && errors.Is(err, io.EOF) && json.Valid(remainder) {
		c.handleLine(remainder)
	} else if len(remainder) > 0 { // the partial line is not counted, so that a client resuming from the durable count resends it
		c.pendingLines.data = append(c.pendingLines.data, remainder...)
		c.pendingLines.entries = append(c.pendingLines.entries, lineEntry{len(remainder), c.lineCount + 1, "the connection ended in the middle of this line"})
	}
}

func (c *connection) handleLine(line []byte) {
	c.lineCount++
	switch line = bytes.TrimSpace(line); {
	case len(line) == 0 || line[0] == '#':
	case line[0] == '{':
		c.appendRecord(line, "")
	default:
		if record, err := c.points.convertLine(line); err != nil {
			c.appendRecord(line, "neither a JSON object nor line protocol: "+err.Error())
		} else {
			c.appendRecord(record, "")
		}
	}
}

func (c *connection) appendRecord(record []byte, parseError string) {
	c.pendingLines.data = append(c.pendingLines.data, record...)
	c.pendingLines.entries = append(c.pendingLines.entries, lineEntry{len(record), c.lineCount, parseError})
}

// Read flushes pending lines before it blocks on the socket.
func (c *connection) Read(p []byte) (int, error) {
	if c.lineCount > c.flushedCount {
		c.flush()
		c.setReadTimeout(c.options.IdleTimeout, false) // the timeout starts after flush, since backpressure is not idle time
	}
	n, err := c.socket.Read(p)
	if authErr := c.reauthorize(); authErr != nil {
		c.ackTracker.setError(authErr.Error())
		return 0, authErr
	}
	return n, err
}

// reauthorize returns an error if the key was revoked after the handshake. It ignores store.ErrUnavailable.
func (c *connection) reauthorize() error {
	if c.authorizedAt.IsZero() || time.Since(c.authorizedAt) < reauthorizeInterval {
		return nil
	}
	err := c.options.Authorize(c.key)
	if c.authorizedAt = time.Now(); errors.Is(err, store.ErrUnavailable) {
		return nil
	}
	return err
}

func (c *connection) flush() {
	c.flushedCount = c.lineCount
	markDurable := c.ackTracker.watermark.AddRange(c.lineCount)
	if len(c.pendingLines.entries) == 0 {
		markDurable()
		trySignal(c.ackTracker.changed)
		return
	}
	c.batcher.addLines(&c.pendingLines, c.ackTracker, markDurable)
	c.pendingLines.reset()
}

// setReadTimeout sets the read deadline to d from now, unless an earlier call was final.
func (c *connection) setReadTimeout(d time.Duration, final bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.stopping {
		c.stopping = final
		_ = c.socket.SetReadDeadline(time.Now().Add(d)) // a closed socket fails its next read
	}
}

// runAckLoop sends acknowledgements if acksRequested, and returns once reading has ended and no line is in flight.
func (c *connection) runAckLoop(lifetimeCtx context.Context, acksRequested bool, reading <-chan struct{}) {
	var sent ack
	for {
		select {
		case <-lifetimeCtx.Done():
			return
		case <-reading:
			reading = nil
		case <-c.ackTracker.changed:
		}
		finished := reading == nil && c.ackTracker.watermark.IsComplete()
		current := c.ackTracker.getAck()
		if acksRequested && current != sent && c.sendAck(current) != nil {
			acksRequested = false
			c.setReadTimeout(0, true)
		}
		if sent = current; finished || current.Error != "" {
			return
		}
	}
}

func (c *connection) sendAck(a ack) error {
	if err := c.socket.SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
		return err
	}
	return json.NewEncoder(c.socket).Encode(a)
}
