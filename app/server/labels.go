package server

import (
	"fmt"
	"io"
	"mime"
	"net/http"
	"slices"
	"strconv"

	"github.com/munnerz/goautoneg"

	"spoor/app/access"
	"spoor/app/bulkload"
	"spoor/app/livelabel"
	"spoor/internal/etag"
	"spoor/internal/table"
	"spoor/query"
)

// Labels lists every label.
type Labels struct {
	Labels []ListedLabel     `json:"labels"`
	ETags  map[string]string `json:"etags,omitempty" doc:"The ETag of each label, for If-Match. Only a key with the scope admin gets them."`
}

// Condition is a segment's filter expression.
type Condition struct {
	Where string `json:"where" doc:"A CEL expression of seen, days, near and label."`
}

// Deletion is the response to a delete request.
type Deletion struct {
	Deleted string `json:"deleted"`
}

const (
	csvType       = "text/csv"
	roaring32Type = "application/x-roaring"
	roaring64Type = "application/x-roaring64"
	// unknownIDsHeader is the number of a label's ids that a download omits, since they have not been seen.
	unknownIDsHeader = "Spoor-Unknown-Ids"
	// An id list is streamed, so this limit bounds only the upload's duration.
	maxListBodyBytes = 4 << 30
)

func getLabelMediaTypes() mediaTypes {
	return mediaTypes{csvType, roaring32Type, roaring64Type, "application/json"}
}

func toLabelFormat(mediaType string) bulkload.Format {
	return map[string]bulkload.Format{csvType: bulkload.CSV, "text/plain": bulkload.CSV, roaring32Type: bulkload.Roaring32, roaring64Type: bulkload.Roaring64}[mediaType]
}

func (a *API) buildLabelRoutes() []route {
	const label = "/v1/labels/{name}"
	bits := []parameter{{"bits", "string", "Whether a bitmap contains ids or ordinals."}}
	uploadParameters := append([]parameter{
		{"column", "string", "The header of a table's id column. Needed if several columns could have the ids."},
		{"allow_empty", "boolean", "Accept an upload with no ids, which makes the label empty."},
	}, slices.Concat(dialectParameters, bits)...)
	return []route{
		{method: http.MethodGet, path: "/v1/labels", id: "listLabels", scope: scopeCount, summary: "List the labels, with their counts.",
			response: Labels{}, handle: a.listLabels},
		{method: http.MethodPut, path: label, id: "putLabel", summary: `Replace a label with a list of ids, a Roaring bitmap, or the segment in {"where":…}. With "refresh":"5m" the segment is recomputed at that interval, and with "notify" each change is posted.`,
			query: uploadParameters, body: getLabelMediaTypes(), response: bulkload.Loaded{}, noTimeout: true, isConditional: true, handle: a.putLabel},
		{method: http.MethodGet, path: label, id: "getLabel", scope: scopeMembers, summary: "Download a label's members, or get its count as JSON.",
			query: bits, response: getLabelMediaTypes(), noTimeout: true, handle: a.getLabel},
		{method: http.MethodDelete, path: label, id: "deleteLabel", summary: "Delete a label.", response: Deletion{}, isConditional: true, handle: a.deleteLabel},
		{method: http.MethodPost, path: "/v1/segments/export", id: "exportSegment", scope: scopeMembers, summary: "Download the ids of all the entities that match a condition.",
			body: Condition{}, response: mediaTypes{csvType}, noTimeout: true, handle: a.exportSegment},
	}
}

func (a *API) listLabels(c *call) error {
	revisions, err := a.Querier.ListLabelRevisions(c.ctx)
	if err != nil {
		return err
	}
	response := Labels{ETags: map[string]string{}}
	if c.principal.HasScope(access.Admin) {
		for name, revision := range revisions {
			response.ETags[name] = etag.Format(revision)
		}
	}
	labels, err := c.getCounter().ListLabels(c.ctx)
	if err == nil {
		response.Labels, err = c.listLabelsForCaller(labels)
	}
	return c.writeJSON(response, err)
}

func (a *API) putLabel(c *call) error {
	name := c.r.PathValue("name")
	mediaType, _, _ := mime.ParseMediaType(c.r.Header.Get("Content-Type")) // an invalid type is rejected below
	options := bulkload.Options{Dialect: table.ParseDialect(c.query), Column: c.query.Get("column")}
	if text := c.getOptionalParameter("allow_empty"); text != nil {
		var err error
		if options.AllowEmpty, err = strconv.ParseBool(*text); err != nil {
			return query.NewInvalidError("allow_empty must be true or false, not %.50q", *text)
		}
	}
	if mediaType == "application/json" {
		if options.Column != "" {
			return query.NewInvalidError("column applies only to a table, but the body is JSON and column is %.60q", options.Column)
		}
		var condition livelabel.LabelDefinition
		if err := c.readJSON(&condition); err != nil {
			return err
		} else if condition.IsLive() {
			return a.putLiveLabel(c, name, condition)
		}
		saved, err := a.Querier.SaveSegment(c.ctx, name, condition.Where)
		c.setETag(saved.Revision)
		return c.writeJSON(saved, err)
	}
	format, maxBytes := toLabelFormat(mediaType), int64(bulkload.MaxBitmapBytes)
	switch format {
	case "":
		writeProblem(c.w, http.StatusUnsupportedMediaType, fmt.Sprintf("set Content-Type to one of %s, got %.60q", getLabelMediaTypes(), mediaType))
		return nil
	case bulkload.CSV:
		maxBytes = maxListBodyBytes
	}
	if c.r.ContentLength > maxBytes {
		return &http.MaxBytesError{Limit: maxBytes}
	}
	loader := bulkload.NewLoader(a.Engine, options)
	if err := loader.Read(c.ctx, name, http.MaxBytesReader(c.w, c.r.Body, maxBytes), format, bulkload.Bits(c.query.Get("bits"))); err != nil {
		return err
	}
	loaded, err := loader.Save(c.ctx)
	if err != nil {
		return err
	}
	c.setETag(loaded[0].Revision)
	return c.writeJSON(loaded[0], nil)
}

func (a *API) getLabel(c *call) error {
	name, mediaType := c.r.PathValue("name"), csvType
	if accept := c.r.Header.Get("Accept"); accept != "" {
		mediaType = goautoneg.Negotiate(accept, getLabelMediaTypes())
	}
	if c.w.Header().Add("Vary", "Accept"); mediaType == "" {
		writeProblem(c.w, http.StatusNotAcceptable, fmt.Sprintf("set Accept to one of %s, got %.60q", getLabelMediaTypes(), c.r.Header.Get("Accept")))
		return nil
	}
	revisions, err := a.Querier.ListLabelRevisions(c.ctx)
	if err != nil {
		return err
	}
	members, err := a.Querier.GetLabelMembers(c.ctx, name)
	if err != nil {
		return err
	}
	c.setETag(revisions[name])
	format := toLabelFormat(mediaType)
	if format == "" {
		return c.writeJSON(query.Label{Name: name, Count: members.GetCardinality()}, nil)
	}
	unknownCount, err := a.Querier.CountUnknownIDs(c.ctx, name)
	if err != nil {
		return err
	}
	c.w.Header().Set(unknownIDsHeader, strconv.Itoa(unknownCount))
	return c.streamDownload(mediaType, name+"."+string(format), func(w io.Writer) error {
		if format == bulkload.CSV {
			return bulkload.WriteIDs(c.ctx, table.NewWriter(w), a.Index.Dictionary, members, "")
		}
		return bulkload.WriteBitmap(c.ctx, w, a.Index.Dictionary, members, format, bulkload.Bits(c.query.Get("bits")))
	})
}

func (a *API) deleteLabel(c *call) error {
	name := c.r.PathValue("name")
	return c.writeJSON(Deletion{name}, a.Querier.DeleteLabel(c.ctx, name))
}

func (a *API) exportSegment(c *call) error {
	var condition Condition
	if err := c.readJSON(&condition); err != nil {
		return err
	}
	members, err := a.Querier.SelectMembers(c.ctx, condition.Where)
	if err != nil {
		return err
	}
	return c.streamDownload(csvType, "segment.csv", func(w io.Writer) error {
		return bulkload.WriteIDs(c.ctx, table.NewWriter(w), a.Index.Dictionary, members, a.Schema().Entity)
	})
}

// streamDownload streams an attachment. On an error after the first byte it aborts the connection, so that clients detect the truncation.
func (c *call) streamDownload(mediaType, filename string, write func(io.Writer) error) error {
	header := c.w.Header()
	header.Set("Content-Type", mediaType)
	header.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": filename}))
	header.Set("X-Content-Type-Options", "nosniff")
	err := write(c.w)
	if err != nil && c.response.status != 0 {
		c.api.Log.Warn("download aborted", "route", c.r.Pattern, "error", err)
		panic(http.ErrAbortHandler)
	} else if err != nil {
		header.Del("Content-Disposition")
	}
	return err
}
