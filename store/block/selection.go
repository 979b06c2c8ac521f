package block

import (
	"cmp"
	"slices"

	"spoor/schema"
)

// These constants approximately limit the size of one MergedBatch.
const (
	maxBatchEvents = 1 << 16
	maxBatchBytes  = 8 << 20
	// A query's batch ends at the first gap after queryBatchEvents. Compaction needs long batches to measure event density.
	queryBatchEvents = 1 << 12
)

// AllFields, in Selection.Dimensions, selects every field, but not ids, stations or positions.
const AllFields = "*"

// Selection specifies which of an entity's events to read, and in what order.
type Selection struct {
	Window     schema.Window
	Descending bool
	// LimitHint, if not 0, is the event count after which the caller may stop.
	LimitHint int
	// Dimensions, if not nil, is a projection: events may omit everything else, including their ids.
	Dimensions []string
	// UseSummary, if set, is called in order with visit for each block that is inside Window, has a summary and overlaps no other. If it
	// returns true, the block is not decoded.
	UseSummary func(*Meta) bool

	forQuery bool
}

// orientRange negates s if Descending is set, so that callers can assume ascending order.
func (sel *Selection) orientRange(s TimeRange) TimeRange {
	if sel.Descending {
		return TimeRange{-s.Last, -s.First}
	}
	return s
}

func (sel *Selection) sortBlocks(blocks []Meta) {
	slices.SortFunc(blocks, func(a, b Meta) int {
		return cmp.Compare(sel.orientRange(a.TimeRange).First, sel.orientRange(b.TimeRange).First)
	})
}

func (sel *Selection) canUseSummary(pending []Meta) bool {
	meta := &pending[0]
	return len(meta.Summary) > 0 && sel.Window.Contains(meta.First) && sel.Window.Contains(meta.Last) &&
		(len(pending) == 1 || sel.orientRange(pending[1].TimeRange).First > sel.orientRange(meta.TimeRange).Last)
}

// countNextBatch returns how many pending blocks to decode next. It prefers to end a batch at a gap between blocks.
func (sel *Selection) countNextBatch(pending []Meta) int {
	covered, events, size := sel.orientRange(pending[0].TimeRange), 0, 0
	maxEvents, targetEvents := maxBatchEvents, maxBatchEvents
	if sel.LimitHint > 0 { // late events make all delta blocks overlap, so a page cannot rely on a gap
		maxEvents, targetEvents = min(8*sel.LimitHint, maxBatchEvents), sel.LimitHint
	} else if sel.forQuery {
		targetEvents = queryBatchEvents
	}
	for n := range pending {
		timeRange := sel.orientRange(pending[n].TimeRange)
		reachedLimit := events >= maxEvents || size >= maxBatchBytes
		reachedTarget := events >= targetEvents || sel.UseSummary != nil && len(pending[n].Summary) > 0
		// Only a batch without delta blocks is projected.
		reachedTarget = reachedTarget || sel.Dimensions != nil && n > 0 && pending[n].Column[0] != pending[n-1].Column[0]
		if n > 1 && reachedLimit || n > 0 && timeRange.First > covered.Last && (reachedLimit || reachedTarget) {
			if timeRange.First > covered.First { // otherwise the batch would have no complete millisecond
				return n
			}
		}
		covered, events, size = covered.Union(timeRange), events+pending[n].Count, size+pending[n].Size
	}
	return len(pending)
}

// isDisjoint reports whether the first n blocks are compacted and overlap no other, so that they need no merging.
func (sel *Selection) isDisjoint(pending []Meta, n int) bool {
	for i := range pending[:n] {
		if meta := &pending[i]; meta.Column[0] != compactedKind || meta.Size == repackedSize ||
			i+1 < len(pending) && sel.orientRange(pending[i+1].TimeRange).First <= sel.orientRange(meta.TimeRange).Last {
			return false
		}
	}
	return true
}
