package stream

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"spoor/internal/retry"
)

// ErrUnavailable marks a transient failure, which should be retried.
var ErrUnavailable = errors.New("remote service unavailable")

// Retry calls operation until it returns anything but ErrUnavailable, or ctx is done.
func Retry(ctx context.Context, log *slog.Logger, description string, operation func() error) error {
	const warningInterval = 30 * time.Second
	var lastWarning time.Time
	for range retry.Attempts(ctx, retry.NewExponentialBackoff(50*time.Millisecond, 2*time.Second)) {
		err := operation()
		if !errors.Is(err, ErrUnavailable) {
			return err
		}
		if ctx.Err() == nil && time.Since(lastWarning) > warningInterval {
			log.Warn("operation failed; retrying", "doing", description, "error", err)
			lastWarning = time.Now()
		}
	}
	return ctx.Err()
}
