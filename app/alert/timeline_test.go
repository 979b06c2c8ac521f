package alert

import (
	"slices"
	"testing"

	"spoor/internal/testutil"
	"spoor/schema"
)

func TestStateOfEarlierReleaseIsConverted(t *testing.T) {
	s, err := parseState([]byte(`{"marks":{"on@1":{"true":true,"since":"1970-01-01T00:00:10.000Z","alerted":"1970-01-01T00:00:10.000Z"},
		"off@1":{"since":"1970-01-01T00:00:20.000Z","alerted":"1970-01-01T00:00:10.000Z"}}}`))
	testutil.RequireNoError(t, err)
	for name, expected := range map[string][]schema.Time{"on@1": nil, "off@1": {30_000}} {
		l := s.Timelines[name]
		if _, got := l.applySamples([]sample{{time: 30_000, isTrue: true}}, 0); !slices.Equal(got, expected) {
			t.Errorf("%s: alerts at %v, expected %v", name, got, expected)
		}
	}
}

func TestIntervalKeepsItsAlertWhenItsStartMoves(t *testing.T) {
	l := timeline{Transitions: []schema.Time{10}, AlertTimes: []schema.Time{10}}
	updated, alertTimes := l.applySamples([]sample{{5, false, false}, {10, false, true}, {20, true, true}}, 0)
	if alertTimes != nil || !slices.Equal(updated.Transitions, []schema.Time{20}) {
		t.Errorf("got alerts at %v and transitions %v", alertTimes, updated.Transitions)
	}
}
