package alert

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"spoor/schema"
	"spoor/store"
	"spoor/store/journal"
)

const (
	alertRetention = 30 * 24 * time.Hour
	// maxRunsBehind allows for caught-up alerts, whose lag is one run when a maintenance run measures it.
	maxRunsBehind = 2

	lagWarning = "alerting rules are lagging behind ingest, so the retained journal is growing: " +
		"narrow their windows, run more servers or consumers, or remove notify from some rules"
)

// findFirstPendingEpoch returns the minimum cursor epoch (0 if there is no alerting rule) and the number of compacted epochs it pins.
func (s *Service) findFirstPendingEpoch(ctx context.Context) (epoch, runsBehind uint32, err error) {
	subscription, err := s.Rules.ReadSubscription(ctx)
	if subscription == nil {
		return 0, 0, err
	}
	st, epoch := s.Journal.LastState(), uint32(math.MaxUint32)
	for shard := range st.ShardCount() {
		c, _, err := s.readCursor(ctx, shard, subscription)
		if err != nil {
			return 0, 0, err
		}
		epoch = min(epoch, c.Epoch)
	}
	return epoch, max(st.Compacted+1, epoch) - epoch, nil
}

// CatchUp raises the alerts of the batches that maintenance is about to compact, since that loses which
// events are new. After a timeout it saves their times instead, for the rules to be evaluated later.
func (s *Service) CatchUp(ctx context.Context, complete journal.Progress, workers int) error {
	r, deadline := &Runner{Service: s, workerCount: workers}, time.Now().Add(s.catchUpTimeout)
	for processedChanges := map[int]uint64{}; time.Now().Before(deadline); {
		if done, err := s.hasProcessedBatches(ctx, complete); done || err != nil {
			return err
		}
		// A poll cycle ignores the deadline, so it runs here only if this process has no active Runner. Errors, usually conflicts with
		// another process, are ignored so that they cannot block maintenance.
		if s.runnerCount.Load() == 0 {
			if caughtUp, err := r.pollJournal(ctx, processedChanges); caughtUp && err == nil {
				return nil
			}
		}
		if !waitForWakeup(ctx, nil, 20*time.Millisecond) {
			return ctx.Err()
		}
	}
	return s.savePendingTimes(ctx, complete)
}

// hasProcessedBatches reports whether every shard's cursor is past batches, or there is no alerting rule.
func (s *Service) hasProcessedBatches(ctx context.Context, batches journal.Progress) (bool, error) {
	subscription, err := s.Rules.ReadSubscription(ctx)
	if subscription == nil {
		return true, err
	}
	for shard := range s.Journal.LastState().ShardCount() {
		c, _, err := s.readCursor(ctx, shard, subscription)
		if err != nil {
			return false, err
		}
		// Cursors must also advance past empty epochs, or the reported lag of an idle store would grow.
		if len(batches) == 0 && c.Epoch <= s.Journal.LastState().Compacted {
			return false, nil
		}
		for writer, last := range batches {
			if !c.Has(journal.Batch{WriterID: writer, Number: last}) {
				return false, nil
			}
		}
	}
	return true, nil
}

// UpdateRetentionPin runs before maintenance truncates the journal. It pins the first pending epoch, or releases the pin if there is no
// alerting rule, and deletes records older than alertRetention.
func (s *Service) UpdateRetentionPin(ctx context.Context) error {
	epoch, runsBehind, err := s.findFirstPendingEpoch(ctx)
	if err != nil {
		return err
	}
	if s.runsBehind.Set(float64(runsBehind)); runsBehind > maxRunsBehind {
		s.Log.Warn(lagWarning, "passes", runsBehind)
	}
	if err := s.Journal.SetRetentionPin(ctx, "alerts", epoch); err != nil {
		return err
	}
	if err := s.clearSavedTimes(ctx, epoch); err != nil {
		return err
	}
	cutoff := s.Journal.Now() - schema.Time(alertRetention.Milliseconds())
	if err := s.deleteFailures(ctx, func(_ journal.Key, r *failureRecord) bool { return r.Recorded < cutoff }); err != nil {
		return err
	}
	expired := []store.Range{{Row: getRuleListRow(), From: encodeListPrefix(cutoff)}, {Row: getLabelListRow(), From: encodeListPrefix(cutoff)}}
	return journal.DeleteCells(ctx, s.Journal.Store, store.Control, expired, nil)
}

// Purge deletes each entity's state, failures and alerts from before its erasure time in erased.
func (s *Service) Purge(ctx context.Context, erased map[journal.Key]schema.Time) error {
	for keys := range slices.Chunk(slices.Collect(maps.Keys(erased)), 1024) {
		stored, err := s.readStates(ctx, keys)
		if err != nil {
			return err
		}
		var swaps []store.Swap
		for i, k := range keys {
			var old entityState
			if stored[i] != nil && (decodeJSON(stored[i], &old) != nil || old.ErasedBefore < erased[k]) {
				swaps = append(swaps, store.Swap{Row: getStateRow(k), Column: []byte(stateColumn), Old: stored[i], New: encodeJSON(entityState{ErasedBefore: erased[k]})})
			}
		}
		if err := s.applySwaps(ctx, swaps, store.Durable); err != nil {
			return err
		}
	}
	if err := s.deleteFailures(ctx, func(k journal.Key, r *failureRecord) bool { return r.ErasedBefore < erased[k] }); err != nil {
		return err
	}
	var b store.Batch
	for _, location := range [...]struct {
		row    []byte
		column func(*Alert) []byte
	}{{getOutboxRow(), (*Alert).encodeOutboxColumn}, {getRuleListRow(), (*Alert).encodeListColumn}, {getLabelListRow(), (*Alert).encodeListColumn}} {
		var candidates []*Alert
		err := scanRecords(ctx, s.Journal.Store, store.Range{Row: location.row}, func(_ []byte, a *Alert) error {
			if erased[s.Journal.LastState().ComputeKey(a.Entity)] != 0 {
				candidates = append(candidates, a)
			}
			return nil
		})
		if err != nil {
			return err
		}
		_, purged, err := s.partitionErased(ctx, candidates)
		if err != nil {
			return err
		}
		for _, a := range purged {
			b.Delete(store.Control, location.row, location.column(a))
		}
	}
	return s.applyBatch(ctx, &b)
}
