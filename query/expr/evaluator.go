package expr

import (
	"cmp"
	"context"
	"slices"
	"time"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap/dictionary"
	"spoor/bitmap/posting"
	"spoor/query"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
)

// Budget limits one evaluation.
type Budget struct {
	Timeout   time.Duration
	MaxBlocks int
	// MaxEvents counts postings, and the events in blocks that no summary replaces.
	MaxEvents int
}

// DefaultBudget allows decoding about two months of events at one per second.
func DefaultBudget() Budget {
	return Budget{Timeout: 2 * time.Second, MaxBlocks: 50_000, MaxEvents: 5_000_000}
}

// Evaluator evaluates rules for one entity as of one time, sharing reads and call results. It is not safe for concurrent use.
type Evaluator struct {
	ctx          context.Context
	entity       *query.EntityReader
	now          schema.Time
	budget       Budget
	callStates   map[string]*callState
	pendingCalls []*callState
}

// callState is the result of a callSpec, or its partial aggregate.
type callState struct {
	*callSpec
	window schema.Window
	// remainingWindow is the earlier part of the call's window, which is read only if the later part gives null.
	remainingWindow schema.Window
	lookbackEvents  int
	filter          eventFilter
	aggregator      aggregator
	decodedCount    int // the number of events in window that the current scan has visited
	isPending       bool
	value           ref.Val
	err             error
}

// NewEvaluator returns an evaluator of the entity h as of now.
func NewEvaluator(ctx context.Context, h *query.EntityReader, now schema.Time, b Budget) *Evaluator {
	return &Evaluator{ctx: ctx, entity: h, now: now, budget: b, callStates: map[string]*callState{}}
}

// planCall returns the state of q, and schedules a new one for the next scan.
func (ev *Evaluator) planCall(q *callSpec) *callState {
	a := ev.callStates[q.key]
	if a != nil {
		return a
	}
	a = &callState{callSpec: q, window: q.resolveWindow(ev.now)}
	ev.callStates[q.key] = a
	if q.newAggregator == nil {
		return a
	}
	if a.filter, a.aggregator = q.newEventFilter(), q.newAggregator(q); q.needsOnlyNewest {
		a.remainingWindow = a.window
		ev.extendLookback(a)
	}
	ev.enqueueCall(a)
	return a
}

// enqueueCall rejects a call that exceeds the budget before it can slow the other calls of a shared scan.
func (ev *Evaluator) enqueueCall(a *callState) {
	if a.err = ev.checkCallSize(a); a.err == nil && a.window.From < a.window.To {
		a.isPending, a.decodedCount, ev.pendingCalls = true, 0, append(ev.pendingCalls, a)
	}
}

// extendLookback moves a.window to the newest blocks of a.remainingWindow, growing exponentially, so that the cost of reading the latest
// value is independent of the entity's age.
func (ev *Evaluator) extendLookback(a *callState) {
	const initialEvents, growthFactor = 1024, 16
	a.window, a.lookbackEvents = a.remainingWindow, max(initialEvents, a.lookbackEvents*growthFactor)
	a.window.From = ev.entity.Manifest.FindRecentStart(a.window, a.lookbackEvents)
	a.remainingWindow.To = a.window.From
}

func (b Budget) checkSize(size block.Size) error {
	if size.Blocks > b.MaxBlocks || size.Events > b.MaxEvents {
		return query.NewError(query.ErrLimitExceeded, "the rule would read more than %d blocks or %d events: narrow its windows", b.MaxBlocks, b.MaxEvents)
	}
	return nil
}

// scanPendingCalls aggregates every pending call. Overlapping windows share a scan, so no event is decoded twice.
func (ev *evaluation) scanPendingCalls() {
	pending := ev.pendingCalls
	ev.pendingCalls = nil
	slices.SortFunc(pending, func(a, b *callState) int { return cmp.Compare(a.window.From, b.window.From) })
	for len(pending) > 0 {
		w, n := pending[0].window, 1
		for ; n < len(pending) && pending[n].window.From <= w.To; n++ {
			w.To = max(w.To, pending[n].window.To)
		}
		ev.scanWindow(w, pending[:n])
		pending = pending[n:]
	}
}

func (ev *evaluation) scanWindow(w schema.Window, callStates []*callState) {
	sel, filters := newSelection(w, callStates)
	scan := &sharedScan{evaluation: ev, states: callStates}
	err := store.IgnoreStopIteration(ev.entity.Aggregate(ev.ctx, sel, filters, scan, shouldUseBlockSummaries(callStates)))
	for _, a := range callStates {
		if a.isPending, a.err = false, cmp.Or(a.err, err); err != nil {
			delete(ev.callStates, a.key) // the error is specific to this evaluation's budget, so another may retry
		}
	}
}

func sliceByWindow(events []*schema.Event, w schema.Window) []*schema.Event {
	byTime := func(e *schema.Event, t schema.Time) int { return cmp.Compare(e.Time, t) }
	from, _ := slices.BinarySearchFunc(events, w.From, byTime)
	n, _ := slices.BinarySearchFunc(events[from:], w.To, byTime)
	return events[from : from+n]
}

func (ev *evaluation) computeCallValue(q *callSpec) (value ref.Val, err error) {
	a := ev.planCall(q)
	if a.isPending {
		ev.scanPendingCalls()
	}
	for a.err == nil && a.remainingWindow.From < a.remainingWindow.To && a.aggregator.result() == types.NullValue {
		ev.extendLookback(a)
		ev.enqueueCall(a)
		ev.scanPendingCalls()
	}
	if a.value != nil || a.err != nil {
		return a.value, a.err
	}
	switch a.signature {
	case signatureLabel:
		var has bool
		if has, err = ev.entity.HasLabel(ev.ctx, a.dimension.Name); err == nil {
			value = types.Bool(has)
		}
	case signatureLinkedValue:
		value, err = ev.countVisitors(a, a.match[0].Values, dictionary.InvalidOrdinal)
	case signatureLinkedDimension:
		var self dictionary.Ordinal
		if self, err = ev.entity.ReadOrdinal(ev.ctx); err == nil {
			value, err = ev.countVisitors(a, a.aggregator.(*valueCountAggregator).listKeys(), self)
		}
	default:
		value = a.aggregator.result()
	}
	a.value = value
	return value, err
}

// countVisitors counts the entities other than excluded that have a posting for any of values.
func (ev *evaluation) countVisitors(a *callState, values []schema.Value, excluded dictionary.Ordinal) (ref.Val, error) {
	ev.blockCount += len(values)
	if err := ev.chargeBudget(0); err != nil {
		return nil, err
	}
	var visitors roaring.Bitmap
	err := ev.entity.ScanPostings(ev.ctx, a.dimension.Name, values, a.window, func(postings []posting.Posting) error {
		for _, v := range postings {
			if v.Ordinal != excluded && a.isInTimeOfDay(v.Time) {
				visitors.Add(v.Ordinal)
			}
		}
		return ev.chargeBudget(len(postings))
	})
	if err != nil {
		return nil, err
	}
	return types.Int(visitors.GetCardinality()), nil
}

// GetLookback returns the length of the longest sliding window, which is how long an event affects the result. Windows with a fixed start,
// and calls whose arguments depend on events, are ignored.
func (b BoundProgram) GetLookback(ctx context.Context, now schema.Time) (lookback schema.Time) {
	listWindowStarts := func(at schema.Time) (starts []schema.Time) {
		s := NewEvaluator(ctx, new(query.EntityReader), at, DefaultBudget())
		s.PlanCalls(b)
		for _, a := range s.callStates {
			if months := a.from.months; months < 0 { // the extra day covers a change of the UTC offset
				lookback = max(lookback, schema.Time(1-31*months)*day)
			}
			starts = append(starts, a.callSpec.resolveWindow(at).From)
		}
		return starts
	}
	later := listWindowStarts(now + 1)
	for _, start := range listWindowStarts(now) {
		if slices.Contains(later, start+1) {
			lookback = max(lookback, now-start)
		}
	}
	return lookback
}
