package server

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"

	"spoor/app/access"
	"spoor/app/audit"
	"spoor/app/export"
	"spoor/query/job"
)

// maxRunBodyBytes allows more rows and ids than a direct request does.
const maxRunBodyBytes = 8 << 20

const jsonLinesType, parquetType = "application/x-ndjson", "application/vnd.apache.parquet"

// Runs is a page of runs, newest first.
type Runs struct {
	Runs []*job.Job `json:"runs"`
	Next string     `json:"next,omitempty"`
}

// The routes accept any key, since the scopes depend on the run. Only admin can use another key's runs.
func (a *API) buildRunRoutes() []route {
	const runPath = "/v1/runs/{run}"
	return []route{
		{method: http.MethodPost, path: "/v1/runs", id: "startRun", scope: scopeAnyKey, maxBodyBytes: maxRunBodyBytes,
			summary: "Start a query in the background, with the scopes of its direct request. A rule's run, and any that saves a label, needs admin.",
			body:    job.RunRequest{}, response: job.Job{}, handle: a.startRun},
		{method: http.MethodGet, path: "/v1/runs", id: "listRuns", scope: scopeAnyKey, summary: "List this key's runs, or all of them with the scope admin.",
			query: pagingParameters, response: Runs{}, handle: a.listRuns},
		{method: http.MethodGet, path: runPath, id: "getRun", scope: scopeAnyKey, summary: "Get a run's status and progress.", response: job.Job{},
			handle: func(c *call) error { return c.writeJSON(c.findRun()) }},
		{method: http.MethodDelete, path: runPath, id: "cancelRun", scope: scopeAnyKey, summary: "Cancel a run, or delete the result of one that is done.",
			response: job.Job{}, handle: a.cancelRun},
		{method: http.MethodGet, path: runPath + "/result", id: "getRunResult", scope: scopeAnyKey, noTimeout: true,
			summary:  "Get the response of a run's query, or an export's events. Accept: text/csv selects CSV, which for a segment is all its ids.",
			response: mediaTypes{"application/json", csvType, jsonLinesType, parquetType}, handle: a.getRunResult},
	}
}

func (a *API) startRun(c *call) error {
	if !c.principal.HasScope(scopeRead) { // every kind needs read or count
		if err := c.principal.RequireScope(scopeCount); err != nil {
			return err
		}
	}
	var r job.RunRequest
	if err := c.readJSON(&r); err != nil {
		return err
	}
	if err := c.authorizeRun(&r); err != nil {
		return err
	}
	caller := job.Caller{Actor: c.principal.Actor}
	if r.Features == nil { // features are reads of entities, not counts
		caller.IsCountOnly, caller.MinCount = !c.principal.HasScope(scopeMembers), c.principal.MinCount
	} else if _, err := c.auditFeatureRows(r.Features); err != nil { // the error of a failed run can quote an entity's value
		return err
	}
	record := c.newAuditRecord()
	record.Detail = r.Describe()
	return c.runAuditedChange(record, func() error {
		status, err := a.Jobs.Submit(c.ctx, r, caller)
		if err == nil {
			a.Jobs.Serve()
		}
		return c.writeJSON(status, err)
	})
}

// authorizeRun requires the scopes of the direct request.
func (c *call) authorizeRun(r *job.RunRequest) error {
	kind, err := r.GetKind()
	if err != nil {
		return err
	}
	requireScope := c.principal.RequireScope
	switch {
	case kind == job.KindRule || r.GetLabelName() != "":
		return requireScope(access.Admin)
	case kind == job.KindSegment && r.Segment.Members != 0:
		return requireScope(scopeMembers)
	case kind == job.KindSegment:
		return requireScope(scopeCount)
	case kind == job.KindAggregate:
		return cmp.Or(requireScope(scopeCount), c.authorizeAggregate(r.Aggregate))
	case kind == job.KindFunnel:
		return cmp.Or(requireScope(scopeCount), c.authorizeFunnel(r.Funnel))
	case kind == job.KindFeatures:
		return c.authorizeFeatures(r.Features)
	}
	return cmp.Or(requireScope(scopeRead), requireScope(scopeMembers))
}

func (c *call) canAccessRun(status *job.Job) bool {
	return status.Actor == c.principal.Actor || c.principal.HasScope(access.Admin)
}

// findRun authorizes and audits a read of the run in the path.
func (c *call) findRun() (*job.Job, error) {
	status, err := c.api.Jobs.Get(c.ctx, c.r.PathValue("run"))
	if err != nil {
		return nil, err
	}
	if !c.canAccessRun(status) {
		return nil, fmt.Errorf("%w: the request requires the key that started the run, or one with the scope admin", access.ErrForbidden)
	}
	if c.r.Method != http.MethodGet {
		return status, nil
	}
	return status, c.api.Audit.Append(c.newRunAuditRecord(status))
}

func (c *call) newRunAuditRecord(status *job.Job) audit.Record {
	record := c.newAuditRecord()
	record.Detail = status.Kind + " " + status.ID
	return record
}

func (a *API) listRuns(c *call) error {
	const defaultLimit = 100
	paging, err := c.parsePaging()
	if err != nil {
		return err
	}
	return c.runAuditedRead(c.newAuditRecord(), func() error {
		runs, err := a.Jobs.List(c.ctx)
		page := Runs{Runs: slices.DeleteFunc(runs, func(status *job.Job) bool {
			return !c.canAccessRun(status) || paging.Cursor != "" && status.ID >= paging.Cursor
		})}
		if limit := cmp.Or(paging.Limit, defaultLimit); len(page.Runs) > limit {
			page = Runs{page.Runs[:limit], page.Runs[limit-1].ID}
		}
		return c.writeJSON(page, err)
	})
}

func (a *API) cancelRun(c *call) error {
	status, err := c.findRun()
	if err != nil {
		return err
	}
	return c.runAuditedChange(c.newRunAuditRecord(status), func() error { return c.writeJSON(a.Jobs.Cancel(c.ctx, status.ID)) })
}

func (a *API) getRunResult(c *call) error {
	status, err := c.findRun()
	if err != nil {
		return err
	}
	isCSV := c.prefersCSV()
	if isCSV && status.Kind == job.KindSegment {
		if err := c.principal.RequireScope(scopeMembers); err != nil {
			return err
		}
	}
	result, err := a.Jobs.ReadResult(c.ctx, status.ID)
	if err == nil {
		err = c.authorizeEntityReads(result.EntityReads)
	}
	mediaType, extension := csvType, "csv"
	switch {
	case errors.Is(err, job.ErrNotDone):
		writeProblem(c.w, http.StatusConflict, err.Error())
		return nil
	case errors.Is(err, job.ErrResultGone):
		writeProblem(c.w, http.StatusGone, err.Error())
		return nil
	case err != nil:
		return err
	case result.Export != nil && result.Export.Format == "parquet":
		mediaType, extension = parquetType, "parquet"
	case result.Export != nil:
		mediaType, extension = jsonLinesType, "jsonl"
	case !isCSV:
		return c.writeJSON(result.Response, nil)
	case result.Table != nil: // a stream would hold the table outside the memory limit for as long as the client takes
		return c.writeCSV(result.Table)
	}
	return c.streamDownload(mediaType, status.ID+"."+extension, func(w io.Writer) error { return export.WriteRunResult(c.ctx, a.Engine, result, w) })
}
