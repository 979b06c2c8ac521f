package store

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"time"

	"spoor/internal/retry"
)

// RetryWithBackoff calls operation until it returns anything but ErrUnavailable, or ctx is done.
func RetryWithBackoff(ctx context.Context, log *slog.Logger, operation func() error) (err error) {
	backoff := retry.NewExponentialBackoff(25*time.Millisecond, 1500*time.Millisecond)
	for range retry.Attempts(ctx, func(attempt int) time.Duration { return backoff(attempt) + rand.N(backoff(attempt)) }) {
		if err = operation(); !errors.Is(err, ErrUnavailable) || ctx.Err() != nil {
			return err
		}
		log.Warn("waiting for the store", "error", err)
	}
	return fmt.Errorf("retry cancelled: %w", err)
}
