package block

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sort"

	"spoor/schema"
	"spoor/store"
)

// BodyLoader returns the body of a summary, or nil if it has none.
type BodyLoader func() ([]byte, error)

// SummaryVisitor receives summaries in place of events.
type SummaryVisitor struct {
	// Use reports whether it has used summary. If not, it is offered the summaries inside that one, and finally the events are visited.
	// loadBody is nil for a summary without a body.
	Use func(summary *Summary, loadBody BodyLoader) (bool, error)
	// UsesBlockSummaries also offers the summaries of single blocks, which have no body.
	UsesBlockSummaries bool
}

// summaryReader is the state of one call of ReadSummarized.
type summaryReader struct {
	*EntityReader
	SummaryVisitor
	ctx      context.Context
	store    store.Store
	manifest *Manifest
	// selection.Window is the part that has not been visited.
	selection Selection
	options   ColumnOptions
	visit     func(*MergedBatch) error
	blocks    blockIndex
	gapBlocks []Meta
}

// ReadSummarized is ReadColumns in ascending order, which replaces events by the summaries that visitor uses.
func (r *EntityReader) ReadSummarized(ctx context.Context, s store.Store, h *Manifest, sel Selection, options ColumnOptions,
	visitor SummaryVisitor, visit func(*MergedBatch) error) error {
	if !h.HasSummaries(visitor.UsesBlockSummaries) {
		return r.ReadColumns(ctx, s, h, sel, options, visit)
	}
	sel.Window.From = max(sel.Window.From, h.ErasedBefore)
	sr := summaryReader{EntityReader: r, SummaryVisitor: visitor, ctx: ctx, store: s, manifest: h, selection: sel, options: options, visit: visit, blocks: newBlockIndex(h.Blocks)}
	if err := sr.visitSummaries(h.Summaries); err != nil {
		return err
	}
	return sr.readGap(sel.Window.To)
}

// HasSummaries reports whether the manifest has an interval summary or, if includesBlocks is set, a block with a summary.
func (m *Manifest) HasSummaries(includesBlocks bool) bool {
	for i := 0; includesBlocks && i < len(m.Blocks); i++ {
		if len(m.Blocks[i].Summary) > 0 {
			return true
		}
	}
	return len(m.Summaries) > 0
}

// splitSubtrees splits summaries, which are in column order, into each outermost summary with those inside it. The result is in time order.
func splitSubtrees(summaries []SummaryMeta) (subtrees [][]SummaryMeta) {
	for len(summaries) > 0 {
		inner := summaries[1:]
		n := 1 + sort.Search(len(inner), func(i int) bool { return inner[i].interval.To <= summaries[0].interval.From })
		subtrees, summaries = append(subtrees, summaries[:n]), summaries[n:]
	}
	slices.Reverse(subtrees)
	return subtrees
}

func (sr *summaryReader) visitSummaries(summaries []SummaryMeta) error {
	subtrees := splitSubtrees(summaries)
	var bodies [][]byte // the prefetched bodies, from that of the current subtree
	for i, subtree := range subtrees {
		meta, isUsed := &subtree[0], false
		if sr.isInWindow(meta) && !sr.manifest.hasErasedTimeIn(meta.TimeRange) && sr.blocks.isCurrent(meta) {
			var loadBody BodyLoader
			if meta.flags&hasBody != 0 {
				loadBody = func() (body []byte, err error) {
					if len(bodies) == 0 {
						if bodies, err = sr.fetchSummaryBodies(subtrees[i:]); err != nil {
							return nil, err
						}
					}
					return decompressSummary(bodies[0])
				}
			}
			err := sr.readGap(meta.interval.From)
			if err == nil {
				isUsed, err = sr.Use(&meta.Summary, loadBody)
			}
			if err != nil {
				return err
			}
		}
		if bodies = bodies[min(1, len(bodies)):]; isUsed {
			sr.selection.Window.From = meta.interval.To
		} else if sr.selection.Window.Overlaps(meta.interval.From, meta.interval.To-1) {
			if err := sr.visitSummaries(subtree[1:]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (sr *summaryReader) isInWindow(meta *SummaryMeta) bool {
	return meta.Count > 0 && sr.selection.Window.Contains(meta.First) && sr.selection.Window.Contains(meta.Last)
}

func (m *Manifest) hasErasedTimeIn(r TimeRange) bool {
	index, _ := slices.BinarySearch(m.ErasedTimes, r.First)
	return index < len(m.ErasedTimes) && m.ErasedTimes[index] <= r.Last
}

// fetchSummaryBodies reads the root bodies of the first subtrees in one round trip. A body that maintenance has deleted is nil.
func (sr *summaryReader) fetchSummaryBodies(subtrees [][]SummaryMeta) ([][]byte, error) {
	const maxPrefetchCount = 16
	var ranges []store.Range
	for _, subtree := range subtrees[:min(len(subtrees), maxPrefetchCount)] {
		if !sr.isInWindow(&subtree[0]) {
			break
		}
		ranges = append(ranges, store.NewColumnRange(getSummaryBodyRow(sr.manifest.Row, subtree[0].column), []byte{bodyKind}))
	}
	bodies := make([][]byte, len(ranges))
	return bodies, sr.store.Read(sr.ctx, store.Events, ranges, func(i int, _, value []byte) error {
		bodies[i] = bytes.Clone(value)
		return nil
	})
}

func decompressSummary(compressed []byte) ([]byte, error) {
	if compressed == nil {
		return nil, nil
	}
	body, err := getDecompressor().DecodeAll(compressed, nil)
	if err != nil {
		return nil, fmt.Errorf("%w: invalid summary body: %w", store.ErrCorrupt, err)
	}
	return body, nil
}

// readGap visits the blocks' summaries and events from the start of the unvisited window to end.
func (sr *summaryReader) readGap(end schema.Time) error {
	sel, gap := sr.selection, *sr.manifest
	if sel.Window.To = end; sel.Window.From >= end {
		return nil
	}
	sr.selection.Window.From, sr.gapBlocks = end, sr.gapBlocks[:0]
	sr.blocks.forEachOverlap(sel.Window, func(meta *Meta) { sr.gapBlocks = append(sr.gapBlocks, *meta) })
	gap.Blocks = sr.gapBlocks
	var useErr error
	if sr.UsesBlockSummaries {
		var summary Summary
		sel.UseSummary = func(meta *Meta) (isUsed bool) {
			if useErr == nil && !gap.hasErasedTimeIn(meta.TimeRange) {
				summary = Summary{TimeRange: meta.TimeRange, Count: meta.Count, FieldStats: meta.Summary}
				isUsed, useErr = sr.Use(&summary, nil)
			}
			return isUsed && useErr == nil
		}
	}
	err := sr.ReadColumns(sr.ctx, sr.store, &gap, sel, sr.options, func(batch *MergedBatch) error {
		if useErr != nil {
			return useErr
		}
		return sr.visit(batch)
	})
	if useErr != nil {
		return useErr
	}
	return err
}

// MeasureUnsummarized is Measure without the compacted blocks in summarized intervals or, if usesBlockSummaries is set, any that have a
// summary of their own. It is a lower bound of what ReadSummarized decodes.
func (m *Manifest) MeasureUnsummarized(w schema.Window, usesBlockSummaries bool) (size Size) {
	roots := splitSubtrees(m.Summaries)
	for i := range m.Blocks {
		meta := &m.Blocks[i]
		if !w.Overlaps(meta.First, meta.Last) || usesBlockSummaries && len(meta.Summary) > 0 {
			continue
		}
		n := sort.Search(len(roots), func(n int) bool { return roots[n][0].interval.To > meta.First })
		if n == len(roots) || roots[n][0].interval.From > meta.Last || meta.Column[0] == deltaKind {
			size = Size{size.Blocks + 1, size.Events + meta.Count, size.Bytes + meta.Size}
		}
	}
	return size
}
