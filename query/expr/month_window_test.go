package expr_test

import (
	"testing"

	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
	"spoor/query"
	"spoor/query/expr"
)

func TestWindowInCalendarMonths(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{Clock: enginetest.NewClock("2026-03-31T12:00:00Z")})
	e.MustSendRecords(`{"device":"a","time":"2026-01-31T12:00:00Z"}`, `{"device":"a","time":"2026-02-28T11:59:59Z"}`,
		`{"device":"a","time":"2026-02-28T12:00:00Z"}`, `{"device":"b","time":"2026-02-28T00:00:00Z"}`, `{"device":"c","time":"2026-02-27T23:59:59Z"}`)
	draft, err := e.Rules.CompileDraft(t.Context(), expr.Definition{Expr: `[count({}, "-1mo", "now"), count({}, "now-2mo", "-1mo")]`})
	testutil.RequireNoError(t, err)
	program, err := draft.Bind(nil)
	testutil.RequireNoError(t, err)
	now := e.Journal.Now()
	testutil.RequireNoError(t, e.Querier.ReadEntities(t.Context(), program.EntityType, []string{"a"}, func(_ int, h *query.EntityReader) error {
		result, _, err := expr.NewEvaluator(t.Context(), h, now, e.Rules.Budget).Evaluate(program, false)
		if string(result) != "[1,2]" {
			t.Errorf("got %s, expected [1,2]", result)
		}
		return err
	}))
	const day = 86_400_000
	if lookback := program.GetLookback(t.Context(), enginetest.MustParseTime("2026-03-01T00:00:00Z")); lookback < 62*day {
		t.Errorf("the lookback is %d ms, expected at least the longest two months", lookback)
	}
	members, err := e.Querier.SelectMembers(t.Context(), `seen({}, "-1mo", "now")`)
	if err != nil || members.GetCardinality() != 2 {
		t.Errorf("got members %v, expected a and b, since a segment rounds out to days (error %v)", members, err)
	}
	if _, err := e.Rules.CompileDraft(t.Context(), expr.Definition{Expr: `count({}, "-1mo", "-2mo")`}); err == nil {
		t.Error("a reversed window was accepted")
	}
}

// From March 28 to 31, a bound of -1mo moves back to the start of February 28 each day.
func TestMonthWindowsSlideBackwards(t *testing.T) {
	compareSweepWithScans(t, []string{
		`count({}, "-1mo", "now") % 2 == 0`,
		`count({}, "-2mo", "-1mo") % 2 == 0`,
		`int(sum("amount", "", "-1mo")) % 2 == 0`,
		`latest("kind", "-2mo", "-1mo") == "k0"`,
	}, 3000)
}
