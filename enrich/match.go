package enrich

import (
	"context"
	"math"
	"slices"

	"spoor/enrich/internal/coverage"
	"spoor/enrich/internal/geo"
	"spoor/schema"
)

const (
	maxCandidates      = 24
	maxMatchedStations = 24  // the maximum number of stations matched per event, strongest first
	rssiNoise          = 3.5 // the typical difference in dB between two readings at one position
)

// positionFix is the position estimate from one event's own stations or GPS.
type positionFix struct {
	params        *coverage.StationParams // the station parameters, or nil for a GPS fix
	strongestKey  Key
	stationMask   uint64 // a bit mask of the stations used, as in schema.Position
	at            geo.Vec
	variance      float64
	modelVariance float64 // the part of variance that is not the spread of candidates
	radius        float64
	candidates    []geo.Candidate
}

// matcher locates single events by comparing their signal levels with those of each station's tiles. It reuses its buffers.
type matcher struct {
	stationCache
	weighted         []weightedCandidate
	stations         []stationRange
	rankedCandidates []geo.Candidate
	pool             []geo.Candidate // backing array of each fix's candidates
}

// weightedCandidate is the probability that a station was observed from one tile.
type weightedCandidate struct {
	geo.Candidate
	sharpness float64 // inverse square of the distance at which that probability halves
}

type stationRange struct {
	from, to int // the index range in matcher.weighted
	weight   float64
}

// Locate computes e's position by tile matching, ignoring any existing one. It returns the kind of station used, or 0 if none matched.
func (l *Locator) Locate(ctx context.Context, e *schema.Event) (schema.Position, Kind, error) {
	var m matcher
	m.requestStations(e)
	if err := m.loadStations(ctx, l.lib.Get); err != nil {
		return schema.Position{}, 0, err
	}
	c := m.selectStations(e)
	if len(c.selectedStations) == 0 {
		return schema.Position{}, 0, nil
	}
	f, err := m.matchEvent(&c, c.projection)
	if err != nil {
		return schema.Position{}, 0, err
	}
	scales, err := l.getScales(ctx)
	if err != nil {
		return schema.Position{}, 0, err
	}
	p := newPosition(c.projection.Unproject(f.at), f.radius, f.params.Source, f.stationMask)
	scales.Apply(&p)
	return p, f.strongestKey.Kind(), nil
}

func (m *matcher) matchEvent(c *selection, projection geo.Projection) (positionFix, error) {
	slices.SortFunc(c.selectedStations, compareBySignal)
	f := positionFix{params: c.getParams(), strongestKey: c.selectedStations[0].key, stationMask: c.computeUsedMask()}
	m.weighted, m.stations = m.weighted[:0], m.stations[:0]
	strongest := c.selectedStations[:min(len(c.selectedStations), maxMatchedStations)]
	var used uint64
	for i := range strongest {
		tiles, err := m.getTrustedTiles(strongest[i].key)
		if err != nil {
			return positionFix{}, err
		}
		if len(tiles) > 0 {
			m.scoreTiles(&strongest[i], tiles, projection, f.params)
			used |= 1 << strongest[i].index
		}
	}

	start := len(m.pool)
	if 2*len(m.stations) <= len(strongest) { // at least half of the stations have no learned tiles
		at, radius := c.computeCentroid()
		f.at, f.radius, f.variance = projection.Project(at), radius, geo.Square(radius/2)
		m.pool = append(m.pool, geo.Candidate{At: f.at, P: 1})
	} else {
		all := m.rankCandidates()
		f.at, f.variance = f.params.EstimatePosition(all, len(m.weighted))
		f.modelVariance = f.params.ComputeModelVariance(len(m.weighted))
		f.variance = max(f.variance, geo.Square(c.ambiguity/f.params.Sigmas))
		f.radius, f.stationMask = f.params.MatchMargin*f.params.ComputeRadius(f.variance), used
		m.pool = append(m.pool, selectTopCandidates(all)...)
		geo.Normalize(m.pool[start:])
	}
	f.candidates = m.pool[start:]
	return f, nil
}

// scoreTiles scores a station's tiles by how well they fit the observed signal level.
func (m *matcher) scoreTiles(h *observedStation, tiles []coverage.WeightedTile, projection geo.Projection, t *coverage.StationParams) {
	from, total := len(m.weighted), 0.0
	for i := range tiles {
		tile, fit := &tiles[i], 0.2
		if tile.MeanRSSI != 0 && coverage.IsValidRSSI(h.rssi) {
			// The score is a Student's t distribution with a floor, since obstructions and receivers cause outliers.
			variance := geo.Square(rssiNoise) + tile.RSSIVariance
			residual := 1 + geo.Square(float64(h.rssi)-tile.MeanRSSI)/(4*variance)
			fit = rssiNoise/(residual*residual*math.Sqrt(variance*residual)) + 0.02
		}
		total += tile.Weight * fit
		m.weighted = append(m.weighted, weightedCandidate{geo.Candidate{At: projection.Project(tile.At), P: tile.Weight * fit}, 1 / (geo.Square(t.Bandwidth) + geo.Square(tile.Side)/4)})
	}
	for i := from; i < len(m.weighted); i++ {
		m.weighted[i].P /= total
	}
	m.stations = append(m.stations, stationRange{from, len(m.weighted), math.Sqrt(float64(amplitudes[h.getSignalLevel()-minRSSI]))})
}

// rankCandidates returns the tiles that may contain the event, with probabilities that sum to 1.
func (m *matcher) rankCandidates() []geo.Candidate {
	m.rankedCandidates = m.rankedCandidates[:0]
	total := 0.0
	for _, s := range m.stations {
		total += s.weight
		for _, w := range m.weighted[s.from:s.to] {
			m.rankedCandidates = append(m.rankedCandidates, geo.Candidate{At: w.At, P: w.P * s.weight})
		}
	}
	if len(m.stations) > 1 {
		m.rankedCandidates = selectTopCandidates(m.rankedCandidates)
		// The errors of stations in one scan are correlated, so k stations are weighted as √k.
		scale, best := math.Sqrt(float64(len(m.stations)))/total, math.Inf(-1)
		for i := range m.rankedCandidates {
			m.rankedCandidates[i].P = scale * m.computeLogLikelihood(m.rankedCandidates[i].At)
			best = max(best, m.rankedCandidates[i].P)
		}
		for i := range m.rankedCandidates {
			m.rankedCandidates[i].P = math.Exp(m.rankedCandidates[i].P - best)
		}
	}
	geo.Normalize(m.rankedCandidates)
	return m.rankedCandidates
}

// computeLogLikelihood returns the log likelihood of a position, summed over all stations.
func (m *matcher) computeLogLikelihood(at geo.Vec) (sum float64) {
	for _, s := range m.stations {
		density := 0.0001
		for _, w := range m.weighted[s.from:s.to] {
			density += w.P / (1 + at.SquaredDistanceTo(w.At)*w.sharpness)
		}
		sum += s.weight * math.Log(density)
	}
	return sum
}

// selectTopCandidates stably moves the maxCandidates most probable candidates to the front, and returns them.
func selectTopCandidates(candidates []geo.Candidate) []geo.Candidate {
	if len(candidates) <= maxCandidates {
		return candidates
	}
	for i, c := range candidates {
		j := min(i, maxCandidates-1)
		if j < i && c.P <= candidates[j].P {
			continue
		}
		for ; j > 0 && candidates[j-1].P < c.P; j-- {
			candidates[j] = candidates[j-1]
		}
		candidates[j] = c
	}
	return candidates[:maxCandidates]
}
