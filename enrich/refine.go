package enrich

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"spoor/enrich/internal/coverage"
	"spoor/enrich/internal/geo"
	"spoor/schema"
)

// MaxNeighbourGap is the maximum interval across which one event contributes to another's position.
const MaxNeighbourGap = 5 * time.Minute

const (
	// A change rewrites postings and bitmaps, so a position is kept if its radius is within acceptableRadius metres or cannot shrink by
	// minImprovementFactor.
	acceptableRadius     = 150
	minImprovementFactor = 2
	// An event with no known station is interpolated only if the error is within maxInterpolationError metres.
	maxInterpolationError = 500
)

// IsRefinable reports whether a library update could change e's position.
func IsRefinable(e *schema.Event) bool { return len(e.WiFi)+len(e.Cells) > 0 && isCoarse(&e.Position) }

func isCoarse(p *schema.Position) bool {
	return p.Source == schema.NoSource || p.Provisional || p.Source != schema.FromGPS && p.Accuracy > acceptableRadius*100
}

// Change records that Refine replaced position Old of tracks[Track][Event].
type Change struct {
	Track, Event int
	OldPosition  schema.Position
}

// trackSegment is a run of one track's events with no gap over MaxNeighbourGap.
type trackSegment struct {
	track, firstIndex int
	events            []schema.Event
}

// Refine relocates events using learned tiles and neighbouring events. Each track is one device's events, sorted by time and deduplicated.
// It sets a Refined position where the old one is missing, Provisional or has at least twice the radius, and returns the changes in order.
// It never changes a GPS fix. Estimated positions are not evidence, so it is idempotent.
//
// The stations read stay in memory during the call: pass thousands of events, not millions. After an error, no event is modified.
func (l *Locator) Refine(ctx context.Context, tracks [][]schema.Event) ([]Change, error) {
	r := refinerPool.Get().(*refiner)
	defer refinerPool.Put(r)
	r.changes = nil // the previous caller owns the old slice
	segments := findCoarseSegments(tracks)
	if len(segments) == 0 {
		return nil, nil
	}
	var err error
	if r.scales, err = l.getScales(ctx); err != nil {
		return nil, err
	}
	if segments, err = r.filterImprovable(ctx, l, segments); err != nil {
		return nil, err
	}
	r.requestAllStations(segments)
	if len(r.keys) > 0 {
		if err := r.loadStations(ctx, l.getStations); err != nil {
			return nil, err
		}
	}
	for _, s := range segments {
		if err := r.refineSegment(s); err != nil {
			return nil, err
		}
	}
	for i := range r.changes {
		c := &r.changes[i]
		e := &tracks[c.Track][c.Event]
		e.Position, c.OldPosition = c.OldPosition, e.Position
	}
	return r.changes, nil
}

// findCoarseSegments returns the segments that have both a coarse position and a GPS fix or station.
func findCoarseSegments(tracks [][]schema.Event) []trackSegment {
	var segments []trackSegment
	for t, events := range tracks {
		first, coarse, hasEvidence := 0, false, false
		for i := range events {
			e := &events[i]
			coarse = coarse || isCoarse(&e.Position)
			hasEvidence = hasEvidence || e.Position.Source == schema.FromGPS || len(e.WiFi)+len(e.Cells) > 0
			if i+1 < len(events) && events[i+1].Time >= e.Time && events[i+1].Time-e.Time <= schema.Time(MaxNeighbourGap.Milliseconds()) {
				continue
			}
			if coarse && hasEvidence {
				segments = append(segments, trackSegment{t, first, events[first : i+1]})
			}
			first, coarse, hasEvidence = i+1, false, false
		}
	}
	return segments
}

var refinerPool = sync.Pool{New: func() any { return new(refiner) }}

type refiner struct {
	matcher
	smoother
	scales  *coverage.Scales
	steps   []step
	changes []Change // Old holds the new position until all segments have succeeded
}

func (r *refiner) requestAllStations(segments []trackSegment) {
	r.reset()
	for _, s := range segments {
		for i := range s.events {
			if s.events[i].Position.Source != schema.FromGPS {
				r.requestStations(&s.events[i])
			}
		}
	}
}

// filterImprovable drops the segments that cached footprints show cannot improve, so that their tiles are not read. It keeps any with a
// missing or provisional position.
func (r *refiner) filterImprovable(ctx context.Context, l *Locator, segments []trackSegment) ([]trackSegment, error) {
	hasFinalPositions := func(s trackSegment) bool { return !math.IsInf(computeMaxRadius(s.events), 1) }
	r.requestAllStations(slices.DeleteFunc(slices.Clone(segments), func(s trackSegment) bool { return !hasFinalPositions(s) }))
	if len(r.keys) == 0 {
		return segments, nil
	}
	if err := r.loadFootprints(ctx, l); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(segments, func(s trackSegment) bool {
		if !hasFinalPositions(s) {
			return false
		}
		_, isImprovable := r.estimateImprovement(s.events)
		return !isImprovable
	}), nil
}

// computeMaxRadius returns the largest coarse radius, or +Inf if a position is missing or provisional.
func computeMaxRadius(events []schema.Event) (radius float64) {
	for i := range events {
		if p := &events[i].Position; p.Source == schema.NoSource || p.Provisional {
			return math.Inf(1)
		} else if isCoarse(p) {
			radius = max(radius, p.Radius())
		}
	}
	return radius
}

func (r *refiner) refineSegment(s trackSegment) error {
	projection, isImprovable := r.estimateImprovement(s.events)
	if !isImprovable {
		return nil
	}
	if err := r.setSteps(s.events, projection); err != nil {
		return err
	}
	for from := 0; from < len(r.steps); {
		run := r.steps[from : from+countContinuousSteps(r.steps[from:])]
		evidence := 0
		for i := range run {
			if run[i].isMeasurement {
				evidence++
			}
		}
		if evidence > 0 && len(run) > 1 {
			r.smoothSteps(run)
		}
		toGPS := computeSecondsToNearest(run, isAccurateGPSFix)
		for i := range run {
			if old := &s.events[from+i].Position; isCoarse(old) {
				hasNeighbours := evidence > 1 || evidence == 1 && !run[i].isMeasurement
				p := run[i].computePosition(projection, hasNeighbours, toGPS[i])
				if r.scales.Apply(&p); shouldReplace(&p, old) {
					p.Refined = true
					r.changes = append(r.changes, Change{s.track, s.firstIndex + from + i, p})
				}
			}
		}
		from += len(run)
	}
	return nil
}

// estimateImprovement predicts from footprints alone whether tile matching could reach minImprovementFactor. It also selects the segment's
// projection.
func (r *refiner) estimateImprovement(events []schema.Event) (projection geo.Projection, isImprovable bool) {
	minRadius := math.Inf(1)
	for i := range events {
		p := &events[i].Position
		if p.Source == schema.FromGPS {
			if minRadius > 0 {
				projection, minRadius = geo.NewProjection(geo.FromPosition(p)), 0
			}
		} else if minRadius > 0 {
			if c := r.selectStations(&events[i]); len(c.selectedStations) > 0 {
				_, radius := c.computeCentroid()
				if radius = r.scales.ScaleRadius(c.getParams().Source, radius); radius < minRadius {
					projection, minRadius = c.projection, radius
				}
			}
		}
	}
	// Tiles and neighbours reduce a footprint's radius by about a third.
	return projection, computeMaxRadius(events) > minRadius*minImprovementFactor*2/3
}

func (r *refiner) setSteps(events []schema.Event, projection geo.Projection) (err error) {
	r.steps, r.pool = slices.Grow(r.steps[:0], len(events))[:len(events)], r.pool[:0]
	for i := range events {
		e, st := &events[i], &r.steps[i]
		*st = step{seconds: float64(e.Time-events[0].Time) / 1000}
		if e.Position.Source == schema.FromGPS {
			st.at, st.radius = projection.Project(geo.FromPosition(&e.Position)), max(e.Position.Radius(), gpsNoise)
			st.variance, st.isMeasurement = 2*geo.Square(max(st.radius/2, gpsNoise)), true
			r.pool = append(r.pool, geo.Candidate{At: st.at, P: 1})
			st.candidates = r.pool[len(r.pool)-1:]
		} else if c := r.selectStations(e); len(c.selectedStations) > 0 {
			if st.positionFix, err = r.matchEvent(&c, projection); err != nil {
				return err
			}
			st.isMeasurement = st.strongestKey.Kind() != Area
		}
	}
	return nil
}

// countContinuousSteps counts the steps before the first physically impossible jump, across which smoothing would distort both sides.
func countContinuousSteps(steps []step) int {
	var last *step
	for i := range steps {
		st := &steps[i]
		if !st.isMeasurement {
			continue
		}
		if last != nil && st.at.SquaredDistanceTo(last.at) > geo.Square(1000+2*(st.radius+last.radius)+maxSpeed*(st.seconds-last.seconds)) {
			return i
		}
		last = st
	}
	return len(steps)
}

func isAccurateGPSFix(st *step) bool {
	return st.isMeasurement && st.params == nil && st.radius <= acceptableRadius
}

// computeSecondsToNearest returns each step's time distance to the nearest step that satisfies predicate.
func computeSecondsToNearest(steps []step, predicate func(*step) bool) []float64 {
	seconds := make([]float64, len(steps))
	nearest := func(i int, at *float64) float64 {
		if st := &steps[i]; predicate(st) {
			*at = st.seconds
		}
		return math.Abs(steps[i].seconds - *at)
	}
	before, after := math.Inf(-1), math.Inf(1)
	for i := range steps {
		seconds[i] = nearest(i, &before)
	}
	for i := len(steps) - 1; i >= 0; i-- {
		seconds[i] = min(seconds[i], nearest(i, &after))
	}
	return seconds
}

// computePosition returns the more accurate of the step's own fix and, if hasNeighbours, its smoothed position.
func (st *step) computePosition(projection geo.Projection, hasNeighbours bool, gpsGapSeconds float64) schema.Position {
	var ownFix schema.Position
	if st.params != nil {
		ownFix = newPosition(projection.Unproject(st.at), st.radius, st.params.Source, st.stationMask)
	}
	if !hasNeighbours {
		return ownFix
	}
	variance := 2 * st.pp
	if !st.isMeasurement {
		maxVariance := geo.Square(maxInterpolationError)
		if st.params != nil { // the fix of an area is rarely as good as the path
			maxVariance = st.variance
		}
		if variance > maxVariance {
			return ownFix
		}
		return newPosition(projection.Unproject(st.pos), 3*math.Sqrt(variance), schema.FromTrack, 0)
	}
	// The filter assumes independent errors, but the errors of neighbouring radio fixes are correlated, and only GPS removes that part.
	variance += min(0.35*st.variance, geo.Square(minSpeedStdDev*gpsGapSeconds))
	return newPosition(projection.Unproject(st.pos), st.radius*math.Sqrt(variance/st.variance), schema.FromTrack, st.stationMask)
}

// shouldReplace reports whether p is sufficiently better than old. It rejects a distant p, since the station has more likely moved since
// the event.
func shouldReplace(p, old *schema.Position) bool {
	if p.Source == schema.NoSource || old.Source == schema.NoSource {
		return p.Source != schema.NoSource
	}
	return (old.Provisional || p.Radius()*minImprovementFactor <= old.Radius()) &&
		geo.FromPosition(p).DistanceTo(geo.FromPosition(old)) <= 5*old.Radius()+Cell.Params().MaxGap
}
