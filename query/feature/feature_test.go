package feature_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
	"spoor/query/expr"
	"spoor/query/feature"
	"spoor/schema"
)

const hour = schema.Time(3_600_000)

type event struct {
	Device string      `json:"device"`
	Time   schema.Time `json:"time"`
	ID     int         `json:"id"`
	App    string      `json:"app"`
	Amount int         `json:"amount,omitempty"`
	Venue  string      `json:"venue"`
	// Shift depends only on Time, so that its latest value does not depend on the order within a millisecond.
	Shift string `json:"shift"`
}

func filterEvents(events []event, keep func(event) bool) []event {
	return slices.DeleteFunc(slices.Clone(events), func(e event) bool { return !keep(e) })
}

func countDistinct[K comparable](events []event, getKey func(event) K) int {
	keys := map[K]bool{}
	for _, e := range events {
		keys[getKey(e)] = true
	}
	return len(keys)
}

// computeExpected maps each expression to its result for a device as of now, from the events that the row may see, which are sorted.
func computeExpected(visible []event, device string, now schema.Time) map[string]any {
	own := filterEvents(visible, func(e event) bool { return e.Device == device })
	since := func(hours schema.Time) []event {
		return filterEvents(own, func(e event) bool { return e.Time >= now-hours*hour })
	}
	var sum int
	var maxAmount, latestShift, lastPurchase any
	var amounts []int
	for _, e := range filterEvents(since(48), func(e event) bool { return e.Amount != 0 }) {
		sum, amounts = sum+e.Amount, append(amounts, e.Amount)
	}
	if len(amounts) > 0 {
		maxAmount = slices.Max(amounts)
	}
	for _, e := range own {
		if latestShift = e.Shift; e.Amount == 7 {
			lastPurchase = e.Time
		}
	}
	getApp := func(e event) string { return e.App }
	inVenue := filterEvents(visible, func(e event) bool { return e.Venue == "v1" && e.Time >= now-hour })
	return map[string]any{
		`count()`:                          len(own),
		`count({}, "-1d", "-2h")`:          len(since(24)) - len(since(2)),
		`count({}, "-3h", "2030-01-01")`:   len(since(3)),
		`count({}, now - duration("5h"))`:  len(since(5)),
		`count({}, "-1h", now) * 2 + 1`:    len(since(1))*2 + 1,
		`sum("amount", "-2d", "now")`:      sum,
		`max("amount", "-2d", "now")`:      maxAmount,
		`distinct("app", "-6h", "now")`:    countDistinct(since(6), getApp),
		`size(values("app", "-1d"))`:       countDistinct(since(24), getApp),
		`days({}, "-3d", "now")`:           countDistinct(since(72), func(e event) schema.Time { return e.Time / (24 * hour) }),
		`latest("shift")`:                  latestShift,
		`last_seen("amount", 7)`:           lastPurchase,
		`count("shift", latest("shift"))`:  len(filterEvents(own, func(e event) bool { return e.Shift == latestShift })),
		`visitors("venue", "v1", "-1h")`:   countDistinct(inVenue, func(e event) string { return e.Device }),
		`[id, seen("app", "a1", "-1h")]`:   []any{device, slices.ContainsFunc(since(1), func(e event) bool { return e.App == "a1" })},
		`recent`:                           len(since(12)),
		`count({}, "", "", "06:00-07:00")`: len(filterEvents(own, func(e event) bool { return e.Time/hour%24 == 6 })),
	}
}

func TestFeaturesEqualBruteForceModel(t *testing.T) {
	for seed := range uint64(3) {
		random := rand.New(rand.NewPCG(seed, 19))
		e := enginetest.New(t, enginetest.Options{Schema: "entity: device\nindexed: [app]\nentities: [venue]", Clock: enginetest.NewClock("2026-03-20T00:00:00Z")})
		_, err := e.Rules.Publish(t.Context(), "recent", expr.Definition{Expr: `count({}, params.from, "now")`, Params: map[string]expr.Param{"from": {Type: "string"}}})
		testutil.RequireNoError(t, err)
		// Times are multiples of 5 minutes, so that many events are at a row's time and at its windows' edges.
		start := enginetest.MustParseTime("2026-03-01T00:00:00Z")
		pickTime := func() schema.Time { return start + schema.Time(random.IntN(12*24*6))*hour/12 }
		events, lines := make([]event, 1500), []string{}
		if seed == 0 {
			events = make([]event, 11_000) // d0 has more than one read ahead
		}
		for i := range events {
			events[i] = event{fmt.Sprint("d", random.IntN(9)), pickTime(), i, fmt.Sprint("a", random.IntN(25)), random.IntN(2) * random.IntN(90), fmt.Sprint("v", random.IntN(3)), ""}
			if events[i].Shift = fmt.Sprint("s", int(events[i].Time/hour%5)); i > 1000 {
				events[i].Device = "d0"
			}
			line, _ := json.Marshal(events[i])
			lines = append(lines, string(line))
		}
		e.MustSendRecords(lines[:len(lines)*3/4]...)
		e.Maintain()
		e.MustSendRecords(lines[len(lines)*2/3:]...)
		if seed != 1 {
			e.Maintain()
		}
		slices.SortFunc(events, func(a, b event) int { return int(a.Time - b.Time) })

		var spec feature.Spec
		window := schema.UnboundedWindow()
		if seed == 2 {
			window = schema.Window{From: start + 20*hour, To: start + 100*hour}
			spec.From, spec.To = window.From.String(), window.To.String()
		}
		for text := range computeExpected(nil, "", 0) {
			spec.Features = append(spec.Features, feature.Feature{Name: text, Expr: text})
			if text == "recent" {
				spec.Features[len(spec.Features)-1].Args = expr.Arguments{"from": json.RawMessage(`"-12h"`)}
			}
		}
		set, err := e.CompileFeatures(t.Context(), spec)
		testutil.RequireNoError(t, err)
		rows := make([]feature.Row, 120)
		for i := range rows {
			rows[i] = feature.Row{Entity: fmt.Sprint("d", random.IntN(10)*random.IntN(2)), Time: pickTime() + schema.Time(random.IntN(4)/3)} // d9 is unknown
		}
		results, err := set.Compute(t.Context(), rows)
		testutil.RequireNoError(t, err)
		for i, row := range rows {
			testutil.RequireNoError(t, row.Err)
			expected := computeExpected(filterEvents(events, func(e event) bool { return e.Time < row.Time && window.Contains(e.Time) }), row.Entity, row.Time)
			for j, name := range set.Names {
				if text, _ := json.Marshal(expected[name]); string(text) != string(results[i*len(set.Names)+j].AppendJSON(nil)) {
					t.Fatalf("seed %d, %s at %s: %s is %s, expected %s", seed, row.Entity, row.Time, name, results[i*len(set.Names)+j].AppendJSON(nil), text)
				}
			}
		}
	}
}

func TestCompileResolvesRulesAndRejectsLeaks(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{})
	e.MustSendRecords(`{"device":"a","time":"2026-03-01T00:00:00Z","os":"ios"}`, `{"device":"b","time":"2026-03-01T00:00:00Z"}`)
	for _, definition := range []expr.Definition{{Expr: "count() + 10"}, {Expr: "count() + 20"}, {Expr: "count()", Entity: "wifi"}, {Expr: "count() + 30"}} {
		_, err := e.Rules.Publish(t.Context(), "score", definition)
		testutil.RequireNoError(t, err)
	}
	for _, test := range []struct {
		text, expected string
		spec           feature.Spec
	}{
		{text: "score", expected: "31 31 map[f:score@4]"},
		{text: "score@1", expected: "11 11 map[f:score@1]"},
		{text: "1", expected: "1 1 map[]"},
		{text: "count()", expected: "1 null", spec: feature.Spec{Where: `seen("os", "ios")`}},
		{text: `sum("amuont")`, expected: `dimension "amuont" is not in the schema`},
		{text: "score@3", expected: "the rule's entity is wifi"},
		{text: "scor", expected: "feature f: "},
		{text: `label("vip")`, expected: "can leak"},
		{text: `true || label("vip")`, expected: "true true", spec: feature.Spec{AllowCurrentState: true}},
		{text: `1 / (count("os", "ios") - 1)`, expected: "null -1 map[] [] feature f: the rule failed: division by zero"},
	} {
		test.spec.Features = []feature.Feature{{Name: "f", Expr: test.text}}
		set, err := e.CompileFeatures(t.Context(), test.spec)
		actual := fmt.Sprint(err)
		if now := enginetest.MustParseTime("2026-03-02T00:00:00Z"); err == nil {
			rows := []feature.Row{{Entity: "a", Time: now}, {Entity: "b", Time: now}}
			results, err := set.Compute(t.Context(), rows)
			testutil.RequireNoError(t, err)
			actual = fmt.Sprintf("%s %s %v %v %v", results[0].AppendJSON(nil), results[1].AppendJSON(nil), set.RuleVersions, set.ListWarnings(t.Context(), now), rows[0].Err)
		}
		if !strings.Contains(actual, test.expected) {
			t.Errorf("%s: got %s, expected %s", test.text, actual, test.expected)
		}
	}
}

func TestBudgetFailsOnlyItsRowAndRetentionWarns(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{Schema: "entity: device\nretention: 10d", Clock: enginetest.NewClock("2026-03-05T00:00:00Z")})
	e.MustSendRecords(`{"device":"a","time":"2026-03-01"}`, `{"device":"a","time":"2026-03-02"}`, `{"device":"b","time":"2026-03-01"}`)
	e.Rules.Budget.MaxEvents = 1
	set, err := e.CompileFeatures(t.Context(), feature.Spec{Features: []feature.Feature{{Name: "week", Expr: `count({}, "-7d")`}, {Name: "month", Expr: `count({}, "-30d")`}}})
	testutil.RequireNoError(t, err)
	now := e.Journal.Now()
	rows := []feature.Row{{Entity: "a", Time: now}, {Entity: "b", Time: now}}
	results, err := set.Compute(t.Context(), rows)
	if err != nil || !strings.Contains(fmt.Sprint(rows[0].Err), "more than") || results[0].Kind != expr.NullResult || rows[1].Err != nil || results[2].Bits != 1 {
		t.Errorf("got %v and %v, error %v", rows, results, err)
	}
	if warnings := set.ListWarnings(t.Context(), now); len(warnings) != 1 || !strings.HasPrefix(warnings[0], "feature month") {
		t.Errorf("got the warnings %q, expected one for month", warnings)
	}
}
