package cli

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"spoor/app/engine"
	"spoor/ingest"
	"spoor/schema"
)

// releasingSink passes chunks to a store that it closes while the input is idle and another
// process is waiting for it, since the input may depend on that process. The next chunk reopens it.
type releasingSink struct {
	submissions   chan *submission
	inFlightCount atomic.Int64
}

type submission struct {
	chunk  ingest.Chunk
	done   func(ingest.Outcome, error)
	result chan error
}

func (r *releasingSink) Submit(ctx context.Context, chunk ingest.Chunk, done func(ingest.Outcome, error)) error {
	next := &submission{chunk, done, make(chan error, 1)}
	select {
	case r.submissions <- next:
		return <-next.result
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// withReleasingSink runs feed, with a copy of the session, once the store is open for writing.
// It returns an error only for the store, and not before feed has returned.
func (s *session) withReleasingSink(feed func(*session, *schema.Schema, ingest.Sink)) error {
	sink := &releasingSink{submissions: make(chan *submission)}
	feedSession := *s
	ctx, cancel := context.WithCancelCause(s.ctx)
	defer cancel(nil)
	feedSession.ctx = ctx
	var startOnce sync.Once
	var feeding sync.WaitGroup
	defer feeding.Wait()
	var next *submission
	for open := true; open; next, open = <-sink.submissions {
		err := s.withEngine(engine.Write, func(e *engine.Engine) error {
			startOnce.Do(func() {
				feeding.Go(func() {
					defer close(sink.submissions)
					feed(&feedSession, e.Schema(), sink)
				})
			})
			sink.forwardUntilIdle(s.ctx, e.Pipeline, next, s.config.Locks)
			next = nil
			return nil
		})
		if err != nil {
			if cancel(err); next != nil {
				next.result <- err
			}
			return err
		}
	}
	return nil
}

// forwardUntilIdle submits next, if it is not nil, and then each later chunk, until the input ends or the store should be released.
func (r *releasingSink) forwardUntilIdle(ctx context.Context, target ingest.Sink, next *submission, locks *engine.LockMonitor) {
	for open := true; open; {
		if current := next; current != nil {
			r.inFlightCount.Add(1)
			current.result <- target.Submit(ctx, current.chunk, func(outcome ingest.Outcome, err error) {
				current.done(outcome, err)
				r.inFlightCount.Add(-1)
			})
		}
		select {
		case next, open = <-r.submissions:
		case <-ctx.Done():
			return
		case <-time.After(stallTimeout):
			next, open = nil, r.inFlightCount.Load() > 0 || !locks.HasWaiter()
		}
	}
}
