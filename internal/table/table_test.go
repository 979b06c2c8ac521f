package table

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"
)

var stationOptions = Options{ExpectedColumns: []string{"bssid", "lat"}, DefaultColumns: []string{"bssid", "lat"}}

// formatRows lists each row as line:bssid:lat, or line:! if it cannot be read.
func formatRows(r io.Reader, o Options) (string, error) {
	t, err := Open(r, o)
	if err != nil {
		return "", err
	}
	defer t.Close()
	var rows []string
	for t.Next() {
		if lat, err := t.ParseFloat(t.Cell(t.FindColumn("lat"))); t.RowErr() != nil || err != nil {
			rows = append(rows, fmt.Sprint(t.Line(), ":!"))
		} else {
			rows = append(rows, fmt.Sprint(t.Line(), ":", t.Cell(t.FindColumn("mac", "bssid")), ":", lat))
		}
	}
	return strings.Join(rows, " "), t.Err()
}

func compressGzip(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return out.String()
}

func TestReaderParsesCommonDialects(t *testing.T) {
	const plain, rows = "bssid,lat\na,1.5\nb,-2\n", "2:a:1.5 3:b:-2"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	for name, c := range map[string][2]string{
		"plain":            {plain, rows},
		"gzip":             {compressGzip(plain), rows},
		"zstd":             {string(zstd.EncodeTo(nil, []byte(plain))), rows},
		"UTF-16":           {utf16, rows},
		"Windows":          {"\ufeffBSSID ; Lat \r\na;1,5\r\nb;−2\r\n;\r\n", rows},
		"old Mac, tabs":    {"lat\tbssid\r1,5\ta\r-2\tb", rows},
		"quotes":           {"\"bssid\", \"lat\",\n\"a\" , \"1.5\",\n=\"b\",-2,\n", rows},
		"titles":           {"sep=;\nSurvey\nLat;north\n\nbssid;lat\na;1.234,5\n \nbssid;lat\nb;1\u00a0000\n", "6:a:1234.5 9:b:1000"},
		"no header":        {"a;1,5\nb;2\n", "1:a:1.5 2:b:2"},
		"a name as a row":  {"a,1\nlat,2\n", "1:a:1 2:lat:2"},
		"a cell on 2 rows": {"bssid,lat\n\"a\n\"\"b\",1\nc,2\n", "2:a\n\"b:1 4:c:2"},
		"a stray quote":    {"bssid,lat\n\"a,1\nb,2\n\"c\",3\n\"d,4\ne,5", "2:! 3:b:2 4:c:3 5:! 6:e:5"},
		"too many cells":   {"bssid,lat\na,1,5\nb,2\n", "2:! 3:b:2"},
		"thousands points": {"bssid;lat\na;2.800\nb;1,5\nc;2.800\n", "2:! 3:b:1.5 4:c:2800"},
		"ambiguous comma":  {"bssid,lat\na,\"1,234\"\nb,\"1,234.5\"\nc,NaN", "2:! 3:b:1234.5 4:!"},
		"a long row":       {"bssid,lat\n" + strings.Repeat("x", 5*maxRowBytes) + ",1\r\nb,2\n", "2:! 3:b:2"},
		"empty":            {"", ""},
	} {
		for _, r := range []io.Reader{strings.NewReader(c[0]), iotest.HalfReader(strings.NewReader(c[0]))} {
			if got, err := formatRows(r, stationOptions); got != c[1] || err != nil {
				t.Errorf("%s: got %q, %v", name, got, err)
			}
		}
	}
}

func TestErrorsIdentifyInvalidInput(t *testing.T) {
	if _, err := formatRows(strings.NewReader("a,b\n1,2\n"), Options{ExpectedColumns: stationOptions.ExpectedColumns}); !errors.Is(err, ErrNoHeader) {
		t.Errorf("got %v", err)
	}
	compressed := compressGzip("bssid,lat\na,1\nb,12")
	if got, err := formatRows(strings.NewReader(compressed[:len(compressed)-4]), stationOptions); got != "2:a:1" || err == nil || !strings.Contains(err.Error(), "truncated") {
		t.Errorf("truncated file: got %q, %v", got, err)
	}
	for id, rounded := range map[string]bool{"1.8E+18": true, "1,84467E+18": true, "2E+11": true, "18e12": false, "+4917": false} {
		if _, err := ParseFloatID(id); (err != nil) != rounded {
			t.Errorf("%s: got %v", id, err)
		}
	}
	for cell, expected := range map[string]int64{"012": 12, "12.0": 12, "12.5": 0, "6E+10": 0} {
		if got, err := new(Reader).ParseInt(cell); got != expected || (err != nil) != (expected == 0) {
			t.Errorf("%s: got %v, %v", cell, got, err)
		}
	}
}

func TestParseFloatRejectsAmbiguousSeparator(t *testing.T) {
	for row, expected := range map[string]string{
		"2.800;x":          "the point in",
		"2.800;48.137":     "the point in",
		"2.800;48,1":       "2800",
		"2.800;48.1":       "2.8",
		"2,800;x":          "2.8",
		"2.800\t48,1":      "2800",
		"2.800\tx":         "2.8",
		"2.800\t48.1\t1,5": "2.8",
		"2,800\t48,1":      "2.8",
		"2,800\tx":         "the comma in",
		"2,800\t48.1":      "2800",
		"2,800\t48.1\t1,5": "the comma in",
	} {
		r, err := Open(strings.NewReader(row), stationOptions)
		if err != nil || !r.Next() {
			t.Fatal(err)
		}
		if f, err := r.ParseFloat(r.Cell(0)); fmt.Sprint(f) != expected && !strings.HasPrefix(fmt.Sprint(err), expected) {
			t.Errorf("%q gave %v, %v", row, f, err)
		}
		if f, err := r.ParseDegrees(r.Cell(0)); f != 2.8 {
			t.Errorf("as degrees, %q gave %v, %v", row, f, err)
		}
	}
}

func TestParseDegreesReadsSpreadsheetNegatives(t *testing.T) {
	for cell, expected := range map[string]float64{"(34.6)": -34.6, "34,6-": -34.6, "-34.6-": 0, "(34.6": 0, "-": 0} {
		if actual, err := new(Reader).ParseDegrees(cell); actual != expected || (err != nil) != (expected == 0) {
			t.Errorf("%s: got %v, %v", cell, actual, err)
		}
	}
}

func TestDelocalizeNormalizesSpreadsheetNumbers(t *testing.T) {
	for row, expected := range map[string]string{
		`"1,200,000",x`:       "1200000",
		`"1,200,00",x`:        "1,200,00",
		`"3,4",x`:             "3,4",
		"-3,25\tx":            "-3.25",
		"1.200.000;1,5":       "1200000",
		"1.200.000;x":         "1.200.000",
		"192.168.100.200;1,5": "192.168.100.200",
	} {
		r, err := Open(strings.NewReader(row), stationOptions)
		if err != nil || !r.Next() {
			t.Fatal(err)
		}
		if got := r.Delocalize(r.Cell(0)); got != expected {
			t.Errorf("%q gave %s", row, got)
		}
	}
}

func TestWriterEscapesFormulas(t *testing.T) {
	var out strings.Builder
	w := NewWriter(&out)
	if err := errors.Join(w.Write("=1+1", "@a", "-2.5", "-2+3", " =x", "+1", "a=b"), w.Flush()); err != nil {
		t.Fatal(err)
	}
	if expected := "'=1+1,'@a,-2.5,'-2+3,' =x,'+1,a=b\n"; out.String() != expected {
		t.Errorf("got %q", out.String())
	}
}

func TestRowsRoundTripThroughWriterAndReader(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		row := rapid.SliceOfN(rapid.StringMatching(`[-='",;a1\n ]{0,5}[a1"]`), 2, 2).Draw(t, "row")
		var out bytes.Buffer
		w := NewWriter(&out)
		if err := errors.Join(w.Write("bssid", "lat"), w.Write(row...), w.Flush()); err != nil {
			t.Fatal(err)
		}
		r, err := Open(&out, Options{Dialect: Dialect{Quote: `"`}, ExpectedColumns: stationOptions.ExpectedColumns})
		if err != nil || !r.Next() || !slices.Equal(r.Cells(), row) {
			t.Fatalf("got %q, %v", r.Cells(), err)
		}
	})
}

func FuzzReader(f *testing.F) {
	f.Add("title\n\nbssid;lat\r\n\"a\nb\";1,5\n=\"1\";\"x")
	f.Add(compressGzip("a,1\n"))
	f.Fuzz(func(t *testing.T, text string) {
		whole, err := formatRows(strings.NewReader(text), stationOptions)
		if bytewise, _ := formatRows(iotest.OneByteReader(strings.NewReader(text)), stationOptions); err == nil && bytewise != whole {
			t.Errorf("%q at once, but %q a byte at a time", whole, bytewise)
		}
	})
}

func BenchmarkRows(b *testing.B) {
	const rows = 100_000
	text := "radio,mcc,net,area,cell,unit,lon,lat,range\n" + strings.Repeat("LTE,460,0,4000,20000000,,116.100023,39.700338,1003,,,,\n", rows)
	for b.Loop() {
		t, _ := Open(strings.NewReader(text), Options{ExpectedColumns: []string{"lat", "lon"}})
		for t.Next() {
			_, _ = t.ParseFloat(t.Cell(7))
		}
	}
	b.ReportMetric(float64(rows*b.N)/b.Elapsed().Seconds(), "rows/s")
}
