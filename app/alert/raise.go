package alert

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"spoor/query"
	"spoor/schema"
	"spoor/store"
	"spoor/store/journal"
)

// entityState is one entity's stored alert state. It exists only once a rule has been true for the entity.
type entityState struct {
	// ErasedBefore is the entity's erasure time when Timelines was computed.
	ErasedBefore schema.Time         `json:"erased,omitempty"`
	Timelines    map[string]timeline `json:"timelines,omitempty"`
	// LastResults is only read: parseState converts it to Timelines.
	LastResults map[string]lastResult `json:"marks,omitempty"`
	// Pending alerts may not be in the outbox yet.
	Pending []*Alert `json:"pending,omitempty"`
}

func parseState(stored []byte) (s entityState, err error) {
	if err = decodeJSON(stored, &s); len(s.LastResults) > 0 {
		s.Timelines = map[string]timeline{}
		for name, r := range s.LastResults {
			s.Timelines[name] = r.toTimeline()
		}
		s.LastResults = nil
	}
	return s, err
}

func getStateRow(k journal.Key) []byte { return store.NewRowKey("alerted" + string(k[:])) }

const stateColumn = "s"

var errStateConflict = fmt.Errorf("%w: another process concurrently modified an entity's alert state", store.ErrUnavailable)

func (s *Service) readStates(ctx context.Context, keys []journal.Key) ([][]byte, error) {
	ranges, stored := make([]store.Range, len(keys)), make([][]byte, len(keys))
	for i, k := range keys {
		ranges[i] = store.NewColumnRange(getStateRow(k), []byte(stateColumn))
	}
	return stored, s.Journal.Store.Read(ctx, store.Control, ranges, func(i int, _, value []byte) error {
		stored[i] = bytes.Clone(value)
		return nil
	})
}

// raiseAlerts evaluates the rules for keys, the entities written by batches after the cursor from.
func (c *pollCycle) raiseAlerts(ctx context.Context, from *cursor, keys []journal.Key) error {
	stored, err := c.readStates(ctx, keys)
	if err != nil {
		return err
	}
	var changes, clearPendingSwaps []store.Swap
	var alerts []*Alert
	var failures []failureRecord
	times, sweep := eventTimes{journal: c.Journal, cursor: from}, c.newSweep(ctx)
	err = c.Querier.ReadEntitiesByKey(ctx, c.journalState, keys, func(i int, h *query.EntityReader) error {
		s, err := parseState(stored[i])
		if err != nil {
			return err
		}
		if s.ErasedBefore < h.Manifest.ErasedBefore {
			s = entityState{ErasedBefore: h.Manifest.ErasedBefore}
		}
		changed, failed, err := c.evaluateEntity(ctx, h, &times, sweep, &s)
		for _, f := range failed {
			failures = append(failures, failureRecord{*f, s.ErasedBefore})
		}
		if err != nil || !changed && len(s.Pending) == 0 {
			return err
		}
		change := store.Swap{Row: getStateRow(keys[i]), Column: []byte(stateColumn), Old: stored[i], New: encodeJSON(s)}
		if changes = append(changes, change); len(s.Pending) > 0 {
			alerts, s.Pending = append(alerts, s.Pending...), nil
			change.Old, change.New = change.New, encodeJSON(s)
			clearPendingSwaps = append(clearPendingSwaps, change)
		}
		return nil
	})
	if err == nil {
		err = c.saveFailures(ctx, failures)
	}
	if err == nil {
		err = c.applySwaps(ctx, changes, store.Durable)
	}
	if err != nil || len(alerts) == 0 {
		return err
	}
	if err := c.enqueueAlerts(ctx, alerts); err != nil {
		return err
	}
	return c.applySwaps(ctx, clearPendingSwaps, store.Deferred)
}

func (s *Service) applySwaps(ctx context.Context, swaps []store.Swap, d store.Durability) error {
	if len(swaps) == 0 {
		return nil
	}
	err := s.Journal.Store.Swap(ctx, store.Control, swaps, d)
	if err == nil && slices.ContainsFunc(swaps, func(s store.Swap) bool { return !s.Succeeded() }) {
		return errStateConflict
	}
	return err
}
