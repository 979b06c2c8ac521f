package server

import (
	"bytes"
	"io"
	"net/http"
	"slices"

	"github.com/munnerz/goautoneg"

	"spoor/app/access"
	"spoor/query"
)

func (a *API) buildAnalyticsRoutes() []route {
	return []route{
		{method: http.MethodPost, path: "/v1/aggregates/query", id: "queryAggregate", scope: scopeCount,
			summary: "Count and sum many entities' events by group. Accept: text/csv selects CSV.",
			body:    query.AggregateRequest{}, response: query.Aggregate{}, handle: a.queryAggregate},
		{method: http.MethodPost, path: "/v1/funnels/query", id: "queryFunnel", scope: scopeCount,
			summary: "Count the entities that reach each step of a sequence of events. Accept: text/csv selects CSV.",
			body:    query.FunnelRequest{}, response: query.Funnel{}, handle: a.queryFunnel},
	}
}

func (a *API) queryAggregate(c *call) error {
	r := query.AggregateRequest{DefaultsToAllRows: c.prefersCSV()}
	if err := c.readJSON(&r); err != nil {
		return err
	}
	if err := c.authorizeAggregate(&r); err != nil {
		return err
	}
	var result *query.Aggregate
	err := c.runAuditedQuery(r.Describe(), r.Save != nil, func() (err error) {
		if result, err = c.getCounter().QueryAggregate(c.ctx, r); err != nil {
			return err
		}
		return c.authorizeEntityReads(result.EntityReads)
	})
	if err == nil && r.DefaultsToAllRows {
		return c.writeCSV(result)
	}
	return c.writeJSON(result, err)
}

func (a *API) queryFunnel(c *call) error {
	var r query.FunnelRequest
	if err := c.readJSON(&r); err != nil {
		return err
	}
	if err := c.authorizeFunnel(&r); err != nil {
		return err
	}
	var result *query.Funnel
	err := c.runAuditedQuery(r.Describe(), r.Save != nil, func() (err error) {
		if result, err = c.getCounter().QueryFunnel(c.ctx, r); err != nil {
			return err
		}
		return c.authorizeEntityReads(result.EntityReads)
	})
	if isCSV := c.prefersCSV(); err == nil && isCSV {
		return c.writeCSV(result)
	}
	return c.writeJSON(result, err)
}

func (c *call) authorizeAggregate(r *query.AggregateRequest) error {
	entityField := c.api.Schema().Entity
	return c.authorizeGrouping(slices.Contains(r.GroupBy, entityField), r.HasEntityDetail(entityField))
}

func (c *call) authorizeFunnel(r *query.FunnelRequest) error {
	entityField := c.api.Schema().Entity
	return c.authorizeGrouping(r.Breakdown == entityField, r.HasEntityDetail(entityField))
}

// authorizeGrouping checks a query with a row for each entity. Such rows list the members of a segment, and with detail they are profiles.
func (c *call) authorizeGrouping(groupsByEntity, hasDetail bool) error {
	if !groupsByEntity {
		return nil
	}
	if err := c.principal.RequireScope(scopeMembers); err != nil || !hasDetail {
		return err
	}
	return c.principal.RequireScope(scopeRead)
}

// runAuditedQuery records a query as a read or, if it saves a label, as a change, which needs the scope admin.
func (c *call) runAuditedQuery(detail string, savesLabel bool, run func() error) error {
	record := c.newAuditRecord()
	record.Detail = detail
	if !savesLabel {
		return c.runAuditedRead(record, run)
	}
	if err := c.principal.RequireScope(access.Admin); err != nil {
		return err
	}
	return c.runAuditedChange(record, run)
}

func (c *call) prefersCSV() bool {
	c.w.Header().Set("Vary", "Accept")
	return goautoneg.Negotiate(c.r.Header.Get("Accept"), []string{"application/json", csvType}) == csvType
}

func (c *call) writeCSV(table interface{ WriteCSV(io.Writer) error }) error {
	var body bytes.Buffer
	err := table.WriteCSV(&body)
	if err == nil {
		err = c.admitResponse(body.Len())
	}
	if err == nil {
		writeResponse(c.w, http.StatusOK, csvType+"; charset=utf-8", body.Bytes())
	}
	return err
}
