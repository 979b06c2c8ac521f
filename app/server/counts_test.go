package server

import (
	"fmt"
	"testing"

	"spoor/app/access"
	"spoor/app/engine/enginetest"
)

// A count-only key must get identical responses whether or not fewer than MinCount matching devices exist.
func TestCountsBelowMinCountAreIndistinguishableFromZero(t *testing.T) {
	requests := [][2]string{
		{"POST /v1/segments/query", `{"where":"seen('os','rare')","breakdown":"os"}`},
		{"POST /v1/segments/query", `{"where":"days('os','rare','-30d','now') >= 1"}`},
		{"POST /v1/segments/query", `{"where":"seen('wifi','14:e4:dd:20:19:cc')","breakdown":"wifi"}`},
		{"POST /v1/segments/query", `{"where":"seen('os','ios')","breakdown":"os"}`},
		{"POST /v1/segments/trend", `{"where":"seen('os','rare')"}`},
		{"GET /v1/dimensions/os?limit=1", ""},
		{"GET /v1/labels", ""},
	}
	collectResponses := func(rare int, scope access.Scope) (all []string) {
		g := newAPIHarness(t, enginetest.Options{Salt: "fixed"}, Options{})
		for i := range 25 {
			g.engine.MustSendRecords(fmt.Sprintf(`{"device":"d%d","time":"2026-03-01T00:00:00Z","os":"ios"}`, i))
		}
		for i := range 2 * rare {
			g.engine.MustSendRecords(fmt.Sprintf(`{"device":"r%d","time":"2026-03-0%dT00:00:00Z","os":"rare","wifi":[{"bssid":"14:e4:dd:20:19:cc"}]}`, i/2, 3+i%2))
		}
		g.expectStatus(200, "", "PUT /v1/labels/few", "r0\nr1\n", "Content-Type", "text/csv")
		secret := g.createKey(access.Key{Scopes: []access.Scope{scope}, MinCount: 5})
		for _, q := range requests {
			all = append(all, g.expectStatus(200, secret, q[0], q[1]))
		}
		status := map[access.Scope]int{access.Count: 403, access.Members: 200}[scope]
		g.expectStatus(status, secret, "POST /v1/segments/query", `{"where":"seen('os','ios')","members":1}`)
		return all
	}
	none, few, exact := collectResponses(0, access.Count), collectResponses(4, access.Count), collectResponses(4, access.Members)
	for i, q := range requests {
		if none[i] != few[i] {
			t.Errorf("%s distinguishes 0 devices from 4:\n%s%s", q, none[i], few[i])
		}
		if few[i] == exact[i] {
			t.Errorf("%s also suppresses counts for a key with the scope members: %s", q, exact[i])
		}
	}
}
