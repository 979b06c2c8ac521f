package journal_test

import (
	"context"
	"testing"
	"time"

	"spoor/store"
	"spoor/store/journal"
	"spoor/store/storetest"
)

func TestLeaseFromEarlierSessionIsAvailableImmediately(t *testing.T) {
	s := storetest.NewMemory()
	tryRun := func(sessionID string, duringTask func()) bool {
		leases := journal.NewLeases(s, time.Hour, false)
		leases.SessionID = sessionID
		// The first owner is expected to return ErrLeaseLost.
		_, executed, _ := leases.TryRun(t.Context(), store.NewRowKey("row"), []byte("work"), func(context.Context, store.Store, uint32) (any, error) {
			duringTask()
			return nil, nil
		})
		return executed
	}
	acquired := tryRun("first", func() {
		if tryRun("first", func() {}) {
			t.Error("acquired a lease that is held in the same session")
		}
		if !tryRun("second", func() {}) {
			t.Error("could not acquire a lease from an earlier session")
		}
	})
	if !acquired {
		t.Error("could not acquire a new lease")
	}
}
