package query

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"spoor/schema"
	"spoor/store/journal"
)

// Some lists must be computed whole to produce any page: values ordered by count, and the events
// of one millisecond. The remainder of such a list is cached as a snapshot, which the cursor names,
// so that the following pages do not compute it again. The cursor also names the last item, so a
// page whose snapshot is missing is computed from the store.

const (
	maxSnapshotAge        = time.Minute
	maxSnapshotBytes      = 64 << 20
	maxSnapshotCacheBytes = 2 * maxSnapshotBytes
	maxSnapshotCount      = 256
)

// snapshotKey includes erasedCount so that any erasure invalidates every snapshot.
type snapshotKey struct {
	listingID   uint64
	request     string
	settings    *journal.Settings
	erasedCount uint64
}

// snapshot is immutable. It holds the items that follow a cursor, in page order, up to maxSnapshotBytes.
type snapshot struct {
	key       snapshotKey
	createdAt time.Time
	bytes     int

	window     schema.Window
	afterValue *ValueCount
	values     []ValueCount

	afterEvent sortKey
	events     []renderedEvent
}

type snapshotCache struct {
	mu        sync.Mutex
	snapshots []*snapshot // the cached snapshots, oldest first
}

// makeSnapshotKey starts a new listing if listingID is 0. parameters are those that select the list's items.
func (q *Querier) makeSnapshotKey(ctx context.Context, s *resolvedSubject, listingID uint64, parameters ...any) (snapshotKey, error) {
	erased, err := q.index.Dictionary.GetErased(ctx, s.st)
	if err != nil {
		return snapshotKey{}, err
	}
	if listingID == 0 {
		listingID = rand.Uint64() | 1
	}
	return snapshotKey{listingID, fmt.Sprintf("%q %q %#v", s.Type, s.ID, parameters), s.st.Settings, erased.GetCardinality()}, nil
}

// formatOptional distinguishes nil from an empty string, for makeSnapshotKey.
func formatOptional(text *string) string {
	if text == nil {
		return ""
	}
	return "=" + *text
}

// get returns nil if there is no current snapshot with that key.
func (c *snapshotCache) get(key snapshotKey) *snapshot {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.snapshots = slices.DeleteFunc(c.snapshots, func(s *snapshot) bool { return time.Since(s.createdAt) > maxSnapshotAge })
	if i := slices.IndexFunc(c.snapshots, func(s *snapshot) bool { return s.key == key }); i >= 0 {
		return c.snapshots[i]
	}
	return nil
}

func (c *snapshotCache) put(added *snapshot) {
	c.mu.Lock()
	defer c.mu.Unlock()
	added.createdAt = time.Now()
	c.snapshots = slices.DeleteFunc(c.snapshots, func(s *snapshot) bool { return s.key.listingID == added.key.listingID })
	start := len(c.snapshots)
	for size := added.bytes; start > 0 && len(c.snapshots)-start+1 < maxSnapshotCount; start-- {
		if size += c.snapshots[start-1].bytes; size > maxSnapshotCacheBytes {
			break
		}
	}
	c.snapshots = append(slices.Delete(c.snapshots, 0, start), added)
}

// matchesWindow allows for bounds that are relative to now, which advance between pages.
func (s *snapshot) matchesWindow(w schema.Window) bool {
	const maxDrift = schema.Time(maxSnapshotAge / time.Millisecond)
	return w.From >= s.window.From && w.From-s.window.From <= maxDrift && w.To >= s.window.To && w.To-s.window.To <= maxDrift
}
