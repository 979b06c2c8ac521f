package enrich

import (
	"context"

	"spoor/enrich/internal/coverage"
	"spoor/schema"
)

// Fill sets the position of each event that has none and observed a known station. The result depends only on the event and the library.
// After an error some events are unprocessed, and a retry is safe.
func (l *Locator) Fill(ctx context.Context, events []schema.Event) error {
	for len(events) > 0 && !NeedsFilling(&events[0]) {
		events = events[1:]
	}
	if len(events) == 0 {
		return nil
	}
	scales, err := l.getScales(ctx)
	if err != nil {
		return err
	}
	return l.resolveFootprints(ctx, func(f *lookupBatch) int { return f.fillCached(events, scales) }, func(f *lookupBatch) {
		for _, w := range f.pending {
			fillPosition(&events[w.event], f.observed[w.from:w.to], scales)
		}
	})
}

// NeedsFilling reports whether e has stations and no position.
func NeedsFilling(e *schema.Event) bool {
	return e.Position.Source == schema.NoSource && len(e.WiFi)+len(e.Cells) > 0
}

func fillPosition(e *schema.Event, stations []observedStation, scales *coverage.Scales) {
	if c := selectStations(stations, coverage.ToHour(e.Time)); len(c.selectedStations) > 0 {
		e.Position = c.computePosition()
		scales.Apply(&e.Position)
		for i := range c.selectedStations {
			e.Position.Provisional = e.Position.Provisional || c.selectedStations[i].HasTiles
		}
	}
}

// fillCached fills the events whose stations are all cached, and queues the others. It returns the number of cache lookups.
func (b *lookupBatch) fillCached(events []schema.Event, scales *coverage.Scales) (lookupCount int) {
	for i := range events {
		e := &events[i]
		if !NeedsFilling(e) {
			continue
		}
		from, misses, eventHour := len(b.observed), len(b.misses), coverage.ToHour(e.Time)
		b.observed = appendObservedStations(b.observed, e)
		located := false
		for j := from; j < len(b.observed); j++ {
			h := b.readCached(j)
			if kind := h.key.Kind(); kind <= Cell && h.IsUsableAt(eventHour) {
				located = true
			} else if kind == Cell && !located {
				b.observed = appendFallbacks(b.observed, *h)
			}
		}
		lookupCount += len(b.observed) - from
		if len(b.misses) > misses {
			b.pending = append(b.pending, pendingEvent{int32(i), int32(from), int32(len(b.observed))})
			continue
		}
		fillPosition(e, b.observed[from:], scales)
		b.observed = b.observed[:from]
	}
	return lookupCount
}
