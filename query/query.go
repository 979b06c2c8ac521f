// Package query runs queries on one entity from its blocks or postings, and on all entities from bitmaps.
//
// A query returns a complete result or an error.
package query

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/maypok86/otter/v2"

	"spoor/bitmap"
	"spoor/query/geofence"
	"spoor/schema"
	"spoor/store/block"
	"spoor/store/journal"
)

// These errors are caused by the request, not by the store.
var (
	ErrInvalid       = errors.New("invalid request")
	ErrNotFound      = errors.New("not found")
	ErrLimitExceeded = errors.New("limit exceeded")
)

type requestError struct {
	kind    error
	message string
}

func (r requestError) Error() string { return r.message }
func (r requestError) Unwrap() error { return r.kind }

// NewError returns an error that wraps kind. Its text is only the formatted message.
func NewError(kind error, format string, args ...any) error {
	return requestError{kind, fmt.Sprintf(format, args...)}
}

// NewInvalidError returns an error that wraps ErrInvalid.
func NewInvalidError(format string, args ...any) error { return NewError(ErrInvalid, format, args...) }

const (
	// MaxLimit is the maximum page size of any list.
	MaxLimit = 10_000
	// maxAggregateEntries limits the distinct values and bucket counts that one query holds in memory.
	maxAggregateEntries = 1_000_000
)

// Querier is safe for concurrent use.
type Querier struct {
	Geofences *geofence.Registry

	journal   *journal.Journal
	index     *bitmap.Index
	planner   Planner
	snapshots snapshotCache
	columns   *block.ColumnCache
	// foundDimensions has names that are not in the schema and were found in events.
	foundDimensions *otter.Cache[string, struct{}]
}

// New returns a querier of a store, which caches about cacheBytes of decoded columns.
func New(j *journal.Journal, x *bitmap.Index, planner Planner, cacheBytes int) *Querier {
	return &Querier{Geofences: geofence.NewRegistry(j), journal: j, index: x, planner: planner, columns: block.NewColumnCache(cacheBytes),
		foundDimensions: otter.Must(&otter.Options[string, struct{}]{MaximumSize: maxSampledNames})}
}

// Subject is one entity in a window of event time.
type Subject struct {
	Type, ID string
	Window   schema.Window
}

// resolvedSubject is a Subject that has been validated against the schema.
type resolvedSubject struct {
	Subject // ID is normalised, and Window starts no earlier than cutoff
	st      *journal.State
	cutoff  schema.Time
	// value is set for a linked entity: a dimension's value, which is read from postings.
	value schema.Value
}

func (s *resolvedSubject) isLinked() bool { return s.value.Kind != schema.None }

func (s *resolvedSubject) newNotFoundError() error {
	return NewError(ErrNotFound, "no %s with that id was found", s.Type)
}

func (q *Querier) resolveSubject(ctx context.Context, requested Subject) (*resolvedSubject, error) {
	st, err := q.journal.State(ctx)
	if err != nil {
		return nil, err
	}
	s := &resolvedSubject{Subject: requested, st: st, cutoff: st.Schema.RetentionCutoff(q.journal.Now())}
	s.Window.From = max(s.Window.From, s.cutoff)
	if s.Type == st.Schema.Entity {
		if s.ID, err = schema.NormalizeID(s.ID); err != nil {
			return nil, s.newNotFoundError()
		}
		return s, nil
	}
	if err := checkEntityType(st, s.Type); err != nil {
		return nil, err
	}
	if candidates := schema.ParseCandidates(s.Type, s.ID); len(candidates) > 0 {
		s.value = candidates[0].AsEntity()
	}
	if !s.isLinked() {
		return nil, s.newNotFoundError()
	}
	s.ID = s.value.String()
	return s, nil
}

func checkEntityType(st *journal.State, entityType string) error {
	if entityType == st.Schema.Entity {
		return nil
	}
	if !slices.Contains(st.Schema.Entities, entityType) {
		return NewError(ErrNotFound, "unknown entity type %q; the types are %s", entityType,
			strings.Join(append([]string{st.Schema.Entity}, st.Schema.Entities...), ", "))
	}
	return checkIndexReady(st, entityType)
}

func checkIndexReady(st *journal.State, dimension string) error {
	if slices.Contains(st.UnindexedDimensions, dimension) {
		return NewInvalidError("%s is not ready: it was added to the schema, and `spoor bitmap rebuild` has not indexed its existing events", dimension)
	}
	return nil
}

// ParseWindow parses the bounds from and to, either of which may be empty.
func ParseWindow(s *schema.Schema, from, to string, now schema.Time) (schema.Window, error) {
	w, _, err := parseWindow(s, from, to, now)
	return w, err
}

// parseWindow also reports which bounds are relative to now.
func parseWindow(s *schema.Schema, from, to string, now schema.Time) (w schema.Window, relative [2]bool, err error) {
	w = schema.UnboundedWindow()
	if from != "" {
		if w.From, relative[0], err = parseBound(s, from, now); err != nil {
			return w, relative, NewInvalidError("from: %v", err)
		}
	}
	if to != "" {
		if w.To, relative[1], err = parseBound(s, to, now); err != nil {
			return w, relative, NewInvalidError("to: %v", err)
		}
	}
	if w.From >= w.To {
		return w, relative, NewInvalidError("the window is empty: from must be before to, got %.40q and %.40q", from, to)
	}
	clamp := func(t schema.Time) schema.Time { return min(max(t, 0), schema.MaxTime) }
	return schema.Window{From: clamp(w.From), To: clamp(w.To)}, relative, nil
}
