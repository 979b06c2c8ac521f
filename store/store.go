// Package store defines the back end interface: rows of sorted columns with byte values. All other logic is implemented once, above this
// interface, and package storetest verifies that each back end conforms.
package store

import (
	"context"
	"errors"
)

// Store is safe for concurrent use. Row keys are 3 to MaxKeyBytes bytes and start with a two-byte hash (see NewRowKey); columns are 1 to
// MaxKeyBytes bytes; values are 1 to MaxValueBytes bytes. Columns sort as unsigned bytes. Rows have no order.
//
// A transient failure returns an error that matches ErrUnavailable. No call outlives its context, and none returns a truncated result
// without an error.
type Store interface {
	// Apply writes b and returns nil once it is visible and, unless it is Deferred, durable. After an error any subset may have been
	// applied, but never a stage without all earlier stages. Apply is idempotent. Of two non-overlapping calls in one process, the later
	// takes precedence.
	Apply(ctx context.Context, b *Batch) error

	// Read visits the cells of each range, where i is the range's index. Ranges are visited in any order, each contiguously and in column
	// order. A range is not a snapshot, but includes every cell that existed throughout the call.
	//
	// visit runs on the caller's goroutine and may call the store. Its slices are valid until it returns. Its error ends the read and is
	// returned.
	Read(ctx context.Context, t Table, ranges []Range, visit func(i int, column, value []byte) error) error

	// Swap runs one atomic compare-and-set per element of swaps, and sets its Current. A cell that is ever swapped must never be put, and
	// may be deleted only after its last swap.
	Swap(ctx context.Context, t Table, swaps []Swap, d Durability) error

	// Scan visits every cell in one split of t, with the guarantees of Read. A row's cells are contiguous and in column order, and the
	// splits with the same Count partition the rows.
	Scan(ctx context.Context, t Table, split Split, visit func(Cell) error) error

	// Load puts many cells by the back end's bulk path, and may reorder the slice.
	// No two have the same row and column. It returns as Apply does.
	Load(ctx context.Context, t Table, cells []Cell) error

	// Reclaim frees the disk space of deleted cells and logs if there is enough garbage, or unconditionally if force is set. It is a no-op
	// on back ends whose servers compact automatically.
	Reclaim(ctx context.Context, force bool) error

	Close() error
}

// The size limits that every back end supports.
const (
	MaxKeyBytes   = 2 << 10
	MaxValueBytes = 2 << 20
)

var (
	// ErrUnavailable marks a transient failure, which the caller may retry.
	ErrUnavailable = errors.New("store unavailable")
	// ErrNoStore means that the store, or one of its tables, has not been created.
	ErrNoStore = errors.New("store not found")
	// ErrCorrupt means that stored bytes could not be decoded.
	ErrCorrupt = errors.New("stored data is corrupt")
	// ErrStopIteration is returned by a visit callback to end a read early. The read returns it; see IgnoreStopIteration.
	ErrStopIteration = errors.New("iteration stopped")
)

// IgnoreStopIteration returns nil if err matches ErrStopIteration, and otherwise err.
func IgnoreStopIteration(err error) error {
	if errors.Is(err, ErrStopIteration) {
		return nil
	}
	return err
}

// Table is one of a store's fixed set of tables.
type Table uint8

// The Table values. Their numbers are part of the stored format.
const (
	Control    Table = iota + 1 // settings, leases, progress, rules, rejects: small and often rewritten
	Dictionary                  // the mapping between entities and ordinals: point reads that often miss
	IndexLog                    // index deltas written since the last compaction: short-lived
	Events
	Postings
	Bitmaps
	Library // stations, if the location library is inside the store: point reads that often miss
)

// ListTables lists every table.
func ListTables() []Table {
	return []Table{Control, Dictionary, IndexLog, Events, Postings, Bitmaps, Library}
}

func (t Table) String() string {
	return [...]string{"", "control", "dictionary", "inbox", "events", "links", "bitmaps", "library"}[t]
}

// Cell is one column of one row.
type Cell struct{ Row, Column, Value []byte }

// Range is the columns [From, To) of Row. An empty bound is unbounded. Back ends use a point read if IsColumn is true.
type Range struct{ Row, From, To []byte }

// NewColumnRange returns the range that contains exactly one column.
func NewColumnRange(row, column []byte) Range {
	to := append(column[:len(column):len(column)], 0)
	return Range{Row: row, From: to[:len(column)], To: to}
}

// IsColumn reports whether From is the only column that the range can contain.
func (r Range) IsColumn() bool {
	n := len(r.From)
	return n > 0 && len(r.To) == n+1 && r.To[n] == 0 && string(r.To[:n]) == string(r.From)
}

// Swap sets a cell to New if its value equals Old. An empty Old matches an absent cell.
type Swap struct {
	Row, Column, Old, New []byte
	// Current is set to the cell's value after the swap. The caller owns it.
	Current []byte
}

// Succeeded reports whether Current equals New. To identify the writer, make New unique to the caller: a retried swap cannot distinguish
// its own write from an equal one.
func (s Swap) Succeeded() bool { return string(s.Current) == string(s.New) }

// Split is partition Index (zero-based) of Count.
type Split struct{ Index, Count int }

// NewFullSplit returns the split that contains every row.
func NewFullSplit() Split { return Split{Count: 1} }

// Durability specifies when a write must reach stable storage.
type Durability bool

const (
	// Durable writes are synced before the call returns.
	Durable Durability = false
	// Deferred writes are synced no later than any subsequent write of this process, so several steps can share one sync.
	Deferred Durability = true
)

type reserveKey struct{}

// WithReserve returns a context whose writes may use the disk space that an embedded store
// reserves. It is for operations that must work on a full disk: audit, erasure and maintenance.
func WithReserve(ctx context.Context) context.Context {
	return context.WithValue(ctx, reserveKey{}, true)
}

// CanUseReserve reports whether ctx derives from WithReserve.
func CanUseReserve(ctx context.Context) bool { return ctx.Value(reserveKey{}) != nil }

// CheckResult is one line of `spoor doctor`. Problem and Hint are empty if the check of Subject passed.
type CheckResult struct {
	Subject string `json:"subject"`
	Problem string `json:"problem,omitempty"`
	Hint    string `json:"remedy,omitempty"`
}
