package file

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/parquet-go/parquet-go"
	"pgregory.net/rapid"

	"spoor/ingest"
	"spoor/internal/testutil"
	"spoor/schema"
)

// decodeEvents returns the events of input as JSON, and then its rejections.
func decodeEvents(t testing.TB, input []byte, o Options) (events []string, rejections []ingest.Rejection) {
	t.Helper()
	if o.Schema == nil {
		o.Schema = newTestSchema()
	}
	sink := ingest.NewDryRun(o.Schema, nil)
	sink.Visit = func(_ context.Context, decoded []schema.Event) error {
		for i := range decoded {
			events = append(events, string(o.Schema.AppendJSON(nil, &decoded[i])))
		}
		return nil
	}
	o.OnReject = func(r ingest.Rejection) { rejections = append(rejections, r) }
	_, err := Ingest(context.Background(), sink, bytes.NewReader(input), o)
	testutil.RequireNoError(t, err)
	return events, rejections
}

// typedValue is a Parquet value and its column's type.
type typedValue struct {
	node  parquet.Node
	value any
}

func newText(text string) typedValue { return typedValue{parquet.String(), text} }
func newInt64(n int64) typedValue    { return typedValue{parquet.Int(64), n} }
func newDouble(f float64) typedValue { return typedValue{parquet.Leaf(parquet.DoubleType), f} }

// writeParquetRow returns a file of one row. Columns are in name order.
func writeParquetRow(t testing.TB, values map[string]typedValue, options ...parquet.WriterOption) []byte {
	t.Helper()
	group := parquet.Group{}
	for name, v := range values {
		group[name] = parquet.Optional(v.node)
	}
	var row parquet.Row
	for column, field := range group.Fields() {
		v := parquet.ValueOf(values[field.Name()].value)
		if v.IsNull() {
			row = append(row, v.Level(0, 0, column))
		} else {
			row = append(row, v.Level(0, 1, column))
		}
	}
	var output bytes.Buffer
	w := parquet.NewWriter(&output, append(options, parquet.NewSchema("row", group))...)
	_, err := w.WriteRows([]parquet.Row{row})
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, w.Close())
	return output.Bytes()
}

func TestValuesMeanTheSameInEveryFormat(t *testing.T) {
	type cell struct {
		name, json, csv string
		parquet         typedValue
	}
	const rejected, instant = "rejected", `"t":"2026-03-01T06:00:00.175Z"`
	longitude := cell{"lon", "-70.65", "-70.65", newDouble(-70.65)}
	float32Node, timestampNode := parquet.Leaf(parquet.FloatType), parquet.Timestamp(parquet.Microsecond)
	for _, c := range []struct {
		cells    []cell
		expected string // a part of the event
	}{
		// Ids
		{[]cell{{"d", "9007199254740993", "9007199254740993", newInt64(1<<53 + 1)}}, `"d":"9007199254740993"`},
		{[]cell{{"d", "18446744073709551615", "18446744073709551615", typedValue{parquet.Uint(64), uint64(math.MaxUint64)}}}, `"d":"18446744073709551615"`},
		{[]cell{{"d", `"007"`, "007", newText("007")}}, `"d":"007"`},
		{[]cell{{"d", "-42", "-42", newInt64(-42)}}, `"d":"-42"`},
		{[]cell{{"d", "1234.0", "1234.0", newDouble(1234)}}, `"d":"1234"`},
		{[]cell{{"id", "55.0", "55.0", newDouble(55)}}, `"id":55,`},
		{[]cell{{"d", "9007199254740992.0", "9007199254740992.0", newDouble(1 << 53)}}, rejected},
		{[]cell{{"id", "4.611686018e+18", "4.611686018e+18", newDouble(4.611686018e+18)}}, rejected},
		{[]cell{{"d", "1.67772e+07", "1.67772e+07", typedValue{float32Node, float32(1 << 24)}}}, rejected},
		{[]cell{{"d", `"unknown"`, "unknown", newText("unknown")}}, rejected},
		// Numbers
		{[]cell{{"n", "2500.0", "2500.0", newDouble(2500)}}, `"n":2500}`},
		{[]cell{{"n", "-29.66", "-29.66", typedValue{parquet.Decimal(3, 9, parquet.Int32Type), int32(-29660)}}}, `"n":-29.66}`},
		{[]cell{{"n", "0.1", "0.1", typedValue{float32Node, float32(0.1)}}}, `"n":0.1}`},
		{[]cell{{"n", "0.30000000000000004", "0.30000000000000004", newDouble(0.30000000000000004)}}, `"n":0.30000000000000004}`},
		{[]cell{{"n", "1.5e-05", "1.5e-05", newDouble(1.5e-05)}}, `"n":0.000015}`},
		{[]cell{{"n", "-0.0", "-0.0", newDouble(math.Copysign(0, -1))}}, `"n":0}`},
		{[]cell{{"n", "2500.00", "2500.00", typedValue{parquet.Decimal(2, 9, parquet.Int32Type), int32(250000)}}}, `"n":2500}`},
		{[]cell{{"n", "1.2345678E7", "1.2345678E7", newDouble(12345678)}}, `"n":12345678}`},
		// Nulls
		{[]cell{{"n", "NaN", "null", newDouble(math.NaN())}}, `"d":"a"}`},
		{[]cell{{"n", "null", "", typedValue{parquet.String(), nil}}}, `"d":"a"}`},
		{[]cell{{"n", "null", "NaN", newDouble(math.NaN())}}, `"d":"a"}`},
		{[]cell{{"n", `"NULL"`, `"NULL"`, newText("NULL")}}, `"n":"NULL"}`},
		{[]cell{{"d", "null", `\N`, typedValue{parquet.String(), nil}}}, rejected},
		// Times
		{[]cell{{"t", `"2026-03-01T14:00:00.175+08:00"`, "2026-03-01 14:00:00.175+08:00", typedValue{timestampNode, int64(1772344800175_999)}}}, instant},
		{[]cell{{"t", "1772344800175", "1772344800175", newInt64(1772344800175)}}, instant},
		{[]cell{{"t", "1772344800.175", "1772344800.175", newDouble(1772344800.175)}}, instant},
		{[]cell{{"t", `"2026-03-01T14:00:00.175"`, "2026-03-01 14:00:00.175", typedValue{parquet.TimestampAdjusted(parquet.Millisecond, false), int64(1772373600175)}}}, instant},
		{[]cell{
			{"date", `"2026-03-01"`, "2026-03-01", typedValue{parquet.Date(), int32(20513)}},
			{"t", `"14:00:00.175"`, "14:00:00.175", typedValue{parquet.Time(parquet.Millisecond), int32(50_400_175)}},
		}, instant},
		{[]cell{
			{"date", `"2026-03-01T00:00:00.000"`, "2026/3/1 12:00:00 AM", typedValue{timestampNode, int64(1772323200_000_000)}},
			{"t", `"14:00:00.175"`, "14:00:00.175", newText("14:00:00.175")},
		}, instant},
		{[]cell{{"e", `"1955-11-05"`, "1955-11-05", typedValue{parquet.Date(), int32(-5171)}}}, `"e":"1955-11-05"}`},
		{[]cell{{"t", `"1970-01-01T00:00:00Z"`, "1970-01-01T00:00:00Z", typedValue{timestampNode, int64(0)}}}, rejected},
		// Coordinates
		{[]cell{{"lat", "-33.45", "-33.45", newDouble(-33.45)}, longitude}, `"position":{"lat":-33.45,"lon":-70.65,"source":"gps"}`},
		{[]cell{{"lat", `"33.45S"`, "33.45S", newText("33.45S")}, longitude}, `"position":{"lat":-33.45,"lon":-70.65,"source":"gps"}`},
		{[]cell{{"lat", "-33.45", "-33.45", typedValue{float32Node, float32(-33.45)}}, longitude, {"accuracy", "null", "NaN", newDouble(math.NaN())}}, `{"lat":-33.45,"lon":-70.65,"source"`},
		{[]cell{{"lat", "33.45", "33.45", newDouble(33.45)}, longitude, {"GPSLatitudeRef", `"South"`, "South", newText("South")}}, `"d":"a","position":{"lat":-33.45,`},
		{[]cell{{"position", `"POINT Z (2 1 520)"`, "POINT Z (2 1 520)", newText("POINT Z (2 1 520)")}}, `"position":{"lat":1,"lon":2,"source":"gps"}`},
		{[]cell{{"lat", "133.45", "133.45", newDouble(133.45)}, longitude}, `"sent":{"position":{"lat":133.45,"lon":-70.65}}`},
		{[]cell{{"lat", "null", "NaN", newDouble(math.NaN())}, {"lon", "null", "", newDouble(math.NaN())}}, `"d":"a"}`},
		{[]cell{{"position", `{"lat":1,"lon":2}`, `"{""lat"":1,""lon"":2}"`, newText(`{"lon": 2, "lat": 1}`)}}, `"position":{"lat":1,"lon":2,"source":"gps"}`},
	} {
		cells := map[string]cell{"d": {"d", `"a"`, "a", newText("a")}, "t": {"t", "1772344800", "1772344800", newInt64(1772344800)}}
		for _, cell := range c.cells {
			cells[cell.name] = cell
		}
		var header, members, row []string
		values := map[string]typedValue{}
		for name, cell := range cells {
			header, members, row = append(header, name), append(members, fmt.Sprintf("%q:%s", name, cell.json)), append(row, cell.csv)
			values[name] = cell.parquet
		}
		s, err := schema.Parse([]byte("{entity: d, time: t, timezone: Asia/Shanghai}"))
		testutil.RequireNoError(t, err)
		var results []string
		for _, input := range []string{"{" + strings.Join(members, ",") + "}", strings.Join(header, ",") + "\n" + strings.Join(row, ","), string(writeParquetRow(t, values))} {
			events, rejections := decodeEvents(t, []byte(input), Options{Schema: s})
			results = append(results, strings.Join(events, "")+strings.Repeat(rejected, len(rejections)))
		}
		if results[0] != results[1] || results[0] != results[2] || !strings.Contains(results[0], c.expected) {
			t.Errorf("%s: JSON, CSV and Parquet gave %q, expected %s", members, results, c.expected)
		}
	}
}

type nestedRow struct {
	Device   string           `parquet:"d" json:"d"`
	Time     int64            `parquet:"t" json:"t"`
	WiFi     []nestedStation  `parquet:"wifi,list" json:"wifi"`
	Cell     []string         `parquet:"cell,list" json:"cell"`
	Position map[string]int32 `parquet:"position" json:"position"`
	Groups   []nestedGroup    `parquet:"groups,list" json:"groups"`
	Optional *nestedGroup     `parquet:"optional" json:"optional,omitempty"`
}

type nestedStation struct {
	BSSID string `parquet:"bssid,dict" json:"bssid"`
	RSSI  *int32 `parquet:"rssi" json:"rssi"`
	Band  *bool  `parquet:"band" json:"band"`
}

type nestedGroup struct {
	Name   *string `parquet:"name,dict" json:"name"`
	Levels []int64 `parquet:"levels,list" json:"levels"`
}

func drawNestedRow(t *rapid.T) nestedRow {
	group := rapid.Custom(func(t *rapid.T) nestedGroup {
		return nestedGroup{rapid.Ptr(rapid.SampledFrom([]string{"", "é\""}), true).Draw(t, "name"), rapid.SliceOfN(rapid.Int64(), 0, 3).Draw(t, "levels")}
	})
	station := rapid.Custom(func(t *rapid.T) nestedStation {
		return nestedStation{
			rapid.SampledFrom([]string{"a4:00:00:00:00:01", "none"}).Draw(t, "bssid"),
			rapid.Ptr(rapid.Int32Range(-90, 5), true).Draw(t, "rssi"), rapid.Ptr(rapid.Bool(), true).Draw(t, "band"),
		}
	})
	return nestedRow{
		Device: rapid.SampledFrom([]string{"a", "b", "null"}).Draw(t, "device"), Time: 1772344800,
		WiFi:     rapid.SliceOfN(station, 0, 3).Draw(t, "wifi"),
		Cell:     rapid.SliceOfN(rapid.SampledFrom([]string{"lte-262-1-7-9", "none"}), 0, 2).Draw(t, "cell"),
		Position: rapid.MapOf(rapid.SampledFrom([]string{"lat", "lon", "floor"}), rapid.Int32Range(0, 100)).Draw(t, "position"),
		Groups:   rapid.SliceOfN(group, 0, 3).Draw(t, "groups"), Optional: rapid.Ptr(group, true).Draw(t, "optional"),
	}
}

// The rows span pages and row groups. A rejected row is kept as JSON that means the same as the original.
func TestNestedParquetDecodesAsJSONDoes(test *testing.T) {
	rapid.Check(test, func(t *rapid.T) {
		var lines, file bytes.Buffer
		w := parquet.NewGenericWriter[nestedRow](&file, parquet.PageBufferSize(32), parquet.MaxRowsPerRowGroup(5),
			parquet.DataPageVersion(rapid.IntRange(1, 2).Draw(t, "version")))
		for _, row := range rapid.SliceOfN(rapid.Custom(drawNestedRow), 1, 12).Draw(t, "rows") {
			_, err := w.Write([]nestedRow{row})
			testutil.RequireNoError(test, err)
			testutil.RequireNoError(test, json.NewEncoder(&lines).Encode(row))
		}
		testutil.RequireNoError(test, w.Close())
		format := func(input []byte) string {
			events, rejections := decodeEvents(test, input, Options{})
			for _, r := range rejections {
				var record schema.Value
				testutil.RequireNoError(test, record.UnmarshalJSON(r.Data))
				events = append(events, fmt.Sprint(r.Line, r.Reason, record))
			}
			return strings.Join(events, "\n")
		}
		if actual, expected := format(file.Bytes()), format(lines.Bytes()); actual != expected {
			t.Fatalf("got\n%s\nexpected\n%s", actual, expected)
		}
	})
}

func TestTablesSpanChunks(t *testing.T) {
	const rowCount = 2*ingest.MaxChunkRecords + 7
	rows, text := make([]nestedRow, rowCount), []byte("d,t,n\n")
	for i := range rows {
		rows[i] = nestedRow{Device: fmt.Sprint(i), Time: 1772344800, Groups: []nestedGroup{{Levels: []int64{1, int64(i)}}}}
		text = fmt.Appendf(text, "%d,1772344800,%[1]d\n", i)
	}
	var file bytes.Buffer
	testutil.RequireNoError(t, parquet.Write(&file, rows))
	for layout, input := range map[string][]byte{`"d":"%d","n":%[1]d,"os":"ios"`: text, `"d":"%d","groups":[{"levels":[1,%[1]d],"name":null}],"os":"ios"`: file.Bytes()} {
		events, _ := decodeEvents(t, input, Options{Partitions: ParsePartitions("os=ios/part")})
		for i := range rowCount {
			if len(events) != rowCount || !strings.Contains(events[i], fmt.Sprintf(layout, i)) {
				t.Fatalf("%s: event %d of %d is wrong: %q", layout, i, len(events), events[min(i, len(events)):min(i+1, len(events))])
			}
		}
	}
}

func TestOversizeRowsAreRejected(t *testing.T) {
	type row struct {
		Device string   `parquet:"d"`
		Time   int64    `parquet:"t"`
		Texts  []string `parquet:"texts,list,dict"`
	}
	var file bytes.Buffer
	testutil.RequireNoError(t, parquet.Write(&file, []row{
		{"escaped", 1772344800, []string{strings.Repeat("\n", ingest.MaxRecordBytes/2)}},
		{"accepted", 1772344800, []string{strings.Repeat("x", ingest.MaxRecordBytes/2)}},
		{"repeated", 1772344800, strings.Fields(strings.Repeat(strings.Repeat("x", 1000)+" ", 2000))},
	}))
	events, rejections := decodeEvents(t, file.Bytes(), Options{})
	if len(events) != 1 || len(rejections) != 2 || rejections[0].Reason != oversizeReason || rejections[1].Reason != oversizeReason {
		t.Errorf("got %d events and %d rejections", len(events), len(rejections))
	}
}

func TestPartitionsAreFieldsInEveryFormat(t *testing.T) {
	o := Options{Partitions: ParsePartitions("data/os=web/d=007/os=i%2FOS/n=5.0/gone=__HIVE_DEFAULT_PARTITION__/own=no/x=1.parquet")}
	for _, input := range []string{
		`{"t":1772344800,"own":"yes"}`, "t,own\n1772344800,yes",
		string(writeParquetRow(t, map[string]typedValue{"t": newInt64(1772344800), "own": newText("yes")})),
	} {
		events, _ := decodeEvents(t, []byte(input), o)
		var actual schema.Value
		testutil.RequireNoError(t, actual.UnmarshalJSON([]byte(strings.Join(events, ""))))
		if expected := `{"d":"007","n":5,"os":"i/OS","own":"yes","t":"2026-03-01T06:00:00.000Z"}`; actual.Text != expected {
			t.Errorf("%.10q: got %s, expected %s", input, actual, expected)
		}
	}
}

func TestNaNIsNullInEveryJSONLayout(t *testing.T) {
	const record = `{"d":"a","t":1772344800,"n":NaN,"m":[-Infinity]}`
	for _, o := range []Options{{}, {DateOrder: schema.DayFirst}} {
		for _, input := range []string{record + "\n" + record, strings.ReplaceAll("["+record+","+record+"]", `,"`, ",\n\"")} {
			events, rejections := decodeEvents(t, []byte(input), o)
			if len(events) != 2 || !strings.HasSuffix(events[1], `"d":"a","m":[null]}`) {
				t.Errorf("%q: got %q and %d rejections", input, events, len(rejections))
			}
		}
	}
}

// Row groups of several sizes share chunks, and the columns of released chunks are reused.
func TestParquetRowGroupsShareChunks(t *testing.T) {
	var file bytes.Buffer
	w, rowCount := parquet.NewGenericWriter[nestedRow](&file), 0
	for _, groupRows := range []int{3, 1, 9000, 2, 5000, 700} {
		for range groupRows {
			_, err := w.Write([]nestedRow{{Device: fmt.Sprint(rowCount), Time: 1772344800, Groups: []nestedGroup{{Levels: make([]int64, rowCount%3)}}}})
			testutil.RequireNoError(t, err)
			rowCount++
		}
		testutil.RequireNoError(t, w.Flush())
	}
	testutil.RequireNoError(t, w.Close())
	events, _ := decodeEvents(t, file.Bytes(), Options{})
	if len(events) != rowCount {
		t.Fatalf("got %d events, expected %d", len(events), rowCount)
	}
	for i, event := range events {
		if expected := fmt.Sprintf(`"d":"%d","groups":[{"levels":%s,`, i, []string{"[]", "[0]", "[0,0]"}[i%3]); !strings.Contains(event, expected) {
			t.Fatalf("%s lacks %s", event, expected)
		}
	}
}

func TestParquetStringsAreValidatedSeparately(t *testing.T) {
	type row struct {
		Device string   `parquet:"d"`
		Time   int64    `parquet:"t"`
		Texts  []string `parquet:"texts,list"`
	}
	var file bytes.Buffer
	testutil.RequireNoError(t, parquet.Write(&file, []row{{"a", 1772344800, []string{"é", "", "\xc3", "\xa9"}}}))
	if events, _ := decodeEvents(t, file.Bytes(), Options{}); !strings.Contains(strings.Join(events, ""), `["é","","c3","a9"]`) {
		t.Errorf("got %q", events)
	}
}

func TestParquetTimestampsAreRFC3339(t *testing.T) {
	var converter valueConverter
	for _, microseconds := range []int64{0, -1000, 1772344800_000_000, 1772344810_500_000, 1772344800_175_000, 1772344800_175_001, 1 << 62} {
		instant := time.UnixMicro(microseconds).UTC()
		if actual, expected := converter.convertTimestamp(instant, true).Text, instant.Format(time.RFC3339Nano); actual != expected {
			t.Errorf("got %s, expected %s", actual, expected)
		}
	}
}
