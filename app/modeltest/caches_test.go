package modeltest_test

import (
	"fmt"
	"maps"
	"testing"

	"spoor/app/modeltest"
	"spoor/bitmap"
	"spoor/internal/testutil"
	"spoor/schema"
)

func TestBitmapCachesOutliveRunThatClearsNoBit(t *testing.T) {
	r, ctx := newCheckInHarness(t, nil), t.Context()
	// Of two copies of an event with no revision, the one with the greater text is kept.
	sendAndMaintain := func(entity int, tag string) {
		r.Engine.MustSendRecords(fmt.Sprintf(`{"user":%q,"at":%d,"ref":1,"tags":[%q]}`, modeltest.FormatEntityID(100+entity), r.Now()-1000, tag))
		r.Maintain()
	}
	assertCounts := func(expected map[string]uint64, expectMisses bool) {
		t.Helper()
		x, st := r.Engine.Index, r.Engine.Journal.LastState()
		members, err := x.ReadLiveEntities(ctx, st, bitmap.AllDays())
		testutil.RequireNoError(t, err)
		shares, err := x.ComputeBreakdown(ctx, st, "tags", bitmap.AllDays(), members)
		testutil.RequireNoError(t, err)
		breakdownCounts, setCounts := map[string]uint64{}, map[string]uint64{}
		for _, share := range shares {
			if _, isExpected := expected[share.Value.Text]; isExpected {
				breakdownCounts[share.Value.Text] = share.Count
			}
		}
		_, missesBefore := x.Hits.Totals()
		for tag := range expected {
			set, err := x.ReadUnion(ctx, st, bitmap.NewKey("tags", schema.Text(tag)), bitmap.AllDays())
			testutil.RequireNoError(t, err)
			setCounts[tag] = set.GetCardinality()
		}
		if _, misses := x.Hits.Totals(); (misses > missesBefore) != expectMisses || !maps.Equal(setCounts, expected) || !maps.Equal(breakdownCounts, expected) {
			t.Errorf("sets %v and breakdown %v with %d cache misses, expected %v (with misses: %t)", setCounts, breakdownCounts, misses-missesBefore, expected, expectMisses)
		}
	}
	sendAndMaintain(0, "tag1")
	sendAndMaintain(1, "tag2")
	assertCounts(map[string]uint64{"tag1": 1, "tag2": 1}, true)

	sendAndMaintain(2, "tag1")
	sendAndMaintain(3, "tag2")
	assertCounts(map[string]uint64{"tag1": 2, "tag2": 2}, false)

	sendAndMaintain(0, "tag2")
	sendAndMaintain(4, "tag2")
	assertCounts(map[string]uint64{"tag1": 1, "tag2": 4}, true)
}
