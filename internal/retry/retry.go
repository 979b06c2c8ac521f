// Package retry is the retry loop. Each caller chooses its delays and the errors to retry.
package retry

import (
	"context"
	"iter"
	"time"
)

// Delay returns how long to sleep after an attempt. Attempts are numbered from 0.
type Delay func(attempt int) time.Duration

// NewConstantBackoff returns a Delay that is always d.
func NewConstantBackoff(d time.Duration) Delay { return func(int) time.Duration { return d } }

// NewExponentialBackoff returns a Delay that doubles from initial up to limit. The cap on the shift prevents overflow.
func NewExponentialBackoff(initial, limit time.Duration) Delay {
	return func(attempt int) time.Duration { return min(initial<<min(attempt, 20), limit) }
}

// Attempts yields attempt numbers, sleeping between them, until ctx is done. It always yields the first.
func Attempts(ctx context.Context, delay Delay) iter.Seq[int] {
	return func(yield func(int) bool) {
		for attempt := 0; yield(attempt) && Sleep(ctx, delay(attempt)) == nil; attempt++ {
		}
	}
}

// Sleep blocks for d or until ctx is done, and returns ctx.Err().
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}
