package backup

import (
	"context"
	"slices"

	"spoor/app/maintain"
	"spoor/bitmap"
	"spoor/store"
	"spoor/store/block"
	"spoor/store/journal"
)

// A restore has two maintenance runs. The first only indexes the compacted events. The second is the run that the source would have
// executed next, and needs those postings to find the events that its learned stations can locate.

// indexCompactedEvents executes the first run. No entity is dirty or has a purge request yet, so it writes no event block, and can have the
// number of the run that wrote the restored ones.
func (re *restorer) indexCompactedEvents(ctx context.Context) error {
	if re.lastRun == 0 {
		return nil
	}
	_, err := re.Maintainer.Run(ctx, maintain.Options{Workers: re.Workers, Rebuild: &maintain.Rebuild{Days: bitmap.AllDays()}})
	return err
}

// needsMaintenance reports whether a restored block must be compacted, or needs the interval summaries that a backup omits.
func needsMaintenance(meta block.Meta) bool { return meta.Origin().Delta || meta.Overflow }

// markDirtyEntities lists the entities for the second run.
func (re *restorer) markDirtyEntities(ctx context.Context) error {
	if !re.hasDirtyBlocks {
		return nil
	}
	var keys []journal.Key
	commitKeys := func() error {
		defer func() { keys = keys[:0] }()
		return re.Journal.NewWriter().Commit(ctx, func(b *store.Batch, name journal.Batch, st *journal.State) {
			st.PutEntityKeys(b, journal.DirtyEntities, name, keys, journal.HasStations)
		})
	}
	err := block.ScanManifests(ctx, re.Journal.Store, store.Events, store.NewFullSplit(), func(h *block.Manifest) error {
		if slices.ContainsFunc(h.Blocks, needsMaintenance) || slices.ContainsFunc(h.ErasedBlocks, needsMaintenance) {
			keys = append(keys, journal.Key(h.Row))
		}
		if len(keys) < 8*batchSize {
			return nil
		}
		return commitKeys()
	})
	if err != nil || len(keys) == 0 {
		return err
	}
	return commitKeys()
}
