package server

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"spoor/app/access"
	"spoor/app/audit"
	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
	"spoor/query"
	"spoor/schema"
)

const (
	aggregateRequest = "POST /v1/aggregates/query"
	funnelRequest    = "POST /v1/funnels/query"
)

func newAnalyticsHarness(t *testing.T) *apiHarness {
	g := newAPIHarness(t, enginetest.Options{}, Options{})
	g.engine.MustSendRecords(`{"device":"a","time":"2026-03-01T00:00:00Z","event":"view","app":"=cmd()","amount":-1.5}
		{"device":"a","time":"2026-03-01T00:00:02Z","event":"buy","amount":4}`)
	return g
}

func TestAnalyticsFormatsAndErrors(t *testing.T) {
	g := newAnalyticsHarness(t)
	for _, test := range []struct {
		request, body, accept string
		status                int
		expected              string
	}{
		{aggregateRequest, `{}`, "*/*", 200, `{"columns":["events","entities"],"rows":[[2,1]]}`},
		{aggregateRequest, `{"to":"2026-01-01","metrics":["sum(amount)","max(amount)"]}`, "", 200, `"rows":[[0,null]]`},
		{aggregateRequest, `{"to":"2026-01-01","group_by":["app"]}`, "", 200, `"rows":[]`},
		{aggregateRequest, `{"group_by":["app"],"metrics":["sum(amount)"]}`, "text/csv", 200, "app,sum(amount)\n,4\n'=cmd(),-1.5\n"},
		{funnelRequest, `{"steps":[{"event":"view"},{"event":"buy"}]}`, "", 200, `{"steps":[{"count":1},{"count":1,"median_seconds":2}]}`},
		{funnelRequest, `{"steps":[{"event":"view"}]}`, "text/csv", 200, "step,count,median_seconds,pending\n1,1,,0\n"},
		{aggregateRequest, `{"metrics":["sum()"]}`, "", 400, "invalid metric"},
		{aggregateRequest, `{"order_by":"sum(amount)"}`, "", 400, "order_by must be one of"},
		{aggregateRequest, `{"group_by":["app","app"]}`, "", 400, "repeated dimension"},
		{aggregateRequest, `{"match":{"amount":{"above":1}}}`, "", 400, "unknown bound"},
		{aggregateRequest, `{"cursor":"YQ"}`, "", 400, "invalid cursor"},
		{aggregateRequest, `{"group_by":["app"],"save":{"label":"x"}}`, "", 400, "columns [app]"},
		{aggregateRequest, `{"group_by":["app"],"save":{"label":"x","row":["typo"]}}`, "", 400, "matches no row"},
		{aggregateRequest, `{"metrics":["sum(amuont)"]}`, "", 400, `the nearest name is \"amount\"`},
		{funnelRequest, `{"steps":[{"event":"veiw"}]}`, "", 200, "event veiw was never seen"},
		{funnelRequest, `{"steps":[]}`, "", 400, "from 1 to 32 steps"},
		{funnelRequest, `{"steps":[{}],"within":"0"}`, "", 400, "at least 1ms"},
		{funnelRequest, `{"steps":[{}],"step_within":["1h"]}`, "", 400, "step_within must have 0"},
		{funnelRequest, `{"steps":[{}],"save":{"label":"x","step":2}}`, "", 400, "save.step"},
	} {
		if actual := g.expectStatus(test.status, "", test.request, test.body, "Accept", test.accept); !strings.Contains(actual, test.expected) {
			t.Errorf("%s: got %s, expected %s", test.body, actual, test.expected)
		}
	}
}

func TestAnalyticsScopesAndAudit(t *testing.T) {
	g := newAnalyticsHarness(t)
	// Each key may do all that the previous one may.
	secrets := []string{g.createKey(access.Key{Scopes: []access.Scope{access.Count}, MinCount: 10}), g.createKeyWithScopes(access.Count),
		g.createKeyWithScopes(access.Members), g.createKeyWithScopes(access.Members, access.Read), g.createKeyWithScopes(access.Admin)}
	for _, test := range []struct {
		request, body string
		firstAllowed  int
	}{
		{aggregateRequest, `{"group_by":["app"],"step":"1d"}`, 0},
		{aggregateRequest, `{"metrics":["events"]}`, 1},
		{aggregateRequest, `{"group_by":["device"]}`, 2},
		{aggregateRequest, `{"group_by":["device","place"]}`, 3},
		{aggregateRequest, `{"group_by":["device"],"metrics":["sum(amount)"]}`, 3},
		{aggregateRequest, `{"save":{"label":"everyone"}}`, 4},
		{funnelRequest, `{"steps":[{}],"breakdown":"app"}`, 0},
		{funnelRequest, `{"steps":[{}],"breakdown":"device"}`, 2},
		{funnelRequest, `{"steps":[{}],"save":{"label":"started","step":1}}`, 4},
	} {
		for i, secret := range secrets {
			g.expectStatus(map[bool]int{true: 200, false: 403}[i >= test.firstAllowed], secret, test.request, test.body)
		}
	}
	// An unindexed dimension can be an identifier.
	g.expectStatus(400, secrets[0], aggregateRequest, `{"match":{"amount":4}}`)
	testutil.RequireNoError(t, g.Audit.Close(t.Context()))
	records, err := g.Audit.ListNewest(t.Context(), audit.Filter{Window: schema.UnboundedWindow()}, 100)
	testutil.RequireNoError(t, err)
	for _, expected := range []string{"group by device, place", "save everyone", "1 steps by device", "save started"} {
		if !strings.Contains(fmt.Sprint(records), expected) {
			t.Errorf("no audit record has %q", expected)
		}
	}
}

func TestAnalyticsHaveTheNoiseOfSegments(t *testing.T) {
	send := newCountClient(t)
	var segment query.Segment
	var aggregate, rare query.Aggregate
	var funnel query.Funnel
	send("POST /v1/segments/query", `{"where":"true","breakdown":"model"}`, &segment)
	send(aggregateRequest, `{"group_by":["model"],"order_by":"entities"}`, &aggregate)
	send(aggregateRequest, `{"group_by":["app"]}`, &rare)
	send(funnelRequest, `{"steps":[{"os":"ios"},{"os":"ios"}],"breakdown":"model"}`, &funnel)
	if len(rare.Rows) != 0 || len(aggregate.Rows) != 8 || len(funnel.Breakdown) != 8 || funnel.Steps[1] != (query.FunnelStep{Count: segment.Count}) {
		text, _ := json.Marshal([]any{rare, aggregate, funnel})
		t.Fatalf("a small group, a median or an exact count is visible: %s", text)
	}
	for i, expected := range segment.Breakdown {
		if row, group := aggregate.Rows[i], funnel.Breakdown[i]; row[0] != expected.Value || uint64(row[1].Int) != expected.Count || group.Steps[1].Count != expected.Count {
			t.Errorf("got row %v and funnel %v, expected %v", row, group, expected)
		}
	}
}
