package job

import (
	"bytes"
	"context"
	"encoding/gob"
	"fmt"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/query"
	"spoor/query/expr"
	"spoor/query/feature"
	"spoor/store"
)

const (
	// maxFeatureCells bounds the rows times the columns of a result.
	maxFeatureCells = 4_000_000
	// An entity is read once for each shard that has a row of it.
	minRowsPerShard, maxFeatureShardCount = 500, 32
)

// featuresWork has a shard for each range of rows.
type featuresWork struct{ planContext }

// compileFeatures evaluates the request's segment only for members.
func (w featuresWork) compileFeatures(ctx context.Context, members *roaring.Bitmap) (*feature.Set, error) {
	source := feature.Source{Journal: w.Journal, Querier: w.Querier, Rules: w.Rules, Dictionary: w.Dictionary}
	return feature.Compile(w.restrictContext(ctx, members), source, w.Request.Features.Spec)
}

func (w featuresWork) prepare(ctx context.Context, _ *Job) error {
	r, s := *w.Request.Features, w.Journal.LastState().Schema
	w.Request.Features, r.Features = &r, slices.Clone(r.Features)
	fields := r.ListFields(s)
	if cellCount := len(r.Rows) * (len(fields) + len(r.Features)); cellCount > maxFeatureCells {
		return query.NewError(query.ErrLimitExceeded, "the result has %d cells, and the limit is %d: send fewer rows, or run `spoor features`", cellCount, maxFeatureCells)
	}
	window, err := query.ParseWindow(s, r.From, r.To, w.Now)
	if err != nil {
		return err
	}
	r.From, r.To = formatBound(r.From, window.From), formatBound(r.To, window.To)
	set, err := w.compileFeatures(ctx, roaring.New())
	if err == nil {
		err = set.CheckColumns(fields)
	}
	if err != nil {
		return err
	}
	rows, err := r.ParseRows(s, 0, len(r.Rows))
	if err != nil {
		return err
	}
	for i, f := range r.Features {
		if version := set.RuleVersions[f.Name]; version != "" {
			r.Features[i].Expr = version
		}
	}
	w.RuleVersions, w.Notes.Warnings = set.RuleVersions, set.ListWarnings(ctx, feature.FindEarliestTime(rows))
	shardCount := min(len(rows)/minRowsPerShard+1, maxFeatureShardCount)
	for i := range shardCount + 1 {
		w.Bounds = append(w.Bounds, uint32(i*len(rows)/shardCount))
	}
	w.ErasureSum, err = w.sumErasures(ctx, feature.ListEntityIDs(rows))
	return err
}

// sumErasures returns a number that changes whenever one of ids is erased, even one that has no events.
func (w featuresWork) sumErasures(ctx context.Context, ids []string) (sum uint64, err error) {
	entries, err := w.readEntries(ctx, ids)
	for _, entry := range entries {
		sum += uint64(entry.ErasedBefore)
	}
	return sum, err
}

func (w featuresWork) computeShard(ctx context.Context, shard int) (*shardOutput, error) {
	firstIndex := int(w.Bounds[shard])
	rows, err := w.Request.Features.ParseRows(w.Journal.LastState().Schema, firstIndex, int(w.Bounds[shard+1]))
	if err != nil {
		return nil, err
	}
	members, err := w.findOrdinals(ctx, feature.ListEntityIDs(rows))
	if err != nil {
		return nil, err
	}
	set, err := w.compileFeatures(ctx, members)
	if err != nil {
		return nil, err
	}
	results, err := set.ComputeAll(ctx, rows, firstIndex)
	if err != nil {
		return nil, err
	}
	var encoded bytes.Buffer
	err = gob.NewEncoder(&encoded).Encode(results)
	return &shardOutput{data: encoded.Bytes()}, err
}

func (w featuresWork) merge(ctx context.Context, outputs outputIterator, _ bool) (*Result, error) {
	r, s := w.Request.Features, w.Journal.LastState().Schema
	rows, err := r.ParseRows(s, 0, len(r.Rows))
	if err != nil {
		return nil, err
	}
	ids := feature.ListEntityIDs(rows)
	if sum, err := w.sumErasures(ctx, ids); err != nil {
		return nil, err
	} else if sum != w.ErasureSum {
		return nil, errNamesErasedEntity
	}
	output := &feature.Output{Request: r, Fields: r.ListFields(s), Rules: w.RuleVersions, Warnings: w.Notes.Warnings}
	err = outputs(func(data []byte) error {
		var results []expr.Result
		if err := gob.NewDecoder(bytes.NewReader(data)).Decode(&results); err != nil {
			return fmt.Errorf("%w: invalid output of a features run: %w", store.ErrCorrupt, err)
		}
		output.Results = append(output.Results, results...)
		return nil
	})
	return &Result{Response: output, Table: output, EntityReads: w.computeKeys(ids)}, err
}
