package featurefile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"

	"spoor/app/engine/enginetest"
	"spoor/ingest/file"
	"spoor/internal/testutil"
	"spoor/query/feature"
	"spoor/schema"
)

const uuid = "c58faf29-0000-4000-8000-00000000000a"

func newEngine(t *testing.T) *enginetest.Engine {
	e := enginetest.New(t, enginetest.Options{})
	e.MustSendRecords(`{"device":"`+uuid+`","time":"2026-03-01T00:00:00Z","v":1}`, `{"device":"12","time":"2026-03-01T00:00:00Z","v":2.5}`,
		`{"device":"12","time":"2026-03-02T00:00:00Z","v":"=x"}`)
	return e
}

// addFeatures returns the output and the failures. features alternates names and expressions.
func addFeatures(t testing.TB, e *enginetest.Engine, input string, readOptions file.Options, o Options, features ...string) (string, error) {
	t.Helper()
	var spec feature.Spec
	for i := 0; i < len(features); i += 2 {
		spec.Features = append(spec.Features, feature.Feature{Name: features[i], Expr: features[i+1]})
	}
	set, err := e.CompileFeatures(t.Context(), spec)
	testutil.RequireNoError(t, err)
	readOptions.Schema = e.Schema()
	rows, err := file.OpenTable(strings.NewReader(input), readOptions)
	if err != nil {
		return "", err
	}
	defer rows.Close()
	var output, failures strings.Builder
	o.OnFailure = func(line int64, err error) { fmt.Fprintf(&failures, "line %d: %v\n", line, err) }
	_, err = Write(t.Context(), set, rows, &output, o)
	return output.String() + failures.String(), err
}

func TestCSVKeepsRowsAndAcceptsIngestSpellings(t *testing.T) {
	e := newEngine(t)
	for _, test := range []struct {
		input, expected string
		options         file.Options
	}{
		{input: "Note;Device;Time\n\"a;\"\"b\";" + strings.ToUpper(uuid) + ";1772323201\n007;12.0;2026-03-02 00:00:00\n;12;46083.5\n",
			expected: "Note,Device,Time,n\n\"a;\"\"b\"," + strings.ToUpper(uuid) + ",1772323201,1\n007,12.0,2026-03-02 00:00:00,1\n,12,46083.5,\nline 4: time: wrong clock"},
		{input: "device,time\n12,46083.5\n", expected: "12,46083.5,2\n"},
		{input: "device,date,time\n12,2026-03-01,06:00\n", expected: "12,2026-03-01,06:00,1\n"},
		{input: "who,at\n12,02/03/2026 06:00\n", expected: "who,at,n\n12,02/03/2026 06:00,2\n",
			options: file.Options{Rename: map[string]string{"who": "device", "at": "time"}, DateOrder: schema.DayFirst}},
		{input: "device,time\nundefined,2026-03-05\n12,2040-01-01\n", expected: "undefined,2026-03-05,\n12,2040-01-01,2\nline 2: device: the id \"undefined\" is a placeholder"},
		{input: "device,time\n", expected: "device,time,n\n"},
		{input: "", expected: "the input is empty"},
		{input: "device,when\n", expected: "no column is named time"},
		{input: "device,time,n\n", expected: "has the name of a column"},
		{input: "device,time\n12,2026-03-05,extra\n", expected: "line 2: the row has 3 cells"},
		{input: "PAR1 truncated", expected: "truncated or corrupt"},
	} {
		output, err := addFeatures(t, e, test.input, test.options, Options{}, "n", "count()")
		if !strings.Contains(fmt.Sprint(output, err), test.expected) {
			t.Errorf("%q: got %q and error %v, expected %q", test.input, output, err, test.expected)
		}
	}
}

func describeColumns(t *testing.T, data string) (description string) {
	opened, err := parquet.OpenFile(strings.NewReader(data), int64(len(data)))
	testutil.RequireNoError(t, err)
	for _, field := range opened.Schema().Fields() {
		description += fmt.Sprint(field.Name(), ":", field.Type(), " ")
	}
	return description
}

func TestParquetTypesDependOnEveryBatch(t *testing.T) {
	e := newEngine(t)
	input := "time,device,y,weight,zip,flag,big\n2026-03-01T12:00:00Z," + uuid + ",1,1,10001,true,9007199254740993\n" +
		"2026-03-01T12:00:00Z,12,,0.50,01234,False,0.5\n2026-03-03T00:00:00Z,12,0,1e-07,,,\n"
	for _, maxBatchBytes := range []int{1, 0} {
		output, err := addFeatures(t, e, input, file.Options{}, Options{Parquet: true, maxBatchBytes: maxBatchBytes},
			"number", `latest("v", "", "2026-03-02")`, "mixed", `latest("v")`, "none", `max("v", "-1s")`, "first", "first_seen()", "list", `values("v", "-1d")`)
		testutil.RequireNoError(t, err)
		const timestamp = "TIMESTAMP(isAdjustedToUTC=true,unit=MILLIS)"
		if actual, expected := describeColumns(t, output), "time:"+timestamp+" device:STRING y:INT(64,true) weight:DOUBLE zip:STRING flag:BOOLEAN big:STRING "+
			"number:DOUBLE mixed:STRING none:DOUBLE first:"+timestamp+" list:STRING "; actual != expected {
			t.Errorf("got the columns %s, expected %s", actual, expected)
		}
		text, err := addFeatures(t, e, output, file.Options{}, Options{}, "n", "count()")
		text = strings.ReplaceAll(text, ".000Z", "Z")
		if expected := "2026-03-01T12:00:00Z," + uuid + ",1,1,10001,true,9007199254740993,1,1,,2026-03-01T00:00:00Z,[1],1\n" +
			"2026-03-01T12:00:00Z,12,,0.5,01234,false,0.5,2.5,2.5,,2026-03-01T00:00:00Z,[2.5],1\n" +
			"2026-03-03T00:00:00Z,12,0,0.0000001,,,,2.5,'=x,,2026-03-01T00:00:00Z,\"[\"\"=x\"\"]\",2\n"; err != nil || !strings.HasSuffix(text, expected) {
			t.Errorf("got %s and error %v, expected %s", text, err, expected)
		}
	}
}

func TestParquetRejectsInvalidColumns(t *testing.T) {
	for input, expected := range map[string]string{"device,time,note\n12,2026-03-05,caf\xe9\n": `column "note" has text that is not UTF-8`, "device,time,y,y\n": "two columns",
		"device,time,a,b\n12,2026-03-05,caf\xc3,\xa9\n": `column "a" has text that is not UTF-8`} {
		if _, err := addFeatures(t, newEngine(t), input, file.Options{}, Options{Parquet: true}, "n", "count()"); !strings.Contains(fmt.Sprint(err), expected) {
			t.Errorf("%q: got error %v, expected %s", input, err, expected)
		}
	}
}

func TestParquetColumnsAreCopiedExactly(t *testing.T) {
	type inputRow struct {
		Tags   []string         `parquet:"tags,list"`
		Time   int64            `parquet:"time,timestamp(microsecond),delta"`
		Device int32            `parquet:"device,dict"`
		Price  int64            `parquet:"price,decimal(2:10)"`
		Scores map[string]int32 `parquet:"scores"`
		Weight *float32         `parquet:"weight"`
	}
	type outputRow struct {
		inputRow
		Count *int64 `parquet:"n"`
	}
	random, e := rand.New(rand.NewPCG(1, 2)), newEngine(t)
	rows, start := make([]inputRow, 700), int64(enginetest.MustParseTime("2026-03-01T00:00:00Z"))*1000
	for i := range rows {
		rows[i] = inputRow{strings.Fields("a b c")[random.IntN(4):], start + 1000 + random.Int64N(2*86_400e6), 12, random.Int64N(999), map[string]int32{"k": int32(i)}, nil}
	}
	var input bytes.Buffer
	testutil.RequireNoError(t, parquet.Write(&input, rows, parquet.MaxRowsPerRowGroup(300)))
	output, err := addFeatures(t, e, input.String(), file.Options{}, Options{Parquet: true, maxBatchBytes: 20_000}, "n", "count()")
	testutil.RequireNoError(t, err)
	actual, err := parquet.Read[outputRow](strings.NewReader(output), int64(len(output)))
	if err != nil || len(actual) != len(rows) || !strings.HasPrefix(describeColumns(t, output), describeColumns(t, input.String())) {
		t.Fatalf("got %d rows of %s, error %v", len(actual), describeColumns(t, output), err)
	}
	for i, row := range actual {
		if expected := 1 + (rows[i].Time-start-1000)/86_400e6; fmt.Sprint(row.inputRow) != fmt.Sprint(rows[i]) || *row.Count != expected {
			t.Fatalf("row %d is %v with n = %d, expected %v with %d", i, row.inputRow, *row.Count, rows[i], expected)
		}
	}
}

func TestLargeResultsSplitTheBatch(t *testing.T) {
	e, text := enginetest.New(t, enginetest.Options{}), strings.Repeat("x", 100_000)
	e.MustSendRecords(`{"device":"a","time":"2026-03-01","text":"` + text + `"}`)
	input, expected := "device,time,n\n", "device,time,n,text\n"
	for i := range 700 {
		input, expected = input+fmt.Sprintf("a,2026-03-02,%d\n", i), expected+fmt.Sprintf("a,2026-03-02,%d,TEXT\n", i)
	}
	output, err := addFeatures(t, e, input+"a,soon,700\n", file.Options{}, Options{}, "text", `latest("text")`)
	if output = strings.ReplaceAll(output, text, "TEXT"); err != nil || !strings.HasPrefix(output, expected+"a,soon,700,\nline 702: time") {
		t.Errorf("got an output that ends in %q, error %v", output[max(len(output)-200, 0):], err)
	}
}

func TestRowsKeepTheirOrderAcrossChunksAndBatches(t *testing.T) {
	e, random := newEngine(t), rand.New(rand.NewPCG(1, 2))
	input, expected, failures := []byte("device,time,index\n"), []byte("device,time,index,n\n"), ""
	for i := range 12_000 { // more than readAhead buffers
		row := [][2]string{{"12,2026-03-02", "1"}, {"12,2026-03-03", "2"}, {uuid + ",2026-03-03", "1"}, {"13,2026-03-03", "0"}}[random.IntN(4)]
		if i%2500 == 7 {
			row, failures = [2]string{"12,soon", ""}, failures+fmt.Sprintf("line %d: time.*\n", i+2)
		}
		input, expected = fmt.Appendf(input, "%s,%d\n", row[0], i), fmt.Appendf(expected, "%s,%d,%s\n", row[0], i, row[1])
	}
	output, err := addFeatures(t, e, string(input), file.Options{}, Options{maxBatchBytes: 200_000}, "n", "count()")
	testutil.RequireNoError(t, err)
	if rest, ok := strings.CutPrefix(output, string(expected)); !ok || !regexp.MustCompile("^"+failures+"$").MatchString(rest) {
		t.Errorf("the rows match: %v; got the failures %.500q, expected %q", ok, rest, failures)
	}
}

func TestReadAheadReturnsTheVisitError(t *testing.T) {
	rows, err := file.OpenTable(strings.NewReader("device,time\n"+strings.Repeat("a,2026-03-02\n", 20_000)), file.Options{Schema: newEngine(t).Schema()})
	testutil.RequireNoError(t, err)
	defer rows.Close()
	if err := readAhead(t.Context(), rows, true, func(*file.Row) error { return io.ErrShortWrite }); !errors.Is(err, io.ErrShortWrite) {
		t.Errorf("got error %v, expected %v", err, io.ErrShortWrite)
	}
}

// BenchmarkWrite has 100 events and 10 rows for each device.
func BenchmarkWrite(b *testing.B) {
	const deviceCount = 2000
	random, e := rand.New(rand.NewPCG(1, 2)), enginetest.New(b, enginetest.Options{})
	lines, input := make([]string, 100*deviceCount), []byte("device,time\n")
	for i := range lines {
		device, eventTime := random.IntN(deviceCount), enginetest.MustParseTime("2026-03-01T00:00:00Z")+schema.Time(random.IntN(30*86_400_000))
		if lines[i] = fmt.Sprintf(`{"device":"d%d","time":%d,"app":"a%d","amount":%d}`, device, eventTime, random.IntN(8), random.IntN(100)); i%10 == 0 {
			input = fmt.Appendf(input, "d%d,%s\n", device, eventTime)
		}
	}
	e.MustSendRecords(lines...)
	e.Maintain()
	for b.Loop() {
		_, err := addFeatures(b, e, string(input), file.Options{}, Options{Parquet: true},
			"events", `count({}, "-1d", "now")`, "spent", `sum("amount", "-7d", "now")`, "apps", `distinct("app", "-7d", "now")`)
		testutil.RequireNoError(b, err)
	}
}
