package alert_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"spoor/app/alert"
	"spoor/app/engine/enginetest"
	"spoor/query"
	"spoor/query/expr"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// receiver is a webhook server that records its requests.
type receiver struct {
	*httptest.Server
	mu       sync.Mutex
	handler  http.HandlerFunc
	requests []*http.Request
	bodies   []string
	notices  []alert.Notice
}

func newReceiver(t *testing.T) *receiver {
	r := new(receiver)
	r.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, err := io.ReadAll(request.Body)
		if err != nil {
			return
		}
		var n alert.Notice
		_ = json.Unmarshal(body, &n) // a templated body is not a Notice
		r.mu.Lock()
		r.requests, r.bodies, r.notices = append(r.requests, request), append(r.bodies, string(body)), append(r.notices, n)
		handler := r.handler
		if r.mu.Unlock(); handler != nil {
			handler(w, request)
		}
	}))
	t.Cleanup(r.Close)
	return r
}

func (r *receiver) setHandler(handler http.HandlerFunc) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.handler = handler
}

func respondWithError(w http.ResponseWriter, _ *http.Request) {
	w.WriteHeader(http.StatusInternalServerError)
}

// listAlertedEntities returns the entity of each distinct alert key, sorted and space-separated.
func (r *receiver) listAlertedEntities() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var entities []string
	keys := map[string]bool{}
	for _, n := range r.notices {
		if !keys[n.Key] {
			keys[n.Key], entities = true, append(entities, n.Entity)
		}
	}
	slices.Sort(entities)
	return strings.Join(entities, " ")
}

const (
	currentTime   = "2026-03-10T12:00:00Z"
	thresholdExpr = `sum("amount", "-1h", "now") > 100`
)

// harness is an engine with a rule that notifies a receiver.
type harness struct {
	*enginetest.Engine
	*receiver
	t      *testing.T
	runner *alert.Runner
}

func newHarness(t *testing.T, o enginetest.Options, flags alert.Flags, d expr.Definition) *harness {
	o.Clock = enginetest.NewClock(currentTime)
	r := &harness{Engine: enginetest.New(t, o), receiver: newReceiver(t), t: t}
	r.createRunner(flags)
	r.publishRule("big", d)
	return r
}

func newDefaultHarness(t *testing.T) *harness {
	return newHarness(t, enginetest.Options{}, alert.Flags{}, expr.Definition{Expr: thresholdExpr})
}

func (h *harness) createRunner(flags alert.Flags) {
	flags.Notify = []string{"ops=" + h.URL + "/hook?token=s3cret"}
	h.runner = must(h.Alerts.NewRunner(h.t.Context(), flags, 1))
}

func (h *harness) publishRule(name string, d expr.Definition) {
	d.Notify = "ops"
	must(h.Rules.Publish(h.t.Context(), name, d))
}

// formatPurchase returns a JSON event whose time is minute minutes after midnight.
func formatPurchase(device string, minute, amount int) string {
	return fmt.Sprintf(`{"device":%q,"time":%d,"amount":%d}`, device, enginetest.MustParseTime("2026-03-10T00:00:00Z").UTC().Add(time.Duration(minute)*time.Minute).Unix(), amount)
}

// expectAlerts calls RunOnce, and compares the entities of all received alerts with expected.
func (h *harness) expectAlerts(expected string) {
	h.t.Helper()
	if err := h.runner.RunOnce(h.t.Context()); err != nil {
		h.t.Fatal(err)
	}
	if got := h.listAlertedEntities(); got != expected {
		h.t.Fatalf("got alerts for %q, expected %q", got, expected)
	}
}

func (h *harness) listAlerts(f alert.Filter) *alert.Page {
	return must(h.Alerts.List(h.t.Context(), f, query.Paging{}))
}
