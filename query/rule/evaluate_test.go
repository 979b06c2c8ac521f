package rule_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
	"spoor/query"
	"spoor/query/expr"
	"spoor/query/rule"
)

const testNow = "2026-03-10T12:00:00Z"

func newShopEngine(t *testing.T) *enginetest.Engine {
	e := enginetest.New(t, enginetest.Options{Clock: enginetest.NewClock(testNow)})
	e.MustSendRecords(`
{"device":"a","time":"2026-03-01T23:00:00Z","app":"shop","event":"purchase","amount":30,"wifi":[{"bssid":"14:E4:DD:20:19:CC","connected":true}],"position":{"lat":39.9,"lon":116.4,"accuracy":10}}
{"device":"a","time":"2026-03-02T10:00:00Z","app":"shop","event":"tap","level":12,"tags":["y","x"]}
{"device":"a","time":"2026-03-02T11:00:00Z","app":"chat","event":"purchase","amount":"0.1"}
{"device":"a","time":"2026-03-10T12:00:00Z","app":"chat","event":"purchase","amount":0.2,"os":"ios"}
{"device":"a","time":"2026-03-10T12:00:00.001Z","app":"later","os":"android","amount":1000}
{"device":"b","time":"2026-03-01T23:30:00Z","wifi":[{"bssid":"14:e4:dd:20:19:cc","connected":true}]}
{"device":"b","time":"2026-03-01T23:40:00Z","wifi":[{"bssid":"14:e4:dd:20:19:cc","connected":true}]}
{"device":"c","time":"2026-03-01T12:00:00Z","wifi":[{"bssid":"14:e4:dd:20:19:cc","connected":true}]}`)
	return e
}

func evaluateDraft(t *testing.T, e *enginetest.Engine, d expr.Definition, id string, a rule.EvalOptions) (*rule.Result, error) {
	draft, err := e.Rules.CompileDraft(t.Context(), d)
	if err != nil {
		return nil, err
	}
	return e.Rules.Evaluate(t.Context(), draft, id, a)
}

func assertResult(t *testing.T, e *enginetest.Engine, d expr.Definition, id string, a rule.EvalOptions, expected string) {
	t.Helper()
	if r, err := evaluateDraft(t, e, d, id, a); err != nil {
		t.Errorf("%s: %v", d.Expr, err)
	} else if string(r.Result) != expected {
		t.Errorf("%s = %s, expected %s", d.Expr, r.Result, expected)
	}
}

func TestFunctionsReturnExpectedValues(t *testing.T) {
	e := newShopEngine(t)
	if _, err := e.Querier.SaveSegment(t.Context(), "vip", `seen("app", "shop")`); err != nil {
		t.Fatal(err)
	}
	for range 2 { // evaluate before and after compaction
		for _, c := range [][2]string{
			{`[count(), count("event", "purchase"), count({}, "-1d", "now"), count("app", "later", "-1d", "+1d")]`, `[4,3,1,0]`},
			{`[count({"app": "shop", "event": "purchase"}), days("app", ["shop", "chat"]), days()]`, `[1,3,3]`},
			{`[seen("level", 12), seen("level", "12"), seen("level", 12.0), seen("level", 13), seen("wifi", "14-E4-DD-20-19-CC")]`, `[true,true,true,false,true]`},
			{`[count({}, "2026-03-02T10:00:00Z", "2026-03-02T11:00:00Z"), count({}, "2026-04-01", "now"), count({}, now - duration("1h"), now - duration("1ms"))]`, `[1,0,0]`},
			{`[sum("amount"), sum("amount", "2026-03-02"), min("amount"), max("amount"), mean("level"), sum("none"), max("none")]`, `[30.3,0.3,0.1,30,12,0,null]`},
			{`[latest("os"), latest("tags"), latest("level"), latest("none"), top("event"), values("app"), distinct("tags")]`, `["ios","x",12,null,"purchase",["chat","shop"],2]`},
			{`[first_seen(), last_seen("app", "shop"), last_seen("app", "none")]`, `["2026-03-01T23:00:00.000Z","2026-03-02T10:00:00.000Z",null]`},
			{`[count({}, "", "", "22:00-10:00"), count({}, "", "", "10:00-12:00"), count({}, "", "", "00:00-24:00")]`, `[1,2,4]`},
			{`[near(39.9, 116.4, 200), near(39.91, 116.4, 200), near(39.9, 116.4, 200, "-1d", "now")]`, `[true,false,false]`},
			{`[near(39.9001, 116.4, 12), near(39.9001, 116.4, 11)]`, `[true,false]`},
			{`[sum("amount", {"app": "chat"}), min("amount", {"amount": {"gt": 0.1}}, "-1d"), distinct("app", {"event": "tap"}), latest("amount", {"app": "shop"})]`, `[0.3,0.2,1,30]`},
			{`[count("amount", {"gte": 0.2, "lt": 30}), count({"app": "chat", "amount": {"lte": 30}})]`, `[1,2]`},
			{`[sessions("1h"), sessions("59m"), sessions("12h", {"event": "purchase"}), sessions("1h", "-1d", "now"), sessions("1h", {"app": "none"})]`, `[3,4,2,1,0]`},
			{`["12h", "11h", "10h"].map(within, funnel([{"app": "shop"}, {"event": "tap"}, {"app": "chat"}], within))`, `[3,2,1]`},
			{`[others("wifi_connected"), others("wifi_connected", "-30d", "now", "22:00-06:00"), others("wifi", "-1d"), visitors("wifi", top("wifi"))]`, `[2,1,0,3]`},
			{`[max("none") > 1, max("none") <= 1, now - last_seen("app", "none") > duration("1h"), latest("level") * 0.5, mean("none") + 1.0]`, `[false,false,false,6,null]`},
			{`values("app").map(app, count("app", app)) + [count("app", latest("app"))]`, `[2,2,2]`},
			{`{"id": id, "vip": label("vip"), "for": now - first_seen(), "ratio": 1.0 / 0.0}`, `{"for":"738000s","id":"a","ratio":null,"vip":true}`},
			{`cel.bind(n, count(), n > 3 ? math.round(sum("amount") / double(n)) : 0.0)`, `8`},
		} {
			assertResult(t, e, expr.Definition{Expr: c[0]}, "a", rule.EvalOptions{}, c[1])
		}
		assertResult(t, e, expr.Definition{Expr: `label("vip")`}, "b", rule.EvalOptions{}, `false`)
		assertResult(t, e, expr.Definition{Expr: `[count(), latest("app")]`}, "a", rule.EvalOptions{At: "2026-03-02T10:00:00Z"}, `[2,"shop"]`)
		assertResult(t, e, expr.Definition{Entity: "wifi", Expr: `[id, count(), distinct("device"), top("device"), latest("device", "", "2026-03-01T23:30:00Z"), seen("device", "c")]`},
			"14:E4:DD:20:19:CC", rule.EvalOptions{}, `["14:e4:dd:20:19:cc",4,3,"b","a",true]`)
		e.Maintain()
	}
	for _, entityType := range []string{"device", "wifi"} {
		if _, err := evaluateDraft(t, e, expr.Definition{Entity: entityType, Expr: "true"}, "14:e4:dd:20:19:00", rule.EvalOptions{}); !errors.Is(err, query.ErrNotFound) {
			t.Errorf("unknown %s: got %v, expected ErrNotFound", entityType, err)
		}
	}
}

func TestSpeedAccountsForPositionAccuracy(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{Clock: enginetest.NewClock(testNow)})
	postFix := func(device string, minute int, lat, radius float64) {
		e.MustSendRecords(fmt.Sprintf(`{"device":%q,"time":"2026-03-10T10:%02d:00Z","position":{"lat":%v,"lon":116,"accuracy":%v}}`, device, minute, lat, radius))
	}
	postFix("vague", 0, 40, 10)
	postFix("vague", 1, 40.4, 50_000)
	postFix("vague", 2, 40, 10)
	postFix("hidden", 0, 40, 10) // the device moves 111 km in half an hour, and an inaccurate fix in between overlaps both ends
	postFix("hidden", 15, 40.5, 60_000)
	postFix("hidden", 30, 41, 10)
	speed := expr.Definition{Expr: `int(speed("-1d", "now"))`}
	assertResult(t, e, speed, "vague", rule.EvalOptions{}, "0")
	assertResult(t, e, speed, "hidden", rule.EvalOptions{}, "222")
}

func TestParametersAreValidatedAndDefaulted(t *testing.T) {
	e := newShopEngine(t)
	d := expr.Definition{Expr: `count("app", params.apps, params.since) * params.times`, Params: map[string]expr.Param{
		"apps": {Type: "list"}, "since": {Type: "string", Default: []byte(`"-30d"`)}, "times": {Type: "int", Default: []byte(`1`)},
	}}
	parseOptions := func(args string) (a rule.EvalOptions) {
		testutil.RequireNoError(t, json.Unmarshal([]byte(args), &a.Args))
		return a
	}
	assertResult(t, e, d, "a", parseOptions(`{"apps":["shop","chat"]}`), "4")
	assertResult(t, e, d, "a", parseOptions(`{"apps":["chat"],"since":"-1d","times":7}`), "7")
	for args, expected := range map[string]string{
		`{}`: "apps is missing", `{"apps":[],"times":1.5}`: "must be of type int", `{"apps":[],"time":1}`: "no parameter", `{"apps":[],"since":"soon"}`: "soon",
	} {
		if _, err := evaluateDraft(t, e, d, "a", parseOptions(args)); !errors.Is(err, query.ErrInvalid) || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got %v, expected %q", args, err, expected)
		}
	}
}

func TestExplainShowsEveryCall(t *testing.T) {
	d := expr.Definition{Expr: `count() > 1 || seen("app", "none")`, Message: `{{id}} spent {{sum("amount")}} {{ {"a": 1} }} {{label("none")}}`}
	r, err := evaluateDraft(t, newShopEngine(t), d, "a", rule.EvalOptions{Explain: true})
	testutil.RequireNoError(t, err)
	if got, expected := fmt.Sprintf("%s", r.Calls), `[{count() 4} {seen("app", "none") false}]`; got != expected {
		t.Errorf("got %s, expected %s", got, expected)
	}
	if expected := `a spent 30.3 {"a":1} ?`; r.Message != expected {
		t.Errorf("got message %s, expected %s", r.Message, expected)
	}
}

func TestInvalidRuleErrorsIncludeLocationAndHint(t *testing.T) {
	e := newShopEngine(t)
	for _, c := range []struct {
		expr.Definition
		expected []string
	}{
		{expr.Definition{Expr: "true &&\n  cuont()"}, []string{"line 2, column 3", "count, days"}},
		{expr.Definition{Expr: `seen("a" "b")`}, []string{"line 1, column 10", "brackets"}},
		{expr.Definition{Expr: `1 < count("app")`}, []string{"column 5", "usage"}},
		{expr.Definition{Expr: `sum() > 1`}, []string{`sum("amount"`}},
		{expr.Definition{Expr: `sum("amount", "7d")`}, []string{"write -7d"}},
		{expr.Definition{Expr: `sum("amount", "-1d", "-2d")`}, []string{"window is empty"}},
		{expr.Definition{Expr: `sum("amount") * 2`}, []string{"write 2.0"}},
		{expr.Definition{Expr: `others("app")`}, []string{"one of [", "wifi"}},
		{expr.Definition{Expr: `true || label("missing")`, Notify: "https://example.com/"}, []string{"never a URL"}},
		{expr.Definition{Expr: `label("missing") || true`}, []string{"no label"}},
		{expr.Definition{Expr: `count()`, Notify: "ops"}, []string{"true or false"}},
		{expr.Definition{Expr: `true`, Message: "{{nope}}"}, []string{"message's expression 1"}},
		{expr.Definition{Expr: `true`, Entity: "planet"}, []string{"entity must be"}},
		{expr.Definition{Expr: `1 / (count() - 4)`}, []string{"division by zero"}},
	} {
		_, err := evaluateDraft(t, e, c.Definition, "a", rule.EvalOptions{})
		for _, expected := range c.expected {
			if !errors.Is(err, query.ErrInvalid) || !strings.Contains(err.Error(), expected) {
				t.Errorf("%s: got %v, expected %q", c.Expr, err, expected)
			}
		}
	}
}

func TestEvaluationEnforcesBudget(t *testing.T) {
	e := newShopEngine(t)
	buildDoublingExpr := func(seed, last string) string {
		return "cel.bind(x, " + seed + ", " + strings.Repeat("cel.bind(x, x + x, ", 40) + last + strings.Repeat(")", 41)
	}
	assertLimitExceeded := func(source string) {
		t.Helper()
		if _, err := evaluateDraft(t, e, expr.Definition{Expr: source}, "a", rule.EvalOptions{}); !errors.Is(err, query.ErrLimitExceeded) {
			t.Errorf("%.60s: got %v, expected ErrLimitExceeded", source, err)
		}
	}
	assertLimitExceeded(strings.Repeat("[0,1,2,3,4,5,6,7,8,9].all(x, ", 10) + "count() > 0" + strings.Repeat(")", 10))
	assertLimitExceeded(buildDoublingExpr(`"text"`, "size(x)"))
	assertLimitExceeded(buildDoublingExpr(`[1]`, "2 in x"))
	assertLimitExceeded("cel.bind(x, [1], " + strings.Repeat("cel.bind(x, [x, x], ", 40) + "x == x" + strings.Repeat(")", 41))
	e.Rules.Budget.MaxEvents = 2
	assertLimitExceeded(`count() > 0 || true`)
	assertLimitExceeded(`visitors("wifi", "14:e4:dd:20:19:cc")`)
	assertResult(t, e, expr.Definition{Expr: `count({}, "", "2026-03-01")`}, "a", rule.EvalOptions{}, "0")
	e.Rules.Budget = expr.DefaultBudget()
	e.Rules.Budget.Timeout = -1
	assertLimitExceeded(`count()`)
}

func TestLatestCostIsIndependentOfEventCount(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{Clock: enginetest.NewClock(testNow)})
	start := enginetest.MustParseTime("2026-03-01T00:00:00Z")
	e.MustSendRecords(fmt.Sprintf(`{"device":"a","time":%d,"model":"old"}`, start))
	for batch := range 20 {
		var lines []string
		for n := batch * 500; n < (batch+1)*500; n++ {
			lines = append(lines, fmt.Sprintf(`{"device":"a","time":%d,"n":%d}`, int(start)+n*1000, n))
		}
		e.MustSendRecords(lines...)
	}
	for at, expected := range map[string]string{testNow: `[9999,"2026-03-01T02:46:39.000Z"]`, "2026-03-01T01:00:00Z": `[3600,"2026-03-01T01:00:00.000Z"]`} {
		e.Rules.Budget.MaxEvents = 2000
		assertResult(t, e, expr.Definition{Expr: `[latest("n"), last_seen()]`}, "a", rule.EvalOptions{At: at}, expected)
		if _, err := evaluateDraft(t, e, expr.Definition{Expr: `latest("model")`}, "a", rule.EvalOptions{At: at}); !errors.Is(err, query.ErrLimitExceeded) {
			t.Errorf("value beyond the budget: got %v, expected ErrLimitExceeded", err)
		}
		e.Rules.Budget = expr.DefaultBudget()
		assertResult(t, e, expr.Definition{Expr: `[latest("model"), latest("model", "2026-03-01T00:00:01Z"), latest("none"), last_seen("n", 1)]`},
			"a", rule.EvalOptions{At: at}, `["old",null,null,"2026-03-01T00:00:01.000Z"]`)
	}
}
