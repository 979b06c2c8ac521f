package server

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"spoor/app/alert"
	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
)

func newPurchaseHarness(t *testing.T) *apiHarness {
	g := newAPIHarness(t, enginetest.Options{}, Options{})
	g.engine.MustSendRecords(`{"device":"a","time":"2026-03-01T00:00:00Z","amount":30}`, `{"device":"a","time":"2026-03-05T00:00:00Z","amount":100}`,
		`{"device":12,"time":"2026-03-01T00:00:00Z","amount":5}`)
	return g
}

// expectResponse sends a request with no key, and checks the status and that the body contains each of texts.
func (h *apiHarness) expectResponse(status int, request, body string, texts ...string) string {
	h.t.Helper()
	responseBody := h.expectStatus(status, "", request, body)
	for _, text := range texts {
		if !strings.Contains(responseBody, text) {
			h.t.Errorf("%s %s: expected %s in %s", request, body, text, responseBody)
		}
	}
	return responseBody
}

// waitForResponse polls request until the response contains text.
func (h *apiHarness) waitForResponse(request, text string) {
	h.t.Helper()
	testutil.WaitUntil(h.t, text+" from "+request, func() bool { return strings.Contains(h.expectResponse(200, request, ""), text) || h.t.Failed() })
}

const overLimitRule = `{"expr":"sum(\"amount\") > params.limit","params":{"limit":{"type":"double","default":100}}}`

func TestTryEvaluatesRuleWithoutPublishing(t *testing.T) {
	g := newPurchaseHarness(t)
	g.expectResponse(200, "POST /v1/rules/try", `{"expr":"sum(\"amount\") + 1.0","id":"a","at":"2026-03-02","explain":true}`, `"result":31`, `"value":30`)
	g.expectResponse(200, "POST /v1/rules/try", `{"expr":"count()","id":12}`, `"result":1`)
	g.expectResponse(400, "POST /v1/rules/try", `{"expr":"count(","id":"a"}`, "column 6")
	g.expectResponse(400, "POST /v1/rules/try", `{"expr":"count()"}`, "id")
	g.expectResponse(404, "POST /v1/rules/try", `{"expr":"count()","id":"nobody"}`)
	g.expectResponse(200, "GET /v1/rules", "", `"rules":[]`)
}

func TestRuleEvaluatesBatchOfEntities(t *testing.T) {
	g := newPurchaseHarness(t)
	g.expectResponse(200, "PUT /v1/rules/big", overLimitRule)
	g.expectResponse(200, "POST /v1/rules/big/results", `{"ids":["a",12,"nobody"]}`, `"a":{"result":true`, `"12":{"result":false`, `"nobody":null`)
	g.expectResponse(200, "POST /v1/rules/big/results?at=2026-03-02", `{"ids":["a"]}`, `"a":{"result":false`)
	g.expectResponse(200, "POST /v1/rules/big/results", `{"ids":[12],"args":{"limit":1}}`, `"12":{"result":true`)
	g.expectResponse(400, "POST /v1/rules/big/results", `{"ids":["a"],"args":{"limt":1}}`, "limt")
	g.expectResponse(400, "POST /v1/rules/big/results", `{"ids":[`+strings.Repeat(`"a",`, 1000)+`"a"]}`)
	g.expectResponse(200, "PUT /v1/rules/big", `{"expr":"1 / (count() - 1)"}`)
	g.expectResponse(200, "POST /v1/rules/big/results", `{"ids":["a",12]}`, `"a":{"result":1`, "division by zero")
	g.expectResponse(200, "POST /v1/rules/big/results", `{"ids":["a"],"version":1}`, `"a":{"result":true`)
}

func TestRollbackRestoresRuleVersion(t *testing.T) {
	g := newPurchaseHarness(t)
	g.expectResponse(404, "POST /v1/rules/r/rollback", "")
	for _, expr := range []string{"1", "2", "3"} {
		g.expectResponse(200, "PUT /v1/rules/r", `{"expr":"`+expr+`"}`)
	}
	for _, step := range [][2]string{{"", "2"}, {"{}", "1"}, {`{"version":3}`, "3"}} {
		g.expectResponse(200, "POST /v1/rules/r/rollback", step[0], `"version":`+step[1])
		g.expectResponse(200, "GET /v1/rules/r/results/a", "", `"result":`+step[1])
	}
	g.expectResponse(404, "POST /v1/rules/r/rollback", `{"version":4}`)
}

func TestRunSavesMatchesAsLabel(t *testing.T) {
	g := newPurchaseHarness(t)
	g.expectResponse(200, "PUT /v1/rules/big", overLimitRule)
	var job struct{ ID string }
	if err := json.Unmarshal([]byte(g.expectResponse(200, "POST /v1/runs", `{"rule":"big","over":"true","save":"spenders"}`, `"members":2`)), &job); err != nil {
		t.Fatal(err)
	}
	g.waitForResponse("GET /v1/runs/"+job.ID, `"state":"done"`)
	g.expectResponse(200, "DELETE /v1/runs/"+job.ID, "", `"state":"done"`, `"matched":1`)
	if members := g.expectResponse(200, "GET /v1/labels/spenders", ""); strings.TrimSpace(members) != "a" {
		t.Errorf("the label has %q", members)
	}
	g.expectResponse(400, "POST /v1/runs", `{"expr":"count()","over":"true"}`, "true or false")
	g.expectResponse(404, "GET /v1/runs/absent", "")
}

func TestAlertsAreListed(t *testing.T) {
	g := newPurchaseHarness(t)
	const alertRule = `{"expr":"sum(\"amount\") > 200","notify":"ops","message":"{{id}} spent much"}`
	g.expectResponse(400, "PUT /v1/rules/big", alertRule, "--notify ops=URL")
	receiver := httptest.NewServer(http.NotFoundHandler())
	defer receiver.Close()
	runner, err := g.Alerts.NewRunner(t.Context(), alert.Flags{Notify: []string{"ops=" + receiver.URL}}, 1)
	testutil.RequireNoError(t, err)
	g.expectResponse(200, "PUT /v1/rules/big", alertRule)
	stopped := make(chan struct{})
	t.Cleanup(func() { <-stopped })
	go func() {
		defer close(stopped)
		runner.Run(t.Context())
	}()
	g.engine.MustSendRecords(`{"device":"a","time":"2026-03-06T00:00:00Z","amount":100}`)
	g.waitForResponse("GET /v1/alerts", "the receiver returned HTTP status 404")
	g.expectResponse(200, "GET /v1/alerts?rule=big&entity=a&undelivered", "", `"message":"a spent much"`, `"destination":"ops"`)
	g.expectResponse(200, "GET /v1/alerts?rule=other", "", `"alerts":[]`)
	g.expectResponse(200, "GET /v1/alerts?entity=12", "", `"alerts":[]`)
	g.expectResponse(400, "GET /v1/alerts?undelivered=perhaps", "")
	g.expectResponse(400, "GET /v1/alerts?cursor=x", "")
	g.expectResponse(200, "GET /v1/alerts?failed", "", `"alerts":[]`)
	g.expectResponse(400, "GET /v1/alerts?failed&undelivered", "")
}
