package server

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"spoor/app/access"
	"spoor/app/engine/enginetest"
	"spoor/schema"
)

func formatSquare(name string, west, south, side float64) string {
	return fmt.Sprintf(`{"type":"Feature","properties":{"name":%q},"geometry":{"type":"Polygon","coordinates":[[[%[2]v,%[3]v],[%[4]v,%[3]v],[%[4]v,%[5]v],[%[2]v,%[5]v],[%[2]v,%[3]v]]]}}`,
		name, west, south, west+side, south+side)
}

func formatFeatureCollection(features ...string) string {
	return `{"type":"FeatureCollection","features":[` + strings.Join(features, ",") + `]}`
}

func TestGeofenceRoutesHonourPreconditions(t *testing.T) {
	h, square := newAPIHarness(t, enginetest.Options{}, Options{}), formatSquare("ignored", 1, 2, 1)
	const put, get = "PUT /v1/geofences/a%2Fb", "GET /v1/geofences/a%2Fb"
	h.expectStatus(http.StatusPreconditionFailed, "", put, square, "If-Match", "*")
	first := h.sendRequest("", put, square, "If-None-Match", "*").Header().Get("ETag")
	h.expectStatus(http.StatusPreconditionFailed, "", put, square, "If-None-Match", "*")
	stored := h.sendRequest("", get, "")
	if first == "" || stored.Header().Get("ETag") != first || !strings.Contains(stored.Body.String(), `"coordinates":[[[1,2],[2,2],[2,3],[1,3],[1,2]]]`) {
		t.Fatalf("PUT gave the ETag %s, and GET %v %s", first, stored.Header(), stored.Body)
	}
	second := h.sendRequest("", put, stored.Body.String(), "If-Match", first).Header().Get("ETag")
	h.expectStatus(http.StatusPreconditionFailed, "", put, square, "If-Match", first)
	h.expectStatus(http.StatusPreconditionFailed, "", "DELETE /v1/geofences/a%2Fb", "", "If-Match", first)
	h.expectStatus(http.StatusPreconditionFailed, "", "POST /v1/geofences", formatFeatureCollection(square, formatSquare("a/b", 1, 2, 1)), "If-None-Match", "*")
	h.expectStatus(http.StatusOK, "", "DELETE /v1/geofences/a%2Fb", "", "If-Match", second)
	h.expectStatus(http.StatusNotFound, "", get, "")
	h.expectStatus(http.StatusNotFound, "", "DELETE /v1/geofences/a%2Fb", "")
	for _, invalid := range []string{square, formatSquare("", 1, 2, 1), formatSquare("\t\n.", 1, 2, 1), formatSquare("b", 1, 99, 1)} {
		h.expectStatus(http.StatusBadRequest, "", "POST /v1/geofences", formatFeatureCollection(square, invalid))
	}
	h.expectStatus(http.StatusBadRequest, "", put, formatFeatureCollection(square, square))
	if list := h.expectStatus(http.StatusOK, "", "GET /v1/geofences", ""); list != `{"geofences":[]}`+"\n" {
		t.Errorf("after rejected requests, the list is %s", list)
	}
}

func TestGeofenceWorksAsADimension(t *testing.T) {
	h := newAPIHarness(t, enginetest.Options{}, Options{})
	var lines []string
	for minute := range 40 { // enough events for the column layout
		lines = append(lines, fmt.Sprintf(`{"device":"d","time":"2026-03-01T10:%02d:00Z","app":"shop","position":{"lat":40.001,"lon":%v}}`, minute, []float64{116.001, 116.2, 117, 117}[minute%4]))
	}
	h.engine.MustSendRecords(lines...)
	h.expectStatus(http.StatusOK, "", "POST /v1/geofences", formatFeatureCollection(formatSquare("mall", 116, 40, 0.01), formatSquare("town", 116, 40, 0.5)))
	admin, counter := h.createKeyWithScopes(access.Admin), h.createKey(access.Key{Scopes: []access.Scope{access.Count}})
	for range 2 {
		for _, c := range [][3]string{
			{"GET /v1/entities/device/d", "", `"position.geofence":{"distinct":2,"latest":["town"],"values":[{"value":"town","count":20`},
			{"GET /v1/entities/device/d?dimensions=position.geofence", "", `{"value":"mall","count":10`},
			{"GET /v1/entities/device/d/dimensions/position.geofence?value=mall", "", `{"values":[{"value":"mall","count":10`},
			{"GET /v1/entities/device/d/timeline?dimension=position.geofence&value=mall&limit=1", "", `"2026-03-01T10:36:00.000Z"`},
			{"POST /v1/segments/query", `{"where":"true","breakdown":"position.geofence"}`, `[{"value":"mall","count":1},{"value":"town","count":1}]`},
			{"POST /v1/aggregates/query", `{"group_by":["position.geofence"],"metrics":["events"]}`, `["mall",10],["town",20]`},
			{"POST /v1/aggregates/query", `{"match":{"position.geofence":"mall","app":"shop"},"step":"1h"}`, `[["2026-03-01T10:00:00.000Z",10,1]]`},
			{"POST /v1/funnels/query", `{"steps":[{"position.geofence":"mall"},{"position.geofence":"town"}],"within":"1h"}`, `{"count":1,"median_seconds":60`},
			{"POST /v1/rules/try", `{"id":"d","expr":"[count(\"position.geofence\", \"mall\"), top(\"position.geofence\")]"}`, `"result":[10,"town"]`},
			{"POST /v1/rules/try", `{"id":"` + schema.PlaceAt(40.001, 116.001).Value().String() + `","entity":"place","expr":"count(\"position.geofence\", \"mall\")"}`, `"result":10`},
			{"POST /v1/features/query", `{"rows":[{"device":"d","time":"2026-03-01T10:05:00Z"}],"features":[{"name":"n","expr":"count(\"position.geofence\", \"town\") + 1000"}]}`, `1003`},
		} {
			if body := h.expectStatus(http.StatusOK, admin, c[0], c[1]); !strings.Contains(body, c[2]) || strings.Contains(body, "warnings") {
				t.Errorf("%s %s: got %.900s, expected %s", c[0], c[1], body, c[2])
			}
		}
		h.expectStatus(http.StatusOK, counter, "POST /v1/segments/query", `{"where":"seen(\"position.geofence\", \"mall\")"}`)
		h.engine.Maintain()
	}
}
