package demo

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"spoor/app/engine"
	"spoor/query/expr"
)

const (
	gateCount = 10
	// Only floodedGate exceeds alarmLevel, in metres, and only near the end of the data.
	floodedGate = 7
	alarmLevel  = 3.0
)

// generateReadings returns about n sluice gate readings, one per gate per second, up to end.
func generateReadings(n int, end time.Time) (lines []byte) {
	random := rand.New(rand.NewPCG(1, 2))
	seconds := n / gateCount
	for second := range seconds {
		at, progress := end.Add(time.Duration(second+1-seconds)*time.Second), float64(second)/float64(seconds)
		for gate := 1; gate <= gateCount; gate++ {
			level, status := 1.8+0.4*math.Sin(4*math.Pi*progress+float64(gate))+0.004*random.NormFloat64(), "ok"
			if gate == floodedGate {
				level += 1.8 * math.Pow(progress, 12)
			}
			if level > alarmLevel {
				status = "high"
			}
			lines = fmt.Appendf(lines, `{"station":"gate-%d","time":%d,"level":%.3f,"flow":%.1f,"status":%q}`+"\n",
				gate, at.UnixMilli(), level, 12*math.Pow(level, 1.5), status)
		}
	}
	return lines
}

func loadTelemetry(ctx context.Context, e *engine.Engine, eventCount int, url string, ingestLines IngestFunc) (*Summary, error) {
	accepted, err := ingestLines(generateReadings(eventCount, time.Now().Truncate(time.Second)))
	if err != nil {
		return nil, err
	}
	if accepted == 0 {
		return nil, errAllEventsRejected
	}
	_, err = e.Rules.Publish(ctx, "high-water", expr.Definition{
		Description: "The water is above the alarm level.",
		Expr:        fmt.Sprintf(`latest("level") > %.1f`, alarmLevel),
		Message:     `The water is at {{ latest("level") }} m.`,
	})
	if err != nil {
		return nil, err
	}
	gate := fmt.Sprint("gate-", floodedGate)
	station := url + "/v1/entities/station/" + gate
	return &Summary{URL: url, Events: accepted, Examples: []Example{
		{"One gate's water level over the last hour", fmt.Sprintf("curl '%s/series/level?from=-60m&step=10m'", station)},
		{"Its newest readings", fmt.Sprintf("curl '%s/timeline?limit=2'", station)},
		{"Is its water above the alarm level, and why", fmt.Sprintf("curl '%s/v1/rules/high-water/results/%s?explain=true'", url, gate)},
		{"The gates that have reported high water", fmt.Sprintf(`curl %s/v1/segments/query -d '{"where": "seen(\"status\", \"high\")", "members": 10}'`, url)},
	}}, nil
}
