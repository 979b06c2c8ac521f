package rule

import (
	"context"
	"sync"
	"time"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap/dictionary"
	"spoor/bitmap/label"
	"spoor/query"
	"spoor/query/expr"
	"spoor/schema"
)

// RunRequest is a request to evaluate a rule for each member of a segment.
type RunRequest struct {
	Rule    string         `json:"rule,omitempty" doc:"The name of a published boolean rule."`
	Version int            `json:"version,omitempty" doc:"The rule's version; the live version by default."`
	Expr    string         `json:"expr,omitempty" doc:"An expression to run, instead of a published rule."`
	Over    string         `json:"over,omitempty" doc:"A segment's condition, or true for all entities."`
	Save    string         `json:"save,omitempty" doc:"The label to replace with the matching entities. Without it, they are only counted."`
	At      string         `json:"at,omitempty" doc:"The value of now in the rule; the current time by default."`
	Args    expr.Arguments `json:"args,omitempty" doc:"Values for the rule's parameters."`
}

// RunSummary is the result of a batch run.
type RunSummary struct {
	Members  uint64       `json:"members"`
	Done     uint64       `json:"done"`
	Matched  uint64       `json:"matched"`
	Warnings []string     `json:"warnings,omitempty"`
	Saved    *query.Label `json:"-"`
}

// BatchRun is a validated RunRequest.
type BatchRun struct {
	// Request has a fixed version and evaluation time, so that other processes can compile the same run.
	Request    RunRequest
	Definition expr.Definition
	Now        schema.Time

	registry *Registry
	program  expr.BoundProgram
}

// Matches is the result of a batch run for some of its members.
type Matches struct {
	Members *roaring.Bitmap
	Usage   expr.DimensionUsage
}

// NewMatches returns the result for no members.
func NewMatches() *Matches { return &Matches{roaring.New(), expr.DimensionUsage{}} }

// NewBatchRun validates r and compiles its rule.
func (re *Registry) NewBatchRun(ctx context.Context, r RunRequest) (_ *BatchRun, err error) {
	var c *CompiledRule
	switch {
	case (r.Rule == "") == (r.Expr == ""):
		err = query.NewInvalidError("exactly one of rule and expr is required")
	case r.Over == "":
		err = query.NewInvalidError(`over is missing: expected a segment, such as seen("event", "purchase"), or true for all entities`)
	case r.Rule == "":
		c, err = re.CompileDraft(ctx, expr.Definition{Expr: r.Expr})
	default:
		c, err = re.GetRule(ctx, r.Rule, r.Version)
	}
	if err == nil && r.Save != "" {
		err = query.CheckLabelName(r.Save)
	}
	if err != nil {
		return nil, err
	}
	s := &BatchRun{Request: r, Definition: c.Definition, registry: re}
	if s.program, s.Now, err = re.bindArguments(c, EvalOptions{At: r.At, Args: r.Args}); err != nil {
		return nil, err
	}
	s.Request.Version, s.Request.At = c.Version, s.Now.String()
	if entity := s.program.Schema.Entity; s.program.EntityType != entity {
		return nil, query.NewInvalidError("a segment's members are of type %s, but the rule's entity is %s", entity, s.program.EntityType)
	}
	return s, s.program.CheckCondition()
}

// Run evaluates the rule for each member of the segment. If any evaluation fails, no label is saved, since it would be incomplete.
func (r *BatchRun) Run(ctx context.Context) (RunSummary, error) {
	members, err := r.registry.querier.SelectMembers(ctx, r.Request.Over)
	if err != nil {
		return RunSummary{}, err
	}
	matches, err := r.Evaluate(ctx, members)
	if err != nil {
		return RunSummary{}, err
	}
	return r.Finish(ctx, members, matches)
}

// Evaluate evaluates the rule for members in parallel.
func (r *BatchRun) Evaluate(ctx context.Context, members *roaring.Bitmap) (*Matches, error) {
	usage := expr.NewDimensionUsage(r.program.Program)
	var usageMu sync.Mutex
	matched, err := r.registry.querier.FilterMembers(ctx, members, func(ctx context.Context, _ dictionary.Ordinal, h *query.EntityReader) (bool, error) {
		startTime, evaluator := time.Now(), expr.NewEvaluator(ctx, h, r.Now, r.registry.Budget)
		isMatch, err := evaluator.EvaluateCondition(r.program)
		if r.Request.Rule != "" {
			r.registry.ObserveEvaluation(r.Request.Rule, time.Since(startTime), err)
		}
		usageMu.Lock()
		defer usageMu.Unlock()
		usage.AddEvaluation(evaluator)
		return isMatch, err
	})
	return &Matches{matched, usage}, err
}

// Finish takes the matches among all of members, and saves the label.
func (r *BatchRun) Finish(ctx context.Context, members *roaring.Bitmap, matches *Matches) (RunSummary, error) {
	sample := make([]dictionary.Ordinal, query.MaxBatchSize)
	sampleIDs, err := r.registry.dictionary.ReadIDs(ctx, sample[:members.ManyIterator().NextMany(sample)])
	if err != nil {
		return RunSummary{}, err
	}
	summary := RunSummary{Members: members.GetCardinality(), Done: members.GetCardinality(), Matched: matches.Members.GetCardinality(),
		Warnings: r.registry.dimensions.listWarnings(ctx, r.program.Program, matches.Usage, sampleIDs, 0)}
	if r.Request.Save == "" {
		return summary, nil
	}
	saved, err := r.registry.querier.SaveLabels(ctx, map[string]*label.Members{r.Request.Save: {Ordinals: matches.Members}})
	if err == nil {
		summary.Saved = &saved[0].Label
	}
	return summary, err
}
