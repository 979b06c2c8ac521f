//go:build linux

package main

import (
	"bytes"
	"encoding/json"
	"os"
	"strings"
	"testing"

	"spoor/internal/testutil"
)

func TestCompareFlagsSuperlinearCost(t *testing.T) {
	for _, c := range []struct {
		name         string
		grows        bool
		small, large cost
		flagged      bool
	}{
		{"linear", false, cost{Units: 10, CPU: 1}, cost{Units: 100, CPU: 11}, false},
		{"quadratic", false, cost{Units: 10, CPU: 1}, cost{Units: 100, CPU: 100}, true},
		{"idle wait", false, cost{Units: 10, CPU: 1, Wall: 1}, cost{Units: 100, CPU: 10, Wall: 500}, false},
		{"too short to compare", false, cost{Units: 1, CPU: 0.001}, cost{Units: 1, CPU: 0.01}, false},
		{"larger unit", true, cost{Units: 5, CPU: 1}, cost{Units: 5, CPU: 10}, false},
		{"superlinear with a larger unit", true, cost{Units: 5, CPU: 1}, cost{Units: 5, CPU: 20}, true},
		{"bytes", false, cost{Units: 10, Bytes: 100}, cost{Units: 100, Bytes: 2000}, true},
	} {
		sc := scenario{steps: []step{{}, {name: c.name, grows: c.grows}}}
		rows := compareCosts(sc, []cost{c.small, c.small}, []cost{c.large, c.large})
		var table strings.Builder
		if err := printTable(&table, rows); err != nil || len(rows) != 1 || strings.Contains(table.String(), "GROWS") != c.flagged {
			t.Errorf("%s: expected flagged=%v: %v\n%s", c.name, c.flagged, err, &table)
		}
	}
}

func TestShapesProduceCompleteEvents(t *testing.T) {
	for name, c := range map[string]struct {
		shape         shape
		fields, cells int // the minimum field count, and the maximum cell tower count
	}{
		"hot tower": {shape{event: useSingleTower}, 14, 1},
		"wide":      {shape{event: addFreeFormFields}, 54, 1000},
	} {
		s := &environment{Events: 1000, directory: t.TempDir()}
		testutil.RequireNoError(t, c.shape.writeFiles(s))
		cells := map[any]bool{}
		err := forEachLine(s.path("events.jsonl"), func(line []byte) {
			var fields map[string]any
			var e event
			if json.Unmarshal(line, &fields) != nil || json.Unmarshal(line, &e) != nil || len(fields) < c.fields {
				t.Fatalf("%s: %s", name, line)
			}
			cells[e.Cell[0]] = true
		})
		if err != nil || len(cells) > c.cells || len(s.samples) < 20 {
			t.Errorf("%s: %d cells, %d samples: %v", name, len(cells), len(s.samples), err)
		}
		chunks, err := s.readChunks("events.jsonl", 300)
		content, _ := os.ReadFile(s.path("events.jsonl"))
		if err != nil || len(chunks) != (s.records+299)/300 || !bytes.Equal(bytes.Join(chunks, nil), content) {
			t.Errorf("%s: %d chunks do not contain all %d events: %v", name, len(chunks), s.records, err)
		}
	}
}

func TestInvalidOptionsAreRejected(t *testing.T) {
	for expected, o := range map[string]options{
		"unknown scenario": {Only: []string{"town"}},
		"requires --kafka": {Only: []string{"kafka"}},
		"at least 1000":    {Events: 10, Readings: 1000},
	} {
		if _, err := o.selectScenarios(); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected %q", err, expected)
		}
	}
}
