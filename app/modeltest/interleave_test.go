package modeltest_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"spoor/app/engine/enginetest"
	"spoor/app/maintain"
	"spoor/app/modeltest"
	"spoor/internal/testutil"
	"spoor/store"
)

func pickMaintenanceOptions(seed uint64) maintain.Options {
	if seed%2 == 1 {
		return newRebuildOptions()
	}
	return maintain.Options{Workers: 1}
}

// Maintenance advances between the reads of a single query, as it can on a cluster.
func TestReadsDuringMaintenance(t *testing.T) {
	for seed := range 4 * *seedCount {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r, random := newPopulatedHarness(t, seed), rand.New(rand.NewPCG(seed, 0))
			s, hot := r.Engine.Options.Store, generateBurst(r, modeltest.FormatEntityID(1))
			r.Engine.MustSendRecords(hot...)
			r.Model.Add(hot...)
			r.Post(slices.Concat(r.Generator.GenerateEvents(40), r.Generator.GenerateDuplicates(20))...)
			var maintenance *process
			reader := r.NewPeer(withStore(readHookStore{s, func(store.Table) {
				if maintenance != nil && random.IntN(4) == 0 {
					maintenance.runStep()
				}
			}}))
			reader.Model.MarkPositionsStale()
			reader.CheckSegments(10)
			maintenance = startProcess(t, r, s, newMaintenanceJob(pickMaintenanceOptions(seed)))
			for maintenance.isRunning {
				if random.IntN(3) == 0 {
					_, err := reader.Engine.Journal.Refresh(t.Context())
					testutil.RequireNoError(t, err)
				}
				reader.CheckValueCounts()
				reader.CheckSegments(1)
			}
			maintenance.runToCompletion(t)
			reader.Check(2)
		})
	}
}

// A maintenance run replaces an overflow block between the reader's fetches of its descriptor and its body.
func TestReaderFollowsReplacedOverflowBlock(t *testing.T) {
	r, id := modeltest.NewHarness(t, modeltest.NewPhoneSpec(), 1, enginetest.Options{}), modeltest.FormatEntityID(1)
	hot := generateBurst(r, id)
	r.Engine.MustSendRecords(hot...)
	r.Model.Add(hot...)
	reads, compacted := 0, int64(0)
	reader := r.NewPeer(withStore(readHookStore{r.Engine.Options.Store, func(table store.Table) {
		if table != store.Events {
			return
		}
		if reads++; reads == 2 {
			compacted = r.Maintain().Compacted
		}
	}}))
	if reader.CheckEntityValueCounts(r.Model.Entity, id); compacted == 0 {
		t.Fatal("no maintenance run occurred between the reads of the manifest and the block")
	}
}

// Three processes are interleaved randomly, so that batches span the epoch boundary and erasures occur in every phase.
func TestIngestAndErasureDuringMaintenance(t *testing.T) {
	for seed := range 30 * *seedCount {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r, random, id := newPopulatedHarness(t, seed), rand.New(rand.NewPCG(seed, 0)), modeltest.FormatEntityID(0)
			s := r.Engine.Options.Store
			r.Post(r.Generator.GenerateEvents(20)...)
			r.Model.MarkPositionsStale()
			lines := slices.Concat(r.Generator.GenerateEvents(20), r.Generator.GenerateRevisions(int(seed%3)*2), generateBurst(r, id))
			processes := []*process{startProcess(t, r, s, newMaintenanceJob(pickMaintenanceOptions(seed))), startProcess(t, r, s, newIngestJob(lines)), startProcess(t, r, s, newErasureJob(id))}
			for slices.ContainsFunc(processes, func(p *process) bool { return p.isRunning }) {
				index := random.IntN(len(processes))
				for range random.IntN([]int{25, 5, 5}[index]) {
					processes[index].runStep()
				}
			}
			for _, p := range processes {
				p.runToCompletion(t)
			}
			r.Model.Add(lines...)
			r.Model.EraseEntity(id, r.Now())
			r.Open(r.Engine.Options)
			r.Check(1)
			r.Engine.Verify()
			r.Maintain()
			r.Check(1)
			r.Engine.Verify()
			assertPurged(t, s, id)
		})
	}
}

// The batch writes its events after maintenance has compacted events, and before it compacts the batch's postings.
func TestBatchSpanningEpochBoundary(t *testing.T) {
	r := newPopulatedHarness(t, 1)
	s, lines := r.Engine.Options.Store, r.Generator.GenerateEvents(20)
	r.Post(r.Generator.GenerateEvents(20)...)
	batch := startProcess(t, r, s, newIngestJob(lines))
	batch.stepUntilTable(store.Events)
	maintenance := startProcess(t, r, s, newMaintenanceJob(maintain.Options{Workers: 1}))
	maintenance.stepUntilTable(store.Postings)
	batch.runToCompletion(t)
	maintenance.runToCompletion(t)
	r.Model.Add(lines...)
	r.Model.MarkPositionsStale()
	r.Open(r.Engine.Options)
	r.Engine.Verify()
	r.Check(3)
	r.Maintain()
	r.Engine.Verify()
	r.Check(3)
}

// The purge must not treat an overflow block of the next epoch, or one whose descriptor is not yet written, as an orphan.
func TestPurgeConcurrentWithOverflowBatch(t *testing.T) {
	for _, late := range []string{"epoch", "descriptor"} {
		t.Run("a late "+late, func(t *testing.T) {
			r, id := newPopulatedHarness(t, 1), modeltest.FormatEntityID(0)
			s := r.Engine.Options.Store
			r.Post(r.Generator.GenerateEvents(20)...)
			if late == "epoch" {
				maintenance := startProcess(t, r, s, newMaintenanceJob(maintain.Options{Workers: 1}))
				maintenance.stepUntilTable(store.IndexLog)
				r.Engine.MustSendRecords(generateBurst(r, id)...)
				r.Erase(id)
				maintenance.runToCompletion(t)
			} else {
				batch := startProcess(t, r, s, newIngestJob(generateBurst(r, id)))
				batch.stepUntilTable(store.Events)
				batch.runStep() // allow the write of the overflow row list
				batch.runStep() // allow the write of the overflow block body
				r.Erase(id)
				r.Maintain()
				batch.runToCompletion(t)
			}
			r.Maintain()
			r.Check(1)
			r.Engine.Verify()
			assertPurged(t, s, id)
		})
	}
}

// Another process completes a maintenance run while a rebuild waits to start.
func TestRebuildSurvivesConcurrentMaintenance(t *testing.T) {
	r := newPopulatedHarness(t, 1)
	r.Post(r.Generator.GenerateEvents(10)...)
	otherRanFirst := false
	other := r.NewPeer(withStore(readHookStore{r.Engine.Options.Store, func(table store.Table) {
		if table == store.Library && !otherRanFirst {
			otherRanFirst = r.Maintain().Compacted > 0
		}
	}}))
	if report := other.RunMaintenance(newRebuildOptions()); !otherRanFirst || report.Rebuilt == 0 {
		t.Fatalf("the other run completed first: %v; %+v", otherRanFirst, report)
	}
}
