// Package streamtest has test helpers for sources and publishers.
package streamtest

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"spoor/ingest"
	"spoor/internal/testutil"
)

// Sink is an ingest.Sink that stores valid JSON and rejects other records. It completes up to 8 concurrent chunks in any order.
type Sink struct {
	// BeforeStore, if set, runs before a chunk is stored. It may block, or fail the chunk.
	BeforeStore func(ingest.Chunk) error

	slots        chan struct{}
	mu           sync.Mutex
	chunks       []ingest.Chunk
	storedCounts map[string]int
}

// NewSink returns an empty sink.
func NewSink() *Sink { return &Sink{slots: make(chan struct{}, 8), storedCounts: map[string]int{}} }

// Submit implements ingest.Sink.
func (s *Sink) Submit(ctx context.Context, chunk ingest.Chunk, done func(ingest.Outcome, error)) error {
	select {
	case s.slots <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	go func() {
		defer func() { <-s.slots }()
		time.Sleep(rand.N(2 * time.Millisecond))
		if s.BeforeStore != nil {
			if err := s.BeforeStore(chunk); err != nil {
				done(ingest.Outcome{}, err)
				return
			}
		}
		outcome := s.storeChunk(chunk)
		if chunk.Release != nil {
			chunk.Release()
		}
		done(outcome, nil)
	}()
	return nil
}

func (s *Sink) storeChunk(chunk ingest.Chunk) (outcome ingest.Outcome) {
	s.mu.Lock()
	defer s.mu.Unlock()
	chunk.Records = slices.Clone(chunk.Records)
	for i, record := range chunk.Records {
		record.Data = bytes.Clone(record.Data)
		chunk.Records[i] = record
		reason := record.ParseError
		if reason == "" && !json.Valid(record.Data) {
			reason = "not JSON"
		}
		if reason != "" {
			outcome.Rejected = append(outcome.Rejected, ingest.Rejection{Line: record.Line, Reason: reason, Data: record.Data})
			continue
		}
		outcome.Accepted++
		s.storedCounts[string(record.Data)]++
	}
	s.chunks = append(s.chunks, chunk)
	return outcome
}

// StoredCounts returns the number of times that each record was stored.
func (s *Sink) StoredCounts() map[string]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.storedCounts)
}

// Chunks returns copies of the chunks, in the order that they finished.
func (s *Sink) Chunks() []ingest.Chunk {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.chunks)
}

// WaitForRecords waits until the sink has stored n distinct records.
func (s *Sink) WaitForRecords(t testing.TB, n int) {
	t.Helper()
	testutil.WaitUntil(t, "the records to be stored", func() bool { return len(s.StoredCounts()) >= n })
}

// Discard is a sink that acknowledges every chunk immediately, for benchmarks.
type Discard struct{}

// Submit implements ingest.Sink.
func (Discard) Submit(_ context.Context, chunk ingest.Chunk, done func(ingest.Outcome, error)) error {
	if chunk.Release != nil {
		chunk.Release()
	}
	done(ingest.Outcome{Accepted: len(chunk.Records)}, nil)
	return nil
}
