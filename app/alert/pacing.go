package alert

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"spoor/schema"
	"spoor/store"
)

const (
	// maxRetryAfter bounds the pause that one response can impose.
	maxRetryAfter = time.Hour
	// A DingTalk robot that exceeds its rate limit returns dingTalkThrottledCode, and is blocked for dingTalkBlockDuration.
	dingTalkThrottledCode, dingTalkBlockDuration = 130101, 10 * time.Minute
)

// errNotAttempted is the result for the rest of a batch after a throttledError.
var errNotAttempted = errors.New("not sent: the receiver is throttling requests")

// throttledError is a response that pauses the whole destination.
type throttledError struct {
	error
	retryAfter time.Duration // 0 if the receiver gave none
}

// parseRetryAfter returns the delay of a Retry-After header, in seconds or as a date, or 0 if there is none.
func parseRetryAfter(value string) time.Duration {
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
		return min(time.Duration(seconds)*time.Second, maxRetryAfter)
	}
	if date, err := http.ParseTime(value); err == nil {
		return min(max(time.Until(date), 0), maxRetryAfter)
	}
	return 0
}

// parseRate converts COUNT/UNIT to the interval between two alerts, which is 0 for an empty rate.
func parseRate(rate string) (time.Duration, error) {
	if rate == "" {
		return 0, nil
	}
	countText, unit, _ := strings.Cut(rate, "/")
	period := map[string]time.Duration{"s": time.Second, "m": time.Minute, "h": time.Hour}[unit]
	count, err := strconv.ParseUint(countText, 10, 31)
	if err != nil || count == 0 || period == 0 {
		return 0, fmt.Errorf("invalid --notify-rate %.20q: expected a positive count followed by /s, /m or /h", rate)
	}
	return period / time.Duration(count), nil
}

// getBatchSize returns how many alerts the rate limit allows in one second, and at least 1.
func (d *destination) getBatchSize() int {
	return min(max(int(time.Second/max(d.sendInterval, 1)), 1), deliveryBatchSize)
}

// pause is the time before which nothing is sent to a destination. It is stored, so that it applies to every process and after a restart.
type pause struct {
	Until     schema.Time `json:"until"`
	Throttled bool        `json:"throttled,omitempty"` // requested by the receiver
}

func getPausesRow() []byte { return store.NewRowKey("alert-pauses") }

// readPause returns d's current pause, or the zero value.
func (s *Service) readPause(ctx context.Context, d *destination) (p pause, err error) {
	stored, err := store.Get(ctx, s.Journal.Store, store.Control, getPausesRow(), []byte(d.name))
	if err == nil {
		err = decodeJSON(stored, &p)
	}
	if p.Until <= s.Journal.Now() {
		p = pause{}
	}
	return p, err
}

// savePause stores the pause that the rate limit and the responses require after a batch.
func (s *Service) savePause(ctx context.Context, d *destination, alerts []*Alert, failures []error) error {
	var p pause
	delay := d.sendInterval * time.Duration(len(alerts))
	for i, err := range failures {
		if throttled, ok := errors.AsType[throttledError](err); ok {
			p.Throttled, delay = true, max(delay, throttled.retryAfter, computeRetryDelay(alerts[i].Attempts))
		}
	}
	if delay == 0 {
		return nil
	}
	p.Until = s.Journal.Now() + schema.Time(delay.Milliseconds())
	var b store.Batch
	b.Put(store.Control, getPausesRow(), []byte(d.name), encodeJSON(p))
	return s.applyBatch(ctx, &b)
}
