package modeltest_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"spoor/app/maintain"
	"spoor/app/modeltest"
	"spoor/store"
)

// postRecentEvents posts one event, later than all earlier ones, for each of a few entities. Most can be deferred.
func postRecentEvents(r *modeltest.Harness, random *rand.Rand) {
	r.Engine.Options.Clock.Advance(time.Hour)
	var lines []string
	for _, n := range random.Perm(r.Generator.EntityCount)[:5] {
		lines = append(lines, r.Generator.GenerateEvent(modeltest.FormatEntityID(n), r.Now()-random.Int64N(1000)))
	}
	r.Post(lines...)
}

func TestDeferredCompactionMatchesModel(t *testing.T) {
	r, random := newIncrementalHarness(t, *seedCount, 1), rand.New(rand.NewPCG(*seedCount, 0))
	var deferredCount int64
	for run := range 30 {
		postRecentEvents(r, random)
		switch run % 10 {
		case 3, 6:
			r.Post(slices.Concat(r.Generator.GenerateRevisions(2), r.Generator.GenerateDuplicates(2))...)
		case 8:
			r.Erase(modeltest.FormatEntityID(run % 12))
		}
		deferredCount += r.Maintain().Deferred
		r.Engine.Verify()
		r.Check(1)
	}
	if deferredCount < 50 {
		t.Errorf("the runs deferred %d of 150 events, expected at least 50", deferredCount)
	}
}

func TestDeferringRunRecoversFromCrashes(t *testing.T) {
	base, random := newIncrementalHarness(t, *seedCount, 1), rand.New(rand.NewPCG(*seedCount, 0))
	for range 2 {
		postRecentEvents(base, random)
		base.Maintain()
	}
	base.Engine.Options.Clock.Advance(10 * time.Hour) // only the first of those runs becomes due
	postRecentEvents(base, random)
	erased := modeltest.FormatEntityID(3)
	base.Erase(erased)
	report := assertMaintenanceRecovers(t, base, maintain.Options{Incremental: true}, erased, store.IndexLog, store.Events, store.Bitmaps)
	if report.Compacted == 0 || report.Deferred == 0 {
		t.Errorf("the run must both compact and defer: %+v", report)
	}
}
