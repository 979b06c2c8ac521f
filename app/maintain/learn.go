package maintain

import (
	"bytes"
	"context"
	"slices"

	"spoor/bitmap"
	"spoor/bitmap/dictionary"
	"spoor/enrich"
	"spoor/enrich/learn"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
	"spoor/store/journal"
)

// collectObservations selects the shard's entities to compact, and stores the station observations of their new, superseded and erased
// events. Learning is not idempotent, so its inputs are fixed before any is applied and before any event is compacted.
func (t *task) collectObservations(ctx context.Context) error {
	const maxBytes = 48 << 20
	a, err := t.readDirtyEntities(ctx)
	if err != nil {
		return err
	}
	erased := workSet{}
	purges, err := t.addPurges(ctx, erased)
	if err != nil {
		return err
	}
	parts := 0
	drain := func(observations *learn.Observations) error {
		var b store.Batch
		for _, chunk := range observations.Drain(t.st.ShardCount()) {
			parts++
			b.Put(store.IndexLog, journal.Observations.Row(chunk.Shard), journal.NewCorrectionBatch(t.run.Number, t.attempt).EncodeColumn(t.shard, parts), chunk.Data)
		}
		return t.applyBatch(ctx, &b)
	}
	add := func(observations *learn.Observations, e *schema.Event) error {
		if observations.Add(e); observations.Bytes() > maxBytes {
			return drain(observations)
		}
		return nil
	}
	subtracted, retracted, merged := learn.Observations{Operation: learn.Subtract}, learn.Observations{Operation: learn.Retract}, learn.Observations{Operation: learn.Merge}
	if err := t.forEachLearnedErasedEvent(ctx, erased, func(e *schema.Event) error { return add(&subtracted, e) }); err != nil {
		return err
	}
	if err := drain(&subtracted); err != nil {
		return err
	}
	replace := func(old, replacement *schema.Event) error {
		if err := add(&retracted, old); err != nil {
			return err
		}
		return add(&merged, replacement)
	}
	planner, err := t.newDeferralPlanner(ctx, len(a))
	if err != nil {
		return err
	}
	var reader, compactedReader block.EntityReader
	err = t.forEachWorkItem(ctx, a, func(h *block.Manifest, _ dictionary.Entry, item *workItem) error {
		if isSelected, err := planner.selectEntity(ctx, h, item); err != nil || !isSelected {
			return err
		}
		delta, compacted, deltaRanges := partitionBlocks(h)
		// Compacted blocks are read only to detect duplicates and superseded copies.
		overlapping := *h
		overlapping.Blocks = slices.DeleteFunc(compacted, func(r block.Meta) bool {
			return !slices.ContainsFunc(deltaRanges, r.Overlaps)
		})
		// An event without observations can still supersede one that has them.
		if !item.needsLibrary && len(overlapping.Blocks) == 0 {
			return nil
		}
		h.Blocks = append(delta, overlapping.Blocks...)
		sel := block.Selection{Window: schema.Window{From: t.run.RetentionCutoff, To: schema.MaxTime}}
		return reader.ReadEvents(ctx, t.store, h, sel, func(r *block.MergedBatch) error {
			t.nominateForCalibration(h, r.Uncompacted)
			for _, e := range r.Uncompacted {
				if err := add(&merged, e); err != nil {
					return err
				}
			}
			return t.forEachSupersededEvent(ctx, &compactedReader, &overlapping, r, replace)
		})
	})
	if err != nil {
		return err
	}
	if err := drain(&retracted); err != nil {
		return err
	}
	if err := drain(&merged); err != nil {
		return err
	}
	if err := planner.saveDecisions(ctx); err != nil {
		return err
	}
	return t.advancePurges(ctx, purges, purgeRequested, purgeObserved)
}

func (t *task) applyObservations(ctx context.Context, chunks [][]byte) ([]enrich.Key, error) {
	library, err := t.Locator.OpenCachedLibrary(ctx)
	if err != nil {
		return nil, err
	}
	return learn.Apply(ctx, library, t.run.Number, chunks)
}

// learnStations updates one shard of the library's stations, and requests reprocessing of entities with improvable or expired events.
func (t *task) learnStations(ctx context.Context) error {
	var chunks [][]byte
	ranges := []store.Range{journal.Observations.GetEpochRange(t.shard, t.run.Number, t.run.Number)}
	err := t.store.Read(ctx, store.IndexLog, ranges, func(_ int, column, value []byte) error {
		// An interrupted attempt wrote duplicates of some observations.
		if isDiscardColumn(column) || journal.ParseBatch(column).Number == t.phaseRecords[observeCode][journal.ParseSource(column)].Attempt {
			chunks = append(chunks, bytes.Clone(value))
		}
		return nil
	})
	var changed []enrich.Key
	if err == nil && len(chunks) > 0 {
		changed, err = t.applyObservations(ctx, chunks)
	}
	if err != nil {
		return err
	}
	t.result.Learned = int64(len(changed))

	// Only compacted events need a request: delta blocks are relocated when they are compacted.
	r := &reprocessWriter{task: t, timeRanges: map[dictionary.Ordinal][]block.TimeRange{}}
	if t.run.RetentionCutoff > 0 {
		err = r.addActiveEntities(ctx, bitmap.Days{To: t.st.Schema.ToDay(t.run.RetentionCutoff)}, block.TimeRange{})
	}
	if err == nil && t.run.Number > 1 {
		err = r.addStationObservers(ctx, changed)
	}
	if err != nil {
		return err
	}
	return r.flush(ctx)
}

// An erased entity's observations leave the library by one of two routes. Normally the observe
// phase lists them, and the same run subtracts them and then deletes the events. If the erasure
// arrives after that phase, it is unknown which events were learned, so the task that deletes
// them makes the next run discard their tiles.

// discardSequenceFlag marks the index log columns of discards. Discards are idempotent, so every attempt's are applied.
const discardSequenceFlag = 1 << 31

func isDiscardColumn(column []byte) bool {
	return journal.ParseBatch(column).Number&discardSequenceFlag != 0
}

// forEachLearnedErasedEvent visits the erased events of the entities in a that a run has compacted, and so learned from.
func (t *task) forEachLearnedErasedEvent(ctx context.Context, a workSet, visit func(*schema.Event) error) error {
	var reader block.EntityReader
	return t.forEachWorkItem(ctx, a, func(h *block.Manifest, _ dictionary.Entry, _ *workItem) error {
		compacted := block.Manifest{Table: h.Table, Row: h.Row, Blocks: slices.DeleteFunc(h.Blocks, func(r block.Meta) bool { return r.Origin().Delta })}
		return reader.ReadEvents(ctx, t.store, &compacted, block.Selection{Window: schema.Window{To: h.ErasedUntil()}}, func(r *block.MergedBatch) error {
			for _, e := range r.Events {
				if h.IsErased(e.Time) {
					if err := visit(e); err != nil {
						return err
					}
				}
			}
			return nil
		})
	})
}

// putDiscards moves f.discards to b, for the next run's learn phase.
func (ec *eventCompactor) putDiscards(b *store.Batch) {
	name := journal.NewCorrectionBatch(ec.run.Number+1, ec.sequence|discardSequenceFlag)
	for part, chunk := range ec.discards.Drain(ec.st.ShardCount()) {
		b.Put(store.IndexLog, journal.Observations.Row(chunk.Shard), name.EncodeColumn(ec.shard, part), chunk.Data)
	}
}

// PreviewUnlearning returns the next run's library changes for pending erasures. Call it inside RunExclusive.
func (m *Maintainer) PreviewUnlearning(ctx context.Context) (*learn.Preview, error) {
	last, err := m.readRunRecord(ctx)
	if err != nil {
		return nil, err
	}
	requests, err := m.ListPendingPurges(ctx)
	if err != nil {
		return nil, err
	}
	erased := workSet{}
	for _, request := range requests {
		erased.getOrAdd(request.Key)
	}
	t := task{Maintainer: m, store: m.Journal.Store, run: last}
	observations := learn.Observations{Operation: learn.Subtract}
	err = t.forEachLearnedErasedEvent(ctx, erased, func(e *schema.Event) error {
		observations.Add(e)
		return nil
	})
	if err != nil {
		return nil, err
	}
	var chunks [][]byte
	for _, chunk := range observations.Drain(1) {
		chunks = append(chunks, chunk.Data)
	}
	var discards []store.Range
	for shard := range m.Journal.LastState().ShardCount() {
		discards = append(discards, journal.Observations.GetEpochRange(shard, last.Number+1, last.Number+1))
	}
	err = t.store.Read(ctx, store.IndexLog, discards, func(_ int, _, value []byte) error {
		chunks = append(chunks, bytes.Clone(value))
		return nil
	})
	if err != nil {
		return nil, err
	}
	return learn.NewPreview(chunks)
}
