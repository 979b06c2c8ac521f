package server

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"

	"spoor/query"
	"spoor/schema"
)

// Description is the client-facing summary of the schema.
type Description struct {
	Entity       string      `json:"entity" doc:"The field that names an event's entity, and that entity's type."`
	Time         string      `json:"time" doc:"The field that holds the time."`
	ID           string      `json:"id" doc:"The field that holds the event's id."`
	Timezone     string      `json:"timezone"`
	Retention    int64       `json:"retention_seconds,omitempty"`
	Indexed      []string    `json:"indexed" doc:"The dimensions, and combinations, that have bitmaps."`
	Entities     []string    `json:"entities" doc:"The dimensions whose values are entities too."`
	Unready      []string    `json:"unready,omitempty" doc:"Indexed dimensions and entity types that require a rebuild to cover existing events."`
	Now          schema.Time `json:"now" doc:"The server's clock."`
	QueryTimeout float64     `json:"query_timeout_seconds" doc:"The time after which a query gets 503."`
}

// Matches are the results of an entity search.
type Matches struct {
	Matches []query.Match       `json:"matches"`
	Nearby  []query.NearbyPlace `json:"nearby,omitzero" doc:"For a latitude and longitude with no match, the nearest places within about 400 m."`
}

// Examples are sample entities of each type.
type Examples struct {
	Examples []query.Example `json:"examples"`
}

func (a *API) buildExploreRoutes() []route {
	limit := parameter{"limit", "integer", "Maximum number of values per dimension; 10 by default."}
	latest := parameter{"latest", "integer", "If the window has more than twice this number of the entity's own events, narrow it to approximately the latest this many."}
	return []route{
		{method: http.MethodGet, path: "/v1/schema", id: "getSchema", scope: scopeAnyKey, summary: "Describe the store's schema.",
			response: Description{}, handle: a.getSchema},
		{method: http.MethodGet, path: "/v1/dimensions/{name}", id: "getTopValues", scope: scopeCount, summary: "List an indexed dimension's values, ordered by entity count.",
			query: []parameter{limit, {"contains", "string", "Filter values by a case-insensitive substring."}}, response: query.TopValues{}, handle: a.getTopValues},
		{method: http.MethodPost, path: "/v1/segments/trend", id: "getTrend", scope: scopeCount, summary: "Count a segment's active members by day, with each day's retention.",
			body: query.TrendRequest{}, response: query.Trend{}, handle: a.getTrend},
		{method: http.MethodGet, path: "/v1/examples", id: "getExamples", scope: scopeRead, summary: "List sample entities of each type.",
			response: Examples{}, handle: a.getExamples},
		{method: http.MethodGet, path: "/v1/search", id: "search", scope: scopeRead, summary: "Search for entities by identifier or location.",
			query: []parameter{{"q", "string", "An id, a MAC in any notation, a cell tower, a geohash, or a latitude and longitude."}}, response: Matches{}, skipAutoAudit: true, handle: a.searchEntities},
		{method: http.MethodGet, path: "/v1/entities/{type}/{id}/overview", id: "getOverview", scope: scopeRead,
			summary: "Summarize an entity over time: its activity, when each top value was seen, its series and its positions.",
			query:   slices.Concat(windowParameters, []parameter{limit, latest}), response: query.Overview{}, handle: a.getOverview},
	}
}

func (a *API) getSchema(c *call) error {
	st, err := a.Journal.State(c.ctx)
	if err != nil {
		return err
	}
	s := st.Schema
	return c.writeJSON(Description{Entity: s.Entity, Time: s.Time, ID: s.ID, Timezone: s.Zone.String(), Retention: int64(s.Retention.Seconds()),
		Indexed: append([]string{}, s.Indexed...), Entities: append([]string{}, s.Entities...), Unready: st.UnindexedDimensions, Now: a.Journal.Now(),
		QueryTimeout: a.options.QueryTimeout.Seconds()}, nil)
}

func (a *API) getTopValues(c *call) error {
	p, err := c.parsePaging()
	if err != nil {
		return err
	}
	return c.writeJSON(c.getCounter().ListTopValues(c.ctx, c.r.PathValue("name"), c.query.Get("contains"), p.Limit))
}

func (a *API) getTrend(c *call) error {
	var r query.TrendRequest
	if err := c.readJSON(&r); err != nil {
		return err
	}
	return c.writeJSON(c.getCounter().GetTrend(c.ctx, r))
}

func (a *API) getExamples(c *call) error {
	examples, err := a.Querier.ListExamples(c.ctx)
	return c.writeJSON(Examples{examples}, err)
}

func (a *API) searchEntities(c *call) error {
	text := c.query.Get("q")
	if text == "" {
		return query.NewInvalidError("q is missing: expected an id, a MAC address, a cell tower or a geohash")
	}
	matches, err := a.Querier.Search(c.ctx, text)
	var nearby []query.NearbyPlace
	if err == nil && len(matches) == 0 {
		nearby, err = a.Querier.ListNearbyPlaces(c.ctx, text)
		err = cmp.Or(err, a.Audit.Append(c.newAuditRecord()))
	}
	for _, place := range nearby {
		err = cmp.Or(err, a.Audit.AppendForEntities(c.newAuditRecord(), place.Type, []string{place.ID}))
	}
	for _, match := range matches { // each match discloses that the entity exists
		err = cmp.Or(err, a.Audit.AppendForEntities(c.newAuditRecord(), match.Type, []string{match.ID}))
	}
	return c.writeJSON(Matches{matches, nearby}, err)
}

func (a *API) getOverview(c *call) error {
	subject, p, err := c.parseSubject()
	if err != nil {
		return err
	}
	o := query.OverviewOptions{Limit: p.Limit}
	if o.LatestEvents, err = strconv.Atoi(cmp.Or(c.query.Get("latest"), "0")); err != nil || o.LatestEvents < 0 {
		return query.NewInvalidError("latest must be a non-negative integer, got %.60q", c.query.Get("latest"))
	}
	return c.writeJSON(a.Querier.GetOverview(c.ctx, subject, o))
}
