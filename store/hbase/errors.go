package hbase

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"time"

	"spoor/internal/retry"
	"spoor/store"
)

var errClosed = errors.New("the HBase store is closed")

func newUnavailableError(format string, args ...any) error {
	return fmt.Errorf("%w: %w", store.ErrUnavailable, fmt.Errorf(format, args...))
}

// toContextError returns the error for a done ctx. An exceeded deadline matches store.ErrUnavailable; a cancellation does not.
func toContextError(ctx context.Context, peer string) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return newUnavailableError("no response from %s: %w", peer, ctx.Err())
	}
	return ctx.Err()
}

// exception is a server's Java exception.
type exception struct {
	server, class string
	// message is excluded from Error, since it can quote row keys, which contain entity ids.
	message string
}

var javaExceptionPattern = regexp.MustCompile(`(?:\w+\.)+(?:\w+\$)?(\w*Exception):?\s*(?:[\w.$]+Exception: )?(.*)`)

// parseServerError interprets the text of an error from a server or its connection.
func parseServerError(server, text string) error {
	if m := javaExceptionPattern.FindStringSubmatch(text); m != nil {
		return &exception{server, m[1], m[2]}
	}
	return newUnavailableError("lost the connection to HBase at %s", server)
}

func (e *exception) Error() string { return fmt.Sprintf("HBase at %s returned %s", e.server, e.class) }

// Unwrap treats an exception as transient unless its class is known to be permanent.
func (e *exception) Unwrap() error {
	switch e.class {
	case "TableNotFoundException", "NamespaceNotFoundException", "NoSuchColumnFamilyException":
		return store.ErrNoStore
	case "AccessDeniedException", "DoNotRetryIOException", "ConstraintException", "RequestTooBigException",
		"TableExistsException", "NamespaceExistException", "TableNotEnabledException",
		"FailedSanityCheckException", "QuotaExceededException", "SpaceLimitingException":
		return nil
	}
	return store.ErrUnavailable
}

// isOverload reports whether a server rejected a call because of its load. HBase's own client keeps its region cache for the same classes.
func isOverload(err error) bool {
	e, ok := errors.AsType[*exception](err)
	return ok && slices.Contains([]string{"RegionTooBusyException", "CallQueueTooBigException", "CallDroppedException", "RpcThrottlingException"}, e.class)
}

func isException(err error, class string) bool {
	e, ok := errors.AsType[*exception](err)
	return ok && e.class == class
}

// addServerMessage appends the exception's message to err. Use it only for requests without row keys.
func addServerMessage(err error) error {
	if e, ok := errors.AsType[*exception](err); ok {
		return fmt.Errorf("%w: %s", err, strings.TrimSpace(e.message))
	}
	return err
}

// retryTimeout is how long failures are retried: enough for a region to split or move. The caller retries longer outages.
const retryTimeout = 10 * time.Second

type backoff struct {
	startTime time.Time
	delay     time.Duration
}

// wait sleeps and returns nil if err should be retried, and otherwise returns the error to report.
func (b *backoff) wait(ctx context.Context, err error) error {
	if b.startTime.IsZero() {
		b.startTime = time.Now()
	}
	if !errors.Is(err, store.ErrUnavailable) || time.Since(b.startTime) > retryTimeout {
		return err
	}
	if retry.Sleep(ctx, b.delay/2+rand.N(b.delay+1)) != nil { // jitter desynchronizes the callers that one failure affected
		if errors.Is(ctx.Err(), context.Canceled) {
			return ctx.Err()
		}
		if !errors.Is(err, ctx.Err()) {
			err = fmt.Errorf("%w: %w", err, ctx.Err())
		}
		return err
	}
	b.delay = min(2*b.delay+5*time.Millisecond, 500*time.Millisecond)
	return nil
}

func retryWithBackoff(ctx context.Context, attempt func() error) error {
	var b backoff
	for {
		err := attempt()
		if err == nil {
			return nil
		}
		if err := b.wait(ctx, err); err != nil {
			return err
		}
	}
}
