package job

import (
	"context"
	"errors"

	"spoor/query"
)

// ReadResult returns the result of a run that is done, without the entities that have been erased.
func (r *Runner) ReadResult(ctx context.Context, id string) (*Result, error) {
	run, err := r.readRecord(ctx, id)
	switch {
	case err != nil:
		return nil, err
	case run.State == Running:
		return nil, query.NewError(ErrNotDone, "the run has finished %d of %d shards: wait until its state is done", run.ShardsDone, run.ShardCount)
	case run.Error != "":
		return nil, query.NewError(ErrResultGone, "the run has no result: %s", run.Error)
	case run.State == Cancelled:
		return nil, query.NewError(ErrResultGone, "the run was cancelled")
	case run.Kind == KindRule:
		return nil, query.NewError(ErrResultGone, "a rule's run has no result except its counts and its label")
	case run.Expires == 0:
		return nil, errResultExpired
	}
	result, err := r.loadResult(ctx, run)
	if errors.Is(err, errIncompleteBlob) { // the result was deleted concurrently
		return nil, errResultExpired
	}
	return result, err
}

var errResultExpired = query.NewError(ErrResultGone, "the result was deleted, or has expired 24 hours after the run: start the run again")

func (r *Runner) loadResult(ctx context.Context, run *record) (*Result, error) {
	// The slot also bounds the number of decoded plans.
	if err := r.mergeSlots.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer r.mergeSlots.Release(1)
	x, err := r.loadExecution(ctx, run)
	if err != nil {
		return nil, err
	}
	checkpoints, err := r.readCheckpoints(ctx, run.ID)
	if err != nil {
		return nil, err
	}
	result, err := x.mergeOutputs(ctx, checkpoints, false)
	if err != nil {
		return nil, err
	}
	if response, ok := result.Response.(query.CohortResult); ok {
		response.Notes().Saved = run.Saved
	}
	return result, nil
}

// mergeOutputs requires one of mergeSlots.
func (x *execution) mergeOutputs(ctx context.Context, checkpoints map[int]checkpoint, savesLabel bool) (*Result, error) {
	if len(checkpoints) < x.countShards() {
		return nil, errIncompleteBlob
	}
	return x.work.merge(ctx, func(visit func([]byte) error) error {
		for shard := range x.countShards() {
			data, err := x.readOutput(ctx, shard, checkpoints[shard])
			if err == nil {
				err = visit(data)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}, savesLabel)
}

// readOutput computes the shard again if its stored output may describe an erased entity.
func (x *execution) readOutput(ctx context.Context, shard int, c checkpoint) ([]byte, error) {
	isStale, err := x.isStale(ctx, x.plan, shard, c)
	if err != nil {
		return nil, err
	}
	if !isStale {
		data, err := getOutputBlob(x.id, shard, c.Attempt).read(ctx, x.Journal.Store, c.Bytes)
		// A purge may have deleted the output after an erasure that this process has not yet seen.
		if c.ErasedCount == nil || !errors.Is(err, errIncompleteBlob) {
			return data, err
		}
	}
	output, err := x.work.computeShard(ctx, shard)
	if err != nil {
		return nil, err
	}
	return output.data, nil
}
