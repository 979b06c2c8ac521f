package maintain

import (
	"context"
	"slices"

	"spoor/bitmap"
	"spoor/ingest"
	"spoor/store"
	"spoor/store/block"
	"spoor/store/journal"
)

func (t *task) newIndexCompactor(ctx context.Context) (*bitmap.Compactor, error) {
	st, err := t.Journal.Refresh(ctx)
	if err != nil {
		return nil, err
	}
	f := &bitmap.Compactor{Store: t.store, Settings: t.st.Settings, CompleteBatches: t.run.Complete, Namer: block.ColumnNamer{Run: t.run.Number, Sequence: t.getFirstSequence()}}
	f.Incremental, f.RetentionCutoff = t.run.Incremental, t.run.RetentionCutoff
	if r := t.run.Rebuild; r != nil {
		f.UseBulkLoad, f.ReplacedDays = true, r.getReplacedDays
	}
	f.Erased, err = t.Index.Dictionary.GetErased(ctx, st)
	return f, err
}

// compactIndex merges the shard's index log into posting and bitmap blocks.
func (t *task) compactIndex(ctx context.Context) error {
	f, err := t.newIndexCompactor(ctx)
	if err != nil {
		return err
	}
	purges, err := t.ListPendingPurges(ctx)
	if err != nil {
		return err
	}
	f.HasPurges = len(purges) > 0
	from, to := t.getBucketRange()
	for _, family := range [...]journal.Family{journal.Postings, journal.Bitmaps} {
		for bucket := from; bucket < to; bucket++ {
			if err := f.Compact(ctx, family, bucket); err != nil {
				return err
			}
		}
	}
	t.result.ClearedDimensions = f.ClearedDimensions
	return f.Flush(ctx)
}

// computeBitClears returns the record that lets bitmap caches outlive the run, or the zero value to invalidate them.
func (t *task) computeBitClears(ctx context.Context) (journal.BitClears, error) {
	// A build that reports no ClearedDimensions can run tasks until the format is raised.
	if !t.run.Incremental || t.run.RaiseFormat {
		return journal.BitClears{}, nil
	}
	// A cache may have a superseded bit from an incomplete batch, which only the next run clears.
	if hasRevisions, err := t.Index.HasCompactedRevisions(ctx); err != nil || hasRevisions {
		return journal.BitClears{}, err
	}
	return t.st.Clears.AddRun(t.run.Number, t.previousTotal.ClearedDimensions), nil
}

// publishEpoch marks the epoch as compacted, so that readers skip its index log.
func (t *task) publishEpoch(ctx context.Context) error {
	if err := t.recordDeferredRun(ctx); err != nil {
		return err
	}
	clears, err := t.computeBitClears(ctx)
	if err != nil {
		return err
	}
	if _, err := t.Journal.AdvanceEpochs(ctx, journal.Epochs{Compacted: t.run.Number, NewestEventTime: t.previousTotal.NewestEventTime, Clears: clears}); err != nil {
		return err
	}
	if r := t.run.Rebuild; r != nil && r.Days == bitmap.AllDays() && len(t.run.UnindexedDimensions) > 0 {
		rebuilt := slices.DeleteFunc(slices.Clone(t.run.UnindexedDimensions), func(name string) bool { return !r.hasDimension(name) })
		if err := t.Journal.MarkIndexed(ctx, rebuilt); err != nil {
			return err
		}
	}
	if err := t.finishPurge(ctx); err != nil {
		return err
	}
	if t.run.RetentionCutoff > 0 {
		if err := ingest.ExpireRejects(ctx, t.store, t.run.RetentionCutoff); err != nil {
			return err
		}
	}
	if err := t.Follower.UpdateRetentionPin(ctx); err != nil {
		return err
	}
	minPinnedEpoch, err := t.Journal.ReadMinPinnedEpoch(ctx)
	if err != nil {
		return err
	}
	t.result.FirstRetainedEpoch = min(minPinnedEpoch, t.run.Number+1)
	return journal.DeleteProgress(ctx, t.store, t.run.FirstRetainedEpoch, t.result.FirstRetainedEpoch-1)
}

// clearIndexLog deletes the shard's index log. It includes the previous epoch, for batches written after the previous run's cleanup.
func (t *task) clearIndexLog(ctx context.Context) error {
	number := t.run.Number
	ranges := []store.Range{journal.ReprocessRequests.GetEpochRange(t.shard, number-1, number), journal.Observations.GetEpochRange(t.shard, number-1, number),
		journal.SelectedEntities.GetEpochRange(t.shard, number-1, number), journal.DeferredEntities.GetEpochRange(t.shard, t.run.FirstDueRun, t.run.LastDueRun)}
	if t.shard == 0 {
		ranges = append(ranges, journal.DeferredRuns.GetEpochRange(0, t.run.FirstDueRun, t.run.LastDueRun))
	}
	for bucket, to := t.getBucketRange(); bucket < to; bucket++ {
		ranges = append(ranges, journal.Postings.GetEpochRange(bucket, number-1, number), journal.Bitmaps.GetEpochRange(bucket, number-1, number))
	}
	if err := journal.DeleteCells(ctx, t.store, store.IndexLog, ranges, nil); err != nil {
		return err
	}
	// An incomplete batch may have written more since, so its dirty entities are kept for the next run.
	dirtyRanges := []store.Range{journal.DirtyEntities.GetEpochRange(t.shard, t.run.FirstRetainedEpoch, t.previousTotal.FirstRetainedEpoch-1)}
	return journal.DeleteCells(ctx, t.store, store.IndexLog, dirtyRanges, func(column []byte) bool {
		b := journal.ParseBatch(column)
		return b.Epoch < number || t.run.Complete.Has(b)
	})
}
