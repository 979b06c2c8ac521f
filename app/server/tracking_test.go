package server

import (
	"net/http"
	"strings"
	"testing"

	"spoor/app/access"
	"spoor/app/engine/enginetest"
)

func TestSDKSettingsNameThisServer(t *testing.T) {
	g := newAPIHarness(t, enginetest.Options{}, Options{})
	g.createKeyWithScopes(access.Write)
	for request, expected := range map[string]string{
		"GET /v1/projects/k1/settings":    `"Segment.io":{"apiHost":"in.example.com/v1","apiKey":"k1","protocol":"https"}`,
		"GET /sourceConfig?p=android&v=1": `"destinations":[],"enabled":true`,
		"GET /sourceConfig/?p=npm":        `"destinations":[],"enabled":true`,
	} {
		if body := g.expectStatus(http.StatusOK, "", request, "", "Host", "in.example.com"); !strings.Contains(body, expected) {
			t.Errorf("%s: %s lacks %s", request, body, expected)
		}
	}
}

func TestTrackingOriginsApplyOnlyToTrackingRoutes(t *testing.T) {
	const allowed, message = "https://shop.example.com", `{"userId":"u","event":"tap","timestamp":"2026-03-01T06:00:00Z"}`
	g := newAPIHarness(t, enginetest.Options{}, Options{TrackingOrigins: Origins{allowed}})
	for _, c := range []struct {
		request, origin string
		status          int
	}{
		{"POST /v1/t", allowed, http.StatusOK},
		{"OPTIONS /v1/b", allowed, http.StatusNoContent},
		{"GET /v1/projects/k/settings", allowed, http.StatusOK},
		{"POST /v1/t", allowed + ".example.org", http.StatusForbidden},
		{"OPTIONS /v1/b", "null", http.StatusForbidden},
		{"POST /v1/events", allowed, http.StatusForbidden},
		{"GET /v1/schema", allowed, http.StatusForbidden},
		{"OPTIONS /v1/events", allowed, http.StatusMethodNotAllowed},
	} {
		w := g.sendRequest("", c.request, message, "Origin", c.origin, "Sec-Fetch-Site", "cross-site", "Access-Control-Request-Headers", "authorization")
		if origin := w.Header().Get(allowOriginHeader); w.Code != c.status || (origin == allowed) != (c.status < 300) {
			t.Errorf("%s from %s: got %d and origin %q, expected %d", c.request, c.origin, w.Code, origin, c.status)
		}
		if headers := w.Header().Get("Access-Control-Allow-Headers"); c.status == http.StatusNoContent && headers != "authorization" {
			t.Errorf("the preflight response allows the headers %q", headers)
		}
	}
	g.expectStatus(http.StatusForbidden, "", "POST /v1/t", message, "Origin", allowed, "Host", "rebound.example")
	g.createKeyWithScopes(access.Write)
	g.expectStatus(http.StatusUnauthorized, "", "POST /v1/t", message, "Origin", allowed)
	g.expectStatus(http.StatusNoContent, "", "OPTIONS /v1/t", "", "Origin", allowed)
	g.expectStatus(http.StatusForbidden, "", "OPTIONS /v1/t", "", "Origin", "https://other.example.com")
}

func TestOriginsAreValidated(t *testing.T) {
	for origin, isValid := range map[string]bool{"http://localhost:3000": true, "*": false, "https://*.example.com": false, "https://example.com/": false, "null": false, "": false} {
		if err := (Origins{origin}).Validate(); (err == nil) != isValid {
			t.Errorf("%q: got %v", origin, err)
		}
	}
}
