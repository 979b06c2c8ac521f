package query_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
	"spoor/query"
	"spoor/query/expr"
	"spoor/query/rule"
	"spoor/schema"
)

// reading is an event of the brute-force model. Its id is its index in longHistory.readings.
type reading struct {
	time     schema.Time
	revision int
	level    int
	status   string
	tags     []string
	user     string // empty in most events
	place    int    // 0 for no position
}

func newReading(r *rand.Rand, t schema.Time) reading {
	event := reading{time: t, level: r.IntN(20) - 5, status: "ok", tags: []string{"x", "y", "z"}[r.IntN(3):]}
	if r.IntN(4000) == 0 {
		event.status, event.user = "high", []string{"ann", "bob"}[r.IntN(2)]
	}
	if r.IntN(50) == 0 {
		event.place = 1 + r.IntN(3)
	}
	return event
}

func (r *reading) appendJSON(dst []byte, id int) []byte {
	dst = fmt.Appendf(dst, `{"station":"s","id":%d,"time":%d,"level":%d,"status":%q,"tags":["z","%s"]`, id, r.time, r.level, r.status, strings.Join(r.tags, `","`))
	if r.revision > 0 {
		dst = fmt.Appendf(dst, `,"revision":%d`, r.revision)
	}
	if r.user != "" {
		dst = fmt.Appendf(dst, `,"user":%q`, r.user)
	}
	if r.place > 0 {
		dst = fmt.Appendf(dst, `,"position":{"lat":5%d.5,"lon":1.%d,"accuracy":10}`, r.place, 500000+id%7)
	}
	return append(dst, "}\n"...)
}

func (r *reading) appendValues(dst []schema.Value, dimension string) []schema.Value {
	switch dimension {
	case "level":
		return append(dst, schema.Integer(int64(r.level)))
	case "status":
		return append(dst, schema.Text(r.status))
	case "tags":
		for _, tag := range r.tags {
			dst = append(dst, schema.Text(tag))
		}
	case "user":
		if r.user != "" {
			return append(dst, schema.Text(r.user))
		}
	}
	return dst
}

// selectReadings returns the visible readings in w, in time order. No two have the same time.
func (h *longHistory) selectReadings(w schema.Window) (selected []*reading) {
	w.From = max(w.From, h.erasedBefore, h.Schema().RetentionCutoff(h.Journal.Now()))
	for i := range h.readings {
		if w.Contains(h.readings[i].time) {
			selected = append(selected, &h.readings[i])
		}
	}
	slices.SortFunc(selected, func(a, b *reading) int { return cmp.Compare(a.time, b.time) })
	return selected
}

// countValues returns the counts in the order of a profile, and the latest values. floorTime, if not nil, adds buckets.
func countValues(readings []*reading, dimension string, floorTime func(schema.Time) schema.Time) (counts []*query.ValueCount, latest []schema.Value) {
	byValue := map[schema.Value]*query.ValueCount{}
	var values []schema.Value
	for _, r := range readings {
		if values = r.appendValues(values[:0], dimension); len(values) > 0 {
			latest = append(latest[:0], values...)
		}
		for _, v := range values {
			c := byValue[v]
			if c == nil {
				c = &query.ValueCount{Value: v, First: r.time}
				byValue[v] = c
			}
			if c.Count, c.Last = c.Count+1, r.time; floorTime == nil {
				continue
			}
			if period := floorTime(r.time); len(c.Buckets) == 0 || c.Buckets[len(c.Buckets)-1].Time != period {
				c.Buckets = append(c.Buckets, query.BucketCount{Time: period})
			}
			c.Buckets[len(c.Buckets)-1].Count++
		}
	}
	return slices.SortedFunc(maps.Values(byValue), func(a, b *query.ValueCount) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), a.Value.Compare(b.Value))
	}), latest
}

func computeLevelPoints(readings []*reading, floorTime func(schema.Time) schema.Time) (points []query.Point) {
	for _, r := range readings {
		level := schema.Integer(int64(r.level))
		if period := floorTime(r.time); len(points) == 0 || points[len(points)-1].Time != period {
			points = append(points, query.Point{Time: period, Min: level, Max: level})
		}
		p := &points[len(points)-1]
		p.Count, p.Sum, p.Min.Int, p.Max.Int = p.Count+1, p.Sum+float64(r.level), min(p.Min.Int, level.Int), max(p.Max.Int, level.Int)
		p.Mean = p.Sum / float64(p.Count)
	}
	return points
}

// checkWindow compares each query that uses summaries with the model.
func (h *longHistory) checkWindow(t *testing.T, w schema.Window, stepName string) {
	t.Helper()
	readings, subject := h.selectReadings(w), query.Subject{Type: "station", ID: "s", Window: w}
	if len(readings) == 0 {
		return
	}
	name := fmt.Sprintf("%v by %s: ", w, stepName)
	profile, err := h.Querier.GetProfile(t.Context(), subject, query.ProfileOptions{Limit: 100})
	testutil.RequireNoError(t, err)
	assertEqualJSON(t, name+"totals", []any{profile.Events, profile.First, profile.Last}, []any{len(readings), readings[0].time, readings[len(readings)-1].time})
	expected := map[string]query.Dimension{}
	for _, dimension := range []string{"level", "status", "tags", "user"} {
		counts, latest := countValues(readings, dimension, nil)
		expected[dimension] = query.Dimension{Distinct: len(counts), Latest: latest, Values: counts}
		assertEqualJSON(t, name+dimension, profile.Dimensions[dimension], expected[dimension])
	}

	step, err := query.ParseStep(stepName)
	testutil.RequireNoError(t, err)
	var periodTime, period schema.Time
	floorTime := func(at schema.Time) schema.Time { // every step is whole minutes
		if at/minute != periodTime/minute {
			periodTime, period = at, step.FloorTime(h.Schema(), at)
		}
		return period
	}
	values, err := h.Querier.GetValues(t.Context(), subject, query.ValuesOptions{Dimension: "tags", Value: new("z"), Step: step})
	testutil.RequireNoError(t, err)
	counts, _ := countValues(readings, "tags", floorTime)
	assertEqualJSON(t, name+"values", values.Values, slices.DeleteFunc(counts, func(c *query.ValueCount) bool { return c.Value.Text != "z" }))

	points := computeLevelPoints(readings, floorTime)
	series, err := h.Querier.GetSeries(t.Context(), subject, query.SeriesOptions{Dimension: "level", Step: step, Limit: 30})
	testutil.RequireNoError(t, err)
	assertEqualJSON(t, name+"series", []any{series.Points, series.Next != ""}, []any{points[:min(30, len(points))], len(points) > 30})
	h.checkCalls(t, w, readings, expected)
}

func (h *longHistory) checkCalls(t *testing.T, w schema.Window, readings []*reading, dimensions map[string]query.Dimension) {
	t.Helper()
	selectIf := func(keep func(*reading) bool) []*reading {
		return slices.DeleteFunc(slices.Clone(readings), func(r *reading) bool { return !keep(r) })
	}
	countDays := func(readings []*reading) int {
		return len(slices.CompactFunc(slices.Clone(readings), func(a, b *reading) bool { return h.Schema().ToDay(a.time) == h.Schema().ToDay(b.time) }))
	}
	total := computeLevelPoints(readings, func(schema.Time) schema.Time { return 0 })[0]
	high := selectIf(func(r *reading) bool { return r.status == "high" })
	var latestUser, firstHigh any
	if len(high) > 0 {
		latestUser, firstHigh = high[len(high)-1].user, high[0].time
	}
	// Each group shares a scan, in which a call that needs events would hide a wrong use of summaries by another.
	for _, group := range []map[string]any{
		{`sum("level"`: total.Sum, `min("level"`: total.Min, `max("level"`: total.Max, `mean("level"`: total.Mean, `count({}`: len(readings), `days({}`: countDays(readings)},
		{`distinct("level"`: dimensions["level"].Distinct, `top("level"`: dimensions["level"].Values[0].Value, `distinct("user"`: dimensions["user"].Distinct,
			`latest("user"`: latestUser, `seen("status", "high"`: len(high) > 0, `first_seen("status", "high"`: firstHigh,
			`count({"level": {"gt": 9}}`: len(selectIf(func(r *reading) bool { return r.level > 9 }))},
		{`days("status", "high"`: countDays(high), `count({"status": "high", "level": {"gt": 3}}`: len(selectIf(func(r *reading) bool { return r.status == "high" && r.level > 3 }))},
		{`count("tags", ["x", "y"]`: len(selectIf(func(r *reading) bool { return len(r.tags) > 1 }))},
	} {
		var calls []string
		var expected []any
		for _, call := range slices.Sorted(maps.Keys(group)) {
			calls, expected = append(calls, fmt.Sprintf("%s, %q, %q)", call, w.From, min(w.To, h.Journal.Now()))), append(expected, group[call])
		}
		source := "[" + strings.Join(calls, ", ") + "]"
		result, err := evaluateRule(t, h.Engine, source)
		testutil.RequireNoError(t, err)
		assertEqualJSON(t, source, result, expected)
	}
}

// evaluateRule returns the decoded result of source for the station s.
func evaluateRule(t *testing.T, e *enginetest.Engine, source string) (decoded any, err error) {
	t.Helper()
	draft, err := e.Rules.CompileDraft(t.Context(), expr.Definition{Expr: source})
	testutil.RequireNoError(t, err)
	result, err := e.Rules.Evaluate(t.Context(), draft, "s", rule.EvalOptions{})
	if err == nil {
		err = json.Unmarshal(result.Result, &decoded)
	}
	return decoded, err
}

// formatLevelReadings returns count readings of the station s, numbered from first, whose other members appendMembers writes.
func formatLevelReadings(first, count int, interval schema.Time, appendMembers func(dst []byte, n int) []byte) string {
	var lines []byte
	for n := first; n < first+count; n++ {
		lines = strconv.AppendInt(append(lines, `{"station":"s","time":`...), int64(hotStart+schema.Time(n)*interval), 10)
		lines = append(appendMembers(append(lines, ','), n), "}\n"...)
	}
	return string(lines)
}
