package engine_test

import (
	"testing"

	"spoor/app/engine/enginetest"
)

func TestEventsSurviveRestartAndMaintenance(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{Schema: "entity: user\nindexed: [app]", Clock: enginetest.NewClock("2026-03-02T00:00:00Z")})
	e.MustSendRecords(`{"user":"u","time":"2026-03-01T10:00:00Z","app":"shop"}
		{"user":"v","time":"2026-03-01T11:00:00Z","app":"maps"}`)
	e = e.Restart()
	if report := e.Maintain(); report.Compacted != 2 {
		t.Errorf("compacted %d events, expected 2", report.Compacted)
	}
	if result := e.Verify(); result.Events != 2 {
		t.Errorf("verified %d events, expected 2", result.Events)
	}
}
