package ingest

import (
	"context"
	"fmt"
	"sync"

	"spoor/schema"
)

// UsageCounter is a Sink that forwards chunks, and counts the positions and stations in them that could and could not be used.
type UsageCounter struct {
	sink Sink

	mu                  sync.Mutex
	positions, stations usage
}

type usage struct {
	usedCount, ignoredCount int
	example                 string
}

func (u *usage) add(usedCount int, ignored *schema.Ignored) {
	if u.ignoredCount == 0 && ignored.Count > 0 {
		u.example = ignored.DescribeExample()
	}
	u.usedCount, u.ignoredCount = u.usedCount+usedCount, u.ignoredCount+ignored.Count
}

// NewUsageCounter returns a counter of the input that is submitted through it to sink.
func NewUsageCounter(sink Sink) *UsageCounter { return &UsageCounter{sink: sink} }

// Submit implements Sink.
func (u *UsageCounter) Submit(ctx context.Context, c Chunk, done func(Outcome, error)) error {
	c.Usage = u
	return u.sink.Submit(ctx, c, done)
}

// addDecoded counts the events that decoder has produced since its Reset. u may be nil.
func (u *UsageCounter) addDecoded(decoder *schema.Decoder, events []schema.Event) {
	if u == nil {
		return
	}
	positionCount, stationCount := 0, 0
	for i := range events {
		if stationCount += len(events[i].WiFi) + len(events[i].Cells); events[i].Position.Source == schema.FromGPS {
			positionCount++
		}
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.positions.add(positionCount, &decoder.IgnoredPositions)
	u.stations.add(stationCount, &decoder.IgnoredStations)
}

// ListWarnings returns a message for positions, and one for stations, if at least half of them were not used.
func (u *UsageCounter) ListWarnings() (warnings []string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for i, counts := range [...]usage{u.positions, u.stations} {
		if counts.ignoredCount > 0 && counts.ignoredCount >= counts.usedCount {
			warnings = append(warnings, fmt.Sprintf("%d of %d %s were not used, and are kept in the field %s. For example, %s",
				counts.ignoredCount, counts.ignoredCount+counts.usedCount, [...]string{"positions", "stations"}[i], schema.SentField, counts.example))
		}
	}
	return warnings
}
