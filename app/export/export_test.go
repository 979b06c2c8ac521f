package export

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"

	"spoor/app/engine/enginetest"
	"spoor/app/maintain"
	"spoor/internal/table"
	"spoor/internal/testutil"
	"spoor/query"
	"spoor/schema"
	"spoor/store"
)

const libraryCSV = "bssid,lat,lon\na4:00:00:00:00:01,39.9,116.4\n"

func newFullExportOptions() Options {
	return Options{Window: schema.UnboundedWindow(), Split: store.NewFullSplit()}
}

func runExport(t *testing.T, e *enginetest.Engine, o Options, target Target) Summary {
	t.Helper()
	summary, err := Run(t.Context(), e.Engine, o, target)
	testutil.RequireNoError(t, err)
	return summary
}

func sortLines(text string) []string { return slices.Sorted(strings.Lines(text)) }

func exportJSONLines(t *testing.T, e *enginetest.Engine, o Options, enriched bool) ([]string, Summary) {
	t.Helper()
	var out strings.Builder
	summary := runExport(t, e, o, NewJSONLinesTarget(&out, e.Schema(), enriched))
	return sortLines(out.String()), summary
}

func formatEvent(device string, day int, extraFields string) string {
	return fmt.Sprintf(`{"device":%q,"time":"2026-03-%02dT00:00:00Z"%s}`, device, day, extraFields)
}

func TestJSONLinesRoundTripThroughIngest(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{})
	e.ImportLibrary(libraryCSV)
	e.MustSendRecords(
		formatEvent("located", 1, `,"wifi":[{"bssid":"a4:00:00:00:00:01","rssi":-50,"band":5}]`),
		formatEvent("fix", 1, `,"position":{"lat":1.5,"lon":2,"accuracy":6,"speed":3},"place":"home","sent":{"a":1}`),
		formatEvent("ignored", 1, `,"wifi":[{"bssid":"02:00:00:00:00:00"},{"bssid":"a4:00:00:00:00:01"}],"cell":{"mcc":460}`),
		formatEvent("coarse", 1, `,"position":{"lat":1,"lon":2,"source":"ip"},"id":7,"revision":2,"cart":{"items":[1,"é\n"]}`),
	)
	expected, _ := exportJSONLines(t, e, newFullExportOptions(), true)
	sent, _ := exportJSONLines(t, e, newFullExportOptions(), false)
	other := enginetest.New(t, enginetest.Options{})
	other.ImportLibrary(libraryCSV)
	other.MustSendRecords(sent...)
	e.MustSendRecords(sent...)
	reexported, _ := exportJSONLines(t, e, newFullExportOptions(), true)
	copied, _ := exportJSONLines(t, other, newFullExportOptions(), false)
	if len(expected) != 4 || !slices.Equal(reexported, expected) || !slices.Equal(copied, sent) {
		t.Fatalf("exported %s; after re-ingest got %s from the same store and %s from another", expected, reexported, copied)
	}
}

// replica is an incremental consumer's copy of the events, by entity key and time.
type replica map[[2]string][]string

func parseReplica(t *testing.T, lines []string) replica {
	r := replica{}
	for _, line := range lines {
		var row map[string]any
		testutil.RequireNoError(t, json.Unmarshal([]byte(line), &row))
		rowKey := [2]string{row["entity_key"].(string), row["time"].(string)}
		r[rowKey] = append(r[rowKey], line)
	}
	return r
}

func TestIncrementalExportsReproduceFullExport(t *testing.T) {
	for seed := range uint64(12) {
		random, clock := rand.New(rand.NewPCG(seed, 0)), enginetest.NewClock("2026-04-01T00:00:00Z")
		e, replicated, token := enginetest.New(t, enginetest.Options{Clock: clock}), replica{}, ""
		for step := range 60 {
			device := fmt.Sprint("d", random.IntN(6))
			switch n := random.IntN(20); {
			case step == 30:
				e.ImportLibrary(libraryCSV)
			case n < 10:
				e.MustSendRecords(formatEvent(device, 1+random.IntN(9), fmt.Sprintf(`,"id":%d,"revision":%d,"wifi":[{"bssid":"a4:00:00:00:00:01"}]`, random.IntN(2), random.IntN(3))))
			case n < 13:
				e.Maintain()
			case n < 14:
				e.Erase(device)
			default:
				o, erasures := newFullExportOptions(), new(strings.Builder)
				o.Since, o.Erasures = token, erasures
				changes, summary := exportJSONLines(t, e, o, true)
				for erasure := range strings.FieldsSeq(erasures.String()) {
					key, before, _ := strings.Cut(erasure, ",")
					maps.DeleteFunc(replicated, func(rowKey [2]string, _ []string) bool { return rowKey[0] == key && rowKey[1] < before })
				}
				maps.Copy(replicated, parseReplica(t, changes))
				all, _ := exportJSONLines(t, e, newFullExportOptions(), true)
				if token = summary.Token; !maps.EqualFunc(replicated, parseReplica(t, all), slices.Equal) {
					t.Fatalf("seed %d, step %d: replica is %v, expected %v", seed, step, replicated, all)
				}
			}
		}
	}
}

func TestTokenOmitsUnchangedEvents(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{})
	e.MustSendRecords(formatEvent("a", 1, ""), formatEvent("a", 9, ""), formatEvent("b", 1, ""))
	e.Maintain()
	o := newFullExportOptions()
	o.Window.To = enginetest.MustParseTime("2026-03-05T00:00:00Z")
	expectEventCount := func(events int64, scenario string) {
		t.Helper()
		_, summary := exportJSONLines(t, e, o, true)
		if o.Since = summary.Token; summary.Events != events {
			t.Fatalf("%s: exported %d events, expected %d", scenario, summary.Events, events)
		}
	}
	expectEventCount(2, "a window")
	o.Window = schema.UnboundedWindow()
	expectEventCount(1, "a wider window")
	e.MustSendRecords(formatEvent("a", 3, ""))
	expectEventCount(1, "a late event")
	expectEventCount(0, "no change")
	if _, err := Run(t.Context(), enginetest.New(t, enginetest.Options{}).Engine, o, nil); err == nil {
		t.Error("expected an error for a token from another store")
	}
	o.Split = store.Split{Count: 2}
	expectEventCount(0, "a shard of a whole export")
	o.Split.Index = 1
	if _, err := Run(t.Context(), e.Engine, o, nil); err == nil {
		t.Error("expected an error for a token from another shard")
	}
}

func TestErasureBoundCoversFutureEventsAndLaterEventsAreReexported(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{Clock: enginetest.NewClock("2026-03-01T12:00:00Z")})
	e.MustSendRecords(formatEvent("z", 2, ""))
	e.Erase("z")
	e.MustSendRecords(`{"device":"z","time":"2026-03-01T12:00:01Z"}`)
	o := newFullExportOptions()
	for range 2 {
		var erasures strings.Builder
		o.Erasures = &erasures
		lines, summary := exportJSONLines(t, e, o, false)
		if len(lines) != 1 || !strings.Contains(lines[0], "12:00:01") || !strings.Contains(erasures.String(), ",2026-03-02T00:00:00.001Z") {
			t.Fatalf("exported %q, with erasures %q", lines, erasures.String())
		}
		o.Since = summary.Token
	}
}

func TestShardsPartitionExportAndOmitErasedEntities(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{})
	var lines []string
	for i := range 9000 {
		lines = append(lines, formatEvent(fmt.Sprint("d", i), 1, ""))
	}
	e.MustSendRecords(lines...)
	e.Erase("d7")
	var events, dictionary strings.Builder
	for shard := range 3 {
		o := Options{Window: schema.UnboundedWindow(), Split: store.Split{Index: shard, Count: 3}}
		runExport(t, e, o, NewJSONLinesTarget(&events, e.Schema(), false))
		members, err := SelectMembers(t.Context(), e.Engine, "true", o.Split)
		if err != nil || members.WriteDictionary(t.Context(), table.NewWriter(&dictionary)) != nil || members.Count() == 0 {
			t.Fatalf("shard %d: %v", shard, err)
		}
	}
	for text, expected := range map[string][2]int{events.String(): {8999, 8999}, dictionary.String(): {9002, 9000}} {
		all := sortLines(text)
		if actual := [2]int{len(all), len(slices.Compact(all))}; actual != expected || strings.Contains(text, `"d7"`) || strings.Contains(text, "\nd7,") {
			t.Errorf("got %v lines and distinct lines, expected %v without d7", actual, expected)
		}
	}
}

// eventColumns and cellColumns are the columns that programs rely on.
type eventColumns struct {
	Entity   string   `parquet:"entity"`
	ID       *string  `parquet:"id"`
	Lat      *float64 `parquet:"lat"`
	Accuracy *float64 `parquet:"accuracy"`
	Place    *string  `parquet:"place"`
	District *string  `parquet:"district"`
	WiFi     []string `parquet:"wifi,list"`
	JSON     string   `parquet:"json"`
}

type cellColumns struct {
	Entity    string `parquet:"entity"`
	Dimension string `parquet:"dimension"`
	Value     string `parquet:"value"`
	Count     int64  `parquet:"count"`
}

func readParquet[T any](t *testing.T, file *bytes.Buffer) []T {
	t.Helper()
	rows, err := parquet.Read[T](bytes.NewReader(file.Bytes()), int64(file.Len()))
	testutil.RequireNoError(t, err)
	return rows
}

func TestParquetExportWritesEventsAndCells(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{})
	e.MustSendRecords(formatEvent("a", 1, `,"id":1,"tag":["x","x",12],"cart":{"size":"12"}`), formatEvent("a", 1, `,"id":2,"tag":"12"`),
		formatEvent("a", 2, `,"position":{"lat":39.9,"lon":116.4},"wifi":[{"bssid":"a4:00:00:00:00:01"},{"bssid":"a4:00:00:00:00:02"}]`))
	var file bytes.Buffer
	runExport(t, e, newFullExportOptions(), NewParquetTarget(&file, e.Schema()))
	events := readParquet[eventColumns](t, &file)
	if first, last := events[0], events[len(events)-1]; len(events) != 3 || first.Lat != nil || first.Place != nil || len(first.WiFi) != 0 ||
		last.ID != nil || *last.Lat != 39.9 || last.Accuracy != nil || *last.District != "wx4fb" || len(last.WiFi) != 2 || !strings.Contains(last.JSON, "gps") {
		t.Errorf("unexpected rows %+v", events)
	}
	file.Reset()
	runExport(t, e, Options{Window: schema.Window{To: enginetest.MustParseTime("2026-03-02T00:00:00Z")}, Split: store.NewFullSplit()}, NewParquetCellTarget(&file))
	var cells []string
	for _, c := range readParquet[cellColumns](t, &file) {
		cells = append(cells, fmt.Sprintf("%s %s=%s %d", c.Entity, c.Dimension, c.Value, c.Count))
	}
	if slices.Sort(cells); !slices.Equal(cells, []string{"a cart.size=12 1", "a tag=12 2", "a tag=x 1"}) {
		t.Errorf("unexpected cells %q", cells)
	}
}

func TestSeriesExportWritesOneRowPerPeriod(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{})
	e.MustSendRecords(formatEvent("+1", 2, `,"n":1`), formatEvent("+1", 3, `,"n":"2.50"`), formatEvent("+1", 9, `,"n":-4`), formatEvent("b", 9, `,"n":"none"`))
	for verbatim, id := range map[bool]string{true: "+1", false: "'+1"} {
		var out strings.Builder
		week, _ := query.ParseStep("1w")
		target, err := NewSeriesTarget(&out, e.Schema(), SeriesOptions{Dimensions: []string{"n"}, Step: week, Verbatim: verbatim})
		testutil.RequireNoError(t, err)
		runExport(t, e, newFullExportOptions(), target)
		expected := fmt.Sprintf("entity,dimension,time,count,min,max,sum,mean,entity_key\n"+
			"%[1]s,n,2026-03-02T00:00:00.000Z,2,1,2.5,3.5,1.75,%[2]x\n%[1]s,n,2026-03-09T00:00:00.000Z,1,-4,-4,-4,-4,%[2]x\n", id, e.Journal.LastState().ComputeKey("+1"))
		if out.String() != expected {
			t.Errorf("got\n%sexpected\n%s", &out, expected)
		}
	}
}

func FuzzToken(f *testing.F) {
	current := &changeToken{Store: "s", CompactedEpoch: 3}
	f.Add(current.String())
	f.Fuzz(func(t *testing.T, text string) {
		if since, err := current.parsePrevious(text); err == nil && (since.Store != current.Store || since.CompactedEpoch > current.CompactedEpoch) {
			t.Fatalf("invalid token %q was accepted", text)
		}
	})
}

func TestTokenOmitsDeferredEvents(t *testing.T) {
	e, o := enginetest.New(t, enginetest.Options{}), newFullExportOptions()
	var report maintain.Report
	for day := 1; day <= 2; day++ { // the first periodic run defers nothing
		e.MustSendRecords(formatEvent("a", day, ""))
		report = e.MaintainWithOptions(maintain.Options{Incremental: true})
	}
	_, summary := exportJSONLines(t, e, o, true)
	o.Since = summary.Token
	if _, summary = exportJSONLines(t, e, o, true); summary.Events != 0 || report.Deferred != 1 {
		t.Errorf("exported %d events again, after a run that deferred %d; expected 0 and 1", summary.Events, report.Deferred)
	}
}
