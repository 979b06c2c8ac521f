package job

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"spoor/internal/etag"
	"spoor/internal/retry"
	"spoor/query"
	"spoor/schema"
	"spoor/store"
)

const (
	// maxAttempts ends a run whose shard keeps killing the process that takes it. Attempts that end in a transient error do not count.
	maxAttempts    = 20
	maxOutputBytes = 512 << 20
	// planTimeout is how long after a run's record its plan may be incomplete.
	planTimeout = schema.Time(2 * time.Minute / time.Millisecond)
)

// execution is a run whose plan this process has loaded.
type execution struct {
	*Runner
	id, labelName string
	plan          *plan
	work          work
}

func (r *Runner) loadExecution(ctx context.Context, run *record) (*execution, error) {
	if _, err := r.Journal.Refresh(ctx); err != nil { // the run sees every write that preceded it, on any server
		return nil, err
	}
	p, err := r.readPlan(ctx, run)
	if err != nil {
		return nil, err
	}
	return &execution{r, run.ID, run.SaveAsName, p, r.newWork(run.Kind, p)}, nil
}

// executeRun takes the run's tasks until it has ended or ctx is done. It waits out transient errors, and any other fails the run.
func (r *Runner) executeRun(ctx context.Context, id string) {
	var x *execution
	for range retry.Attempts(ctx, retry.NewExponentialBackoff(10*time.Millisecond, pollInterval)) {
		run, err := r.readRecord(ctx, id)
		if errors.Is(err, query.ErrNotFound) || err == nil && run.State != Running {
			return
		}
		if err == nil && x == nil {
			if x, err = r.loadExecution(ctx, run); errors.Is(err, errIncompleteBlob) && r.Journal.Now() < run.Started+planTimeout {
				continue
			}
		}
		if err == nil {
			if err = x.takeTasks(ctx); errors.Is(err, store.ErrUnavailable) {
				x.recordRetry(ctx)
			}
		}
		if err != nil && ctx.Err() == nil && !errors.Is(err, store.ErrUnavailable) {
			err = r.failRun(ctx, id, err)
		}
		r.logError(ctx, "a task of a run failed and will be retried", err)
	}
}

// takeTasks executes the shards that no other process holds. If all are then complete, it finishes the run.
func (x *execution) takeTasks(ctx context.Context) error {
	checkpoints, err := x.readCheckpoints(ctx, x.id)
	if err != nil {
		return err
	}
	// Processes that start at different shards rarely contend for a lease.
	for _, shard := range rand.Perm(x.countShards()) {
		if _, isComplete := checkpoints[shard]; isComplete {
			continue
		}
		if isExecuted, err := x.tryShard(ctx, shard); err != nil {
			return err
		} else if !isExecuted {
			continue
		}
		if checkpoints, err = x.readCheckpoints(ctx, x.id); err != nil {
			return err
		}
		if isRunning, err := x.recordProgress(ctx, checkpoints); err != nil || !isRunning {
			return err
		}
	}
	if len(checkpoints) < x.countShards() {
		return nil
	}
	_, _, err = x.Leases.TryRun(ctx, getMainRow(x.id), []byte{finishLeaseColumn}, func(ctx context.Context, _ store.Store, attempt uint32) (any, error) {
		return nil, x.finishRun(ctx, checkpoints, attempt)
	})
	return err
}

func (x *execution) countShards() int { return len(x.plan.Bounds) - 1 }

// recordRetry ignores errors: while the record cannot be written, neither can a lease, so no attempt is counted.
func (x *execution) recordRetry(ctx context.Context) {
	_, _ = x.updateRecord(ctx, x.id, func(run *record) bool {
		run.RetryCount++
		return run.State == Running
	})
}

func (x *execution) checkAttempt(ctx context.Context, attempt uint32) error {
	if attempt < maxAttempts {
		return nil
	}
	run, err := x.readRecord(ctx, x.id)
	if err == nil && attempt >= maxAttempts+run.RetryCount {
		err = fmt.Errorf("a task of the run was interrupted %d times: see the servers' logs", attempt-run.RetryCount)
	}
	return err
}

func (x *execution) tryShard(ctx context.Context, shard int) (isExecuted bool, err error) {
	if err := x.shardSlots.Acquire(ctx, 1); err != nil {
		return false, err
	}
	defer x.shardSlots.Release(1)
	_, isExecuted, err = x.Leases.TryRun(ctx, getMainRow(x.id), encodeLeaseColumn(shard), func(ctx context.Context, s store.Store, attempt uint32) (any, error) {
		if err := x.checkAttempt(ctx, attempt); err != nil {
			return nil, err
		}
		erasedCount, err := x.countErased(ctx, x.plan, shard)
		if err != nil {
			return nil, err
		}
		output, err := x.work.computeShard(ctx, shard)
		if err != nil {
			return nil, err
		}
		c := checkpoint{Attempt: attempt, Bytes: len(output.data), Evaluated: output.evaluated, Matched: output.matched}
		if output.isIdentifying {
			c.ErasedCount = &erasedCount
		}
		if attempt > 0 {
			if err := x.deleteRanges(ctx, []store.Range{getOutputsBefore(x.id, shard, attempt)}); err != nil {
				return nil, err
			}
		}
		return c, getOutputBlob(x.id, shard, attempt).write(ctx, s, output.data)
	})
	return isExecuted, err
}

// applyCheckpoints sets the run's progress.
func (r *record) applyCheckpoints(checkpoints map[int]checkpoint) {
	var evaluated, matched uint64
	r.ShardsDone, r.OutputBytes = len(checkpoints), 0
	for _, c := range checkpoints {
		r.OutputBytes, evaluated, matched = r.OutputBytes+c.Bytes, evaluated+c.Evaluated, matched+c.Matched
	}
	if r.RuleCounts != nil {
		r.Done, r.Matched = evaluated, matched
	}
}

func (x *execution) recordProgress(ctx context.Context, checkpoints map[int]checkpoint) (isRunning bool, err error) {
	run, err := x.updateRecord(ctx, x.id, func(run *record) bool {
		if run.State != Running || run.ShardsDone >= len(checkpoints) {
			return false
		}
		run.applyCheckpoints(checkpoints)
		return true
	})
	if err != nil {
		return false, err
	}
	if run.OutputBytes > maxOutputBytes {
		return false, query.NewError(query.ErrLimitExceeded, "the run's output exceeds the limit of %d MB: use fewer groups or rows", maxOutputBytes>>20)
	}
	return run.State == Running, nil
}

// finishRun merges the outputs, which checks the result's limits, and saves the label. It is idempotent.
func (x *execution) finishRun(ctx context.Context, checkpoints map[int]checkpoint, attempt uint32) error {
	if err := x.checkAttempt(ctx, attempt); err != nil {
		return err
	}
	if err := x.mergeSlots.Acquire(ctx, 1); err != nil {
		return err
	}
	defer x.mergeSlots.Release(1)
	// The label's revision is read before the run's state, so a paused process cannot replace the label after another has ended the run.
	precondition, err := x.readLabelPrecondition(ctx)
	if err != nil {
		return err
	}
	savesLabel := x.labelName != ""
	run, err := x.updateRecord(ctx, x.id, func(run *record) bool {
		run.IsSaving = savesLabel
		return run.State == Running && savesLabel
	})
	if err != nil || run.State != Running {
		return err
	}
	result, err := x.mergeOutputs(etag.WithPrecondition(ctx, precondition), checkpoints, savesLabel)
	if errors.Is(err, etag.ErrPreconditionFailed) {
		return fmt.Errorf("%w: %w", store.ErrUnavailable, err)
	} else if err != nil {
		return err
	}
	_, err = x.endRun(ctx, x.id, func(run *record) bool {
		if run.State != Running {
			return false
		}
		run.applyCheckpoints(checkpoints)
		if run.State, run.Saved = Done, result.saved; run.Kind == KindRule {
			run.Warnings = result.warnings
		} else {
			run.Expires = x.Journal.Now() + resultRetention
		}
		return true
	})
	return err
}

// readLabelPrecondition returns a precondition that holds until the run's label is next saved or deleted.
func (x *execution) readLabelPrecondition(ctx context.Context) (precondition etag.Precondition, err error) {
	if x.labelName == "" {
		return precondition, nil
	}
	if _, err := x.Journal.Refresh(ctx); err != nil {
		return precondition, err
	}
	revisions, err := x.Querier.ListLabelRevisions(ctx)
	if err != nil {
		return precondition, err
	}
	if revision := revisions[x.labelName]; revision != "" {
		return etag.Parse([]string{etag.Format(revision)}, nil)
	}
	return etag.Parse(nil, []string{"*"})
}
