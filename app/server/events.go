package server

import (
	"cmp"
	"net/http"
	"path"
	"strings"
	"sync/atomic"

	"spoor/ingest"
	"spoor/ingest/file"
	"spoor/ingest/segment"
	"spoor/internal/table"
	"spoor/query"
	"spoor/schema"
	"spoor/store"
)

// IngestResponse is the response to an ingest request.
type IngestResponse struct {
	Accepted int                `json:"accepted" doc:"Events that are durable and visible, duplicates included."`
	Rejected []ingest.Rejection `json:"rejected" doc:"The first 10,000 records that were rejected."`
	// The remaining fields are omitted if 0.
	MoreRejected    int      `json:"more_rejected,omitempty"`
	Erased          int      `json:"erased,omitempty" doc:"Events that were dropped because their entity was erased after them."`
	IgnoredStations int      `json:"ignored_stations,omitempty"`
	Warnings        []string `json:"warnings,omitempty" doc:"Why positions or stations were not used, if at least half of them were not."`
}

// Rejects is a page of rejected records, newest first.
type Rejects struct {
	Rejects []ingest.Reject `json:"rejects"`
	Next    string          `json:"next,omitempty"`
}

var mappingParameter = parameter{"mapping", "string", "One of the schema's mappings."}

var dialectParameters = []parameter{
	{"columns", "string", "The comma-separated column names of a table that has no header."},
	{"quote", "string", "The character that encloses a table's cell, or none."},
	{"escape", "string", "The character that escapes a quote in a table's cell."},
	{"null", "string", `The comma-separated cells that have no value. Default: \N,NULL,NaN.`},
}

func (a *API) buildEventRoutes() []route {
	return []route{
		{method: http.MethodPost, path: "/v1/events", id: "postEvents", scope: scopeWrite, summary: "Store events: JSON Lines, an array, one object or a table, of up to 32 MB.",
			query: append([]parameter{mappingParameter, {"crs", "string", "Coordinate reference system: wgs84, gcj02 or bd09."}, {"date_order", "string", "dmy, mdy or ymd."},
				{"date_field", "string", "The column or field whose date completes a time of day. Default: date."},
				{"coordinate_scale", "string", "The power of ten by which lat and lon are multiplied, such as e7."},
				{"text", "string", "The comma-separated columns of a table whose cells are never numbers."}}, dialectParameters...),
			body: mediaTypes{"application/x-ndjson", "application/json", "text/csv"}, response: IngestResponse{}, handle: a.postEvents},
		{method: http.MethodGet, path: "/v1/rejects", id: "listRejects", summary: "List rejected records, with their reasons.",
			query: pagingParameters, response: Rejects{}, handle: a.listRejects},
		{method: http.MethodPost, path: "/v1/rejects/replay", id: "replayRejects", summary: "Retry rejected records, and delete those that are accepted.",
			query: []parameter{mappingParameter}, response: ingest.Replayed{}, noTimeout: true, handle: a.replayRejects},
	}
}

func (a *API) postEvents(c *call) error {
	if c.r.ContentLength > maxEventsBodyBytes {
		return &http.MaxBytesError{Limit: maxEventsBodyBytes}
	}
	receipt := IngestResponse{Rejected: []ingest.Rejection{}}
	usage := ingest.NewUsageCounter(a.Pipeline)
	summary, err := file.Ingest(c.ctx, usage, c.r.Body, file.Options{
		Schema: a.Schema(), Name: "http", ContentType: c.r.Header.Get("Content-Type"), MaxBytes: maxEventsBodyBytes, NoParquet: true,
		Mapping: c.query.Get("mapping"), CRS: schema.CRS(c.query.Get("crs")), DateOrder: schema.DateOrder(c.query.Get("date_order")),
		DateField: c.query.Get("date_field"), CoordinateScale: schema.CoordinateScale(c.query.Get("coordinate_scale")),
		Dialect: table.ParseDialect(c.query), TextColumns: strings.FieldsFunc(c.query.Get("text"), func(r rune) bool { return r == ',' }),
		OnReject: func(r ingest.Rejection) {
			if r.Data = nil; len(receipt.Rejected) < query.MaxLimit {
				receipt.Rejected = append(receipt.Rejected, r)
			}
		},
	})
	receipt.Accepted, receipt.MoreRejected = summary.Accepted, summary.Rejected-len(receipt.Rejected)
	receipt.Erased, receipt.IgnoredStations, receipt.Warnings = summary.Erased, summary.IgnoredStations, usage.ListWarnings()
	return c.writeJSON(receipt, err)
}

func (a *API) listRejects(c *call) error {
	const defaultLimit, maxPageBytes = 100, 8 << 20
	p, err := c.parsePaging()
	if err != nil {
		return err
	}
	page, size := Rejects{Rejects: []ingest.Reject{}}, 0
	err = ingest.ScanRejects(c.ctx, a.Journal.Store, p.Cursor, func(r ingest.Reject) error {
		if n := len(page.Rejects); n == cmp.Or(p.Limit, defaultLimit) || size > maxPageBytes {
			page.Next = page.Rejects[n-1].ID
			return store.ErrStopIteration
		}
		page.Rejects, size = append(page.Rejects, r), size+len(r.Record)
		return nil
	})
	return c.writeJSON(page, store.IgnoreStopIteration(err))
}

func (a *API) replayRejects(c *call) error {
	mapping := c.query.Get("mapping")
	if _, err := a.Schema().Mapping(mapping); mapping != "" && err != nil {
		return query.NewInvalidError("%v", err)
	}
	return c.writeJSON(ingest.Replay(c.ctx, a.Journal.Store, a.Pipeline, mapping))
}

// trackingHandler is the Segment tracking API's handler for one schema version.
type trackingHandler struct {
	schema *schema.Schema
	*segment.Handler
}

// trackingReceipt is a distinct type because IngestResponse has the OpenAPI schema name Receipt.
type trackingReceipt segment.Receipt

func (a *API) buildTrackingRoutes() (routes []route) {
	var current atomic.Pointer[trackingHandler]
	handle := func(c *call) error {
		t, s := current.Load(), a.Schema()
		if t == nil || t.schema != s {
			handler, err := segment.NewHandler(a.Pipeline, s)
			if err != nil {
				return query.NewInvalidError("the Segment tracking API is incompatible with this store's schema: %v", err)
			}
			t = &trackingHandler{s, handler}
			current.Store(t)
		}
		return c.writeJSON(t.IngestMessages(c.ctx, c.route.path, c.r.Body, c.reserveExpansion))
	}
	for _, routePath := range segment.ListPaths() {
		routes = append(routes, route{method: http.MethodPost, path: routePath, id: "segment_" + path.Base(routePath), scope: scopeWrite, isTracking: true, getFallbackKey: getWriteKey,
			summary: "Store events in the format of the Segment tracking API. The write key is a spoor API key.",
			body:    map[string]any{}, response: trackingReceipt{}, handle: handle})
	}
	return routes
}

// getWriteKey may read the body, so it reserves the body's memory before authentication.
func getWriteKey(c *call) (string, error) {
	if err := c.admitBody(); err != nil {
		return "", err
	}
	return segment.ReadWriteKey(c.r)
}
