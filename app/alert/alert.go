// Package alert notifies destinations when a rule becomes true for an entity.
//
// It reads the journal asynchronously, so it never blocks ingest. Each step is durable before the next: one compare-and-swap stores the
// alert and its key in the entity's state, the alert is written to the outbox, and then the cursor advances. Recovery repeats steps with
// the same key, and the swap prevents duplicates across processes.
package alert

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"spoor/bitmap/dictionary"
	"spoor/query"
	"spoor/query/expr"
	"spoor/query/rule"
	"spoor/schema"
	"spoor/store"
	"spoor/store/journal"
)

// Notice is the payload sent to a destination.
type Notice struct {
	Key     string      `json:"key" doc:"The idempotency key: identical on every delivery of this alert."`
	Rule    string      `json:"rule,omitempty"`
	Label   string      `json:"label,omitempty" doc:"The live label, in place of rule."`
	Change  string      `json:"change,omitempty" enum:"entered,left"`
	Version int         `json:"version"`
	Entity  string      `json:"entity"`
	Time    schema.Time `json:"time" doc:"The time of the event at which the rule became true, or of the refresh that changed the label."`
	Message string      `json:"message,omitempty"`
}

// Alert is a Notice and its delivery status.
type Alert struct {
	Notice
	Destination string      `json:"destination"`
	Raised      schema.Time `json:"raised"`
	Delivered   schema.Time `json:"delivered,omitempty"`
	Attempts    int         `json:"attempts"`
	Error       string      `json:"error,omitempty" doc:"The error of the last delivery attempt."`
	Due         schema.Time `json:"due,omitempty" doc:"The time of the next delivery attempt."`
}

// Dependencies are the components that a Service uses.
type Dependencies struct {
	Journal    *journal.Journal
	Leases     *journal.Leases
	Dictionary *dictionary.Dictionary
	Querier    *query.Querier
	Rules      *rule.Registry
	Log        *slog.Logger
}

// Service manages a store's alerts within one process.
type Service struct {
	Dependencies
	limiter                        limiter
	catchUpTimeout                 time.Duration // maximum time that CatchUp blocks maintenance
	raisedAlerts, deliveryAttempts *prometheus.CounterVec
	skippedEvaluations             *prometheus.CounterVec
	deliveryLatency                prometheus.Histogram
	runsBehind                     prometheus.Gauge
	// runnerCount is the number of Run calls in progress.
	runnerCount atomic.Int32
}

// New returns a service, and registers its metrics.
func New(p Dependencies, metrics prometheus.Registerer) *Service {
	factory := promauto.With(metrics)
	newCounter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	return &Service{Dependencies: p, catchUpTimeout: time.Minute,
		raisedAlerts:       newCounter("spoor_alerts_raised_total", "Alerts that were raised, by rule.", "rule"),
		skippedEvaluations: newCounter("spoor_alert_evaluations_skipped_total", "Evaluations recorded as failed without running, because the rule repeatedly exceeded its budget.", "rule"),
		deliveryAttempts:   newCounter("spoor_alert_deliveries_total", "Attempts to deliver an alert.", "destination", "outcome"),
		deliveryLatency: factory.NewHistogram(prometheus.HistogramOpts{Name: "spoor_alert_delivery_seconds",
			Help: "Time from an alert's creation to its delivery.", Buckets: prometheus.ExponentialBuckets(0.01, 4, 10)}),
		runsBehind: factory.NewGauge(prometheus.GaugeOpts{Name: "spoor_alert_passes_behind",
			Help: "Maintenance runs whose journal is retained for alerts, as of this process's last run."}),
	}
}

// Runner raises alerts, and delivers those for its destinations.
type Runner struct {
	*Service
	workerCount  int
	destinations []*destination
}

// NewRunner opens the destinations and registers their names in the store, so that rules can refer to them.
func (s *Service) NewRunner(ctx context.Context, f Flags, workerCount int) (*Runner, error) {
	destinations, err := f.openDestinations(ctx, s.Log)
	if err != nil {
		return nil, err
	}
	var b store.Batch
	for _, d := range destinations {
		b.Put(store.Control, getDestinationsRow(), []byte(d.name), []byte{1})
		s.deliveryAttempts.WithLabelValues(d.name, "failed") // export 0, so that the first failure is an increase
	}
	return &Runner{s, workerCount, destinations}, s.applyBatch(ctx, &b)
}

func getDestinationsRow() []byte { return store.NewRowKey("alert-destinations") }

// CheckDestination rejects a name that no process has registered in the store. The empty name is valid.
func (s *Service) CheckDestination(ctx context.Context, name string) error {
	if !expr.IsValidName(name) { // rule validation reports an invalid name
		return nil
	}
	stored, err := store.Get(ctx, s.Journal.Store, store.Control, getDestinationsRow(), []byte(name))
	if err == nil && stored == nil {
		return query.NewInvalidError("no destination named %[1]s is registered: start a server with --notify %[1]s=URL", name)
	}
	return err
}

// Run raises and delivers alerts until ctx is canceled.
func (r *Runner) Run(ctx context.Context) {
	r.runnerCount.Add(1)
	defer r.runnerCount.Add(-1)
	var senders sync.WaitGroup
	for _, d := range r.destinations {
		senders.Go(func() {
			defer d.close()
			r.runLoop(ctx, "delivering alerts", d.wakeup, 500*time.Millisecond, func() (bool, error) { return r.deliverAlerts(ctx, d) })
		})
	}
	processedChanges := map[int]uint64{}
	r.runLoop(ctx, "raising alerts", nil, 100*time.Millisecond, func() (bool, error) {
		_, err := r.pollJournal(ctx, processedChanges)
		return false, err
	})
	senders.Wait()
}

// Flush blocks until all stored events are evaluated and all due alerts have had a delivery attempt, except those for a receiver that is
// throttling requests. Run must be running.
func (r *Runner) Flush(ctx context.Context) error {
	for processedChanges := map[int]uint64{}; ; {
		if _, err := r.Journal.Refresh(ctx); err != nil {
			return err
		}
		done, err := r.pollJournal(ctx, processedChanges)
		for i := 0; err == nil && done && i < len(r.destinations); i++ {
			var due []*Alert
			due, err = r.readDueAlerts(ctx, r.destinations[i].name, 1)
			if done = len(due) == 0 || due[0].Attempts > 0; !done {
				var p pause
				p, err = r.readPause(ctx, r.destinations[i])
				done = p.Throttled
			}
		}
		if done || err != nil {
			return err
		}
		if !waitForWakeup(ctx, nil, 50*time.Millisecond) {
			return ctx.Err()
		}
	}
}

// runLoop calls step until ctx is canceled: immediately if hasMore, after 1 s on error, otherwise after pollInterval.
func (r *Runner) runLoop(ctx context.Context, operation string, wakeup <-chan struct{}, pollInterval time.Duration, step func() (hasMore bool, err error)) {
	for failureCount := 0; ctx.Err() == nil; {
		switch hasMore, err := step(); {
		case err != nil && ctx.Err() == nil:
			if failureCount++; failureCount&(failureCount-1) == 0 { // log only when failureCount is a power of two
				r.Log.Warn(operation+" failed, retrying", "error", err, "failures", failureCount)
			}
			waitForWakeup(ctx, nil, time.Second)
		case !hasMore:
			waitForWakeup(ctx, wakeup, pollInterval)
			fallthrough
		default:
			failureCount = 0
		}
	}
}

func waitForWakeup(ctx context.Context, wakeup <-chan struct{}, timeout time.Duration) (shouldContinue bool) {
	select {
	case <-ctx.Done():
		return false
	case <-wakeup:
	case <-time.After(timeout):
	}
	return true
}

func (s *Service) applyBatch(ctx context.Context, b *store.Batch) error {
	if len(b.Mutations()) == 0 {
		return nil
	}
	return s.Journal.Store.Apply(ctx, b)
}

// encodeJSON marshals this package's types, for which json.Marshal cannot fail.
func encodeJSON(value any) []byte {
	text, _ := json.Marshal(value)
	return text
}

func decodeJSON(stored []byte, target any) error {
	if len(stored) == 0 {
		return nil
	}
	if err := json.Unmarshal(stored, target); err != nil {
		return fmt.Errorf("%w: invalid JSON in an alert record of %d bytes: %w", store.ErrCorrupt, len(stored), err)
	}
	return nil
}
