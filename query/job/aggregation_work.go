package job

import (
	"context"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/query"
)

// aggregationWork is an aggregate or a funnel.
type aggregationWork struct{ planContext }

// scanOptions select the parts of a request that a scan ignores.
type scanOptions struct{ ignoresWhere, ignoresSave bool }

func (w aggregationWork) scanMembers(ctx context.Context, members *roaring.Bitmap, o scanOptions) (query.PartialResult, error) {
	ctx = w.restrictContext(ctx, members)
	adjustFilter := func(filter *query.CohortFilter) {
		if o.ignoresWhere {
			filter.Where = ""
		}
	}
	if w.Request.Funnel != nil {
		r := *w.Request.Funnel
		if adjustFilter(&r.CohortFilter); o.ignoresSave {
			r.Save = nil
		}
		return w.Querier.ScanFunnel(ctx, r, w.Caller.MinCount)
	}
	r := *w.Request.Aggregate
	if adjustFilter(&r.CohortFilter); o.ignoresSave {
		r.Save = nil
	}
	r.DefaultsToAllRows = true
	return w.Querier.ScanAggregate(ctx, r, w.Caller.MinCount)
}

func (w aggregationWork) prepare(ctx context.Context, _ *Job) error {
	partial, err := w.scanMembers(ctx, roaring.New(), scanOptions{})
	if err != nil {
		return err
	}
	w.Notes = partial.GetNotes()
	return w.splitAllEntities(ctx)
}

func (w aggregationWork) computeShard(ctx context.Context, shard int) (*shardOutput, error) {
	members, err := w.listShardMembers(shard)
	if err != nil {
		return nil, err
	}
	partial, err := w.scanMembers(ctx, members, scanOptions{})
	if err != nil {
		return nil, err
	}
	return &shardOutput{data: partial.AppendState(nil), isIdentifying: partial.IsIdentifying()}, nil
}

func (w aggregationWork) merge(ctx context.Context, outputs outputIterator, savesLabel bool) (*Result, error) {
	// A label in where may have been deleted since the shards were read.
	partial, err := w.scanMembers(ctx, roaring.New(), scanOptions{ignoresWhere: true, ignoresSave: !savesLabel})
	if err == nil {
		err = outputs(partial.MergeState)
	}
	if err != nil {
		return nil, err
	}
	finished, err := partial.Finish()
	if err != nil {
		return nil, err
	}
	notes := finished.Notes()
	notes.Windows, notes.Warnings = w.Notes.Windows, w.Notes.Warnings
	return &Result{Response: finished, Table: finished, EntityReads: notes.EntityReads, saved: notes.Saved}, nil
}
