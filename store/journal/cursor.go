package journal

import (
	"cmp"
	"maps"

	"spoor/store"
)

// Cursor is a position in the journal: after every epoch before Epoch, and after the batches in Seen. The zero value precedes everything.
type Cursor struct {
	Epoch uint32   `json:"epoch"`
	Seen  Progress `json:"seen"`

	changes uint64 // the value of State.ChangeCount, which is valid only within this process
}

// Cursor returns the position after every batch of st. Seen is shared, and must not be modified.
func (st *State) Cursor() Cursor { return Cursor{st.Compacted + 1, st.Progress, st.ChangeCount} }

// IsZero reports whether c precedes every epoch.
func (c Cursor) IsZero() bool { return c.Epoch == 0 }

// Has reports whether c is past b.
func (c Cursor) Has(b Batch) bool { return b.Epoch < c.Epoch || c.Seen.Has(b) }

// IsCurrent reports whether c is the Cursor of st or of a later state.
func (c Cursor) IsCurrent(st *State) bool { return !c.IsZero() && c.changes >= st.ChangeCount }

// CanAdvanceTo reports whether no compaction separates c from st, so that the index log has every change between them.
func (c Cursor) CanAdvanceTo(st *State) bool { return c.Epoch == st.Compacted+1 }

// HasOnlySetBits reports whether the compactions between c and st are known to have cleared no bit of dimension.
func (c Cursor) HasOnlySetBits(st *State, dimension string) bool {
	return 0 < st.Clears.FirstRun && st.Clears.FirstRun <= c.Epoch && st.Clears.LastRuns[dimension] < c.Epoch
}

// AppendUnread appends the ranges of row n of f that have st's uncompacted batches past c.
func (c Cursor) AppendUnread(dst []store.Range, st *State, f Family, n int) []store.Range {
	if c.IsZero() {
		return st.AppendUncompacted(dst, f, n)
	}
	return st.Progress.AppendSince(dst, f, n, c.Seen)
}

// BitClears records which maintenance runs cleared bits. In the zero value, any run may have.
type BitClears struct {
	// FirstRun is the first of the consecutive runs that are recorded.
	FirstRun uint32 `json:"first_run"`
	// LastRuns has, for each dimension, the last of those that cleared a bit.
	LastRuns map[string]uint32 `json:"last_runs,omitempty"`
}

// AddRun returns a copy of b that records the next run, which cleared bits of only dimensions.
func (b BitClears) AddRun(runNumber uint32, dimensions []string) BitClears {
	next := BitClears{cmp.Or(b.FirstRun, runNumber), map[string]uint32{}}
	maps.Copy(next.LastRuns, b.LastRuns)
	for _, dimension := range dimensions {
		next.LastRuns[dimension] = runNumber
	}
	return next
}
