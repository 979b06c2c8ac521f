// Package rule is the registry of published rules and their versions. It evaluates them on request and in batch runs.
package rule

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/maypok86/otter/v2"
	"github.com/prometheus/client_golang/prometheus"

	"spoor/bitmap/dictionary"
	"spoor/query"
	"spoor/query/expr"
	"spoor/schema"
	"spoor/store/journal"
)

// Registry holds the published rules of a store. It is safe for concurrent use once its fields are set.
type Registry struct {
	Budget expr.Budget

	journal           *journal.Journal
	querier           *query.Querier
	dictionary        *dictionary.Dictionary
	catalog           journal.VersionedCache[*catalog]
	compiled          *otter.Cache[compiledKey, *CompiledRule]
	dimensions        *dimensionChecker
	failureCounter    *prometheus.CounterVec
	durationHistogram *prometheus.HistogramVec
}

type compiledKey struct {
	name    string
	version int
	schema  *schema.Schema
}

// CompiledRule is a published rule that is ready to run.
type CompiledRule struct {
	*Rule
	program *expr.Program
	// compileErr is set if the rule does not compile under the current schema.
	compileErr error
}

// Bind is Program.Bind.
func (c *CompiledRule) Bind(provided expr.Arguments) (expr.BoundProgram, error) {
	if c.compileErr != nil {
		return expr.BoundProgram{}, c.compileErr
	}
	return c.program.Bind(provided)
}

// NewRegistry returns the registry of the store behind j, and registers its metrics.
func NewRegistry(j *journal.Journal, q *query.Querier, d *dictionary.Dictionary, metrics prometheus.Registerer) *Registry {
	b := &Registry{Budget: expr.DefaultBudget(), journal: j, querier: q, dictionary: d, dimensions: newDimensionChecker(q),
		compiled: otter.Must(&otter.Options[compiledKey, *CompiledRule]{MaximumSize: 2 * maxRules}),
		failureCounter: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "spoor_rule_failures_total",
			Help: "Failed evaluations, by rule and reason."}, []string{"rule", "reason"}),
		durationHistogram: prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: "spoor_rule_evaluation_seconds",
			Help: "Evaluation duration in seconds, by rule.", Buckets: prometheus.ExponentialBuckets(1e-5, 10, 6)}, []string{"rule"}),
	}
	b.catalog.VersionKey, b.catalog.Load = catalogCacheKey, b.readCatalog
	metrics.MustRegister(b.failureCounter, b.durationHistogram)
	return b
}

// ObserveEvaluation records an evaluation of a published rule in the metrics.
func (re *Registry) ObserveEvaluation(name string, duration time.Duration, err error) {
	re.durationHistogram.WithLabelValues(name).Observe(duration.Seconds())
	switch {
	case err == nil:
	case errors.Is(err, query.ErrLimitExceeded):
		re.failureCounter.WithLabelValues(name, "budget").Inc()
	case IsRuleError(err):
		re.failureCounter.WithLabelValues(name, "error").Inc()
	default:
		re.failureCounter.WithLabelValues(name, "store").Inc()
	}
}

// IsRuleError reports whether err is caused by the rule rather than the store, so that a retry would fail too.
func IsRuleError(err error) bool {
	return errors.Is(err, query.ErrInvalid) || errors.Is(err, query.ErrNotFound) || errors.Is(err, query.ErrLimitExceeded)
}

func (re *Registry) getCatalog(ctx context.Context) (*journal.State, *catalog, error) {
	st, err := re.journal.State(ctx)
	if err != nil {
		return nil, nil, err
	}
	c, err := re.catalog.Get(ctx, st)
	return st, c, err
}

// GetRule returns a version of the rule name, or its live version if version is 0.
func (re *Registry) GetRule(ctx context.Context, name string, version int) (*CompiledRule, error) {
	st, c, err := re.getCatalog(ctx)
	if err != nil {
		return nil, err
	}
	e, exists := c.Rules[name]
	if !exists {
		return nil, newNotFoundError(name)
	}
	if version == 0 {
		version = e.LiveVersion
	}
	return re.getCompiledRule(ctx, compiledKey{name, version, st.Schema})
}

func (re *Registry) getCompiledRule(ctx context.Context, key compiledKey) (*CompiledRule, error) {
	if c, ok := re.compiled.GetIfPresent(key); ok {
		return c, nil
	}
	r, err := re.readVersion(ctx, key.name, key.version)
	if err != nil {
		return nil, err
	}
	c := &CompiledRule{Rule: r}
	c.program, c.compileErr = expr.Compile(key.schema, r.Definition)
	re.compiled.Set(key, c)
	return c, nil
}

// ListRules returns the live version of each rule, sorted by name.
func (re *Registry) ListRules(ctx context.Context) ([]*Rule, error) {
	st, c, err := re.getCatalog(ctx)
	if err != nil {
		return nil, err
	}
	rules := []*Rule{}
	for _, name := range slices.Sorted(maps.Keys(c.Rules)) {
		live, err := re.getCompiledRule(ctx, compiledKey{name, c.Rules[name].LiveVersion, st.Schema})
		if err != nil {
			return nil, err
		}
		rules = append(rules, live.Rule)
	}
	return rules, nil
}

// AlertingRule is a live rule that notifies.
type AlertingRule struct {
	*CompiledRule
	// FirstVersion distinguishes the rule from a deleted rule with the same name.
	FirstVersion int
}

// ListAlertingRules returns the rules that notify as of st, sorted by name, and their subscription.
func (re *Registry) ListAlertingRules(ctx context.Context, st *journal.State) (rules []AlertingRule, _ *AlertSubscription, err error) {
	c, err := re.catalog.Get(ctx, st)
	if err != nil || c.Subscription == nil {
		return nil, nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(c.Rules)) {
		if e := c.Rules[name]; e.HasAlerts {
			live, err := re.getCompiledRule(ctx, compiledKey{name, e.LiveVersion, st.Schema})
			if err != nil {
				return nil, nil, err
			}
			rules = append(rules, AlertingRule{live, e.FirstVersion})
		}
	}
	return rules, c.Subscription, nil
}
