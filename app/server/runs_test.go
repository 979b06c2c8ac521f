package server

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"spoor/app/access"
	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
	"spoor/query/job"
)

// completeRun starts a run, waits until it is done, and returns its path.
func (h *apiHarness) completeRun(secret, body string) string {
	h.t.Helper()
	var status job.Job
	testutil.RequireNoError(h.t, json.Unmarshal([]byte(h.expectStatus(200, secret, "POST /v1/runs", body)), &status))
	if final, err := h.Jobs.Wait(h.t.Context(), status.ID, func(*job.Job) {}); err != nil || final.State != job.Done {
		h.t.Fatalf("%s: got %+v and %v", body, final, err)
	}
	return "/v1/runs/" + status.ID
}

const featuresBody = `{"rows":[{"device":"d2","time":"2026-03-11"}],"features":[{"name":"n","expr":"count()"}]}`

func TestRunHasResponseOfDirectRequest(t *testing.T) {
	g := newCohortHarness(t)
	adminKey, noisyKey := g.createKeyWithScopes(access.Admin), g.createKey(access.Key{Scopes: []access.Scope{access.Count}, MinCount: 5})
	var rows []string
	for n := range 1100 { // three shards
		rows = append(rows, fmt.Sprintf(`{"device":"d%d","time":"2026-03-10T10:2%d:00Z","y":%d}`, n%43, n%3, n))
	}
	for _, test := range []struct{ secret, kind, path, body string }{
		{adminKey, "segment", "segments", `{"where":"!seen('os', 'os1', '-1d', 'now') && sum('amount') < 9","breakdown":"os","members":7}`},
		{adminKey, "aggregate", "aggregates", `{"step":"1m","group_by":["os"],"metrics":["events","entities","distinct(email)","mean(amount)","min(amount)"]}`},
		{adminKey, "aggregate", "aggregates", `{"group_by":["device"],"metrics":["sum(amount)"],"order_by":"sum(amount)","limit":3}`},
		{adminKey, "aggregate", "aggregates", `{"where":"count() > 1","group_by":["os"],"save":{"label":"buyers","row":["os0"]}}`},
		{adminKey, "funnel", "funnels", `{"steps":[{"event":"view"},{"event":"buy"}],"breakdown":"os","save":{"label":"lost","step":1,"dropped":true}}`},
		{adminKey, "features", "features", `{"where":"seen('os', 'os0')","rows":[` + strings.Join(rows, ",") + `],"features":[{"name":"n","expr":"count()"},{"name":"e","expr":"values('event')"}]}`},
		{noisyKey, "segment", "segments", `{"where":"count() > 1","breakdown":"os"}`},
		{noisyKey, "aggregate", "aggregates", `{"group_by":["event"],"from":"2026-03-10T10:20:30Z"}`},
		{noisyKey, "funnel", "funnels", `{"steps":[{"event":"view"},{"event":"buy"}],"within":"150m","breakdown":"os"}`},
	} {
		path := g.completeRun(test.secret, fmt.Sprintf(`{%q:%s}`, test.kind, test.body))
		for _, accept := range []string{"application/json", csvType} {
			if accept == csvType && test.kind == "segment" {
				continue
			}
			actual := g.expectStatus(200, test.secret, "GET "+path+"/result", "", "Accept", accept)
			if expected := g.expectStatus(200, test.secret, "POST /v1/"+test.path+"/query", test.body, "Accept", accept); actual != expected {
				t.Errorf("%.200s\n     got %.600s\nexpected %.600s", test.body, actual, expected)
			}
		}
	}
}

func TestRunNeedsScopesOfDirectRequest(t *testing.T) {
	g := newCohortHarness(t)
	// Each key may do all that the previous one may.
	secrets := []string{g.createKey(access.Key{Scopes: []access.Scope{access.Count}, MinCount: 10}), g.createKeyWithScopes(access.Count),
		g.createKeyWithScopes(access.Members), g.createKeyWithScopes(access.Members, access.Read), g.createKeyWithScopes(access.Admin)}
	for body, firstAllowed := range map[string]int{
		`{"segment":{"where":"true"}}`:                            0,
		`{"aggregate":{"metrics":["events"]}}`:                    1,
		`{"segment":{"where":"true","members":1}}`:                2,
		`{"funnel":{"steps":[{}],"breakdown":"device"}}`:          2,
		`{"aggregate":{"group_by":["device","os"]}}`:              3,
		`{"features":` + featuresBody + `}`:                       3,
		`{"export":{"where":"true"}}`:                             3,
		`{"segment":{"where":"true"},"save":"x"}`:                 4,
		`{"aggregate":{"save":{"label":"x"}}}`:                    4,
		`{"funnel":{"steps":[{}],"save":{"label":"x","step":1}}}`: 4,
		`{"expr":"true","over":"true"}`:                           4,
	} {
		for i, secret := range secrets {
			g.expectStatus(map[bool]int{true: 200, false: 403}[i >= firstAllowed], secret, "POST /v1/runs", body)
		}
	}
	g.expectStatus(400, secrets[1], "POST /v1/runs", `{"segment":{"where":"id == 'd2'"}}`)
	g.expectStatus(403, g.createKeyWithScopes(access.Read), "POST /v1/runs", `{"segment":{"where":"true"}}`)
}

func TestRunIsPrivateToItsKey(t *testing.T) {
	g := newCohortHarness(t)
	countKey, membersKey, adminKey := g.createKeyWithScopes(access.Count), g.createKeyWithScopes(access.Members), g.createKeyWithScopes(access.Admin)
	path := g.completeRun(membersKey, `{"segment":{"where":"sum('amount') == 2.0"}}`)
	for _, request := range []string{"GET " + path, "GET " + path + "/result", "DELETE " + path} {
		g.expectStatus(403, countKey, request, "")
	}
	if ids := g.expectStatus(200, adminKey, "GET "+path+"/result", "", "Accept", csvType); ids != "device\nd2\n" {
		t.Errorf("got the ids %q", ids)
	}
	g.expectStatus(403, countKey, "GET "+g.completeRun(countKey, `{"segment":{"where":"true"}}`)+"/result", "", "Accept", csvType)
	for secret, expectedCount := range map[string]int{countKey: 1, membersKey: 1, adminKey: 2} {
		if list := g.expectStatus(200, secret, "GET /v1/runs", ""); strings.Count(list, `"id"`) != expectedCount {
			t.Errorf("got %s, expected %d runs", list, expectedCount)
		}
	}
	var first, second Runs
	testutil.RequireNoError(t, json.Unmarshal([]byte(g.expectStatus(200, adminKey, "GET /v1/runs?limit=1", "")), &first))
	testutil.RequireNoError(t, json.Unmarshal([]byte(g.expectStatus(200, adminKey, "GET /v1/runs?limit=1&cursor="+first.Next, "")), &second))
	if first.Runs[0].ID == second.Runs[0].ID || second.Next != "" {
		t.Errorf("got the pages %+v and %+v", first, second)
	}
	g.expectStatus(200, membersKey, "DELETE "+path, "")
	g.expectStatus(410, membersKey, "GET "+path+"/result", "")
}

func TestRunOfFewEntitiesIsAnEntityRead(t *testing.T) {
	g := newCohortHarness(t)
	membersKey, readKey := g.createKeyWithScopes(access.Members), g.createKeyWithScopes(access.Members, access.Read)
	const body = `{"aggregate":{"where":"id == 'd2'","group_by":["event"]}}`
	g.expectStatus(403, membersKey, "GET "+g.completeRun(membersKey, body)+"/result", "")
	for _, body := range []string{body, `{"features":` + featuresBody + `}`, `{"export":{"ids":["d2"]}}`} {
		path := g.completeRun(readKey, body)
		countBefore := g.countAuditRecords()
		if g.expectStatus(200, readKey, "GET "+path+"/result", ""); g.countAuditRecords() != countBefore+1 {
			t.Errorf("%s did not add one audit record of d2", body)
		}
	}
}

// The error in a failed run's status can quote a value of the entity.
func TestStartOfFeaturesRunIsAnEntityRead(t *testing.T) {
	g := newCohortHarness(t)
	g.completeRun(g.createKeyWithScopes(access.Read), `{"features":`+featuresBody+`}`)
	if count := g.countAuditRecords(); count != 1 {
		t.Errorf("got %d audit records of d2, expected 1", count)
	}
}

func TestRunResultCountsAgainstMemoryLimit(t *testing.T) {
	g := newAPIHarness(t, enginetest.Options{}, Options{MaxInFlightMB: 1})
	path := g.completeRun("", `{"features":`+strings.Replace(featuresBody, `"device"`, `"note":"`+strings.Repeat("x", 100<<10)+`","device"`, 1)+`}`)
	release := g.startBlockedRequest(route{scope: scopeWrite, body: Health{}}, "{}")
	g.expectStatus(503, "", "GET "+path+"/result", "", "Accept", csvType)
	release()
	g.expectStatus(200, "", "GET "+path+"/result", "", "Accept", csvType)
}

func TestInvalidRunIsRejectedAtOnce(t *testing.T) {
	g := newCohortHarness(t)
	for body, expected := range map[string]string{
		`{"aggregate":{},"funnel":{"steps":[{}]}}`:                        "only one of",
		`{"aggregate":{},"save":"x"}`:                                     "top-level save",
		`{"aggregate":{"metrics":["sum(amuont)"]}}`:                       "the nearest name",
		`{"segment":{"where":"seen("}}`:                                   "where",
		`{"segment":{"where":"true"},"save":" "}`:                         "invalid label name",
		`{"export":{"ids":[]}}`:                                           "needs where or ids",
		`{"export":{"ids":[null]}}`:                                       "ids[0]",
		`{"export":{"where":"true","format":"csv"}}`:                      "jsonl or parquet",
		`{"features":{"rows":[{}],"features":[{"name":"n","expr":"1"}]}}`: "rows[0]",
	} {
		g.expectResponse(400, "POST /v1/runs", body, expected)
	}
	g.expectResponse(200, "GET /v1/runs", "", `{"runs":[]}`)
}

func TestFeaturesBeyondRequestLimitFitInRun(t *testing.T) {
	g := newCohortHarness(t)
	row := `{"device":"d2","time":"2026-03-11","note":"` + strings.Repeat("x", 50) + `"},`
	formatBody := func(rowCount int) string {
		return strings.Replace(featuresBody, "[", "["+strings.Repeat(row, rowCount-1), 1)
	}
	g.expectResponse(422, "POST /v1/features/query", formatBody(10_001), `POST /v1/runs with {\"features\": REQUEST}`)
	path := g.completeRun("", `{"features":`+formatBody(12_000)+`}`) // more than 1 MB
	if result := g.expectStatus(200, "", "GET "+path+"/result", "", "Accept", csvType); strings.Count(result, ",2\n") != 12_000 {
		t.Errorf("got %.200s", result)
	}
}
