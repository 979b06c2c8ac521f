package modeltest

import (
	"cmp"
	"fmt"
	"maps"
	"math/big"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

// subject is an entity and a time window.
type subject struct {
	entityType, id, path string
	isLinked, exists     bool
	window               url.Values
	events               []*event
}

func (h *Harness) newSubject(entityType, id string) subject {
	s := subject{entityType: entityType, id: id, path: h.buildEntityPath(entityType, id), isLinked: entityType != h.Model.Entity, window: url.Values{}}
	cutoff := h.Model.getRetentionCutoff(h.Now())
	s.events = h.Model.filterEvents(func(e *event) bool {
		return e.time >= cutoff && (s.isLinked && e.hasValue(entityType, id) || !s.isLinked && e.entity == id)
	})
	s.exists = len(s.events) > 0
	return s
}

// withStartTime returns a copy of s whose window starts at from, or is unbounded if from is 0.
func (s subject) withStartTime(from int64) subject {
	s.window, s.events = url.Values{}, slices.DeleteFunc(slices.Clone(s.events), func(e *event) bool { return e.time < from })
	if from != 0 {
		s.window.Set("from", formatTimestamp(from))
	}
	return s
}

// withRandomWindow returns s with a random window, whose bounds are often the times of its events.
func (h *Harness) withRandomWindow(s subject) subject {
	pickBound := func() int64 {
		if len(s.events) == 0 || h.random.IntN(3) == 0 {
			return h.Generator.startMillis + h.random.Int64N(generatedDays*millisPerDay)
		}
		return pickRandom(h.random, s.events...).time + h.random.Int64N(2)
	}
	a, b := pickBound(), pickBound()
	from, to := min(a, b), max(a, b, min(a, b)+1)
	if s = s.withStartTime(pickRandom(h.random, 0, from)); h.random.IntN(2) == 0 {
		s.window.Set("to", formatTimestamp(to))
		s.events = slices.DeleteFunc(s.events, func(e *event) bool { return e.time >= to })
	}
	return s
}

func (s subject) getValues(e *event, dimension string) []any {
	if s.isLinked {
		return []any{e.entity}
	}
	return e.values[dimension]
}

// CheckEntity compares one response of each entity route with the model.
func (h *Harness) CheckEntity(kind, id string) {
	h.t.Helper()
	s := h.newSubject(kind, id)
	if !s.exists {
		for _, route := range [...]string{"", "/timeline", "/dimensions/" + h.Model.Entity} {
			h.sendRequest(http.MethodGet, s.path+route, nil, http.StatusNotFound, new(object))
		}
		return
	}
	h.checkProfile(h.withRandomWindow(s), pickRandom(h.random, nil, []string{h.pickDimension(), h.pickDimension(), h.Model.Entity})...)
	h.checkValues(h.withRandomWindow(s))
	h.checkTimeline(h.withRandomWindow(s))
	if !s.isLinked {
		h.checkSeries(h.withRandomWindow(s), pickRandom(h.random, "amount", "amount", "code", "props.cart.price"), h.pickStep())
	}
}

func (h *Harness) pickDimension() string {
	return pickRandom(h.random, "app", "code", "amount", "tags", "props.tier", "props.cart.price", "venue", "wifi", "wifi_connected", "cell", "place", "district", "props")
}

type valueCount struct {
	Value       any
	Count       int
	First, Last string
	Versions    []bucketCount
}

type bucketCount struct {
	Time  string
	Count int
}

func (m *Model) countValues(s subject, dimension, step string) []*valueCount {
	byValue := map[any]*valueCount{}
	for _, e := range s.events {
		for _, v := range s.getValues(e, dimension) {
			at := e.sentFields[m.Time].(string)
			t := cmp.Or(byValue[v], &valueCount{Value: v, First: at})
			byValue[v], t.Count, t.Last = t, t.Count+1, at
			if step == "" {
				continue
			}
			if period := m.getPeriodStart(step, e.time); len(t.Versions) == 0 || t.Versions[len(t.Versions)-1].Time != period {
				t.Versions = append(t.Versions, bucketCount{Time: period})
			}
			t.Versions[len(t.Versions)-1].Count++
		}
	}
	return slices.SortedFunc(maps.Values(byValue), func(a, b *valueCount) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), compareValues(a.Value, b.Value))
	})
}

func (h *Harness) pickStep() string {
	return pickRandom(h.random, "1ms", "1m", "15m", "1h", "6h", "1d", "1w", "1mo")
}

func (m *Model) getPeriodStart(step string, t int64) string {
	local := time.UnixMilli(t).In(m.zone)
	year, month, day := local.Date()
	hour := 0
	switch step {
	case "6h":
		hour = local.Hour() / 6 * 6
	case "1d":
	case "1w":
		day -= (int(local.Weekday()) + 6) % 7
	case "1mo":
		day = 1
	default: // the test time zones are whole hours from UTC
		return formatTimestamp(local.Truncate(mustSucceed(time.ParseDuration(step))).UnixMilli())
	}
	return formatTimestamp(time.Date(year, month, day, hour, 0, 0, 0, m.zone).UnixMilli())
}

func (h *Harness) checkValues(s subject) {
	h.t.Helper()
	dimension, step, filter := h.pickDimension(), pickRandom(h.random, "", h.pickStep()), ""
	if h.random.IntN(3) == 0 {
		filter = h.pickValueText(dimension)
	}
	if s.isLinked {
		dimension, filter = h.Model.Entity, pickRandom(h.random, "", "", FormatEntityID(h.random.IntN(h.Generator.EntityCount)))
	}
	s.window.Set("step", step)
	s.window.Set("value", filter)
	expected := slices.DeleteFunc(h.Model.countValues(s, dimension, step), func(t *valueCount) bool { return filter != "" && !matchesText(filter, t.Value) })
	path := s.path + "/dimensions/" + dimension
	h.assertJSONEqual(path+"?"+s.window.Encode(), fetchAllPages[*valueCount](h, path, s.window, "values", len(expected)), append([]*valueCount{}, expected...))
}

type seriesPoint struct {
	Time      string
	Count     int
	Min, Max  any
	Sum, Mean float64
}

func (h *Harness) checkSeries(s subject, dimension, step string) {
	h.t.Helper()
	expected, sum := []*seriesPoint{}, new(big.Rat)
	for _, e := range s.events {
		for _, v := range e.values[dimension] {
			text, ok := extractNumber(v)
			if !ok {
				continue
			}
			n := normalizeNumber(text)
			if period := h.Model.getPeriodStart(step, e.time); len(expected) == 0 || expected[len(expected)-1].Time != period {
				expected, sum = append(expected, &seriesPoint{Time: period, Min: n, Max: n}), new(big.Rat)
			}
			p := expected[len(expected)-1]
			p.Count, p.Min, p.Max = p.Count+1, slices.MinFunc([]any{p.Min, n}, compareValues), slices.MaxFunc([]any{p.Max, n}, compareValues)
			p.Sum, _ = sum.Add(sum, parseRational(text)).Float64()
			p.Mean = p.Sum / float64(p.Count)
		}
	}
	s.window.Set("step", step)
	path := s.path + "/series/" + dimension
	h.assertJSONEqual(path+"?"+s.window.Encode(), fetchAllPages[*seriesPoint](h, path, s.window, "points", len(expected)), expected)
}

func (h *Harness) checkTimeline(s subject) {
	h.t.Helper()
	dimension, keep := h.pickDimension(), func(*event) bool { return true }
	switch h.random.IntN(6) {
	case 0:
		s.window.Set("dimension", dimension)
		keep = func(e *event) bool { return len(e.values[dimension]) > 0 }
	case 1:
		text := h.pickValueText(dimension)
		s.window.Set("dimension", dimension)
		s.window.Set("value", text)
		keep = func(e *event) bool { return e.hasValue(dimension, text) }
	case 2:
		maps.Copy(s.window, url.Values{"dimension": {"amount"}, "min": {"2.5"}, "max": {"29.6"}})
		keep = func(e *event) bool {
			return slices.ContainsFunc(e.values["amount"], func(v any) bool {
				n, ok := extractNumber(v)
				return ok && compareNumbers(n, "2.5") >= 0 && compareNumbers(n, "29.6") <= 0
			})
		}
	}
	expected := slices.DeleteFunc(s.events, func(e *event) bool { return !keep(e) })
	s.window.Set("order", pickRandom(h.random, "asc", "desc"))
	got := fetchAllPages[object](h, s.path+"/timeline", s.window, "events", len(expected))
	if s.window.Get("order") == "desc" {
		slices.Reverse(got)
	}
	h.assertEventsEqual(s.path+"/timeline?"+s.window.Encode(), got, expected)
}

// assertEventsEqual compares events in ascending time order. Events of the same millisecond may be in any order.
func (h *Harness) assertEventsEqual(label string, got []object, expected []*event) {
	h.t.Helper()
	texts, start := make([]string, len(got)), 0
	for i, e := range got {
		if texts[i] = encodeJSON(e); i+1 == len(got) || got[i+1][h.Model.Time] != e[h.Model.Time] {
			slices.Sort(texts[start : i+1])
			start = i + 1
		}
	}
	for i := range min(len(texts), len(expected)) {
		if texts[i] != expected[i].text {
			h.t.Fatalf("%s: event %d of %d, expected %d\n     got %s\nexpected %s", label, i, len(texts), len(expected), texts[i], expected[i].text)
		}
	}
	h.assertJSONEqual(label+": the number of events", len(texts), len(expected))
}

type profile struct {
	Events      int
	First, Last string
	Dimensions  map[string]dimensionSummary
}

type dimensionSummary struct {
	Distinct int
	Latest   []any
	Values   []*valueCount
}

// checkProfile compares the profile of the dimensions in filter, or of all dimensions if filter is empty.
func (h *Harness) checkProfile(s subject, filter ...string) {
	h.t.Helper()
	limit := 1 + h.random.IntN(12)
	s.window.Set("limit", fmt.Sprint(limit))
	s.window.Set("dimensions", strings.Join(filter, ","))
	var got *profile
	h.sendRequest(http.MethodGet, s.path+"?"+s.window.Encode(), nil, http.StatusOK, &got)
	h.assertJSONEqual(s.path+"?"+s.window.Encode(), got, h.Model.computeProfile(s, filter, limit, got))
}

func (h *Harness) checkBatch() {
	h.t.Helper()
	kind, pickID := h.Model.Entity, func() string { return FormatEntityID(h.random.IntN(h.Generator.EntityCount + 2)) }
	if linked := pickRandom(h.random, h.Model.Entities...); h.random.IntN(2) == 0 && h.Model.isUpToDate(linked) {
		kind, pickID = linked, func() string { return h.pickValueText(linked) }
	}
	ids, from := []string{pickID(), pickID(), pickID()}, h.Generator.startMillis+h.random.Int64N(generatedDays*millisPerDay)
	var got struct{ Entities map[string]*profile }
	h.sendRequest(http.MethodPost, "/v1/entities/"+kind+"/batch", object{"ids": ids, "from": formatTimestamp(from), "limit": 2}, http.StatusOK, &got)
	expected := map[string]*profile{}
	for _, id := range ids {
		expected[id] = h.Model.computeProfile(h.newSubject(kind, id).withStartTime(from), nil, 2, got.Entities[id])
	}
	h.assertJSONEqual(fmt.Sprintf("a batch of %s %q from %s", kind, ids, formatTimestamp(from)), got.Entities, expected)
}

// computeProfile takes the actual response, got, since any event of the newest millisecond may be the latest.
func (m *Model) computeProfile(s subject, filter []string, limit int, got *profile) *profile {
	if !s.exists {
		return nil
	}
	p := &profile{Events: len(s.events), Dimensions: map[string]dimensionSummary{}}
	names := map[string]bool{}
	for _, e := range s.events {
		p.First, p.Last = cmp.Or(p.First, e.sentFields[m.Time].(string)), e.sentFields[m.Time].(string)
		for name := range e.values {
			names[name] = true
		}
	}
	if s.isLinked && len(s.events) > 0 {
		names = map[string]bool{m.Entity: true}
	}
	for name := range names {
		if filter != nil && !slices.Contains(filter, name) {
			continue
		}
		var latest []any
		var newest int64
		for _, e := range s.events {
			if values := s.getValues(e, name); len(values) > 0 && (e.time > newest || got != nil && slices.Equal(values, got.Dimensions[name].Latest)) {
				latest, newest = values, e.time
			}
		}
		valueCounts := m.countValues(s, name, "")
		p.Dimensions[name] = dimensionSummary{len(valueCounts), latest, valueCounts[:min(limit, len(valueCounts))]}
	}
	return p
}

// CheckValueCounts compares the position-independent value counts of a random entity and a random linked entity.
func (h *Harness) CheckValueCounts() {
	h.t.Helper()
	h.CheckEntityValueCounts(h.Model.Entity, FormatEntityID(h.random.IntN(3)))
	h.CheckEntityValueCounts("cell", h.pickValueText("cell"))
}

// CheckEntityValueCounts is CheckValueCounts for one entity.
func (h *Harness) CheckEntityValueCounts(kind, id string) {
	h.t.Helper()
	if s := h.newSubject(kind, id); s.exists {
		h.checkProfile(s, "app", "wifi", h.Model.Entity)
	}
}
