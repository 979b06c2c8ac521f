package server

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"spoor/app/access"
	"spoor/app/engine/enginetest"
)

func TestCountOnlyKeyCannotSingleOutEntity(t *testing.T) {
	g := newAPIHarness(t, enginetest.Options{}, Options{})
	g.engine.MustSendRecords(`{"device":"a","time":"2026-03-01T10:00:00Z","os":"ios","email":"a@example.com","wifi":"14:e4:dd:20:19:cc"}`)
	membersKey := g.createKeyWithScopes(access.Members)
	for _, minCount := range []uint64{0, 10} {
		countKey := g.createKey(access.Key{Scopes: []access.Scope{access.Count}, MinCount: minCount})
		expectDenied := func(request, body string) {
			g.expectStatus(http.StatusOK, membersKey, request, body)
			if response := g.expectStatus(http.StatusBadRequest, countKey, request, body); !strings.Contains(response, "the scope members") {
				t.Errorf("%s: got %s", body, response)
			}
		}
		for _, where := range []string{
			`id == "a"`, `.id == "a"`, `seen("device", "a")`, `latest("device") == "a"`, `latest("dev" + "ice") == "a"`, `funnel([{}, {"device": "a"}], "1h") > 1`,
			`seen("email", "a@example.com")`, `count({}, "", "", "10:00-10:01") > 0`, `first_seen() == timestamp("2026-03-01T10:00:00Z")`,
			`visitors("wifi", "14:e4:dd:20:19:cc") == 1`, `["device"].all(name, seen(name, "a"))`, `seen(count() > 0 ? "device" : "os", "a")`,
		} {
			expectDenied("POST /v1/segments/query", fmt.Sprintf(`{"where":%q}`, where))
			expectDenied("POST /v1/segments/trend", fmt.Sprintf(`{"where":%q}`, where))
		}
		expectDenied("POST /v1/segments/query", `{"where":"true","explain":true}`)
		for _, body := range []string{
			`{"match":{"device":"a"}}`, `{"match":{"device":{"gt":1}}}`, `{"match":{"email":"a@example.com"}}`, `{"group_by":["email"]}`, `{"step":"1ms"}`, `{"step":"90m"}`,
		} {
			expectDenied(aggregateRequest, body)
		}
		for _, body := range []string{
			`{"steps":[{"device":"a"}]}`, `{"steps":[{},{"device":"a"}]}`, `{"steps":[{},{}],"exclude":[{"device":"a"}]}`, `{"steps":[{}],"constant":"email"}`,
		} {
			expectDenied(funnelRequest, body)
		}
		for _, step := range []string{"1h", "1d", "1mo"} {
			g.expectStatus(http.StatusOK, countKey, aggregateRequest, fmt.Sprintf(`{"step":%q}`, step))
		}
		g.expectStatus(http.StatusOK, countKey, "POST /v1/segments/query", `{"where":"count('os', 'ios', '-1h', 'now') > 2 || sessions('30m') > 1"}`)
	}
}

func TestCountOnlyAnalyticsWindowIsRoundedToHours(t *testing.T) {
	g := newAnalyticsHarness(t)
	countKey, membersKey := g.createKeyWithScopes(access.Count), g.createKeyWithScopes(access.Members)
	const window = `"from":"2026-03-01T00:00:01Z","to":"2026-03-01T00:00:03Z"`
	for _, test := range []struct{ key, request, body, expected string }{
		{membersKey, aggregateRequest, `{` + window + `}`, `"rows":[[1,1]]}`},
		{countKey, aggregateRequest, `{` + window + `}`, `"rows":[[2,1]]`},
		{countKey, aggregateRequest, `{` + window + `}`, `"from":"2026-03-01T00:00:00.000Z","to":"2026-03-01T01:00:00.000Z"`},
		{countKey, aggregateRequest, `{"from":"2026-03-01"}`, `"rows":[[2,1]]}`},
		{membersKey, funnelRequest, `{"steps":[{"event":"view"}],` + window + `}`, `"count":0`},
		{countKey, funnelRequest, `{"steps":[{"event":"view"}],` + window + `}`, `"count":1`},
	} {
		if actual := g.expectStatus(http.StatusOK, test.key, test.request, test.body); !strings.Contains(actual, test.expected) {
			t.Errorf("%s: got %s, expected %s", test.body, actual, test.expected)
		}
	}
}
