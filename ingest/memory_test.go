package ingest_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"spoor/app/engine/enginetest"
	"spoor/ingest"
	"spoor/store/storetest"
)

// batchMaxima has the largest size and mutation count of any write to the store.
type batchMaxima struct{ bytes, mutations int }

func openMeasuredEngine(t *testing.T) (*enginetest.Engine, *batchMaxima) {
	maxima := new(batchMaxima)
	measured := &storetest.FaultInjector{Store: storetest.NewMemory(), Hook: func(w storetest.Write) error {
		size := 0
		for _, m := range w.Mutations {
			size += len(m.Value)
		}
		if len(w.Mutations) > 1 { // count only the committer's writes, which never run concurrently
			maxima.bytes, maxima.mutations = max(maxima.bytes, size), max(maxima.mutations, len(w.Mutations))
		}
		return nil
	}}
	const schemaText = "entity: device\nindexed: [app+event]\nmappings:\n  batch: {explode: items}"
	return enginetest.New(t, enginetest.Options{Store: measured, Schema: schemaText, Clock: enginetest.NewClock("2026-03-02T00:00:00Z")}), maxima
}

// formatLists returns the members app and event, each a list of valueCount values of valueBytes bytes.
func formatLists(valueCount, valueBytes int) string {
	values := make([]string, valueCount)
	for i := range values {
		values[i] = fmt.Sprintf(`"v%0*d"`, valueBytes-1, i)
	}
	return fmt.Sprintf(`"app":[%s],"event":[%[1]s]`, strings.Join(values, ","))
}

func TestIndexExpansionIsCommittedInBoundedBatches(t *testing.T) {
	const eventCount, maxBatchBytes = 9, 36 << 20 // each event has 6 MB of index entries
	var separate []ingest.Record
	var items []string
	for i := range eventCount {
		item := fmt.Sprintf(`"device":"d","time":"2026-02-%02dT00:00:00Z"`, i+1)
		items = append(items, "{"+item+"}")
		separate = append(separate, ingest.Record{Data: []byte("{" + item + "," + formatLists(80, 490) + "}")})
	}
	exploded := []ingest.Record{{Data: []byte(`{"items":[` + strings.Join(items, ",") + "]," + formatLists(80, 490) + "}")}}
	for name, chunk := range map[string]ingest.Chunk{"records": {Records: separate}, "mapping": {Records: exploded, Mapping: "batch"}} {
		t.Run(name, func(t *testing.T) {
			e, maxima := openMeasuredEngine(t)
			releaseCount := 0
			chunk.Release = func() { releaseCount++ }
			outcome, err := ingest.SubmitAndWait(t.Context(), e.Pipeline, chunk)
			if err != nil || outcome.Accepted != eventCount || releaseCount != 1 || maxima.bytes > maxBatchBytes {
				t.Errorf("outcome %+v, error %v, %d releases, largest batch %d bytes", outcome, err, releaseCount, maxima.bytes)
			}
		})
	}
}

func TestOversizeCombinationsAreRejected(t *testing.T) {
	e, _ := openMeasuredEngine(t)
	outcome, err := e.SendRecords(`{"device":"d","time":"2026-03-01T00:00:00Z",`+formatLists(256, 400)+"}", validEvent)
	if err != nil || outcome.Accepted != 1 || len(outcome.Rejected) != 1 || !strings.Contains(outcome.Rejected[0].Reason, "more than 16 MB") {
		t.Errorf("outcome %.100v, error %v", outcome, err)
	}
}

func TestSmallRejectsAreCommittedInBoundedBatches(t *testing.T) {
	const recordCount, maxMutations = 150_000, 70_000
	e, maxima := openMeasuredEngine(t)
	chunk := ingest.Chunk{Bulk: true, Records: slices.Repeat([]ingest.Record{{Data: []byte("{}")}}, recordCount)}
	for i := range chunk.Records {
		chunk.Records[i].Line = int64(i)
	}
	outcome, err := ingest.SubmitAndWait(t.Context(), e.Pipeline, chunk)
	if err != nil || len(outcome.Rejected) != recordCount || maxima.mutations > maxMutations {
		t.Fatalf("%d rejects, error %v, largest batch %d mutations", len(outcome.Rejected), err, maxima.mutations)
	}
	for i, rejection := range outcome.Rejected {
		if rejection.Line != int64(i) {
			t.Fatalf("reject %d has line %d", i, rejection.Line)
		}
	}
}
