package bitmap_test

import (
	"fmt"
	"strings"
	"testing"

	"spoor/app/engine/enginetest"
	"spoor/app/maintain"
	"spoor/bitmap"
	"spoor/internal/testutil"
	"spoor/store"
	"spoor/store/block"
)

func countOverflowBlocks(t *testing.T, e *enginetest.Engine) (n int) {
	t.Helper()
	err := block.ScanManifests(t.Context(), e.Journal.Store, store.Bitmaps, store.NewFullSplit(), func(h *block.Manifest) error {
		for i := range h.Blocks {
			if h.Blocks[i].Overflow {
				n++
			}
		}
		return nil
	})
	testutil.RequireNoError(t, err)
	return n
}

func TestBitmapsInOverflowBlocksMatchEvents(t *testing.T) {
	// A day's list takes one byte per user, so these days exceed one inline block.
	const users, days = 3000, 14
	e := enginetest.New(t, enginetest.Options{Schema: "entity: user\nindexed: [app]"})
	formatEvent := func(user, day int, fields string) string {
		return fmt.Sprintf(`{"user":"u%d","time":"2026-03-%02dT06:00:00Z","id":"e",%s}`+"\n", user, day, fields)
	}
	var lines strings.Builder
	for n := range users * days {
		lines.WriteString(formatEvent(n%users, 1+n/users, `"app":"shop"`))
	}
	e.MustSendRecords(lines.String())
	assertCounts := func(second, always int) {
		t.Helper()
		for where, expected := range map[string]int{`seen("app", "shop", "2026-03-02", "2026-03-03")`: second, fmt.Sprint(`days("app", "shop") == `, days): always} {
			if set, err := e.Querier.SelectMembers(t.Context(), where); err != nil || int(set.GetCardinality()) != expected {
				t.Fatalf("%s: got %v, %v, expected %d", where, set.GetCardinality(), err, expected)
			}
		}
		if e.Verify(); countOverflowBlocks(t, e) == 0 {
			t.Fatal("expected at least one overflow block")
		}
	}
	e.Maintain()
	assertCounts(users, users)

	e.MustSendRecords(formatEvent(users, 2, `"app":"shop"`), formatEvent(0, 2, `"app":"maps","revision":1`), formatEvent(1, 2, `"app":"maps","revision":1`))
	e.Erase("u2")
	e.Maintain()
	assertCounts(users-2, users-3)

	e.MaintainWithOptions(maintain.Options{Workers: 1, Rebuild: &maintain.Rebuild{Days: bitmap.AllDays()}})
	e = e.Restart()
	assertCounts(users-2, users-3)
}
