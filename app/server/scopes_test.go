package server

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"spoor/app/access"
	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
)

// allowedScopesByRoute lists each route's accepted scopes other than admin. A route missing here fails the test. Routes with the scope
// count must suppress small counts: see counts_test.go.
var allowedScopesByRoute = map[string]string{
	"GET /healthz":      "anyone",
	"GET /readyz":       "anyone",
	"GET /openapi.json": "anyone",

	"GET /metrics":   "monitor",
	"GET /v1/status": "monitor",

	"POST /v1/events":   "write",
	"POST /v1/batch":    "write",
	"POST /v1/track":    "write",
	"POST /v1/identify": "write",
	"POST /v1/screen":   "write",
	"POST /v1/page":     "write",
	"POST /v1/group":    "write",
	"POST /v1/alias":    "write",
	"POST /v1/import":   "write",
	"POST /v1/b":        "write",
	"POST /v1/t":        "write",
	"POST /v1/i":        "write",
	"POST /v1/s":        "write",
	"POST /v1/p":        "write",
	"POST /v1/g":        "write",
	"POST /v1/a":        "write",

	"GET /v1/projects/{key}/settings": "anyone",
	"GET /sourceConfig":               "anyone",

	"GET /v1/entities/{type}/{id}":                   "read",
	"GET /v1/entities/{type}/{id}/dimensions/{name}": "read",
	"GET /v1/entities/{type}/{id}/series/{name}":     "read",
	"GET /v1/entities/{type}/{id}/timeline":          "read",
	"GET /v1/entities/{type}/{id}/overview":          "read",
	"GET /v1/entities/{type}/{id}/visits":            "read",
	"POST /v1/entities/{type}/batch":                 "read",
	"GET /v1/examples":                               "read",
	"GET /v1/search":                                 "read",
	"POST /v1/geolocate":                             "read",

	"POST /v1/segments/query":   "count members",
	"POST /v1/segments/trend":   "count members",
	"GET /v1/dimensions/{name}": "count members",
	"GET /v1/traits":            "count members",
	"GET /v1/labels":            "count members",
	"GET /v1/schema":            "write read count members rules monitor",

	"POST /v1/aggregates/query": "count members",
	"POST /v1/funnels/query":    "count members",

	// A key can use only its own runs: see runs_test.go.
	"GET /v1/runs":              "write read count members rules monitor",
	"GET /v1/runs/{run}":        "write read count members rules monitor",
	"GET /v1/runs/{run}/result": "write read count members rules monitor",
	"DELETE /v1/runs/{run}":     "write read count members rules monitor",

	"GET /v1/labels/{name}":         "members",
	"GET /v1/labels/{name}/changes": "members",
	"POST /v1/segments/export":      "members",

	"GET /v1/geofences":           "count members",
	"GET /v1/geofences/{name}":    "read",
	"POST /v1/geofences":          "",
	"PUT /v1/geofences/{name}":    "",
	"DELETE /v1/geofences/{name}": "",

	"GET /v1/alerts":                    "read",
	"GET /v1/rules":                     "read",
	"GET /v1/rules/{name}":              "read",
	"POST /v1/features/query":           "read",
	"POST /v1/rules/try":                "read",
	"GET /v1/rules/{name}/results/{id}": "rules",
	"POST /v1/rules/{name}/results":     "rules",

	"PUT /v1/rules/{name}":                  "",
	"DELETE /v1/rules/{name}":               "",
	"POST /v1/rules/{name}/rollback":        "",
	"POST /v1/runs":                         "",
	"DELETE /v1/entities/{type}/{id}":       "",
	"PUT /v1/labels/{name}":                 "",
	"DELETE /v1/labels/{name}":              "",
	"DELETE /v1/traits/{name}":              "",
	"PATCH /v1/entities/{type}/{id}/traits": "",
	"GET /v1/rejects":                       "",
	"POST /v1/rejects/replay":               "",
}

func TestEveryRouteEnforcesItsScope(t *testing.T) {
	g := newAPIHarness(t, enginetest.Options{}, Options{})
	secrets := map[string]string{}
	for scope := range access.Public {
		secrets[scope.String()] = g.createKeyWithScopes(scope)
	}
	revoked := g.createKeyWithScopes(access.Admin)
	testutil.RequireNoError(t, g.Keys.Revoke(t.Context(), strings.Split(revoked, "_")[1]))
	keyless := newAPIHarness(t, enginetest.Options{}, Options{})
	if len(g.routes) != len(allowedScopesByRoute) {
		t.Errorf("there are %d routes, and %d expectations", len(g.routes), len(allowedScopesByRoute))
	}
	for _, r := range g.routes {
		allowed, pinned := allowedScopesByRoute[r.method+" "+r.path]
		if !pinned {
			t.Errorf("add %q to allowedScopesByRoute; its scope is %s", r.method+" "+r.path, r.scope)
			continue
		}
		request := r.method + " " + pathParameterPattern.ReplaceAllString(strings.ReplaceAll(r.path, "{type}", "device"), "x")
		check := func(caller, secret string, rejectionStatus int) {
			got := g.sendRequest(secret, request, "{}").Code
			if allowed == "anyone" || caller == "admin" || slices.Contains(strings.Fields(allowed), caller) {
				if got == http.StatusUnauthorized || got == http.StatusForbidden || got >= 500 {
					t.Errorf("%s with %s: got %d", request, caller, got)
				}
			} else if got != rejectionStatus {
				t.Errorf("%s with %s: got %d, expected %d", request, caller, got, rejectionStatus)
			}
		}
		for name, secret := range secrets {
			check(name, secret, http.StatusForbidden)
		}
		check("no key", "", http.StatusUnauthorized)
		check("a revoked key", revoked, http.StatusUnauthorized)
		check("a mistyped key", secrets["admin"]+"A", http.StatusUnauthorized)
		if got := keyless.sendRequest("", request, "{}", "Host", "rebound.example").Code; got != http.StatusForbidden {
			t.Errorf("%s, with no keys and a foreign Host: got %d", request, got)
		}
	}
	for _, secret := range secrets {
		if strings.Contains(g.logOutput.String(), secret) {
			t.Error("a key is in the log")
		}
	}
}
