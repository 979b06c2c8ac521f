package label_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/app/engine/enginetest"
	"spoor/bitmap/dictionary"
	"spoor/bitmap/label"
	"spoor/internal/testutil"
	"spoor/store"
	"spoor/store/storetest"
)

func saveLabel(t *testing.T, e *enginetest.Engine, set *roaring.Bitmap) error {
	return e.Index.Labels.Save(t.Context(), map[string]*label.Members{"x": {Ordinals: set}})
}

func readLabel(t *testing.T, e *enginetest.Engine) *roaring.Bitmap {
	t.Helper()
	set, err := e.Index.Labels.ReadSet(t.Context(), e.Journal.LastState(), "x", roaring.New())
	testutil.RequireNoError(t, err)
	return set
}

func mustSaveLabel(t *testing.T, e *enginetest.Engine, set *roaring.Bitmap) {
	t.Helper()
	testutil.RequireNoError(t, saveLabel(t, e, set))
}

func countBitmapCells(t *testing.T, s store.Store) (n int) {
	t.Helper()
	if err := s.Scan(t.Context(), store.Bitmaps, store.NewFullSplit(), func(store.Cell) error { n++; return nil }); err != nil {
		t.Fatal(err)
	}
	return n
}

func TestLargeLabelRoundTripsThroughBulkLoad(t *testing.T) {
	loadCount := 0
	e := enginetest.New(t, enginetest.Options{Store: &storetest.FaultInjector{Store: storetest.NewMemory(), Hook: func(w storetest.Write) error {
		if w.Method == "Load" {
			loadCount++
		}
		return nil
	}}})
	random, set := rand.New(rand.NewPCG(1, 2)), roaring.BitmapOf(0, 1<<18-1, 1<<18, dictionary.InvalidOrdinal-1)
	for range 400_000 {
		set.Add(random.Uint32N(5_000_000))
	}
	mustSaveLabel(t, e, set)
	if e = e.Restart(); loadCount != 1 || !readLabel(t, e).Equals(set) {
		t.Fatalf("expected 1 bulk load and an equal set, got %d loads", loadCount)
	}
	ordinals := []dictionary.Ordinal{0, 1 << 18, 1 << 30, dictionary.InvalidOrdinal - 1, dictionary.InvalidOrdinal}
	for range 500 {
		ordinals = append(ordinals, random.Uint32N(5_000_000))
	}
	entries := make([]dictionary.Entry, len(ordinals))
	for i, o := range ordinals {
		entries[i].Ordinal = o
	}
	labels, err := e.Index.Labels.FindLabels(t.Context(), e.Journal.LastState(), entries)
	for i, o := range ordinals {
		if err != nil || slices.Equal(labels[i], []string{"x"}) != set.Contains(o) {
			t.Fatalf("ordinal %d has the labels %v, and the error %v", o, labels, err)
		}
	}
}

func TestCrashDuringSaveLeavesOneVersionAndNoOrphanCells(t *testing.T) {
	old, next := roaring.BitmapOf(1, 1<<20), roaring.BitmapOf(2, 1<<21, 1<<22)
	for crashAt := 1; ; crashAt++ {
		clock, writeCount := enginetest.NewClock("2026-03-01T00:00:00Z"), 0
		e := enginetest.New(t, enginetest.Options{Clock: clock})
		mustSaveLabel(t, e, old)
		faultyOptions := e.Options
		faultyOptions.Store = &storetest.FaultInjector{Store: e.Options.Store, Hook: func(storetest.Write) error {
			if writeCount++; writeCount == crashAt {
				return storetest.FailAfterPartialWrite(store.ErrUnavailable, uint64(crashAt))
			} else if writeCount > crashAt {
				return store.ErrUnavailable
			}
			return nil
		}}
		err := saveLabel(t, enginetest.New(t, faultyOptions), next)
		clock.Advance(2 * time.Hour)
		e = e.Restart()
		e.Maintain()
		got := readLabel(t, e)
		if !got.Equals(next) && (err == nil || !got.Equals(old)) || countBitmapCells(t, e.Options.Store) != int(got.GetCardinality()) {
			t.Fatalf("a crash at write %d left %v in %d cells", crashAt, got, countBitmapCells(t, e.Options.Store))
		}
		if err == nil {
			return
		}
	}
}

func TestSaveFailsAfterItsVersionIsGarbageCollected(t *testing.T) {
	clock := enginetest.NewClock("2026-03-01T00:00:00Z")
	e := enginetest.New(t, enginetest.Options{Clock: clock})
	mustSaveLabel(t, e, roaring.BitmapOf(1))
	slowOptions, pause := e.Options, sync.OnceFunc(func() { clock.Advance(2 * time.Hour); e.Maintain() })
	slowOptions.Store = &storetest.FaultInjector{Store: e.Options.Store, Hook: func(w storetest.Write) error {
		if w.Method == "Apply" {
			pause()
		}
		return nil
	}}
	if err := saveLabel(t, enginetest.New(t, slowOptions), roaring.BitmapOf(2)); !errors.Is(err, store.ErrUnavailable) {
		t.Fatalf("expected {2}, got %v", err)
	}
	if got := readLabel(t, e.Restart()); !got.Equals(roaring.BitmapOf(1)) || countBitmapCells(t, e.Options.Store) != 1 {
		t.Fatalf("the label is %v, in %d cells", got, countBitmapCells(t, e.Options.Store))
	}
}

func TestStaleReaderReadsReplacedLabel(t *testing.T) {
	writer := enginetest.New(t, enginetest.Options{})
	mustSaveLabel(t, writer, roaring.BitmapOf(1))
	reader := enginetest.New(t, writer.Options)
	if _, err := reader.Index.Labels.ListNames(t.Context(), reader.Journal.LastState()); err != nil {
		t.Fatal(err)
	}
	mustSaveLabel(t, writer, roaring.BitmapOf(2))
	if got := readLabel(t, reader); !got.Equals(roaring.BitmapOf(2)) {
		t.Fatalf("expected {2}, got %v", got)
	}
	testutil.RequireNoError(t, writer.Index.Labels.Delete(t.Context(), "x"))
	st, err := reader.Journal.Refresh(t.Context())
	if err == nil {
		_, err = reader.Index.Labels.HasMember(t.Context(), st, "x", dictionary.Entry{Ordinal: 2})
	}
	if !errors.Is(err, label.ErrNotFound) || countBitmapCells(t, writer.Options.Store) != 0 {
		t.Fatalf("after a delete: %v", err)
	}
}
