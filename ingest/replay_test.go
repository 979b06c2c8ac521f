package ingest_test

import (
	"context"
	"slices"
	"testing"

	"spoor/app/engine/enginetest"
	"spoor/ingest"
	"spoor/internal/testutil"
)

// chunkSizeRecorder records the record count of each chunk that it passes to Sink.
type chunkSizeRecorder struct {
	ingest.Sink
	recordCounts []int
}

func (r *chunkSizeRecorder) Submit(ctx context.Context, c ingest.Chunk, done func(ingest.Outcome, error)) error {
	r.recordCounts = append(r.recordCounts, len(c.Records))
	return r.Sink.Submit(ctx, c, done)
}

func TestReplayBoundsChunkRecordCount(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{})
	_, err := e.SendRecords(slices.Repeat([]string{"x"}, ingest.MaxChunkRecords+1)...)
	testutil.RequireNoError(t, err)
	sink := &chunkSizeRecorder{Sink: e.Pipeline}
	_, err = ingest.Replay(t.Context(), e.Options.Store, sink, "")
	testutil.RequireNoError(t, err)
	if expected := []int{ingest.MaxChunkRecords, 1}; !slices.Equal(sink.recordCounts, expected) {
		t.Errorf("chunks have %v records, expected %v", sink.recordCounts, expected)
	}
}

func TestReplayUpdatesReason(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{Schema: "entity: device\nmappings:\n  sdk:\n    drop: device\n"})
	_, err := e.SendRecords(`{"device":"a","time":"yesterday"}`)
	testutil.RequireNoError(t, err)
	original := listRejects(t, e, "")[0]
	_, err = ingest.Replay(t.Context(), e.Options.Store, e.Pipeline, "sdk")
	testutil.RequireNoError(t, err)
	if rejects := listRejects(t, e, ""); len(rejects) != 1 || rejects[0].ID != original.ID || rejects[0].Record != original.Record || rejects[0].Reason == original.Reason {
		t.Errorf("got %+v, expected %+v with another reason", rejects, original)
	}
}

func TestReplayKeepsRejectOfRemovedMapping(t *testing.T) {
	const schemaText = "entity: device\n"
	clock := enginetest.NewClock("2026-02-01T00:00:00Z") // validEvent is rejected as a future event
	e := enginetest.New(t, enginetest.Options{Clock: clock, Schema: schemaText + "mappings:\n  sdk:\n    drop: token\n"})
	for _, mapping := range []string{"", "sdk"} {
		_, err := ingest.SubmitAndWait(t.Context(), e.Pipeline, ingest.Chunk{Mapping: mapping, Records: []ingest.Record{{Data: []byte(validEvent)}}})
		testutil.RequireNoError(t, err)
		clock.Set(clock.Now() + 1)
	}
	clock.Set(enginetest.MustParseTime("2026-03-02T00:00:00Z"))
	withoutMapping := enginetest.New(t, enginetest.Options{Clock: clock, Schema: schemaText})
	if _, err := ingest.Replay(t.Context(), e.Options.Store, withoutMapping.Pipeline, "sdk"); err == nil {
		t.Error("an unknown mapping argument was accepted")
	}
	replayed, err := ingest.Replay(t.Context(), e.Options.Store, withoutMapping.Pipeline, "")
	testutil.RequireNoError(t, err)
	if rejects := listRejects(t, e, ""); replayed != (ingest.Replayed{Accepted: 1, AcceptedRecords: 1, Rejected: 1}) || len(rejects) != 1 || rejects[0].Mapping != "sdk" {
		t.Errorf("replayed %+v and kept %+v, expected only the reject with mapping sdk to remain", replayed, rejects)
	}
}
