package server

import (
	"strings"
	"testing"

	"spoor/app/access"
	"spoor/app/audit"
	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
	"spoor/schema"
)

func TestFeaturesRoute(t *testing.T) {
	g := newAPIHarness(t, enginetest.Options{}, Options{})
	g.engine.MustSendRecords(`{"device":"a","time":"2026-03-01T00:00:00Z","app":"=cmd()"}`, `{"device":"a","time":"2026-03-02T00:00:00Z"}`)
	const request, rows = "POST /v1/features/query", `"rows":[{"y":[1],"device":"a","time":"2026-03-02"},{"device":7,"time":1772409600}]`
	const features = `"features":[{"name":"n","expr":"count()"},{"name":"app","expr":"latest('app')"}]`
	secret := g.createKeyWithScopes(access.Read)
	for _, test := range []struct {
		body, accept string
		status       int
		expected     string
	}{
		{rows + "," + features, "", 200, `{"columns":["device","time","y","n","app"],"rows":[["a","2026-03-02",[1],1,"=cmd()"],[7,1772409600,null,0,null]]}`},
		{rows + "," + features, "text/csv", 200, "device,time,y,n,app\na,2026-03-02,[1],1,'=cmd()\n7,1772409600,,0,\n"},
		{features, "", 200, `"rows":[]`},
		{rows, "", 400, "from 1 to 1000 features"},
		{`"rows":[{"device":"a"}],` + features, "", 400, "rows[0]: time is missing"},
		{rows + `,"features":[{"name":"y","expr":"1"}]`, "", 400, "name of a column"},
		{rows + `,"features":[{"name":"f","expr":"1 / count()"}]`, "", 400, "rows[1]: feature f: the rule failed"},
		{rows + `,"features":[{"name":"f","expr":"missing"}]`, "", 404, "missing"},
		{rows + `,"where":"true",` + features, "", 403, "members"},
		{`"rows":[{}` + strings.Repeat(",{}", 10_000) + "]," + features, "", 422, "spoor features"},
	} {
		if actual := g.expectStatus(test.status, secret, request, "{"+test.body+"}", "Accept", test.accept); !strings.Contains(actual, test.expected) {
			t.Errorf("%.200s: got %s, expected %s", test.body, actual, test.expected)
		}
	}
	testutil.RequireNoError(t, g.Audit.Close(t.Context()))
	records, err := g.Audit.ListNewest(t.Context(), audit.Filter{Window: schema.UnboundedWindow(), Entity: audit.HashEntity(g.Journal.LastState().Settings, "", "7")}, 100)
	if err != nil || len(records) == 0 || records[0].Action != "queryFeatures" {
		t.Errorf("got the audit records %v, error %v", records, err)
	}
}
