package server

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"spoor/app/access"
	"spoor/app/audit"
	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
	"spoor/schema"
)

// newCohortHarness has the devices d0 to d39, which view at 10:20 and, if their number is even, buy a minute later. The time is 12:00.
func newCohortHarness(t *testing.T) *apiHarness {
	g := newAPIHarness(t, enginetest.Options{}, Options{})
	var lines []string
	for n := range 40 {
		lines = append(lines, fmt.Sprintf(`{"device":"d%d","time":"2026-03-10T10:20:00Z","event":"view","os":"os%d","email":"e%[1]d"}`, n, n%2))
		if n%2 == 0 {
			lines = append(lines, fmt.Sprintf(`{"device":"d%d","time":"2026-03-10T10:21:00Z","event":"buy","amount":%[1]d}`, n))
		}
	}
	g.engine.MustSendRecords(lines...)
	return g
}

func (h *apiHarness) countAuditRecords() int {
	const id = "d2"
	testutil.RequireNoError(h.t, h.Audit.Write(h.t.Context(), audit.Record{}, "")) // Write flushes the earlier records
	filter := audit.Filter{Window: schema.UnboundedWindow(), Entity: audit.HashEntity(h.Journal.LastState().Settings, "", id)}
	records, err := h.Audit.ListNewest(h.t.Context(), filter, 100)
	testutil.RequireNoError(h.t, err)
	return len(records)
}

func TestQueryOfFewEntitiesIsAnEntityRead(t *testing.T) {
	g := newCohortHarness(t)
	membersKey, readKey := g.createKeyWithScopes(access.Members), g.createKeyWithScopes(access.Members, access.Read)
	for _, test := range []struct {
		request, body string
		isEntityRead  bool
	}{
		{aggregateRequest, `{"where":"id == 'd2'","group_by":["event"],"step":"1m"}`, true},
		{aggregateRequest, `{"match":{"device":"d2"},"metrics":["sum(amount)"]}`, true},
		{aggregateRequest, `{"match":{"email":["e2","e3"]},"group_by":["os"]}`, true},
		{aggregateRequest, `{"where":"id == 'd2' || seen('os', 'os1')","match":{"event":"buy"},"step":"1m"}`, true},
		{aggregateRequest, `{"group_by":["device","event"]}`, true},
		{funnelRequest, `{"where":"seen('email', 'e2')","steps":[{},{}]}`, true},
		{funnelRequest, `{"steps":[{},{}],"breakdown":"device","limit":40}`, true},
		{aggregateRequest, `{"where":"id == 'd2'"}`, false},
		{aggregateRequest, `{"where":"seen('os', 'os0')","group_by":["event"]}`, false},
		{funnelRequest, `{"where":"seen('os', 'os0')","steps":[{},{}]}`, false},
	} {
		recordCount := g.countAuditRecords()
		g.expectStatus(map[bool]int{true: 403, false: 200}[test.isEntityRead], membersKey, test.request, test.body)
		g.expectStatus(200, readKey, test.request, test.body)
		if added := g.countAuditRecords() - recordCount; added > 1 || (added == 1) != test.isEntityRead {
			t.Errorf("%s added %d audit records of d2", test.body, added)
		}
	}
}

func TestPendingHasHourResolutionForCountOnlyKey(t *testing.T) {
	g := newCohortHarness(t)
	secret := g.createKey(access.Key{Scopes: []access.Scope{access.Count}, MinCount: 5})
	hasPending := func(windows string) bool {
		return strings.Contains(g.expectStatus(200, secret, funnelRequest, `{"steps":[{"event":"view"},{"event":"buy"}],`+windows+`}`), `"pending":`)
	}
	if hasPending(`"within":"101m"`) || hasPending(`"step_within":["101m"]`) {
		t.Error("a window of 101m has a pending count")
	}
	g.engine.Options.Clock.Advance(30 * time.Minute) // the windows of 2h closed at 12:20
	if !hasPending(`"within":"2h"`) || hasPending(`"within":"1h"`) {
		t.Error("pending is not as of 12:00")
	}
}
