package modeltest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math/big"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"

	"spoor/internal/testutil"
)

// analyticsQuery is a request about many entities, and the model's response.
type analyticsQuery struct {
	kind    string
	request object
	// check compares the body of the response.
	check func(label string, body []byte)
}

// CheckAnalytics compares a random threshold segment, aggregate, funnel and features query. Each call executes the next kind as a background
// run, and a cohort export, which has no direct route, only in its turn.
func (h *Harness) CheckAnalytics() {
	h.t.Helper()
	if !h.hasScannedDimensions() {
		return
	}
	generators := []func() analyticsQuery{h.generateThreshold, h.generateAggregate, h.generateFunnel, h.generateFeatures, h.generateExport}
	h.analyticsCheckCount++
	for i, generate := range generators {
		q := generate()
		if label := q.kind + " " + encodeJSON(q.request); i == h.analyticsCheckCount%len(generators) {
			q.check("a run of "+label, h.executeRun(q))
		} else if q.kind != "export" {
			var body json.RawMessage
			h.sendRequest(http.MethodPost, "/v1/"+strings.TrimSuffix(q.kind, "s")+"s/query", q.request, http.StatusOK, &body)
			q.check(label, body)
		}
	}
}

func (h *Harness) executeRun(q analyticsQuery) []byte {
	h.t.Helper()
	var status struct{ ID, State, Error string }
	h.sendRequest(http.MethodPost, "/v1/runs", object{q.kind: q.request}, http.StatusOK, &status)
	testutil.WaitUntil(h.t, "the end of the run", func() bool {
		h.sendRequest(http.MethodGet, "/v1/runs/"+status.ID, nil, http.StatusOK, &status)
		return status.State != "running"
	})
	w := httptest.NewRecorder()
	if h.handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "http://localhost/v1/runs/"+status.ID+"/result", nil)); w.Code != http.StatusOK {
		h.t.Fatalf("the result of %s: status %d: %.500s", encodeJSON(q.request), w.Code, w.Body)
	}
	return w.Body.Bytes()
}

// newQuery returns a query whose response, decoded as a T, must equal expected.
func newQuery[T any](h *Harness, kind string, request object, expected T) analyticsQuery {
	return analyticsQuery{kind, request, func(label string, body []byte) {
		h.t.Helper()
		var got T
		decodeJSON(body, &got)
		h.assertJSONEqual(label, got, expected)
	}}
}

// generateCohort returns a request with a where and a window, and the events that they select, oldest first.
func (h *Harness) generateCohort() (object, []*event) {
	c, window := newTrueCondition(), newUnboundedWindow()
	if h.random.IntN(3) > 0 {
		c = h.generateCondition(1)
	}
	if h.random.IntN(2) == 0 {
		first, second := h.pickEventTime(), h.pickEventTime()
		from, to := min(first, second), max(first, second)+1
		window = segmentWindow{from, to, formatTimestamp(from), formatTimestamp(to)}
	}
	members, cutoff := h.Model.computeSegment(c, "", window, h.Now()).Members, h.Model.getRetentionCutoff(h.Now())
	return object{"where": c.text, "from": window.requestFrom, "to": window.requestTo},
		h.Model.filterEvents(func(e *event) bool {
			return e.time >= cutoff && window.containsEvent(e) && slices.Contains(members, e.entity)
		})
}

func groupByEntity(events []*event) map[string][]*event {
	groups := map[string][]*event{}
	for _, e := range events {
		groups[e.entity] = append(groups[e.entity], e)
	}
	return groups
}

func sumAmounts(events []*event) float64 {
	sum := new(big.Rat)
	for _, e := range events {
		for _, n := range listNumbers(e, "amount") {
			sum.Add(sum, n)
		}
	}
	result, _ := sum.Float64()
	return result
}

func countDistinctApps(events []*event) int {
	apps := map[any]bool{}
	for _, e := range events {
		for _, app := range e.values["app"] {
			apps[app] = true
		}
	}
	return len(apps)
}

func (h *Harness) generateThreshold() analyticsQuery {
	c := h.generateScannedCondition()
	return newQuery(h, "segment", object{"where": c.text, "members": 1000}, h.Model.computeSegment(c, "", newUnboundedWindow(), h.Now()))
}

// metricsRow is a row whose last cells are a sum and two counts. The sum is compared as a float64, since its text has several forms.
type metricsRow []any

func (r *metricsRow) UnmarshalJSON(text []byte) error {
	decodeJSON(text, (*[]any)(r))
	sum := &(*r)[len(*r)-3]
	*sum = mustSucceed((*sum).(json.Number).Float64())
	return nil
}

type metricsTable struct{ Rows []metricsRow }

func (h *Harness) generateAggregate() analyticsQuery {
	request, events := h.generateCohort()
	m, step := h.generateEventMatch(), pickRandom(h.random, "", "1h", "1d")
	groupBy := pickRandom(h.random, []string{}, []string{"tags"}, []string{"event", "app"}, []string{h.Model.Entity})
	request["match"], request["step"], request["group_by"], request["limit"] = json.RawMessage(m.text), step, groupBy, 10_000
	request["metrics"] = []string{"entities", "sum(amount)", "events", "distinct(app)"}
	groups := map[string][]*event{}
	if step == "" && len(groupBy) == 0 {
		groups["[]"] = nil
	}
	for _, e := range events {
		if m.matches(e) {
			for _, key := range h.Model.listGroupKeys(e, step, groupBy) {
				groups[encodeJSON(key)] = append(groups[encodeJSON(key)], e)
			}
		}
	}
	rows := []metricsRow{}
	for text, members := range groups {
		var key []any
		decodeJSON([]byte(text), &key)
		rows = append(rows, append(key, len(groupByEntity(members)), sumAmounts(members), len(members), countDistinctApps(members)))
	}
	slices.SortFunc(rows, func(a, b metricsRow) int { return slices.CompareFunc(a[:len(a)-4], b[:len(b)-4], compareNullsFirst) })
	return newQuery(h, "aggregate", request, metricsTable{rows})
}

func compareNullsFirst(a, b any) int {
	if a == nil || b == nil {
		rank := map[bool]int{false: 1}
		return cmp.Compare(rank[a == nil], rank[b == nil])
	}
	return compareValues(a, b)
}

// listGroupKeys returns each combination of e's period and its values of groupBy.
func (m *Model) listGroupKeys(e *event, step string, groupBy []string) [][]any {
	keys := [][]any{{}}
	if step != "" {
		keys[0] = []any{m.getPeriodStart(step, e.time)}
	}
	for _, dimension := range groupBy {
		values := e.values[dimension]
		if slices.Contains(m.Entities, dimension) { // an entity's id is text
			values = nil
			for _, v := range e.values[dimension] {
				if id := any(fmt.Sprint(v)); !slices.Contains(values, id) {
					values = append(values, id)
				}
			}
		}
		if dimension == m.Entity {
			values = []any{e.entity}
		} else if values == nil {
			values = []any{nil}
		}
		var extended [][]any
		for _, key := range keys {
			for _, v := range values {
				extended = append(extended, append(slices.Clip(key), v))
			}
		}
		keys = extended
	}
	return keys
}

func (h *Harness) generateFunnel() analyticsQuery {
	request, events := h.generateCohort()
	steps, within := []eventMatch{h.generateEventMatch(), h.generateEventMatch(), h.generateEventMatch()}, pickRandom[int64](h.random, 1, 40_000, millisPerDay)
	request["steps"], request["within"] = json.RawMessage(fmt.Sprintf("[%s,%s,%s]", steps[0].text, steps[1].text, steps[2].text)), fmt.Sprint(within, "ms")
	var expected struct{ Steps [3]struct{ Count int } }
	for _, entityEvents := range groupByEntity(events) {
		for i := range extendChain(entityEvents, steps, within, nil) {
			expected.Steps[i].Count++
		}
	}
	return newQuery(h, "funnel", request, expected)
}

func (h *Harness) generateFeatures() analyticsQuery {
	m, cutoff, lookback := h.generateEventMatch(), h.Model.getRetentionCutoff(h.Now()), pickRandom[int64](h.random, 40_000, 3*millisPerDay)
	window := fmt.Sprintf(`"-%dms", "now"`, lookback)
	features := []object{{"name": "spent", "expr": `sum("amount", ` + window + `)`}, {"name": "matches", "expr": "count(" + m.text + ")"},
		{"name": "apps", "expr": `distinct("app", ` + window + `)`}}
	var rows []object
	var expected metricsTable
	eventsByEntity := groupByEntity(h.Model.filterEvents(func(e *event) bool { return e.time >= cutoff }))
	for range 20 {
		source := pickRandom(h.random, h.Generator.generatedEvents...)
		id, at := source[h.Model.Entity].(string), source[h.Model.Time].(int64)+pickRandom[int64](h.random, 0, 1, lookback, lookback+1)
		before := slices.DeleteFunc(slices.Clone(eventsByEntity[id]), func(e *event) bool { return e.time >= at })
		recent := slices.DeleteFunc(slices.Clone(before), func(e *event) bool { return e.time < at-lookback })
		matchCount := len(slices.DeleteFunc(before, func(e *event) bool { return !m.matches(e) }))
		rows = append(rows, object{h.Model.Entity: id, h.Model.Time: at})
		expected.Rows = append(expected.Rows, metricsRow{id, at, sumAmounts(recent), matchCount, countDistinctApps(recent)})
	}
	return newQuery(h, "features", object{"rows": rows, "features": features}, expected)
}

func (h *Harness) generateExport() analyticsQuery {
	request, events := h.generateCohort()
	request["enriched"] = true
	return analyticsQuery{"export", request, func(label string, body []byte) {
		h.t.Helper()
		got := map[string][]object{}
		for line := range strings.Lines(string(body)) {
			var e object
			decodeJSON([]byte(line), &e)
			delete(e, "entity_key")
			id := e[h.Model.Entity].(string)
			got[id] = append(got[id], e)
		}
		expected := groupByEntity(events)
		h.assertJSONEqual(label, slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(expected)))
		for id := range expected {
			h.assertEventsEqual(label, got[id], expected[id])
		}
	}}
}
