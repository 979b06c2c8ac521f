package modeltest_test

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"

	"spoor/app/engine/enginetest"
	"spoor/app/maintain"
	"spoor/app/modeltest"
	"spoor/internal/testutil"
	"spoor/store"
	"spoor/store/journal"
	"spoor/store/storetest"
)

const leaseTerm = 15 * time.Second

func withSharedStore(s store.Store) enginetest.Options {
	return enginetest.Options{Store: s, LeaseDuration: leaseTerm}
}

// Both processes propose ordinals for the same new entities before either swap completes.
func TestConcurrentOrdinalAllocation(t *testing.T) {
	r := modeltest.NewHarness(t, modeltest.NewPhoneSpec(), 1, enginetest.Options{})
	s, first, second := r.Engine.Options.Store, r.Generator.GenerateEvents(40), r.Generator.GenerateEvents(40)
	processes := []*process{startProcess(t, r, s, newIngestJob(first)), startProcess(t, r, s, newIngestJob(second))}
	for _, p := range processes {
		for p.nextWrite.Method != "Swap" || p.nextWrite.Mutations[0].Table != store.Dictionary {
			if !p.runStep() {
				t.Fatal("the process proposed no ordinal")
			}
		}
	}
	for _, p := range processes {
		p.runToCompletion(t)
	}
	r.Model.Add(slices.Concat(first, second)...)
	r.Open(r.Engine.Options)
	r.Check(5)
	ordinalCount := 0
	forEachCell(t, s, func(table store.Table, c store.Cell) {
		if table == store.Dictionary && string(c.Value) == modeltest.FormatEntityID(0) {
			ordinalCount++
		}
	})
	if ordinalCount != 1 {
		t.Errorf("%d ordinals have one entity's id", ordinalCount)
	}
	r.Erase(modeltest.FormatEntityID(0))
	r.Maintain()
	r.Check(2)
	r.Engine.Verify()
	assertPurged(t, s, modeltest.FormatEntityID(0))
}

// These tests use synctest's fake clock, which advances only while every goroutine is blocked.
func TestCachesObserveWritesOfAnotherProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		writer := modeltest.NewHarness(t, modeltest.NewPhoneSpec(), *seedCount, withSharedStore(storetest.NewMemory()))
		reader, w := writer.NewPeer(writer.Engine.Options), writer.Generator
		for _, change := range []func(){
			func() { writer.Post(w.GenerateEvents(40)...) },
			func() { writer.Post(w.GenerateEvents(40)...) },
			func() {
				writer.Post(w.GenerateRevisions(20)...)
				writer.Maintain()
				writer.Post(w.GenerateEvents(20)...)
			},
			func() { writer.Erase(modeltest.FormatEntityID(0)) },
			func() {
				reader.Post(append(w.GenerateDuplicates(30), w.GenerateEvent(modeltest.FormatEntityID(0), writer.Now()+1000))...)
			},
			func() {
				writer.Maintain()
				writer.Post(w.GenerateEvents(20)...)
				writer.RunMaintenance(newRebuildOptions())
			},
		} {
			change()
			time.Sleep(journal.MaxStaleness)
			reader.Check(5)
		}
		reader.Engine.Verify()
	})
}

// A reader observes a batch, and maintenance deletes it from the index log before the reader's caches load it.
func TestCacheThatMissedBatchReadsCompactedData(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		writer := modeltest.NewHarness(t, modeltest.NewPhoneSpec(), *seedCount, withSharedStore(storetest.NewMemory()))
		writer.Post(writer.Generator.GenerateEvents(5)...)
		reader := writer.NewPeer(writer.Engine.Options)
		reader.Check(0)
		writer.Post(writer.Generator.GenerateEvents(60)...)
		time.Sleep(journal.MaxStaleness)
		_, err := reader.Engine.Journal.Refresh(t.Context())
		testutil.RequireNoError(t, err)
		writer.Maintain()
		writer.Model.MarkPositionsStale()
		reader.Check(0)
	})
}

func TestProcessesShareMaintenanceRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newPopulatedHarness(t, *seedCount)
		r.Post(slices.Concat(r.Generator.GenerateEvents(60), r.Generator.GenerateRevisions(10))...)
		var writeCounts [2]atomic.Int64
		var group errgroup.Group
		for i := range writeCounts {
			other := r.NewPeer(withSharedStore(&storetest.FaultInjector{Store: r.Engine.Options.Store, Hook: func(w storetest.Write) error {
				if table := w.Mutations[0].Table; table == store.Events || table == store.Postings {
					writeCounts[i].Add(1)
				}
				time.Sleep(time.Second / 2)
				return nil
			}}))
			group.Go(func() error { return newMaintenanceJob(maintain.Options{Workers: 1})(other) })
		}
		testutil.RequireNoError(t, group.Wait())
		if writeCounts[0].Load() == 0 || writeCounts[1].Load() == 0 {
			t.Errorf("the processes made %d and %d of the writes", writeCounts[0].Load(), writeCounts[1].Load())
		}
		r.Model.MarkMaintained()
		r.Check(3)
		r.Engine.Verify()
	})
}

// A lease owner pauses with a computed compaction, and resumes after later maintenance runs have cleared some of its bits.
func TestPausedLeaseOwnerWritesNothingAfterResume(t *testing.T) {
	for _, table := range []store.Table{store.Postings, store.Bitmaps} {
		t.Run(fmt.Sprint(table), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newPopulatedHarness(t, *seedCount)
				s := r.Engine.Options.Store
				r.Post(r.Generator.GenerateEvents(60)...)
				var compacting, paused atomic.Bool
				var lateWrites atomic.Int64
				var first sync.Once
				work, renewal := make(chan struct{}), make(chan struct{})
				faulty := &storetest.FaultInjector{Store: s, Hook: func(w storetest.Write) error {
					if compacting.CompareAndSwap(false, w.Mutations[0].Table == store.Events); paused.Load() && isLease(w) {
						<-renewal
					} else if paused.Load() {
						lateWrites.Add(1)
					}
					return nil
				}}
				pausedOwner := r.NewPeer(withSharedStore(readHookStore{faulty, func(read store.Table) {
					if read == table && compacting.Load() {
						first.Do(func() { paused.Store(true); <-work })
					}
				}}))
				failure := make(chan error)
				go func() { failure <- newMaintenanceJob(maintain.Options{Workers: 1})(pausedOwner) }()
				synctest.Wait()

				r.Open(enginetest.Options{Store: s, Clock: r.Engine.Options.Clock, LeaseDuration: leaseTerm})
				startTime := time.Now()
				if r.Maintain(); time.Since(startTime) < leaseTerm {
					t.Errorf("the lease was acquired after %s, before it expired", time.Since(startTime))
				}
				r.Post(r.Generator.GenerateRevisions(60)...)
				r.Maintain()
				close(work) // resume the paused process before it can detect that its renewal failed
				synctest.Wait()
				close(renewal)
				if err := <-failure; !errors.Is(err, journal.ErrLeaseLost) || lateWrites.Load() > 0 {
					t.Errorf("the paused process made %d writes, and returned %v", lateWrites.Load(), err)
				}
				r.Check(2)
				r.Engine.Verify()
			})
		})
	}
}
