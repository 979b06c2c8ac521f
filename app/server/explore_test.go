package server

import (
	"strings"
	"testing"

	"spoor/app/access"
	"spoor/app/engine/enginetest"
)

func TestResponsesSuggestCorrections(t *testing.T) {
	h := newAPIHarness(t, enginetest.Options{}, Options{})
	h.engine.MustSendRecords(`{"device":"a","time":"2026-03-09T00:00:00Z","os":"android","position":{"lat":39.9,"lon":116.4,"accuracy":20}}`)
	h.expectStatus(200, "", "PUT /v1/labels/android-buyers", `{"where":"true"}`, "Content-Type", "application/json")
	for _, c := range []struct {
		request, body string
		status        int
		expected      string
	}{
		{"POST /v1/segments/query", `{"where":"label('Android Buyers')"}`, 400, `"token":"'Android Buyers'","after":")","suggestion":"label(\"android-buyers\")"`},
		{"POST /v1/rules/try", `{"id":"a","expr":"label('Android Buyers')"}`, 400, `"suggestion":"label(\"android-buyers\")"`},
		{"POST /v1/segments/query", `{"where":"seen('modle', 1)"}`, 400, `"suggestion":"seen(\"model\", 1)"`},
		{"POST /v1/segments/query", `{"where":"seen('os', 'Android')"}`, 200, `"suggestion":"seen('os', \"android\")"`},
		{"PUT /v1/rules/a", `{"expr":"true","message":"{{id}} spent {{sum(\"amount\")"}`, 400, `"before":"{{id}} spent ","token":"{{"`},
		{"GET /v1/search?q=39.9+116.4", "", 200, `{"matches":[{"type":"place","id":"wx4fbxx"}]}`},
		{"GET /v1/search?q=39.9018,116.4", "", 200, `{"matches":[],"nearby":[{"type":"place","id":"wx4fbxx","metres":`},
		{"GET /v1/search?q=10,10", "", 200, `{"matches":[],"nearby":[]}`},
	} {
		if body := h.expectStatus(c.status, "", c.request, c.body); !strings.Contains(body, c.expected) {
			t.Errorf("%s %s: got %s, expected %s", c.request, c.body, body, c.expected)
		}
	}
	if body := h.expectStatus(200, h.createKeyWithScopes(access.Count), "POST /v1/segments/query", `{"where":"seen('os', 'Android')"}`); strings.Contains(body, "android") {
		t.Errorf("a count-only key was told a value: %s", body)
	}
}

func TestLabelDownloadReportsOmittedIDs(t *testing.T) {
	h := newAPIHarness(t, enginetest.Options{}, Options{})
	h.expectStatus(200, "", "PUT /v1/labels/l", "a\nb\nc\n", "Content-Type", "text/csv")
	h.engine.MustSendRecords(`{"device":"a","time":"2026-03-09T00:00:00Z"}`)
	if w := h.sendRequest("", "GET /v1/labels/l", ""); w.Body.String() != "a\n" || w.Header().Get(unknownIDsHeader) != "2" {
		t.Errorf("got %q with the headers %v, expected one member and 2 unknown ids", w.Body, w.Header())
	}
}

func TestReplayCountsRecordsOnce(t *testing.T) {
	h := newAPIHarness(t, enginetest.Options{}, Options{})
	h.expectStatus(200, "", "POST /v1/events", `{"device":"a","time":"2026-03-20T00:00:00Z"}`+"\n"+`{"device":"b","at":1}`)
	h.engine.Options.Clock.Set(enginetest.MustParseTime("2026-03-21T00:00:00Z"))
	if body := h.expectStatus(200, "", "POST /v1/rejects/replay", ""); !strings.Contains(body, `"accepted_records":1`) {
		t.Errorf("got %s, expected 1 accepted record", body)
	}
	if body := h.expectStatus(200, "", "GET /v1/status", ""); !strings.Contains(body, `"events":{"received":3,"stored":1,"rejected":2,`) {
		t.Errorf("got %s, expected 2 rejected records", body)
	}
}
