package server

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"

	"spoor/query"
	"spoor/schema"
)

// Timeline is a page of events.
type Timeline struct {
	Events []map[string]any `json:"events"`
	Next   string           `json:"next,omitempty"`
}

// BatchRequest requests several profiles. Its options can also be URL parameters.
type BatchRequest struct {
	IDs        []schema.Value `json:"ids" maxItems:"1000"`
	Dimensions []string       `json:"dimensions,omitempty"`
	Limit      int            `json:"limit,omitempty" minimum:"0" maximum:"10000"`
	From       string         `json:"from,omitempty"`
	To         string         `json:"to,omitempty"`
}

// Batch has a profile, or null, for each id.
type Batch struct {
	Entities map[string]*query.Profile `json:"entities"`
}

// Erasure reports whether an erased entity had any events.
type Erasure struct {
	Known bool `json:"known"`
}

func (a *API) buildEntityRoutes() []route {
	const entity = "/v1/entities/{type}/{id}"
	profile := slices.Concat(windowParameters, []parameter{
		{"dimensions", "string", "Comma-separated dimensions to return; all by default."},
		{"limit", "integer", "Maximum number of values per dimension; 10 by default."},
	})
	list := func(more ...parameter) []parameter { return slices.Concat(windowParameters, pagingParameters, more) }
	step := parameter{"step", "string", "A period, such as 1ms, 15m, 1h, 1d, 1w or 1mo."}
	value := parameter{"value", "string", "Only this value of the dimension."}
	return []route{
		{method: http.MethodGet, path: entity, id: "getProfile", scope: scopeRead, summary: "Summarize an entity.", query: profile, response: query.Profile{}, handle: a.getProfile},
		{method: http.MethodGet, path: entity + "/dimensions/{name}", id: "getValues", scope: scopeRead, summary: "List one dimension's values, with counts per period (versions) if step is set.",
			query: list(value, step), response: query.Values{}, handle: a.getValues},
		{method: http.MethodGet, path: entity + "/series/{name}", id: "getSeries", scope: scopeRead, summary: "Aggregate a numeric dimension by a step.",
			query: list(step), response: query.Series{}, handle: a.getSeries},
		{method: http.MethodGet, path: entity + "/timeline", id: "getTimeline", scope: scopeRead, summary: "List an entity's events.",
			query: list(parameter{"order", "string", "desc, the default, or asc."}, parameter{"dimension", "string", "Only events that have this dimension."}, value,
				parameter{"min", "string", "Minimum numeric value of the dimension, inclusive."}, parameter{"max", "string", "Maximum numeric value of the dimension, inclusive."}),
			response: Timeline{}, handle: a.getTimeline},
		a.buildVisitsRoute(),
		{method: http.MethodPost, path: "/v1/entities/{type}/batch", id: "getProfiles", scope: scopeRead, summary: "Summarize up to 1,000 entities.",
			query: profile, body: BatchRequest{}, response: Batch{}, skipAutoAudit: true, handle: a.getProfiles},
		{method: http.MethodDelete, path: entity, id: "erase", summary: "Erase an entity, and any of its earlier events that arrive later.",
			response: Erasure{}, handle: a.eraseEntity},
	}
}

// parseSubject parses the type, id, window and paging of an entity query.
func (c *call) parseSubject() (query.Subject, query.Paging, error) {
	w, windowErr := c.parseWindow(c.query.Get("from"), c.query.Get("to"))
	p, pagingErr := c.parsePaging()
	return query.Subject{Type: c.r.PathValue("type"), ID: c.r.PathValue("id"), Window: w}, p, cmp.Or(windowErr, pagingErr)
}

func (c *call) parseDimensions() []string {
	names := strings.Split(c.query.Get("dimensions"), ",")
	for i := range names {
		names[i] = strings.TrimSpace(names[i])
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

func (c *call) parseStep() (query.Step, error) {
	if text := c.query.Get("step"); text != "" {
		return query.ParseStep(text)
	}
	return query.Step{}, nil
}

func (a *API) getProfile(c *call) error {
	subject, p, err := c.parseSubject()
	if err != nil {
		return err
	}
	return c.writeJSON(a.Querier.GetProfile(c.ctx, subject, query.ProfileOptions{Dimensions: c.parseDimensions(), Limit: p.Limit}))
}

func (a *API) getValues(c *call) error {
	subject, p, err := c.parseSubject()
	step, stepErr := c.parseStep()
	if err := cmp.Or(err, stepErr); err != nil {
		return err
	}
	return c.writeJSON(a.Querier.GetValues(c.ctx, subject, query.ValuesOptions{Dimension: c.r.PathValue("name"), Value: c.getOptionalParameter("value"), Step: step, Paging: p}))
}

func (a *API) getSeries(c *call) error {
	subject, p, err := c.parseSubject()
	step, stepErr := c.parseStep()
	if err := cmp.Or(err, stepErr); err != nil {
		return err
	}
	return c.writeJSON(a.Querier.GetSeries(c.ctx, subject, query.SeriesOptions{Dimension: c.r.PathValue("name"), Step: step, Paging: p}))
}

func (a *API) getTimeline(c *call) error {
	subject, p, err := c.parseSubject()
	if err != nil {
		return err
	}
	order := strings.ToLower(c.query.Get("order"))
	if order != "" && order != "asc" && order != "desc" {
		return query.NewInvalidError("order must be asc or desc, got %.60q", order)
	}
	o := query.TimelineOptions{Ascending: order == "asc", Paging: p,
		Filter: query.Filter{Dimension: c.query.Get("dimension"), Value: c.getOptionalParameter("value"), Min: c.query.Get("min"), Max: c.query.Get("max")}}
	return c.writeAppendedJSON(func(dst []byte) ([]byte, error) {
		dst, next, err := a.Querier.AppendTimeline(c.ctx, append(dst, `{"events":[`...), subject, o)
		return query.AppendNextCursor(append(dst, ']'), next), err
	})
}

func (a *API) getProfiles(c *call) error {
	p, err := c.parsePaging()
	r := BatchRequest{Dimensions: c.parseDimensions(), Limit: p.Limit, From: c.query.Get("from"), To: c.query.Get("to")}
	if err := cmp.Or(err, c.readJSON(&r)); err != nil {
		return err
	}
	ids, err := toIDStrings(r.IDs)
	w, windowErr := c.parseWindow(r.From, r.To)
	if err := cmp.Or(err, windowErr); err != nil {
		return err
	}
	profiles, err := a.Querier.GetProfiles(c.ctx, c.r.PathValue("type"), ids, w, query.ProfileOptions{Dimensions: r.Dimensions, Limit: r.Limit})
	if err == nil {
		err = a.Audit.AppendForEntities(c.newAuditRecord(), c.r.PathValue("type"), ids)
	}
	return c.writeJSON(Batch{profiles}, err)
}

func toIDStrings(values []schema.Value) ([]string, error) {
	if values == nil {
		return nil, query.NewInvalidError("ids is missing")
	}
	ids := make([]string, len(values))
	for i, v := range values {
		if ids[i] = v.String(); v.Kind != schema.String && !v.IsNumber() {
			return nil, query.NewInvalidError("each id must be a string or a number, but ids[%d] is neither", i)
		}
	}
	return ids, nil
}

// AppendJSON appends the batch's JSON encoding.
func (b Batch) AppendJSON(dst []byte) []byte {
	dst = append(dst, `{"entities":{`...)
	for i, id := range slices.Sorted(maps.Keys(b.Entities)) {
		if i > 0 {
			dst = append(dst, ',')
		}
		if dst = append(schema.AppendString(dst, id), ':'); b.Entities[id] == nil {
			dst = append(dst, "null"...)
		} else {
			dst = b.Entities[id].AppendJSON(dst)
		}
	}
	return append(dst, "}}"...)
}

func (a *API) eraseEntity(c *call) error {
	if entity := a.Schema().Entity; c.r.PathValue("type") != entity {
		return query.NewInvalidError("only a %s can be erased, not type %.60q: other entity types are derived from its events", entity, c.r.PathValue("type"))
	}
	id, err := schema.NormalizeID(c.r.PathValue("id"))
	if err != nil {
		return query.NewInvalidError("id: %v", err)
	}
	known, err := a.Maintainer.Erase(c.ctx, []string{id})
	return c.writeJSON(Erasure{known > 0}, err)
}
