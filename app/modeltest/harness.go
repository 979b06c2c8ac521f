package modeltest

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"spoor/app/engine/enginetest"
	"spoor/app/maintain"
	"spoor/app/server"
	"spoor/schema"
)

// Harness pairs an engine with its model. Its methods act on both, and fail the test if they differ.
type Harness struct {
	Engine    *enginetest.Engine
	Model     *Model
	Generator *Generator
	// Incremental is the option of that name for Maintain.
	Incremental bool

	t       testing.TB
	random  *rand.Rand
	handler http.Handler
	// analyticsCheckCount counts the calls of CheckAnalytics.
	analyticsCheckCount int
}

// NewHarness opens an engine with spec's schema, and a clock set to the end of the generated days.
func NewHarness(t testing.TB, spec SchemaSpec, seed uint64, o enginetest.Options) *Harness {
	r := &Harness{t: t, Model: newModel(spec), random: rand.New(rand.NewPCG(seed, 1))}
	r.Generator, o.Clock, o.Salt = newGenerator(r.Model, rand.New(rand.NewPCG(seed, 2))), new(enginetest.Clock), fmt.Sprint(seed)
	o.Clock.Set(schema.Time(r.Generator.startMillis + generatedDays*millisPerDay + 7_000_000))
	r.Open(o)
	return r
}

// Open replaces the engine with a new one that has the given options and the model's schema.
func (h *Harness) Open(o enginetest.Options) {
	if h.Engine != nil {
		h.Engine.Stop()
	}
	o.Schema = h.Model.formatYAML()
	h.Engine = enginetest.New(h.t, o)
	h.handler = server.New(h.Engine.Engine, server.Options{QueryTimeout: time.Minute})
}

// SetHandler sends later requests to server. The caller must send its store the same events as the model.
func (h *Harness) SetHandler(server http.Handler) { h.handler = server }

// NewPeer returns a harness for another process, with the same model, generator and clock.
func (h *Harness) NewPeer(o enginetest.Options) *Harness {
	other := &Harness{t: h.t, Model: h.Model, Generator: h.Generator, random: h.random}
	o.Clock = h.Engine.Options.Clock
	other.Open(o)
	return other
}

// Fork returns an independent copy of r. o.Store must be a copy of r's store.
func (h *Harness) Fork(t testing.TB, seed uint64, o enginetest.Options) *Harness {
	generator := *h.Generator
	generator.generatedEvents, generator.random = slices.Clone(generator.generatedEvents), rand.New(rand.NewPCG(seed, 3))
	fork := &Harness{t: t, Model: h.Model.clone(), Generator: &generator, random: rand.New(rand.NewPCG(seed, 4))}
	o.Clock = new(enginetest.Clock)
	o.Clock.Set(schema.Time(h.Now()))
	fork.Open(o)
	return fork
}

// Now returns the engine's time, in milliseconds.
func (h *Harness) Now() int64 { return int64(h.Engine.Options.Clock.Now()) }

// Post sends lines in several batches, omitting expired events.
func (h *Harness) Post(lines ...string) {
	h.t.Helper()
	lines = slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return h.Model.parseEvent(line).time < h.Model.getRetentionCutoff(h.Now()) })
	for chunk := range slices.Chunk(lines, 1+len(lines)/(1+h.random.IntN(4))) {
		h.Engine.MustSendRecords(chunk...)
	}
	h.Model.Add(lines...)
}

// ImportLibrary imports the generator's location library into the engine.
func (h *Harness) ImportLibrary() {
	h.Engine.ImportLibrary(GenerateLibraryCSV())
	h.Model.libraryChanged = true
}

// Erase erases an entity.
func (h *Harness) Erase(id string) {
	h.t.Helper()
	h.sendRequest(http.MethodDelete, h.buildEntityPath(h.Model.Entity, id), nil, http.StatusOK, new(object))
	h.Model.EraseEntity(id, h.Now())
}

// Maintain runs maintenance with two workers.
func (h *Harness) Maintain() maintain.Report {
	h.t.Helper()
	return h.RunMaintenance(maintain.Options{Workers: 2, Incremental: h.Incremental})
}

// RunMaintenance runs maintenance with the options o.
func (h *Harness) RunMaintenance(o maintain.Options) maintain.Report {
	h.t.Helper()
	report := h.Engine.MaintainWithOptions(o)
	if !report.Unfinished {
		h.Model.MarkMaintained()
	}
	return report
}

func (h *Harness) buildEntityPath(kind, id string) string {
	return "/v1/entities/" + kind + "/" + url.PathEscape(id)
}

func (h *Harness) sendRequest(method, target string, body any, status int, into any) {
	h.t.Helper()
	var content io.Reader
	if body != nil {
		content = strings.NewReader(encodeJSON(body))
	}
	w := httptest.NewRecorder()
	if h.handler.ServeHTTP(w, httptest.NewRequest(method, "http://localhost"+target, content)); w.Code != status {
		h.t.Fatalf("%s %s %s: status %d, expected %d: %.500s", method, target, encodeJSON(body), w.Code, status, w.Body)
	}
	decodeJSON(w.Body.Bytes(), into)
}

// fetchAllPages fetches a list of about length items, in several pages.
func fetchAllPages[T any](r *Harness, path string, query url.Values, member string, length int) []T {
	r.t.Helper()
	limit := min(1+length/4+r.random.IntN(length+2), 10_000)
	query = maps.Clone(query)
	query.Set("limit", fmt.Sprint(limit))
	all := []T{}
	for {
		var page map[string]json.RawMessage
		var items []T
		r.sendRequest(http.MethodGet, path+"?"+query.Encode(), nil, http.StatusOK, &page)
		decodeJSON(page[member], &items)
		if len(items) > limit || len(items) < limit && page["next"] != nil || len(items) == 0 && len(all) > 0 || len(all) > length+limit {
			r.t.Fatalf("%s?%s: a page of %d after %d, with next %s", path, query.Encode(), len(items), len(all), page["next"])
		}
		if all = append(all, items...); page["next"] == nil {
			return all
		}
		query.Set("cursor", strings.Trim(string(page["next"]), `"`))
	}
}

// assertJSONEqual compares got and expected as JSON, and reports the first difference.
func (h *Harness) assertJSONEqual(label string, got, expected any) {
	h.t.Helper()
	a, b := encodeJSON(got), encodeJSON(expected)
	if a == b {
		return
	}
	offset := 0
	for offset < min(len(a), len(b)) && a[offset] == b[offset] {
		offset++
	}
	offset = max(offset-200, 0)
	h.t.Fatalf("%s\n     got …%.600s\nexpected …%.600s", label, a[offset:], b[offset:])
}

// Check compares every entity's events with the model, and then runs each query type iterations times.
func (h *Harness) Check(iterations int) {
	h.t.Helper()
	h.checkEvents()
	for range iterations {
		h.CheckEntity(h.Model.Entity, FormatEntityID(h.random.IntN(h.Generator.EntityCount+1)))
		if kind := pickRandom(h.random, h.Model.Entities...); h.Model.isUpToDate(kind) {
			h.CheckEntity(kind, h.pickValueText(kind))
		}
		h.checkBatch()
		h.CheckSegments(3)
	}
	h.checkBreakdowns()
}

// checkEvents also copies estimated positions, which the model cannot predict, from the responses. The model computes all position-derived
// values itself.
func (h *Harness) checkEvents() {
	h.t.Helper()
	m := h.Model
	for n := range h.Generator.EntityCount {
		s := h.newSubject(m.Entity, FormatEntityID(n))
		if len(s.events) == 0 {
			h.sendRequest(http.MethodGet, s.path+"/timeline", nil, http.StatusNotFound, new(object))
			continue
		}
		got := fetchAllPages[object](h, s.path+"/timeline", url.Values{"order": {"asc"}}, "events", len(s.events))
		for _, returned := range got {
			position, _ := returned["position"].(object)
			if position["source"] == "gps" {
				continue
			}
			sent := maps.Clone(returned)
			maps.DeleteFunc(sent, func(name string, _ any) bool { return name == "position" || name == "place" || name == "district" })
			key := m.computeKey(mustSucceed(time.Parse(time.RFC3339, sent[m.Time].(string))).UnixMilli(), sent)
			if e := m.events[s.id][key]; e != nil && e.sentFields["position"] == nil {
				m.events[s.id][key] = m.withPosition(*e, position)
			}
		}
		h.assertEventsEqual(s.path+"/timeline", got, h.newSubject(m.Entity, s.id).events)
	}
}

// Events returns every event as the timeline route last returned it.
func (m *Model) Events() (texts []string) {
	for _, e := range m.filterEvents(func(*event) bool { return true }) {
		texts = append(texts, e.text)
	}
	return texts
}

// pickValueText returns a random value of dimension as query text, and occasionally a value that no entity has.
func (h *Harness) pickValueText(dimension string) string {
	entityEvents := h.Model.events[FormatEntityID(h.random.IntN(h.Generator.EntityCount))]
	var values []any
	for _, e := range entityEvents {
		values = append(values, e.values[dimension]...)
	}
	if len(values) == 0 || h.random.IntN(12) == 0 {
		return "nothing"
	}
	slices.SortFunc(values, compareValues)
	if text := fmt.Sprint(pickRandom(h.random, values...)); text != "" {
		return text
	}
	return "nothing" // an empty parameter is treated as absent
}
