package ingest_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"spoor/app/engine/enginetest"
	"spoor/ingest"
	"spoor/internal/testutil"
)

func TestDuplicateCountEqualsAcceptedMinusStored(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	e := enginetest.New(t, enginetest.Options{Clock: enginetest.NewClock("2026-03-02T00:00:00Z")})
	counters := []*ingest.DuplicateCounter{ingest.NewDuplicateCounter(e.Pipeline), ingest.NewDuplicateCounter(ingest.NewDryRun(e.Schema(), nil))}
	// The first two formats are the same event. The third has an id, so its other fields do not affect its identity.
	formats := []string{`"a":%d,"b":1`, `"b":1,"a":%d`, `"id":"x","a":%d`}
	for _, counter := range counters {
		defer counter.Close()
		counter.SetSpillThreshold(2)
		random, acceptedCount := rand.New(rand.NewPCG(1, 2)), 0
		for range 5 {
			var chunk ingest.Chunk
			for range 1000 {
				fields := fmt.Sprintf(formats[random.IntN(3)], random.IntN(4))
				chunk.Records = append(chunk.Records, ingest.Record{Data: fmt.Appendf(nil, `{"device":"d%d","time":%d,%s}`, random.IntN(30), 1772344800+random.IntN(30), fields)})
			}
			outcome, err := ingest.SubmitAndWait(t.Context(), counter, chunk)
			testutil.RequireNoError(t, err)
			acceptedCount += outcome.Accepted
		}
		e.Maintain()
		expected := acceptedCount - int(e.Verify().Events)
		if count, err := counter.Count(acceptedCount); err != nil || count != expected || expected == 0 {
			t.Errorf("counted %d duplicates with error %v, expected %d", count, err, expected)
		}
		if _, err := counter.Count(acceptedCount - 1); err == nil {
			t.Error("Count succeeded although an event was not acknowledged")
		}
	}
}
