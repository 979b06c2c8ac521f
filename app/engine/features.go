package engine

import (
	"context"

	"spoor/query/feature"
)

// CompileFeatures is feature.Compile for the engine's store.
func (e *Engine) CompileFeatures(ctx context.Context, spec feature.Spec) (*feature.Set, error) {
	return feature.Compile(ctx, feature.Source{Journal: e.Journal, Querier: e.Querier, Rules: e.Rules, Dictionary: e.Index.Dictionary}, spec)
}
