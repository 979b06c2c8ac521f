package query_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
	"spoor/query"
	"spoor/query/aggregate"
	"spoor/schema"
)

const testBSSID = "14:e4:dd:20:19:00"

// postRandomEvents posts, in several batches, one device's events at random positions over ten days that include a DST transition.
func postRandomEvents(e *enginetest.Engine, id string, events int, seed uint64) {
	r, start := rand.New(rand.NewPCG(seed, 0)), enginetest.MustParseTime("2026-03-25T00:00:00Z")
	lines := make([]string, events)
	for i := range lines {
		lines[i] = fmt.Sprintf(`{"device":%q,"id":%d,"time":%d,"session":"s%d","app":"app%d","amount":%d.5,"tags":["a","a","t%d"],"cart":{"size":%d},`+
			`"wifi":[{"bssid":"14:e4:dd:20:19:0%d"}],"position":{"lat":%.6f,"lon":%.6f,"accuracy":10}}`,
			id, i, int(start)+r.IntN(10*86_400_000), i, r.IntN(20), r.IntN(100), r.IntN(3), r.IntN(9), r.IntN(4), 52+r.Float64(), -0.5+r.Float64())
	}
	for chunk := range slices.Chunk(lines, events/3+1) {
		e.MustSendRecords(chunk...)
	}
}

func assertEqualJSON(t *testing.T, description string, got, expected any) {
	t.Helper()
	a, _ := json.Marshal(got)
	if b, _ := json.Marshal(expected); string(a) != string(b) {
		t.Errorf("%s:\n     got %.600s\nexpected %.600s", description, a, b)
	}
}

// checkOverview compares an overview with the results of the profile, values and series queries.
func checkOverview(t *testing.T, e *enginetest.Engine, subject query.Subject) *query.Overview {
	t.Helper()
	o, err := e.Querier.GetOverview(t.Context(), subject, query.OverviewOptions{Limit: 5})
	profile, profileErr := e.Querier.GetProfile(t.Context(), subject, query.ProfileOptions{})
	testutil.RequireNoError(t, errors.Join(err, profileErr))
	assertEqualJSON(t, "totals", []any{o.Events, o.First, o.Last}, []any{profile.Events, profile.First, profile.Last})
	assertEqualJSON(t, "dimensions", slices.Sorted(maps.Keys(o.Dimensions)), slices.Sorted(maps.Keys(profile.Dimensions)))
	step, _ := query.ParseStep(o.Step)
	for name, facet := range o.Dimensions {
		if distinct := profile.Dimensions[name].Distinct; facet.ExceedsCardinality != (distinct > aggregate.MaxDetailedValues) || !facet.ExceedsCardinality && facet.Distinct != distinct {
			t.Errorf("%s: expected %d distinct values, got %d (cardinality exceeded: %v)", name, distinct, facet.Distinct, facet.ExceedsCardinality)
		}
		if values, _ := e.Querier.GetValues(t.Context(), subject, query.ValuesOptions{Dimension: name, Step: step, Limit: 5}); !facet.ExceedsCardinality {
			assertEqualJSON(t, name, facet.Values, values.Values)
		}
		if name == "amount" || name == "cart.size" || facet.Points != nil {
			series, _ := e.Querier.GetSeries(t.Context(), subject, query.SeriesOptions{Dimension: name, Step: step})
			assertEqualJSON(t, name+"'s series", facet.Points, series.Points)
		}
	}
	var active, located int64
	for _, period := range o.Activity {
		if active += period.Count; !slices.Contains(o.Boundaries, period.Time) {
			t.Errorf("%v is not a period boundary", period.Time)
		}
	}
	for _, cluster := range o.PositionClusters {
		if located += cluster.Count; cluster.Lat < 52 || cluster.Lat > 53 || cluster.Lon < -0.5 || cluster.Lon > 0.5 || cluster.Radius != 10 {
			t.Errorf("position cluster is out of bounds: %+v", cluster)
		}
	}
	if active != o.Events || subject.Type == "device" && located != o.Events || len(o.PositionClusters) > aggregate.MaxPositionClusters || len(o.Boundaries) > 205 {
		t.Errorf("of %d events, %d are in %d periods and %d in %d position clusters", o.Events, active, len(o.Boundaries), located, len(o.PositionClusters))
	}
	return o
}

func TestOverviewMatchesProfileValuesAndSeries(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{Timezone: "Europe/London"})
	postRandomEvents(e, "a", 3000, 1)
	postRandomEvents(e, "b", 500, 2)
	r, start := rand.New(rand.NewPCG(3, 0)), enginetest.MustParseTime("2026-03-24T00:00:00Z")
	for i := range 16 {
		w := schema.UnboundedWindow()
		if i%8 > 0 {
			w.From = start + schema.Time(r.IntN(10*86_400_000))
			w.To = w.From + 1 + schema.Time(r.Int64N(1<<(20+2*(i%8))))
		}
		checkOverview(t, e, query.Subject{Type: "device", ID: "a", Window: w})
		checkOverview(t, e, query.Subject{Type: "wifi", ID: testBSSID, Window: w})
		if i == 7 {
			e.Maintain()
		}
	}
	if _, err := e.Querier.GetOverview(t.Context(), query.Subject{Type: "device", ID: "c", Window: schema.UnboundedWindow()}, query.OverviewOptions{}); !errors.Is(err, query.ErrNotFound) {
		t.Errorf("unknown entity: got %v, expected ErrNotFound", err)
	}
}

func TestOverviewIsIndependentOfCoreCount(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{})
	postRandomEvents(e, "a", 42_000, 1)
	subject := query.Subject{Type: "device", ID: "a", Window: schema.UnboundedWindow()}
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	parallel := checkOverview(t, e, subject)
	runtime.GOMAXPROCS(1)
	sequential, _ := e.Querier.GetOverview(t.Context(), subject, query.OverviewOptions{Limit: 5})
	assertEqualJSON(t, "spots", parallel.PositionClusters, sequential.PositionClusters)
	if !parallel.Dimensions["session"].ExceedsCardinality {
		t.Error("42,000 sessions did not exceed the cardinality limit")
	}
}

func TestPartialOverviewIsExactFromFirstEvent(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{})
	postRandomEvents(e, "a", 8998, 1)
	// One block spans the truncation time, and contains the last event.
	e.MustSendRecords(`{"device":"a","time":"2026-03-01T00:00:00Z","position":{"lat":52.5,"lon":0.1,"accuracy":10}}`, `{"device":"a","time":"2026-04-20T00:00:00Z","position":{"lat":52.5,"lon":0.1,"accuracy":10}}`)
	subject := query.Subject{Type: "device", ID: "a", Window: schema.UnboundedWindow()}
	for range 2 {
		partial, err := e.Querier.GetOverview(t.Context(), subject, query.OverviewOptions{Limit: 5, LatestEvents: 1000})
		if err != nil || !partial.IsPartial || partial.Events < 1000 || partial.Events > 6000 {
			t.Fatalf("got %d events, partial: %t, %v", partial.Events, partial.IsPartial, err)
		}
		since := checkOverview(t, e, query.Subject{Type: "device", ID: "a", Window: schema.Window{From: partial.First, To: schema.MaxTime}})
		assertEqualJSON(t, "totals", []any{partial.Events, partial.Last, partial.PositionClusters}, []any{since.Events, since.Last, since.PositionClusters})
		if all, err := e.Querier.GetOverview(t.Context(), subject, query.OverviewOptions{LatestEvents: 4500}); err != nil || all.IsPartial || all.Events != 9000 {
			t.Errorf("LatestEvents at half the event count: got %d events, error %v", all.Events, err)
		}
		e.Maintain()
	}
}

func TestOverviewUsesMillisecondStep(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{Schema: "telemetry"})
	e.MustSendRecords(`{"station":"s","time":"2026-03-01T00:00:00.001Z","volts":1}`, `{"station":"s","time":"2026-03-01T00:00:00.003Z","volts":"2.50"}`)
	o, err := e.Querier.GetOverview(t.Context(), query.Subject{Type: "station", ID: "s", Window: schema.UnboundedWindow()}, query.OverviewOptions{})
	if points := o.Dimensions["volts"].Points; err != nil || o.Step != "1ms" || len(o.Boundaries) != 4 || len(points) != 2 || points[1].Mean != 2.5 {
		t.Errorf("got %+v, %v", o, err)
	}
}

func TestTrendMatchesNaiveCount(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{Clock: enginetest.NewClock("2026-09-01T00:00:00Z")})
	const days, devices = 20, 60
	r, first := rand.New(rand.NewPCG(1, 0)), time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	var lines []string
	var shopped [devices][days]bool
	for d := range devices {
		for day := range days + d%2*5 { // devices outside the segment are active for longer
			app := []string{"shop", "news", "maps"}[r.IntN(3)]
			lines = append(lines, fmt.Sprintf(`{"device":"d%d","time":%d,"os":"os%d","app":%q}`, d, first.AddDate(0, 0, day).Unix(), d%2, app))
			if d%2 == 0 {
				shopped[d][day] = app == "shop"
			}
		}
	}
	e.MustSendRecords(lines...)
	e.Erase("d0")
	expected := make([]query.TrendDay, days)
	for day := range expected {
		expected[day] = query.TrendDay{Day: first.AddDate(0, 0, day).Format(time.DateOnly), Returned: make([]uint64, days-1-day)}
	}
	for _, activeDays := range shopped[1:] {
		firstDay := slices.Index(activeDays[:], true)
		for day, active := range activeDays {
			if !active {
				continue
			}
			if expected[day].Active++; day == firstDay {
				expected[day].New++
			} else {
				expected[firstDay].Returned[day-firstDay-1]++
			}
		}
	}
	got, err := e.Querier.GetTrend(t.Context(), query.TrendRequest{Where: `seen("os", "os0")`, From: "2026-03-01", To: "2026-03-21", Dimension: "app", Value: "shop"})
	testutil.RequireNoError(t, err)
	assertEqualJSON(t, "days", got.Days, expected)
	defaultTrend, err := e.Querier.GetTrend(t.Context(), query.TrendRequest{Where: "true"})
	if err != nil || len(defaultTrend.Days) != 60 || defaultTrend.Days[29].Day != "2026-03-25" || defaultTrend.Days[29].Active != devices/2 {
		t.Errorf("default window: got %+v, error %v", defaultTrend, err)
	}
	if emptyTrend, err := e.Querier.GetTrend(t.Context(), query.TrendRequest{Where: "false"}); err != nil || len(emptyTrend.Days) != 30 || emptyTrend.Days[29].Day != "2026-09-01" {
		t.Errorf("empty segment: got %+v, error %v", emptyTrend, err)
	}
	if _, err := e.Querier.GetTrend(t.Context(), query.TrendRequest{Where: "true", From: "2020-01-01"}); !errors.Is(err, query.ErrLimitExceeded) {
		t.Errorf("six-year window: got %v, expected ErrLimitExceeded", err)
	}
}

func TestSearchExamplesAndTopValuesFindEntities(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{})
	if emptyExamples, err := e.Querier.ListExamples(t.Context()); err != nil || len(emptyExamples) > 0 {
		t.Errorf("empty store: got examples %v, error %v", emptyExamples, err)
	}
	e.MustSendRecords(`{"device":"aa:bb:cc:00:11:22","time":"2026-03-01T00:00:00Z","app":"Shop","wifi":[{"bssid":"14:e4:dd:20:19:cc"}],`+
		`"cell":[{"radio":"lte","mcc":460,"mnc":0,"area":4097,"cell":20003973}],"position":{"lat":57.64911,"lon":10.40744}}`,
		`{"device":"b","time":"2026-03-01T00:00:00Z","app":["Shop","workshop","news"]}`)
	for text, expected := range map[string]string{
		` "b",`: "{device b}", "AABB.CC00.1122": "{device aa:bb:cc:00:11:22}", "14-E4-DD-20-19-CC": "{wifi 14:e4:dd:20:19:cc}",
		"lte-460-0-4097-20003973": "{cell lte-460-0-4097-20003973}", "U4PRUYDQQVJ": "{place u4pruyd}", "57.64911, 10.40744": "{place u4pruyd}",
		"u4pruyc": "", "null": "", " ": "",
	} {
		if got, err := e.Querier.Search(t.Context(), text); err != nil || fmt.Sprint(got) != "["+expected+"]" {
			t.Errorf("%q found %v, %v", text, got, err)
		}
	}
	examples, err := e.Querier.ListExamples(t.Context())
	var entityTypes []string
	for _, example := range examples {
		entityTypes = append(entityTypes, example.Type)
	}
	if slices.Sort(entityTypes); err != nil || strings.Join(entityTypes, " ") != "cell device device place wifi" {
		t.Errorf("the examples are %v, %v", examples, err)
	}
	if got, err := e.Querier.ListTopValues(t.Context(), "app", "SHOP", 1); err != nil || fmt.Sprint(got) != "&{[{Shop 2}] true}" {
		t.Errorf("the top value is %v, %v", got, err)
	}
}

func BenchmarkOverview(b *testing.B) {
	e := enginetest.New(b, enginetest.Options{})
	postRandomEvents(e, "a", 200_000, 1)
	e.Maintain()
	for b.Loop() {
		if _, err := e.Querier.GetOverview(b.Context(), query.Subject{Type: "device", ID: "a", Window: schema.UnboundedWindow()}, query.OverviewOptions{}); err != nil {
			b.Fatal(err)
		}
	}
}
