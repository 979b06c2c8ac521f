package rule

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"spoor/query"
	"spoor/query/expr"
)

// sampleTTL is how long the evaluations of published rules reuse a sample that lacked a name.
const sampleTTL = time.Minute

// dimensionChecker reports dimensions that are in neither the schema nor the events. It is safe for concurrent use.
type dimensionChecker struct {
	querier *query.Querier

	mu        sync.Mutex
	sample    query.DimensionSample // the last sample that lacked a requested name
	sampledAt time.Time
}

func newDimensionChecker(q *query.Querier) *dimensionChecker {
	return &dimensionChecker{querier: q}
}

// listWarnings returns a warning for each unknown dimension in usage. It samples the entities in ids first,
// unless it has a sample that is newer than maxAge.
func (c *dimensionChecker) listWarnings(ctx context.Context, p *expr.Program, usage expr.DimensionUsage, ids []string, maxAge time.Duration) (warnings []string) {
	var unknown []string
	for name, hasValue := range usage {
		if c.querier.IsKnownDimension(p.Schema, name) {
			continue
		}
		if hasValue {
			c.querier.ConfirmDimension(name)
		} else {
			unknown = append(unknown, name)
		}
	}
	if len(unknown) == 0 {
		return nil
	}
	slices.Sort(unknown)
	if p.EntityType != p.Schema.Entity {
		ids = nil
	}
	sample, err := c.getSample(ctx, unknown, ids, maxAge)
	if err != nil { // the rule's own result does not depend on the sampled entities
		return []string{fmt.Sprintf("dimensions %.100q were not checked: sampling events failed", unknown)}
	}
	scope := "any sampled event"
	if sample.IsComplete {
		scope = "any event"
	}
	for _, name := range unknown {
		if sample.Names[name] {
			c.querier.ConfirmDimension(name)
			continue
		}
		nearest := sample.FindNearestName(p.Schema, name)
		warnings = append(warnings, fmt.Sprintf("dimension %.100q is not in the schema or in %s; the nearest name is %.100q", name, scope, nearest))
	}
	return warnings
}

func (c *dimensionChecker) getSample(ctx context.Context, requested, ids []string, maxAge time.Duration) (query.DimensionSample, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.sampledAt) < maxAge {
		return c.sample, nil
	}
	sample, err := c.querier.SampleDimensions(ctx, requested, ids)
	// A sample that found every name stopped early, so it is not valid for other names.
	if err == nil && slices.ContainsFunc(requested, func(name string) bool { return !sample.Names[name] }) {
		c.sample, c.sampledAt = sample, time.Now()
	}
	return sample, err
}

// CheckDimensions returns a warning for each dimension that d names and the store does not have.
// It returns none for a definition that does not compile.
func (re *Registry) CheckDimensions(ctx context.Context, d expr.Definition) []string {
	draft, err := re.CompileDraft(ctx, d)
	if err != nil {
		return nil
	}
	return re.dimensions.listWarnings(ctx, draft.program, expr.NewDimensionUsage(draft.program), nil, 0)
}
