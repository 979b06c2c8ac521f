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

// compareSweepWithScans evaluates random subsets of conditions at some of each entity's event times. Entity i has eventCounts[i] events,
// which are spread over three months.
func compareSweepWithScans(t *testing.T, conditions []string, eventCounts ...int) {
	const day = 86_400_000
	random := rand.New(rand.NewPCG(1, 2))
	e := enginetest.New(t, enginetest.Options{Clock: enginetest.NewClock("2026-06-10T12:00:00Z")})
	ids, times := make([]string, len(eventCounts)), make([][]schema.Time, len(eventCounts))
	var lines [2][]string
	for i, eventCount := range eventCounts {
		ids[i] = fmt.Sprint("e", i)
		now := enginetest.MustParseTime("2026-01-05T00:00:00Z")
		for n := range eventCount {
			now += schema.Time(random.IntN(2 * 90 * day / eventCount))
			line := fmt.Sprintf(`{"device":%q,"time":%d,"n":%d,"kind":"k%d","amount":%d}`, ids[i], now, n, random.IntN(3), random.IntN(21)-10)
			part := &lines[n*10/9/eventCount]
			*part, times[i] = append(*part, line), append(times[i], now)
		}
	}
	e.MustSendRecords(lines[0]...)
	e.Maintain()
	e.MustSendRecords(lines[1]...)
	var programs []expr.BoundProgram
	for _, text := range conditions {
		draft, err := e.Rules.CompileDraft(t.Context(), expr.Definition{Expr: text})
		testutil.RequireNoError(t, err)
		program, err := draft.Bind(nil)
		testutil.RequireNoError(t, err)
		programs = append(programs, program)
	}
	sweep, results := expr.NewConditionSweep(t.Context(), programs, e.Rules.Budget), map[string]bool{}
	testutil.RequireNoError(t, e.Querier.ReadEntities(t.Context(), programs[0].EntityType, ids, func(i int, h *query.EntityReader) error {
		sweep.BeginEntity(h)
		for n := random.IntN(len(times[i]) / 4); n < len(times[i]); n += 1 + random.IntN(1+len(times[i])/100) {
			now, dueIndexes := times[i][n], random.Perm(len(programs))[random.IntN(len(programs)/2):]
			testutil.RequireNoError(t, sweep.AdvanceTo(now, dueIndexes))
			for _, index := range dueIndexes {
				expected, err := expr.NewEvaluator(t.Context(), h, now, e.Rules.Budget).EvaluateCondition(programs[index])
				testutil.RequireNoError(t, err)
				actual, isFound := sweep.FindUnchangedResult(index)
				if !isFound {
					actual, err = sweep.EvaluateCondition(index)
				}
				if results[fmt.Sprint(index, expected)] = true; err != nil || actual != expected {
					t.Fatalf("%s for %s at %s: got %t, expected %t (error %v)", conditions[index], ids[i], now, actual, expected, err)
				}
			}
		}
		return nil
	}))
	if len(results) != 2*len(programs) {
		t.Errorf("expected every condition to be both true and false, got %v", results)
	}
}

func TestConditionSweepEqualsScans(t *testing.T) {
	compareSweepWithScans(t, []string{
		`sum("amount", "-2d", "now") > 0`,
		`sum("amount", "-2d", "now") < 5 && !seen("kind", "k1", "-1h", "now")`,
		`latest("kind") == "k0"`,
		`size(values("kind", "-1d", "now")) == 2`,
		`sessions("12h", "-3d", "now") > 1`,
		`sum("amount", now - duration("48h"), "now") > 0`,
		`seen({}, "-1d", "now") && now.getHours() < 12`,
		`seen({}, "-1d", "now") && id == "e1"`,
	}, 60, 60, 5000, 60)
}
