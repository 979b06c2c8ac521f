package maintain_test

import (
	"context"
	"testing"
	"time"

	"spoor/app/engine/enginetest"
	"spoor/app/maintain"
	"spoor/store"
	"spoor/store/storetest"
)

// slowReclaimStore counts Reclaim calls, each of which advances clock by a second.
type slowReclaimStore struct {
	store.Store
	clock        *enginetest.Clock
	reclaimCount int
}

func (s *slowReclaimStore) Reclaim(context.Context, bool) error {
	s.reclaimCount++
	s.clock.Advance(time.Second)
	return nil
}

func TestOnlyBusyIncrementalRunsPostponeReclaim(t *testing.T) {
	s := &slowReclaimStore{Store: storetest.NewMemory(), clock: enginetest.NewClock("2026-03-02T00:00:00Z")}
	e, eventCount := enginetest.New(t, enginetest.Options{Store: s, Clock: s.clock}), 0
	sendEvent := func() {
		eventCount++
		e.MustSendRecords(formatScanEvent("a", eventCount, `"bssid":"14:00:00:00:00:01"`, ""))
	}
	for _, step := range []struct {
		name          string
		prepare       func()
		incremental   bool
		expectedCount int
	}{
		{"the first run", sendEvent, true, 1},
		{"a run soon after", sendEvent, true, 0},
		{"an idle run", func() {}, true, 1},
		{"an explicit run", sendEvent, false, 1},
		{"a run that purges", func() { sendEvent(); e.Erase("b") }, true, 1},
		{"a run after the delay", func() { sendEvent(); s.clock.Advance(time.Minute) }, true, 1},
	} {
		step.prepare()
		s.reclaimCount = 0
		if e.MaintainWithOptions(maintain.Options{Incremental: step.incremental}); s.reclaimCount != step.expectedCount {
			t.Errorf("%s: got %d Reclaim calls, expected %d", step.name, s.reclaimCount, step.expectedCount)
		}
	}
}
