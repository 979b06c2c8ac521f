package stream

import "sync"

// Watermark tracks the durable prefix of a sequence whose ranges complete in any order.
//
// A committed offset implies that all earlier records are durable, so it must not pass an in-flight range: a crash would skip it. A crash
// can instead redeliver a range, which the store deduplicates.
type Watermark struct {
	mu      sync.Mutex
	durable int64
	pending []*pendingRange
}

type pendingRange struct {
	end       int64
	isDurable bool
}

// NewWatermark returns a watermark at start.
func NewWatermark(start int64) *Watermark { return &Watermark{durable: start} }

// AddRange appends the range from the previous end to end. Call markDurable when it is durable.
func (w *Watermark) AddRange(end int64) (markDurable func()) {
	added := &pendingRange{end: end}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.pending = append(w.pending, added)
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		added.isDurable = true
		for len(w.pending) > 0 && w.pending[0].isDurable {
			w.durable, w.pending = w.pending[0].end, w.pending[1:]
		}
	}
}

// Durable returns the position before which everything is durable.
func (w *Watermark) Durable() int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.durable
}

// IsComplete reports whether every range is durable.
func (w *Watermark) IsComplete() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.pending) == 0
}
