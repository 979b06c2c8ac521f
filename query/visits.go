package query

import (
	"context"
	"encoding/binary"
	"math"
	"strconv"
	"time"

	"spoor/internal/wire"
	"spoor/query/stay"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
)

// VisitOptions selects a page of visits. An empty field selects the value in stay.DefaultOptions.
type VisitOptions struct {
	Radius              string // in metres
	MinDuration, MaxGap string
	Paging
}

// Visits is a page of visits, oldest first.
type Visits struct {
	Visits []Visit `json:"visits"`
	Next   string  `json:"next,omitempty"`
}

// Visit is a period in which an entity remained at one location.
type Visit struct {
	Start    schema.Time `json:"start" doc:"The time of its first position, or the window's start if that is later."`
	End      schema.Time `json:"end" doc:"The time of its last position, or the window's end if that is earlier."`
	Lat      float64     `json:"lat" doc:"The mean of its positions, weighted by their precision."`
	Lon      float64     `json:"lon"`
	Accuracy float64     `json:"accuracy" doc:"The radius of its most precise position in metres, or 0 if that states none."`
	Place    string      `json:"place,omitempty" doc:"The place at lat and lon, if any of its positions is precise enough to have one."`
	Events   int64       `json:"events" doc:"The number of its events in the window."`
}

func (o *VisitOptions) parseStayOptions() (_ stay.Options, err error) {
	const maxRadius, maxDuration = 100_000, 366 * day
	parsed := stay.DefaultOptions()
	if o.Radius != "" {
		if parsed.Radius, err = strconv.ParseFloat(o.Radius, 64); err != nil || math.IsNaN(parsed.Radius) || parsed.Radius < 1 || parsed.Radius > maxRadius {
			return parsed, NewInvalidError("radius must be a number of metres from 1 to %d, got %.40q", maxRadius, o.Radius)
		}
	}
	for _, p := range [...]struct {
		name, text string
		duration   *time.Duration
	}{{"min_duration", o.MinDuration, &parsed.MinDuration}, {"max_gap", o.MaxGap, &parsed.MaxGap}} {
		if p.text == "" {
			continue
		}
		if *p.duration, err = schema.ParseDuration(p.text); err != nil {
			return parsed, NewInvalidError("%s: %v", p.name, err)
		} else if *p.duration > maxDuration {
			return parsed, NewInvalidError("%s must be at most %dd, got %.40q", p.name, maxDuration/day, p.text)
		}
	}
	return parsed, nil
}

// ListVisits returns the visits that overlap the subject's window, clipped to it.
func (q *Querier) ListVisits(ctx context.Context, requested Subject, o VisitOptions) (*Visits, error) {
	limit, err := o.resolveLimit(defaultPageLimit)
	if err != nil {
		return nil, err
	}
	options, err := o.parseStayOptions()
	if err != nil {
		return nil, err
	}
	// A cursor identifies the first fix of the page's first visit.
	var cursorTime schema.Time
	var cursorOffset uint64
	err = o.decodeCursor(visitsCursor, func(r *wire.Reader) {
		cursorTime, cursorOffset = schema.Time(r.ReadUint())&schema.MaxTime, r.ReadUint()
	})
	if err != nil {
		return nil, err
	}
	s, err := q.resolveSubject(ctx, requested)
	if err != nil {
		return nil, err
	}
	if s.isLinked() {
		return nil, NewInvalidError("only a %s has visits, not a %s: its dimension %[1]s lists who was there", s.st.Schema.Entity, s.Type)
	}
	page := &Visits{Visits: []Visit{}}
	detector := stay.NewDetector(options, func(found *stay.Stay) {
		switch start, end, overlaps := found.Clip(s.Window); {
		case !overlaps || !options.IsVisit(found) || page.Next != "":
		case len(page.Visits) < limit:
			page.Visits = append(page.Visits, newVisit(found, start, end))
		default:
			page.Next = encodeCursor(visitsCursor, binary.AppendUvarint(binary.AppendUvarint(nil, uint64(found.Start)), uint64(found.StartOffset)))
		}
	})
	sel := block.Selection{Window: options.ExpandWindow(s.Window), Dimensions: []string{schema.PlaceName}}
	sel.Window.From = max(sel.Window.From, s.cutoff, cursorTime)
	err = q.scanPrimaryEvents(ctx, s, sel, func(events []*schema.Event) error {
		for _, e := range events {
			if e.Time == cursorTime && cursorOffset > 0 {
				cursorOffset--
				e = &schema.Event{Time: e.Time} // it belongs to the previous page, but counts towards Stay.StartOffset
			}
			if detector.Add(e, s.Window.Contains(e.Time)); page.Next != "" {
				return store.ErrStopIteration
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	detector.Flush()
	return page, nil
}

func newVisit(s *stay.Stay, start, end schema.Time) Visit {
	position := s.ToPosition()
	v := Visit{Start: start, End: end, Accuracy: s.Accuracy, Events: s.MarkedCount}
	if v.Lat, v.Lon = position.Degrees(); position.HasPlace() {
		v.Place = position.Place().Value().String()
	}
	return v
}
