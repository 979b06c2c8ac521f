package maintain_test

import (
	"slices"
	"testing"

	"spoor/app/engine/enginetest"
	"spoor/ingest"
)

func TestPurgeKeepsRejectsOfOtherEntities(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{})
	const otherEntityRecord = `{"device":"8","time":"soon","battery":7}`
	if _, err := e.SendRecords(`{"device":7,"time":"soon"}`, `{"device":"7","time":`, otherEntityRecord); err != nil {
		t.Fatal(err)
	}
	e.Erase("7")
	e.Maintain()
	var remaining []string
	err := ingest.ScanRejects(t.Context(), e.Journal.Store, "", func(r ingest.Reject) error {
		remaining = append(remaining, r.Record)
		return nil
	})
	if err != nil || !slices.Equal(remaining, []string{otherEntityRecord}) {
		t.Fatalf("expected only the other entity's record, got %q, %v", remaining, err)
	}
}
