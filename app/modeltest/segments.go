package modeltest

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// condition is a segment expression and the equivalent predicate on an entity's events.
type condition struct {
	text    string
	matches func(events []*event) bool
}

func newTrueCondition() condition { return condition{"true", func([]*event) bool { return true }} }

// segmentWindow is the range [from, to) in milliseconds, and its bounds as written in the request.
type segmentWindow struct {
	from, to               int64
	requestFrom, requestTo string
}

func newUnboundedWindow() segmentWindow { return segmentWindow{to: math.MaxInt64} }

func (w segmentWindow) containsEvent(e *event) bool { return w.from <= e.time && e.time < w.to }

func (w segmentWindow) formatArguments() string {
	if w.requestFrom == "" {
		return ""
	}
	return fmt.Sprintf(", %q, %q", w.requestFrom, w.requestTo)
}

func (h *Harness) pickSegmentWindow() segmentWindow {
	m := h.Model
	getDayStart := func(day string, offset int) int64 {
		return mustSucceed(time.ParseInLocation(time.DateOnly, day, m.zone)).AddDate(0, 0, offset).UnixMilli()
	}
	switch h.random.IntN(7) {
	case 0:
		return newUnboundedWindow()
	case 1:
		days := 1 + h.random.Int64N(40)
		return segmentWindow{getDayStart(m.formatDay(h.Now()-days*millisPerDay), 0), getDayStart(m.formatDay(h.Now()), 1), fmt.Sprintf("-%dd", days), "now"}
	case 2:
		seconds := 1 + 3600*h.random.Int64N(20*24)
		return segmentWindow{h.Now() - 1000*seconds, h.Now() + 1, fmt.Sprintf("-%ds", seconds), "now"}
	case 3, 4: // at the times of events, or 1 ms later
		first, second := h.pickEventTime()+h.random.Int64N(2), h.pickEventTime()+h.random.Int64N(2)
		from, to := min(first, second), max(first, second)+1
		return segmentWindow{from, to, formatTimestamp(from), formatTimestamp(to)}
	}
	// There are few distinct windows, so that some requests repeat and hit the caches.
	offset := 2 * h.random.IntN(4)
	from, to := getDayStart(m.FirstDay, offset), getDayStart(m.FirstDay, offset+pickRandom(h.random, 1, 4))
	return segmentWindow{from, to, m.formatDay(from), m.formatDay(to)}
}

func (h *Harness) pickEventTime() int64 {
	if len(h.Generator.generatedEvents) == 0 {
		return h.Now()
	}
	return pickRandom(h.random, h.Generator.generatedEvents...)[h.Model.Time].(int64)
}

func (h *Harness) listUpToDateDimensions() []string {
	return slices.DeleteFunc(slices.Concat(h.Model.Indexed, h.Model.Entities), func(name string) bool { return !h.Model.isUpToDate(name) })
}

// generateMatch returns random arguments for seen or days, and a predicate for the events that they match.
func (h *Harness) generateMatch() (string, func(*event) bool) {
	parts, days := strings.Split(pickRandom(h.random, h.listUpToDateDimensions()...), "+"), h.pickSegmentWindow()
	requested, members := map[string][]string{}, []string{}
	for _, part := range parts {
		var literals []string
		for range 1 + h.random.IntN(2) {
			text := h.pickValueText(part)
			if requested[part] = append(requested[part], text); !decimalPattern.MatchString(text) && text != "true" || h.random.IntN(2) == 0 {
				text = strconv.Quote(text)
			}
			literals = append(literals, text)
		}
		if len(literals) > 1 {
			literals[0] = "[" + strings.Join(literals, ", ") + "]"
		}
		members = append(members, fmt.Sprintf("%q: %s", part, literals[0]))
	}
	slices.Reverse(members)
	arguments := "{" + strings.Join(members, ", ") + "}"
	if len(parts) == 1 && h.random.IntN(4) > 0 {
		arguments = strings.Replace(members[0], ":", ",", 1)
	}
	return arguments + days.formatArguments(), func(e *event) bool {
		return days.containsEvent(e) && !slices.ContainsFunc(parts, func(part string) bool {
			return !slices.ContainsFunc(requested[part], func(text string) bool { return e.hasValue(part, text) })
		})
	}
}

func (h *Harness) generateCondition(depth int) condition {
	switch kind := h.random.IntN(13); {
	case len(h.listUpToDateDimensions()) == 0:
		return newTrueCondition()
	case kind < 2 && depth > 0:
		a := h.generateCondition(depth - 1)
		return condition{"!(" + a.text + ")", func(events []*event) bool { return !a.matches(events) }}
	case kind < 5 && depth > 0:
		a, b := h.generateCondition(depth-1), h.generateCondition(depth-1)
		if h.random.IntN(2) == 0 {
			return condition{"(" + a.text + " && " + b.text + ")", func(events []*event) bool { return a.matches(events) && b.matches(events) }}
		}
		return condition{"(" + a.text + " || " + b.text + ")", func(events []*event) bool { return a.matches(events) || b.matches(events) }}
	case kind > 9:
		return h.generateScannedCondition()
	case kind == 9 && slices.Contains(h.listUpToDateDimensions(), "place"):
		return h.generateNearCondition()
	case kind%2 == 0:
		return h.generateComparison()
	}
	arguments, matches := h.generateMatch()
	return condition{"seen(" + arguments + ")", func(events []*event) bool { return slices.ContainsFunc(events, matches) }}
}

func (h *Harness) generateComparison() condition {
	arguments, matches := h.generateMatch()
	operator, bound, sign := pickRandom(h.random, "<", "<=", "==", "!=", ">=", ">"), pickRandom(h.random, -1, 0, 1, 1, 1.5, 2, 3, 4, 7, 100), 1
	function := pickRandom(h.random, "days", "days", "count")
	text := fmt.Sprintf("%s(%s) %s %v", function, arguments, operator, bound)
	if h.random.IntN(3) == 0 {
		text, sign = fmt.Sprintf("%v %s %s(%s)", bound, operator, function, arguments), -1
	}
	return condition{text, func(events []*event) bool {
		days, eventCount := map[string]bool{}, 0
		for _, e := range events {
			if matches(e) {
				days[e.day], eventCount = true, eventCount+1
			}
		}
		order := sign * cmp.Compare(float64(map[string]int{"days": len(days), "count": eventCount}[function]), bound)
		return map[string]bool{"<": order < 0, "<=": order <= 0, "==": order == 0, "!=": order != 0, ">=": order >= 0, ">": order > 0}[operator]
	}}
}

func (h *Harness) generateNearCondition() condition {
	lat, lon := getSiteCoordinates(h.random.IntN(siteCount))
	radius, days := pickRandom(h.random, 15, 30, 45, 40+h.random.IntN(600)), h.pickSegmentWindow()
	within := func(e *event) bool {
		var stored struct{ Position struct{ Lat, Lon float64 } }
		decodeJSON([]byte(e.text), &stored)
		const radians = math.Pi / 180
		y, x := stored.Position.Lat, stored.Position.Lon
		cosine := math.Sin(lat*radians)*math.Sin(y*radians) + math.Cos(lat*radians)*math.Cos(y*radians)*math.Cos((x-lon)*radians)
		return 6_371_000*math.Acos(min(cosine, 1)) <= float64(radius)
	}
	return condition{fmt.Sprintf("near(%v, %v, %d%s)", lat, lon, radius, days.formatArguments()), func(events []*event) bool {
		return slices.ContainsFunc(events, func(e *event) bool { return days.containsEvent(e) && e.values["place"] != nil && within(e) })
	}}
}

// CheckSegments compares count random segments, with their breakdowns and members.
func (h *Harness) CheckSegments(count int) {
	h.t.Helper()
	for range count {
		h.checkSegment(h.generateCondition(2), pickRandom(h.random, append(h.listUpToDateDimensions(), "")...), h.pickSegmentWindow(), 1+h.random.IntN(8))
	}
}

// checkBreakdowns covers every bitmap of a plain dimension.
func (h *Harness) checkBreakdowns() {
	h.t.Helper()
	for _, name := range h.Model.Indexed {
		if h.Model.isUpToDate(name) && !strings.Contains(name, "+") {
			h.checkSegment(newTrueCondition(), name, newUnboundedWindow(), 1000)
		}
	}
}

type segment struct {
	Count     int
	Breakdown []breakdownEntry `json:",omitempty"`
	Members   []string         `json:",omitempty"`
	Next      string
}

type breakdownEntry struct {
	Value any
	Count int
}

func (h *Harness) checkSegment(c condition, breakdown string, days segmentWindow, limit int) {
	h.t.Helper()
	if strings.Contains(breakdown, "+") {
		breakdown = ""
	}
	expected := h.Model.computeSegment(c, breakdown, days, h.Now())
	expected.Breakdown = expected.Breakdown[:min(limit, len(expected.Breakdown))]
	request := object{"where": c.text, "breakdown": breakdown, "limit": limit, "from": days.requestFrom, "to": days.requestTo,
		"members": 1 + expected.Count/3 + h.random.IntN(expected.Count+1)}
	label := encodeJSON(request)
	var got segment
	h.sendRequest(http.MethodPost, "/v1/segments/query", request, http.StatusOK, &got)
	for got.Next != "" && len(got.Members) <= expected.Count {
		var page segment
		request["cursor"], request["breakdown"] = got.Next, ""
		h.sendRequest(http.MethodPost, "/v1/segments/query", request, http.StatusOK, &page)
		got.Members, got.Next = append(got.Members, page.Members...), page.Next
	}
	slices.Sort(got.Members)
	h.assertJSONEqual(label, got, expected)
}

func (m *Model) computeSegment(c condition, breakdown string, days segmentWindow, now int64) (s segment) {
	counts, cutoff := map[any]int{}, m.getRetentionCutoff(now)
	for _, id := range slices.Sorted(maps.Keys(m.events)) {
		events := slices.DeleteFunc(slices.Collect(maps.Values(m.events[id])), func(e *event) bool { return e.time < cutoff })
		if len(events) == 0 || !c.matches(events) {
			continue
		}
		s.Count, s.Members = s.Count+1, append(s.Members, id)
		counted := map[any]bool{}
		for _, e := range events {
			for _, v := range e.values[breakdown] {
				if !slices.Contains(m.Indexed, breakdown) { // an entity's id is text
					v = fmt.Sprint(v)
				}
				if days.containsEvent(e) && !counted[v] {
					counted[v], counts[v] = true, counts[v]+1
				}
			}
		}
	}
	for v, count := range counts {
		s.Breakdown = append(s.Breakdown, breakdownEntry{v, count})
	}
	slices.SortFunc(s.Breakdown, func(a, b breakdownEntry) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), compareValues(a.Value, b.Value))
	})
	return s
}
