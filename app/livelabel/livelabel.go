// Package livelabel recomputes labels at intervals, and posts their changes through the alert outbox.
//
// A refresh writes its difference from the label as a change set, and commits that by one compare-and-set of the label's state. It then
// applies the change set to the label, and enqueues it. Both steps are idempotent, and are completed before the next refresh, so a change
// gets exactly one key whichever process is killed.
//
// A state names the revision of its label. Any other save or a deletion changes that, which ends the refreshes.
package livelabel

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"spoor/app/alert"
	"spoor/bitmap"
	"spoor/query"
	"spoor/schema"
	"spoor/store"
	"spoor/store/journal"
)

const (
	// MaxLabels limits the live labels of a store.
	MaxLabels          = 1000
	minRefreshInterval = time.Second
)

// LabelDefinition is the condition of a label.
type LabelDefinition struct {
	Where   string `json:"where" doc:"A segment's condition."`
	Refresh string `json:"refresh,omitempty" doc:"The interval at which the label is recomputed, such as 5m. Without it, the members are saved once."`
	Notify  string `json:"notify,omitempty" doc:"The destination to which each change is posted. Requires refresh."`
}

// IsLive reports whether d asks for more than one evaluation of its condition.
func (d LabelDefinition) IsLive() bool { return d.Refresh != "" || d.Notify != "" }

func (d LabelDefinition) parseInterval() (schema.Time, error) {
	interval, err := schema.ParseDuration(d.Refresh)
	if err != nil || interval < minRefreshInterval {
		return 0, query.NewInvalidError("a live label requires refresh, a duration of at least %s such as 5m, got %.40q", minRefreshInterval, d.Refresh)
	}
	return schema.Time(interval.Milliseconds()), nil
}

// LiveStatus is a live label's definition, and the outcome of its refreshes.
type LiveStatus struct {
	LabelDefinition
	Refreshed schema.Time `json:"refreshed,omitempty" doc:"The time of the last successful refresh."`
	Due       schema.Time `json:"due,omitempty" doc:"The time of the next refresh."`
	Error     string      `json:"error,omitempty" doc:"Why the last refresh failed. The label keeps the members of the one before."`
}

// state is a live label's compare-and-set cell. A label that is no longer live keeps one with only Version.
type state struct {
	LiveStatus
	// Revision is that of the label. It is empty in a backup.
	Revision string `json:"revision,omitempty"`
	// Version counts the change sets.
	Version int `json:"version"`
	// Pending is committed, and not yet both applied and enqueued.
	Pending *pendingChanges `json:"pending,omitempty"`

	name   string
	stored []byte
}

func (s *state) isLive() bool { return s.Where != "" }

const stateRowName = "live-labels"

func getStateRow() []byte { return store.NewRowKey(stateRowName) }

// Service manages a store's live labels within one process.
type Service struct {
	Journal *journal.Journal
	Leases  *journal.Leases
	Index   *bitmap.Index
	Querier *query.Querier
	Alerts  *alert.Service
	Log     *slog.Logger
}

func decodeState(name string, stored []byte) (*state, error) {
	s := &state{name: name, stored: slices.Clone(stored)}
	if err := json.Unmarshal(stored, s); len(stored) > 0 && err != nil {
		return nil, fmt.Errorf("%w: the state of live label %q: %w", store.ErrCorrupt, name, err)
	}
	return s, nil
}

func (s *Service) readState(ctx context.Context, name string) (*state, error) {
	stored, err := store.Get(ctx, s.Journal.Store, store.Control, getStateRow(), []byte(name))
	if err != nil {
		return nil, err
	}
	return decodeState(name, stored)
}

// readLiveStates includes the states of labels that have been replaced or deleted since their last refresh.
func (s *Service) readLiveStates(ctx context.Context) (states []*state, err error) {
	err = s.Journal.Store.Read(ctx, store.Control, []store.Range{{Row: getStateRow()}}, func(_ int, name, stored []byte) error {
		decoded, err := decodeState(string(name), stored)
		if err == nil && decoded.isLive() {
			states = append(states, decoded)
		}
		return err
	})
	return states, err
}

// readBoundStates returns the states of the labels that are live.
func (s *Service) readBoundStates(ctx context.Context) ([]*state, error) {
	states, err := s.readLiveStates(ctx)
	if err != nil || len(states) == 0 {
		return nil, err
	}
	if _, err := s.Journal.Refresh(ctx); err != nil {
		return nil, err
	}
	revisions, err := s.Querier.ListLabelRevisions(ctx)
	return slices.DeleteFunc(states, func(st *state) bool { return st.Revision != revisions[st.name] }), err
}

var errConflict = fmt.Errorf("%w: another process concurrently modified the live label", store.ErrUnavailable)

// writeState stores st, unless the cell has changed since st was read or last written.
func (s *Service) writeState(ctx context.Context, st *state) error {
	encoded, err := json.Marshal(st)
	if err != nil {
		return err
	}
	swaps := []store.Swap{{Row: getStateRow(), Column: []byte(st.name), Old: st.stored, New: encoded}}
	if err := s.Journal.Store.Swap(ctx, store.Control, swaps, store.Durable); err != nil {
		return err
	}
	if !swaps[0].Succeeded() {
		return errConflict
	}
	st.stored = encoded
	return nil
}

// ListStatuses returns the status of each live label, by name.
func (s *Service) ListStatuses(ctx context.Context) (map[string]*LiveStatus, error) {
	states, err := s.readBoundStates(ctx)
	statuses := make(map[string]*LiveStatus, len(states))
	for _, st := range states {
		statuses[st.name] = &st.LiveStatus
	}
	return statuses, err
}
