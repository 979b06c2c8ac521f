package server

import (
	"context"
	"fmt"
	"net/http"

	"spoor/query"
)

func (a *API) buildSegmentRoutes() []route {
	return []route{
		{method: http.MethodPost, path: "/v1/segments/query", id: "querySegment", scope: scopeCount, summary: "Count, break down and list the entities that match a condition.",
			body: query.SegmentRequest{}, response: query.Segment{}, handle: a.querySegment},
	}
}

func (a *API) querySegment(c *call) error {
	var r query.SegmentRequest
	if err := c.readJSON(&r); err != nil {
		return err
	}
	if r.Members != 0 {
		record := c.newAuditRecord()
		record.Detail = fmt.Sprintf("up to %d members", r.Members)
		if err := c.principal.RequireScope(scopeMembers); err != nil {
			return err
		}
		if err := a.Audit.Append(record); err != nil {
			return err
		}
	}
	return c.writeJSON(c.getCounter().QuerySegment(c.ctx, r))
}

// counter has the queries of the routes with scopeCount.
type counter interface {
	QuerySegment(context.Context, query.SegmentRequest) (*query.Segment, error)
	QueryAggregate(context.Context, query.AggregateRequest) (*query.Aggregate, error)
	QueryFunnel(context.Context, query.FunnelRequest) (*query.Funnel, error)
	GetTrend(context.Context, query.TrendRequest) (*query.Trend, error)
	ListTopValues(ctx context.Context, dimension, containing string, limit int) (*query.TopValues, error)
	ListLabels(context.Context) ([]query.Label, error)
	ListTraits(ctx context.Context, valueLimit int) ([]query.Trait, error)
}

// getCounter returns the source of the caller's counts. Every route with scopeCount must use it in place of API.Querier.
func (c *call) getCounter() counter {
	if c.principal.MinCount == 0 {
		return c.api.Querier
	}
	return c.api.Querier.WithNoise(c.principal.MinCount)
}
