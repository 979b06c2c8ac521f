package maintain_test

import (
	"slices"
	"testing"
	"time"

	"spoor/app/engine/enginetest"
	"spoor/ingest"
)

func TestRejectedRecordsExpireWithTheEvents(t *testing.T) {
	clock := enginetest.NewClock("2026-03-01T00:00:00Z")
	e := enginetest.New(t, enginetest.Options{Schema: "entity: user\nretention: 2d", Clock: clock})
	for _, record := range []string{"first", "second", "third"} {
		if _, err := e.SendRecords(record); err != nil {
			t.Fatal(err)
		}
		clock.Advance(24 * time.Hour)
	}
	e.Maintain()
	var remaining []string
	err := ingest.ScanRejects(t.Context(), e.Options.Store, "", func(r ingest.Reject) error {
		remaining = append(remaining, r.Record)
		return nil
	})
	if err != nil || !slices.Equal(remaining, []string{"third", "second"}) {
		t.Errorf("expected the last two records, got %q, %v", remaining, err)
	}
}
