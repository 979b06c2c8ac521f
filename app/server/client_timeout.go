package server

import (
	"errors"
	"io"
	"net/http"
	"os"
	"time"
)

// minBytesPerTimeout is the minimum that a client must send or receive per Options.ClientTimeout.
const minBytesPerTimeout = 128 << 10

var errSlowClient = errors.New("timed out reading the request body")

// timeoutWriter records the response status, and applies a write deadline to each chunk.
type timeoutWriter struct {
	http.ResponseWriter
	call   *call
	status int
}

// Unwrap returns the underlying writer, for http.ResponseController.
func (w *timeoutWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *timeoutWriter) WriteHeader(status int) {
	if w.status == 0 {
		w.status = status
		w.call.releaseQuerySlot()
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *timeoutWriter) Write(p []byte) (written int, err error) {
	if w.status == 0 { // net/http sends the header implicitly, and detects Content-Type if it is unset
		w.status = http.StatusOK
		w.call.releaseQuerySlot()
	}
	for err == nil && written < len(p) {
		var n int
		w.extendWriteDeadline()
		n, err = w.ResponseWriter.Write(p[written:min(written+minBytesPerTimeout, len(p))])
		written += n
	}
	return written, err
}

func (w *timeoutWriter) extendWriteDeadline() {
	// SetWriteDeadline fails only if there is no connection.
	_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(w.call.api.options.ClientTimeout))
}

// timeoutBody enforces a minimum upload rate. Only time blocked in Read counts.
type timeoutBody struct {
	io.ReadCloser
	control                *http.ResponseController
	timeout, remainingTime time.Duration
	err                    error
}

// applyBodyTimeout is required even if the handler ignores the body, since net/http drains it.
func (c *call) applyBodyTimeout() {
	if c.r.ContentLength == 0 {
		return
	}
	timeout := c.api.options.ClientTimeout
	c.body = timeoutBody{ReadCloser: c.r.Body, control: http.NewResponseController(c.response.ResponseWriter), timeout: timeout, remainingTime: timeout}
	_ = c.body.control.SetReadDeadline(time.Now().Add(timeout)) // SetReadDeadline fails only if there is no connection
	// Copy the request, since net/http inspects the original's Body to decide on connection reuse.
	request := *c.r
	c.r, request.Body = &request, &c.body
}

func (b *timeoutBody) Read(p []byte) (int, error) {
	if b.err != nil { // a new deadline would abort net/http's background read, which detects disconnects
		return 0, b.err
	}
	startTime := time.Now()
	_ = b.control.SetReadDeadline(startTime.Add(b.remainingTime))
	n, err := b.ReadCloser.Read(p)
	b.remainingTime = min(b.remainingTime-time.Since(startTime)+b.timeout/minBytesPerTimeout*time.Duration(n), b.timeout)
	if b.err = err; errors.Is(err, os.ErrDeadlineExceeded) {
		b.err = errSlowClient
	}
	return n, b.err
}
