package server

import (
	"net/http"

	"spoor/enrich/geolocate"
)

func (a *API) buildPositionRoutes() []route {
	locate := geolocate.NewHandler(a.Locator)
	return []route{{
		method: http.MethodPost, path: "/v1/geolocate", id: "geolocate", scope: scopeRead, summary: "Estimate a position from WiFi access points and cell towers. Compatible with the Google and Ichnaea geolocation APIs.",
		query:          []parameter{{"key", "string", "An API key, as an alternative to the Authorization header."}},
		getFallbackKey: func(c *call) (string, error) { return c.r.URL.Query().Get("key"), nil }, skipAutoAudit: true, // this route's URL identifies no entity
		body: map[string]any{}, response: geolocate.Response{}, errorResponse: geolocate.Failure{},
		handle: func(c *call) error {
			locate.ServeHTTP(c.w, c.r.WithContext(c.ctx))
			return nil
		},
	}}
}
