package server

import (
	"net/http"
	"slices"

	"spoor/query"
)

func (a *API) buildVisitsRoute() route {
	return route{
		method: http.MethodGet, path: "/v1/entities/{type}/{id}/visits", id: "getVisits", scope: scopeRead, summary: "List the periods in which an entity remained at one location, oldest first.",
		query: slices.Concat(windowParameters, pagingParameters, []parameter{
			{"radius", "number", "Distance in metres from a visit's centre within which the entity remains; 100 by default."},
			{"min_duration", "string", "Minimum duration of a visit; 5m by default."},
			{"max_gap", "string", "Maximum interval between two positions of a visit; 14h by default."},
		}),
		response: query.Visits{}, handle: a.getVisits,
	}
}

func (a *API) getVisits(c *call) error {
	subject, p, err := c.parseSubject()
	if err != nil {
		return err
	}
	o := query.VisitOptions{Radius: c.query.Get("radius"), MinDuration: c.query.Get("min_duration"), MaxGap: c.query.Get("max_gap"), Paging: p}
	return c.writeJSON(a.Querier.ListVisits(c.ctx, subject, o))
}
