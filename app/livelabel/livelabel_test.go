package livelabel_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"spoor/app/alert"
	"spoor/app/backup"
	"spoor/app/engine/enginetest"
	"spoor/app/livelabel"
	"spoor/internal/testutil"
	"spoor/query"
	"spoor/schema"
	"spoor/store/storetest"
)

var (
	recentBuyers = livelabel.LabelDefinition{Where: `seen("event", "purchase", "-10m", "now")`, Refresh: "1m", Notify: "ops"}
	errKilled    = errors.New("killed")
)

// harness is an engine whose writes can be made to fail, as if its process had been killed.
type harness struct {
	*enginetest.Engine
	t               *testing.T
	clock           *enginetest.Clock
	remainingWrites atomic.Int64
	// killError is returned for the first write that fails. Later ones have no effect.
	killError error
}

func newHarness(t *testing.T, leaseDuration time.Duration) *harness {
	h := &harness{t: t, clock: enginetest.NewClock("2026-03-10T12:00:00Z")}
	h.remainingWrites.Store(math.MaxInt64)
	s := &storetest.FaultInjector{Store: storetest.NewMemory(), Hook: func(storetest.Write) error {
		if remaining := h.remainingWrites.Add(-1); remaining == -1 {
			return h.killError
		} else if remaining < 0 {
			return errKilled
		}
		return nil
	}}
	h.Engine = enginetest.New(t, enginetest.Options{Store: s, Clock: h.clock, Buckets: 1, LeaseDuration: leaseDuration})
	return h
}

// runUntilKilled fails the write of operation numbered writeIndex and all later ones, and then restarts the engine.
func (h *harness) runUntilKilled(writeIndex int, killError error, operation func() error) (wasKilled bool) {
	h.killError = killError
	h.remainingWrites.Store(int64(writeIndex))
	err := operation()
	if wasKilled = h.remainingWrites.Swap(math.MaxInt64) < 0; !wasKilled {
		testutil.RequireNoError(h.t, err)
		return false
	}
	h.Engine = h.Restart()
	return true
}

func (h *harness) sendPurchases(devices ...string) {
	var lines []string
	for _, device := range devices {
		lines = append(lines, fmt.Sprintf(`{"device":%q,"time":%q,"event":"purchase"}`, device, h.clock.Now()))
	}
	h.MustSendRecords(lines...)
	h.clock.Advance(time.Second)
}

func (h *harness) saveLabel(d livelabel.LabelDefinition) error {
	_, err := h.LiveLabels().Save(h.t.Context(), "buyers", d)
	return err
}

func (h *harness) refreshLabels() error { return h.LiveLabels().RefreshDueLabels(h.t.Context()) }

func (h *harness) refreshAfter(d time.Duration) {
	h.t.Helper()
	h.clock.Advance(d)
	testutil.RequireNoError(h.t, h.refreshLabels())
}

func (h *harness) listMembers() []string {
	h.t.Helper()
	s, err := h.Querier.QuerySegment(h.t.Context(), query.SegmentRequest{Where: `label("buyers")`, Members: query.MaxLimit})
	testutil.RequireNoError(h.t, err)
	return s.Members
}

func (h *harness) getStatus() *livelabel.LiveStatus {
	h.t.Helper()
	statuses, err := h.LiveLabels().ListStatuses(h.t.Context())
	testutil.RequireNoError(h.t, err)
	return statuses["buyers"]
}

// listPostedChanges returns each entity's changes in the outbox, oldest first, and checks that the label's history has the same keys.
func (h *harness) listPostedChanges() map[string]string {
	h.t.Helper()
	page, err := h.Alerts.List(h.t.Context(), alert.Filter{Label: "buyers"}, query.Paging{Limit: query.MaxLimit})
	testutil.RequireNoError(h.t, err)
	slices.SortFunc(page.Alerts, func(a, b *alert.Alert) int { return a.Version - b.Version })
	changes, postedKeys := map[string]string{}, []string{}
	for _, a := range page.Alerts {
		changes[a.Entity], postedKeys = changes[a.Entity]+a.Change+" ", append(postedKeys, a.Key)
	}
	var listedKeys []string
	for paging := (query.Paging{Limit: 1 + len(postedKeys)/3}); h.getStatus() != nil; {
		history, err := h.LiveLabels().ListChanges(h.t.Context(), "buyers", paging)
		testutil.RequireNoError(h.t, err)
		for _, c := range history.Changes {
			listedKeys = append(listedKeys, c.Key)
		}
		if paging.Cursor = history.Next; history.Next != "" {
			continue
		}
		if slices.Sort(listedKeys); !slices.Equal(listedKeys, slices.Compact(slices.Sorted(slices.Values(postedKeys)))) || len(listedKeys) != len(postedKeys) {
			h.t.Fatalf("the history's %d keys differ from the outbox's %d", len(listedKeys), len(postedKeys))
		}
		break
	}
	return changes
}

func (h *harness) expectChanges(expected map[string]string) {
	h.t.Helper()
	if actual := h.listPostedChanges(); !maps.Equal(actual, expected) {
		h.t.Fatalf("got the changes %.900s\nexpected %.900s", fmt.Sprint(actual), fmt.Sprint(expected))
	}
}

// model is a live label that never fails.
type model struct {
	lastPurchases map[string]schema.Time
	changes       map[string]string
}

func (m *model) refreshMembers(now schema.Time, window time.Duration) (members []string) {
	for device, last := range m.lastPurchases {
		isMember, wasMember := now-last <= schema.Time(window.Milliseconds()), strings.HasSuffix(m.changes[device], "entered ")
		if isMember != wasMember {
			m.changes[device] += map[bool]string{true: "entered ", false: "left "}[isMember]
		}
		if isMember {
			members = append(members, device)
		}
	}
	slices.Sort(members)
	return members
}

func TestLiveLabelMatchesModelUnderKills(t *testing.T) {
	for seed := range uint64(3) {
		random, h := rand.New(rand.NewPCG(seed, 0)), newHarness(t, 0)
		m, window := model{map[string]schema.Time{}, map[string]string{}}, 10*time.Minute
		for step := range 60 {
			for range random.IntN(4) {
				device := fmt.Sprint("d", random.IntN(12))
				m.lastPurchases[device] = h.clock.Now()
				h.sendPurchases(device)
			}
			if device := fmt.Sprint("d", random.IntN(60)); m.lastPurchases[device] != 0 {
				h.Erase(device)
				delete(m.lastPurchases, device)
				delete(m.changes, device)
			}
			if step%25 == 24 {
				h.Maintain()
			}
			h.clock.Advance(time.Minute + time.Duration(random.IntN(300))*time.Second)
			operation := h.refreshLabels
			if step%10 == 0 {
				window = time.Duration(5+random.IntN(10)) * time.Minute
				definition := recentBuyers
				definition.Where = fmt.Sprintf(`seen("event", "purchase", "-%dm", "now")`, window/time.Minute)
				operation = func() error { return h.saveLabel(definition) }
			}
			// The process may be killed again while it recovers.
			for wasKilled := true; wasKilled; {
				killError := []error{errKilled, storetest.FailAfterWrite(errKilled), storetest.FailAfterPartialWrite(errKilled, random.Uint64())}[random.IntN(3)]
				wasKilled = h.runUntilKilled(random.IntN(24), killError, func() error { return errors.Join(operation(), h.refreshLabels()) })
			}
			if expected := m.refreshMembers(h.clock.Now(), window); !slices.Equal(h.listMembers(), expected) {
				t.Fatalf("seed %d, step %d: got the members %v, expected %v", seed, step, h.listMembers(), expected)
			}
			h.expectChanges(m.changes)
		}
	}
}

func TestChangeHasOneKeyAfterAKillAtEachWrite(t *testing.T) {
	for writeIndex, wasKilled := 0, true; wasKilled; writeIndex++ {
		for _, killError := range []error{errKilled, storetest.FailAfterWrite(errKilled)} {
			h := newHarness(t, 0)
			h.sendPurchases("leaver")
			testutil.RequireNoError(t, errors.Join(h.saveLabel(recentBuyers), h.refreshLabels()))
			h.clock.Advance(9 * time.Minute)
			h.sendPurchases("joiner", "erased")
			h.clock.Advance(2 * time.Minute)
			wasKilled = h.runUntilKilled(writeIndex, killError, h.refreshLabels)
			h.Erase("erased")
			h.refreshAfter(time.Second)
			h.refreshAfter(time.Minute)
			h.expectChanges(map[string]string{"leaver": "entered left ", "joiner": "entered "})
		}
	}
}

func TestConcurrentProcessesPostEachChangeOnce(t *testing.T) {
	h, expected := newHarness(t, time.Minute), map[string]string{}
	for i := range 1100 { // more than one chunk
		expected[fmt.Sprint("d", i)] = "entered left "
	}
	h.sendPurchases(slices.Collect(maps.Keys(expected))...)
	testutil.RequireNoError(t, h.saveLabel(recentBuyers))
	h.clock.Advance(time.Hour)
	var processes sync.WaitGroup
	for range 3 {
		e := enginetest.New(t, h.Options)
		processes.Go(func() {
			if err := e.LiveLabels().RefreshDueLabels(t.Context()); err != nil {
				t.Error(err)
			}
		})
	}
	processes.Wait()
	h.expectChanges(expected)
}

func TestFailedRefreshKeepsMembersAndReportsError(t *testing.T) {
	h := newHarness(t, 0)
	h.sendPurchases("a")
	testutil.RequireNoError(t, h.saveLabel(livelabel.LabelDefinition{Where: `1 / count("event", "purchase", "-10m", "now") > 0`, Refresh: "1m"}))
	saved := h.getStatus()
	h.sendPurchases("b")
	if h.refreshAfter(time.Second); *h.getStatus() != *saved {
		t.Errorf("the label was refreshed before it was due: %+v", h.getStatus())
	}
	h.refreshAfter(time.Hour)
	if status := h.getStatus(); !strings.Contains(status.Error, "division by zero") || status.Refreshed != saved.Refreshed || !slices.Equal(h.listMembers(), []string{"a"}) {
		t.Errorf("got %+v with the members %v", status, h.listMembers())
	}
	h.sendPurchases("a", "b")
	if h.refreshAfter(time.Minute); h.getStatus().Error != "" || len(h.listMembers()) != 2 {
		t.Errorf("got %+v with the members %v", h.getStatus(), h.listMembers())
	}
}

func TestReplacingOrDeletingALabelEndsItsRefreshes(t *testing.T) {
	h := newHarness(t, 0)
	h.sendPurchases("a")
	testutil.RequireNoError(t, errors.Join(h.saveLabel(recentBuyers), h.refreshLabels()))
	_, err := h.Querier.SaveSegment(t.Context(), "buyers", "true")
	testutil.RequireNoError(t, err)
	if h.getStatus() != nil {
		t.Error("a replaced label is listed as live")
	}
	if h.refreshAfter(time.Hour); len(h.listMembers()) != 1 {
		t.Error("a replaced label was refreshed")
	}
	h.sendPurchases("b")
	testutil.RequireNoError(t, errors.Join(h.saveLabel(recentBuyers), h.Querier.DeleteLabel(t.Context(), "buyers")))
	h.refreshAfter(time.Hour)
	if labels, err := h.Querier.ListLabels(t.Context()); err != nil || len(labels) != 0 {
		t.Errorf("after a deletion, got the labels %v and the error %v", labels, err)
	}
	h.expectChanges(map[string]string{"a": "entered left ", "b": "entered "})
}

func TestRestoredLabelStaysLive(t *testing.T) {
	source, restored := newHarness(t, 0), newHarness(t, 0)
	source.sendPurchases("a")
	testutil.RequireNoError(t, source.saveLabel(recentBuyers))
	var file bytes.Buffer
	_, err := backup.Write(t.Context(), source.Engine.Engine, &file)
	testutil.RequireNoError(t, err)
	_, err = backup.Restore(t.Context(), restored.Engine.Engine, &file)
	testutil.RequireNoError(t, err)
	restored.refreshAfter(time.Hour)
	restored.expectChanges(map[string]string{"a": "entered left "})
}
