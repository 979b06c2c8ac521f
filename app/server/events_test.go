package server

import (
	"strings"
	"testing"

	"spoor/app/access"
	"spoor/app/engine/enginetest"
)

func TestPostEventsAppliesInputOptionsAndWarns(t *testing.T) {
	g := newAPIHarness(t, enginetest.Options{}, Options{})
	key := g.createKeyWithScopes(access.Admin)
	const request = "POST /v1/events?columns=device,day,time,zip,note,lat,lon&date_field=day&text=zip&quote=none&null=NA"
	const row = `"p7,2026-02-03,04:05,10115,NA,-346000000,-583750000`
	if body := g.expectStatus(200, key, request, row); !strings.Contains(body, `"warnings":["1 of 1 positions were not used`) {
		t.Errorf("got %s", body)
	}
	if body := g.expectStatus(200, key, request+"&coordinate_scale=e7", row); strings.Contains(body, "warnings") {
		t.Errorf("got %s", body)
	}
	const expected = `{"time":"2026-02-03T04:05:00.000Z","device":"\"p7","zip":"10115","position":{"lat":-34.6,"lon":-58.375,`
	if body := g.expectStatus(200, key, "GET /v1/entities/device/%22p7/timeline", ""); !strings.Contains(body, expected) {
		t.Errorf("got %s", body)
	}
	if body := g.expectStatus(200, key, "PUT /v1/labels/l?quote=none", `"p7`, "Content-Type", "text/csv"); !strings.Contains(body, `"count":1`) {
		t.Errorf("got %s", body)
	}
	g.expectStatus(400, key, "POST /v1/events?escape=none", "device,time\n")
}
