package server

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"spoor/internal/table"
	"spoor/query"
)

var errOverloaded = errors.New("the server is overloaded")

// admissionControl bounds concurrent requests, queries and memory, so that overload returns 503 instead of crashing.
type admissionControl struct {
	requestCount atomic.Int64
	maxRequests  int64
	// querySlots is a semaphore, held during query execution but never during client I/O.
	querySlots chan struct{}
	memory     *semaphore.Weighted
	maxBytes   int64
}

func newAdmissionControl(o Options, workers int) *admissionControl {
	maxBytes := int64(o.MaxInFlightMB) << 20
	return &admissionControl{
		maxRequests: int64(o.MaxRequests), querySlots: make(chan struct{}, cmp.Or(o.MaxQueries, 8*workers)),
		memory: semaphore.NewWeighted(maxBytes), maxBytes: maxBytes,
	}
}

// reservation is the resources that one call has acquired from admissionControl.
type reservation struct {
	isCounted, hasQuerySlot bool
	bytes                   int64
}

// admitRequest counts the request. Health probes and metrics scrapes are exempt, so that overload stays observable.
func (c *call) admitRequest() error {
	if c.route.scope == scopePublic || c.route.scope == scopeMonitor {
		return nil
	}
	limits := c.api.admission
	if c.memoryReservation.isCounted = true; limits.requestCount.Add(1) > limits.maxRequests {
		return fmt.Errorf("%w: %d requests are in flight (--max-requests)", errOverloaded, limits.maxRequests)
	}
	return nil
}

// streamBufferBytes is the memory that every body of events reserves.
const streamBufferBytes = 1 << 20

// maxBufferedBytes is the maximum part of one event body that is in memory at once.
const maxBufferedBytes = 4 << 20

// admitBody reserves memory for the request body. It is idempotent.
func (c *call) admitBody() error {
	const acquireTimeout = 2 * time.Second
	size := c.r.ContentLength
	if size == 0 || c.memoryReservation.bytes > 0 || c.route.body == nil {
		return nil
	}
	if size < 0 {
		size = maxBufferedBytes
	}
	switch {
	case c.route.scope == scopeWrite && size > maxEventsBodyBytes:
		return &http.MaxBytesError{Limit: maxEventsBodyBytes}
	case c.route.scope == scopeWrite:
		var err error
		if size, err = c.estimateEventBodyMemory(size); err != nil {
			return err
		}
	case c.route.hasStreamingBody():
		size = min(size, maxEventsBodyBytes)
	default:
		size = min(size, c.route.getBodyLimit())
	}
	limits := c.api.admission
	if size = min(size, limits.maxBytes); !limits.memory.TryAcquire(size) {
		ctx, cancel := context.WithTimeout(c.ctx, acquireTimeout)
		defer cancel()
		if limits.memory.Acquire(ctx, size) != nil {
			return fmt.Errorf("%w: the request body exceeds the available memory (--max-in-flight-mb): cannot reserve %d bytes", errOverloaded, size)
		}
	}
	c.memoryReservation.bytes = size
	return nil
}

// estimateEventBodyMemory returns the peak memory for reading an event body. For a compressed body it ignores size.
func (c *call) estimateEventBodyMemory(size int64) (int64, error) {
	body := bufio.NewReaderSize(c.r.Body, 16)
	c.r.Body = io.NopCloser(body)
	start, err := body.Peek(4)
	if errors.Is(err, errSlowClient) { // the handler reports other read errors
		return 0, err
	}
	compressed, window := table.DetectCompression(start)
	if compressed {
		size = maxBufferedBytes
	}
	// A record can be as small as 2 bytes. Per-record overhead is reserved for one chunk, and for the rejects in the response.
	const recordOverheadBytes, maxRecordCount = 128, 16 << 10
	return streamBufferBytes + window + min(size, maxBufferedBytes) + min(size/2, maxRecordCount)*recordOverheadBytes, nil
}

// reserveExpansion reserves the memory that a body expands to. It does not wait, because
// requests that each hold part of the budget would be waiting for each other.
func (c *call) reserveExpansion(size int64) error {
	if size > streamBufferBytes && !c.tryReserve(size-streamBufferBytes) {
		return fmt.Errorf("%w: %d bytes of memory are not available to decode the body", errOverloaded, size)
	}
	return nil
}

// tryReserve adds size bytes to the call's reservation, which never exceeds the whole budget.
func (c *call) tryReserve(size int64) bool {
	limits := c.api.admission
	if size = min(size, limits.maxBytes-c.memoryReservation.bytes); !limits.memory.TryAcquire(size) {
		return false
	}
	c.memoryReservation.bytes += size
	return true
}

// admitResponse reserves memory for a large response until the client has read it.
func (c *call) admitResponse(size int) error {
	const unreservedBytes = 64 << 10
	if size > unreservedBytes && !c.tryReserve(int64(size)) {
		return fmt.Errorf("%w: the response (%d bytes) exceeds the available memory (--max-in-flight-mb)", errOverloaded, size)
	}
	return nil
}

// hasStreamingBody reports whether the route's body is other than one small JSON value.
func (r *route) hasStreamingBody() bool {
	_, isMediaTypes := r.body.(mediaTypes)
	return isMediaTypes || r.scope == scopeWrite
}

// acquireQuerySlot reads the body and then waits for a slot, so that a slow client never occupies one.
func (c *call) acquireQuerySlot() error {
	if r := c.route; !c.memoryReservation.isCounted || r.noTimeout || r.hasStreamingBody() {
		return nil
	}
	if c.r.ContentLength != 0 && c.route.body != nil {
		body, err := io.ReadAll(http.MaxBytesReader(c.response.ResponseWriter, c.r.Body, c.route.getBodyLimit()))
		if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge || errors.Is(err, errSlowClient) {
			return err
		} else if err != nil {
			return query.NewInvalidError("the body cannot be read: %v", err)
		}
		c.r.Body = io.NopCloser(bytes.NewReader(body))
	}
	select {
	case c.api.admission.querySlots <- struct{}{}:
	default:
		select {
		case c.api.admission.querySlots <- struct{}{}:
		case <-c.ctx.Done():
			return fmt.Errorf("%w: timed out waiting for a query slot (--max-queries is %d)", errOverloaded, cap(c.api.admission.querySlots))
		}
	}
	c.memoryReservation.hasQuerySlot = true
	return nil
}

func (c *call) releaseQuerySlot() {
	if c.memoryReservation.hasQuerySlot {
		c.memoryReservation.hasQuerySlot = false
		<-c.api.admission.querySlots
	}
}

func (c *call) releaseReservation() {
	c.releaseQuerySlot()
	if c.memoryReservation.bytes > 0 {
		c.api.admission.memory.Release(c.memoryReservation.bytes)
	}
	if c.memoryReservation.isCounted {
		c.api.admission.requestCount.Add(-1)
	}
}
