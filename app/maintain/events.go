package maintain

import (
	"bytes"
	"context"
	"errors"
	"math"
	"slices"
	"sort"

	"spoor/bitmap"
	"spoor/bitmap/dictionary"
	"spoor/enrich"
	"spoor/enrich/learn"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
	"spoor/store/journal"
)

// flushThresholdBytes is the buffered size at which a task flushes, so that small entities share a write.
const flushThresholdBytes = 16 << 20

// New events are merged with adjacent blocks only if there are this many, so that a few events do not cause a rewrite in every run.
const minNeighborCount = 3

// eventCompactor compacts entities' event blocks.
type eventCompactor struct {
	*task
	corrector
	reader         block.EntityReader
	compactor      block.Compactor
	edit           block.Edit
	sorter         bitmap.Partitioner
	sequence       uint32
	track          []schema.Event
	indexedBatches journal.Progress
	// discards are the observations of erased events that the observe phase did not subtract.
	discards learn.Observations

	outputs     []block.Meta // the output blocks of the current entity
	summaryRows [][]byte     // the entities whose summaries must be updated
}

// compactEvents compacts the shard's entities, and appends the resulting posting and bitmap corrections to the index log.
func (t *task) compactEvents(ctx context.Context) error {
	a, err := t.readSelectedEntities(ctx)
	if err != nil {
		return err
	}
	if err := t.addReprocessRequests(ctx, a); err != nil {
		return err
	}
	purges, err := t.addPurges(ctx, a)
	if err != nil || len(a) == 0 {
		return err
	}
	if err := t.Locator.Sync(ctx); err != nil {
		return err
	}
	f := &eventCompactor{task: t, corrector: newCorrector(t.st.Settings), sequence: t.getFirstSequence(), discards: learn.Observations{Operation: learn.Discard}}
	if f.indexedBatches, err = t.readIndexedBatches(ctx); err != nil {
		return err
	}
	err = t.forEachWorkItem(ctx, a, func(h *block.Manifest, entry dictionary.Entry, e *workItem) error {
		if err := f.compactEntity(ctx, h, entry, e); err != nil {
			return err
		}
		return f.flushIfFull(ctx)
	})
	if err != nil {
		return err
	}
	if err := f.flush(ctx); err != nil {
		return err
	}
	if err := f.updateSummaries(ctx); err != nil {
		return err
	}
	return t.advancePurges(ctx, purges, purgeObserved, purgeCompacted)
}

// flush writes new blocks, then their corrections, and only then deletes old blocks. After a crash, the next attempt therefore finds and
// corrects for every copy that was ever indexed.
func (ec *eventCompactor) flush(ctx context.Context) error {
	var b store.Batch
	ec.edit.AppendPuts(&b)
	ec.indexer.Flush(&ec.delta)
	ec.sequence++
	ec.sorter.Put(&b, ec.st.Settings, journal.NewCorrectionBatch(ec.run.Number, ec.sequence), ec.shard, &ec.delta)
	ec.putDiscards(&b)
	ec.edit.AppendRemovals(&b)
	err := ec.applyBatch(ctx, &b)
	for i := range ec.outputs {
		ec.outputs[i].Body = bytes.Clone(ec.outputs[i].Body)
	}
	ec.edit.Reset()
	ec.delta.Reset()
	return err
}

func (ec *eventCompactor) flushIfFull(ctx context.Context) error {
	if ec.edit.Bytes()+ec.delta.Bytes()+ec.discards.Bytes() < flushThresholdBytes {
		return nil
	}
	return ec.flush(ctx)
}

func (ec *eventCompactor) compactEntity(ctx context.Context, h *block.Manifest, entry dictionary.Entry, e *workItem) error {
	ec.outputs = ec.outputs[:0]
	if h.ErasedBefore > 0 {
		if err := ec.edit.RemoveOrphans(ctx, ec.store, h, ec.isFromLaterEpoch); err != nil {
			return err
		}
	}
	delta, compacted, timeRanges := partitionBlocks(h)
	var deferred []block.Meta
	if !e.isSelected { // the observe phase did not learn from them
		deferred = slices.DeleteFunc(delta, func(r block.Meta) bool { return !ec.indexedBatches.Has(r.Origin().Batch) })
		delta, timeRanges = nil, nil
	}
	newBytes, reindex := 0, e.flags&journal.OutdatedSchema != 0 || h.ErasedBefore > 0
	for i := range delta {
		newBytes, reindex = newBytes+delta[i].Size, reindex || !ec.indexedBatches.Has(delta[i].Origin().Batch)
	}
	if e.purge {
		timeRanges = append(timeRanges, block.TimeRange{Last: schema.MaxTime})
	}
	for i := range compacted {
		// An attempt may have been killed before it had indexed its output.
		if compacted[i].Run() == ec.run.Number || h.IsErased(compacted[i].Last) {
			timeRanges = append(timeRanges, compacted[i].TimeRange)
		}
	}
	dropBefore := max(h.ErasedBefore, ec.run.RetentionCutoff)
	if slices.ContainsFunc(compacted, func(r block.Meta) bool { return r.First < dropBefore }) {
		timeRanges = append(timeRanges, block.TimeRange{Last: dropBefore - 1})
	}
	if e.flags&journal.HasStations != 0 {
		widenByNeighborGap(timeRanges)
	}
	if len(e.reprocessRanges) > 0 {
		widenByNeighborGap(e.reprocessRanges)
		canImprove, err := ec.canImprovePositions(ctx, h, compacted, e.reprocessRanges)
		if err != nil {
			return err
		}
		if canImprove {
			timeRanges = append(timeRanges, e.reprocessRanges...)
		}
	}
	plan := block.NewCountedPlan(compacted, timeRanges, newBytes, minNeighborCount)
	inputs := block.Manifest{Table: h.Table, Row: h.Row, Blocks: append(delta, plan.Inputs...)}
	if len(inputs.Blocks) == 0 {
		ec.updateIndexes(h, compacted)
		return nil
	}
	ec.result.Entities++
	row, end := bytes.Clone(h.Row), schema.Time(0)
	for i := range inputs.Blocks {
		end = max(end, inputs.Blocks[i].Last)
	}
	ec.result.NewestEventTime = max(ec.result.NewestEventTime, min(end, ec.run.StartTime))
	err := ec.reader.ReadEvents(ctx, ec.store, &inputs, block.Selection{Window: schema.UnboundedWindow()}, func(r *block.MergedBatch) error {
		hasMore := r.Events[len(r.Events)-1].Time < end
		if h.ErasedBefore > 0 {
			ec.purgeErased(r, h, e)
		}
		ec.result.Expired += ec.dropEventsBefore(r, entry.Ordinal, ec.run.RetentionCutoff)
		if len(r.Events) == 0 {
			return nil
		}
		if err := ec.repairBatch(ctx, r, &entry, reindex); err != nil {
			return err
		}
		ec.compactor.Compact(r.Events, &plan, hasMore, func(meta block.Meta, body []byte) {
			meta.Column = block.ColumnNamer{Run: ec.run.Number, Sequence: ec.attempt}.EncodeColumn(len(ec.outputs))
			ec.outputs = append(ec.outputs, ec.edit.Put(store.Events, row, meta, body))
		})
		return ec.flushIfFull(ctx)
	})
	retained := plan.ListRetained(compacted)
	if err == nil && len(ec.candidateBits) > 0 {
		err = ec.clearStaleBits(ctx, h, entry.Ordinal, slices.Concat(retained, deferred))
	}
	ec.updateIndexes(h, append(ec.outputs, retained...))
	for i := range inputs.Blocks {
		ec.edit.Remove(h, &inputs.Blocks[i])
	}
	return err
}

// purgeErased removes the erased events from r and from the index.
func (ec *eventCompactor) purgeErased(r *block.MergedBatch, h *block.Manifest, e *workItem) {
	extractErased := func(list *[]*schema.Event) (erased []*schema.Event) {
		*list = slices.DeleteFunc(*list, func(event *schema.Event) bool {
			isErased := h.IsErased(event.Time)
			if isErased {
				erased = append(erased, event)
			}
			return isErased
		})
		return erased
	}
	erased := block.MergedBatch{Events: extractErased(&r.Events), Conflicting: extractErased(&r.Conflicting), Uncompacted: extractErased(&r.Uncompacted)}
	if h.ErasedBefore > e.unlearnedBefore {
		for _, event := range slices.Concat(erased.Events, erased.Conflicting) {
			ec.discards.Add(event)
		}
	}
	ec.result.Purged += ec.dropEventsBefore(&erased, dictionary.InvalidOrdinal, schema.MaxTime) // compacting any key drops erased ordinals, so the correction only marks the key dirty
}

// widenByNeighborGap extends each range by enrich.MaxNeighbourGap, since events that close affect each other's positions.
func widenByNeighborGap(timeRanges []block.TimeRange) {
	gap := schema.Time(enrich.MaxNeighbourGap.Milliseconds())
	for i := range timeRanges {
		timeRanges[i].First, timeRanges[i].Last = timeRanges[i].First-gap, timeRanges[i].Last+gap
	}
}

// canImprovePositions relocates compacted events as a dry run, so that blocks are rewritten only if a position changes.
func (ec *eventCompactor) canImprovePositions(ctx context.Context, h *block.Manifest, compacted []block.Meta, timeRanges []block.TimeRange) (bool, error) {
	candidateBlocks := block.Manifest{Table: h.Table, Row: h.Row, Blocks: block.NewCountedPlan(compacted, timeRanges, 0, math.MaxInt).Inputs, ErasedBefore: h.ErasedBefore}
	err := ec.reader.ReadEvents(ctx, ec.store, &candidateBlocks, block.Selection{Window: schema.UnboundedWindow()}, func(r *block.MergedBatch) error {
		changes, err := ec.refinePositions(ctx, r.Events)
		if len(changes) > 0 {
			return store.ErrStopIteration
		}
		return err
	})
	if errors.Is(err, store.ErrStopIteration) {
		return true, nil
	}
	return false, err
}

// refinePositions locates copies of events in f.track.
func (ec *eventCompactor) refinePositions(ctx context.Context, events []*schema.Event) ([]enrich.Change, error) {
	if !slices.ContainsFunc(events, enrich.IsRefinable) {
		return nil, nil
	}
	ec.track = ec.track[:0]
	for _, e := range events {
		ec.track = append(ec.track, *e)
	}
	return ec.Locator.Refine(ctx, [][]schema.Event{ec.track})
}

// repairBatch relocates r's events, and corrects their postings and bitmaps.
func (ec *eventCompactor) repairBatch(ctx context.Context, r *block.MergedBatch, entry *dictionary.Entry, reindex bool) error {
	if entry.Ordinal == dictionary.InvalidOrdinal { // the events postdate an erasure, but were indexed under the retired ordinal
		found, err := ec.Index.Dictionary.Find(ctx, ec.Journal.LastState(), []string{r.Events[0].Entity}, func(int) schema.Time { return r.Events[0].Time })
		if err != nil {
			return err
		}
		*entry = found[0]
	}
	changes, err := ec.refinePositions(ctx, r.Events)
	if err != nil {
		return err
	}
	ec.result.Compacted, ec.result.Located = ec.result.Compacted+int64(len(r.Uncompacted)), ec.result.Located+int64(len(changes))
	var moved []*schema.Event
	for _, c := range changes {
		e, old := r.Events[c.Event], &ec.track[c.Event]
		if e.Position, old.Position = old.Position, c.OldPosition; !isSamePlace(&e.Position, &old.Position) {
			moved = append(moved, old)
		}
	}
	if entry.Ordinal == dictionary.InvalidOrdinal { // the entity was concurrently erased again
		return nil
	}
	if reindex {
		ec.st.Schema.ForEachDay(r.Events, func(day schema.Day, events []*schema.Event) { ec.indexer.Add(&ec.delta, entry.Ordinal, day, events) })
	}
	ec.correctIndex(entry.Ordinal, r, moved)
	return nil
}

func isSamePlace(a, b *schema.Position) bool {
	if a.Source == schema.NoSource || b.Source == schema.NoSource || a.HasPlace() != b.HasPlace() {
		return false
	}
	return a.Place() == b.Place() || !a.HasPlace() && a.Place().District() == b.Place().District()
}

// clearStaleBits clears each candidate bit that no remaining event of its day has.
func (ec *eventCompactor) clearStaleBits(ctx context.Context, h *block.Manifest, o dictionary.Ordinal, retained []block.Meta) error {
	if slices.ContainsFunc(ec.outputs, func(r block.Meta) bool { return r.Overflow }) {
		if err := ec.flush(ctx); err != nil {
			return err
		}
	}
	days := ec.getCandidateDays()
	after := block.Manifest{Table: h.Table, Row: h.Row, Blocks: append(retained, ec.outputs...), ErasedBefore: h.ErasedBefore}
	err := ec.reader.ReadEvents(ctx, ec.store, &after, block.Selection{Window: days.ToWindow(ec.st.Schema)}, func(r *block.MergedBatch) error {
		ec.retainEventBits(r.Events)
		return nil
	})
	ec.clearCandidateBits(o)
	return err
}

// countEventsBefore returns the number of sorted events that are earlier than t.
func countEventsBefore(events []*schema.Event, t schema.Time) int {
	return sort.Search(len(events), func(i int) bool { return events[i].Time >= t })
}
