// Package remote lets other processes use an embedded store while one has it open.
//
// The server listens on a loopback port, and writes its address and two secrets to an endpoint file in the store directory, readable only
// by its owner. A client opens each connection with one secret and the server responds with the other, which authenticates both. A
// connection then carries one request at a time: one request frame, then response frames up to a final responseDone or responseError.
package remote

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"syscall"
	"time"

	"spoor/internal/wire"
	"spoor/store"
)

const (
	endpointFileName = "SHARED"
	// protocolVersion changes with the frame format, since client and server may be different builds.
	protocolVersion  = 2
	handshakeTimeout = 5 * time.Second
	// targetFrameBytes is the size at which a read's response frame is sent.
	targetFrameBytes = 64 << 10
	// maxIdleBufferBytes is the largest buffer that an idle connection keeps.
	maxIdleBufferBytes = 32 << 20
)

type endpointFile struct {
	Protocol     int    `json:"protocol"`
	Address      string `json:"address"`
	ClientSecret string `json:"guest_secret"`
	ServerSecret string `json:"host_secret"`
	SessionID    string `json:"opening"`
}

// A frame is its body length (8 bytes), one of these kinds, and the body.
const (
	requestApply byte = iota + 1
	requestRead
	requestSwap
	requestScan
	requestLoad
	requestReclaim

	responsePartial
	responseDone
	responseError
)

// reserveFlag is set in the kind of a call whose context derives from store.WithReserve.
const reserveFlag byte = 0x80

const headerBytes = 9

var errMalformedFrame = errors.New("malformed frame between the store's client and server processes")

// frameConn is a connection with a frame buffer for each direction.
type frameConn struct {
	net.Conn
	reader  *bufio.Reader
	in, out []byte
}

func newFrameConn(conn net.Conn) *frameConn {
	return &frameConn{Conn: conn, reader: bufio.NewReader(conn), out: make([]byte, headerBytes, 1024)}
}

// sendFrame writes the content of out as one frame.
func (c *frameConn) sendFrame(kind byte) error {
	binary.BigEndian.PutUint64(c.out, uint64(len(c.out)-headerBytes))
	c.out[headerBytes-1] = kind
	_, err := c.Write(c.out)
	if c.out = c.out[:headerBytes]; cap(c.out) > maxIdleBufferBytes {
		c.out = make([]byte, headerBytes)
	}
	return err
}

// receiveFrame returns a frame, whose body is valid until the next.
func (c *frameConn) receiveFrame() (kind byte, body []byte, err error) {
	var header [headerBytes]byte
	if _, err := io.ReadFull(c.reader, header[:]); err != nil {
		return 0, nil, err
	}
	size := int(binary.BigEndian.Uint64(header[:]))
	if body = slices.Grow(c.in[:0], size)[:size]; cap(body) <= maxIdleBufferBytes {
		c.in = body
	}
	_, err = io.ReadFull(c.reader, body)
	return header[headerBytes-1], body, err
}

func (c *frameConn) putUint(n int) { c.out = binary.AppendUvarint(c.out, uint64(n)) }

func (c *frameConn) putFlag(set bool) {
	if c.out = append(c.out, 0); set {
		c.out[len(c.out)-1] = 1
	}
}

func (c *frameConn) putBytes(fields ...[]byte) {
	for _, field := range fields {
		c.out = wire.AppendBytes(c.out, field)
	}
}

// readField decodes one field of putBytes. An empty field is nil, which as a cell value means a delete.
func readField(r *wire.Reader) []byte {
	if b := r.ReadBytes(); len(b) > 0 {
		return b
	}
	return nil
}

func readCell(r *wire.Reader) store.Cell {
	return store.Cell{Row: readField(r), Column: readField(r), Value: readField(r)}
}

// listErrorKinds returns the sentinel errors that the protocol preserves. Index 0 represents any other error.
func listErrorKinds() []error {
	return []error{nil, store.ErrUnavailable, store.ErrNoStore, store.ErrCorrupt, syscall.ENOSPC}
}

func (c *frameConn) putError(err error) {
	c.putUint(max(0, slices.IndexFunc(listErrorKinds(), func(kind error) bool { return errors.Is(err, kind) })))
	c.out = append(c.out, err.Error()...)
}

func readError(r *wire.Reader) error {
	kinds := listErrorKinds()
	return serverError{kind: kinds[r.ReadUint()%uint64(len(kinds))], text: string(r.ReadRemaining())}
}

type serverError struct {
	kind error
	text string
}

func (e serverError) Error() string { return e.text }
func (e serverError) Unwrap() error { return e.kind }
