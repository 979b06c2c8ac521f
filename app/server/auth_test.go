package server

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"spoor/app/access"
	"spoor/app/audit"
	"spoor/app/engine/enginetest"
	"spoor/enrich"
	"spoor/schema"
	"spoor/store"
	"spoor/store/storetest"
)

func TestKeylessServerRejectsCrossOriginRequests(t *testing.T) {
	g := newAPIHarness(t, enginetest.Options{}, Options{})
	for _, headers := range [][]string{
		{}, {"Host", "localhost"}, {"Host", "LOCALHOST:1"}, {"Host", "[::1]"}, {"Host", "[::1]:80"}, {"Host", "127.0.0.1"},
		{"Origin", "http://127.0.0.1:8080", "Sec-Fetch-Site", "same-origin"}, {"Sec-Fetch-Site", "none"},
	} {
		g.expectStatus(200, "", "GET /v1/schema", "", headers...)
	}
	navigationHeaders := []string{"Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "document"}
	for _, headers := range [][]string{
		{"Host", "localhost.example"}, {"Host", "127.0.0.1.example:8080"}, {"Host", "0.0.0.0:8080"}, {"Host", ""},
		{"Origin", "null"}, {"Origin", "https://site.example"}, {"Origin", "http://127.0.0.1:3000"},
		{"Sec-Fetch-Site", "same-site"}, {"Sec-Fetch-Site", "cross-site"}, navigationHeaders,
	} {
		g.expectStatus(403, "", "GET /v1/schema", "", headers...)
	}
	g.Mount(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	g.expectStatus(200, "", "GET /?from=mail", "", navigationHeaders...)
	g.expectStatus(403, "", "GET /", "", "Host", "rebound.example")

	secret := g.createKeyWithScopes(access.Count)
	g.expectStatus(200, "", "GET /assets/app.js", "", "Host", "spoor.example")
	g.expectStatus(200, "", "GET /healthz", "", "Host", "spoor.example")
	g.expectStatus(200, secret, "GET /v1/schema", "", "Host", "spoor.example")
}

func TestPublicServerAlwaysRequiresKey(t *testing.T) {
	g := newAPIHarness(t, enginetest.Options{}, Options{Public: true})
	g.expectStatus(401, "", "GET /v1/schema", "")
}

func TestThirdPartyRoutesAcceptFallbackKeys(t *testing.T) {
	g := newAPIHarness(t, enginetest.Options{}, Options{})
	secret := g.createKeyWithScopes(access.Write, access.Read)
	basic := []string{"Authorization", "Basic " + base64.StdEncoding.EncodeToString([]byte(secret+":"))}
	const message = `"userId":"u","event":"open","timestamp":"2026-03-10T11:00:00Z"`
	g.expectStatus(200, "", "POST /v1/track", `{`+message+`}`, basic...)
	g.expectStatus(200, "", "POST /v1/batch", `{"writeKey":"`+secret+`","batch":[{"type":"track","messageId":"2",`+message+`}]}`)
	if profile := g.expectStatus(200, secret, "GET /v1/entities/device/u", ""); !strings.Contains(profile, `"events":2`) || strings.Contains(profile, secret) {
		t.Errorf("the profile is %s", profile)
	}
	g.expectStatus(404, "", "POST /v1/geolocate?key="+secret, "{}")
	g.expectStatus(401, "", "GET /v1/entities/device/u", "", basic...)
	g.expectStatus(401, "", "GET /v1/entities/device/u?key="+secret, "")
	if strings.Contains(g.logOutput.String(), secret) {
		t.Error("the key is in the log")
	}
}

func TestRateLimitAndRuleAllowlistAreEnforced(t *testing.T) {
	g := newAPIHarness(t, enginetest.Options{}, Options{})
	slow := g.createKey(access.Key{Scopes: []access.Scope{access.Count}, Rate: 0.01})
	g.expectStatus(200, slow, "GET /v1/schema", "")
	named := g.createKey(access.Key{Scopes: []access.Scope{access.Rules}, Rules: []string{"fraud"}}) // creating a key reloads the key cache
	g.expectStatus(429, slow, "GET /v1/schema", "")

	g.engine.MustSendRecords(`{"device":"d","time":"2026-03-10T00:00:00Z"}`)
	admin := g.createKeyWithScopes(access.Admin)
	for rule, status := range map[string]int{"fraud": 200, "credit": 403} {
		g.expectStatus(200, admin, "PUT /v1/rules/"+rule, `{"expr":"seen('os','ios')"}`)
		g.expectStatus(status, named, "GET /v1/rules/"+rule+"/results/d", "")
		g.expectStatus(status, named, "POST /v1/rules/"+rule+"/results", `{"ids":["d"]}`)
	}
	g.expectStatus(403, named, "GET /v1/rules/fraud/results/d?explain=true", "")
	g.expectStatus(403, named, "POST /v1/rules/fraud/results", `{"ids":["d"],"explain":true}`)
	deviceFilter := audit.Filter{Window: schema.UnboundedWindow(), Entity: audit.HashEntity(g.Journal.LastState().Settings, "", "d"), Action: "getResults"}
	if records, err := g.Audit.ListNewest(t.Context(), deviceFilter, 10); len(records) != 1 || records[0].Detail != "fraud" {
		t.Errorf("the audit log has %v (%v)", records, err)
	}
}

func TestReadsAndChangesAreAudited(t *testing.T) {
	g := newAPIHarness(t, enginetest.Options{}, Options{})
	const id = "0F8FAD5B-D9CB-469F-A165-70867728950E"
	g.engine.MustSendRecords(`{"device":"` + id + `","time":"2026-03-10T00:00:00Z","os":"ios","wifi":[{"bssid":"14:e4:dd:20:19:cc"}]}`)
	secret := g.createKeyWithScopes(access.Admin)
	request := g.sendRequest(secret, "GET /v1/entities/device/"+id, "").Header().Get(requestIDHeader)
	g.expectStatus(200, secret, "GET /v1/entities/wifi/14-E4-DD-20-19-CC", "")
	g.expectStatus(200, secret, "POST /v1/entities/device/batch", `{"ids":["`+id+`"]}`)
	g.expectStatus(200, secret, "GET /v1/search?q="+id, "")
	g.expectStatus(200, secret, "GET /v1/search?q=nobody", "")
	g.expectStatus(200, secret, "GET /v1/alerts?entity="+id, "")
	g.expectStatus(200, secret, "GET /v1/alerts", "")
	g.expectStatus(200, secret, "GET /v1/schema", "")
	g.expectStatus(200, secret, "POST /v1/segments/query", `{"where":"seen('os','ios')"}`)
	g.expectStatus(200, secret, "POST /v1/segments/query", `{"where":"seen('os','ios')","members":5}`)
	g.expectStatus(200, secret, "POST /v1/segments/export", `{"where":"seen('os','ios')"}`)
	g.expectStatus(200, secret, "PUT /v1/labels/vip", id+"\n", "Content-Type", "text/csv")
	g.expectStatus(404, secret, "DELETE /v1/labels/none", "")
	g.expectStatus(200, secret, "DELETE /v1/entities/device/"+id, "")

	// A second process reads every record, since the last change flushed the log.
	records, err := enginetest.New(t, g.engine.Options).Audit.ListNewest(t.Context(), audit.Filter{Window: schema.UnboundedWindow(), Actor: "key0"}, 100)
	settings := g.Journal.LastState().Settings
	names := map[audit.Entity]string{{}: "", audit.HashEntity(settings, "", strings.ToLower(id)): "phone", audit.HashEntity(settings, "wifi", "14:e4:dd:20:19:cc"): "router"}
	var got []string
	for _, r := range slices.Backward(records) {
		got = append(got, fmt.Sprintf("%s %s%s %t", r.Action, names[r.Entity], r.Detail, r.Failed))
	}
	expected := []string{"getProfile phone false", "getProfile router false", "getProfiles phone false",
		"search phone false", "search  false", "listAlerts phone false", "listAlerts  false", "querySegment up to 5 members false",
		"exportSegment  false", "putLabel vip false", "deleteLabel none false", "deleteLabel none true", "erase phone false"}
	if err != nil || !slices.Equal(got, expected) || records[len(records)-1].Request != request {
		t.Errorf("the log has %q (%v)", got, err)
	}
	if log := g.logOutput.String(); !strings.Contains(log, request) || strings.Contains(strings.ToUpper(log), id) {
		t.Errorf("the server's log is %s", log)
	}
}

// unavailableStore fails reads while unavailable is set.
type unavailableStore struct {
	store.Store
	unavailable atomic.Bool
}

func (s *unavailableStore) Read(ctx context.Context, t store.Table, ranges []store.Range, visit func(int, []byte, []byte) error) error {
	if s.unavailable.Load() {
		return store.ErrUnavailable
	}
	return s.Store.Read(ctx, t, ranges, visit)
}

func TestReadinessReflectsStoreAndLibraryAvailability(t *testing.T) {
	events, library := &unavailableStore{Store: storetest.NewMemory()}, &unavailableStore{Store: storetest.NewMemory()}
	g := newAPIHarness(t, enginetest.Options{Store: events, Library: enrich.NewStoreLibrary(library)}, Options{})
	secret := g.createKeyWithScopes(access.Monitor)
	g.expectStatus(200, secret, "GET /metrics", "")
	for gauge, part := range map[string]*unavailableStore{"spoor_store_up 0": events, "spoor_library_up 0": library} {
		g.expectStatus(200, "", "GET /readyz", "")
		part.unavailable.Store(true)
		g.expectStatus(503, "", "GET /readyz", "")
		g.expectStatus(200, "", "GET /healthz", "")
		if !strings.Contains(g.expectStatus(200, secret, "GET /metrics", ""), gauge) {
			t.Errorf("the metrics lack %s", gauge)
		}
		part.unavailable.Store(false)
	}
	g.Drain()
	g.expectStatus(503, "", "GET /readyz", "")
	g.expectStatus(200, secret, "GET /v1/status", "")
}
