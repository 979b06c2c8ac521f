package export

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"

	"spoor/app/engine/enginetest"
	"spoor/ingest/file"
	"spoor/internal/testutil"
)

// exportParquet exports an event for each of fields, and returns the file and its rows in that order.
func exportParquet(t *testing.T, fields ...string) (*enginetest.Engine, []byte, []map[string]any) {
	t.Helper()
	e := enginetest.New(t, enginetest.Options{})
	var records []string
	for i, members := range fields {
		records = append(records, fmt.Sprintf(`{"device":"a","time":%d,%s}`, 1772344800+i, members))
	}
	e.MustSendRecords(records...)
	var output bytes.Buffer
	runExport(t, e, newFullExportOptions(), NewParquetTarget(&output, e.Schema()))
	return e, output.Bytes(), readRows(t, &output)
}

func readRows(t *testing.T, output *bytes.Buffer) (rows []map[string]any) {
	for _, row := range readParquet[any](t, output) {
		rows = append(rows, row.(map[string]any))
	}
	return rows
}

// formatColumn returns a column's values as a JSON list.
func formatColumn(t *testing.T, rows []map[string]any, name string) string {
	var values []any
	for _, row := range rows {
		value, exists := row[name]
		if !exists {
			t.Fatalf("no column is named %q in %v", name, row)
		}
		values = append(values, value)
	}
	text, err := json.Marshal(values)
	testutil.RequireNoError(t, err)
	return string(text)
}

func TestParquetExportHasTypedColumns(t *testing.T) {
	e, data, rows := exportParquet(t,
		`"n":9007199254740993,"price":2,"precise":-0.5,"huge":1e400,"ok":true,"mixed":12,"cart":{"sku":"x","items":[{"n":1},{"n":2.5}]},"grid":[[1],[],[2,null]],`+
			`"lat":"north","field_lat":1,"Plan":"A","plan":"b","":0,"none":{},"wifi":[{"bssid":"a4:00:00:00:00:01","ssid":"café","rssi":-61}]`,
		`"n":-1,"price":29.66,"precise":18446744073709551615,"huge":1,"ok":false,"mixed":"12","cart":{"items":[]},"cell":{"radio":"lte","mcc":262,"mnc":1,"area":7,"cell":9}`,
		`"mixed":[true],"place":"home","position":{"lat":1.5,"lon":2}`)
	for name, expected := range map[string]string{
		"n":               `[9007199254740993,-1,null]`,
		"price":           `[2,29.66,null]`,
		"huge":            `["1e400","1",null]`,
		"ok":              `[true,false,null]`,
		"mixed":           `[{"list":null,"number":12,"string":null},{"list":null,"number":null,"string":"12"},{"list":[true],"number":null,"string":null}]`,
		"cart":            `[{"items":[{"n":1},{"n":2.5}],"sku":"x"},{"items":[],"sku":null},null]`,
		"grid":            `[[[1],[],[2,null]],null,null]`,
		"lat":             `[null,null,1.5]`,
		"field_lat":       `[1,null,null]`,
		"field_field_lat": `["north",null,null]`,
		"plan":            `["b",null,null]`,
		"field_Plan":      `["A",null,null]`,
		"field_":          `[0,null,null]`,
		"sent":            `[null,null,{"place":"home"}]`,
		"wifi_details":    `[[{"bssid":"a4:00:00:00:00:01","connected":false,"rssi":-61,"ssid":"café"}],[],[]]`,
		"cell_details":    `[[],[{"area":7,"cell":9,"mcc":262,"mnc":1,"radio":"lte","rssi":null}],[]]`,
		"other_fields":    `[null,null,null]`,
	} {
		if actual := formatColumn(t, rows, name); actual != expected {
			t.Errorf("%s: got %s, expected %s", name, actual, expected)
		}
	}

	// Ingesting the file gives the same events. With a json column of another name, the typed columns are read instead.
	expected, _ := exportJSONLines(t, e, newFullExportOptions(), false)
	for rename, parts := range map[string][]string{"json": expected, "JSON": {`"precise":-0.5`, `"precise":18446744073709551615`, `"none":{}`}} {
		copied := enginetest.New(t, enginetest.Options{})
		options := file.Options{Schema: e.Schema()}
		if rename != "json" {
			options.Rename = map[string]string{"entity": "device"}
		}
		_, err := file.Ingest(t.Context(), copied.Pipeline, bytes.NewReader(bytes.ReplaceAll(data, []byte("\x04json"), []byte("\x04"+rename))), options)
		testutil.RequireNoError(t, err)
		actual, _ := exportJSONLines(t, copied, newFullExportOptions(), false)
		for _, part := range parts {
			if len(actual) != len(expected) || !strings.Contains(strings.Join(actual, ""), part) {
				t.Errorf("%q lacks %s", actual, part)
			}
		}
	}
}

// Fields keep their values for runs of events, and appear, disappear and move. Runs span batches of rows.
func TestParquetColumnsMatchJSONColumn(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	values := map[string][]string{
		"text": {`"x"`, `"y"`}, "integer": {"1", "2"}, "double": {"1.5", "2"}, "flag": {"true", "false"}, "list": {"[1]", "[]"}, "object": {`{"a":1}`, `{"a":2}`},
	}
	names, current := slices.Sorted(maps.Keys(values)), map[string]string{}
	var fields []string
	for range 300 {
		if name := names[random.IntN(len(names))]; random.IntN(3) == 0 {
			delete(current, name)
		} else {
			current[name] = values[name][random.IntN(2)]
		}
		if random.IntN(10) == 0 {
			slices.Reverse(names)
		}
		members := fmt.Sprintf(`"wifi":["a4:00:00:00:00:%02x"]`, random.IntN(100))
		for _, name := range names {
			members += fmt.Sprintf(",%q:%s", name, cmp.Or(current[name], "null"))
		}
		fields = append(fields, members)
	}
	_, _, rows := exportParquet(t, fields...)
	if len(rows) != len(fields) {
		t.Fatalf("got %d rows, expected %d", len(rows), len(fields))
	}
	for i, members := range fields {
		var sent, exported map[string]any
		testutil.RequireNoError(t, errors.Join(json.Unmarshal([]byte("{"+members+"}"), &sent), json.Unmarshal([]byte(rows[i]["json"].(string)), &exported)))
		for _, name := range append(names, "wifi") {
			expected := formatColumn(t, []map[string]any{sent}, name)
			if actual := formatColumn(t, rows[i:i+1], name); actual != expected || name != "wifi" && !reflect.DeepEqual(exported[name], sent[name]) {
				t.Fatalf("row %d: %s is %s, and %v in json, expected %s", i, name, actual, exported[name], expected)
			}
		}
	}
}

func TestParquetExportLimitsColumnCount(t *testing.T) {
	var fields []string
	for i := range maxTypeCount + 1 {
		fields = append(fields, fmt.Sprintf(`"scores":{"key%d":%[1]d}`, i))
	}
	_, _, rows := exportParquet(t, fields...)
	if actual := formatColumn(t, rows[7:8], "scores"); actual != `[{"key7":7}]` || len(rows[0]) != len(eventFields)+1 {
		t.Errorf("got %s and %d columns, expected one map", actual, len(rows[0]))
	}

	members := make([]string, maxTypeCount)
	for i := range members {
		members[i] = fmt.Sprintf(`"f%d":%[1]d`, i)
	}
	_, _, rows = exportParquet(t, strings.Join(members, ","), `"f1":5,"last":[1]`)
	if actual := formatColumn(t, rows, "other_fields") + formatColumn(t, rows, "f1"); actual != `[null,"{\"last\":[1]}"][1,5]` {
		t.Errorf("got %s", actual)
	}
}

// lateEventTarget calls afterPrepare between the two passes.
type lateEventTarget struct {
	*eventFile
	afterPrepare func()
}

func (l lateEventTarget) prepare(scan func(Target) error) error {
	defer l.afterPrepare()
	return l.eventFile.prepare(scan)
}

func TestParquetExportKeepsTypesThatArriveAfterInference(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{})
	e.MustSendRecords(formatEvent("a", 1, `,"n":1,"o":{"a":1},"s":"x"`))
	var output bytes.Buffer
	runExport(t, e, newFullExportOptions(), lateEventTarget{&eventFile{output: &output, schema: e.Schema()}, func() {
		e.MustSendRecords(formatEvent("a", 2, `,"n":1.5,"o":{"b":1},"s":"y","new":true`))
	}})
	rows := readRows(t, &output)
	actual := formatColumn(t, rows, "n") + formatColumn(t, rows, "s") + formatColumn(t, rows, "other_fields")
	if expected := `[1,null]["x","y"][null,"{\"n\":1.5,\"o\":{\"b\":1},\"new\":true}"]`; actual != expected {
		t.Errorf("got %s, expected %s", actual, expected)
	}
}

func TestEmptyParquetExportHasFixedColumns(t *testing.T) {
	_, data, _ := exportParquet(t)
	f, err := parquet.OpenFile(bytes.NewReader(data), int64(len(data)))
	testutil.RequireNoError(t, err)
	var names []string
	for _, field := range f.Schema().Fields() {
		names = append(names, field.Name())
	}
	expected := strings.Fields("entity entity_key time id revision lat lon accuracy position_source place district wifi cell json wifi_details cell_details other_fields")
	if !slices.Equal(names, expected) {
		t.Errorf("got %q", names)
	}
}
