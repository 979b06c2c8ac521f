package alert

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"spoor/query/expr"
	"spoor/query/rule"
	"spoor/store"
	"spoor/store/journal"
)

// cursor is one shard's journal position for one alert subscription.
type cursor struct {
	SubscriptionID string `json:"watch"`
	journal.Cursor
}

func getShardRow(shard int) []byte { return store.NewRowKey(fmt.Sprint("alert-shard", shard)) }

const (
	cursorColumn, leaseColumn = "cursor", "lease"
	entitiesPerWrite          = 512
)

func (s *Service) readCursor(ctx context.Context, shard int, w *rule.AlertSubscription) (c cursor, stored []byte, err error) {
	if stored, err = store.Get(ctx, s.Journal.Store, store.Control, getShardRow(shard), []byte(cursorColumn)); err == nil {
		err = decodeJSON(stored, &c)
	}
	if c.SubscriptionID != w.ID {
		c = cursor{w.ID, journal.Cursor{Epoch: w.Epoch, Seen: w.ExcludedBatches}}
	}
	return c, stored, err
}

// pollCycle is the data that all shards share while they advance to one journal state.
type pollCycle struct {
	*Runner
	journalState *journal.State
	subscription *rule.AlertSubscription
	rules        []alertRule
}

// alertRule is a compiled rule that has a destination.
type alertRule struct {
	expr.BoundProgram
	name    string
	version int
	// timelineKey is the rule's key in state.Timelines. All versions of the rule share it.
	timelineKey string
	// bindError is set, and Bound is not, if the rule does not compile under the current schema.
	bindError error
}

// pollJournal advances each lagging shard whose lease is available, and reports whether all shards are caught up. processedChanges caches
// the last journal change that each shard has processed.
func (r *Runner) pollJournal(ctx context.Context, processedChanges map[int]uint64) (caughtUp bool, err error) {
	d, err := r.newPollCycle(ctx)
	if d == nil {
		return err == nil, err
	}
	done := make([]bool, d.journalState.ShardCount())
	var group errgroup.Group
	group.SetLimit(r.workerCount)
	for shard := range done {
		if done[shard] = processedChanges[shard] == d.journalState.ChangeCount+1; done[shard] {
			continue
		}
		group.Go(func() error {
			_, _, err := r.Leases.TryRun(ctx, getShardRow(shard), []byte(leaseColumn), func(ctx context.Context, _ store.Store, _ uint32) (_ any, err error) {
				done[shard], err = d.advanceShard(ctx, shard)
				return nil, err
			})
			return err
		})
	}
	err = group.Wait()
	for shard := range done {
		if done[shard] {
			processedChanges[shard] = d.journalState.ChangeCount + 1
		}
	}
	return !slices.Contains(done, false), err
}

// newPollCycle returns nil if there is no alerting rule. The rules are at least as recent as the journal state, so a batch written after a
// rule's publication is always evaluated with that rule.
func (r *Runner) newPollCycle(ctx context.Context) (*pollCycle, error) {
	d := &pollCycle{Runner: r}
	var activeRules []rule.AlertingRule
	for _, read := range [...]func(context.Context) (*journal.State, error){r.Journal.State, r.Journal.Refresh} {
		var err error
		if d.journalState, err = read(ctx); err == nil {
			activeRules, d.subscription, err = r.Rules.ListAlertingRules(ctx, d.journalState)
		}
		if err != nil || d.subscription == nil {
			return nil, err
		}
	}
	for _, a := range activeRules {
		bound, err := a.Bind(nil)
		if err != nil {
			r.reportRuleError(a.Name, journal.Key{}, 0, err)
		}
		r.skippedEvaluations.WithLabelValues(a.Name) // export 0, so that the first skip is an increase
		d.rules = append(d.rules, alertRule{bound, a.Name, a.Version, fmt.Sprint(a.Name, "@", a.FirstVersion), err})
	}
	return d, nil
}

func (c *pollCycle) advanceShard(ctx context.Context, shard int) (caughtUp bool, err error) {
	from, stored, err := c.readCursor(ctx, shard, c.subscription)
	if err != nil {
		return false, err
	}
	to, err := c.readNextCursor(ctx, from)
	if err != nil {
		return false, err
	}
	keys, err := c.readDirtyKeys(ctx, shard, to.Seen, from)
	if err != nil {
		return false, err
	}
	for chunk := range slices.Chunk(keys, entitiesPerWrite) {
		if err := c.raiseAlerts(ctx, &from, chunk); err != nil {
			return false, err
		}
	}
	to.Epoch = max(to.Epoch, c.journalState.Compacted+1)
	maps.DeleteFunc(to.Seen, func(w journal.WriterID, _ uint32) bool { return w.Epoch < to.Epoch })
	swaps := []store.Swap{{Row: getShardRow(shard), Column: []byte(cursorColumn), Old: stored, New: encodeJSON(to)}}
	if !bytes.Equal(stored, swaps[0].New) {
		if err := c.Journal.Store.Swap(ctx, store.Control, swaps, store.Deferred); err != nil || !swaps[0].Succeeded() {
			return false, err
		}
	}
	return true, nil
}

// readDirtyKeys returns the sorted keys of shard's entities that were written by batches after the cursor from.
func (s *Service) readDirtyKeys(ctx context.Context, shard int, batches journal.Progress, from cursor) ([]journal.Key, error) {
	batches = maps.Clone(batches)
	maps.DeleteFunc(batches, func(w journal.WriterID, _ uint32) bool { return w.Epoch < from.Epoch })
	ranges := batches.AppendSince(nil, journal.DirtyEntities, shard, from.Seen)
	if len(ranges) == 0 {
		return nil, nil
	}
	dirtyKeys := map[journal.Key]bool{}
	err := s.Journal.ReadEntityKeys(ctx, ranges, func(_ journal.Batch, k journal.Key, _ journal.Flags) { dirtyKeys[k] = true })
	return slices.SortedFunc(maps.Keys(dirtyKeys), func(a, b journal.Key) int { return bytes.Compare(a[:], b[:]) }), err
}

// readNextCursor returns from, advanced past every batch of d.journalState.
func (c *pollCycle) readNextCursor(ctx context.Context, from cursor) (to cursor, err error) {
	complete := journal.Progress{}
	if from.Epoch <= c.journalState.Compacted { // journal.State omits compacted epochs
		if complete, err = c.Journal.ReadProgress(ctx, from.Epoch); err != nil {
			return to, err
		}
		maps.DeleteFunc(complete, func(w journal.WriterID, _ uint32) bool { return w.Epoch > c.journalState.Compacted })
	}
	maps.Copy(complete, c.journalState.Progress)
	for writer, last := range from.Seen {
		complete[writer] = max(complete[writer], last)
	}
	return cursor{from.SubscriptionID, journal.Cursor{Epoch: from.Epoch, Seen: complete}}, nil
}
