package file

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress"
	"github.com/parquet-go/parquet-go/format"

	"spoor/internal/testutil"
	"spoor/schema"
)

type accessPoint struct {
	BSSID  string  `parquet:"bssid"`
	Levels []int32 `parquet:"levels"`
}

type parquetEvent struct {
	Device uint64           `parquet:"d"`
	Time   time.Time        `parquet:"t,timestamp(microsecond)"`
	WiFi   []accessPoint    `parquet:"wifi,list"`
	Counts map[string]int32 `parquet:"counts"`
	Note   *string          `parquet:"note"`
	Price  int64            `parquet:"price,decimal(2:10)"`
	Lat    float64          `parquet:"lat"`
	Lon    float32          `parquet:"lon"`
}

func buildSampleParquet(t testing.TB) []byte {
	var out bytes.Buffer
	timestamp := time.UnixMilli(1772344800175)
	err := parquet.Write(&out, []parquetEvent{
		{math.MaxUint64, timestamp, []accessPoint{{"m", []int32{-1, -2}}, {"n", nil}}, map[string]int32{"k": 1}, new("é"), -2966, 48.1, 11.1},
		{Device: 2, Time: timestamp, Lat: math.NaN()},
	})
	if err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func TestIngestConvertsParquetRows(t *testing.T) {
	const expected = `1:{"d":18446744073709551615,"t":"2026-03-01T06:00:00.175Z","wifi":[{"bssid":"m","levels":[-1,-2]},{"bssid":"n","levels":null}],` +
		`"counts":{"k":1},"note":"é","price":-29.66,"position":{"lat":48.1,"lon":11.1}} ` +
		`2:{"d":2,"t":"2026-03-01T06:00:00.175Z","wifi":[],"counts":{},"price":0,"position":{"lon":0}}`
	data, temp := buildSampleParquet(t), t.TempDir()
	t.Setenv("TMPDIR", temp)
	for name, r := range map[string]io.Reader{"a stream": bytes.NewBuffer(data), "gzip": strings.NewReader(compressGzip(string(data)))} {
		if actual, err := ingestRecords(r, Options{}); actual != expected || err != nil {
			t.Errorf("%s: got %s, %v", name, actual, err)
		}
	}
	if remainingFiles, _ := os.ReadDir(temp); len(remainingFiles) > 0 {
		t.Errorf("temporary files remain: %v", remainingFiles)
	}
	t.Setenv("TMPDIR", temp+"/missing") // a seekable source needs no temporary copy
	if actual, err := ingestRecords(bytes.NewReader(data), Options{}); actual != expected || err != nil {
		t.Errorf("got %s, %v", actual, err)
	}
}

func TestParquetIsLimitedAfterDecompression(t *testing.T) {
	var out bytes.Buffer
	if err := parquet.Write(&out, []parquetEvent{{Note: new(strings.Repeat("x", 1<<20))}}, parquet.Compression(&parquet.Zstd)); err != nil {
		t.Fatal(err)
	}
	if actual, err := ingestRecords(bytes.NewReader(out.Bytes()), Options{MaxBytes: 64 << 10}); actual != "" || !errors.Is(err, ErrTooLarge) {
		t.Errorf("got %s, %v", actual, err)
	}
}

func writeEventWithValue(t *testing.T, v typedValue, options ...parquet.WriterOption) []byte {
	return writeParquetRow(t, map[string]typedValue{"d": newText("a"), "t": newInt64(1772344800), "v": v}, options...)
}

func TestParquetLogicalTypesAreDecoded(t *testing.T) {
	newInterval := func(parts ...uint32) typedValue {
		interval, _ := binary.Append(nil, binary.LittleEndian, parts)
		return typedValue{parquet.IntervalNode(), [12]byte(interval)}
	}
	binaryNode := parquet.Leaf(parquet.ByteArrayType)
	for expected, v := range map[string]typedValue{
		`"1969-12-31"`:                  {parquet.Date(), int32(-1)},
		`"1969-12-31T23:59:59.999999Z"`: {parquet.Timestamp(parquet.Microsecond), int64(-1)},
		`"PT90.5S"`:                     newInterval(0, 0, 90_500),
		`"P14M3D"`:                      newInterval(14, 3, 0),
		`4294967295`:                    {parquet.Uint(32), uint32(math.MaxUint32)},
		`{"a":[1]}`:                     {parquet.JSON(), ` {"a": [1]}`},
		`"legacy text"`:                 {binaryNode, "legacy text"},
		`"003e"`:                        {binaryNode, "\x00>"},
	} {
		if actual, err := ingestRecords(bytes.NewReader(writeEventWithValue(t, v)), Options{}); !strings.HasSuffix(actual, `"v":`+expected+"}") || err != nil {
			t.Errorf("got %s, %v, expected %s", actual, err, expected)
		}
	}
}

func TestFloat16IsItsShortestDecimal(t *testing.T) {
	converter := valueConverter{logicalType: new(format.Float16Type)}
	for bits, expected := range map[uint16]string{0x3e00: "1.5", 0xc500: "-5", 0x2e66: "0.1", 0x3c01: "1.001", 0x7bff: "65504", 1: "0.00000006", 0x8000: "0", 0x7e00: ""} {
		if actual := converter.convertValue(parquet.FixedLenByteArrayValue(binary.LittleEndian.AppendUint16(nil, bits))); actual.String() != expected {
			t.Errorf("%#x: got %s, expected %s", bits, actual, expected)
		}
	}
}

func TestParquetVariantsAreReassembled(t *testing.T) {
	shredded, err := parquet.ShreddedVariant(parquet.Group{"plan": parquet.String(), "tags": parquet.List(parquet.Int(64))})
	testutil.RequireNoError(t, err)
	type row struct {
		Device string `parquet:"d"`
		Time   int64  `parquet:"t"`
		Value  any    `parquet:"v"`
	}
	for _, node := range []parquet.Node{parquet.Variant(), shredded} {
		var file bytes.Buffer
		testutil.RequireNoError(t, parquet.Write(&file, []row{
			{"a", 1772344800, map[string]any{"plan": "gold", "tags": []any{int64(1), "x", nil}, "more": map[string]any{"n": 1.5}}},
			{"a", 1772344800, map[string]any{"plan": true}}, {"a", 1772344800, "text"},
		}, parquet.NewSchema("row", parquet.Group{"d": parquet.String(), "t": parquet.Int(64), "v": node})))
		events, _ := decodeEvents(t, file.Bytes(), Options{})
		actual := strings.ReplaceAll(strings.Join(events, ""), `{"t":"2026-03-01T06:00:00.000Z","d":"a","v":`, "")
		if expected := `{"more":{"n":1.5},"plan":"gold","tags":[1,"x",null]}}{"plan":true}}"text"}`; actual != expected {
			t.Errorf("got %s, expected %s", actual, expected)
		}
	}
}

func TestUnsupportedParquetTypesAreRefusedByColumn(t *testing.T) {
	dropping, err := schema.Parse([]byte("{entity: d, time: t, mappings: {m: {drop: v}}}"))
	testutil.RequireNoError(t, err)
	bson := writeEventWithValue(t, typedValue{parquet.BSON(), "\x05\x00\x00\x00\x00"})
	for description, data := range map[string][]byte{
		"BSON":     bson,
		"GEOMETRY": writeEventWithValue(t, typedValue{parquet.Leaf(parquet.ByteArrayType), "\x01"}, parquet.KeyValueMetadata("geo", `{"columns":{"v":{}}}`)),
		// In Thrift's compact encoding, this changes the member of the LogicalType union from 14 (UUID) to the unassigned 9.
		"an unknown logical type": bytes.Replace(writeEventWithValue(t, typedValue{parquet.UUID(), [16]byte{}}), []byte("\xec\x00\x00"), []byte("\x9c\x00\x00"), 1),
	} {
		if actual, err := ingestRecords(bytes.NewReader(data), Options{}); actual != "" || !strings.Contains(fmt.Sprint(err), "column v has an unsupported Parquet type ("+description) {
			t.Errorf("%s: got %s, %v", description, actual, err)
		}
		if events, _ := decodeEvents(t, data, Options{Schema: dropping, Mapping: "m"}); len(events) != 1 {
			t.Errorf("%s: got %q with the column dropped", description, events)
		}
	}
}

// omittingCodec compresses an empty page to zero bytes, as some writers do.
type omittingCodec struct{ compress.Codec }

func (c omittingCodec) Encode(dst, src []byte) ([]byte, error) {
	if len(src) == 0 {
		return dst[:0], nil
	}
	return c.Codec.Encode(dst, src)
}

func TestParquetPageOfNullsMayHaveNoBytes(t *testing.T) {
	for _, codec := range []compress.Codec{&parquet.Snappy, &parquet.Gzip, &parquet.Zstd, &parquet.Brotli, &parquet.Lz4Raw} {
		data := writeEventWithValue(t, typedValue{parquet.Int(64), nil}, parquet.DataPageVersion(2), parquet.Compression(omittingCodec{codec}))
		if actual, err := ingestRecords(bytes.NewReader(data), Options{}); actual != `1:{"d":"a","t":1772344800}` || err != nil {
			t.Errorf("%s: got %s, %v", codec, actual, err)
		}
	}
}

func FuzzParquet(f *testing.F) {
	f.Add(buildSampleParquet(f))
	o := Options{Schema: newTestSchema(), Format: Parquet, MaxBytes: 1 << 20}
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, err := ingestRecords(bytes.NewReader(data), o); err != nil && !errors.Is(err, ErrInput) {
			t.Errorf("unexpected error value: %v", err)
		}
	})
}
