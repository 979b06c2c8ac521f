package enrich

import (
	"context"
	"math"

	"spoor/enrich/internal/geo"
	"spoor/schema"
)

// Evaluation measures a library's accuracy on GPS events that it has not learned from. It has a fixed size, and the zero value is usable.
type Evaluation struct {
	events               int64
	quick, refinedErrors errorHistogram
}

// Accuracy is the result for one method. Errors are in metres, within 1%, and fractions are from 0 to 1.
type Accuracy struct {
	Located      float64 `json:"located"`
	Median       float64 `json:"median_m"`
	P90          float64 `json:"p90_m"`
	WithinRadius float64 `json:"within_radius"`
}

// Report is the result of an Evaluation.
type Report struct {
	Events  int64    `json:"events"`  // the number of events with a GPS fix as ground truth
	Quick   Accuracy `json:"quick"`   // the accuracy of Fill
	Refined Accuracy `json:"refined"` // the accuracy of Refine, starting with no position
}

// Add locates copies of tracks with their positions removed, and compares the results with the GPS fixes. tracks is as for Refine.
func (e *Evaluation) Add(ctx context.Context, l *Locator, tracks [][]schema.Event) error {
	quick, refined := cloneWithoutPositions(tracks), cloneWithoutPositions(tracks)
	for _, events := range quick {
		if err := l.Fill(ctx, events); err != nil {
			return err
		}
	}
	if _, err := l.Refine(ctx, refined); err != nil {
		return err
	}
	for t, events := range tracks {
		for i := range events {
			if expected := &events[i].Position; expected.Source == schema.FromGPS {
				e.events++
				e.quick.add(&quick[t][i].Position, expected)
				e.refinedErrors.add(&refined[t][i].Position, expected)
			}
		}
	}
	return nil
}

func cloneWithoutPositions(tracks [][]schema.Event) [][]schema.Event {
	stripped := make([][]schema.Event, len(tracks))
	for t, events := range tracks {
		for _, e := range events {
			e.Position = schema.Position{}
			stripped[t] = append(stripped[t], e)
		}
	}
	return stripped
}

// Report summarises the events added so far.
func (e *Evaluation) Report() Report {
	return Report{e.events, e.quick.computeAccuracy(e.events), e.refinedErrors.computeAccuracy(e.events)}
}

// bucketsPerE makes each error histogram bucket 1% wider than the previous one.
const bucketsPerE = 100

type errorHistogram struct {
	locatedCount, within int64
	errors               [17 * bucketsPerE]int64 // e^17 metres exceeds half the Earth's circumference
}

func (h *errorHistogram) add(actual, expected *schema.Position) {
	if actual.Source == schema.NoSource {
		return
	}
	metres := geo.FromPosition(actual).DistanceTo(geo.FromPosition(expected))
	h.locatedCount++
	h.errors[int(math.Round(math.Log1p(metres)*bucketsPerE))]++
	if metres <= actual.Radius() {
		h.within++
	}
}

func (h *errorHistogram) computeAccuracy(events int64) Accuracy {
	if h.locatedCount == 0 {
		return Accuracy{}
	}
	getErrorAtRank := func(rank int64) float64 {
		bucket := 0
		for ; rank >= h.errors[bucket]; bucket++ {
			rank -= h.errors[bucket]
		}
		return math.Round(10*math.Expm1(float64(bucket)/bucketsPerE)) / 10
	}
	return Accuracy{float64(h.locatedCount) / float64(events), getErrorAtRank(h.locatedCount / 2), getErrorAtRank(h.locatedCount * 9 / 10), float64(h.within) / float64(h.locatedCount)}
}
