// Package ingest is the only write path for events. Sources submit chunks of records to a Pipeline, which decodes, locates and encodes
// them in parallel and commits them in batches.
package ingest

import (
	"context"

	"spoor/schema"
)

// MaxRecordBytes is the size limit of one event.
const MaxRecordBytes = schema.MaxEventBytes

// ChunkBytes is the target chunk size for bulk sources. It fits in the CPU cache during packing.
const ChunkBytes = 1 << 20

// MaxChunkRecords bounds the per-record overhead of a chunk of very small records.
const MaxChunkRecords = 16 << 10

// Sink consumes chunks. Pipeline and DryRun implement it.
type Sink interface {
	// Submit queues c, and blocks while the sink is full. If it returns nil, done is called exactly once, in any order, on the sink's
	// goroutine, and must not block. A nil error in done means that every record is counted, durable and visible. Outages are retried and
	// never reported; after any other error, c can be resubmitted.
	Submit(ctx context.Context, c Chunk, done func(Outcome, error)) error
}

// Record is one JSON object or one row of a table, as a source read it.
type Record struct {
	Data []byte
	Row  schema.Row // replaces Data if its Table is set
	Line int64      // the 1-based line number, or the log offset
	// ParseError, if set, is the source's error from converting Data to JSON. It becomes the rejection reason.
	ParseError string
}

// ToJSON returns Data, or converts Row. If the result is longer than maxBytes, it may be incomplete.
func (r *Record) ToJSON(maxBytes int) []byte {
	if r.Row.Table == nil {
		return r.Data
	}
	return r.Row.AppendJSON(make([]byte, 0, r.Row.Size), maxBytes)
}

// Chunk is a sequence of records from one source.
type Chunk struct {
	Source  string // the source's name, such as a file name or topic/partition
	Records []Record
	Mapping string // the name of one of the schema's mappings, or empty
	Options RecordOptions
	// Bulk means that more input is pending, so the commit may be delayed to fill its batch.
	Bulk bool
	// OwnsRejects means that the source retains rejected records (as in a dead-letter topic), so the store does not.
	OwnsRejects bool
	// IsReplay means that the records were rejected before, so the metrics do not count their rejection again.
	IsReplay bool
	// Duplicates, if set, receives the accepted events.
	Duplicates *DuplicateCounter
	// Usage, if set, counts the positions and stations.
	Usage *UsageCounter
	// Release, if set, is called before done, as soon as the memory of Records can be reused.
	Release func()
}

// Outcome is the result of ingesting a chunk.
type Outcome struct {
	Accepted        int // accepted events, including duplicates
	Located         int // accepted events that have a position
	Erased          int // events dropped because their entity was erased after them
	IgnoredStations int // incomplete or placeholder WiFi and cell entries
	Rejected        []Rejection
}

// Rejection is a rejected record and the reason.
type Rejection struct {
	Line   int64  `json:"line"`
	Reason string `json:"reason"`
	Data   []byte `json:"-"` // a copy of the record's data
	// Unreadable means that Reason is the Record.ParseError, which a replay cannot resolve.
	Unreadable bool `json:"-"`
}

// SubmitAndWait submits c and returns its outcome. If ctx is done first, c may still be stored.
func SubmitAndWait(ctx context.Context, sink Sink, c Chunk) (Outcome, error) {
	var outcome Outcome
	finished := make(chan error, 1)
	err := sink.Submit(ctx, c, func(o Outcome, err error) {
		outcome = o
		finished <- err
	})
	if err != nil {
		return Outcome{}, err
	}
	select {
	case err := <-finished:
		return outcome, err
	case <-ctx.Done():
		return Outcome{}, context.Cause(ctx)
	}
}

// Summary counts the records read from a source. A record that is redelivered, as after a rebalance, is counted twice here and once in the
// store.
type Summary struct {
	Accepted        int `json:"accepted"`
	Rejected        int `json:"rejected"`
	Located         int `json:"located"`
	Erased          int `json:"erased"`
	IgnoredStations int `json:"ignored_stations"`

	// Only Kafka and RocketMQ sources set these; such records never reach a sink.
	Tombstones int `json:"-"` // records with no value, which mark a deleted key
	Expired    int `json:"-"` // offsets that the broker dropped before they were read
}

// Add adds other's counts to s.
func (s *Summary) Add(other Summary) {
	s.Accepted += other.Accepted
	s.Rejected += other.Rejected
	s.Located += other.Located
	s.Erased += other.Erased
	s.IgnoredStations += other.IgnoredStations
	s.Tombstones += other.Tombstones
	s.Expired += other.Expired
}

// Summary returns the outcome's counts.
func (o *Outcome) Summary() Summary {
	return Summary{Accepted: o.Accepted, Rejected: len(o.Rejected), Located: o.Located, Erased: o.Erased, IgnoredStations: o.IgnoredStations}
}
