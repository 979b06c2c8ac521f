// Package server implements the HTTP API. The router and the OpenAPI document are both generated from one route table.
package server

import (
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/alecthomas/kong"

	"spoor/app/access"
	"spoor/app/engine"
	"spoor/app/metrics"
)

// Options configures the API. Its struct tags define command-line flags. A zero value selects the default.
type Options struct {
	QueryTimeout  time.Duration `default:"20s" help:"Request timeout, after which the response is 503."`
	ClientTimeout time.Duration `default:"10s" help:"Timeout for a client to send or receive each 128 KB of a body."`
	MaxRequests   int           `default:"1024" help:"Maximum concurrent requests. Further requests get 503."`
	MaxQueries    int           `placeholder:"N" help:"Maximum concurrent queries; others are queued. Default: 8 per CPU, or 16 on a cluster store."`
	MaxInFlightMB int           `name:"max-in-flight-mb" default:"256" help:"Memory limit for in-flight request and response bodies. Above it, requests get 503."`
	// TrackingOrigins applies to no other route.
	TrackingOrigins Origins `placeholder:"ORIGIN" help:"Origins, such as https://shop.example.com, whose pages may call the Segment tracking routes."`
	// Public is true if other machines can reach the server, which then always requires a key.
	Public bool `kong:"-"`
}

// API is the http.Handler for one engine.
type API struct {
	*engine.Engine
	options       Options
	routes        []route
	mux           *http.ServeMux
	authenticator *access.Authenticator
	admission     *admissionControl
	draining      atomic.Bool
}

// route is one operation.
type route struct {
	method, path string
	id, summary  string
	scope        scope
	// query lists the allowed URL parameters. Others are rejected, so that a misspelling cannot silently widen a window.
	query []parameter
	// body and response are zero values of the JSON request and response types, or mediaTypes.
	body, response any
	// errorResponse is the JSON that a third-party-compatible route may return instead of a Problem.
	errorResponse any
	// maxBodyBytes, if set, replaces maxRequestBodyBytes.
	maxBodyBytes int64
	// noTimeout exempts bulk transfer routes from Options.QueryTimeout.
	noTimeout bool
	// isConditional marks a write that honours If-Match and If-None-Match. Its handler must call etag.Check in its compare-and-set.
	isConditional bool
	// isTracking marks a route of the Segment tracking API, which ignores its query and allows Options.TrackingOrigins.
	isTracking bool
	// getFallbackKey extracts the key as a third-party API's clients send it, if there is no bearer token.
	getFallbackKey func(*call) (string, error)
	// skipAutoAudit is set if the handler writes its own audit records, or none are needed.
	skipAutoAudit bool
	handle        func(*call) error

	metrics metrics.RouteMetrics
}

type parameter struct{ name, schemaType, description string }

// mediaTypes are the media types of a body that is not one JSON value.
type mediaTypes []string

// New returns the API of an engine.
func New(e *engine.Engine, o Options) *API {
	_ = kong.ApplyDefaults(&o) // the tags are constant and valid
	a := &API{Engine: e, options: o, mux: http.NewServeMux(), authenticator: e.Keys.NewAuthenticator(o.Public), admission: newAdmissionControl(o, e.Workers)}
	a.routes = slices.Concat(
		a.buildServiceRoutes(),
		a.buildMonitorRoutes(),
		a.buildEventRoutes(),
		a.buildTrackingRoutes(),
		buildSDKSettingsRoutes(),
		a.buildEntityRoutes(),
		a.buildSegmentRoutes(),
		a.buildAnalyticsRoutes(),
		a.buildFeatureRoutes(),
		a.buildLabelRoutes(),
		a.buildLiveLabelRoutes(),
		a.buildGeofenceRoutes(),
		a.buildTraitRoutes(),
		a.buildRuleRoutes(),
		a.buildRunRoutes(),
		a.buildAlertRoutes(),
		a.buildPositionRoutes(),
		a.buildExploreRoutes(),
	)
	newRouteMetrics := e.Metrics.NewRouteMetricsFactory()
	for i := range a.routes {
		r := &a.routes[i]
		if r.metrics = newRouteMetrics(r.id); r.isTracking {
			a.registerTrackingRoute(r)
			continue
		}
		a.mux.HandleFunc(r.method+" "+r.path, func(w http.ResponseWriter, request *http.Request) { a.serveRoute(r, w, request) })
	}
	a.mux.HandleFunc("/", a.handleUnknownRoute)
	return a
}

// ServeHTTP dispatches a request to its route or to the mounted handler.
func (a *API) ServeHTTP(w http.ResponseWriter, r *http.Request) { a.mux.ServeHTTP(w, r) }

// Mount serves pages at / and under /assets/, with the checks and deadlines of a public route.
func (a *API) Mount(pages http.Handler) {
	r := &route{id: "console", scope: scopePublic, metrics: a.Metrics.NewRouteMetricsFactory()("console"), handle: func(c *call) error {
		pages.ServeHTTP(c.w, c.r)
		return nil
	}}
	for _, pattern := range [...]string{"GET /{$}", "GET /assets/"} {
		a.mux.HandleFunc(pattern, func(w http.ResponseWriter, request *http.Request) {
			request.URL.RawQuery = "" // ignore tracking parameters appended to links
			a.serveRoute(r, w, request)
		})
	}
}

// Drain makes /readyz fail. Other routes continue to be served.
func (a *API) Drain() { a.draining.Store(true) }

func (a *API) handleUnknownRoute(w http.ResponseWriter, r *http.Request) {
	newRequestID(w)
	// Deadlines bound a stalled client. Setting them fails only if there is no connection.
	control, now := http.NewResponseController(w), time.Now()
	_, _ = control.SetReadDeadline(now.Add(a.options.ClientTimeout)), control.SetWriteDeadline(now.Add(2*a.options.ClientTimeout))
	var allowed []string
	for _, method := range [...]string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
		if _, pattern := a.mux.Handler(&http.Request{Method: method, URL: r.URL, Host: r.Host}); pattern != "/" {
			allowed = append(allowed, method)
		}
	}
	if len(allowed) == 0 {
		writeProblem(w, http.StatusNotFound, "no such route; /openapi.json lists all routes")
		return
	}
	w.Header().Set("Allow", strings.Join(allowed, ", "))
	writeProblem(w, http.StatusMethodNotAllowed, "allowed methods: "+strings.Join(allowed, " or "))
}
