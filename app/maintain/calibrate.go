package maintain

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"github.com/zeebo/xxh3"

	"spoor/bitmap/dictionary"
	"spoor/enrich/learn"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
	"spoor/store/journal"
)

const (
	// maxCalibrationEntities is the number of entities that a run samples, and that each observe task nominates.
	maxCalibrationEntities = 32
	// maxCalibrationReads limits the events that are read of one sampled entity.
	maxCalibrationReads = 1 << 15
)

// calibrationSample is a uniform sample of the entities whose new events can calibrate radii, which differs in each run.
type calibrationSample [][]byte

func (s *calibrationSample) add(key []byte, runNumber uint32) {
	index, exists := slices.BinarySearchFunc(*s, key, func(a, b []byte) int {
		return cmp.Compare(xxh3.HashSeed(a, uint64(runNumber)), xxh3.HashSeed(b, uint64(runNumber)))
	})
	if !exists && index < maxCalibrationEntities {
		*s = slices.Insert(*s, index, slices.Clone(key))[:min(len(*s)+1, maxCalibrationEntities)]
	}
}

// nominateForCalibration offers an entity to the run's sample, if one of its new events qualifies.
func (t *task) nominateForCalibration(h *block.Manifest, events []*schema.Event) {
	if h.ErasedBefore == 0 && slices.ContainsFunc(events, learn.IsCalibrationSample) {
		t.result.CalibrationSample.add(h.Row, t.run.Number)
	}
}

// calibrateRadii updates the library's calibration from the sampled entities. It follows learning, so that a store's first run can
// calibrate too, and precedes the relocation of events.
func (t *task) calibrateRadii(ctx context.Context) error {
	var sample calibrationSample
	for _, record := range t.phaseRecords[observeCode] {
		var r result
		if err := json.Unmarshal(record.Result, &r); err != nil {
			return err
		}
		for _, key := range r.CalibrationSample {
			sample.add(key, t.run.Number)
		}
	}
	if len(sample) == 0 {
		return nil
	}
	library, err := t.Locator.OpenCachedLibrary(ctx)
	if err != nil {
		return err
	}
	calibrator, err := learn.NewCalibrator(ctx, library, t.run.Number)
	if err != nil {
		return err
	}
	entities := workSet{}
	for _, key := range sample {
		entities.getOrAdd(journal.Key(key))
	}
	var reader block.EntityReader
	remainingEntities := len(entities)
	err = t.forEachWorkItem(ctx, entities, func(h *block.Manifest, _ dictionary.Entry, _ *workItem) error {
		limit := calibrator.RemainingCount / remainingEntities
		if remainingEntities--; limit == 0 {
			return nil
		}
		track, err := t.readCalibrationTrack(ctx, &reader, h, limit)
		if err != nil {
			return err
		}
		return calibrator.AddTrack(ctx, track)
	})
	if err != nil {
		return err
	}
	return calibrator.Save(ctx)
}

// readCalibrationTrack returns up to limit of an entity's new events that qualify as samples.
func (t *task) readCalibrationTrack(ctx context.Context, reader *block.EntityReader, h *block.Manifest, limit int) (track []schema.Event, err error) {
	h.Blocks, _, _ = partitionBlocks(h)
	readCount := 0
	err = reader.ReadEvents(ctx, t.store, h, block.Selection{Window: schema.Window{From: t.run.RetentionCutoff, To: schema.MaxTime}, LimitHint: limit}, func(r *block.MergedBatch) error {
		for _, e := range r.Events {
			if learn.IsCalibrationSample(e) {
				track = append(track, *e.Clone())
			}
			if readCount++; len(track) == limit || readCount == maxCalibrationReads {
				return store.ErrStopIteration
			}
		}
		return nil
	})
	return track, store.IgnoreStopIteration(err)
}
