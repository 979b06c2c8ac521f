package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"syscall"
	"time"

	"spoor/app/access"
	"spoor/ingest"
	"spoor/ingest/file"
	"spoor/ingest/segment"
	"spoor/internal/etag"
	"spoor/query"
	"spoor/store"
)

// Problem is the RFC 9457 body of every error response.
type Problem struct {
	Title      string            `json:"title"`
	Status     int               `json:"status"`
	Detail     string            `json:"detail"`
	Request    string            `json:"request" doc:"The request id, as it appears in the logs."`
	Diagnostic *query.Diagnostic `json:"diagnostic,omitempty" doc:"The token of an expression that caused the error."`
}

func writeProblem(w http.ResponseWriter, status int, detail string) {
	writeDiagnosedProblem(w, status, detail, nil)
}

func writeDiagnosedProblem(w http.ResponseWriter, status int, detail string, diagnostic *query.Diagnostic) {
	if status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	body, _ := json.Marshal(Problem{http.StatusText(status), status, detail, w.Header().Get(requestIDHeader), diagnostic}) // strings and ints cannot fail to encode
	writeResponse(w, status, "application/problem+json", append(body, '\n'))
}

// writeError maps err to an HTTP status, and writes the Problem.
func (c *call) writeError(err error) {
	status, detail := http.StatusInternalServerError, err.Error()
	tooLarge, isTooLarge := errors.AsType[*http.MaxBytesError](err)
	switch {
	case isTooLarge:
		status, detail = http.StatusRequestEntityTooLarge, fmt.Sprintf("the body is larger than %d bytes", tooLarge.Limit)
	case errors.Is(err, access.ErrNoKey), errors.Is(err, access.ErrInvalidKey):
		status, detail = http.StatusUnauthorized, detail+": send one as Authorization: Bearer KEY"
		c.w.Header().Set("WWW-Authenticate", `Bearer realm="spoor"`)
	case errors.Is(err, access.ErrForbidden), errors.Is(err, query.ErrNeedsExactCounts):
		status = http.StatusForbidden
	case errors.Is(err, access.ErrRateLimited):
		status = http.StatusTooManyRequests
		c.w.Header().Set("Retry-After", strconv.Itoa(int(c.retryAfter/time.Second)+1))
	case errors.Is(err, errOverloaded), errors.Is(err, errDraining):
		writeProblem(c.w, http.StatusServiceUnavailable, detail) // the error is counted in metrics but not logged, to avoid flooding the log
		return
	case errors.Is(err, errSlowClient):
		status = http.StatusRequestTimeout
	case errors.Is(err, file.ErrTooLarge):
		status = http.StatusRequestEntityTooLarge
	case errors.Is(err, query.ErrInvalid), errors.Is(err, file.ErrInput), errors.Is(err, segment.ErrInvalidRequest), errors.Is(err, ingest.ErrInvalidRejectID):
		status = http.StatusBadRequest
	case errors.Is(err, query.ErrNotFound):
		status = http.StatusNotFound
	case errors.Is(err, etag.ErrPreconditionFailed):
		status = http.StatusPreconditionFailed
	case errors.Is(err, query.ErrLimitExceeded):
		status = http.StatusUnprocessableEntity
	case errors.Is(err, context.DeadlineExceeded):
		status = http.StatusServiceUnavailable
		detail = fmt.Sprintf("the request timed out after %s: retry, or use a narrower window", c.api.options.QueryTimeout)
	case errors.Is(err, store.ErrUnavailable), errors.Is(err, context.Canceled), errors.Is(err, syscall.ENOSPC):
		status = http.StatusServiceUnavailable
	}
	if status >= http.StatusInternalServerError && c.r.Context().Err() == nil {
		c.api.Log.Error("a request failed", "request", c.id, "route", c.route.id, "error", err)
	}
	diagnostic, _ := errors.AsType[*query.Diagnostic](err)
	if c.route.scope == scopeRules { // that scope may not read a rule's source
		diagnostic = nil
	}
	writeDiagnosedProblem(c.w, status, detail, diagnostic)
}
