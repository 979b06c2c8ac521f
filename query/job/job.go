// Package job executes background runs: queries that are too long for a request.
//
// A run is a record, an immutable plan, and shards that any process may lease. A shard's output is named by its attempt, and counts only
// once its lease record names that attempt, so neither a kill nor a paused lease holder can add an output twice or replace one. The
// result is merged from the outputs whenever it is read, which lets it exclude the entities that were erased meanwhile.
package job

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"spoor/query"
	"spoor/query/expr"
	"spoor/schema"
	"spoor/store"
)

// The values of Job.State.
const (
	Running   = "running"
	Done      = "done"
	Failed    = "failed"
	Cancelled = "cancelled"
)

const (
	recordRetention = schema.Time(7 * 24 * time.Hour / time.Millisecond) // from the start of a run
	resultRetention = schema.Time(24 * time.Hour / time.Millisecond)     // from its end
)

// The errors of ReadResult.
var (
	ErrNotDone    = errors.New("the run is not done")
	ErrResultGone = errors.New("the run has no result")
)

// Job is the status of a run.
type Job struct {
	ID         string      `json:"id"`
	Kind       string      `json:"kind" enum:"rule,segment,aggregate,funnel,features,export"`
	State      string      `json:"state" enum:"running,done,failed,cancelled"`
	Actor      string      `json:"actor,omitempty" doc:"Who started the run, as in the audit log."`
	Rule       string      `json:"rule,omitempty"`
	Version    int         `json:"version,omitempty"`
	SaveAsName string      `json:"save,omitempty"`
	At         schema.Time `json:"at" doc:"The value of now in the query."`
	Started    schema.Time `json:"started,omitempty"`
	Updated    schema.Time `json:"updated"`
	Expires    schema.Time `json:"expires,omitempty" doc:"When the result is deleted. It is absent if there is no result."`
	ShardCount int         `json:"shards"`
	ShardsDone int         `json:"shards_done"`
	*RuleCounts
	Saved    *query.Label `json:"saved,omitempty"`
	Error    string       `json:"error,omitempty"`
	Warnings []string     `json:"warnings,omitempty"`
}

// RuleCounts is the progress of a run of the kind rule.
type RuleCounts struct {
	Members uint64 `json:"members" required:"false" doc:"For a rule, the entities to evaluate."`
	Done    uint64 `json:"done" required:"false"`
	Matched uint64 `json:"matched" required:"false"`
}

// record is the stored state of a run.
type record struct {
	Job
	PlanBytes   int `json:"plan_bytes,omitempty"`
	OutputBytes int `json:"output_bytes,omitempty"`
	// IsSaving is set before the label is replaced, after which the run cannot be cancelled.
	IsSaving bool `json:"saving,omitempty"`
	// RetryCount is the number of attempts that ended in a transient error.
	RetryCount uint32 `json:"retries,omitempty"`
	// HasEvaluationError is set if Error is from an expression, and so may quote an entity's id or values.
	HasEvaluationError bool `json:"evaluation_error,omitempty"`
}

// hasData reports whether the run's plan and outputs are still needed.
func (r *record) hasData(now schema.Time) bool { return r.State == Running || r.Expires > now }

// formatIDPrefix makes ids sort by start time.
func formatIDPrefix(t schema.Time) string { return fmt.Sprintf("%011x", int64(t)) }

func decodeRecord(stored []byte, now schema.Time) (*record, error) {
	r := &record{Job: Job{Kind: KindRule}}
	if err := json.Unmarshal(stored, r); err != nil {
		return nil, fmt.Errorf("%w: invalid run record: %w", store.ErrCorrupt, err)
	}
	if r.State == Running && r.ShardCount == 0 { // a record from before runs had shards
		r.State, r.Error = Failed, "the server stopped during the run: start the run again"
	}
	if r.Expires <= now {
		r.Expires = 0
	}
	return r, nil
}

func newNotFoundError(id string) error {
	return query.NewError(query.ErrNotFound, "run %.70q not found; run records are retained for 7 days", id)
}

func (r *Runner) readRecord(ctx context.Context, id string) (*record, error) {
	if !expr.IsValidName(id) {
		return nil, newNotFoundError(id)
	}
	stored, err := store.Get(ctx, r.Journal.Store, store.Control, getRecordsRow(), []byte(id))
	if err != nil {
		return nil, err
	} else if stored == nil {
		return nil, newNotFoundError(id)
	}
	return decodeRecord(stored, r.Journal.Now())
}

// listRecords returns the records, oldest first.
func (r *Runner) listRecords(ctx context.Context) (records []*record, err error) {
	err = r.Journal.Store.Read(ctx, store.Control, []store.Range{{Row: getRecordsRow()}}, func(_ int, _, value []byte) error {
		decoded, err := decodeRecord(value, r.Journal.Now())
		records = append(records, decoded)
		return err
	})
	return records, err
}

// updateRecord stores the result of change if that returns true, and returns the current record.
func (r *Runner) updateRecord(ctx context.Context, id string, change func(*record) bool) (current *record, err error) {
	_, err = store.Update(ctx, r.Journal.Store, store.Control, getRecordsRow(), []byte(id), func(old []byte) (_ []byte, err error) {
		if len(old) == 0 {
			return nil, newNotFoundError(id)
		}
		if current, err = decodeRecord(old, r.Journal.Now()); err != nil || !change(current) {
			return nil, err
		}
		current.Updated = r.Journal.Now()
		return json.Marshal(current)
	})
	return current, err
}

// endRun is updateRecord for a change that may end the run or discard its result. It deletes the data that is then unused.
func (r *Runner) endRun(ctx context.Context, id string, change func(*record) bool) (*record, error) {
	ctx = store.WithReserve(ctx) // this frees space on a full disk
	current, err := r.updateRecord(ctx, id, change)
	if err != nil || current.State == Running {
		return current, err
	}
	// The record is final, and the new list of running runs cancels ctx.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	if !current.hasData(r.Journal.Now()) {
		err = r.deleteRanges(ctx, listDataRanges(id))
	}
	return current, errors.Join(err, r.Journal.Invalidate(ctx, runningVersionKey))
}

func (r *Runner) failRun(ctx context.Context, id string, cause error) error {
	_, err := r.endRun(ctx, id, func(current *record) bool {
		if current.State != Running {
			return false
		}
		current.State, current.Error = Failed, cause.Error()
		current.HasEvaluationError = errors.Is(cause, query.ErrInvalid)
		return true
	})
	return err
}

// Get returns the status of a run.
func (r *Runner) Get(ctx context.Context, id string) (*Job, error) {
	current, err := r.readRecord(ctx, id)
	if err != nil {
		return nil, err
	}
	return &current.Job, nil
}

// List returns the runs, newest first.
func (r *Runner) List(ctx context.Context) ([]*Job, error) {
	records, err := r.listRecords(ctx)
	if err != nil {
		return nil, err
	}
	jobs := make([]*Job, 0, len(records))
	for _, stored := range slices.Backward(records) {
		jobs = append(jobs, &stored.Job)
	}
	return jobs, nil
}

// Cancel stops a run in every process within about 2 seconds, unless it is saving its label. If it is done, Cancel deletes its result.
func (r *Runner) Cancel(ctx context.Context, id string) (*Job, error) {
	if _, err := r.readRecord(ctx, id); err != nil {
		return nil, err
	}
	current, err := r.endRun(ctx, id, func(current *record) bool {
		isCancellable, hasResult := current.State == Running && !current.IsSaving, current.Expires != 0
		if current.Expires = 0; isCancellable {
			current.State = Cancelled
		}
		return isCancellable || hasResult
	})
	if err != nil {
		return nil, err
	}
	return &current.Job, nil
}
