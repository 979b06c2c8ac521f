package server

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"spoor/app/access"
	"spoor/app/bulkload"
	"spoor/app/engine/enginetest"
	"spoor/ingest/file"
	"spoor/internal/testutil"
	"spoor/query"
)

func newTraitHarness(t *testing.T, ids []string, table string) *apiHarness {
	h := newAPIHarness(t, enginetest.Options{}, Options{})
	var events []string
	for _, id := range ids {
		events = append(events, fmt.Sprintf(`{"device":%q,"time":"2026-03-09T00:00:00Z","event":"launch","amount":2}`, id))
	}
	h.engine.MustSendRecords(events...)
	loader := bulkload.NewTraitLoader(h.Engine, bulkload.TraitOptions{})
	defer loader.Close()
	testutil.RequireNoError(t, loader.ReadTable(t.Context(), strings.NewReader(table), file.Options{}))
	_, err := loader.Save(t.Context())
	testutil.RequireNoError(t, err)
	return h
}

func (h *apiHarness) expectResponseText(status int, secret, request, body, expected string) {
	h.t.Helper()
	if actual := h.expectStatus(status, secret, request, body); !strings.Contains(actual, expected) {
		h.t.Errorf("%s %s: got %s, expected it to contain %s", request, body, actual, expected)
	}
}

const exampleTraits = `device,tier,score,zip,vip
a,gold,19.90,007,true
b,silver,-0.5,12,False
c,gold,9007199254740993,x1,
d,,9007199254740992,,
unseen,gold,0.10000000000000001,,
`

func TestTraitSegmentsUseTheIndexAndAgreeWithRules(t *testing.T) {
	h := newTraitHarness(t, strings.Split("abcde", ""), exampleTraits)
	for where, expected := range map[string]string{
		`trait("tier") == "gold"`:                          "ac",
		`trait("tier") != "gold"`:                          "bde",
		`"gold" < trait("tier")`:                           "b",
		`trait("tier") in ["silver", null, 7]`:             "bde",
		`trait("tier") in []`:                              "",
		`trait("tier") == null`:                            "de",
		`trait("tier") != null`:                            "abc",
		`trait("tier") > null`:                             "",
		`trait("tier") > 1`:                                "",
		`trait("score") == 19.9`:                           "a",
		`trait("score") >= -0.5 && trait("score") < 20`:    "ab",
		`!(trait("score") > 0)`:                            "be",
		`trait("score") > 9007199254740992`:                "c",
		`trait("score") == 9007199254740993u`:              "c",
		`trait("score") <= "9007199254740992.5"`:           "abd",
		`trait("zip") in ["007", "12"]`:                    "ab",
		`trait("zip") == 7`:                                "",
		`trait("vip") == false`:                            "b",
		`trait("vip")`:                                     "a",
		`trait("tier") == "gold" && seen("event", "view")`: "",
	} {
		segment, err := h.Querier.QuerySegment(t.Context(), query.SegmentRequest{Where: where, Members: 10, Explain: true})
		testutil.RequireNoError(t, err)
		if actual := strings.Join(segment.Members, ""); actual != expected || segment.Explanation.Scanned != 0 {
			t.Errorf("%s: got %q after scanning %d entities, expected %q and no scan", where, actual, segment.Explanation.Scanned, expected)
		}
		// The macro makes the rule evaluator decide every entity.
		scanned, err := h.Querier.QuerySegment(t.Context(), query.SegmentRequest{Where: "[1].all(n, (" + where + ") == true)", Members: 10})
		if err != nil || !slices.Equal(scanned.Members, segment.Members) {
			t.Errorf("%s as a rule: got %v and the error %v, expected %q", where, scanned, err, expected)
		}
	}
}

func TestTraitRoutes(t *testing.T) {
	h := newTraitHarness(t, strings.Split("abcde", ""), exampleTraits)
	const segments = "POST /v1/segments/query"
	for _, step := range []struct {
		status                  int
		request, body, expected string
	}{
		{200, "GET /v1/entities/device/a", "", `"traits":{"score":19.9,"tier":"gold","vip":true,"zip":"007"}`},
		{200, "GET /v1/entities/device/d/overview", "", `"traits":{"score":9007199254740992}`},
		{200, "GET /v1/traits?limit=1", "", `{"name":"tier","kind":"text","count":3,"values":[{"value":"gold","count":2}]}`},
		{200, "GET /v1/traits?limit=0", "", `{"name":"zip","kind":"mixed","count":3}`},
		{400, "GET /v1/traits?limit=-1", "", "limit must be"},
		{200, segments, `{"where":"trait('score') < 100","breakdown":"trait(tier)"}`, `[{"value":"gold","count":1},{"value":"silver","count":1}]`},
		{200, segments, `{"where":"trait('score') * 2 > count()"}`, `"count":3`},
		{200, segments, `{"where":"trait('tier') == 'glod'"}`, "no entity has such a value"},
		{400, segments, `{"where":"trait('teir') != 'gold'"}`, `the nearest name is \"tier\"`},
		{400, segments, `{"where":"trait('teir').size() > 1"}`, `the nearest name is \"tier\"`},
		{400, segments, `{"where":"true","breakdown":"trait(teir)"}`, "no trait"},
		{200, "POST /v1/aggregates/query", `{"group_by":["trait(tier)","event"],"metrics":["sum(amount)"]}`, `[[null,"launch",4],["gold","launch",4],["silver","launch",2]]`},
		{200, "POST /v1/funnels/query", `{"steps":[{"event":"launch"}],"breakdown":"trait(vip)"}`, `{"value":null,"steps":[{"count":3}]},{"value":false,"steps":[{"count":1}]}`},
		{200, "PUT /v1/rules/r", `{"expr":"[trait('tier'), trait('missing'), trait('score') + 1]"}`, ""},
		{200, "GET /v1/rules/r/results/b", "", `"result":["silver",null,0.5]`},

		{200, "PATCH /v1/entities/device/a/traits", `{"tier":"silver","zip":null,"age":41,"absent":null}`, `{"traits":{"age":41,"score":19.9,"tier":"silver","vip":true}}`},
		{200, segments, `{"where":"trait('tier') == 'silver' && trait('zip') == null && trait('age') > 40","members":9}`, `"members":["a"]`},
		{400, "PATCH /v1/entities/device/a/traits", `{"age":1,"tier":["x"]}`, "must be text, a number"},
		{400, "PATCH /v1/entities/device/a/traits", `{"tier":"` + strings.Repeat("x", 1025) + `"}`, "limit of 1024 bytes"},
		{400, "PATCH /v1/entities/device/a/traits", `{"":1}`, "invalid trait name"},
		{400, "PATCH /v1/entities/wifi/a4:00:00:00:00:01/traits", `{"age":1}`, "only entities of type device"},
		{200, "GET /v1/entities/device/a", "", `"age":41`},

		{200, "PATCH /v1/entities/device/unseen/traits", `{"age":7}`, `"tier":"gold"`},
		{404, "GET /v1/entities/device/unseen", "", ""},
		{200, "POST /v1/events", `{"device":"unseen","time":"2026-03-09T00:00:00Z"}`, ""},
		{200, segments, `{"where":"trait('score') == '0.10000000000000001' && trait('age') == 7","members":9}`, `"members":["unseen"]`},
		{200, "DELETE /v1/entities/device/unseen", "", ""},
		{200, "POST /v1/events", `{"device":"unseen","time":"2026-03-10T13:00:00Z"}`, ""},
		{200, "GET /v1/entities/device/unseen", "", `"labels":[]}`},

		{200, "DELETE /v1/traits/tier", "", ""},
		{404, "DELETE /v1/traits/tier", "", ""},
		{200, "GET /v1/entities/device/c", "", `"traits":{"score":9007199254740993,"zip":"x1"}`},
	} {
		h.expectResponseText(step.status, "", step.request, step.body, step.expected)
	}
}

func TestCountOnlyKeyGetsNoisyTraitsAndNoUniqueValues(t *testing.T) {
	ids, table := make([]string, 103), "device,tier,email\n"
	for i := range ids {
		ids[i] = fmt.Sprint("d", i)
		table += fmt.Sprintf("%s,%s,%[1]s@example.com\n", ids[i], []string{"gold", "rare"}[i/100])
	}
	h := newTraitHarness(t, ids, table)
	secret := h.createKey(access.Key{Scopes: []access.Scope{access.Count}, MinCount: 10})
	var listed Traits
	testutil.RequireNoError(t, json.Unmarshal([]byte(h.expectStatus(http.StatusOK, secret, "GET /v1/traits", "")), &listed))
	if email, tier := listed.Traits[0], listed.Traits[1]; email.Values != nil || tier.Count%10 != 0 || len(tier.Values) != 1 || tier.Values[0].Count%10 != 0 {
		t.Errorf("got %+v, expected multiples of 10, and no email or rare value", listed)
	}
	h.expectResponseText(http.StatusOK, secret, "POST /v1/segments/query", `{"where":"trait('tier') == 'rare'"}`, `"count":0`)
	for _, body := range []string{`{"where":"trait('email') == 'd1@example.com'"}`, `{"where":"trait('email').startsWith('d1@')"}`, `{"where":"true","breakdown":"trait(email)"}`} {
		h.expectResponseText(http.StatusBadRequest, secret, "POST /v1/segments/query", body, "mostly unique")
	}
}
