package schema

import (
	"slices"
	"testing"

	"github.com/go-faster/jx"
	"pgregory.net/rapid"
)

func TestAppendStringMatchesLibrary(t *testing.T) {
	for length := 1; length <= 17; length++ {
		for index := range length {
			for character := range 256 {
				text := slices.Repeat([]byte("a"), length)
				text[index] = byte(character)
				var expected jx.Writer
				expected.ByteStr(text)
				if actual := AppendString(nil, string(text)); string(actual) != expected.String() {
					t.Fatalf("got %q, expected %q", actual, expected.Buf)
				}
			}
		}
	}
}

func TestAppendRSSIFormatsEveryLevel(t *testing.T) {
	for rssi := int16(-200); rssi < 0; rssi++ {
		if actual, expected := string(appendRSSI(nil, rssi)), `,"rssi":`+Integer(int64(rssi)).String(); actual != expected {
			t.Fatalf("got %s, expected %s", actual, expected)
		}
	}
}

func TestSequenceEncoderMatchesAppendJSON(t *testing.T) {
	s := &Schema{Entity: "d", Time: "t", ID: "id"}
	field := rapid.Custom(func(t *rapid.T) Field {
		return Field{rapid.SampledFrom([]string{"a", "long"}).Draw(t, "name"), rapid.SampledFrom([]Value{Text("x\n"), Integer(12)}).Draw(t, "value")}
	})
	rapid.Check(t, func(t *rapid.T) {
		encoder := SequenceEncoder{Schema: s}
		var previous *Event
		for _, fields := range rapid.SliceOf(rapid.SliceOfN(field, 0, 5)).Draw(t, "events") {
			e := &Event{Entity: "e", Revision: rapid.Int64Range(0, 1).Draw(t, "revision"), Fields: fields}
			var expectedIndexes []int
			for i := range fields {
				if previous == nil || i >= len(previous.Fields) || fields[i] != previous.Fields[i] {
					expectedIndexes = append(expectedIndexes, i)
				}
			}
			text, indexes := encoder.Encode(e, previous)
			if expected := s.AppendJSON(nil, e); string(text) != string(expected) || !slices.Equal(indexes, expectedIndexes) {
				t.Fatalf("got %s and %v, expected %s and %v", text, indexes, expected, expectedIndexes)
			}
			if previous = e; rapid.IntRange(0, 5).Draw(t, "restart") == 0 {
				previous = nil
			}
		}
	})
}
