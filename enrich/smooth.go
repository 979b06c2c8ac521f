package enrich

import (
	"math"
	"slices"

	"spoor/enrich/internal/coverage"
	"spoor/enrich/internal/geo"
	"spoor/schema"
)

const (
	typicalSpeed         = 15.0 // the expected speed between two events, in m/s
	maxSpeed             = 150.0
	minSpeedStdDev       = 10.0 // the minimum standard deviation of velocity on each axis, in m/s
	velocityTimeConstant = 60.0 // the decay time of velocity, in seconds
	gpsNoise             = 8.0  // the error of a GPS fix, in metres
)

// step is one event of a track segment.
type step struct {
	positionFix
	seconds       float64
	isMeasurement bool // whether the fix is a measurement for the filter
	// isAmbiguous marks a cell fix whose error depends mostly on which of its candidates the neighbouring cell fixes support.
	isAmbiguous bool

	measurement     geo.Vec // the fix, reweighted by its neighbours' candidates
	meanSquareError float64 // the error of measurement, before any correlation with its neighbours
	noise           float64 // the variance of measurement on each axis
	noiseScale      float64 // the multiplier for noise
	state                   // the smoothed position and velocity

	predictedState state
	decay          float64
}

// state is a position and velocity with their covariance, which both axes share.
type state struct {
	pos, vel   geo.Vec
	pp, pv, vv float64
}

// smoother fits a path to the steps of one device. It reuses its buffers.
type smoother struct {
	chain       []*step
	transitions []float64
}

// smoothSteps sets the state of each step. At least one must have isMeasurement set.
func (s *smoother) smoothSteps(steps []step) {
	s.chain = s.chain[:0]
	for i := range steps {
		if steps[i].isMeasurement {
			s.chain = append(s.chain, &steps[i])
		}
	}
	markAmbiguousSteps(steps)
	s.reweightCandidates()
	s.setNoise()
	speed := minSpeedStdDev
	const iterationCount = 3
	for iteration := range iterationCount {
		runKalmanFilter(steps, s.chain[0].measurement, speed)
		for i := len(steps) - 2; i >= 0; i-- {
			steps[i].smoothBackward(&steps[i+1])
		}
		speed = estimateSpeedStdDev(steps, speed)
		for _, st := range s.chain {
			if st.params != nil { // downweight a radio fix far from the path in the next iteration
				st.noiseScale = 1 + st.measurement.SquaredDistanceTo(st.pos)/st.variance
			}
			if st.isAmbiguous && iteration < iterationCount-1 {
				st.associateWithPath()
			}
		}
	}
}

// markAmbiguousSteps sets isAmbiguous. Near a GPS or WiFi fix it stays unset, since a cell's candidates would distort a precise path.
func markAmbiguousSteps(steps []step) {
	isCellFix := func(st *step) bool { return st.params != nil && st.params.Source == schema.FromCell }
	hasCellCandidates := func(st *step) bool { return st.isMeasurement && isCellFix(st) && len(st.candidates) > 1 }
	var toPreciseFix []float64
	for i := range steps {
		if st := &steps[i]; hasCellCandidates(st) {
			if toPreciseFix == nil {
				toPreciseFix = computeSecondsToNearest(steps, func(st *step) bool { return st.isMeasurement && !isCellFix(st) })
			}
			st.isAmbiguous = toPreciseFix[i] > velocityTimeConstant
		}
	}
}

// associateWithPath moves the measurement to the candidates near the smoothed position, as in probabilistic data association.
func (st *step) associateWithPath() {
	var sum geo.Vec
	total, precision := 0.0, 1/(2*st.pp+st.modelVariance)
	for _, c := range st.candidates {
		weight := c.P / geo.Square(1+c.At.SquaredDistanceTo(st.pos)*precision)
		sum, total = sum.AddScaled(c.At, weight), total+weight
	}
	st.measurement = geo.Vec{}.AddScaled(sum, 1/total)
}

// reweightCandidates runs the forward-backward algorithm, so that an ambiguous event favours the candidate reachable from its neighbours.
func (s *smoother) reweightCandidates() {
	for i := 1; i < len(s.chain); i++ {
		from, to := s.chain[i-1], s.chain[i]
		if len(to.candidates) == 1 {
			continue
		}
		precision := computeTransitionPrecision(from, to)
		for j := range to.candidates {
			to.candidates[j].P *= computeArrivalProbability(from.candidates, to.candidates[j].At, precision)
		}
		geo.Normalize(to.candidates)
	}
	var posterior [maxCandidates]float64
	for i := len(s.chain) - 2; i >= 0; i-- {
		from, to := s.chain[i], s.chain[i+1]
		if len(from.candidates) == 1 {
			continue
		}
		precision := computeTransitionPrecision(from, to)
		clear(posterior[:])
		s.transitions = slices.Grow(s.transitions[:0], maxCandidates)[:len(from.candidates)]
		for _, next := range to.candidates {
			total := 0.0
			for j, c := range from.candidates {
				s.transitions[j] = c.P / geo.Square(1+c.At.SquaredDistanceTo(next.At)*precision)
				total += s.transitions[j]
			}
			share := next.P / total
			for j, transition := range s.transitions {
				posterior[j] += transition * share
			}
		}
		for j := range from.candidates {
			from.candidates[j].P = posterior[j]
		}
	}
	for _, st := range s.chain {
		if st.measurement, st.meanSquareError = st.at, st.variance; len(st.candidates) > 1 {
			st.measurement = geo.ComputeSoftMedian(st.candidates, 2*st.params.Jitter, 3)
		}
		if st.isAmbiguous {
			const overconfidence = 1.5 // the posterior treats consecutive signal levels as independent
			st.meanSquareError = overconfidence * (geo.ComputeSpread(st.candidates, st.measurement) + st.modelVariance)
		}
	}
}

// computeTransitionPrecision returns the inverse square of the expected distance between two steps.
func computeTransitionPrecision(from, to *step) float64 {
	jitter := WiFi.Params().Jitter
	for _, t := range [...]*coverage.StationParams{from.params, to.params} {
		if t != nil {
			jitter = max(jitter, t.Jitter)
		}
	}
	return 1 / (geo.Square(jitter) + geo.Square(typicalSpeed*(to.seconds-from.seconds)))
}

func computeArrivalProbability(from []geo.Candidate, at geo.Vec, precision float64) (p float64) {
	for _, c := range from {
		p += c.P / geo.Square(1+c.At.SquaredDistanceTo(at)*precision)
	}
	return p
}

// setNoise downweights each run of events with the same strongest station, since their errors are correlated.
func (s *smoother) setNoise() {
	for remaining := s.chain; len(remaining) > 0; {
		n := 1
		for n < len(remaining) && remaining[0].params != nil && remaining[n].strongestKey == remaining[0].strongestKey {
			n++
		}
		for _, st := range remaining[:n] {
			st.noise, st.noiseScale = st.meanSquareError/2*math.Sqrt(float64(n)), 1
		}
		remaining = remaining[n:]
	}
}

// estimateSpeedStdDev returns the velocity standard deviation for a path. It grows with the path's speed and with the prediction error
// under previous, since too low a value oversmooths fast tracks and understates the radius.
func estimateSpeedStdDev(steps []step, previous float64) float64 {
	var sum, residual, count float64
	for i := range steps {
		st := &steps[i]
		if sum += st.vel.SquaredDistanceTo(geo.Vec{}); st.isMeasurement {
			residual += min(st.measurement.SquaredDistanceTo(st.predictedState.pos)/(st.predictedState.pp+st.noise), 10)
			count++
		}
	}
	return min(max(3*math.Sqrt(sum/float64(len(steps))), previous*residual/count, minSpeedStdDev), maxSpeed)
}

// runKalmanFilter runs the forward pass, with a velocity that decays towards zero.
func runKalmanFilter(steps []step, start geo.Vec, speed float64) {
	q := speed * speed
	current := state{pos: start, pp: 1e10, vv: q}
	for i := range steps {
		st := &steps[i]
		if i > 0 {
			dt := (st.seconds - steps[i-1].seconds) / velocityTimeConstant
			if st.decay == 0 {
				st.decay = math.Exp(-dt)
			}
			f, g := st.decay, velocityTimeConstant*(1-st.decay)
			current = state{
				pos: current.pos.AddScaled(current.vel, g), vel: geo.Vec{}.AddScaled(current.vel, f),
				pp: current.pp + 2*g*current.pv + g*g*current.vv + q*velocityTimeConstant*velocityTimeConstant*max(2*dt-3+4*f-f*f, 0),
				pv: f*(current.pv+g*current.vv) + q*g*(1-f),
				vv: f*f*current.vv + q*(1-f*f),
			}
		}
		st.predictedState = current
		if st.isMeasurement {
			noise := st.noise * st.noiseScale
			innovation, total := st.measurement.AddScaled(current.pos, -1), current.pp+noise
			current = state{
				pos: current.pos.AddScaled(innovation, current.pp/total), vel: current.vel.AddScaled(innovation, current.pv/total),
				pp: current.pp * noise / total, pv: current.pv * noise / total, vv: current.vv - current.pv*current.pv/total,
			}
		}
		st.state = current
	}
}

// smoothBackward updates s from next by one step of the Rauch-Tung-Striebel smoother.
func (s *state) smoothBackward(next *step) {
	f, g, p := next.decay, velocityTimeConstant*(1-next.decay), &next.predictedState
	a, b, c, d := s.pp+g*s.pv, f*s.pv, s.pv+g*s.vv, f*s.vv
	scale := 1 / (p.pp*p.vv - p.pv*p.pv)
	a, b = (a*p.vv-b*p.pv)*scale, (b*p.pp-a*p.pv)*scale // a and b become the rows of the smoother gain
	c, d = (c*p.vv-d*p.pv)*scale, (d*p.pp-c*p.pv)*scale
	pos, vel := next.pos.AddScaled(p.pos, -1), next.vel.AddScaled(p.vel, -1)
	pp, pv, vv := next.pp-p.pp, next.pv-p.pv, next.vv-p.vv
	s.pos, s.vel = s.pos.AddScaled(pos, a).AddScaled(vel, b), s.vel.AddScaled(pos, c).AddScaled(vel, d)
	s.pp += a*a*pp + 2*a*b*pv + b*b*vv
	s.pv += a*c*pp + (a*d+b*c)*pv + b*d*vv
	s.vv += c*c*pp + 2*c*d*pv + d*d*vv
}
