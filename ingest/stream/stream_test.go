package stream

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestWatermarkStopsAtFirstPendingRange(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sizes := rapid.SliceOfN(rapid.Int64Range(1, 9), 1, 20).Draw(t, "sizes")
		watermark, ends := NewWatermark(100), []int64{100}
		var callbacks []func()
		var order []int
		for i, size := range sizes {
			ends = append(ends, ends[i]+size)
			callbacks, order = append(callbacks, watermark.AddRange(ends[i+1])), append(order, i)
		}
		isDurable := make([]bool, len(sizes)+1)
		for _, i := range rapid.Permutation(order).Draw(t, "order") {
			callbacks[i]()
			isDurable[i] = true
			if actual, expected := watermark.Durable(), ends[slices.Index(isDurable, false)]; actual != expected {
				t.Fatalf("durable to %d, expected %d", actual, expected)
			}
		}
	})
}

func TestStartParsesKeywordsAndTimes(t *testing.T) {
	for text, expected := range map[string]Start{
		"oldest": {}, "newest": {Newest: true},
		"2026-03-01":                {Time: time.Unix(1772323200, 0)},
		"2026-03-01T08:00:00+08:00": {Time: time.Unix(1772323200, 0)},
	} {
		var actual Start
		if err := actual.UnmarshalText([]byte(text)); err != nil || actual.Newest != expected.Newest || !actual.Time.Equal(expected.Time) {
			t.Errorf("%s: got %v, %v", text, actual, err)
		}
	}
	for _, text := range []string{"", "latest", "1969-12-31T23:59:59.999Z"} {
		if new(Start).UnmarshalText([]byte(text)) == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestOptionsRejectConsumingDeadLetterTopic(t *testing.T) {
	if (Options{Topics: []string{"a", "b"}, Group: "g", DeadLetter: "b"}).CheckValues() == nil {
		t.Error("expected an error for a dead-letter topic that is also consumed")
	}
}
