// Package demo loads synthetic data that ends at the current time, and returns example queries for it.
package demo

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"spoor/app/demo/city"
	"spoor/app/engine"
	"spoor/app/rulefile"
	"spoor/enrich/importer"
	"spoor/examples/rules"
	"spoor/query"
	"spoor/schema"
)

var errAllEventsRejected = errors.New("the schema rejected all of the demo's events")

// Summary has the server's URL, the number of loaded events and example commands.
type Summary struct {
	URL      string    `json:"url"`
	Events   int       `json:"events"`
	Examples []Example `json:"examples"`
}

// Example is a shell command and its description.
type Example struct {
	Purpose string `json:"purpose"`
	Command string `json:"command"`
}

// IngestFunc stores JSON Lines, and returns the number of accepted events.
type IngestFunc func(lines []byte) (accepted int, err error)

// Load generates and stores about eventCount events. The examples target the server at url.
func Load(ctx context.Context, e *engine.Engine, eventCount int, url string, ingestLines IngestFunc) (*Summary, error) {
	if allocatedCount, err := e.Index.Dictionary.ReadOrdinalLimit(ctx); err != nil {
		return nil, err
	} else if allocatedCount > 0 {
		return nil, fmt.Errorf("the store already has entities (%d ordinals allocated), and the demo would add synthetic ones: use `spoor serve`, or another --store", allocatedCount)
	}
	if eventCount < 1000 {
		return nil, fmt.Errorf("the demo requires --events of 1000 or more, got %d", eventCount)
	}
	if e.Schema().Entity == "station" {
		return loadTelemetry(ctx, e, eventCount, url, ingestLines)
	}
	return loadCity(ctx, e, eventCount, url, ingestLines)
}

// newCityOptions returns options for a city in the time zone of end.
func newCityOptions(eventCount int, end time.Time) city.Options {
	o := city.DefaultOptions(eventCount, 1)
	o.Start, o.End = end.AddDate(0, 0, -o.Days), end
	return o
}

func loadCity(ctx context.Context, e *engine.Engine, eventCount int, url string, ingestLines IngestFunc) (*Summary, error) {
	o := newCityOptions(eventCount, time.Now().In(e.Schema().Zone))
	wifi, cells, lines := city.New(o).GenerateFiles()
	exampleTower, exampleEvents := city.GenerateExampleDevices(o.End)
	cells, lines = append(cells, exampleTower...), append(lines, exampleEvents...)
	for _, library := range [][]byte{wifi, cells} {
		if _, err := importer.Load(ctx, e.Library, bytes.NewReader(library)); err != nil {
			return nil, err
		}
	}
	accepted, err := ingestLines(lines)
	if err != nil {
		return nil, err
	}
	if accepted == 0 {
		return nil, errAllEventsRejected
	}
	examples, err := buildCityExamples(ctx, e, url)
	if err == nil && slices.Contains(e.Schema().Entities, schema.ConnectedName) { // one example rule requires this entity type
		var ruleExamples []Example
		ruleExamples, err = publishRules(ctx, e, url)
		examples = append(examples, ruleExamples...)
	}
	return &Summary{URL: url, Events: accepted, Examples: examples}, err
}

func buildCityExamples(ctx context.Context, e *engine.Engine, url string) ([]Example, error) {
	segment, err := e.Querier.QuerySegment(ctx, query.SegmentRequest{Where: "true", Members: 1})
	if err != nil {
		return nil, err
	}
	device := query.Subject{Type: e.Schema().Entity, ID: segment.Members[0], Window: schema.UnboundedWindow()}
	accessPoints, err := e.Querier.GetValues(ctx, device, query.ValuesOptions{Dimension: schema.WiFiField})
	if err != nil {
		return nil, err
	}
	entity := fmt.Sprintf("%s/v1/entities/%s/%s", url, device.Type, device.ID)
	examples := []Example{
		{"One device's last week", fmt.Sprintf("curl '%s?from=-7d&dimensions=app,wifi,place&limit=3'", entity)},
		{"Its newest events, with their positions filled in", fmt.Sprintf("curl '%s/timeline?limit=2'", entity)},
		{"Android users who bought something this week, by brand", fmt.Sprintf(`curl %s/v1/segments/query -d `+
			`'{"where": "seen(\"os\", \"android\") && seen(\"event\", \"purchase\", \"-7d\", \"now\")", "breakdown": "brand", "limit": 3}'`, url)},
	}
	if len(accessPoints.Values) > 0 {
		examples = append(examples, Example{"Other devices that observed that device's most frequent WiFi",
			fmt.Sprintf("curl '%s/v1/entities/wifi/%s/dimensions/%s?limit=3'", url, accessPoints.Values[0].Value, device.Type)})
	}
	return examples, nil
}

// publishRules publishes the example rules, and returns commands that evaluate them for the example devices.
func publishRules(ctx context.Context, e *engine.Engine, url string) ([]Example, error) {
	entries, err := rules.Files.ReadDir(".")
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		text, err := rules.Files.ReadFile(entry.Name())
		if err != nil {
			return nil, err
		}
		f, err := rulefile.Parse(entry.Name(), text)
		if err == nil {
			_, err = e.Rules.Publish(ctx, f.Name, f.Definition)
		}
		if err != nil {
			return nil, err
		}
	}
	return []Example{
		{"A rule: has this device moved faster than it could have, and how fast?",
			fmt.Sprintf("curl '%s/v1/rules/impossible-travel/results/%s?explain=true'", url, city.TravellerID)},
		{"Another: where does this one seem to live and work?", fmt.Sprintf("curl %s/v1/rules/home-and-work/results/%s", url, city.CommuterID)},
	}, nil
}
