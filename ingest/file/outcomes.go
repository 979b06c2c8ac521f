package file

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"spoor/ingest"
)

// outcomeAggregator sums chunk outcomes in submission order, regardless of completion order.
type outcomeAggregator struct {
	mu       sync.Mutex
	onReject func(ingest.Rejection)
	summary  Summary
	err      error
	// head and tail delimit the queue of uncounted chunks, oldest first.
	head, tail *pendingOutcome
	drained    chan struct{} // the completion signal, which wait creates
}

type pendingOutcome struct {
	outcome ingest.Outcome
	done    bool
	next    *pendingOutcome
}

// addPending returns the done callback for the next chunk.
func (oa *outcomeAggregator) addPending() func(ingest.Outcome, error) {
	r := new(pendingOutcome)
	oa.mu.Lock()
	defer oa.mu.Unlock()
	if oa.head == nil {
		oa.head = r
	} else {
		oa.tail.next = r
	}
	oa.tail = r
	return func(outcome ingest.Outcome, err error) {
		oa.mu.Lock()
		defer oa.mu.Unlock()
		if r.done = true; err == nil {
			r.outcome = outcome
		} else if oa.err == nil {
			oa.err = err
		}
		for ; oa.head != nil && oa.head.done; oa.head = oa.head.next {
			oa.addOutcome(&oa.head.outcome)
		}
		if oa.head == nil && oa.drained != nil {
			close(oa.drained)
		}
	}
}

func (oa *outcomeAggregator) addOutcome(o *ingest.Outcome) {
	oa.summary.Add(o.Summary())
	if oa.onReject == nil {
		return
	}
	slices.SortStableFunc(o.Rejected, func(a, b ingest.Rejection) int { return cmp.Compare(a.Line, b.Line) })
	for _, rejection := range o.Rejected {
		oa.onReject(rejection)
	}
}

func (oa *outcomeAggregator) getError() error {
	oa.mu.Lock()
	defer oa.mu.Unlock()
	return oa.err
}

// wait blocks until all outcomes arrive or ctx is done, since the sink retries indefinitely in an outage.
func (oa *outcomeAggregator) wait(ctx context.Context) (Summary, error) {
	oa.mu.Lock()
	defer oa.mu.Unlock()
	if oa.head != nil {
		drained := make(chan struct{})
		oa.drained = drained
		oa.mu.Unlock()
		select {
		case <-drained:
		case <-ctx.Done():
		}
		oa.mu.Lock()
	}
	if oa.onReject = nil; oa.head != nil && oa.err == nil {
		return oa.summary, ctx.Err()
	}
	return oa.summary, oa.err
}
