package stay

import (
	"cmp"
	"math"

	"spoor/schema"
)

// Detector splits one device's events into stays, in constant time and memory per event. A detector that starts at the first fix of a stay
// finds the same stays from there on.
type Detector struct {
	// MatchesCentre, if set, tests each event that becomes the nearest to the centre of its stay.
	MatchesCentre func(*schema.Event) bool

	options Options
	// excursionLimit does not exceed MinDuration, so an excursion that is discarded contains no visit.
	excursionLimit schema.Time
	emit           func(*Stay)

	// During an excursion, which is a run of fixes outside current, candidate is the stay that follows if the device does not return.
	current, candidate Stay
	// isInconclusive is set while errors of position can explain every fix of the excursion.
	isInconclusive bool

	markedCount int64
	lastTime    schema.Time
	offset      int // the index of the last event in its millisecond
}

// NewDetector returns a detector that calls emit with each stay, oldest first, including those that Options.IsVisit rejects.
func NewDetector(o Options, emit func(*Stay)) Detector {
	return Detector{options: o, excursionLimit: toMillis(min(maxExcursion, o.MinDuration)), emit: emit}
}

// Add takes the next event in time order. Stay.MarkedCount counts the events with isMarked set, even those without a position.
func (d *Detector) Add(e *schema.Event, isMarked bool) {
	if d.offset++; e.Time != d.lastTime {
		d.lastTime, d.offset = e.Time, 0
	}
	markedBefore := d.markedCount
	if isMarked {
		d.markedCount++
	}
	if e.Position.Source == schema.NoSource || e.Position.Radius() > max(maxFixRadius, d.options.Radius) {
		return
	}
	fix := newCentroid(&e.Position)
	s := d.selectStay(&fix, e.Time)
	if s.isEmpty() {
		s.Start, s.StartOffset, s.markedBefore = e.Time, d.offset, markedBefore
	}
	s.Merge(fix)
	s.End, s.MarkedCount, s.maxRadius = e.Time, d.markedCount-s.markedBefore, max(s.maxRadius, fix.Accuracy)
	if fix.Accuracy <= d.options.Radius {
		s.preciseStart, s.preciseEnd = cmp.Or(s.preciseStart, e.Time), e.Time
	}
	if d.MatchesCentre != nil && s.isMoreCentral(&fix) {
		s.centralFix, s.IsCentreMatch = fix, d.MatchesCentre(e)
	}
}

// isMoreCentral reports whether fix, which s already includes, replaces s.centralFix.
func (s *Stay) isMoreCentral(fix *Centroid) bool {
	if s.centralFix.isEmpty() || s.centralFix.hasPlace != s.hasPlace {
		return true
	}
	return fix.hasPlace == s.hasPlace && s.DistanceTo(fix) < s.DistanceTo(&s.centralFix)
}

// selectStay returns the stay that fix extends or starts.
func (d *Detector) selectStay(fix *Centroid, t schema.Time) *Stay {
	isCoarse, isInside := fix.Accuracy > d.options.Radius, d.isConsistent(&d.current, fix, t, 1)
	if !d.candidate.isEmpty() {
		// A coarse fix can be consistent with both stays, so it does not outweigh a precise one.
		hasReturned := isInside && (!isCoarse || d.isInconclusive && d.candidate.preciseStart == 0)
		if hasReturned && (d.isInconclusive || t-d.current.End <= d.excursionLimit) {
			d.candidate, d.current.Departure = Stay{}, 0
		} else if hasReturned || t-d.current.Departure >= d.excursionLimit {
			d.emit(&d.current)
			d.current, d.candidate = d.candidate, Stay{}
			isInside = d.isConsistent(&d.current, fix, t, 1)
		}
	}
	if d.candidate.isEmpty() {
		if isInside {
			return &d.current
		}
		d.current.Departure, d.isInconclusive = t, true
	}
	d.isInconclusive = d.isInconclusive && d.mayBeOutlier(fix, t)
	if !d.isConsistent(&d.candidate, fix, t, 1) {
		d.candidate = Stay{}
	}
	return &d.candidate
}

// mayBeOutlier reports whether an error can explain a fix outside d.current. A radius excludes the true position about 1 time in 10, and
// the errors of cell fixes have a long tail.
func (d *Detector) mayBeOutlier(fix *Centroid, t schema.Time) bool {
	radii := 10.0
	if fix.hasPlace {
		radii = 3
	}
	return d.isConsistent(&d.current, fix, t, radii) || d.current.DistanceTo(fix) > maxTravelSpeed*float64(t-d.current.End)/1000
}

// isConsistent reports whether fix, at time t, can belong to s if errors reach the given multiple of their radii.
func (d *Detector) isConsistent(s *Stay, fix *Centroid, t schema.Time, radii float64) bool {
	return s.isEmpty() || t-s.End <= toMillis(d.options.MaxGap) && s.DistanceTo(fix) <= d.options.Radius+radii*math.Hypot(s.Accuracy, fix.Accuracy)
}

// Flush emits the stays that are still open. Call it once, after the last event.
func (d *Detector) Flush() {
	for _, s := range [...]*Stay{&d.current, &d.candidate} {
		if !s.isEmpty() {
			d.emit(s)
		}
	}
}
