package expr_test

import (
	"fmt"
	"strings"
	"testing"

	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
	"spoor/query"
	"spoor/query/expr"
	"spoor/query/rule"
)

func newCommuterEngine(t *testing.T) *enginetest.Engine {
	e := enginetest.New(t, enginetest.Options{Timezone: "Europe/Berlin", Clock: enginetest.NewClock("2026-04-10T00:00:00Z")})
	var lines []string
	add := func(device, localTime, event string, lat float64) {
		lines = append(lines, fmt.Sprintf(`{"device":%q,"time":"2026-03-%s:00","event":%q,"position":{"lat":%.5f,"lon":116.4,"accuracy":10}}`, device, localTime, event, lat))
	}
	const home, nextPlace, office = 39.9, 39.8994, 39.95
	add("a", "28T21:00", "tap", home) // daylight saving shortens this night by an hour
	add("a", "28T22:00", "tap", nextPlace)
	add("a", "29T07:00", "tap", home)
	add("a", "29T08:00", "tap", home)
	add("a", "29T10:00", "tap", office)
	add("a", "29T11:00", "purchase", office)
	add("a", "29T16:00", "tap", office)
	// Three nights at home, on both sides of a boundary between places, and two nights elsewhere with more events.
	for date, lat := range map[int]float64{1: home, 3: nextPlace, 5: home + 0.0001} {
		add("b", fmt.Sprintf("%02dT23:00", date), "tap", lat)
	}
	for _, localTime := range []string{"10T22:30", "10T23:00", "11T01:00", "11T05:00", "15T23:00", "16T01:00"} {
		add("b", localTime, "tap", office)
	}
	for date := 20; date < 25; date++ { // in transit
		add("b", fmt.Sprintf("%dT23:00", date), "tap", 40.1)
		add("b", fmt.Sprintf("%dT23:01", date), "tap", 40.11+float64(date-20)/500)
	}
	e.MustSendRecords(lines...)
	return e
}

func TestStayCallsInRules(t *testing.T) {
	e := newCommuterEngine(t)
	for _, c := range []struct{ id, at, expr, expected string }{
		{"a", "", `dwell() / 3600.0`, "16"},
		{"a", "", `dwell("place", "wx4fbxx") / 3600.0`, "10"},
		{"a", "", `values("place").map(p, dwell({"place": p}) / 3600.0)`, "[10,6,0]"},
		{"a", "", `dwell({"event": "purchase"}) / 3600.0`, "6"},
		{"a", "", `dwell({"event": "purchase", "place": "wx4fbxx"})`, "0"},
		{"a", "", `dwell({"place": "wx4fbxx"}, "2026-03-29T03:00:00", "2026-03-29T05:00:00") / 3600.0`, "2"},
		{"a", "", `dwell({}, "", "", "22:00-06:00") / 3600.0`, "7"},
		{"a", "", `dwell({}, "", "", "07:30-10:30") / 3600.0`, "1"},
		{"a", "2026-03-29T12:00:00", `dwell({}, "-3h", "now") / 3600.0`, "1"},
		{"a", "", `top_place("", "", "01:00-04:00")`, `"wx4fbxx"`},
		{"a", "", `top_place("", "", "17:00-20:00")`, "null"},
		{"b", "", `[top("place", "", "", "22:00-06:00") == "wx4fbxx", top_place("", "", "22:00-06:00")]`, `[false,"wx4fbxx"]`},
	} {
		draft, err := e.Rules.CompileDraft(t.Context(), expr.Definition{Expr: c.expr})
		testutil.RequireNoError(t, err)
		r, err := e.Rules.Evaluate(t.Context(), draft, c.id, rule.EvalOptions{At: c.at})
		testutil.RequireNoError(t, err)
		if string(r.Result) != c.expected {
			t.Errorf("%s for %s: got %s, expected %s", c.expr, c.id, r.Result, c.expected)
		}
	}
}

func TestDwellInSegmentUsesEventsOutsideWindow(t *testing.T) {
	e := newCommuterEngine(t)
	e.MustSendRecords(`{"device":"c","time":"2026-03-27T19:00:00","position":{"lat":39.9,"lon":116.4}}`, `{"device":"c","time":"2026-03-28T07:00:00","position":{"lat":39.9,"lon":116.4}}`)
	for range 2 {
		for where, expected := range map[string]string{
			`dwell({"place": "wx4fbxx"}, "2026-03-28T01:00:00", "2026-03-28T05:00:00") == 14400.0`: "[c]",
			`dwell({"event": "purchase"}) > 3600`:                                                  "[a]",
			`dwell({"place": "wx4fbxx"}) < 60`:                                                     "[b]",
		} {
			segment, err := e.Querier.QuerySegment(t.Context(), query.SegmentRequest{Where: where, Members: 10})
			testutil.RequireNoError(t, err)
			if actual := fmt.Sprint(segment.Members); actual != expected {
				t.Errorf("%s: got %s, expected %s", where, actual, expected)
			}
		}
		e.Maintain()
	}
}

func TestDwellInGeofence(t *testing.T) {
	e := newCommuterEngine(t)
	// The second of three fixes of c strays into the office, and only the first of d strays out of it.
	for device, latitudes := range map[string][]float64{"c": {39.9494, 39.9499, 39.9494}, "d": {39.9496, 39.95, 39.95}} {
		for hour, lat := range latitudes {
			e.MustSendRecords(fmt.Sprintf(`{"device":%q,"time":"2026-03-20T1%d:00:00","position":{"lat":%v,"lon":116.4,"accuracy":10}}`, device, hour, lat))
		}
	}
	definitions, err := query.ParseGeofences(strings.NewReader(`{"type":"Feature","properties":{"name":"office"},
		"geometry":{"type":"Polygon","coordinates":[[[116.39,39.9498],[116.41,39.9498],[116.41,39.96],[116.39,39.96]]]}}`), "")
	testutil.RequireNoError(t, err)
	_, err = e.Querier.SaveGeofences(t.Context(), definitions)
	testutil.RequireNoError(t, err)
	draft, err := e.Rules.CompileDraft(t.Context(), expr.Definition{Expr: `dwell({"position.geofence": "office"}) / 3600.0`})
	testutil.RequireNoError(t, err)
	for range 2 {
		for id, expected := range map[string]string{"a": "6", "b": "8.5", "c": "0", "d": "2"} {
			r, err := e.Rules.Evaluate(t.Context(), draft, id, rule.EvalOptions{})
			testutil.RequireNoError(t, err)
			if string(r.Result) != expected {
				t.Errorf("%s: got %s hours, expected %s", id, r.Result, expected)
			}
		}
		for where, expected := range map[string]string{
			`dwell({"position.geofence": "office"}) < 60`:                                                  "[c]",
			`dwell({"position.geofence": "office", "event": "purchase"}) == 21600.0`:                       "[a]",
			`dwell({"position.geofence": "office"}, "2026-03-29T12:00:00", "2026-03-29T13:00:00") >= 3600`: "[a]",
		} {
			segment, err := e.Querier.QuerySegment(t.Context(), query.SegmentRequest{Where: where, Members: 10})
			testutil.RequireNoError(t, err)
			if actual := fmt.Sprint(segment.Members); actual != expected {
				t.Errorf("%s: got %s, expected %s", where, actual, expected)
			}
		}
		e.Maintain()
	}
}
