package modeltest_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"spoor/app/engine/enginetest"
	"spoor/app/maintain"
	"spoor/app/modeltest"
	"spoor/internal/testutil"
	"spoor/store"
	"spoor/store/journal"
	"spoor/store/storetest"
)

// newIncrementalHarness returns a harness with one bucket, and sorted runs with duplicates and corrections from runCount maintenance runs.
func newIncrementalHarness(t *testing.T, seed uint64, runCount int) *modeltest.Harness {
	r := modeltest.NewHarness(t, modeltest.NewPhoneSpec(), seed, enginetest.Options{Buckets: 1})
	r.Post(r.Generator.GenerateEvents(40)...)
	r.Maintain()
	r.Incremental = true
	for range runCount {
		postMixedEvents(r)
		r.Maintain()
	}
	return r
}

func postMixedEvents(r *modeltest.Harness) {
	r.Post(slices.Concat(r.Generator.GenerateEvents(12), r.Generator.GenerateRevisions(4), r.Generator.GenerateDuplicates(6))...)
}

// countSortedRuns returns the number of sorted runs that have postings.
func countSortedRuns(t *testing.T, s store.Store) (count int) {
	const sortedRunKind, maxEmptyRunBytes = 0xf0, 3
	forEachCell(t, s, func(table store.Table, c store.Cell) {
		if table == store.Postings && c.Column[0] == sortedRunKind && len(c.Value) > maxEmptyRunBytes {
			count++
		}
	})
	return count
}

func TestIncrementalLifecycleMatchesModel(t *testing.T) {
	for seed, spec := range []modeltest.SchemaSpec{modeltest.NewPhoneSpec(), modeltest.NewCheckInSpec()} {
		t.Run(spec.Entity, func(t *testing.T) {
			r := modeltest.NewHarness(t, spec, *seedCount+uint64(seed), enginetest.Options{Buckets: 3})
			r.Incremental = true
			r.RunLifecycle(3)
		})
	}
}

func TestIncrementalRunsMergeAndMatchModel(t *testing.T) {
	const runCount, partitionCount = 32, 16
	r := newIncrementalHarness(t, *seedCount, 0)
	for range runCount {
		postMixedEvents(r)
		r.Maintain()
		r.Engine.Verify()
		r.CheckValueCounts()
	}
	r.Check(4)
	s := r.Engine.Options.Store
	if count := countSortedRuns(t, s); count == 0 || count > partitionCount*runCount/3 {
		t.Errorf("%d maintenance runs left %d sorted runs in %d partitions", runCount, count, partitionCount)
	}
	r.RunMaintenance(maintain.Options{})
	if count := countSortedRuns(t, s); count != 0 {
		t.Errorf("a full maintenance run with no new events left %d sorted runs", count)
	}
	r.Engine.Verify()
	r.Check(4)
}

// formatCheckIn returns an event whose only posting key is venue.
func formatCheckIn(r *modeltest.Harness, entity string, id, revision int, venue string) string {
	m := r.Model
	return fmt.Sprintf(`{%q:%q,%q:%d,%q:%d,"revision":%d,"venue":%q}`, m.Entity, entity, m.Time, r.Now()-int64(id), m.ID, id, revision, venue)
}

// newCheckInHarness returns a harness whose next maintenance run is incremental.
func newCheckInHarness(t *testing.T, s store.Store) *modeltest.Harness {
	r := modeltest.NewHarness(t, modeltest.NewCheckInSpec(), 1, enginetest.Options{Store: s, Buckets: 1})
	r.Post(formatCheckIn(r, "first", 1, 0, "first"))
	r.Maintain()
	r.Incremental = true
	return r
}

func TestIncrementalRunReadsNoPostingKey(t *testing.T) {
	const keyCount, partitionCount = 2000, 16
	counting := &rangeCountingStore{Store: storetest.NewMemory()}
	r := newCheckInHarness(t, counting)
	for id := 1; id <= keyCount; id += keyCount / 2 {
		var lines []string
		for n := range keyCount / 2 {
			lines = append(lines, formatCheckIn(r, "visitor", id+n, 0, fmt.Sprint("venue", id+n)))
		}
		r.Post(lines...)
		counting.postingRanges.Store(0)
		if r.Maintain(); counting.postingRanges.Load() > partitionCount {
			t.Errorf("a maintenance run read %d rows of postings, expected at most %d", counting.postingRanges.Load(), partitionCount)
		}
	}
	r.CheckEntity("venue", "venue7")
}

func TestFullPartitionMovesToBlocks(t *testing.T) {
	const eventsPerRun = 12_000
	r := newCheckInHarness(t, nil)
	for run := range 7 {
		var lines []string
		for n := range eventsPerRun {
			lines = append(lines, formatCheckIn(r, fmt.Sprint("visitor", n%2000), 1+run*eventsPerRun+n, 0, "station"))
		}
		r.Engine.MustSendRecords(lines...)
		r.Maintain()
	}
	r.Engine.Verify()
	sortedRunBytes := 0
	forEachCell(t, r.Engine.Options.Store, func(table store.Table, c store.Cell) {
		if table == store.Postings && c.Column[0] == 0xf0 {
			sortedRunBytes += len(c.Value)
		}
	})
	if sortedRunBytes > 128<<10 {
		t.Errorf("one partition has %d bytes of sorted runs", sortedRunBytes)
	}
}

func TestSortedRunsDropErasedAndExpiredValues(t *testing.T) {
	// Several values, so that some superseded ones are not in the partition of the last.
	values := []string{"superseded-pier", "superseded-mall", "superseded-park", "superseded-venue", "corrected-venue"}
	for name, remove := range map[string]func(*testing.T, *modeltest.Harness, *storetest.FaultInjector){
		"erasure": func(_ *testing.T, r *modeltest.Harness, _ *storetest.FaultInjector) { r.Erase("visitor") },
		"erasure after a failed deletion of merged sorted runs": func(t *testing.T, r *modeltest.Harness, faulty *storetest.FaultInjector) {
			r.Erase("visitor")
			errInjected, originalHook := errors.New("injected write failure"), faulty.Hook
			faulty.Hook = func(w storetest.Write) error {
				if m := w.Mutations[0]; m.Table == store.Postings && m.Column[0] == 0xf0 && m.Value == nil {
					return errInjected
				}
				return nil
			}
			if _, err := r.Engine.Maintainer.Run(t.Context(), maintain.Options{Incremental: true}); !errors.Is(err, errInjected) {
				t.Fatalf("the maintenance run returned %v, expected %v", err, errInjected)
			}
			faulty.Hook = originalHook
		},
		"expiry": func(_ *testing.T, r *modeltest.Harness, _ *storetest.FaultInjector) {
			r.Engine.Options.Clock.Advance(time.Duration(r.Model.RetentionDays+2) * 24 * time.Hour)
		},
	} {
		t.Run(name, func(t *testing.T) {
			faulty := &storetest.FaultInjector{Store: storetest.NewMemory(), Hook: func(storetest.Write) error { return nil }}
			r := newCheckInHarness(t, faulty)
			findValues := func() (found []string) {
				forEachCell(t, r.Engine.Options.Store, func(table store.Table, c store.Cell) {
					for _, value := range values {
						if table == store.Postings && bytes.Contains(slices.Concat(c.Row, c.Value), []byte(value)) {
							found = append(found, value)
						}
					}
				})
				return slices.Compact(slices.Sorted(slices.Values(found)))
			}
			for revision, value := range values {
				r.Post(formatCheckIn(r, "visitor", 1, revision, value))
				r.Maintain()
			}
			if found := findValues(); len(found) != len(values) {
				t.Fatalf("the sorted runs have %q, expected %q", found, values)
			}
			remove(t, r, faulty)
			if r.Maintain(); len(findValues()) > 0 {
				t.Errorf("the postings still have %q", findValues())
			}
			r.Engine.Verify()
		})
	}
}

func TestIncrementalRunRaisesFormatBeforeWritingSortedRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		faulty := &storetest.FaultInjector{Store: storetest.NewMemory(), Hook: func(storetest.Write) error { return nil }}
		r := newCheckInHarness(t, faulty)
		if format := r.Engine.Journal.LastState().Format; format != journal.BaseFormat {
			t.Fatalf("a full maintenance run raised the format to %d", format)
		}
		r.Post(r.Generator.GenerateEvents(20)...)
		var raisedAt time.Time
		faulty.Hook = func(w storetest.Write) error {
			if m := w.Mutations[0]; strings.HasPrefix(string(m.Value), `{"format":2`) {
				raisedAt = time.Now()
			} else if m.Table == store.Postings && (raisedAt.IsZero() || time.Since(raisedAt) < journal.MaxStaleness) {
				t.Errorf("postings were written at %s, and the format was raised at %s", time.Now(), raisedAt)
			}
			return nil
		}
		if r.RunMaintenance(maintain.Options{Incremental: true}); countSortedRuns(t, faulty) == 0 {
			t.Error("the maintenance run wrote no sorted run")
		}
	})
}

func TestSortedRunsRecoverFromCrashes(t *testing.T) {
	for name, o := range map[string]maintain.Options{"incremental": {Incremental: true}, "full": {}, "rebuild": newRebuildOptions()} {
		t.Run(name, func(t *testing.T) {
			base, erased := newIncrementalHarness(t, *seedCount, 4), modeltest.FormatEntityID(3)
			postMixedEvents(base)
			base.Erase(erased)
			// Other writes do not depend on sorted runs, and the other crash tests cover them.
			assertMaintenanceRecovers(t, base, o, erased, store.Postings)
		})
	}
}

// Maintenance advances between the cells of one read, since a cluster's reads are not snapshots.
func TestReadsDuringSortedRunMerges(t *testing.T) {
	base := newIncrementalHarness(t, *seedCount, 6)
	postMixedEvents(base)
	base.Model.MarkPositionsStale()
	for seed := range 4 * *seedCount {
		r, random := base.Fork(t, seed, withStore(cloneStore(t, base.Engine.Options.Store))), rand.New(rand.NewPCG(seed, 0))
		s := r.Engine.Options.Store
		maintenance := startProcess(t, r, s, newMaintenanceJob(maintain.Options{Incremental: seed%2 == 0}))
		maintenance.stepUntilTable(store.Postings)
		reader := r.NewPeer(withStore(cellByCellStore{s, func() {
			if random.IntN(8) == 0 {
				maintenance.runStep()
			}
		}}))
		for maintenance.isRunning {
			reader.CheckValueCounts()
		}
		maintenance.runToCompletion(t)
		_, err := reader.Engine.Journal.Refresh(t.Context())
		testutil.RequireNoError(t, err)
		reader.Check(1)
	}
}
