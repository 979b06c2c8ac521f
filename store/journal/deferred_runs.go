package journal

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"

	"spoor/schema"
	"spoor/store"
)

// DeferredRun is a maintenance run that indexed some delta blocks, and left them for a later run to compact.
type DeferredRun struct {
	Number    uint32      `json:"-"`
	StartTime schema.Time `json:"start_time"`
	// Complete has the batches that the run indexed.
	Complete Progress `json:"complete"`
}

// PutDeferredRun records run, until a later one has compacted all of its delta blocks.
func PutDeferredRun(ctx context.Context, s store.Store, run DeferredRun) error {
	value, err := json.Marshal(run)
	if err != nil {
		return err
	}
	return store.Put(ctx, s, store.IndexLog, DeferredRuns.Row(0), NewCorrectionBatch(run.Number, 0).Append(nil), value)
}

// ReadDeferredRuns returns the recorded runs from number first on, in order.
func ReadDeferredRuns(ctx context.Context, s store.Store, first uint32) (runs []DeferredRun, err error) {
	err = s.Read(ctx, store.IndexLog, []store.Range{DeferredRuns.GetEpochRange(0, first, math.MaxUint32)}, func(_ int, column, value []byte) error {
		run := DeferredRun{Number: ParseBatch(column).Epoch}
		if err := json.Unmarshal(value, &run); err != nil {
			return fmt.Errorf("%w: invalid record of deferred maintenance run %d: %w", store.ErrCorrupt, run.Number, err)
		}
		runs = append(runs, run)
		return nil
	})
	return runs, err
}

// ReadDeferredBatches returns the batches of epochs first to last that are in the compacted index, and may still have delta blocks.
func ReadDeferredBatches(ctx context.Context, s store.Store, first, last uint32) (Progress, error) {
	runs, err := ReadDeferredRuns(ctx, s, first)
	batches := Progress{}
	for _, run := range runs {
		if run.Number <= last {
			maps.Copy(batches, run.Complete)
		}
	}
	return batches, err
}
