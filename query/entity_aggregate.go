package query

import (
	"cmp"
	"context"
	"slices"

	"spoor/query/aggregate"
	"spoor/schema"
	"spoor/store/block"
	"spoor/store/journal"
)

// aggregation is a read of one entity that passes events, or summaries of them, to an aggregator.
type aggregation struct {
	aggregate.Aggregator
	selection block.Selection
	options   block.ColumnOptions
	// usesBlockSummaries is as in aggregate.NewSummaryVisitor.
	usesBlockSummaries bool
}

func (q *Querier) aggregateManifest(ctx context.Context, st *journal.State, reader *block.EntityReader, h *block.Manifest, a aggregation) error {
	visit := func(r *block.MergedBatch) error {
		if err := cmp.Or(ctx.Err(), q.Geofences.Annotate(ctx, st, a.selection.Dimensions, r.Events)); err != nil {
			return err
		}
		return a.Add(r.Events)
	}
	// Geofences are not stored, so only events have them.
	if !h.HasSummaries(a.usesBlockSummaries) || slices.Contains(a.selection.Dimensions, schema.GeofenceName) {
		return reader.ReadColumns(ctx, q.journal.Store, h, a.selection, a.options, visit)
	}
	return reader.ReadSummarized(ctx, q.journal.Store, h, a.selection, a.options, aggregate.NewSummaryVisitor(a.Aggregator, a.usesBlockSummaries), visit)
}

// aggregatePrimaryEvents runs a for a subject of the primary entity type.
func (q *Querier) aggregatePrimaryEvents(ctx context.Context, s *resolvedSubject, a aggregation) error {
	exists, err := q.forEachManifest(ctx, s.st, []string{s.ID}, func(int) block.Selection { return a.selection }, func(_ int, reader *block.EntityReader, h *block.Manifest) error {
		return q.aggregateManifest(ctx, s.st, reader, h, a)
	})
	if err == nil && !exists[0] {
		return s.newNotFoundError()
	}
	return convertEntryLimitError(err)
}

// Aggregate is ScanColumns that also passes summaries to a. usesBlockSummaries is as in aggregate.NewSummaryVisitor.
func (er *EntityReader) Aggregate(ctx context.Context, sel block.Selection, filters []block.FieldFilter, a aggregate.Aggregator, usesBlockSummaries bool) error {
	if !er.Manifest.HasSummaries(usesBlockSummaries) {
		return er.ScanColumns(ctx, sel, filters, a.Add)
	}
	if sel.Window = er.ClampWindow(sel.Window); sel.Window.From >= sel.Window.To {
		return nil
	}
	return er.q.aggregateManifest(ctx, er.State, er.reader, &er.Manifest, aggregation{a, sel, block.ColumnOptions{Filters: filters, Cache: er.q.columns}, usesBlockSummaries})
}
