package server

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"runtime/debug"
	"time"

	"spoor/app/audit"
)

const requestIDHeader = "X-Request-Id"

// newRequestID ignores any client-supplied id, to keep user input out of logs.
func newRequestID(w http.ResponseWriter) string {
	var random [8]byte
	var text [16]byte
	binary.BigEndian.PutUint64(random[:], rand.Uint64())
	id := string(hex.AppendEncode(text[:0], random[:]))
	w.Header()[requestIDHeader] = []string{id}
	return id
}

// serveRoute handles one request on route r.
func (a *API) serveRoute(r *route, w http.ResponseWriter, request *http.Request) {
	c := &call{r: request, ctx: request.Context(), api: a, route: r, id: newRequestID(w), startTime: time.Now()}
	c.response = timeoutWriter{ResponseWriter: w, call: c}
	c.w = &c.response
	defer c.finishRequest()
	if !r.noTimeout {
		var cancel context.CancelFunc
		c.ctx, cancel = context.WithDeadline(c.ctx, c.startTime.Add(a.options.QueryTimeout))
		defer cancel()
	}
	c.applyBodyTimeout()
	if err := c.processRequest(); err != nil {
		c.writeError(err)
	}
}

func (c *call) processRequest() error {
	if err := c.admitRequest(); err != nil {
		return err
	}
	if err := c.authorize(); err != nil {
		return err
	}
	if err := c.parseQuery(c.route.query); err != nil {
		return err
	}
	if err := c.parsePrecondition(); err != nil {
		return err
	}
	if err := c.admitBody(); err != nil {
		return err
	}
	if err := c.acquireQuerySlot(); err != nil {
		return err
	}
	return c.handleWithAudit()
}

// finishRequest must be deferred. It releases the reservation, records metrics, and converts a panic to a 500.
func (c *call) finishRequest() {
	cause, responseStarted := recover(), c.response.status != 0
	if err, _ := cause.(error); cause != nil && !errors.Is(err, http.ErrAbortHandler) {
		c.api.Log.Error("a request panicked", "request", c.id, "route", c.route.id, "cause", fmt.Sprint(cause), "stack", string(debug.Stack()))
	}
	if cause != nil && !responseStarted {
		writeProblem(c.w, http.StatusInternalServerError, "internal server error; search the server's log for this request id")
	}
	c.releaseReservation()
	if c.route.noTimeout { // net/http flushes the buffered remainder after this, possibly past the last write deadline
		c.response.extendWriteDeadline()
	}
	status, elapsed := max(c.response.status, http.StatusOK), time.Since(c.startTime)
	c.route.metrics.Observe(status, elapsed)
	if log := c.api.Log; log.Enabled(c.ctx, slog.LevelDebug) {
		log.Debug("request", "request", c.id, "route", c.route.id, "status", status, "took", elapsed)
	}
	if cause != nil && responseStarted {
		panic(http.ErrAbortHandler) // this panic closes the connection, so that the client detects the truncation
	}
}

// newAuditRecord returns a record with the request's actor, operation and id.
func (c *call) newAuditRecord() audit.Record {
	return audit.Record{Actor: c.principal.Actor, Action: c.route.id, Detail: c.r.PathValue("name"), Request: c.id}
}

// handleWithAudit writes an audit record derived from the route's scope and URL, then calls the handler. New routes are therefore audited
// by default, unless they only ingest, count or describe the store.
func (c *call) handleWithAudit() error {
	r := c.route
	if r.skipAutoAudit || r.scope == scopePublic || r.scope == scopeAnyKey || r.scope == scopeWrite || r.scope == scopeCount || r.scope == scopeMonitor {
		return r.handle(c)
	}
	record, handle := c.newAuditRecord(), func() error { return r.handle(c) }
	if id := c.r.PathValue("id"); id != "" {
		record.Entity = audit.HashEntity(c.api.Journal.LastState().Settings, c.r.PathValue("type"), id)
	}
	if r.method == http.MethodGet || r.scope == scopeRead {
		return c.runAuditedRead(record, handle)
	}
	return c.runAuditedChange(record, handle)
}

func (c *call) runAuditedRead(record audit.Record, read func() error) error {
	if err := c.api.Audit.Append(record); err != nil {
		return err
	}
	return read()
}

// runAuditedChange makes record durable before it calls apply, and adds a Failed record if either fails.
func (c *call) runAuditedChange(record audit.Record, apply func() error) error {
	err := c.api.Audit.Write(c.ctx, record, "")
	if err == nil {
		err = apply()
	}
	if record.Failed = err != nil; record.Failed {
		_ = c.api.Audit.Append(record) // report the original error
	}
	return err
}
