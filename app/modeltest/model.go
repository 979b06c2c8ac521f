// Package modeltest compares the product with a brute-force reference model. The model stores the ingested JSON in maps and evaluates each
// query by a full scan. It shares no code with the product. A Harness sends the same events to both, and compares their responses to seeded
// random queries over HTTP.
package modeltest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/mmcloughlin/geohash"
)

// SchemaSpec is a schema, and the first day of its generated events.
type SchemaSpec struct {
	Entity, Time, ID  string
	Zone              string
	RetentionDays     int
	Indexed, Entities []string
	FirstDay          string
}

// NewPhoneSpec resembles the mobile schema, over the start of daylight saving time in New York.
func NewPhoneSpec() SchemaSpec {
	return SchemaSpec{Entity: "device", Time: "time", ID: "id", Zone: "America/New_York", RetentionDays: 30, FirstDay: "2026-03-04",
		Indexed: []string{"app", "event", "district", "app+event"}, Entities: []string{"wifi", "wifi_connected", "cell", "place"}}
}

// NewCheckInSpec has custom field names and entity types, over the end of daylight saving time in Berlin.
func NewCheckInSpec() SchemaSpec {
	return SchemaSpec{Entity: "user", Time: "at", ID: "ref", Zone: "Europe/Berlin", RetentionDays: 20, FirstDay: "2025-10-24",
		Indexed: []string{"code", "tags", "props.tier", "props.tier+tags"}, Entities: []string{"venue", "friends", "cell"}}
}

func (s SchemaSpec) formatYAML() string {
	return fmt.Sprintf("entity: %s\ntime: %s\nid: %s\ntimezone: %s\nretention: %dd\nindexed: [%s]\nentities: [%s]\n",
		s.Entity, s.Time, s.ID, s.Zone, s.RetentionDays, strings.Join(s.Indexed, ", "), strings.Join(s.Entities, ", "))
}

type object = map[string]any

// event is one immutable event of the model.
type event struct {
	entity, day string
	time        int64
	revision    string
	sentFields  object // the ingested object, normalised
	text        string // the event's JSON, as the timeline route returns it
	values      map[string][]any
}

type eventKey struct {
	time int64
	id   string
}

// Model is the expected content of a store.
type Model struct {
	SchemaSpec
	zone           *time.Location
	events         map[string]map[eventKey]*event
	erasureCutoffs map[string]int64 // the time before which an entity's events are dropped
	// erasedTimes has the times of erased events, which may be later than the entity's cutoff.
	erasedTimes map[string][]int64
	// staleDimensions may have postings and bitmaps of outdated estimated positions until the next maintenance run.
	staleDimensions map[string]bool
	// libraryChanged is set if the library may have changed, so that a duplicate may get a different position.
	libraryChanged bool
}

func newModel(s SchemaSpec) *Model {
	return &Model{SchemaSpec: s, zone: mustSucceed(time.LoadLocation(s.Zone)), events: map[string]map[eventKey]*event{},
		erasureCutoffs: map[string]int64{}, erasedTimes: map[string][]int64{}, staleDimensions: map[string]bool{}}
}

// mustSucceed panics on err, which indicates a bug in the model.
func mustSucceed[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func (m *Model) clone() *Model {
	c := *m
	c.events, c.erasureCutoffs, c.staleDimensions = maps.Clone(m.events), maps.Clone(m.erasureCutoffs), maps.Clone(m.staleDimensions)
	c.erasedTimes = maps.Clone(m.erasedTimes)
	for id, events := range c.events {
		c.events[id] = maps.Clone(events)
	}
	return &c
}

// Add ingests lines of JSON.
func (m *Model) Add(lines ...string) {
	for _, line := range lines {
		e := m.parseEvent(line)
		if e.time < m.erasureCutoffs[e.entity] || slices.Contains(m.erasedTimes[e.entity], e.time) {
			continue
		}
		if m.events[e.entity] == nil {
			m.events[e.entity] = map[eventKey]*event{}
		}
		key := m.computeKey(e.time, e.sentFields)
		old := m.events[e.entity][key]
		if old != nil && m.libraryChanged && e.sentFields["position"] == nil && e.revision == "0" && old.revision == "0" {
			m.MarkPositionsStale() // the duplicate may be located elsewhere than the stored copy
		}
		if old == nil || compareNumbers(e.revision, old.revision) > 0 {
			m.events[e.entity][key] = e
		}
	}
}

func (m *Model) computeKey(t int64, sent object) eventKey {
	if id, ok := sent[m.ID]; ok {
		return eventKey{t, fmt.Sprint(id)}
	}
	return eventKey{t, encodeJSON(sent)}
}

func (m *Model) isUpToDate(dimension string) bool {
	return !slices.ContainsFunc(strings.Split(dimension, "+"), func(part string) bool { return m.staleDimensions[part] })
}

// MarkMaintained records that a maintenance run has processed all added events.
func (m *Model) MarkMaintained() { m.staleDimensions, m.libraryChanged = map[string]bool{}, true }

// EraseEntity erases id at time now, in milliseconds.
func (m *Model) EraseEntity(id string, now int64) {
	times := slices.Clone(m.erasedTimes[id])
	for _, e := range m.events[id] {
		times = append(times, e.time)
	}
	m.erasedTimes[id] = times
	m.erasureCutoffs[id] = max(now, m.erasureCutoffs[id]) + 1
	delete(m.events, id)
}

func (m *Model) parseEvent(line string) *event {
	var sent object
	decodeJSON([]byte(line), &sent)
	canonicalizeValue(sent)
	maps.DeleteFunc(sent, func(name string, v any) bool { return v == nil || name == "revision" && v == json.Number("0") })
	id := fmt.Sprint(sent[m.Entity])
	if len(id) == 36 {
		id = strings.ToLower(id)
	}
	var at time.Time
	if milliseconds, ok := sent[m.Time].(json.Number); ok {
		at = time.UnixMilli(mustSucceed(milliseconds.Int64()))
	} else {
		at = mustSucceed(time.Parse(time.RFC3339, sent[m.Time].(string)))
	}
	sent[m.Entity], sent[m.Time] = id, formatTimestamp(at.UnixMilli())
	accessPoints, _ := sent["wifi"].([]any)
	for _, entry := range accessPoints {
		entry.(object)["bssid"] = strings.ToLower(entry.(object)["bssid"].(string))
	}
	position, _ := sent["position"].(object)
	if position != nil {
		position["source"] = "gps"
	}
	revision, _ := sent["revision"].(json.Number)
	return m.withPosition(event{entity: id, time: at.UnixMilli(), day: m.formatDay(at.UnixMilli()), revision: cmp.Or(string(revision), "0"), sentFields: sent}, position)
}

// withPosition returns e with position, which may be nil.
func (m *Model) withPosition(e event, position object) *event {
	enriched := maps.Clone(e.sentFields)
	if position != nil {
		degrees := func(name string) float64 { return mustSucceed(position[name].(json.Number).Float64()) }
		place := geohash.EncodeWithPrecision(degrees("lat"), degrees("lon"), 7)
		enriched["position"], enriched["district"] = position, place[:5]
		if position["accuracy"] == nil || degrees("accuracy") <= 200 {
			enriched["place"] = place
		}
	}
	e.text, e.values = encodeJSON(enriched), map[string][]any{}
	for name, v := range enriched {
		switch name {
		case m.Entity, m.Time, m.ID, "revision", "position":
		case "wifi":
			for _, entry := range v.([]any) {
				if e.addValue("wifi", entry.(object)["bssid"]); entry.(object)["connected"] == true {
					e.addValue("wifi_connected", entry.(object)["bssid"])
				}
			}
		case "cell":
			for _, entry := range v.([]any) {
				c := entry.(object)
				e.addValue("cell", fmt.Sprintf("%s-%s-%s-%s-%s", c["radio"], c["mcc"], c["mnc"], c["area"], c["cell"]))
			}
		default:
			e.addValue(name, v)
		}
	}
	return &e
}

func (e *event) addValue(dimension string, v any) {
	switch v := v.(type) {
	case nil:
	case []any:
		for _, item := range v {
			e.addValue(dimension, item)
		}
	case object:
		for name, member := range v {
			e.addValue(dimension+"."+name, member)
		}
	default:
		if at, found := slices.BinarySearchFunc(e.values[dimension], v, compareValues); !found {
			e.values[dimension] = slices.Insert(e.values[dimension], at, v)
		}
	}
}

// hasValue reports whether dimension has a value that matches text, as written in a URL or an expression.
func (e *event) hasValue(dimension, text string) bool {
	return slices.ContainsFunc(e.values[dimension], func(v any) bool { return matchesText(text, v) })
}

func (m *Model) formatDay(t int64) string { return time.UnixMilli(t).In(m.zone).Format(time.DateOnly) }

func (m *Model) getRetentionCutoff(now int64) int64 { return now - int64(m.RetentionDays)*millisPerDay }

// filterEvents returns the events for which keep is true, sorted by time and then text.
func (m *Model) filterEvents(keep func(*event) bool) []*event {
	var events []*event
	for _, entityEvents := range m.events {
		for _, e := range entityEvents {
			if keep(e) {
				events = append(events, e)
			}
		}
	}
	slices.SortFunc(events, func(a, b *event) int {
		if a.time != b.time {
			return cmp.Compare(a.time, b.time)
		}
		return strings.Compare(a.text, b.text)
	})
	return events
}

// MarkPositionsStale records that a maintenance run in progress may be changing event positions.
func (m *Model) MarkPositionsStale() {
	m.staleDimensions["place"], m.staleDimensions["district"], m.libraryChanged = true, true, true
}
