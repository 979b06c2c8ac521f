package geofence

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"spoor/internal/etag"
	"spoor/schema"
	"spoor/store"
)

// ErrTooMany means that a save would exceed MaxGeofences.
var ErrTooMany = errors.New("too many geofences")

const (
	saveBatchSize = 64
	// An outline that is not current after maxPendingAge was left by a writer that crashed.
	maxPendingAge = schema.Time(time.Hour / time.Millisecond)
)

// formatVersionPrefix makes versions sort by the time of their save.
func formatVersionPrefix(t schema.Time) string { return fmt.Sprintf("%012x", int64(t)) }

// Save creates or replaces geofences with distinct names, each atomically. It saves none if the precondition of ctx fails for one at the
// start, and checks it again in each compare-and-set.
func (r *Registry) Save(ctx context.Context, definitions []Definition) (saved []Geofence, err error) {
	c, err := r.readCatalog(ctx)
	if err != nil {
		return nil, err
	}
	total := len(c.entries)
	for _, d := range definitions {
		version := ""
		if index, exists := c.findEntry(d.Name); exists {
			version = c.entries[index].Version
		} else if total++; total > MaxGeofences {
			return nil, ErrTooMany
		}
		if err := etag.Check(ctx, "geofence", d.Name, version); err != nil {
			return nil, err
		}
	}
	for batch := range slices.Chunk(definitions, saveBatchSize) {
		var entries []entry
		if entries, err = r.replaceEntries(ctx, batch); err != nil {
			break
		}
		for i := range entries {
			saved = append(saved, entries[i].describe())
		}
	}
	return saved, r.publishChange(ctx, err)
}

// Delete removes the geofence name, if the precondition of ctx holds. It returns ErrNotFound if there is none.
func (r *Registry) Delete(ctx context.Context, name string) error {
	_, err := r.replaceEntries(ctx, []Definition{{Name: name}})
	return r.publishChange(ctx, err)
}

// publishChange invalidates every process's catalog even after writeErr, since part of the change may have been applied.
func (r *Registry) publishChange(ctx context.Context, writeErr error) error {
	return cmp.Or(writeErr, r.journal.Invalidate(ctx, catalogRowName))
}

// replaceEntries makes each definition current, and returns their entries. A definition with no outline is a deletion.
func (r *Registry) replaceEntries(ctx context.Context, definitions []Definition) ([]entry, error) {
	entries, swaps := make([]entry, len(definitions)), make([]store.Swap, len(definitions))
	ranges := make([]store.Range, len(definitions))
	for i, d := range definitions {
		swaps[i] = store.Swap{Row: getCatalogRow(), Column: []byte(d.Name)}
		ranges[i] = store.NewColumnRange(swaps[i].Row, swaps[i].Column)
	}
	err := r.journal.Store.Read(ctx, store.Control, ranges, func(i int, _, value []byte) error {
		swaps[i].Old = slices.Clone(value)
		return nil
	})
	if err != nil {
		return nil, err
	}
	var outlines store.Batch
	previousVersions, now := make([]string, len(definitions)), r.journal.Now()
	for i, d := range definitions {
		previous, err := decodeEntry(d.Name, swaps[i].Old)
		if err := cmp.Or(err, etag.Check(ctx, "geofence", d.Name, previous.Version)); err != nil {
			return nil, err
		}
		if previousVersions[i] = previous.Version; d.encodedOutline != nil {
			b := d.bound
			entries[i] = entry{formatVersionPrefix(now) + rand.Text()[:12], now, d.pointCount, [4]float64{b.Min[0], b.Min[1], b.Max[0], b.Max[1]}, d.Name}
			outlines.Put(store.Control, getOutlineRow(d.Name), []byte(entries[i].Version), d.encodedOutline)
		} else if previous.Version == "" {
			return nil, ErrNotFound
		}
		if swaps[i].New, err = json.Marshal(entries[i]); err != nil {
			return nil, err
		}
	}
	if err := r.journal.Store.Apply(ctx, &outlines); err != nil {
		return nil, err
	}
	if err := r.journal.Store.Swap(ctx, store.Control, swaps, store.Durable); err != nil {
		return nil, err
	}
	if err := r.deleteUnusedOutlines(ctx, swaps, previousVersions, entries); err != nil {
		return nil, err
	}
	for i := range swaps {
		if !swaps[i].Succeeded() { // the retry writes a new version, since a concurrent writer may have deleted this one
			retried, err := r.replaceEntries(ctx, definitions[i:i+1])
			if err != nil {
				return nil, err
			}
			entries[i] = retried[0]
		}
	}
	return entries, nil
}

// deleteUnusedOutlines deletes the outlines that swaps replaced or failed to make current, and those that a crashed writer left.
func (r *Registry) deleteUnusedOutlines(ctx context.Context, swaps []store.Swap, previousVersions []string, entries []entry) error {
	var unused store.Batch
	var expired []store.Range
	for i, s := range swaps {
		row, version := getOutlineRow(string(s.Column)), entries[i].Version
		if s.Succeeded() {
			version = previousVersions[i]
			expired = append(expired, store.Range{Row: row, To: []byte(formatVersionPrefix(r.journal.Now() - maxPendingAge))})
		}
		if version != "" {
			unused.Delete(store.Control, row, []byte(version))
		}
	}
	err := r.journal.Store.Read(ctx, store.Control, expired, func(i int, column, _ []byte) error {
		if !slices.Contains(previousVersions, string(column)) && !slices.ContainsFunc(entries, func(e entry) bool { return e.Version == string(column) }) {
			unused.Delete(store.Control, expired[i].Row, slices.Clone(column))
		}
		return nil
	})
	return cmp.Or(err, r.journal.Store.Apply(ctx, &unused))
}
