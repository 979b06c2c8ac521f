package server

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"spoor/app/metrics"
)

// Health is the response to a successful health check.
type Health struct {
	Status string `json:"status"`
}

func (a *API) buildServiceRoutes() []route {
	document := sync.OnceValue(a.buildOpenAPI)
	return []route{
		{method: http.MethodGet, path: "/healthz", id: "health", scope: scopePublic, summary: "Liveness probe: succeeds if the process is running.", response: Health{},
			handle: func(c *call) error { return c.writeJSON(Health{"ok"}, nil) }},
		{method: http.MethodGet, path: "/readyz", id: "ready", scope: scopePublic, summary: "Readiness probe: succeeds if the store and the library are available, and the server is not shutting down.", response: Health{}, handle: a.checkReadiness},
		{method: http.MethodGet, path: "/openapi.json", id: "openapi", scope: scopePublic, summary: "This document.", response: map[string]any{},
			handle: func(c *call) error { return c.writeJSON(document(), nil) }},
	}
}

var errDraining = errors.New("the server is shutting down")

func (a *API) checkReadiness(c *call) error {
	if a.draining.Load() {
		return errDraining
	}
	ctx, cancel := context.WithTimeout(c.ctx, 2*time.Second)
	defer cancel()
	component := "store"
	_, err := a.Journal.Refresh(ctx)
	if err == nil {
		component = "location library"
		_, err = a.Library.Version(ctx)
	}
	if err != nil { // the route is public and err may contain host names, so it is only logged
		a.Log.Warn("not ready", "request", c.id, "error", err)
		writeProblem(c.w, http.StatusServiceUnavailable, "the "+component+" is unavailable")
		return nil
	}
	return c.writeJSON(Health{"ready"}, nil)
}

func (a *API) buildMonitorRoutes() []route {
	scrape := promhttp.HandlerFor(a.Metrics.Registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})
	return []route{
		{method: http.MethodGet, path: "/metrics", id: "metrics", scope: scopeMonitor, summary: "This server's metrics, for Prometheus.", response: mediaTypes{"text/plain"},
			handle: func(c *call) error {
				scrape.ServeHTTP(c.w, c.r)
				return nil
			}},
		{method: http.MethodGet, path: "/v1/status", id: "status", scope: scopeMonitor, summary: "This server's counts, rates and latencies, and the store's maintenance.",
			response: metrics.ServerStatus{}, handle: func(c *call) error { return c.writeJSON(a.Metrics.GetStatus(c.ctx), nil) }},
	}
}
