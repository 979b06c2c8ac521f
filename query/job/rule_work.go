package job

import (
	"context"
	"encoding/json"
	"fmt"

	"spoor/internal/wire"
	"spoor/query/aggregate"
	"spoor/query/expr"
	"spoor/query/rule"
	"spoor/store"
)

// ruleWork evaluates a rule for the members that its segment had at the start. Its result is only the counts and the label.
type ruleWork struct{ planContext }

func (w ruleWork) prepare(ctx context.Context, status *Job) error {
	batch, err := w.Rules.NewBatchRun(ctx, w.Request.RunRequest)
	if err != nil {
		return err
	}
	members, err := w.Querier.SelectMembers(ctx, batch.Request.Over)
	if err != nil {
		return err
	}
	w.fixMembers(members)
	w.Request.RunRequest, w.Notes.Warnings = batch.Request, w.Rules.CheckDimensions(ctx, batch.Definition)
	status.Rule, status.Version, status.At = batch.Request.Rule, batch.Request.Version, batch.Now
	status.RuleCounts = &RuleCounts{Members: members.GetCardinality()}
	return nil
}

func (w ruleWork) computeShard(ctx context.Context, shard int) (*shardOutput, error) {
	batch, err := w.Rules.NewBatchRun(ctx, w.Request.RunRequest)
	if err != nil {
		return nil, err
	}
	members, err := w.listShardMembers(shard)
	if err != nil {
		return nil, err
	}
	matches, err := batch.Evaluate(ctx, members)
	if err != nil {
		return nil, err
	}
	usage, err := json.Marshal(matches.Usage)
	return &shardOutput{data: append(aggregate.AppendBitmap(nil, matches.Members), usage...),
		evaluated: members.GetCardinality(), matched: matches.Members.GetCardinality()}, err
}

func (w ruleWork) merge(ctx context.Context, outputs outputIterator, _ bool) (*Result, error) {
	batch, err := w.Rules.NewBatchRun(ctx, w.Request.RunRequest)
	if err != nil {
		return nil, err
	}
	members, err := decodeBitmap(w.Members)
	if err != nil {
		return nil, err
	}
	matches := rule.NewMatches()
	err = outputs(func(data []byte) error {
		r, usage := wire.NewReader(data), expr.DimensionUsage{}
		matches.Members.Or(aggregate.ReadBitmap(&r))
		if err := json.Unmarshal(r.ReadRemaining(), &usage); err != nil {
			return fmt.Errorf("%w: invalid output of a rule's run: %w", store.ErrCorrupt, err)
		}
		for name, hasValue := range usage {
			matches.Usage[name] = matches.Usage[name] || hasValue
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	summary, err := batch.Finish(ctx, members, matches)
	return &Result{saved: summary.Saved, warnings: summary.Warnings}, err
}
