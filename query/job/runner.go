package job

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"spoor/bitmap/dictionary"
	"spoor/internal/retry"
	"spoor/query"
	"spoor/query/rule"
	"spoor/store"
	"spoor/store/journal"
)

const (
	runningVersionKey = "runs"
	// pollInterval is the delay between searches for new, cancelled and abandoned work.
	pollInterval    = 500 * time.Millisecond
	garbageInterval = 10 * time.Minute
	// maxConcurrentTasks bounds a process's shards, and separately its merges. Each already uses every core.
	maxConcurrentTasks = 2
)

// Dependencies are the components that a Runner uses.
type Dependencies struct {
	Journal    *journal.Journal
	Leases     *journal.Leases
	Dictionary *dictionary.Dictionary
	Querier    *query.Querier
	Rules      *rule.Registry
	Log        *slog.Logger
}

// Runner is one process's access to a store's runs. It is safe for concurrent use.
type Runner struct {
	Dependencies
	runningIDs journal.VersionedCache[[]string]
	// The semaphores are first in, first out, so runs take turns.
	shardSlots, mergeSlots *semaphore.Weighted

	ctx       context.Context
	cancel    context.CancelFunc
	serveOnce sync.Once
	wakeUp    chan struct{}
	workers   sync.WaitGroup
}

// NewRunner returns a runner that executes nothing until Serve or Wait is called.
func NewRunner(d Dependencies) *Runner {
	r := &Runner{Dependencies: d, wakeUp: make(chan struct{}, 1),
		shardSlots: semaphore.NewWeighted(maxConcurrentTasks), mergeSlots: semaphore.NewWeighted(maxConcurrentTasks)}
	r.runningIDs = journal.VersionedCache[[]string]{VersionKey: runningVersionKey, Load: r.loadRunningIDs}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	return r
}

func (r *Runner) loadRunningIDs(ctx context.Context) (ids []string, err error) {
	records, err := r.listRecords(ctx)
	if err != nil {
		return nil, err
	}
	for _, run := range records {
		if run.State == Running {
			ids = append(ids, run.ID)
		}
	}
	return ids, nil
}

// Serve makes this process execute the shards of every run in the background, until Close. A further call looks for new runs at once.
func (r *Runner) Serve() {
	r.serveOnce.Do(func() {
		r.workers.Go(r.superviseRuns)
		r.workers.Go(func() {
			for retry.Sleep(r.ctx, garbageInterval) == nil {
				r.logError(r.ctx, "deleting the expired data of runs failed", r.CollectGarbage(r.ctx))
			}
		})
	})
	select {
	case r.wakeUp <- struct{}{}:
	default:
	}
}

// Close stops executing shards and releases their leases. Another process, or the next one, resumes them.
func (r *Runner) Close() {
	r.cancel()
	r.serveOnce.Do(func() {})
	r.workers.Wait()
}

func (r *Runner) logError(ctx context.Context, message string, err error) {
	if err == nil || ctx.Err() != nil {
		return
	}
	level := slog.LevelWarn
	if errors.Is(err, store.ErrUnavailable) { // an outage would be logged at every poll
		level = slog.LevelDebug
	}
	r.Log.Log(ctx, level, message, "error", err)
}

// superviseRuns keeps one goroutine for each running run.
func (r *Runner) superviseRuns() {
	cancelByID := map[string]context.CancelFunc{}
	for {
		st, err := r.Journal.State(r.ctx)
		var ids []string
		if err == nil {
			ids, err = r.runningIDs.Get(r.ctx, st)
		}
		r.logError(r.ctx, "listing the runs failed", err)
		for id, cancel := range cancelByID {
			if err == nil && !slices.Contains(ids, id) {
				cancel()
				delete(cancelByID, id)
			}
		}
		for _, id := range ids {
			if cancelByID[id] == nil {
				ctx, cancel := context.WithCancel(r.ctx)
				cancelByID[id] = cancel
				r.workers.Go(func() { r.executeRun(ctx, id) })
			}
		}
		select {
		case <-r.ctx.Done():
			return
		case <-r.wakeUp:
		case <-time.After(pollInterval):
		}
	}
}

// Wait executes the shards of one run until it ends, and returns its final status. It calls report whenever the progress has changed.
func (r *Runner) Wait(ctx context.Context, id string, report func(*Job)) (*Job, error) {
	workCtx, cancel := context.WithCancel(ctx)
	isStopped := make(chan struct{})
	go func() {
		defer close(isStopped)
		r.executeRun(workCtx, id)
	}()
	defer func() {
		cancel()
		<-isStopped
	}()
	for reportedCount, stopSignal := -1, isStopped; ; {
		var status *Job
		err := store.RetryWithBackoff(ctx, r.Log, func() (err error) {
			status, err = r.Get(ctx, id)
			return err
		})
		if err != nil || status.State != Running {
			return status, err
		}
		if status.ShardsDone != reportedCount {
			reportedCount = status.ShardsDone
			report(status)
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-stopSignal:
			stopSignal = nil
		case <-time.After(pollInterval):
		}
	}
}
