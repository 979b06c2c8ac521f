package server

import (
	"context"
	"errors"
	"net/http"

	"spoor/query"
	"spoor/query/feature"
)

// maxFeatureCells bounds the rows times the columns of a response.
const maxFeatureCells = 1_000_000

func (a *API) buildFeatureRoutes() []route {
	return []route{
		{method: http.MethodPost, path: "/v1/features/query", id: "queryFeatures", scope: scopeRead,
			summary: "Evaluate expressions for (entity, time) rows, from the events before each time. Accept: text/csv selects CSV.",
			body:    feature.TableRequest{}, response: feature.Table{}, skipAutoAudit: true, handle: a.queryFeatures},
	}
}

func (c *call) authorizeFeatures(r *feature.TableRequest) error {
	if err := c.principal.RequireScope(scopeRead); err != nil || r.Where == "" {
		return err
	}
	return c.principal.RequireScope(scopeMembers) // null features show who is not a member
}

func (a *API) queryFeatures(c *call) error {
	var r feature.TableRequest
	if err := c.readJSON(&r); err != nil {
		return err
	}
	if err := c.authorizeFeatures(&r); err != nil {
		return err
	}
	advice := "send fewer rows, use `spoor features`, or " + query.FormatRunAdvice("features")
	output := &feature.Output{Request: &r, Fields: r.ListFields(a.Schema())}
	if len(r.Rows) > query.MaxLimit || len(r.Rows)*(len(output.Fields)+len(r.Features)) > maxFeatureCells {
		return query.NewError(query.ErrLimitExceeded, "the request exceeds the limit of %d rows or %d cells: %s", query.MaxLimit, maxFeatureCells, advice)
	}
	switch err := c.computeFeatures(output); {
	case errors.Is(err, context.DeadlineExceeded):
		return query.NewError(query.ErrLimitExceeded, "the request timed out after %s: %s", a.options.QueryTimeout, advice)
	case err != nil:
		return err
	case c.prefersCSV():
		return c.writeCSV(output)
	}
	return c.writeJSON(output, nil)
}

// computeFeatures audits each entity of the request, and completes output.
func (c *call) computeFeatures(output *feature.Output) error {
	r := output.Request
	set, err := c.api.CompileFeatures(c.ctx, r.Spec)
	if err == nil {
		err = set.CheckColumns(output.Fields)
	}
	if err != nil {
		return err
	}
	rows, err := c.auditFeatureRows(r)
	if err != nil {
		return err
	}
	output.Rules, output.Warnings = set.RuleVersions, set.ListWarnings(c.ctx, feature.FindEarliestTime(rows))
	output.Results, err = set.ComputeAll(c.ctx, rows, 0)
	return err
}

// auditFeatureRows parses the rows of r, and records a read of each of their entities.
func (c *call) auditFeatureRows(r *feature.TableRequest) ([]feature.Row, error) {
	rows, err := r.ParseRows(c.api.Schema(), 0, len(r.Rows))
	if err != nil {
		return nil, err
	}
	return rows, c.api.Audit.AppendForEntities(c.newAuditRecord(), "", feature.ListEntityIDs(rows))
}
