package maintain_test

import (
	"testing"

	"spoor/app/engine/enginetest"
)

func TestVerifyCountsDuplicatesOfCompactedEventsOnce(t *testing.T) {
	const original = `{"device":"a","id":"1","time":"2026-03-01T10:00:00Z","app":"shop"}`
	e := enginetest.New(t, enginetest.Options{})
	e.MustSendRecords(original, `{"device":"a","id":"2","time":"2026-03-01T11:00:00Z","app":"shop"}`)
	e.Maintain()
	e.MustSendRecords(original,
		`{"device":"a","id":"2","time":"2026-03-01T11:00:00Z","app":"maps","revision":1}`,
		`{"device":"a","id":"3","time":"2026-03-01T12:00:00Z"}`,
		`{"device":"b","id":"4","time":"2026-03-01T12:00:00Z"}`)
	if eventCount := e.Verify().Events; eventCount != 4 {
		t.Errorf("verified %d events, expected 4", eventCount)
	}
}
