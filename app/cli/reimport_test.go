package cli

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestParquetExportIngestsAsTheSameEvents(t *testing.T) {
	directory := t.TempDir()
	exportEvents := func(f cliHarness) []string {
		path := filepath.Join(directory, "events.jsonl")
		f.expectCommand(0, "export -o "+path, "")
		text, err := os.ReadFile(path)
		f.requireNoError(err)
		return slices.Sorted(strings.Lines(string(text)))
	}
	source := newCLIHarness(t)
	source.expectCommand(0, "library import -", oneStationCSV)
	source.expectCommand(0, "ingest -", formatEvent("located", `,"id":2,"amount":5.25,"json":"x","entity_key":"k"`)+
		formatEvent("gps", `,"revision":3,"position":{"lat":48.1,"lon":11.5,"accuracy":4,"speed":2},"tags":["a",{"b":1}]`)+
		formatEvent("reserved", `,"id":"null","place":"home","district":1,"sent":{"a":1},"position":{"lat":1,"lon":2,"source":"network"}`)+
		`{"device":"ignored","time":1772344800,"wifi":[{"bssid":"a4:00:00:00:00:01"},{"ssid":"x"}],"cell":[{"mcc":1}]}`, `"located":4`)
	expected := exportEvents(source)
	path := filepath.Join(directory, "events.parquet")
	source.expectCommand(0, "export -o "+path, "")
	for _, target := range []cliHarness{source, newCLIHarness(t)} {
		for _, flags := range []string{"", "--rename entity=device "} {
			target.expectCommand(0, "ingest "+flags+path, "", `"accepted":4`)
			if actual := exportEvents(target); !slices.Equal(actual, expected) {
				t.Errorf("flags %q: events are\n%s\nexpected\n%s", flags, actual, expected)
			}
		}
	}

	enrichedPath := filepath.Join(directory, "enriched.jsonl")
	source.expectCommand(0, "export --enriched -o "+enrichedPath, "")
	source.expectCommand(0, "ingest "+enrichedPath, "", `"accepted":4`)
	if actual := exportEvents(source); !slices.Equal(actual, expected) {
		t.Errorf("after ingesting the enriched export, events are\n%s\nexpected\n%s", actual, expected)
	}
	ownKey := `"entity_key":"` + strings.Repeat("ab", 16) + `"}`
	source.expectCommand(0, "ingest -", `{"device":"own","time":1772344800,`+ownKey)
	source.expectCommand(0, "export", "", ownKey)

	source.expectCommand(0, "export --cells -o "+path, "")
	source.expectCommand(1, "ingest --rename entity=device "+path, "", "without --cells", `"accepted":0`)
}

func TestExportConvertedToCSVIngestsItsEvents(t *testing.T) {
	f := newCLIHarness(t)
	f.expectCommand(1, "ingest -", "entity,entity_key,time,json\n"+`a,00,x,"{""time"":1772344800,""device"":""a"",""n"":1,""place"":""u281z7j""}"`+"\nb,00,x,\n",
		`"accepted":1`, "line 3: column json: not an exported event")
	f.expectCommand(0, "export", "", `{"time":"2026-03-01T06:00:00.000Z","device":"a","n":1}`)
}
