package job

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"reflect"

	"spoor/query"
	"spoor/query/feature"
	"spoor/query/rule"
	"spoor/schema"
	"spoor/store"
)

// The values of Job.Kind.
const (
	KindRule      = "rule"
	KindSegment   = "segment"
	KindAggregate = "aggregate"
	KindFunnel    = "funnel"
	KindFeatures  = "features"
	KindExport    = "export"
)

// The limits of one actor.
const (
	maxRunningCount = 16
	// maxRecordCount does not apply to rules, whose runs store no result.
	maxRecordCount = 2000
	maxStoredBytes = 2 << 30
)

// RunRequest has either the fields of a rule's run, or one query.
type RunRequest struct {
	rule.RunRequest
	Segment   *query.SegmentRequest   `json:"segment,omitempty" doc:"A request to /v1/segments/query. With save, its members replace that label."`
	Aggregate *query.AggregateRequest `json:"aggregate,omitempty" doc:"A request to /v1/aggregates/query. Without a limit, the result has every row."`
	Funnel    *query.FunnelRequest    `json:"funnel,omitempty" doc:"A request to /v1/funnels/query."`
	Features  *feature.TableRequest   `json:"features,omitempty" doc:"A request to /v1/features/query."`
	Export    *ExportRequest          `json:"export,omitempty" doc:"The events of a cohort."`
}

// GetKind returns the kind of run that r requests.
func (r *RunRequest) GetKind() (string, error) {
	kind, ruleFields := KindRule, r.RunRequest
	for name, isSet := range map[string]bool{KindSegment: r.Segment != nil, KindAggregate: r.Aggregate != nil, KindFunnel: r.Funnel != nil,
		KindFeatures: r.Features != nil, KindExport: r.Export != nil} {
		if isSet && kind != KindRule {
			return "", query.NewInvalidError("a run must have only one of segment, aggregate, funnel, features and export")
		} else if isSet {
			kind = name
		}
	}
	if kind == KindSegment {
		ruleFields.Save = ""
	}
	if kind != KindRule && !reflect.ValueOf(ruleFields).IsZero() {
		return "", query.NewInvalidError("%s cannot be combined with rule, version, expr, over, at or args, and a top-level save is only for a rule or a segment", kind)
	}
	return kind, nil
}

// GetLabelName returns the label that r replaces, or "".
func (r *RunRequest) GetLabelName() string {
	switch {
	case r.Aggregate != nil && r.Aggregate.Save != nil:
		return r.Aggregate.Save.Label
	case r.Funnel != nil && r.Funnel.Save != nil:
		return r.Funnel.Save.Label
	}
	return r.Save
}

// Describe summarizes r for the audit log. It omits values, which may identify an entity.
func (r *RunRequest) Describe() string {
	kind, _ := r.GetKind() // an invalid request has no kind
	switch {
	case r.Aggregate != nil:
		return kind + ": " + r.Aggregate.Describe()
	case r.Funnel != nil:
		return kind + ": " + r.Funnel.Describe()
	case r.Save != "":
		return kind + "; save " + r.Save
	}
	return kind
}

// Caller is who starts a run. The result has the restrictions and noise of its direct requests.
type Caller struct {
	Actor       string `json:"actor"`
	IsCountOnly bool   `json:"count_only,omitempty"`
	MinCount    uint64 `json:"min_count,omitempty"`
}

// Submit validates a run and stores it. Serve and Wait execute it.
func (r *Runner) Submit(ctx context.Context, request RunRequest, caller Caller) (*Job, error) {
	kind, err := request.GetKind()
	if err != nil {
		return nil, err
	}
	if err := r.checkQuota(ctx, caller.Actor, kind); err != nil {
		return nil, err
	}
	if _, err := r.Journal.Refresh(ctx); err != nil { // the shards cover the entities that any server has ingested
		return nil, err
	}
	now := r.Journal.Now()
	run := &record{Job: Job{ID: formatIDPrefix(now) + rand.Text()[:8], Kind: kind, State: Running, Actor: caller.Actor,
		SaveAsName: request.GetLabelName(), At: now, Started: now, Updated: now}}
	p := &plan{Request: request, Caller: caller, Now: now}
	if err := r.newWork(kind, p).prepare(ctx, &run.Job); err != nil {
		return nil, err
	}
	encodedPlan, err := json.Marshal(p)
	if err != nil {
		return nil, err
	}
	run.PlanBytes, run.ShardCount, run.Warnings = len(encodedPlan), len(p.Bounds)-1, p.Notes.Warnings
	// The record is first, so that CollectGarbage finds an incomplete plan.
	_, err = store.Update(ctx, r.Journal.Store, store.Control, getRecordsRow(), []byte(run.ID), func([]byte) ([]byte, error) { return json.Marshal(run) })
	if err == nil {
		err = getPlanBlob(run.ID).write(ctx, r.Journal.Store, encodedPlan)
	}
	if err == nil {
		err = r.Journal.Invalidate(ctx, runningVersionKey)
	}
	if err != nil {
		_ = r.failRun(ctx, run.ID, err) // report the original error
		return nil, err
	}
	return &run.Job, nil
}

// checkQuota is not atomic with the start of a run, so concurrent requests can exceed a limit slightly.
func (r *Runner) checkQuota(ctx context.Context, actor, kind string) error {
	records, err := r.listRecords(ctx)
	if err != nil {
		return err
	}
	var runningCount, recordCount, storedBytes int
	for _, run := range records {
		if run.Actor != actor {
			continue
		}
		if run.State == Running {
			runningCount++
		}
		if run.Kind != KindRule {
			recordCount++
		}
		if run.hasData(r.Journal.Now()) {
			storedBytes += run.PlanBytes + run.OutputBytes
		}
	}
	switch {
	case runningCount >= maxRunningCount:
		return query.NewError(query.ErrLimitExceeded, "this caller is at its limit of %d unfinished runs: wait for one to finish, or cancel it", maxRunningCount)
	case kind != KindRule && recordCount >= maxRecordCount:
		return query.NewError(query.ErrLimitExceeded, "this caller is at its limit of %d runs in 7 days", maxRecordCount)
	case kind != KindRule && storedBytes >= maxStoredBytes:
		return query.NewError(query.ErrLimitExceeded, "this caller's results exceed the limit of %d MB: delete some with DELETE /v1/runs/ID", maxStoredBytes>>20)
	}
	return nil
}

// formatBound returns a window's bound as an absolute time, or "" if text is empty.
func formatBound(text string, t schema.Time) string {
	if text == "" {
		return ""
	}
	return t.String()
}
