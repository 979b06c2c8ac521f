package expr_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
	"spoor/query"
	"spoor/query/expr"
	"spoor/schema"
)

func TestSlidingWindowsEqualScans(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	e := enginetest.New(t, enginetest.Options{Clock: enginetest.NewClock("2026-03-10T12:00:00Z")})
	var lines []string
	var times []schema.Time
	now := enginetest.MustParseTime("2026-03-09T23:00:00Z")
	for n := range 12_000 { // 5000 events exceed the read-ahead limit
		now += schema.Time(random.IntN(3) * 1000)
		fields := fmt.Sprintf(`"amount":%d.%d`, random.IntN(200)-100, random.IntN(100))
		switch random.IntN(60) {
		case 0:
			fields, now = `"rare":`+fmt.Sprint(n), now+schema.Time(random.IntN(90_000))
		case 1:
			fields = `"float":1e-30,"amount":[1,2]`
		}
		lines, times = append(lines, fmt.Sprintf(`{"device":"a","time":%d,"n":%d,"kind":"k%d","position":{"lat":40.0%d,"lon":116},%s}`,
			now, n, random.IntN(5), random.IntN(10), fields)), append(times, now)
	}
	e.MustSendRecords(lines[:10_000]...)
	e.Maintain()
	e.MustSendRecords(lines[10_000:]...)
	draft, err := e.Rules.CompileDraft(t.Context(), expr.Definition{Expr: `[sum("amount", "-1m", "now"), min("amount", "-5m", "-10s"), max("amount", "-2s", now),
		mean("amount"), sum("float", "-5m", "now"), count("kind", "k1", "-1m", "now"), seen("kind", "k2", "-3s", "now"), count({}, "", "", "00:30-01:00"),
		first_seen("kind", "k3", "-1m", "now"), last_seen("kind", "k4"), latest("rare"), latest("rare", "-30s", "now"), latest("absent"), latest("amount"),
		days({}, "-1m", "now"), distinct("kind", "-5s", "now"), sum("amount", now - duration("20s"), "now"),
		days("kind", "k1", "-5m", "now"), distinct("n", "-1m", "now"), distinct("amount", "-5m", "-1m"), top("kind", "-1m", "now"), values("kind", "-9s", "now"),
		sum("amount", {"kind": "k1"}, "-1m", "now"), latest("n", {"amount": {"gt": 90}}), distinct("n", {"kind": "k2"}, "-9s", "now"),
		sessions("1s", "-9s", "now"), funnel([{"kind": "k1"}, {"kind": "k2"}], "1s", "-9s", "now"),
		top("place", "-1m", "now"), near(40.03, 116, 500, "-9s", "now"), count({}, "2026-03-10T00:30:00Z", "2026-03-10T00:40:00Z"), speed("-9s", "now")]`})
	testutil.RequireNoError(t, err)
	bound, err := draft.Bind(nil)
	testutil.RequireNoError(t, err)
	if got := bound.GetLookback(t.Context(), now); got != 5*60_000 {
		t.Errorf("the lookback is %d ms, expected 5 minutes", got)
	}
	comparedCount := 0
	err = e.Querier.ReadEntities(t.Context(), bound.EntityType, []string{"a"}, func(_ int, h *query.EntityReader) error {
		var windows expr.SlidingWindows
		for i := 0; i < len(times); i += 1 + random.IntN(4)/3*random.IntN(500) {
			sliding := expr.NewEvaluator(t.Context(), h, times[i], e.Rules.Budget)
			sliding.PlanCalls(bound)
			if err := windows.ComputeCalls(sliding); err != nil {
				return err
			}
			got, _, err := sliding.Evaluate(bound, false)
			if err != nil {
				return err
			}
			expected, _, err := expr.NewEvaluator(t.Context(), h, times[i], e.Rules.Budget).Evaluate(bound, false)
			if comparedCount++; err != nil || string(got) != string(expected) {
				t.Fatalf("at event %d, got %s, expected %s (error %v)", i, got, expected, err)
			}
		}
		return nil
	})
	if err != nil || comparedCount < 100 {
		t.Fatalf("compared %d results, error %v", comparedCount, err)
	}
}
