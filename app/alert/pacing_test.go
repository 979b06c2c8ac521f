package alert_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"spoor/app/alert"
	"spoor/app/engine/enginetest"
	"spoor/query/expr"
)

func newBurstHarness(t *testing.T, flags alert.Flags, alertCount int) *harness {
	r := newHarness(t, enginetest.Options{}, flags, expr.Definition{Expr: thresholdExpr})
	purchases := make([]string, alertCount)
	for i := range purchases {
		purchases[i] = formatPurchase(fmt.Sprint("d", i), 0, 500)
	}
	r.MustSendRecords(strings.Join(purchases, "\n"))
	return r
}

func TestRateLimitIsSharedByRunners(t *testing.T) {
	for expected, flags := range map[string]alert.Flags{
		"[1 2 3 4]":     {NotifyTemplate: []string{"ops=slack"}},
		"[1 1 1 2]":     {NotifyTemplate: []string{"ops=dingtalk"}},
		"[4 8 10 10]":   {NotifyTemplate: []string{"ops=slack"}, NotifyRate: []string{"ops=240/m"}},
		"[10 10 10 10]": {},
	} {
		r := newBurstHarness(t, flags, 10)
		var requestCounts []int
		for range 4 {
			for range 2 {
				r.createRunner(flags)
				must(0, r.runner.RunOnce(t.Context()))
			}
			requestCounts = append(requestCounts, len(r.requests))
			r.Options.Clock.Advance(time.Second)
		}
		if fmt.Sprint(requestCounts) != expected {
			t.Errorf("flags %v: got request counts %v in each second, expected %s", flags, requestCounts, expected)
		}
	}
}

func TestThrottlingPausesDestination(t *testing.T) {
	const alertCount = 40
	for _, c := range []struct {
		status           int
		retryAfter, body string
		pause            time.Duration
	}{
		{429, "90", "", 90 * time.Second},
		{429, "", "", time.Second},
		{503, time.Now().AddDate(1, 0, 0).UTC().Format(http.TimeFormat), "", time.Hour},
		{200, "", `{"errcode":130101}`, 10 * time.Minute},
	} {
		r := newBurstHarness(t, alert.Flags{NotifyTemplate: []string{"ops=dingtalk"}, NotifyRate: []string{"ops=1000/s"}}, alertCount)
		r.setHandler(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", c.retryAfter)
			w.WriteHeader(c.status)
			fmt.Fprint(w, c.body)
		})
		if err := r.runner.RunOnce(t.Context()); err == nil || len(r.requests) > 16 {
			t.Fatalf("%+v: got %d requests and error %v, expected at most 16 and an error", c, len(r.requests), err)
		}
		throttledCount := len(r.requests)
		r.setHandler(nil)
		r.Options.Clock.Advance(c.pause - time.Millisecond)
		if must(0, r.runner.Flush(t.Context())); r.runner.RunOnce(t.Context()) != nil || len(r.requests) != throttledCount {
			t.Errorf("%+v: got %d requests during the pause", c, len(r.requests)-throttledCount)
		}
		r.Options.Clock.Advance(time.Millisecond)
		if must(0, r.runner.RunOnce(t.Context())); len(r.requests) != throttledCount+alertCount {
			t.Errorf("%+v: got %d requests after the pause, expected %d", c, len(r.requests)-throttledCount, alertCount)
		}
	}
}

func TestInvalidRateIsRejected(t *testing.T) {
	r := newDefaultHarness(t)
	for _, rate := range []string{"ops=0/s", "ops=5", "ops=5/d", "other=5/s"} {
		if _, err := r.Alerts.NewRunner(t.Context(), alert.Flags{Notify: []string{"ops=" + r.URL}, NotifyRate: []string{rate}}, 1); !strings.Contains(fmt.Sprint(err), "--notify-rate") {
			t.Errorf("%s: got error %v", rate, err)
		}
	}
}
