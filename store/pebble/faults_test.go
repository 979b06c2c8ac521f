package pebble

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"spoor/internal/testutil"
	"spoor/store"
)

// newFailingFS returns a file system on which matching operations fail with err while the returned flag is set.
func newFailingFS(files vfs.FS, err error, matches func(errorfs.Op) bool) (vfs.FS, *atomic.Bool) {
	enabled := new(atomic.Bool)
	return errorfs.Wrap(files, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if enabled.Load() && matches(op) {
			return err
		}
		return nil
	})), enabled
}

func matchAllocatingOps(pathSubstring string) func(errorfs.Op) bool {
	return func(op errorfs.Op) bool {
		return strings.Contains(op.Path, pathSubstring) && (op.Kind == errorfs.OpCreate || op.Kind == errorfs.OpFileWrite)
	}
}

func assertDiskFull(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, syscall.ENOSPC) || !strings.Contains(err.Error(), "is full") {
		t.Fatalf("got %v, expected a disk-full error", err)
	}
}

func TestAcknowledgedWritesSurvivePowerLoss(t *testing.T) {
	ctx := t.Context()
	m := makeRandomBatch(store.Events, 2, 1, 10).Mutations()[0]
	for name, later := range map[string]func(*Store) error{
		"small batch": func(s *Store) error { return s.Apply(ctx, makeRandomBatch(m.Table, 2, 10, 10)) },
		"large batch": func(s *Store) error { return s.Apply(ctx, makeRandomBatch(m.Table, 2, 10, 300<<10)) },
		"load":        func(s *Store) error { return s.Load(ctx, m.Table, []store.Cell{m.Cell}) },
		"swap": func(s *Store) error {
			return s.Swap(ctx, m.Table, []store.Swap{{Row: m.Row, Column: m.Column, New: m.Value}}, store.Durable)
		},
	} {
		t.Run(name, func(t *testing.T) {
			files := vfs.NewCrashableMem()
			s := openStoreOnFS(t, files, "db")
			deferred := makeRandomBatch(store.Dictionary, 1, 10, 10)
			deferred.Durability = store.Deferred
			testutil.RequireNoError(t, s.Apply(ctx, deferred))
			if countStoredCells(t, openStoreOnFS(t, files.CrashClone(vfs.CrashCloneCfg{}), "db"), deferred) > 0 {
				t.Fatal("invalid test setup: an unsynced write survived the simulated crash")
			}
			testutil.RequireNoError(t, later(s))
			recovered := openStoreOnFS(t, files.CrashClone(vfs.CrashCloneCfg{}), "db")
			assertStored(t, recovered, deferred)
			if value, err := store.Get(ctx, recovered, m.Table, m.Row, m.Column); value == nil {
				t.Fatalf("the acknowledged write is lost (%v)", err)
			}
		})
	}
}

func TestLowDiskSpaceRejectsPutsAndAcceptsDeletes(t *testing.T) {
	files := vfs.NewMem()
	s := openStoreOnFS(t, files, "db")
	first, second := makeRandomBatch(store.Events, 1, 10, 10), makeRandomBatch(store.Events, 2, 10, 10)
	testutil.RequireNoError(t, s.Apply(t.Context(), first))
	files.TestingSetDiskUsage(vfs.DiskUsage{AvailBytes: 1 << 20})
	assertDiskFull(t, s.Apply(t.Context(), second))
	assertStored(t, s, first)
	testutil.RequireNoError(t, errors.Join(s.Apply(t.Context(), makeDeleteBatch(first.Mutations())), s.Reclaim(t.Context(), true)))
	files.TestingSetDiskUsage(vfs.DiskUsage{AvailBytes: 1 << 30})
	testutil.RequireNoError(t, s.Apply(t.Context(), second))
	assertStored(t, s, second)
}

func TestWritesRecoverAfterUnexpectedENOSPC(t *testing.T) {
	small, large := makeRandomBatch(store.Events, 2, 10, 10), makeRandomBatch(store.Postings, 2, 10, 300<<10)
	reclaim := func(s *Store) error { return s.Reclaim(t.Context(), true) }
	for name, c := range map[string]struct {
		files string
		call  func(*Store) error
	}{
		"log":          {".log", func(s *Store) error { return s.Apply(t.Context(), small) }},
		"log rotation": {".log", reclaim},
		"flush":        {".sst", reclaim},
		"ingest":       {".sst", func(s *Store) error { return s.Apply(t.Context(), large) }},
		"manifest":     {"MANIFEST", func(s *Store) error { return s.Apply(t.Context(), large) }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			memory := vfs.NewCrashableMem()
			files, full := newFailingFS(memory, syscall.ENOSPC, matchAllocatingOps(c.files))
			s := openStoreOnFS(t, files, "db")
			before := makeRandomBatch(store.Events, 1, 10, 10)
			testutil.RequireNoError(t, s.Apply(t.Context(), before))
			full.Store(true)
			assertDiskFull(t, c.call(s))
			assertStored(t, s, before)
			full.Store(false)
			testutil.RequireNoError(t, errors.Join(s.Apply(t.Context(), small), s.Apply(t.Context(), large), reclaim(s)))
			assertStored(t, openStoreOnFS(t, memory.CrashClone(vfs.CrashCloneCfg{}), "db"), before, small, large)
		})
	}
}

func TestOpenAndCloseReturnOnFullDisk(t *testing.T) {
	files, full := newFailingFS(vfs.NewMem(), syscall.ENOSPC, matchAllocatingOps(""))
	s, err := openFS(files, "db", true)
	testutil.RequireNoError(t, err)
	b := makeRandomBatch(store.Events, 1, 10, 10)
	testutil.RequireNoError(t, s.Apply(t.Context(), b))
	full.Store(true)
	assertDiskFull(t, s.Close())
	_, err = openFS(files, "db", false)
	assertDiskFull(t, err)
	full.Store(false)
	assertStored(t, openStoreOnFS(t, files, "db"), b)
}

func TestFailedSyncStopsWritesUntilReopened(t *testing.T) {
	files, syncFails := newFailingFS(vfs.NewMem(), syscall.EIO, func(op errorfs.Op) bool {
		return op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData
	})
	s, err := openFS(files, "db", true)
	testutil.RequireNoError(t, err)
	before, after := makeRandomBatch(store.Events, 1, 10, 10), makeRandomBatch(store.Events, 2, 10, 10)
	testutil.RequireNoError(t, s.Apply(t.Context(), before))
	syncFails.Store(true)
	first := s.Apply(t.Context(), after)
	syncFails.Store(false)
	assertStored(t, s, before)
	for _, err := range []error{first, s.Apply(t.Context(), after), s.Close()} {
		if !errors.Is(err, syscall.EIO) {
			t.Fatalf("got %v, expected the sync's error", err)
		}
	}
	assertStored(t, openStoreOnFS(t, files, "db"), before)
}

func TestCanceledWriteIsOrderedBeforeLaterWrite(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	files, slow := newFailingFS(vfs.NewMem(), nil, func(op errorfs.Op) bool {
		if op.Kind == errorfs.OpLink { // a link is the first step of an sstable ingestion
			cancel()
			time.Sleep(50 * time.Millisecond)
		}
		return false
	})
	s := openStoreOnFS(t, files, "db")
	slow.Store(true)
	later := makeRandomBatch(store.Events, 1, 1, 10)
	m := later.Mutations()[0]
	if err := s.Load(ctx, m.Table, []store.Cell{{Row: m.Row, Column: m.Column, Value: []byte("earlier")}}); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, expected context.Canceled", err)
	}
	testutil.RequireNoError(t, s.Apply(t.Context(), later))
	s.activeCalls.Wait()
	assertStored(t, s, later)
}

// Reclaim truncates WAL files outside Pebble's control, so this test runs it concurrently with writes.
func TestCrashesDuringWritesAndReclaimLoseNoData(t *testing.T) {
	files := vfs.NewCrashableMem()
	s := openStoreOnFS(t, files, "db")
	var reclaimer sync.WaitGroup
	defer reclaimer.Wait()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	reclaimer.Go(func() {
		for iteration := 0; ctx.Err() == nil; iteration++ {
			if err := s.Reclaim(ctx, iteration%4 == 0); err != nil && ctx.Err() == nil {
				t.Error(err)
			}
		}
	})
	random := rand.New(rand.NewPCG(1, 0))
	var acknowledged []*store.Batch
	for seed := range 60 {
		b := makeRandomBatch(store.ListTables()[seed%3], seed, 8, []int{10, 10, 10, 20 << 10, 20 << 10, 300 << 10}[random.IntN(6)])
		testutil.RequireNoError(t, s.Apply(ctx, b))
		if acknowledged = append(acknowledged, b); seed%6 == 5 {
			recovered := openStoreOnFS(t, files.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: random.IntN(100), RNG: random}), "db")
			assertStored(t, recovered, acknowledged...)
			testutil.RequireNoError(t, recovered.Close())
		}
	}
}
