package alert_test

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"spoor/app/alert"
	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
	"spoor/query"
	"spoor/query/expr"
	"spoor/store"
	"spoor/store/storetest"
)

func TestAlertIsRaisedOnEachTransitionToTrue(t *testing.T) {
	r := newDefaultHarness(t)
	r.MustSendRecords(formatPurchase("a", 10, 60), formatPurchase("b", 10, 60))
	r.expectAlerts("")
	r.MustSendRecords(formatPurchase("a", 5, 60)) // a late event
	r.expectAlerts("a")
	if n := r.notices[0]; n.Rule != "big" || n.Time != enginetest.MustParseTime("2026-03-10T00:10:00Z") {
		t.Errorf("got %+v", n)
	}
	r.MustSendRecords(formatPurchase("a", 5, 60), formatPurchase("a", 20, 1)) // a replay, after which the rule is still true
	r.publishRule("big", expr.Definition{Expr: thresholdExpr + " && true"})
	r.expectAlerts("a")
	r.MustSendRecords(formatPurchase("a", 200, 1))
	r.expectAlerts("a")
	r.MustSendRecords(formatPurchase("a", 5, 60)) // a replay of the event that raised the first alert
	r.expectAlerts("a")
	r.MustSendRecords(formatPurchase("a", 201, 500))
	r.expectAlerts("a a")
}

func TestOnlyEventsAfterPublicationRaiseAlerts(t *testing.T) {
	r := newDefaultHarness(t)
	must(r.Rules.Delete(t.Context(), "big"))
	r.MustSendRecords(formatPurchase("before", 1, 500))
	r.publishRule("big", expr.Definition{Expr: thresholdExpr})
	r.MustSendRecords(formatPurchase("after", 1, 500))
	r.expectAlerts("after")
}

func TestLaggingRunnerRaisesAllAlerts(t *testing.T) {
	r := newDefaultHarness(t)
	for _, event := range []string{formatPurchase("brief", 0, 500), formatPurchase("brief", 100, 1), formatPurchase("brief", 200, 500), formatPurchase("brief", 300, 1),
		formatPurchase("late", 300, 1), formatPurchase("late", 0, 500)} {
		r.MustSendRecords(event)
	}
	r.expectAlerts("brief brief late")
	for n := range 100 {
		r.MustSendRecords(formatPurchase("busy", n*10, max(101-n*100, 1)))
	}
	r.expectAlerts("brief brief busy late")
}

func TestMaintenanceEvaluatesRulesBeforeCompaction(t *testing.T) {
	r := newDefaultHarness(t)
	r.MustSendRecords(formatPurchase("brief", 0, 500))
	r.MustSendRecords(formatPurchase("brief", 100, 1))
	r.Engine = r.Restart()
	r.Maintain()
	r.createRunner(alert.Flags{})
	r.expectAlerts("brief")
}

func TestCooldownSuppressesAlerts(t *testing.T) {
	r := newHarness(t, enginetest.Options{}, alert.Flags{}, expr.Definition{Expr: `latest("amount") > 100`, Cooldown: "10m"})
	for minute := range 10 {
		r.MustSendRecords(formatPurchase("a", minute, 101-minute%2*50))
		r.expectAlerts("a")
	}
	r.MustSendRecords(formatPurchase("a", 10, 101))
	r.expectAlerts("a a")
}

func TestJournalIsPinnedOnlyWhileAlertingRuleExists(t *testing.T) {
	r := newDefaultHarness(t)
	r.Alerts.DisableCatchUp()
	readPinnedEpoch := func() uint32 { return must(r.Journal.ReadMinPinnedEpoch(t.Context())) }
	for device := range strings.FieldsSeq("a b c d") {
		r.MustSendRecords(formatPurchase(device, 0, 500))
		r.Maintain()
	}
	if len(r.listAlerts(alert.Filter{}).Warnings) != 1 {
		t.Error("expected one lag warning")
	}
	r.expectAlerts("a b c d")
	r.MustSendRecords(formatPurchase("e", 0, 1))
	if r.Maintain(); readPinnedEpoch() != 5 || r.listAlerts(alert.Filter{}).Warnings != nil {
		t.Errorf("pinned epoch is %d, expected 5", readPinnedEpoch())
	}
	must(r.Rules.Delete(t.Context(), "big"))
	r.MustSendRecords(formatPurchase("f", 0, 1))
	if r.Maintain(); readPinnedEpoch() != math.MaxUint32 {
		t.Errorf("pinned epoch is %d, expected no pin", readPinnedEpoch())
	}
}

func TestWriteFailureCreatesNoDuplicateKey(t *testing.T) {
	for _, injectedErr := range []error{store.ErrUnavailable, storetest.FailAfterWrite(store.ErrUnavailable), storetest.FailAfterPartialWrite(store.ErrUnavailable, 1)} {
		for successfulWrites := int64(0); ; successfulWrites++ {
			var remainingWrites atomic.Int64
			remainingWrites.Store(math.MaxInt64)
			s := &storetest.FaultInjector{Store: storetest.NewMemory(), Hook: func(storetest.Write) error {
				if n := remainingWrites.Add(-1); n == -1 {
					return injectedErr
				} else if n < 0 {
					return store.ErrUnavailable
				}
				return nil
			}}
			r := newHarness(t, enginetest.Options{Store: s}, alert.Flags{}, expr.Definition{Expr: thresholdExpr})
			r.MustSendRecords(formatPurchase("a", 0, 500), formatPurchase("b", 0, 500))
			r.MustSendRecords(formatPurchase("a", 100, 1))
			remainingWrites.Store(successfulWrites)
			err := r.runner.RunOnce(t.Context())
			remainingWrites.Store(math.MaxInt64)
			r.Engine = r.Restart()
			r.createRunner(alert.Flags{})
			r.expectAlerts("a b")
			if r.Server.Close(); err == nil {
				break
			}
		}
	}
}

func TestConcurrentProcessesCreateNoDuplicateKey(t *testing.T) {
	r := newHarness(t, enginetest.Options{LeaseDuration: time.Minute}, alert.Flags{}, expr.Definition{Expr: thresholdExpr})
	// With LeaseDuration 0, the second process takes over any lease, as if its owner had paused until it expired.
	zeroLeaseOptions := r.Options
	zeroLeaseOptions.LeaseDuration = 0
	other := &harness{Engine: enginetest.New(t, zeroLeaseOptions), receiver: r.receiver, t: t}
	other.createRunner(alert.Flags{})
	var expected []string
	for n := range 40 {
		expected = append(expected, fmt.Sprint("d", n))
		r.MustSendRecords(formatPurchase(expected[n], 0, 500))
		other.MustSendRecords(formatPurchase(expected[n], 0, 500))
		var group sync.WaitGroup
		for _, process := range []*harness{r, other} {
			group.Go(func() { _ = process.runner.RunOnce(t.Context()) }) // either process may fail with a conflict
		}
		group.Wait()
	}
	slices.Sort(expected)
	other.expectAlerts(strings.Join(expected, " "))
}

func TestAlertsOfErasedEntityAreNotDelivered(t *testing.T) {
	r := newHarness(t, enginetest.Options{}, alert.Flags{}, expr.Definition{Expr: thresholdExpr, Message: "{{id}}"})
	r.MustSendRecords(formatPurchase("secret-sent", 0, 500))
	r.expectAlerts("secret-sent")
	r.setHandler(respondWithError)
	r.MustSendRecords(formatPurchase("secret-waiting", 0, 500))
	if r.runner.RunOnce(t.Context()) == nil || len(r.listAlerts(alert.Filter{Undelivered: true}).Alerts) != 1 {
		t.Fatal("expected a delivery error and one undelivered alert")
	}
	r.Erase("secret-sent", "secret-waiting")
	if listed := r.listAlerts(alert.Filter{}).Alerts; len(listed) > 0 {
		t.Errorf("got %d alerts after erasure, expected 0", len(listed))
	}
	r.Options.Clock.Advance(time.Hour)
	r.notices = nil
	r.setHandler(nil)
	r.expectAlerts("")
	r.Maintain()
	err := r.Journal.Store.Scan(t.Context(), store.Control, store.NewFullSplit(), func(c store.Cell) error {
		if bytes.Contains(slices.Concat(c.Row, c.Column, c.Value), []byte("secret-")) {
			return fmt.Errorf("row %q still contains %s", c.Row, c.Value)
		}
		return nil
	})
	if err != nil {
		t.Error(err)
	}
	r.MustSendRecords(formatPurchase("secret-sent", 13*60, 500)) // an event after the erasure
	r.expectAlerts("secret-sent")
}

func TestFailingRuleDoesNotAffectOtherRules(t *testing.T) {
	r := newDefaultHarness(t)
	r.publishRule("a-failing", expr.Definition{Expr: `1 / (count() - 1) > 0`})
	r.publishRule("a-greedy", expr.Definition{Expr: strings.Repeat("[0,1,2,3,4,5,6,7,8,9].all(x, ", 9) + "true" + strings.Repeat(")", 9)})
	r.MustSendRecords(formatPurchase("a", 0, 500))
	r.expectAlerts("a")
}

func TestMaintenanceWithoutEventsCausesNoLagWarning(t *testing.T) {
	r := newDefaultHarness(t)
	for device := range strings.FieldsSeq("a b c d") {
		r.Erase(device)
		r.Maintain()
	}
	if warnings := r.listAlerts(alert.Filter{}).Warnings; warnings != nil {
		t.Error(warnings)
	}
}

func TestListFiltersPaginatesAndExpiresAlerts(t *testing.T) {
	r := newDefaultHarness(t)
	for device := range strings.FieldsSeq("a b c") {
		r.Options.Clock.Advance(24 * time.Hour)
		r.MustSendRecords(formatPurchase(device, 0, 500))
		must(0, r.runner.RunOnce(t.Context()))
	}
	listEntities := func(f alert.Filter) (entities string) {
		for p := (query.Paging{Limit: 2}); ; {
			page := must(r.Alerts.List(t.Context(), f, p))
			for _, a := range page.Alerts {
				entities += a.Entity
			}
			if p.Cursor = page.Next; p.Cursor == "" {
				return entities
			}
		}
	}
	if got := fmt.Sprint([]string{listEntities(alert.Filter{}), listEntities(alert.Filter{Entity: "b"}), listEntities(alert.Filter{Rule: "other"}), listEntities(alert.Filter{Undelivered: true})}); got != "[cba b  ]" {
		t.Errorf("got %s", got)
	}
	r.Options.Clock.Advance((29*24 - 1) * time.Hour)
	if r.Maintain(); listEntities(alert.Filter{}) != "cb" {
		t.Errorf("after a month, got %s", listEntities(alert.Filter{}))
	}
}

func TestBlockedReceiverDoesNotBlockIngest(t *testing.T) {
	r := newDefaultHarness(t)
	release := make(chan struct{})
	r.setHandler(newBlockingHandler(release))
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { r.runner.Run(ctx) })
	defer running.Wait()
	defer stop()
	r.MustSendRecords(formatPurchase("a", 0, 500))
	testutil.WaitUntil(t, "the first post", func() bool { return r.listAlertedEntities() == "a" })
	r.MustSendRecords(formatPurchase("b", 0, 500))
	testutil.WaitUntil(t, "the second alert", func() bool { return len(r.listAlerts(alert.Filter{Undelivered: true}).Alerts) == 2 })
	close(release)
	testutil.WaitUntil(t, "the second post", func() bool { return r.listAlertedEntities() == "a b" })
}
