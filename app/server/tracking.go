package server

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"spoor/app/access"
	"spoor/ingest/segment"
)

// buildSDKSettingsRoutes returns the routes from which SDKs configure themselves. They are public, since they only echo the request.
func buildSDKSettingsRoutes() []route {
	return []route{
		{method: http.MethodGet, path: "/v1/projects/{key}/settings", id: "segment_settings", scope: scopePublic, isTracking: true, response: map[string]any{},
			summary: "The settings that make a Segment browser or mobile SDK send to this server.", handle: func(c *call) error {
				protocol := "https" // a proxy may have terminated TLS
				if c.r.TLS == nil && access.IsLoopback(c.r.Host) {
					protocol = "http"
				}
				return c.writeJSON(segment.NewSettings(c.r.PathValue("key"), protocol, c.r.Host), nil)
			}},
		{method: http.MethodGet, path: sourceConfigPath, id: "segment_source_config", scope: scopePublic, isTracking: true, response: map[string]any{},
			summary: "The configuration that a RudderStack browser or mobile SDK needs to start.", handle: func(c *call) error {
				writeKey, _, _ := c.r.BasicAuth()
				return c.writeJSON(segment.NewSourceConfig(writeKey), nil)
			}},
	}
}

const sourceConfigPath = "/sourceConfig"

// Origins are the origins of the web pages that may call the tracking routes.
type Origins []string

// Validate returns an error unless each origin is as a browser sends it.
func (o Origins) Validate() error {
	for _, origin := range o {
		parsed, err := url.Parse(origin)
		if err != nil || parsed.Host == "" || origin != strings.ToLower(parsed.Scheme+"://"+parsed.Host) || strings.Contains(origin, "*") {
			return fmt.Errorf("invalid origin %q: expected a lower-case SCHEME://HOST[:PORT], such as https://shop.example.com", origin)
		}
	}
	return nil
}

// registerTrackingRoute serves r and its CORS preflight request.
func (a *API) registerTrackingRoute(r *route) {
	patterns := []string{r.path}
	if r.path == sourceConfigPath { // RudderStack's browser SDK adds a slash
		patterns = append(patterns, r.path+"/{$}")
	}
	preflight := &route{id: r.id, scope: scopePublic, metrics: r.metrics, handle: handlePreflight}
	for _, pattern := range patterns {
		for method, target := range map[string]*route{r.method: r, http.MethodOptions: preflight} {
			a.mux.HandleFunc(method+" "+pattern, func(w http.ResponseWriter, request *http.Request) {
				request.URL.RawQuery = "" // SDKs add their platform and version
				w.Header().Set("Cache-Control", "no-store")
				if origin := request.Header.Get("Origin"); slices.Contains(a.options.TrackingOrigins, origin) {
					w.Header().Set(allowOriginHeader, origin)
					// A server with no keys treats the request as same-origin, and still checks its Host.
					request.Header.Del("Origin")
					request.Header.Del("Sec-Fetch-Site")
				}
				a.serveRoute(target, w, request)
			})
		}
	}
}

const allowOriginHeader = "Access-Control-Allow-Origin"

func handlePreflight(c *call) error {
	if c.w.Header().Get(allowOriginHeader) == "" {
		return fmt.Errorf("%w: the request's origin is not in --tracking-origins", access.ErrForbidden)
	}
	c.w.Header().Set("Access-Control-Allow-Headers", c.r.Header.Get("Access-Control-Request-Headers"))
	c.w.Header().Set("Access-Control-Max-Age", "7200")
	c.w.WriteHeader(http.StatusNoContent)
	return nil
}
