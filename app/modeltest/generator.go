package modeltest

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Events span generatedDays days and siteCount sites. Each site has two access points, and four sites share a cell tower.
const (
	generatedDays = 9
	siteCount     = 8
)

// Generator generates events that cover every edge case that the product supports.
type Generator struct {
	// EntityCount is the number of distinct entities to generate events for.
	EntityCount int

	spec            SchemaSpec
	random          *rand.Rand
	zone            *time.Location
	startMillis     int64
	generatedEvents []object
}

func newGenerator(m *Model, random *rand.Rand) *Generator {
	start := mustSucceed(time.ParseInLocation(time.DateOnly, m.FirstDay, m.zone))
	return &Generator{EntityCount: 12, spec: m.SchemaSpec, random: random, zone: m.zone, startMillis: start.UnixMilli()}
}

func pickRandom[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

// FormatEntityID returns the nth entity's id.
func FormatEntityID(n int) string {
	switch n % 3 {
	case 0:
		return fmt.Sprintf("c58faf29-71d3-4b6e-9a02-%012x", 0xabcdef000000+n)
	case 1:
		return strconv.Itoa(9007199254740993 + n)
	}
	return fmt.Sprintf("Ann é/%d", n)
}

func getSiteCoordinates(n int) (lat, lon float64) {
	return 40.70 + 0.004*float64(n%4), -74.05 + 0.03*float64(n/4)
}

func formatBSSID(site, n int) string { return fmt.Sprintf("14:e4:dd:2%d:1%d:cc", site, 5*n) }

// GenerateLibraryCSV returns a library file with the access points of half the sites.
func GenerateLibraryCSV() string {
	var file strings.Builder
	file.WriteString("bssid,lat,lon\n")
	for site := 0; site < siteCount; site += 2 {
		lat, lon := getSiteCoordinates(site)
		fmt.Fprintf(&file, "%s,%f,%f\n%s,%[2]f,%[3]f\n", formatBSSID(site, 0), lat, lon, formatBSSID(site, 1))
	}
	return file.String()
}

// GenerateEvents returns n new events and some duplicates, in random order.
func (g *Generator) GenerateEvents(n int) []string {
	var lines []string
	for range n {
		e := g.generateNextEvent()
		g.generatedEvents, lines = append(g.generatedEvents, e), append(lines, g.encodeEvent(e))
		if g.random.IntN(8) == 0 {
			lines = append(lines, g.encodeEvent(e))
		}
	}
	g.random.Shuffle(len(lines), func(i, j int) { lines[i], lines[j] = lines[j], lines[i] })
	return lines
}

// GenerateDuplicates returns n previously generated events, possibly in a different encoding.
func (g *Generator) GenerateDuplicates(n int) (lines []string) {
	for range n {
		lines = append(lines, g.encodeEvent(pickRandom(g.random, g.generatedEvents...)))
	}
	return lines
}

// GenerateRevisions returns n corrections, which change all but an event's entity, time and id.
func (g *Generator) GenerateRevisions(n int) (lines []string) {
	for len(lines) < n {
		if old := pickRandom(g.random, g.generatedEvents...); old[g.spec.ID] != nil {
			e := g.generateFields()
			e[g.spec.Entity], e[g.spec.Time], e[g.spec.ID], e["revision"] = old[g.spec.Entity], old[g.spec.Time], old[g.spec.ID], len(g.generatedEvents)
			g.generatedEvents, lines = append(g.generatedEvents, e), append(lines, g.encodeEvent(e))
		}
	}
	return lines
}

// GenerateEvent returns a new event of one entity at one time.
func (g *Generator) GenerateEvent(id string, at int64) string {
	e := g.generateFields()
	e[g.spec.Entity], e[g.spec.Time], e[g.spec.ID] = id, at, fmt.Sprint("own-", len(g.generatedEvents))
	g.generatedEvents = append(g.generatedEvents, e)
	return g.encodeEvent(e)
}

func (g *Generator) generateNextEvent() object {
	r, e := g.random, g.generateFields()
	entityID, at := FormatEntityID(min(r.IntN(g.EntityCount), r.IntN(g.EntityCount+3))), g.startMillis+r.Int64N(generatedDays*millisPerDay)
	switch kind := r.IntN(10); {
	case kind < 4 && len(g.generatedEvents) > 0: // the time is at or soon after that of another event of the entity
		other := pickRandom(r, g.generatedEvents...)
		entityID, at = other[g.spec.Entity].(string), other[g.spec.Time].(int64)+pickRandom[int64](r, 0, 0, 1, 40_000)
	case kind == 4: // the time is on a day boundary
		day := time.UnixMilli(at).In(g.zone)
		at = time.Date(day.Year(), day.Month(), day.Day(), 0, 0, 0, 0, g.zone).UnixMilli() - r.Int64N(2)
	case kind == 5: // the time is near the daylight saving time transition
		_, change := time.UnixMilli(g.startMillis).In(g.zone).ZoneBounds()
		at = change.UnixMilli() + (r.Int64N(13)-6)*20*60_000
	}
	e[g.spec.Entity], e[g.spec.Time] = entityID, at
	if r.IntN(5) > 0 {
		e[g.spec.ID] = pickRandom[any](r, len(g.generatedEvents)+1, fmt.Sprint("e", len(g.generatedEvents)), fmt.Sprintf("6780c78f%08x", len(g.generatedEvents)))
	}
	return e
}

func (g *Generator) generateFields() object {
	r := g.random
	type n = json.Number
	tag := func() any { return pickRandom[any](r, "red", "green", "blue", n("7"), "7", nil) }
	e := object{
		"app":     pickRandom[any](r, "shop", "shop", "maps", "chat", "say \"hi\"\n", []any{"shop", "maps"}),
		"event":   pickRandom(r, "open", "open", "purchase", "close"),
		"code":    pickRandom[any](r, n("12"), "12", n("12.0"), n("1.2e1"), n("9"), "9a", true, "true", false, n("-0.5"), ""),
		"amount":  pickRandom[any](r, n(fmt.Sprintf("%d.%02d", r.IntN(50), r.IntN(100))), n("-3"), "29.60", n("9007199254740993"), "none", []any{n("1"), n("2.5")}),
		"tags":    []any{tag(), tag(), []any{tag()}},
		"props":   object{"tier": pickRandom[any](r, "gold", "free", n("1"), nil), "cart": []any{object{"price": r.IntN(4)}, object{"price": r.IntN(4)}}},
		"venue":   pickRandom[any](r, "pier", "mall", n("12"), "12", n("31")),
		"friends": []any{pickRandom(r, "ann", "bo"), pickRandom[any](r, "bo", n("5"), "5")},
	}
	for _, name := range slices.Sorted(maps.Keys(e)) {
		if kind := r.IntN(12); kind < 3 {
			delete(e, name)
		} else if kind == 3 {
			e[name] = nil
		}
	}
	g.addLocationFields(e, r.IntN(siteCount))
	return e
}

func (g *Generator) addLocationFields(e object, site int) {
	r := g.random
	if r.IntN(3) > 0 {
		first := object{"bssid": formatBSSID(site, 0), "rssi": -40 - r.IntN(50)}
		if r.IntN(3) == 0 {
			first["connected"], first["ssid"] = true, "cafe"
		}
		e["wifi"] = []any{first, object{"bssid": formatBSSID(site, r.IntN(2))}}[:1+r.IntN(2)]
	}
	if r.IntN(2) == 0 {
		e["cell"] = []any{object{"radio": "lte", "mcc": 310, "mnc": 260, "area": 4097, "cell": 20003973 + 9000*(site/4), "rssi": -95}}
	}
	if r.IntN(2) == 0 {
		lat, lon := getSiteCoordinates(site)
		jitter := func(degrees float64) json.Number { return json.Number(fmt.Sprintf("%.6f", degrees+r.Float64()*0.0004)) }
		position := object{"lat": jitter(lat), "lon": jitter(lon)}
		if accuracy := pickRandom(r, 0, 5, 8, 12, 200, 201); accuracy > 0 {
			position["accuracy"] = accuracy
		}
		e["position"] = position
	}
}

// encodeEvent encodes e in one of several equivalent JSON forms, chosen at random.
func (g *Generator) encodeEvent(e object) string {
	e = maps.Clone(e)
	if g.random.IntN(2) == 0 {
		e[g.spec.Time] = time.UnixMilli(e[g.spec.Time].(int64)).In(g.zone).Format(time.RFC3339Nano)
	}
	if g.random.IntN(2) == 0 {
		return encodeJSON(e)
	}
	if id := e[g.spec.Entity].(string); len(id) == 36 {
		e[g.spec.Entity] = strings.ToUpper(id)
	} else if decimalPattern.MatchString(id) {
		e[g.spec.Entity] = json.Number(id)
	}
	return strings.ReplaceAll(encodeJSON(e), "14:e4:dd", "14:E4:DD")
}
