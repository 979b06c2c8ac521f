package parquetwriter

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"

	"spoor/internal/testutil"
)

type testRow struct {
	Number int64    `parquet:"number"`
	Flag   *bool    `parquet:"flag"`
	Text   *string  `parquet:"text"`
	Tags   []string `parquet:"tags,list"`
}

var testFields = []Field{
	{Name: "number", Type: Int64, Required: true, HasFewValues: true}, {Name: "flag", Type: Boolean}, {Name: "text"},
	{Name: "tags", Type: List, Required: true, Children: []Field{{Required: true}}},
}

// The rows fill several pages and row groups, and text outgrows its dictionary.
func TestLibraryReadsWrittenRows(t *testing.T) {
	const rowCount, groupRows = 30_000, 20_000
	var output bytes.Buffer
	file, random := NewFile(&output, testFields), rand.New(rand.NewPCG(1, 2))
	w := file.NewRowWriter()
	expected := make([]testRow, rowCount)
	for i := range expected {
		row := &expected[i]
		row.Number, row.Tags = int64(i-5), []string{}
		w.Columns[0].PutInt64(row.Number)
		if random.IntN(4) == 0 {
			w.Columns[1].PutNull()
			w.Columns[2].PutNull()
		} else {
			row.Flag, row.Text = new(random.IntN(2) == 0), new(fmt.Sprint(strings.Repeat("x", 100), random.IntN(rowCount)))
			w.Columns[1].PutBoolean(*row.Flag)
			w.Columns[2].PutString(*row.Text)
		}
		for j := range random.IntN(4) {
			row.Tags = append(row.Tags, []string{"", "a", "b"}[random.IntN(3)])
			w.Columns[3].BeginEntry(j)
			w.Columns[3].Children[0].PutString(row.Tags[j])
		}
		if len(row.Tags) == 0 {
			w.Columns[3].PutEmpty()
		}
		if testutil.RequireNoError(t, w.EndRows(1)); i+1 == groupRows {
			testutil.RequireNoError(t, w.Flush())
		}
	}
	testutil.RequireNoError(t, errors.Join(w.Flush(), file.Close()))
	source := bytes.NewReader(output.Bytes())
	actual, err := parquet.Read[testRow](source, source.Size())
	testutil.RequireNoError(t, err)
	if !slices.EqualFunc(actual, expected, func(a, b testRow) bool { return reflect.DeepEqual(a, b) }) {
		t.Errorf("the %d rows read differ from the %d written", len(actual), len(expected))
	}
	opened, err := parquet.OpenFile(source, source.Size())
	testutil.RequireNoError(t, err)
	chunks := opened.RowGroups()[0].ColumnChunks()
	if low, high, _ := chunks[0].(*parquet.FileColumnChunk).Bounds(); low.Int64() != -5 || high.Int64() != groupRows-6 {
		t.Errorf("got bounds %v and %v", low, high)
	}
	if low, high, hasBounds := chunks[2].(*parquet.FileColumnChunk).Bounds(); hasBounds {
		t.Errorf("bounds %v and %v cover only the dictionary", low, high)
	}
}

// Both columns outgrow their dictionaries, and the pages fill several slabs.
func TestKeyedAndRepeatedStringsRoundTrip(t *testing.T) {
	type row struct {
		Keyed    string `parquet:"keyed"`
		Repeated string `parquet:"repeated"`
	}
	var output bytes.Buffer
	file, random := NewFile(&output, []Field{{Name: "keyed", Required: true}, {Name: "repeated", Required: true}}), rand.New(rand.NewPCG(1, 2))
	texts := make([]string, 6000)
	for i := range texts {
		for len(texts[i]) < 500 {
			texts[i] += fmt.Sprint(random.Uint64())
		}
	}
	w := file.NewRowWriter()
	var expected []row
	for _, repeated := range texts {
		rowCount := 1 + random.IntN(3)
		w.Columns[1].PutRepeatedString(repeated, rowCount)
		for range rowCount {
			index := random.IntN(len(texts))
			w.Columns[0].PutKeyed(Key{Low: uint64(index / 2), High: uint32(index % 2)}, func(dst []byte) []byte { return append(dst, texts[index]...) })
			expected = append(expected, row{texts[index], repeated})
		}
		testutil.RequireNoError(t, w.EndRows(rowCount))
	}
	testutil.RequireNoError(t, errors.Join(w.Flush(), file.Close()))
	actual, err := parquet.Read[row](bytes.NewReader(output.Bytes()), int64(output.Len()))
	if err != nil || !slices.Equal(actual, expected) {
		t.Errorf("the %d rows read differ from the %d written: %v", len(actual), len(expected), err)
	}
}

var errDiskFull = errors.New("disk full")

type failingWriter struct{}

func (failingWriter) Write([]byte) (int, error) { return 0, errDiskFull }

func TestCloseReportsWriteError(t *testing.T) {
	if err := NewFile(failingWriter{}, testFields).Close(); !errors.Is(err, errDiskFull) {
		t.Errorf("got %v", err)
	}
}
