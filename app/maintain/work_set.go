package maintain

import (
	"bytes"
	"context"
	"maps"
	"slices"

	"spoor/bitmap/dictionary"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
	"spoor/store/journal"
)

// workItem has the reasons for which a maintenance run processes an entity.
type workItem struct {
	flags journal.Flags
	// isSelected says that the run compacts its delta blocks.
	isSelected bool
	// needsLibrary says that one of its new events may teach a station, or be waiting for one.
	needsLibrary bool
	// reprocessRanges cover the events whose positions may now improve.
	reprocessRanges []block.TimeRange
	purge           bool
	// unlearnedBefore is the bound of the latest erasure whose observations the run has subtracted.
	unlearnedBefore schema.Time
}

// workSet is the entities that a run processes in one shard.
type workSet map[journal.Key]*workItem

func (s workSet) getOrAdd(k journal.Key) *workItem {
	e := s[k]
	if e == nil {
		e = new(workItem)
		s[k] = e
	}
	return e
}

// readDirtyEntities returns the entities written in the run's epoch or in the previous epoch's incomplete batches, and the deferred ones
// that are due.
func (t *task) readDirtyEntities(ctx context.Context) (workSet, error) {
	return t.readWorkSet(ctx, journal.DirtyEntities.GetEpochRange(t.shard, t.run.Number-1, t.run.Number),
		journal.DeferredEntities.GetEpochRange(t.shard, t.run.FirstDueRun, t.run.LastDueRun))
}

func (t *task) readWorkSet(ctx context.Context, ranges ...store.Range) (workSet, error) {
	a := workSet{}
	return a, t.Journal.ReadEntityKeys(ctx, ranges, func(_ journal.Batch, k journal.Key, flags journal.Flags) {
		e := a.getOrAdd(k)
		e.flags, e.isSelected = e.flags|flags, true
		e.needsLibrary = e.needsLibrary || flags&(journal.HasStations|journal.NoLibraryWork) == journal.HasStations
	})
}

// isFromLaterEpoch reports whether r is a delta block that belongs to a later run.
func (t *task) isFromLaterEpoch(r block.Meta) bool { return r.Origin().Batch.Epoch > t.run.Number }

// forEachWorkItem visits each entity in a with its manifest and dictionary entry, which it reads in batches.
func (t *task) forEachWorkItem(ctx context.Context, a workSet, visit func(*block.Manifest, dictionary.Entry, *workItem) error) error {
	keys := slices.SortedFunc(maps.Keys(a), func(x, y journal.Key) int { return bytes.Compare(x[:], y[:]) })
	var arena block.Arena
	for chunk := range slices.Chunk(keys, 128) {
		rows := make([][]byte, len(chunk))
		for i := range chunk {
			rows[i] = chunk[i][:]
		}
		arena.Reset()
		manifests, err := block.ReadManifests(ctx, t.store, store.Events, rows, schema.UnboundedWindow(), &arena)
		if err != nil {
			return err
		}
		// An erasure marks the manifest before it changes the dictionary.
		entries, err := t.Index.Dictionary.ReadCached(ctx, chunk, func(i int) schema.Time { return manifests[i].ErasedBefore })
		for i := 0; i < len(manifests) && err == nil; i++ {
			h := &manifests[i]
			h.ErasedBefore = max(h.ErasedBefore, entries[i].ErasedBefore)
			h.Blocks = slices.DeleteFunc(append(h.Blocks, h.ErasedBlocks...), t.isFromLaterEpoch)
			err = visit(h, entries[i], a[chunk[i]])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// partitionBlocks separates h's delta and compacted blocks, and returns the time ranges of the delta blocks' runs.
func partitionBlocks(h *block.Manifest) (delta, compacted []block.Meta, deltaRanges []block.TimeRange) {
	for i := range h.Blocks {
		if meta := &h.Blocks[i]; meta.Origin().IsCompacted() {
			compacted = append(compacted, *meta)
		} else {
			delta, deltaRanges = append(delta, *meta), meta.AppendRunRanges(deltaRanges)
		}
	}
	return delta, compacted, deltaRanges
}
