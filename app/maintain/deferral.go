package maintain

import (
	"context"
	"maps"
	"slices"
	"time"

	"spoor/enrich"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
	"spoor/store/journal"
)

// Compacting an entity costs about the same for one upload as for eight. So an incremental run indexes every new event, but defers the
// compaction of an entity, and with it learning and relocation, while that changes no count and locates no event.
const (
	// An entity is compacted once its delta blocks reach either limit.
	maxDeferredBlocks, maxDeferredBytes = 8, 8 << 10
	// A run's deferred entities are due after either limit.
	maxDeferralTime, maxDeferralRuns = 12 * time.Hour, 256
	// minDeferringShardSize is Options.MinDeferringShardSize for periodic runs. A smaller shard is compacted in a few milliseconds.
	minDeferringShardSize = 128
)

// setDueRuns sets the range of earlier runs whose deferred entities next compacts, and reports whether it has any.
func (m *Maintainer) setDueRuns(ctx context.Context, next, last *runRecord) (hasDueRun bool, err error) {
	next.FirstDueRun, next.LastDueRun = last.LastDueRun+1, last.LastDueRun
	runs, err := journal.ReadDeferredRuns(ctx, m.Journal.Store, next.FirstDueRun)
	for _, run := range runs {
		// The absolute value limits the effect of a wrong clock.
		age := (time.Duration(next.StartTime-run.StartTime) * time.Millisecond).Abs()
		if !next.Defers || age >= maxDeferralTime || next.Number >= run.Number+maxDeferralRuns {
			next.LastDueRun, hasDueRun = run.Number, true
		}
	}
	if !next.Defers || len(runs) == 0 {
		next.LastDueRun = next.Number - 1
	}
	return hasDueRun, err
}

// readIndexedBatches returns the batches that have delta blocks, and whose index entries this run or an earlier one compacts.
func (t *task) readIndexedBatches(ctx context.Context) (journal.Progress, error) {
	batches, err := journal.ReadDeferredBatches(ctx, t.store, t.run.FirstDueRun, t.run.Number)
	maps.Copy(batches, t.run.Complete)
	return batches, err
}

// deferralPlanner divides a shard's entities into those that the run compacts and those that it defers.
type deferralPlanner struct {
	*task
	indexedBatches journal.Progress
	canDefer       bool
	reader         block.EntityReader
	selectedKeys   map[journal.Flags][]journal.Key
	// newlyDeferredKeys had no deferred blocks before this run.
	newlyDeferredKeys []journal.Key
}

func (t *task) newDeferralPlanner(ctx context.Context, entityCount int) (*deferralPlanner, error) {
	batches, err := t.readIndexedBatches(ctx)
	return &deferralPlanner{task: t, indexedBatches: batches, canDefer: t.run.Defers && entityCount >= t.run.MinDeferringShardSize,
		selectedKeys: map[journal.Flags][]journal.Key{}}, err
}

// selectEntity reports whether the run compacts h's entity, and records the decision.
func (p *deferralPlanner) selectEntity(ctx context.Context, h *block.Manifest, item *workItem) (bool, error) {
	isNew := func(o block.Origin) bool { return o.Delta && o.Batch.Epoch == p.run.Number }
	newBlocks := h.Filter(isNew)
	hasDeferredBlocks := slices.ContainsFunc(h.Blocks, func(meta block.Meta) bool { return meta.Origin().Delta && !isNew(meta.Origin()) })
	isSelected := !p.canDefer || item.flags&journal.OutdatedSchema != 0 || p.isCompactionDue(h) || hasOverlap(h, newBlocks)
	if !isSelected && !newBlocks.IsEmpty() && item.flags&journal.HasStations != 0 {
		var err error
		if isSelected, err = p.needsPromptLocating(ctx, h, newBlocks, item); err != nil {
			return false, err
		}
	}
	switch key := journal.Key(h.Row); {
	case isSelected:
		if hasDeferredBlocks { // the flags of their batches are unknown
			item.flags, item.needsLibrary = item.flags|journal.HasStations, true
		}
		p.selectedKeys[item.flags] = append(p.selectedKeys[item.flags], key)
	case !newBlocks.IsEmpty():
		p.result.Deferred += int64(newBlocks.Measure(schema.UnboundedWindow()).Events)
		p.result.NewestEventTime = max(p.result.NewestEventTime, min(newBlocks.LastTime(), p.run.StartTime))
		if !hasDeferredBlocks {
			p.newlyDeferredKeys = append(p.newlyDeferredKeys, key)
		}
	}
	return isSelected, nil
}

// needsPromptLocating reports whether newBlocks have an event that must not wait for the library, or may locate a compacted event of h.
func (p *deferralPlanner) needsPromptLocating(ctx context.Context, h, newBlocks *block.Manifest, item *workItem) (isNeeded bool, err error) {
	if item.needsLibrary {
		err = p.reader.ReadEvents(ctx, p.store, newBlocks, block.SelectAll(0), func(r *block.MergedBatch) (err error) {
			if !isNeeded {
				isNeeded, err = p.Locator.NeedsPromptMaintenance(ctx, r.Events)
			}
			return err
		})
	}
	_, _, neighborRanges := partitionBlocks(newBlocks)
	widenByNeighborGap(neighborRanges)
	for i := 0; i < len(neighborRanges) && !isNeeded && err == nil; i++ {
		window := schema.Window{From: neighborRanges[i].First, To: neighborRanges[i].Last + 1}
		err = p.reader.ReadEvents(ctx, p.store, h.Filter(block.Origin.IsCompacted), block.Selection{Window: window}, func(r *block.MergedBatch) error {
			isNeeded = isNeeded || slices.ContainsFunc(r.Events, enrich.NeedsFilling)
			return nil
		})
	}
	return isNeeded, err
}

// isCompactionDue reports whether h has erased events, or delta blocks that are too many, too large, too old, about to expire or not
// indexed.
func (p *deferralPlanner) isCompactionDue(h *block.Manifest) bool {
	blockCount, byteCount, nextCutoff := 0, 0, schema.Time(0)
	if p.run.RetentionCutoff > 0 {
		nextCutoff = p.st.Schema.DayStart(p.st.Schema.ToDay(p.run.RetentionCutoff) + 1)
	}
	for i := range h.Blocks {
		meta := &h.Blocks[i]
		if origin := meta.Origin(); origin.Delta {
			if meta.Overflow || meta.First < nextCutoff || origin.Batch.Epoch <= p.run.LastDueRun || !p.indexedBatches.Has(origin.Batch) {
				return true
			}
			blockCount, byteCount = blockCount+1, byteCount+meta.Size
		}
	}
	return h.ErasedBefore > 0 || blockCount >= maxDeferredBlocks || byteCount >= maxDeferredBytes
}

// hasOverlap reports whether a run of newBlocks overlaps any other run of h. Only then can an event have another copy, or share its
// posting with another event, which needs a correction.
func hasOverlap(h, newBlocks *block.Manifest) bool {
	var ranges, newRanges []block.TimeRange
	for i := range h.Blocks {
		ranges = h.Blocks[i].AppendRunRanges(ranges)
	}
	for i := range newBlocks.Blocks {
		newRanges = newBlocks.Blocks[i].AppendRunRanges(newRanges)
	}
	overlapCount := 0
	for _, a := range newRanges {
		for _, b := range ranges {
			if a.Overlaps(b) {
				overlapCount++
			}
		}
	}
	return overlapCount > len(newRanges) // each overlaps itself
}

// saveDecisions stores the selected entities for the compaction phase, and the deferred ones for the run in which they are due.
func (p *deferralPlanner) saveDecisions(ctx context.Context) error {
	if !p.run.Defers {
		return nil
	}
	var b store.Batch
	name := journal.NewCorrectionBatch(p.run.Number, p.attempt)
	for flags, keys := range p.selectedKeys {
		p.st.PutEntityKeys(&b, journal.SelectedEntities, name, keys, flags)
	}
	p.st.PutEntityKeys(&b, journal.DeferredEntities, name, p.newlyDeferredKeys, journal.HasStations)
	return p.applyBatch(ctx, &b)
}

// readSelectedEntities returns the entities whose delta blocks the observe phase learned from.
func (t *task) readSelectedEntities(ctx context.Context) (workSet, error) {
	if !t.run.Defers {
		return t.readDirtyEntities(ctx)
	}
	// An interrupted attempt may have decided otherwise.
	name := journal.NewCorrectionBatch(t.run.Number, t.phaseRecords[observeCode][t.shard].Attempt)
	return t.readWorkSet(ctx, store.NewPrefixRange(journal.SelectedEntities.Row(t.shard), name.Append(nil)))
}

// recordDeferredRun lets later runs and readers know that the run's remaining delta blocks are indexed.
func (t *task) recordDeferredRun(ctx context.Context) error {
	if t.previousTotal.Deferred == 0 {
		return nil
	}
	return journal.PutDeferredRun(ctx, t.store, journal.DeferredRun{Number: t.run.Number, StartTime: t.run.StartTime, Complete: t.run.Complete})
}
