package modeltest_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"spoor/app/engine/enginetest"
	"spoor/app/maintain"
	"spoor/app/modeltest"
	"spoor/enrich"
	"spoor/internal/testutil"
	"spoor/query"
	"spoor/schema"
	"spoor/store"
	"spoor/store/storetest"
)

var errCrash = errors.New("crashed")

// fault is a failure mode of a write. If isFatal is set, all later writes fail until a restart.
type fault struct {
	name    string
	err     func(n uint64) error
	isFatal bool
}

func listFaults() []fault {
	return []fault{
		{"killed before", func(uint64) error { return errCrash }, true},
		{"killed partway through", func(n uint64) error { return storetest.FailAfterPartialWrite(errCrash, n+*seedCount) }, true},
		{"lost response to", func(uint64) error { return storetest.FailAfterWrite(errCrash) }, false},
	}
}

// injectFaultAtEachWrite runs job on a copy of base's store once per write and fault, then calls recover. Lease writes are equivalent, so
// it only samples them. If tables is not empty, only writes to those fail.
func injectFaultAtEachWrite(t *testing.T, base *modeltest.Harness, job func(*modeltest.Harness) error, recover func(t *testing.T, r *modeltest.Harness, s store.Store, n int), tables ...store.Table) {
	type write struct {
		table         store.Table
		single, lease bool
	}
	var writes []write
	var lock sync.Mutex
	counting := &storetest.FaultInjector{Store: cloneStore(t, base.Engine.Options.Store), Hook: func(w storetest.Write) error {
		lock.Lock()
		defer lock.Unlock()
		writes = append(writes, write{w.Mutations[0].Table, len(w.Mutations) == 1, isLease(w)})
		return nil
	}}
	clean := base.Fork(t, 0, withStore(counting))
	writes = nil
	testutil.RequireNoError(t, job(clean))
	faultCount := 0
	for n, w := range writes {
		for kind, f := range listFaults() {
			if kind == 1 && w.single || w.lease && (n+kind)%7 != 0 || len(tables) > 0 && !slices.Contains(tables, w.table) {
				continue
			}
			faultCount++
			passed := t.Run(fmt.Sprintf("%s write %d to %s", f.name, n, w.table), func(t *testing.T) {
				s := cloneStore(t, base.Engine.Options.Store)
				faulty := &storetest.FaultInjector{Store: s, Hook: func(storetest.Write) error { return nil }}
				r, writeCount := base.Fork(t, uint64(n), withStore(faulty)), new(atomic.Int64)
				faulty.Hook = func(storetest.Write) error {
					if count := int(writeCount.Add(1)) - 1; count == n {
						return f.err(uint64(n))
					} else if count > n && f.isFatal {
						return errCrash
					}
					return nil
				}
				// Concurrent block encoders can change the number of writes by one.
				if err := job(r); !errors.Is(err, errCrash) && int(writeCount.Load()) > n {
					t.Fatalf("the job did not return the injected error: got %v", err)
				}
				if f.isFatal || int(writeCount.Load()) <= n {
					r.Open(enginetest.Options{Store: s, Clock: r.Engine.Options.Clock})
				}
				recover(t, r, s, faultCount)
			})
			if !passed {
				return
			}
		}
	}
	t.Logf("%d failures of %d writes", faultCount, len(writes))
}

// newPopulatedHarness returns a harness with compacted events.
func newPopulatedHarness(t *testing.T, seed uint64) *modeltest.Harness {
	r := modeltest.NewHarness(t, modeltest.NewPhoneSpec(), seed, enginetest.Options{})
	r.Post(r.Generator.GenerateEvents(70)...)
	r.Maintain()
	return r
}

func TestIngestRecoversFromCrashes(t *testing.T) {
	for _, resent := range []string{"immediately", "after maintenance"} {
		t.Run("resent "+resent, func(t *testing.T) {
			base := newPopulatedHarness(t, *seedCount)
			base.Generator.EntityCount += 6
			lines := slices.Concat(base.Generator.GenerateEvents(40), base.Generator.GenerateDuplicates(10), generateBurst(base, modeltest.FormatEntityID(1)))
			injectFaultAtEachWrite(t, base, newIngestJob(append(slices.Clip(lines), "{broken")), func(_ *testing.T, r *modeltest.Harness, _ store.Store, _ int) {
				r.Engine.Verify()
				if resent != "immediately" {
					r.Maintain()
					r.Engine.Verify()
				}
				r.Post(lines...)
				r.Model.MarkPositionsStale()
				r.Check(1)
				r.Maintain()
				r.Check(1)
				r.Engine.Verify()
			})
		})
	}
}

func readLearnedStations(t *testing.T, r *modeltest.Harness) map[enrich.Key]string {
	stations := map[enrich.Key]string{}
	testutil.RequireNoError(t, r.Engine.Library.Scan(t.Context(), func(s enrich.Station) error {
		stations[s.Key] = string(s.Learned)
		return nil
	}))
	return stations
}

// assertMaintenanceRecovers checks that a maintenance run retried after each fault has the same result as one without faults.
func assertMaintenanceRecovers(t *testing.T, base *modeltest.Harness, o maintain.Options, erased string, tables ...store.Table) maintain.Report {
	clean := base.Fork(t, 0, withStore(cloneStore(t, base.Engine.Options.Store)))
	report := clean.RunMaintenance(o)
	clean.Check(1)
	events, stations := clean.Model.Events(), readLearnedStations(t, clean)
	injectFaultAtEachWrite(t, base, newMaintenanceJob(o), func(t *testing.T, r *modeltest.Harness, s store.Store, n int) {
		if r.Model.MarkPositionsStale(); n%4 == 0 {
			r.Check(1)
		}
		r.RunMaintenance(o)
		r.Engine.Verify()
		r.Check(1)
		if !slices.Equal(r.Model.Events(), events) {
			t.Error("event positions differ from those of a maintenance run without faults")
		}
		if !maps.Equal(readLearnedStations(t, r), stations) {
			t.Error("learned stations differ from those of a maintenance run without faults")
		}
		assertPurged(t, s, erased)
	}, tables...)
	return report
}

func TestMaintenanceRecoversFromCrashes(t *testing.T) {
	base := modeltest.NewHarness(t, modeltest.NewPhoneSpec(), *seedCount, enginetest.Options{})
	// Only the library import causes maintenance to process this entity.
	base.Generator.EntityCount = 13
	base.Post(fmt.Sprintf(`{"device":%q,"time":%d,"wifi":[{"bssid":"14:e4:dd:77:77:70"}]}`, modeltest.FormatEntityID(12), base.Now()))
	base.Generator.EntityCount = 7
	base.Post(base.Generator.GenerateEvents(50)...)
	base.Maintain()
	base.Post(slices.Concat(base.Generator.GenerateEvents(25), base.Generator.GenerateRevisions(8), base.Generator.GenerateDuplicates(5))...)
	base.Engine.MustSendRecords(generateBurst(base, modeltest.FormatEntityID(3))...)
	base.Erase(modeltest.FormatEntityID(3))
	base.Engine.ImportLibrary(modeltest.GenerateLibraryCSV() + "14:e4:dd:77:77:70,40.8,-74.2\n")
	base.Engine.Options.Clock.Advance(23 * 24 * time.Hour)
	base.Generator.EntityCount = 13
	report := assertMaintenanceRecovers(t, base, maintain.Options{Workers: 1}, modeltest.FormatEntityID(3))
	if report.Compacted == 0 || report.Located == 0 || report.Expired == 0 || report.Purged == 0 {
		t.Errorf("the maintenance run skipped a phase: %+v", report)
	}
}

func TestRebuildRecoversFromCrashes(t *testing.T) {
	base := modeltest.NewHarness(t, modeltest.NewCheckInSpec(), *seedCount, enginetest.Options{Buckets: 2})
	base.Generator.EntityCount = 4
	base.Post(base.Generator.GenerateEvents(30)...)
	base.Maintain()
	base.Post(slices.Concat(base.Generator.GenerateEvents(5), base.Generator.GenerateRevisions(3))...)
	base.Erase(modeltest.FormatEntityID(3))
	corruptIndex(t, base)
	assertMaintenanceRecovers(t, base, newRebuildOptions(), modeltest.FormatEntityID(3))
}

func TestErasureRecoversFromCrashes(t *testing.T) {
	id := modeltest.FormatEntityID(0)
	for _, isRetried := range []bool{true, false} {
		t.Run(fmt.Sprint("retried: ", isRetried), func(t *testing.T) {
			base := newPopulatedHarness(t, *seedCount)
			base.Post(base.Generator.GenerateEvents(20)...)
			injectFaultAtEachWrite(t, base, newErasureJob(id), func(t *testing.T, r *modeltest.Harness, s store.Store, n int) {
				if isRetried {
					r.Erase(id)
					r.Check(1)
				}
				later := r.Generator.GenerateEvent(id, r.Now()+5000)
				if n%2 == 0 {
					r.Engine.MustSendRecords(later)
				}
				r.Maintain()
				// An unacknowledged erasure is atomic: it applies completely or not at all.
				p, err := r.Engine.Querier.GetProfile(t.Context(), query.Subject{Type: "device", ID: id, Window: schema.UnboundedWindow()}, query.ProfileOptions{})
				if isErased := errors.Is(err, query.ErrNotFound); isErased || err == nil && p.Events == 1 {
					r.Model.EraseEntity(id, r.Now())
					if isErased {
						assertPurged(t, s, id)
					}
				}
				if n%2 == 0 {
					r.Model.Add(later)
				}
				r.Check(2)
				r.Engine.Verify()
			})
		})
	}
}

// A crash can leave an id in unreferenced cells: a reverse dictionary entry, or an overflow block without a descriptor.
func TestErasurePurgesOrphansOfCrashedBatch(t *testing.T) {
	base, id := newPopulatedHarness(t, *seedCount), modeltest.FormatEntityID(30)
	injectFaultAtEachWrite(t, base, newIngestJob(generateBurst(base, id)), func(t *testing.T, r *modeltest.Harness, s store.Store, _ int) {
		r.Erase(id)
		r.Maintain()
		assertPurged(t, s, id)
		r.Engine.Verify()
	})
}

func TestDuplicatesDoNotChangeLearnedStations(t *testing.T) {
	r := newPopulatedHarness(t, *seedCount)
	before := readLearnedStations(t, r)
	r.Post(r.Generator.GenerateDuplicates(70)...)
	if r.Maintain(); len(before) == 0 || !maps.Equal(readLearnedStations(t, r), before) {
		t.Errorf("duplicates changed the learned state of %d stations", len(before))
	}
}
