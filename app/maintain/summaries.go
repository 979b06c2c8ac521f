package maintain

import (
	"bytes"
	"context"
	"slices"

	"spoor/query/aggregate"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
)

// updateIndexes updates h's sparse time index, and schedules it for updateSummaries if necessary. compacted is all its resulting blocks.
func (ec *eventCompactor) updateIndexes(h *block.Manifest, compacted []block.Meta) {
	if plan := block.PlanSummaries(ec.st.Schema, h.Summaries, compacted); !plan.IsEmpty() {
		ec.summaryRows = append(ec.summaryRows, bytes.Clone(h.Row))
	}
	ec.edit.UpdateTimeIndex(h, compacted)
}

// updateSummaries writes and removes the interval summaries of the scheduled entities, whose blocks must have been flushed.
func (ec *eventCompactor) updateSummaries(ctx context.Context) error {
	// A build that reads only the base format would leave summaries behind when it purges an entity.
	if len(ec.summaryRows) > 0 && !ec.Journal.LastState().HasSortedRuns() {
		if err := ec.raiseFormat(ctx); err != nil {
			return err
		}
	}
	u := summaryUpdater{task: ec.task, ctx: ctx, reader: &ec.reader, edit: block.SummaryEdit{Namer: block.ColumnNamer{Run: ec.run.Number, Sequence: ec.attempt}}}
	var arena block.Arena
	for _, row := range ec.summaryRows {
		arena.Reset()
		manifests, err := block.ReadManifests(ctx, ec.store, store.Events, [][]byte{row}, schema.UnboundedWindow(), &arena)
		if err == nil {
			err = u.updateEntity(row, manifests[0].Filter(block.Origin.IsCompacted))
		}
		if err != nil {
			return err
		}
	}
	return u.flush()
}

// summaryUpdater is an aggregate.Aggregator that divides an entity's history among the nested intervals of a plan.
type summaryUpdater struct {
	*task
	ctx    context.Context
	reader *block.EntityReader
	edit   block.SummaryEdit
	// pending are the intervals that have not started, and open those that contain the current time, from the largest.
	pending []block.SummaryInterval
	open    []openInterval
}

type openInterval struct {
	*block.SummaryInterval
	builder aggregate.SummaryBuilder
}

func (u *summaryUpdater) updateEntity(row []byte, h *block.Manifest) error {
	plan := block.PlanSummaries(u.st.Schema, h.Summaries, h.Blocks)
	u.edit.Row = row
	for intervals := plan.Intervals; len(intervals) > 0; {
		n := 1 + slices.IndexFunc(intervals[1:], func(i block.SummaryInterval) bool { return i.IsRoot })
		if n == 0 {
			n = len(intervals)
		}
		root := intervals[0].Window
		u.pending, intervals = intervals[:n], intervals[n:]
		err := u.reader.ReadSummarized(u.ctx, u.store, h, block.Selection{Window: root}, block.ColumnOptions{}, aggregate.NewSummaryVisitor(u, false),
			func(r *block.MergedBatch) error { return u.Add(r.Events) })
		if err == nil {
			err = u.advanceTo(root.To)
		}
		if err != nil {
			return err
		}
	}
	for _, meta := range plan.Obsolete {
		u.edit.Remove(meta)
	}
	return nil
}

// advanceTo opens the intervals that start by t, and stores those that end by t.
func (u *summaryUpdater) advanceTo(t schema.Time) error {
	for {
		depth := len(u.open)
		if len(u.pending) > 0 && u.pending[0].From <= t && (depth == 0 || u.pending[0].From < u.open[depth-1].To) {
			u.open, u.pending = append(u.open, openInterval{&u.pending[0], aggregate.NewSummaryBuilder(u.st.Schema)}), u.pending[1:]
			continue
		}
		if depth == 0 || u.open[depth-1].To > t {
			return nil
		}
		closed := u.open[depth-1]
		summary, body := closed.builder.Encode()
		u.edit.Put(closed.SummaryInterval, summary, body)
		if u.open = slices.Delete(u.open, depth-1, depth); depth > 1 {
			u.open[depth-2].builder.Merge(closed.builder)
		}
		if u.edit.Bytes() >= flushThresholdBytes {
			if err := u.flush(); err != nil {
				return err
			}
		}
	}
}

func (u *summaryUpdater) flush() error {
	var b store.Batch
	u.edit.AppendTo(&b)
	return u.applyBatch(u.ctx, &b)
}

func (u *summaryUpdater) Add(events []*schema.Event) error {
	for len(events) > 0 {
		if err := u.advanceTo(events[0].Time); err != nil {
			return err
		}
		innermost := u.open[len(u.open)-1]
		end := innermost.To
		if len(u.pending) > 0 {
			end = min(end, u.pending[0].From)
		}
		n := countEventsBefore(events, end)
		if err := innermost.builder.Add(events[:n]); err != nil {
			return err
		}
		events = events[n:]
	}
	return u.ctx.Err()
}

func (u *summaryUpdater) AcceptsSummary(s *aggregate.Summary) bool {
	return aggregate.SummaryBuilder{}.AcceptsSummary(s)
}

func (u *summaryUpdater) AddSummary(s *aggregate.Summary) error {
	if err := u.advanceTo(s.First); err != nil {
		return err
	}
	return u.open[len(u.open)-1].builder.AddSummary(s)
}
