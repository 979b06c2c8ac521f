package server

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"spoor/app/access"
	"spoor/query"
	"spoor/schema"
)

// Request body size limits, in bytes.
const (
	maxEventsBodyBytes  = 32 << 20
	maxRequestBodyBytes = 1 << 20
)

func (r *route) getBodyLimit() int64 { return cmp.Or(r.maxBodyBytes, maxRequestBodyBytes) }

// call is the state of one in-flight request.
type call struct {
	w     http.ResponseWriter
	r     *http.Request
	ctx   context.Context
	api   *API
	query url.Values

	route             *route
	id                string
	startTime         time.Time
	principal         *access.Principal // the authenticated caller, or nil on a public route
	memoryReservation reservation
	retryAfter        time.Duration
	response          timeoutWriter // the concrete value of w
	body              timeoutBody
}

func (c *call) parseQuery(allowed []parameter) (err error) {
	if c.r.URL.RawQuery == "" {
		return nil
	}
	if c.query, err = url.ParseQuery(c.r.URL.RawQuery); err != nil {
		return query.NewInvalidError("invalid query string: %v", err)
	}
	for name, values := range c.query {
		if len(values) > 1 {
			return query.NewInvalidError("parameter %.50q is specified more than once", name)
		}
		if !slices.ContainsFunc(allowed, func(p parameter) bool { return p.name == name }) {
			var names []string
			for _, p := range allowed {
				names = append(names, p.name)
			}
			return query.NewInvalidError("unknown parameter %.50q; this route accepts [%s]", name, strings.Join(names, ", "))
		}
	}
	return nil
}

// getOptionalParameter returns a parameter, or nil if it is missing or empty.
func (c *call) getOptionalParameter(name string) *string {
	if value := c.query.Get(name); value != "" {
		return &value
	}
	return nil
}

var (
	windowParameters = []parameter{
		{"from", "string", "Window start, inclusive: a time, a date, now, or an offset such as -7d."},
		{"to", "string", "Window end, exclusive."},
	}
	pagingParameters = []parameter{
		{"limit", "integer", "Maximum number of items, up to 10,000."},
		{"cursor", "string", "Pagination cursor: the next field of the previous page."},
	}
)

func (c *call) parseWindow(from, to string) (schema.Window, error) {
	return query.ParseWindow(c.api.Schema(), from, to, c.api.Journal.Now())
}

func (c *call) parsePaging() (query.Paging, error) {
	p := query.Paging{Cursor: c.query.Get("cursor")}
	if text := c.query.Get("limit"); text != "" {
		var err error
		if p.Limit, err = strconv.Atoi(text); err != nil || p.Limit < 1 || p.Limit > query.MaxLimit {
			return p, query.NewInvalidError("limit must be an integer from 1 to %d, got %.60q", query.MaxLimit, text)
		}
	}
	return p, nil
}

// readJSON decodes a body of exactly one JSON value into target, and rejects unknown fields.
func (c *call) readJSON(target any) error {
	decoder := json.NewDecoder(http.MaxBytesReader(c.w, c.r.Body, c.route.getBodyLimit()))
	decoder.DisallowUnknownFields()
	decoder.UseNumber()
	err := decoder.Decode(target)
	if err == nil {
		if _, end := decoder.Token(); !errors.Is(end, io.EOF) {
			err = errors.New("unexpected data after the first JSON value")
		}
	}
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); err == nil || tooLarge || errors.Is(err, errSlowClient) {
		return err
	}
	if errors.Is(err, io.EOF) {
		return query.NewInvalidError("the request body is empty; expected JSON")
	}
	if typeErr, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return query.NewInvalidError("the body's %s cannot be a JSON %s", cmp.Or(typeErr.Field, "value"), typeErr.Value)
	}
	return query.NewInvalidError("invalid request body: %s", strings.TrimPrefix(err.Error(), "json: "))
}

var responseBufferPool = sync.Pool{New: func() any { return new([]byte) }}

// writeAppendedJSON sends the JSON that write appends. It buffers the whole response, so an error never truncates it.
func (c *call) writeAppendedJSON(write func(dst []byte) ([]byte, error)) (err error) {
	const maxPooledBytes = 4 << 20
	buffer := responseBufferPool.Get().(*[]byte)
	if *buffer, err = write((*buffer)[:0]); err == nil {
		err = c.admitResponse(len(*buffer))
	}
	if err == nil {
		*buffer = append(*buffer, '\n')
		writeResponse(c.w, http.StatusOK, "application/json", *buffer)
	}
	if cap(*buffer) <= maxPooledBytes {
		responseBufferPool.Put(buffer)
	}
	return err
}

// writeJSON sends a value as JSON, unless there is an error.
func (c *call) writeJSON(value any, err error) error {
	if err != nil {
		return err
	}
	return c.writeAppendedJSON(func(dst []byte) ([]byte, error) {
		if appender, ok := value.(interface{ AppendJSON([]byte) []byte }); ok {
			return appender.AppendJSON(dst), nil
		}
		encoded, err := json.Marshal(value)
		return append(dst, encoded...), err
	})
}

func writeResponse(w http.ResponseWriter, status int, mediaType string, body []byte) {
	header := w.Header()
	header["Content-Type"] = []string{mediaType}
	header["Content-Length"] = []string{strconv.Itoa(len(body))}
	header["X-Content-Type-Options"] = []string{"nosniff"}
	w.WriteHeader(status)
	_, _ = w.Write(body) // Write fails only if the client has disconnected
}
