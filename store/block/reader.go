package block

import (
	"cmp"
	"context"
	"slices"

	"spoor/internal/wire"
	"spoor/schema"
	"spoor/store"
	"spoor/store/journal"
)

// MergedBatch is consecutive events of one entity, valid until visit returns. Events of the same millisecond are in the same batch.
type MergedBatch struct {
	// Events has the retained copy of each event, in ascending order of time and identity even if Descending is set.
	Events []*schema.Event
	// Conflicting has every copy at each time whose postings need correction: the copies differ, or come from several runs.
	Conflicting []*schema.Event
	// Uncompacted is the subset of Events that is in no compacted block.
	Uncompacted []*schema.Event
}

// EntityReader reads entities' manifests and merges their blocks into events. The zero value is ready to use and reuses
// its memory. It holds one decoded batch at a time. It is not safe for concurrent use: a parallel scan needs one per goroutine.
type EntityReader struct {
	BatchSize int // the number of manifests per round trip of ReadManifests; 0 means 128

	manifests Arena
	decoder
	columnar      columnarReader
	encoder       Encoder
	bodies        Arena
	pendingBlocks []Meta
	runs          []listedRun
	order         []runOrder
	copies        []EventCopy
	batch         MergedBatch
}

// ReadManifests visits each key's manifest, which is valid until visit returns. It may omit blocks outside selection(i), which
// ReadEventsWithRetry then loads. With SelectAll it is complete.
func (r *EntityReader) ReadManifests(ctx context.Context, s store.Store, keys []journal.Key, selection func(i int) Selection, visit func(i int, h *Manifest) error) (err error) {
	batchSize := cmp.Or(r.BatchSize, 128)
	for start := 0; start < len(keys) && err == nil; start += batchSize {
		rows, window := make([][]byte, min(batchSize, len(keys)-start)), selection(start).Window
		for n := range rows {
			w := selection(start + n).Window
			rows[n], window = keys[start+n][:], schema.Window{From: min(window.From, w.From), To: max(window.To, w.To)}
		}
		r.manifests.Reset()
		manifests := make([]Manifest, 1)
		if len(rows) == 1 && (window.From > 0 || selection(start).LimitHint > 0) {
			manifests[0], err = ReadRecent(ctx, s, rows[0], selection(start), &r.manifests)
		} else {
			manifests, err = ReadManifests(ctx, s, store.Events, rows, window, &r.manifests)
		}
		for n := 0; n < len(manifests) && err == nil; n++ {
			err = visit(start+n, &manifests[n])
		}
	}
	return err
}

// SelectAll is the selection of every event, for ReadManifests.
func SelectAll(int) Selection { return Selection{Window: schema.UnboundedWindow()} }

// ReadEvents visits the events of h's blocks in batches. If it returns ErrMoved, the batches already visited remain correct.
func (r *EntityReader) ReadEvents(ctx context.Context, s store.Store, h *Manifest, sel Selection, visit func(*MergedBatch) error) error {
	sel.Window.From = max(sel.Window.From, h.ErasedBefore, h.CompleteSince)
	r.pendingBlocks = r.pendingBlocks[:0]
	for i := range h.Blocks {
		if meta := &h.Blocks[i]; sel.Window.Overlaps(meta.First, meta.Last) {
			r.pendingBlocks = append(r.pendingBlocks, *meta)
		}
	}
	sel.sortBlocks(r.pendingBlocks)
	for pending := r.pendingBlocks; len(pending) > 0; {
		if sel.UseSummary != nil && sel.canUseSummary(pending) && sel.UseSummary(&pending[0]) {
			pending = pending[1:]
			continue
		}
		n := sel.countNextBatch(pending)
		disjoint := sel.isDisjoint(pending, n)
		if err := r.decodeBlocks(ctx, s, h, pending[:n], &sel, disjoint); err != nil {
			return err
		}
		if pending = pending[n:]; !disjoint {
			pending = r.repackAhead(pending, &sel)
			r.batch.Deduplicate(r.copies)
		}
		if len(r.batch.Events) > 0 {
			if err := visit(&r.batch); err != nil {
				return err
			}
		}
		sel.LimitHint = min(2*sel.LimitHint, maxBatchEvents)
	}
	return nil
}

// decodeBlocks decodes blocks into r.copies or, if they are disjoint, directly into r.batch.
func (r *EntityReader) decodeBlocks(ctx context.Context, s store.Store, h *Manifest, blocks []Meta, sel *Selection, disjoint bool) error {
	var dimensions []string
	if disjoint && r.columnar.prepareSelection(sel) {
		return r.projectBlocks(ctx, s, h, blocks, sel)
	} else if disjoint {
		dimensions = sel.Dimensions
	}
	r.bodies.Reset()
	if err := h.FetchBodies(ctx, s, blocks, &r.bodies); err != nil {
		return err
	}
	if err := r.listRuns(blocks, sel.Window); err != nil {
		return err
	}
	r.reset()
	r.batch.reset()
	r.copies = r.copies[:0]
	runIndex := int32(0)
	for _, order := range r.order {
		listed := &r.runs[order.index]
		events, err := r.decodeRun(listed.run, sel.Window.To, dimensions)
		if err != nil {
			return err
		}
		if len(h.ErasedTimes) > 0 { // a writer with stale erasure state may have stored a replay
			events = slices.DeleteFunc(events, func(e schema.Event) bool { return h.hasErasedTime(e.Time) })
		}
		runIndex++
		for i := range events {
			if listed.meta.Size == repackedSize { // a repacked block's events came from many runs
				runIndex++
			}
			if e := &events[i]; e.Time >= sel.Window.From && disjoint {
				r.batch.Events = append(r.batch.Events, e)
			} else if e.Time >= sel.Window.From {
				r.copies = append(r.copies, EventCopy{Event: e, RunIndex: runIndex, Compacted: listed.meta.Column[0] == compactedKind})
			}
		}
	}
	return nil
}

type listedRun struct {
	run
	meta *Meta
}

type runOrder struct {
	first schema.Time
	index int
}

// listRuns lists the runs that overlap w, sorted by start time, so that their events are mostly in order.
func (r *EntityReader) listRuns(blocks []Meta, w schema.Window) error {
	r.runs, r.order = r.runs[:0], r.order[:0]
	for i := range blocks {
		for body := wire.NewReader(blocks[i].Body); body.Len() > 0; {
			run := readRun(&body)
			if body.IsCorrupt() {
				return errCorruptRun
			}
			if w.Overlaps(run.First, run.Last) {
				r.order, r.runs = append(r.order, runOrder{run.First, len(r.runs)}), append(r.runs, listedRun{run, &blocks[i]})
			}
		}
	}
	slices.SortFunc(r.order, func(a, b runOrder) int { return cmp.Compare(a.first, b.first) })
	return nil
}

// repackedSize is the Size of a block that repackAhead created.
const repackedSize = -1

// repackAhead re-encodes, as pending blocks, the copies that a pending block may precede or duplicate.
func (r *EntityReader) repackAhead(pending []Meta, sel *Selection) []Meta {
	if len(pending) == 0 {
		return nil
	}
	limit := sel.orientRange(pending[0].TimeRange).First
	var ahead [2][]*schema.Event
	r.copies = slices.DeleteFunc(r.copies, func(c EventCopy) bool {
		isAhead := sel.orientRange(TimeRange{c.Time, c.Time}).First >= limit
		if isAhead {
			ahead[flagIf(c.Compacted, 1)] = append(ahead[flagIf(c.Compacted, 1)], c.Event)
		}
		return isAhead
	})
	if len(ahead[0])+len(ahead[1]) == 0 {
		return pending
	}
	for compacted, events := range ahead {
		slices.SortFunc(events, func(a, b *schema.Event) int { return cmp.Compare(a.Time, b.Time) })
		for len(events) > 0 {
			body, n := r.encoder.AppendRun(nil, events[:min(len(events), maxBatchEvents/64)], RowLayout)
			pending = append(pending, Meta{TimeRange: TimeRange{events[0].Time, events[n-1].Time}, Column: []byte{deltaKind + byte(compacted)},
				Count: n, Size: repackedSize, Body: body})
			events = events[n:]
		}
	}
	sel.sortBlocks(pending)
	return pending
}

// ReadEventsWithRetry is ReadEvents that rereads the manifest and resumes after ErrMoved, or on reaching blocks that ReadRecent omitted.
func (r *EntityReader) ReadEventsWithRetry(ctx context.Context, s store.Store, h *Manifest, sel Selection, visit func(*MergedBatch) error) error {
	advanceWindow := func(timeRange TimeRange) {
		if sel.Descending {
			sel.Window.To = timeRange.First
		} else {
			sel.Window.From = timeRange.Last + 1
		}
	}
	if useSummary := sel.UseSummary; useSummary != nil {
		sel.UseSummary = func(meta *Meta) bool {
			used := useSummary(meta)
			if used {
				advanceWindow(meta.TimeRange)
			}
			return used
		}
	}
	isRetry := false
	sel.forQuery = true
	return RetryIfMoved(func() error {
		if isRetry {
			manifests, err := ReadManifests(ctx, s, h.Table, [][]byte{h.Row}, sel.Window, new(Arena))
			if err != nil {
				return err
			}
			h = &manifests[0]
		}
		isRetry = true
		err := r.ReadEvents(ctx, s, h, sel, func(batch *MergedBatch) error {
			advanceWindow(TimeRange{batch.Events[0].Time, batch.Events[len(batch.Events)-1].Time})
			return visit(batch)
		})
		if err == nil && h.CompleteSince > sel.Window.From {
			return ErrMoved
		}
		return err
	})
}
