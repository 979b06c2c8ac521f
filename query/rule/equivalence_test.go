package rule_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
	"spoor/query"
	"spoor/query/expr"
	"spoor/query/rule"
)

// generator produces random events and conditions over one small set of values, each in several representations.
type generator struct{ *rand.Rand }

func (g generator) pickOne(choices ...string) string { return choices[g.IntN(len(choices))] }

func (g generator) generateValue(dimension string) string {
	switch dimension {
	case "app":
		return g.pickOne(`"shop"`, `"chat"`, `12`, `"12"`, `1.5`, `true`)
	case "event":
		return g.pickOne(`"tap"`, `"buy"`)
	case "venue":
		return g.pickOne(`"hall"`, `7`, `"7"`, `"AA:BB:CC:00:11:22"`, `"aa:bb:cc:00:11:22"`, `"undefined"`)
	case "district":
		return g.pickOne(`"wx4fb"`, `"WX4G0"`, `"nowhere"`)
	}
	return g.pickOne(`"14:e4:dd:20:19:01"`, `"14:E4:DD:20:19:02"`, `"14:e4:dd:20:19:03"`)
}

func (g generator) generateEvent(id int) string {
	// Many events are at midnight or 1 ms before it, on either side of a DST transition.
	zone, _ := time.LoadLocation("Europe/Berlin")
	at := time.Date(2026, 3, 26+g.IntN(7), 0, 0, 0, 0, zone).Add([]time.Duration{0, -time.Millisecond, time.Duration(g.IntN(86400)) * time.Second}[g.IntN(3)])
	app := g.generateValue("app")
	if g.IntN(4) == 0 {
		app = "[" + app + "," + g.generateValue("app") + "]"
	}
	return fmt.Sprintf(`{"id":%d,"user":"u%d","time":%d,"app":%s,"event":%s,"venue":%s,"wifi":[{"bssid":%s,"connected":%t}],"position":{"lat":%.4f,"lon":116.4,"accuracy":%s}}`,
		id, g.IntN(40), at.UnixMilli(), app, g.generateValue("event"), g.generateValue("venue"), g.generateValue("wifi"), g.IntN(2) == 0, 39.89+g.Float64()/50, g.pickOne("10", "200", "900"))
}

func (g generator) generateWindow() string {
	from := time.Date(2026, 3, 25+g.IntN(8), 0, 0, 0, 0, time.UTC)
	start, end := fmt.Sprintf(", %q", from.Format(time.DateOnly)), fmt.Sprintf(", %q", from.AddDate(0, 0, 1+g.IntN(4)).Format(time.DateOnly))
	return g.pickOne(`, "-150h", "-90h"`, start+end+`, "22:00-06:30"`, "", start, start+`, "now"`, start+end, start+end)
}

func (g generator) generateFilter() string {
	values := func(dimension string) string {
		return g.pickOne(g.generateValue(dimension), "["+g.generateValue(dimension)+", "+g.generateValue(dimension)+"]")
	}
	dimension := g.pickOne("app", "event", "venue", "wifi", "wifi_connected", "district", "")
	if dimension == "" {
		return fmt.Sprintf(`{"event": %s, "app": %s}`, values("event"), values("app"))
	}
	return fmt.Sprintf("%q, %s", dimension, values(dimension))
}

func (g generator) generateCondition(depth int) string {
	switch n := g.IntN(9); {
	case depth > 0 && n < 4:
		return "(" + g.generateCondition(depth-1) + g.pickOne(" && ", " || ") + g.generateCondition(depth-1) + ")"
	case depth > 0 && n == 4:
		return "!(" + g.generateCondition(depth-1) + ")"
	}
	return g.pickOne(
		"seen("+g.generateFilter()+g.generateWindow()+")", "seen("+g.generateFilter()+g.generateWindow()+")", `label("vip")`,
		g.pickOne(`id < "u3"`, `count("app", latest("app")) > 2`, `others("venue", "", "", "01:00-02:00") > 0`, `label("vip") == seen("app", 12)`, `top("event") != "tap"`),
		g.pickOne("days(", "count(")+g.generateFilter()+g.generateWindow()+") "+g.pickOne("< 2", "<= 1", "== 1", "!= 0", ">= 2", "> 0.5"),
		fmt.Sprintf("near(%.4f, 116.4, %d%s)", 39.89+g.Float64()/50, 50+g.IntN(500), g.generateWindow()))
}

func TestRuleMatchesEquivalentSegment(t *testing.T) {
	for seed := range uint64(2) {
		d := generator{rand.New(rand.NewPCG(seed, 0))}
		e := enginetest.New(t, enginetest.Options{Clock: enginetest.NewClock("2026-04-05T00:00:00Z"),
			Schema: "entity: user\ntimezone: Europe/Berlin\nindexed: [app, event, app+event, district]\nentities: [venue, wifi, wifi_connected, place]\n"})
		for batch := range 4 {
			var lines []string
			for n := range 50 {
				lines = append(lines, d.generateEvent(50*batch+n))
			}
			if e.MustSendRecords(lines...); batch == 1 {
				e.Maintain()
			}
		}
		e.Erase("u0")
		if _, err := e.Querier.SaveSegment(t.Context(), "vip", `days("event", "buy") > 2`); err != nil {
			t.Fatal(err)
		}
		var ids []string
		for n := range 40 {
			ids = append(ids, fmt.Sprint("u", n))
		}
		selectiveCount := 0
		for range 150 {
			where := d.generateCondition(2)
			segment, err := e.Querier.QuerySegment(t.Context(), query.SegmentRequest{Where: where, Members: 100})
			if err != nil {
				t.Fatalf("%s: %v", where, err)
			}
			if got := listMatchingIDs(t, e, where, ids); !slices.Equal(got, segment.Members) {
				t.Fatalf("seed %d: %s\nas a rule:    %v\nas a segment: %v", seed, where, got, segment.Members)
			}
			if segment.Count > 0 && segment.Count < 35 {
				selectiveCount++
			}
		}
		if selectiveCount < 75 {
			t.Errorf("seed %d: %d conditions were selective, expected at least 75", seed, selectiveCount)
		}
	}
}

func listMatchingIDs(t *testing.T, e *enginetest.Engine, source string, ids []string) (members []string) {
	draft, err := e.Rules.CompileDraft(t.Context(), expr.Definition{Expr: source})
	if err != nil {
		t.Fatalf("%s: %v", source, err)
	}
	results, err := e.Rules.EvaluateBatch(t.Context(), draft, ids, rule.EvalOptions{})
	testutil.RequireNoError(t, err)
	for i, r := range results {
		if r != nil && r.Error != "" {
			t.Fatalf("%s: %s", source, r.Error)
		} else if r != nil && string(r.Result) == "true" {
			members = append(members, ids[i])
		}
	}
	slices.SortFunc(members, strings.Compare)
	return members
}
