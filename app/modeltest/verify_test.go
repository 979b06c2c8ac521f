package modeltest_test

import (
	"strings"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/app/engine/enginetest"
	"spoor/app/modeltest"
	"spoor/bitmap"
	"spoor/internal/testutil"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
	"spoor/store/journal"
)

// corruptIndex clears one bit in the compacted check-in index, and adds a posting that has no event.
func corruptIndex(t *testing.T, r *modeltest.Harness) {
	ctx, s := t.Context(), r.Engine.Options.Store
	st, err := r.Engine.Journal.Refresh(ctx)
	testutil.RequireNoError(t, err)
	entries, err := r.Engine.Index.Dictionary.Find(ctx, st, []string{modeltest.FormatEntityID(0)}, nil)
	testutil.RequireNoError(t, err)
	o, key := entries[0].Ordinal, bitmap.NewKey(bitmap.ActiveEntitiesDimension)
	var delta bitmap.Delta
	x := bitmap.NewIndexer(st.Settings, nil)
	for day := st.Schema.ToDay(schema.Time(r.Now())); ; day-- {
		active, err := r.Engine.Index.ReadCompactedUnion(ctx, key, bitmap.Days{From: day, To: day + 1})
		if testutil.RequireNoError(t, err); active.Contains(o) {
			x.SetBit(&delta, bitmap.Bit{Key: key, Day: day}, o, false)
			break
		}
	}
	orphan := []*schema.Event{{Time: schema.Time(r.Now()), Fields: []schema.Field{{Name: "venue", Value: schema.Text("nowhere")}}}}
	x.CorrectPostings(&delta, o, orphan, orphan)

	var b store.Batch
	new(bitmap.Partitioner).Put(&b, st.Settings, journal.NewCorrectionBatch(st.Compacted, 1), 0, &delta)
	testutil.RequireNoError(t, s.Apply(ctx, &b))
	f := bitmap.Compactor{Store: s, Settings: st.Settings, Erased: roaring.New(), Namer: block.ColumnNamer{Run: st.Compacted, Sequence: 1 << 30}}
	for bucket := range st.Buckets {
		testutil.RequireNoError(t, f.Compact(ctx, journal.Postings, bucket))
		testutil.RequireNoError(t, f.Compact(ctx, journal.Bitmaps, bucket))
	}
	testutil.RequireNoError(t, f.Flush(ctx))
}

func TestVerifyDetectsMissingBitAndOrphanPosting(t *testing.T) {
	r := modeltest.NewHarness(t, modeltest.NewCheckInSpec(), 1, enginetest.Options{})
	r.Post(r.Generator.GenerateEvents(60)...)
	r.Maintain()
	r.Engine.Verify()
	corruptIndex(t, r)
	result, err := r.Engine.Maintainer.Verify(t.Context())
	testutil.RequireNoError(t, err)
	if found := result.Mismatches; len(found) != 2 || !strings.HasPrefix(found[0], "missing: the bit of "+modeltest.FormatEntityID(0)) ||
		!strings.HasPrefix(found[1], "stray: the link from venue nowhere to "+modeltest.FormatEntityID(0)) {
		t.Fatalf("verify found %q", found)
	}
	r.RunMaintenance(newRebuildOptions())
	r.Engine.Verify()
	r.CheckEntity("venue", "nowhere")
}

func TestVerifyDetectsLostIndexLogEntries(t *testing.T) {
	for _, family := range []journal.Family{journal.Postings, journal.Bitmaps} {
		r := modeltest.NewHarness(t, modeltest.NewCheckInSpec(), 1, enginetest.Options{Buckets: 1})
		r.Post(r.Generator.GenerateEvents(10)...)
		testutil.RequireNoError(t, journal.DeleteCells(t.Context(), r.Engine.Options.Store, store.IndexLog, []store.Range{{Row: family.Row(0)}}, nil))
		result, err := r.Engine.Maintainer.Verify(t.Context())
		if testutil.RequireNoError(t, err); len(result.Mismatches) == 0 {
			t.Errorf("verify did not detect the deletion of family %c", family)
		}
	}
}
