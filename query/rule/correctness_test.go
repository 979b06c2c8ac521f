package rule_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"spoor/app/engine/enginetest"
	"spoor/query/expr"
	"spoor/query/job"
	"spoor/query/rule"
)

func TestLinkedEntityReadsEventFields(t *testing.T) {
	e := newShopEngine(t)
	e.MustSendRecords(`{"device":"b","time":"2026-03-01T23:35:00Z","amount":500}`, // this device did not observe the access point
		`{"device":"c","time":"2026-03-01T23:40:00Z","amount":4,"wifi":[{"bssid":"14:e4:dd:20:19:cc"}]}`)
	for range 2 { // evaluate before and after compaction
		for source, expected := range map[string]string{
			`[count("event", "purchase"), sum("amount"), values("app"), latest("amount")]`:            `[1,34,["shop"],4]`,
			`[near(39.9, 116.4, 200), count({"device": "c", "amount": 4}), others("wifi_connected")]`: `[true,1,3]`,
			`[count(), latest("device")]`:                    `[5,"c"]`,
			`[count(), latest("device"), distinct("event")]`: `[5,"c",1]`,
		} {
			assertResult(t, e, expr.Definition{Entity: "wifi", Expr: source}, "14:e4:dd:20:19:cc", rule.EvalOptions{}, expected)
		}
		assertResult(t, e, expr.Definition{Expr: `[count("device", "a"), latest("device")]`}, "a", rule.EvalOptions{}, `[4,"a"]`)
		e.Maintain()
	}
}

func TestLinkedEntityReadsEveryBatch(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{Clock: enginetest.NewClock(testNow)})
	start := int(enginetest.MustParseTime("2026-03-01T00:00:00Z"))
	var lines []string
	for n := range 9000 { // three events share each millisecond, so that a batch boundary splits one
		lines = append(lines, fmt.Sprintf(`{"device":"d%d","time":%d,"n":%d,"wifi":[{"bssid":"14:e4:dd:20:19:cc"}]}`, n%7, start+n/3, n))
	}
	e.MustSendRecords(lines...)
	assertResult(t, e, expr.Definition{Entity: "wifi", Expr: `[count(), distinct("n"), sum("n")]`}, "14:e4:dd:20:19:cc", rule.EvalOptions{}, `[9000,9000,40495500]`)
}

func TestNowVariableEqualsNowText(t *testing.T) {
	e := newShopEngine(t)
	for source, expected := range map[string]string{
		`[count({}, "", "now"), count({}, "", now), count({}, "", now - duration("0s")), cel.bind(end, now, count({}, "", end))]`: `[4,4,4,4]`,
		`[count({}, "now", "now"), count({}, now, now), count({}, now - duration("1h"), now)]`:                                    `[1,1,1]`,
		// Any other end is exclusive, even one that equals now.
		`[count({}, "", now), count({}, "", last_seen()), count({}, "", "2026-03-10T12:00:00.000Z")]`: `[4,3,3]`,
		`[now == last_seen(), string(now), now.getHours()]`:                                           `[true,"2026-03-10T12:00:00Z",12]`,
	} {
		assertResult(t, e, expr.Definition{Expr: source}, "a", rule.EvalOptions{}, expected)
	}
}

func TestMisspeltDimensionWarnsOnEveryPath(t *testing.T) {
	e, ctx := newShopEngine(t), t.Context()
	definition := expr.Definition{Expr: `sum("amout") > 1.0`}
	published := must(e.Rules.Publish(ctx, "r", definition))
	batchRun := must(e.Rules.NewBatchRun(ctx, rule.RunRequest{Rule: "r", Over: "true"}))
	expected := []string{`dimension "amout" is not in the schema or in any event; the nearest name is "amount"`}
	for path, warnings := range map[string][]string{
		"publish":   published.Warnings,
		"republish": must(e.Rules.Publish(ctx, "r", definition)).Warnings,
		"dry run":   e.Rules.CheckDimensions(ctx, definition),
		"rollback":  must(e.Rules.Rollback(ctx, "r", 1)).Warnings,
		"record":    must(e.Rules.GetRecord(ctx, "r")).Warnings,
		"try":       must(evaluateDraft(t, e, definition, "b", rule.EvalOptions{})).Warnings,
		"result":    must(e.Rules.Evaluate(ctx, must(e.Rules.GetRule(ctx, "r", 0)), "a", rule.EvalOptions{})).Warnings,
		"run":       must(batchRun.Run(ctx)).Warnings,
		"job":       must(e.Jobs.Submit(ctx, job.RunRequest{RunRequest: batchRun.Request}, job.Caller{})).Warnings,
	} {
		if !slices.Equal(warnings, expected) {
			t.Errorf("%s: warnings are %q, expected %q", path, warnings, expected)
		}
	}
	e.MustSendRecords(`{"device":"c","time":"2026-03-02T00:00:00Z","amout":1}`)
	if warnings := must(evaluateDraft(t, e, definition, "b", rule.EvalOptions{})).Warnings; warnings != nil {
		t.Errorf("warnings are %q after an event had the dimension", warnings)
	}
}

func TestDimensionWarningsCoverEveryCallForm(t *testing.T) {
	e := newShopEngine(t)
	e.MustSendRecords(`{"device":"c","time":"2026-03-02T00:00:00Z","cart":{"total":1}}`)
	params := map[string]expr.Param{"name": {Type: "string", Default: []byte(`"levl"`)}}
	for _, c := range []struct {
		expr.Definition
		nearest string
	}{
		{expr.Definition{Expr: `true || seen("App", id)`}, "app"},
		{expr.Definition{Expr: `count({"app": "shop", "evnt": "tap"})`}, "event"},
		{expr.Definition{Expr: `latest(params.name)`, Params: params}, "level"},
		{expr.Definition{Expr: `true`, Message: `{{max("cart.totl")}}`}, "cart.total"},
		{expr.Definition{Expr: `seen("app+event", "shop")`}, "event"},
		// Entity b has none of these dimensions, but the schema or another entity does.
		{expr.Definition{Expr: `[seen("brand", "x"), sum("amount"), top("cart.total"), top("district"), top("tags")]`}, ""},
	} {
		warnings := must(evaluateDraft(t, e, c.Definition, "b", rule.EvalOptions{})).Warnings
		if c.nearest == "" && warnings != nil || c.nearest != "" && (len(warnings) != 1 || !strings.HasSuffix(warnings[0], `"`+c.nearest+`"`)) {
			t.Errorf("%s: warnings are %q, expected nearest name %q", c.Expr, warnings, c.nearest)
		}
	}
}
