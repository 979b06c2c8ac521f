package alert_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"spoor/app/alert"
	"spoor/app/engine/enginetest"
	"spoor/query"
	"spoor/query/expr"
)

// listAlertMinutes evaluates the new events, and returns the sorted minutes of the day at which entity has alerts.
func (h *harness) listAlertMinutes(entity string) (minutes []int) {
	must(0, h.runner.RunOnce(h.t.Context()))
	for _, a := range must(h.Alerts.List(h.t.Context(), alert.Filter{Entity: entity}, query.Paging{Limit: 10_000})).Alerts {
		minutes = append(minutes, int(a.Time-enginetest.MustParseTime("2026-03-10T00:00:00Z"))/60_000)
	}
	slices.Sort(minutes)
	return minutes
}

func TestAlertTimesMatchTransitions(t *testing.T) {
	const spike, latest = `max("amount", "-1h", "now") > 100`, `latest("amount") > 100`
	for name, c := range map[string]struct {
		source   string
		events   [][2]int // the minute and amount of each event, in arrival order
		expected []int
	}{
		"spike then normal":           {spike, [][2]int{{0, 500}, {120, 1}}, []int{0}},
		"late spike":                  {spike, [][2]int{{120, 1}, {0, 500}}, []int{0}},
		"fast clock":                  {spike, [][2]int{{900, 1}, {0, 500}, {1, 500}, {100, 1}, {200, 500}}, []int{0, 200}},
		"fast clock that is true":     {latest, [][2]int{{900, 500}, {0, 1}, {1, 500}, {2, 1}, {3, 1}}, []int{1, 900}},
		"late event completes a sum":  {thresholdExpr, [][2]int{{7, 1}, {10, 60}, {200, 1}, {5, 60}}, []int{10}},
		"late event splits an alarm":  {latest, [][2]int{{0, 500}, {20, 500}, {30, 500}, {10, 1}}, []int{0, 20}},
		"late event in an open range": {`sum("amount") > 100`, [][2]int{{10, 1}, {20, 60}, {30, 1}, {5, 500}, {15, 1}}, []int{5}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newHarness(t, enginetest.Options{}, alert.Flags{}, expr.Definition{Expr: c.source})
			var batch []string
			for _, e := range c.events {
				r.MustSendRecords(formatPurchase("apart", e[0], e[1]))
				must(0, r.runner.RunOnce(t.Context()))
				batch = append(batch, formatPurchase("together", e[0], e[1]))
			}
			r.MustSendRecords(batch...)
			for _, entity := range []string{"apart", "together"} {
				if got := r.listAlertMinutes(entity); !slices.Equal(got, c.expected) {
					t.Errorf("%s has alerts at %v, expected %v", entity, got, c.expected)
				}
			}
		})
	}
}

func TestAlertsAreIndependentOfBatching(t *testing.T) {
	const window = 60
	for seed := range uint64(24) {
		random := rand.New(rand.NewPCG(seed, 0))
		isShuffled, cooldown := seed%3 == 0, int(seed%3/2)*90
		r := newHarness(t, enginetest.Options{}, alert.Flags{}, expr.Definition{Expr: thresholdExpr, Cooldown: fmt.Sprint(cooldown, "m")})
		if seed%2 == 0 {
			r.Alerts.DisableCatchUp()
		}
		var minutes, amounts, expected []int
		var events []string
		var intervals [][2]int // the first and last minute of each run of true results
		wasTrue, hasAlert := false, false
		for minute := 0; minute < 1400; minute += 1 + random.IntN(50) {
			minutes, amounts = append(minutes, minute), append(amounts, random.IntN(70))
			events = append(events, formatPurchase("a", minute, amounts[len(amounts)-1]))
			sum := 0
			for i := range minutes {
				if minutes[i] >= minute-window {
					sum += amounts[i]
				}
			}
			if sum > 100 && !wasTrue {
				intervals, hasAlert = append(intervals, [2]int{minute, minute}), false
			}
			if wasTrue = sum > 100; wasTrue {
				intervals[len(intervals)-1][1] = minute
				if !hasAlert && (expected == nil || minute >= expected[len(expected)-1]+cooldown) {
					expected, hasAlert = append(expected, minute), true
				}
			}
		}
		if isShuffled {
			random.Shuffle(len(events), func(i, j int) { events[i], events[j] = events[j], events[i] })
		}
		for sent := 0; sent < len(events); {
			end := min(sent+1+random.IntN(12), len(events))
			r.MustSendRecords(events[max(sent-random.IntN(3), 0):end]...) // the overlap resends some events as duplicates
			switch sent = end; random.IntN(4) {
			case 0:
				r.Maintain()
			case 1, 2:
				must(0, r.runner.RunOnce(t.Context()))
			}
		}
		got := r.listAlertMinutes("a")
		if isShuffled { // a late event can join two intervals that both have an alert
			for _, interval := range intervals {
				if !slices.ContainsFunc(got, func(m int) bool { return interval[0] <= m && m <= interval[1] }) {
					t.Errorf("seed %d: none of the alerts at %v is in %v", seed, got, interval)
				}
			}
		} else if !slices.Equal(got, expected) {
			t.Errorf("seed %d: alerts at %v, expected %v", seed, got, expected)
		}
		r.MustSendRecords(events...)
		if replayed := r.listAlertMinutes("a"); !slices.Equal(replayed, got) {
			t.Errorf("seed %d: a replay changed the alerts from %v to %v", seed, got, replayed)
		}
	}
}

func TestCompactionBeforeEvaluationKeepsOnlyNewEvents(t *testing.T) {
	r := newDefaultHarness(t)
	must(r.Rules.Delete(t.Context(), "big"))
	r.MustSendRecords(formatPurchase("a", 0, 500), formatPurchase("a", 100, 1))
	r.publishRule("big", expr.Definition{Expr: thresholdExpr})
	r.Alerts.DisableCatchUp()
	r.MustSendRecords(formatPurchase("a", 200, 500), formatPurchase("a", 300, 1))
	r.Maintain()
	if got := r.listAlertMinutes("a"); !slices.Equal(got, []int{200}) {
		t.Errorf("alerts at %v, expected [200]", got)
	}
}

func TestReplayOfPrunedIntervalsRaisesNoAlert(t *testing.T) {
	r := newHarness(t, enginetest.Options{}, alert.Flags{}, expr.Definition{Expr: `max("amount", "-1s", "now") > 100`})
	var events []string
	for n := range 2020 {
		events = append(events, formatPurchase("a", n-2020, n%2*500))
	}
	r.MustSendRecords(events...)
	must(0, r.runner.RunOnce(t.Context()))
	r.MustSendRecords(formatPurchase("a", 0, 1))
	must(0, r.runner.RunOnce(t.Context()))
	r.MustSendRecords(append(events[:30:30], formatPurchase("a", -3000, 500))...)
	if got := len(r.listAlertMinutes("a")); got != 1011 {
		t.Errorf("got %d alerts, expected 1011", got)
	}
}

func TestFailedEvaluationsAreListed(t *testing.T) {
	r := newDefaultHarness(t)
	r.Rules.Budget.MaxEvents = 2
	r.MustSendRecords(formatPurchase("secret-a", 0, 1), formatPurchase("secret-a", 1, 1), formatPurchase("secret-a", 2, 500), formatPurchase("b", 0, 500))
	r.expectAlerts("b")
	r.MustSendRecords(formatPurchase("secret-a", 3, 1))
	r.expectAlerts("b")
	failures := r.listAlerts(alert.Filter{Failed: true}).Failures
	if len(failures) != 1 {
		t.Fatalf("got %d failures, expected 1", len(failures))
	}
	if f := failures[0]; f.Rule != "big" || f.Entity != "secret-a" || f.Last-f.First != 3*60_000 || !strings.Contains(f.Error, "narrow") {
		t.Errorf("got %+v", f)
	}
	if len(r.listAlerts(alert.Filter{}).Warnings) != 1 || r.listAlerts(alert.Filter{Entity: "b"}).Warnings != nil {
		t.Error("expected a warning only in the lists that include the entity")
	}
	r.Rules.Budget = expr.DefaultBudget()
	r.MustSendRecords(formatPurchase("secret-a", 2, 500)) // sending an event again retries its evaluation
	r.expectAlerts("b secret-a")

	r.publishRule("big", expr.Definition{Expr: `1 / (count() - 1) > 0`})
	r.MustSendRecords(formatPurchase("c", 0, 1))
	r.expectAlerts("b secret-a")
	r.Erase("secret-a")
	if failures := r.listAlerts(alert.Filter{Failed: true}).Failures; len(failures) != 1 || failures[0].Entity != "c" {
		t.Errorf("after the erasure, got %+v", failures)
	}
	r.Maintain()
	if count := must(r.Alerts.CountFailureRecords(t.Context())); count != 1 {
		t.Errorf("%d records are stored after the purge, expected 1", count)
	}
	r.Options.Clock.Advance(31 * 24 * time.Hour)
	r.MustSendRecords(formatPurchase("b", 1, 1), formatPurchase("c", 1, 1))
	must(r.Rules.Delete(t.Context(), "big"))
	if r.Maintain(); r.listAlerts(alert.Filter{Failed: true}).Failures != nil {
		t.Error("a failure is listed after 31 days")
	}
}

func TestNonBooleanRuleCannotNotify(t *testing.T) {
	r := newDefaultHarness(t)
	for _, source := range []string{`sum("amount")`, `max("amount", "-1h", "now")`, `latest("open")`} {
		if _, err := r.Rules.Publish(t.Context(), "other", expr.Definition{Expr: source, Notify: "ops"}); err == nil || !strings.Contains(err.Error(), "true or false") {
			t.Errorf("%s: got error %v", source, err)
		}
	}
	r.publishRule("other", expr.Definition{Expr: `latest("open") == true`})
}
