package stay

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"spoor/schema"
)

const (
	minute, hour    = schema.Time(60_000), schema.Time(3_600_000)
	origin          = schema.Time(1_772_323_200_000) // a midnight
	metresPerDegree = 111_195.0
)

// newEvent returns an event on the equator, at a distance east of a point that is 50 m west of the antimeridian.
func newEvent(t schema.Time, east, north, radius float64) *schema.Event {
	return &schema.Event{Time: origin + t, Position: schema.NewGPSFix(north/metresPerDegree, math.Remainder(180+(east-50)/metresPerDegree, 360), radius)}
}

func findVisits(events []*schema.Event) (visits []Stay) {
	o := DefaultOptions()
	d := NewDetector(o, func(s *Stay) {
		if o.IsVisit(s) {
			visits = append(visits, *s)
		}
	})
	for _, e := range events {
		d.Add(e, true)
	}
	d.Flush()
	return visits
}

func TestDetectorHandlesGapsAndOutliers(t *testing.T) {
	type fix struct{ minute, east, radius float64 }
	generateWalk := func(radius float64) (fixes []fix) {
		for m := 0.0; m < 120; m += 0.5 {
			fixes = append(fixes, fix{m, m * 60 * 1.3, radius})
		}
		return fixes
	}
	for name, c := range map[string]struct {
		fixes    []fix
		expected string // the start, end and event count of each visit
	}{
		"two fixes span a night":             {[]fix{{0, 0, 10}, {720, 60, 10}}, "0-720:2 "},
		"a gap above MaxGap":                 {[]fix{{0, 0, 10}, {480, 0, 10}, {1440, 0, 10}, {1500, 0, 10}}, "0-480:2 1440-1500:2 "},
		"exactly MinDuration":                {[]fix{{0, 0, 10}, {5, 0, 10}, {60, 900, 10}, {64, 900, 10}}, "0-5:2 "},
		"a coarse fix that covers the stay":  {[]fix{{0, 0, 10}, {200, 1500, 2000}, {480, 0, 10}}, "0-480:3 "},
		"a coarse fix that misses the stay":  {[]fix{{0, 0, 10}, {200, 3000, 800}, {480, 0, 10}}, "0-480:3 "},
		"a burst with one coarse position":   {[]fix{{0, 0, 10}, {200, 3000, 800}, {201, 3000, 800}, {480, 0, 10}}, "0-480:4 "},
		"an unreachable fix":                 {[]fix{{0, 0, 10}, {10, 90_000, 30}, {20, 0, 10}}, "0-20:3 "},
		"a brief precise outlier":            {[]fix{{0, 0, 10}, {30, 0, 10}, {31, 900, 10}, {32, 0, 10}}, "0-32:4 "},
		"a precise fix elsewhere":            {[]fix{{0, 0, 10}, {60, 0, 10}, {300, 900, 10}, {600, 0, 10}, {660, 0, 10}}, "0-60:2 600-660:2 "},
		"a coarse fix across the city":       {[]fix{{0, 0, 10}, {60, 0, 10}, {300, 15_000, 800}, {600, 0, 10}, {660, 0, 10}}, "0-60:2 600-660:2 "},
		"repeated coarse fixes elsewhere":    {[]fix{{0, 0, 10}, {60, 0, 10}, {200, 3000, 800}, {400, 3000, 800}, {600, 0, 10}}, "0-60:2 200-400:2 "},
		"a coarse fix that covers two stays": {[]fix{{0, 0, 10}, {60, 0, 10}, {62, 300, 10}, {63, 0, 900}, {90, 300, 10}}, "0-60:2 62-90:3 "},
		"a night of cell fixes":              {[]fix{{0, 0, 900}, {200, 700, 900}, {480, 0, 900}}, "0-480:3 "},
		"a drive through one cell":           {[]fix{{0, 0, 3000}, {8, 0, 3000}}, ""},
		"a fix that covers a city":           {[]fix{{0, 0, 10}, {300, 0, 50_000}}, ""},
		"a walk with GPS":                    {generateWalk(10), ""},
		"a walk with WiFi":                   {generateWalk(90), ""},
		"a walk with cell fixes":             {generateWalk(600), ""},
	} {
		var events []*schema.Event
		for _, f := range c.fixes {
			events = append(events, newEvent(schema.Time(f.minute*float64(minute)), f.east, 0, f.radius))
		}
		actual := ""
		for _, v := range findVisits(events) {
			actual += fmt.Sprintf("%d-%d:%d ", (v.Start-origin)/minute, (v.End-origin)/minute, v.MarkedCount)
		}
		if actual != c.expected {
			t.Errorf("%s: got %q, expected %q", name, actual, c.expected)
		}
	}
}

type simulatedStay struct {
	start, end schema.Time
	east       float64
}

// simulateDays returns a commuter's stays, between which it travels at 8 m/s.
func simulateDays(random *rand.Rand, dayCount int) []simulatedStay {
	const home, work, shop = 0, 9000, 4000
	stays := []simulatedStay{{east: home}}
	for day := range schema.Time(dayCount) {
		for _, next := range [...]struct{ departureHour, east float64 }{{7, work}, {16.5, shop}, {19, home}} {
			last := &stays[len(stays)-1]
			last.end = day*24*hour + schema.Time((next.departureHour+random.Float64())*float64(hour))
			stays = append(stays, simulatedStay{start: last.end + schema.Time(math.Abs(next.east-last.east)/8*1000), east: next.east})
		}
	}
	stays[len(stays)-1].end = schema.Time(dayCount*24+7) * hour
	return stays
}

// sampleEvents mixes GPS, WiFi and cell fixes. Each radius holds the true position about 9 times in 10.
func sampleEvents(random *rand.Rand, stays []simulatedStay, interval schema.Time) (events []*schema.Event) {
	for t, i := schema.Time(0), 0; t < stays[len(stays)-1].end; t += interval/2 + schema.Time(random.Int64N(int64(interval))) {
		for t > stays[i].end {
			i++
		}
		east := stays[i].east
		if t < stays[i].start {
			east += (stays[i-1].east - east) * float64(stays[i].start-t) / float64(stays[i].start-stays[i-1].end)
		}
		radius := [...]float64{10, 20, 40, 60, 90, 800}[random.IntN(6)]
		events = append(events, newEvent(t, east+random.NormFloat64()*radius/2.15, random.NormFloat64()*radius/2.15, radius))
	}
	return events
}

func TestVisitsMatchSimulatedDays(t *testing.T) {
	for _, interval := range []time.Duration{20 * time.Second, 3 * time.Minute, 20 * time.Minute, 2 * time.Hour} {
		expectedCount, errorCount, step := 0, 0, toMillis(interval)
		for seed := range uint64(10) {
			random := rand.New(rand.NewPCG(seed, 0))
			stays := simulateDays(random, 7)
			visits := findVisits(sampleEvents(random, stays, step))
			for _, expected := range stays {
				if expected.end-expected.start < 3*step { // it may have fewer than two fixes
					continue
				}
				expectedCount++
				centre, tolerance := newCentroid(&newEvent(0, expected.east, 0, 0).Position), 3*step+3*minute
				if !slices.ContainsFunc(visits, func(v Stay) bool {
					return max(v.Start-origin-expected.start, origin+expected.start-v.Start, v.End-origin-expected.end, origin+expected.end-v.End) <= tolerance &&
						v.DistanceTo(&centre) <= max(30, 1.5*v.Accuracy)
				}) {
					errorCount++
					t.Logf("interval %s, seed %d: no visit matches %+v", interval, seed, expected)
				}
			}
			errorCount += max(len(visits)-len(stays), 0)
		}
		if errorCount*100 > expectedCount {
			t.Errorf("interval %s: %d missed or spurious visits in %d, expected at most 1%%", interval, errorCount, expectedCount)
		}
	}
}
