package export

import (
	"context"
	"io"

	"spoor/app/bulkload"
	"spoor/app/engine"
	"spoor/internal/table"
	"spoor/query"
	"spoor/query/job"
	"spoor/store"
)

// WriteRunResult writes a run's result in its form other than JSON: a table or a segment's ids as CSV, or an export's events.
func WriteRunResult(ctx context.Context, e *engine.Engine, result *job.Result, w io.Writer) error {
	if result.Table != nil {
		return result.Table.WriteCSV(w)
	}
	r, s, now := result.Export, e.Schema(), e.Journal.Now()
	if r == nil {
		return bulkload.WriteIDs(ctx, table.NewWriter(w), e.Index.Dictionary, result.Members, s.Entity)
	}
	window, err := query.ParseWindow(s, r.From, r.To, now)
	if err != nil {
		return err
	}
	cohort, err := SelectCohort(query.WithShard(ctx, query.Shard{Now: now, Members: result.Members}), e, "true")
	if err != nil {
		return err
	}
	target := NewJSONLinesTarget(w, s, r.Enriched)
	if r.Format == "parquet" {
		target = NewParquetTarget(w, s)
	}
	_, err = Run(ctx, e, Options{Window: window, Split: store.NewFullSplit(), Cohort: cohort}, target)
	return err
}
