package rule

import (
	"context"
	"encoding/json"
	"strconv"
	"time"

	"spoor/query"
	"spoor/query/expr"
	"spoor/schema"
)

// EvalOptions are the parameters of an evaluation request.
type EvalOptions struct {
	At      string         `json:"at,omitempty" doc:"The value of now; the current time by default."`
	Args    expr.Arguments `json:"args,omitempty" doc:"Values for the rule's parameters."`
	Explain bool           `json:"explain,omitempty" doc:"Also return the value of each call."`
}

// Result is the result of a rule for one entity.
type Result struct {
	Result  json.RawMessage `json:"result"`
	Version int             `json:"version,omitempty"`
	At      schema.Time     `json:"at"`
	Calls   []expr.Call     `json:"explain,omitempty"`
	// Message is set together with Calls, if the rule has a message.
	Message string `json:"message,omitempty"`
	// Error is set if the evaluation failed for this entity of a batch.
	Error    string   `json:"error,omitempty"`
	Warnings []string `json:"warnings,omitempty" doc:"The dimensions that the rule references but that are not in the store."`

	err error
}

// AppendJSON appends r as JSON, with a fast path for a result without optional fields.
func (r *Result) AppendJSON(dst []byte) []byte {
	if r.Version == 0 || r.Calls != nil || r.Message != "" || r.Warnings != nil || r.err != nil {
		text, _ := json.Marshal(r) // Marshal cannot fail: the raw fields are valid JSON
		return append(dst, text...)
	}
	dst = strconv.AppendInt(append(append(append(dst, `{"result":`...), r.Result...), `,"version":`...), int64(r.Version), 10)
	return append(r.At.Append(append(dst, `,"at":"`...)), `"}`...)
}

// CompileDraft compiles a definition without publishing it.
func (re *Registry) CompileDraft(ctx context.Context, d expr.Definition) (*CompiledRule, error) {
	st, err := re.journal.State(ctx)
	if err != nil {
		return nil, err
	}
	p, err := expr.Compile(st.Schema, d)
	return &CompiledRule{Rule: &Rule{Definition: d}, program: p}, err
}

func (re *Registry) bindArguments(c *CompiledRule, a EvalOptions) (bound expr.BoundProgram, now schema.Time, err error) {
	if bound, err = c.Bind(a.Args); err != nil {
		return bound, 0, err
	}
	if now = re.journal.Now(); a.At != "" {
		if now, _, err = bound.Schema.ParseBound(a.At, now); err != nil {
			return bound, 0, query.NewInvalidError("at: %v", err)
		}
	}
	return bound, now, nil
}

// maxBatchBytes is the approximate size limit of a batch response.
const maxBatchBytes = 32 << 20

// EvaluateBatch evaluates c for each id. An unknown id has a nil result. A rule error fails only the entity that caused it.
func (re *Registry) EvaluateBatch(ctx context.Context, c *CompiledRule, ids []string, a EvalOptions) ([]*Result, error) {
	if len(ids) > query.MaxBatchSize {
		return nil, query.NewInvalidError("a batch must have at most %d ids, got %d", query.MaxBatchSize, len(ids))
	}
	bound, now, err := re.bindArguments(c, a)
	if err != nil {
		return nil, err
	}
	results, size := make([]*Result, len(ids)), 0
	usage := expr.NewDimensionUsage(bound.Program)
	err = re.querier.ReadEntities(ctx, bound.EntityType, ids, func(i int, h *query.EntityReader) error {
		r, s, startTime := &Result{Version: c.Version, At: now}, expr.NewEvaluator(ctx, h, now, re.Budget), time.Now()
		if r.Result, r.Calls, r.err = s.Evaluate(bound, a.Explain); c.Name != "" {
			re.ObserveEvaluation(c.Name, time.Since(startTime), r.err)
		}
		switch results[i] = r; {
		case r.err == nil && a.Explain:
			r.Message = s.FormatMessage(bound)
		case IsRuleError(r.err):
			r.Result, r.Error = nil, r.err.Error()
		case r.err != nil:
			return r.err
		}
		usage.AddEvaluation(s)
		for _, call := range r.Calls {
			size += len(call.Call) + len(call.Value)
		}
		if size += len(r.Result) + len(r.Message); size > maxBatchBytes {
			return query.NewError(query.ErrLimitExceeded, "the results exceed the limit of %d MB: request fewer ids", maxBatchBytes>>20)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	maxSampleAge := sampleTTL
	if c.Name == "" { // a draft may reference a dimension that was just ingested
		maxSampleAge = 0
	}
	warnings := re.dimensions.listWarnings(ctx, bound.Program, usage, ids, maxSampleAge)
	for _, r := range results {
		if r != nil {
			r.Warnings = warnings
		}
	}
	return results, nil
}

// Evaluate evaluates a rule for one entity.
func (re *Registry) Evaluate(ctx context.Context, c *CompiledRule, id string, a EvalOptions) (*Result, error) {
	results, err := re.EvaluateBatch(ctx, c, []string{id}, a)
	if err != nil {
		return nil, err
	}
	if results[0] == nil {
		return nil, query.NewError(query.ErrNotFound, "no %s with that id was found", c.program.EntityType)
	}
	return results[0], results[0].err
}
