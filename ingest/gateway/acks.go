package gateway

import (
	"sync"

	"spoor/ingest"
	"spoor/ingest/stream"
)

// ack is the JSON line sent to a client that requested acknowledgements.
type ack struct {
	// Durable is the line number up to which every line is stored, as an event or a reject.
	Durable      int64             `json:"durable"`
	Rejected     int64             `json:"rejected,omitempty"`
	LastRejected *ingest.Rejection `json:"last_rejected,omitempty"`
	// Error is the reason that the gateway is closing the connection.
	Error string `json:"error,omitempty"`
}

// ackTracker is one connection's acknowledgement state. It stores totals, not a queue, so a slow client uses constant memory.
type ackTracker struct {
	watermark *stream.Watermark
	changed   chan struct{}

	mu     sync.Mutex
	totals ack
}

func newAckTracker() *ackTracker {
	return &ackTracker{watermark: stream.NewWatermark(0), changed: make(chan struct{}, 1)}
}

func (t *ackTracker) recordRejection(line int64, reason string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.totals.Rejected++
	if last := t.totals.LastRejected; last == nil || last.Line < line {
		t.totals.LastRejected = &ingest.Rejection{Line: line, Reason: reason}
	}
}

func (t *ackTracker) setError(reason string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.totals.Error = reason
	trySignal(t.changed)
}

func (t *ackTracker) getAck() ack {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.totals.Durable = t.watermark.Durable()
	return t.totals
}
