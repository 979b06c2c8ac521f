package file

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"pgregory.net/rapid"

	"spoor/ingest"
	"spoor/internal/table"
	"spoor/schema"
)

type sinkFunc func(ingest.Chunk, func(ingest.Outcome, error)) error

func (f sinkFunc) Submit(_ context.Context, c ingest.Chunk, done func(ingest.Outcome, error)) error {
	return f(c, done)
}

// recordingSink stores each record as line:object, or as line:! if it is not a JSON object.
type recordingSink struct {
	ingestRecords, parseErrors []string
	bulkFlags                  []bool
}

func (r *recordingSink) Submit(_ context.Context, c ingest.Chunk, done func(ingest.Outcome, error)) error {
	var outcome ingest.Outcome
	mapping := c.Mapping
	for _, record := range c.Records {
		if record.Data = record.ToJSON(ingest.MaxRecordBytes); !c.Options.IsZero() {
			transformer, err := ingest.NewTransformer(newTestSchema(), c.Mapping, c.Options)
			if err != nil {
				return err
			}
			mapping = ""
			record.Data, _ = transformer.Apply(nil, record.Data, func([]byte) {}) // Data is empty if Apply fails
		}
		var compact bytes.Buffer
		if record.ParseError != "" || json.Compact(&compact, record.Data) != nil || record.Data[0] != '{' {
			outcome.Rejected = append(outcome.Rejected, ingest.Rejection{Line: record.Line})
			r.ingestRecords, r.parseErrors = append(r.ingestRecords, fmt.Sprint(record.Line, ":!")), append(r.parseErrors, record.ParseError)
			continue
		}
		outcome.Accepted++
		r.ingestRecords = append(r.ingestRecords, fmt.Sprint(record.Line, ":", mapping, compact.String()))
	}
	r.bulkFlags = append(r.bulkFlags, c.Bulk)
	c.Release()
	go done(outcome, nil)
	return nil
}

func newTestSchema() *schema.Schema {
	s, err := schema.Parse([]byte("{entity: d, time: t, indexed: [os_version], mappings: {m: {fields: {d: who, position.lat: y, position.lon: x}}}}"))
	if err != nil {
		panic(err)
	}
	return s
}

func ingestRecords(r io.Reader, o Options) (string, error) {
	if o.Schema == nil {
		o.Schema = newTestSchema()
	}
	var sink recordingSink
	_, err := Ingest(context.Background(), &sink, r, o)
	return strings.Join(sink.ingestRecords, " "), err
}

func compressGzip(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return out.String()
}

const a, b = `{"d":1}`, `{"d":[{"e":"}"}]}`

type inputCase struct {
	name, text, expected string
	options              Options
}

var inputCases = []inputCase{
	{name: "lines", text: a + "\r\n\n " + b, expected: "1:" + a + " 3:" + b},
	{name: "concatenated gzip members", text: compressGzip("\ufeff"+a+"\n") + compressGzip("\ufeff"+b), expected: "1:" + a + " 2:" + b},
	{name: "zstd", text: string(zstd.EncodeTo(nil, []byte(a))), expected: "1:" + a},
	{name: "a truncated line", text: a + "\n{\"d\":\n" + b + "\n" + a, expected: "1:" + a + " 2:! 3:" + b + " 4:" + a},
	{name: "a last good line after it", text: "{\"d\":[\n" + b, expected: "1:! 2:" + b},
	{name: "a first line with no start", text: "ice\":\"t\",\"d\"}\n" + a, expected: "1:! 2:" + a},
	{name: "a first line like an array", text: "[{\"d\":\"x\n" + a, expected: "1:! 2:" + a},
	{name: "other values", text: "[1,2]\n" + a + " x\nnull\n[]\n" + a, expected: "1:! 2:! 3:! 4:! 5:" + a},
	{name: "an array on one line", text: "[7, " + a + `,{"d":1,` + b + ",[[]]]", expected: "1:! 2:" + a + " 3:! 4:" + b + " 5:!"},
	{name: "a pretty array", text: "[\n  {\n    \"d\": 1\n  },\n  {\n    \"d\": \"x\n  },\n  " + b + "\n]\n", expected: "2:" + a + " 5:! 8:" + b},
	{name: "pretty objects", text: "{\n  \"d\": [\n    {\"e\": 1}\n}\n{\n\"d\": 1\n}\n" + b, expected: "1:! 5:" + a + " 8:" + b},
	{name: "concatenated objects", text: a + b + a, expected: "1:" + a + " 2:" + b + " 3:" + a},
	{name: "an empty array", text: "[ ]\n"},
	{name: "nothing"},
	{name: "a table", text: "id,d,t,os_version,n,code,note\n1,007,x,11.0,-2.5,007,\n",
		expected: `2:{"id":1,"d":"007","t":"x","os_version":"11.0","n":-2.5,"code":"007"}`},
	{name: "a spreadsheet", text: "\ufeffVisits\r\n\r\nD;T;OS Version;Latitude;Lon;Sum;\r\n5;46082,25;9;48,10;11,5;1.234,5;\r\n1,8E+18;46082;;;;;\r\n6;46082,729167",
		expected: `4:{"d":"5","t":"2026-03-01T06:00:00","os_version":9,"sum":1234.5,"position":{"lat":48.1,"lon":11.5}} 5:! 6:{"d":"6","t":"2026-03-01T17:30:00"}`},
	{name: "an invalid Unix time is not a serial date", text: "d,t\n1,1772344800\n1,46082\n1,46082.0625",
		expected: `2:{"d":"1","t":"1772344800"} 3:{"d":"1","t":"46082"} 4:{"d":"1","t":"2026-03-01T01:30:00"}`},
	{name: "ids from a column of floats", text: "d,t,id\n1234.0,x,5.0\n01.0,x,\n1.2.0,x,", expected: `2:{"d":"1234","t":"x","id":5} 3:{"d":"01.0","t":"x"} 4:{"d":"1.2.0","t":"x"}`},
	{name: "an access point in digits", text: "d,t,wifi.bssid,wifi.ssid,wifi.rssi\n1,x,112233445566,2024,-60",
		expected: `2:{"d":"1","t":"x","wifi":{"bssid":"112233445566","ssid":"2024","rssi":-60}}`},
	{name: "exponents", text: "d,t,a,b,c\n1,x,1.5e-05,1e5,1.8E+18", expected: `2:{"d":"1","t":"x","a":0.000015,"b":"1e5","c":"1.8E+18"}`},
	{name: "stations in cells", text: "d\tt\twifi\tcell.mcc\tn\tn\n1\tx\t[{\"bssid\":\"m\"}]\t460\t1\t2",
		expected: `2:{"d":"1","t":"x","wifi":[{"bssid":"m"}],"n":1,"n_6":2,"cell":{"mcc":460}}`},
	{name: "integers written as floats", text: "d,t,n,m,app_version,price\n1,x,310.0,-4.0,3.0,9.50",
		expected: `2:{"d":"1","t":"x","n":310,"m":-4,"app_version":"3.0","price":"9.50"}`},
	{name: "zeros that may be thousands", text: "d,t,n,m\n1,x,2.000,2500.000", expected: `2:{"d":"1","t":"x","n":"2.000","m":2500}`},
	{name: "text columns", text: "d,t,release,zip\n1.0,x,3.0,80331", options: Options{TextColumns: []string{"d", "release", "zip"}},
		expected: `2:{"d":"1.0","t":"x","release":"3.0","zip":"80331"}`},
	{name: "null markers", text: "d,t,a,b,c,lat,lon,accuracy\n1,x,NULL,\"NULL\",NaN,1,2,\\N", expected: `2:{"d":"1","t":"x","b":"NULL","position":{"lat":1,"lon":2}}`},
	{name: "row numbers", text: ",Unnamed: 0,d,t\n0,7,1,x\nfirst,8,1,x", expected: `2:{"d":"1","t":"x"} 3:{"column_1":"first","d":"1","t":"x"}`},
	{name: "a renamed index", text: ",t\n4,x", options: Options{Rename: map[string]string{"column_1": "d"}}, expected: `2:{"d":"4","t":"x"}`},
	{name: "no header", text: "1;x;wifi\n2;x;lte", options: Options{Dialect: table.Dialect{Columns: []string{"d", "t", "net"}}},
		expected: `1:{"d":"1","t":"x","net":"wifi"} 2:{"d":"2","t":"x","net":"lte"}`},
	{name: "Python literals", text: "d\tt\twifi\n" + `1	x	[{'ssid': "Ann's caf\xe9", 'on': True, 'rssi': np.int64(-7)} {'ssid': my net, 'rssi': NULL}]` + "\n1\tx\t[{'ssid': 'cut",
		expected: `2:{"d":"1","t":"x","wifi":[{"ssid":"Ann's café","on":true,"rssi":-7},{"ssid":"my net","rssi":null}]} 3:{"d":"1","t":"x","wifi":"[{'ssid': 'cut"}`},
	{name: "renamed columns", text: "User,d,t\n1,phone,01/02/2026", options: Options{Rename: map[string]string{"user": "d"}, DateOrder: schema.DayFirst},
		expected: `2:{"d":"1","sent_d":"phone","t":"2026-02-01T00:00:00.000Z"}`},
	{name: "renamed fields", text: "{\"user\":1}\n{x}", options: Options{Rename: map[string]string{"user": "d"}}, expected: "1:" + a + " 2:!"},
	{name: "a mapping is left to the sink", text: "who,t\n007,x", options: Options{Mapping: "m"}, expected: `2:m{"who":"007","t":"x"}`},
	{name: "a mapping comes before the CRS", text: `{"y":39.91640428,"x":116.4102445}`, options: Options{Mapping: "m", CRS: schema.GCJ02},
		expected: `1:{"position":{"lat":39.9150000,"lon":116.4040000}}`},
}

func TestIngestParsesInputFormats(t *testing.T) {
	for _, c := range inputCases {
		for _, r := range []io.Reader{iotest.DataErrReader(strings.NewReader(c.text)), iotest.OneByteReader(strings.NewReader(c.text))} {
			if actual, err := ingestRecords(r, c.options); actual != c.expected || err != nil {
				t.Errorf("%s:\n got %s, %v\nexpected %s", c.name, actual, err, c.expected)
			}
		}
	}
}

func TestOversizeRecordDoesNotAffectOthers(t *testing.T) {
	for _, size := range []int{ingest.MaxRecordBytes, 3 * ingest.ChunkBytes} {
		pad := strings.Repeat("x", size)
		for _, c := range [][2]string{
			{`{"d":"` + pad + "\"}\n" + a, "2:" + a},
			{`{"d":"` + pad + "\n" + a, "2:" + a},
			{`[{"d":"` + pad + `"},` + a + "]", "2:" + a},
			{"{\n  \"d\": \"" + pad + "\",\n  \"e\": 1\n}\n" + a, "5:" + a},
			{"x" + pad + "\n" + a, "2:" + a},
		} {
			var sink recordingSink
			_, err := Ingest(t.Context(), &sink, strings.NewReader(c[0]), Options{Schema: newTestSchema(), Name: "e.jsonl"})
			if actual := strings.Join(sink.ingestRecords, " "); err != nil || actual != "1:! "+c[1] || sink.parseErrors[0] != oversizeReason {
				t.Errorf("%.12q: got %.80s, %q, %v", c[0], actual, sink.parseErrors, err)
			}
		}
	}
}

func TestInvalidInputKeepsPrecedingRecords(t *testing.T) {
	compressed := compressGzip(a + "\n" + `{"d":`)
	for _, c := range []struct {
		inputCase
		cause string
	}{
		{inputCase{text: compressed[:len(compressed)-3], expected: "1:" + a}, "gzip data is truncated"},
		{inputCase{text: "[" + a + ",", expected: "1:" + a}, "closing bracket"},
		{inputCase{text: compressGzip(a + "\n" + strings.Repeat(" ", 999)), expected: "1:" + a, options: Options{MaxBytes: 100}}, "too large"},
		{inputCase{text: a + "\n" + b, expected: "1:" + a, options: Options{MaxBytes: 10}}, "too large"},
		{inputCase{text: "user,t\n1,2"}, "--rename COLUMN=d"},
		{inputCase{text: "d,t\n1,2", options: Options{Rename: map[string]string{"usr": "d"}}}, "no column is named usr"},
		{inputCase{text: "1,2\n3,4"}, "--columns"},
		{inputCase{text: "d,t\n1,2", options: Options{TextColumns: []string{"zip"}}}, "no column is named zip"},
		{inputCase{text: "hello"}, "not JSON"},
		{inputCase{text: compressGzip(compressGzip("d,t\n1,2" + strings.Repeat("\n", 9999))), options: Options{MaxBytes: 999}}, "not JSON"},
		{inputCase{text: "PK\x03\x04"}, "save it as CSV"},
		{inputCase{text: "PAR1 and no more"}, "Parquet file is truncated"},
		{inputCase{text: a, options: Options{Mapping: "n"}}, "unknown mapping"},
		{inputCase{text: a, options: Options{CRS: "mars"}}, "coordinate system"},
	} {
		if actual, err := ingestRecords(strings.NewReader(c.text), c.options); actual != c.expected || !errors.Is(err, ErrInput) || !strings.Contains(err.Error(), c.cause) {
			t.Errorf("%s: got %s, %v", c.cause, actual, err)
		}
	}
}

func TestTruncatedLineDoesNotAffectOthers(t *testing.T) {
	const complete = `{"d":"a\"{","w":[{"b":1},{"b":[2]}],"p":{"x":1},"n":2}`
	o := Options{Schema: newTestSchema(), Name: "e.jsonl"}
	rapid.Check(t, func(t *rapid.T) {
		var text, expected []string
		for i, cut := range rapid.SliceOfN(rapid.IntRange(1, 2*len(complete)), 1, 6).Draw(t, "cuts") {
			if cut < len(complete) {
				text, expected = append(text, complete[:cut]), append(expected, fmt.Sprint(i+1, ":!"))
			} else {
				text, expected = append(text, complete), append(expected, fmt.Sprint(i+1, ":", complete))
			}
		}
		if actual, err := ingestRecords(strings.NewReader(strings.Join(text, "\n")), o); actual != strings.Join(expected, " ") || err != nil {
			t.Fatalf("%q gave %s, %v", text, actual, err)
		}
	})
}

func TestOutcomesAreReportedInSubmissionOrder(t *testing.T) {
	const lines = 30_000
	var text strings.Builder
	for n := 1; n <= lines; n++ {
		fmt.Fprintf(&text, "{\"n\":%d,\"pad\":\"%100s\"}\n", n, "")
	}
	for _, rename := range []map[string]string{nil, {"pad": "p"}} {
		// The sink buffers all chunks, and then completes them in reverse order.
		var pendingCallbacks []func()
		sink := sinkFunc(func(c ingest.Chunk, done func(ingest.Outcome, error)) error {
			pendingCallbacks = append(pendingCallbacks, func() {
				for _, r := range c.Records {
					if !bytes.HasPrefix(r.Data, fmt.Appendf(nil, `{"n":%d,`, r.Line)) {
						t.Errorf("line %d holds %.20s", r.Line, r.Data)
					}
				}
				outcome := ingest.Outcome{Accepted: len(c.Records) - 1, Rejected: []ingest.Rejection{{Line: c.Records[0].Line}}}
				c.Release()
				done(outcome, nil)
			})
			if c.Records[len(c.Records)-1].Line == lines {
				for i := range pendingCallbacks {
					pendingCallbacks[len(pendingCallbacks)-1-i]()
				}
			}
			return nil
		})
		last := int64(0)
		summary, err := Ingest(t.Context(), sink, strings.NewReader(text.String()), Options{Schema: newTestSchema(), Rename: rename, OnReject: func(r ingest.Rejection) {
			if r.Line <= last {
				t.Errorf("line %d came after %d", r.Line, last)
			}
			last = r.Line
		}})
		if err != nil || len(pendingCallbacks) < 3 || last == 0 || summary != (Summary{Accepted: lines - len(pendingCallbacks), Rejected: len(pendingCallbacks)}) {
			t.Errorf("%d chunks gave %+v, %v", len(pendingCallbacks), summary, err)
		}
	}
}

func TestAllChunksExceptLastAreBulk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sink recordingSink
		_, err := Ingest(t.Context(), &sink, strings.NewReader(strings.Repeat(a+"\n", 2*ingest.MaxChunkRecords+1)), Options{Schema: newTestSchema()})
		if actual := fmt.Sprint(sink.bulkFlags); err != nil || actual != "[true true false]" {
			t.Errorf("got %s, %v", actual, err)
		}
	})
}

func TestPartialChunkIsSubmittedAfterLingerTimeout(t *testing.T) {
	for _, text := range []string{a + "\n", "d,t\n1,2\n", "[" + a + ","} {
		synctest.Test(t, func(t *testing.T) {
			r, w := io.Pipe()
			submitted := make(chan bool, 1)
			go func() {
				_, _ = Ingest(t.Context(), sinkFunc(func(c ingest.Chunk, done func(ingest.Outcome, error)) error {
					submitted <- c.Bulk
					done(ingest.Outcome{}, nil)
					return nil
				}), r, Options{Schema: newTestSchema()})
			}()
			_, _ = io.WriteString(w, text)
			time.Sleep(2 * lingerTimeout)
			if len(submitted) == 0 || <-submitted {
				t.Errorf("%q was not submitted as a low-latency chunk", text)
			}
			_ = w.Close()
		})
	}
}

func TestSinkErrorStopsReading(t *testing.T) {
	errDiskFull := errors.New("disk full")
	for _, sink := range []sinkFunc{
		func(ingest.Chunk, func(ingest.Outcome, error)) error { return errDiskFull },
		func(_ ingest.Chunk, done func(ingest.Outcome, error)) error {
			done(ingest.Outcome{}, errDiskFull)
			return nil
		},
	} {
		r := strings.NewReader(strings.Repeat(a+"\n", ingest.ChunkBytes))
		if _, err := Ingest(t.Context(), sink, r, Options{Schema: newTestSchema()}); !errors.Is(err, errDiskFull) || errors.Is(err, ErrInput) || r.Len() == 0 {
			t.Errorf("got %v with %d bytes unread", err, r.Len())
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	blockedSink := sinkFunc(func(ingest.Chunk, func(ingest.Outcome, error)) error { cancel(); return nil })
	if _, err := Ingest(ctx, blockedSink, strings.NewReader(a), Options{Schema: newTestSchema()}); !errors.Is(err, context.Canceled) {
		t.Errorf("unexpected error value: %v", err)
	}
}

func FuzzIngest(f *testing.F) {
	for _, c := range inputCases {
		f.Add(c.text)
	}
	o := Options{Schema: newTestSchema(), MaxBytes: 1 << 20}
	f.Fuzz(func(t *testing.T, text string) {
		complete, err := ingestRecords(strings.NewReader(text), o)
		byteWise, byteWiseErr := ingestRecords(iotest.OneByteReader(strings.NewReader(text)), o)
		if err == nil && byteWiseErr == nil && complete != byteWise {
			t.Errorf("%s at once, but %s a byte at a time", complete, byteWise)
		}
	})
}

func BenchmarkIngest(b *testing.B) {
	event := `{"d":"406dbd10","t":1772344800,"wifi":[` + strings.Repeat(`{"bssid":"38:bb:17:61:72:3f","rssi":-70},`, 14) + "{}]}"
	discard := sinkFunc(func(c ingest.Chunk, done func(ingest.Outcome, error)) error {
		c.Release()
		done(ingest.Outcome{}, nil)
		return nil
	})
	o := Options{Schema: newTestSchema()}
	for name, text := range map[string]string{
		"one":         event,
		"10000 lines": strings.Repeat(event+"\n", 10_000),
		"10000 items": "[" + strings.Repeat(event+",", 9_999) + event + "]",
		"10000 rows":  "d,t,app,n,lat,lon\n" + strings.Repeat("406dbd10,2026-03-01T06:00:00Z,shop,29.66,39.778856,116.552203\n", 10_000),
	} {
		b.Run(name, func(b *testing.B) {
			r := new(strings.Reader)
			for b.Loop() {
				r.Reset(text)
				if _, err := Ingest(b.Context(), discard, r, o); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
