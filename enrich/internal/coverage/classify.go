package coverage

import (
	"math/bits"
	"slices"

	"spoor/enrich/internal/geo"
)

// Status is the classification of a learned station.
type Status uint8

// The Status values. Their numbers are part of the stored format.
const (
	Stationary  Status = iota + 1 // the station has one position
	Conflicting                   // devices report two positions, so an imported position is used
	Moving                        // the station is excluded, even if imported
	OptedOut                      // the station's SSID has an opt-out marker
)

func (s Status) String() string {
	return [...]string{"", "settled", "disputed", "moving", "opted out"}[s]
}

// MarshalText writes the status as String does.
func (s Status) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// summary is the part of a learned record that Fill uses.
type summary struct {
	Status    Status
	Confirmed bool      // whether a second device has observed the station
	Footprint Footprint // the coverage circle, set only if the status is Stationary
}

// tileSet is a bit set of the tiles of one history.
type tileSet [2]uint64

func (s *tileSet) add(m *WeightedTile) { s[m.index/MaxTiles] |= 1 << (m.index % MaxTiles) }

func (s *tileSet) has(m *WeightedTile) bool { return s[m.index/MaxTiles]>>(m.index%MaxTiles)&1 != 0 }

// cluster is a group of nearby tiles in which a station was observed.
type cluster struct {
	tiles tileSet
	Tile  // the sum of the cluster's tiles
}

// month is the half-life of a cluster's weight, measured back from the newest observation.
const month = 30 * day

// Classifier computes the status and footprint of stations. It reuses its buffers.
type Classifier struct {
	tiles      []WeightedTile
	clusters   []cluster
	candidates []geo.Candidate
}

// UpdateSummary recomputes the summary and the trusted tiles of r from its history.
func (c *Classifier) UpdateSummary(r *Record, t *StationParams) {
	r.summary, r.trustedTiles = c.classifyHistory(&r.History, t)
}

func (c *Classifier) classifyHistory(h *History, t *StationParams) (summary, tileSet) {
	if h.OptedOut {
		return summary{Status: OptedOut}, tileSet{}
	}
	c.tiles = h.appendWeightedTiles(c.tiles[:0])
	c.findClusters(h, t)
	primary, since, status := selectPrimaryCluster(c.clusters)
	if status != Stationary {
		return summary{Status: status}, tileSet{}
	}

	var outliers, trusted DeviceFilter
	for i := range c.clusters {
		if other := &c.clusters[i]; other != primary && other.Last > since {
			outliers |= other.Devices
		}
	}
	if outliers.containsAll(primary.Devices) {
		outliers = 0 // no independent device reported the primary cluster
	}
	c.tiles = slices.DeleteFunc(c.tiles, func(m WeightedTile) bool {
		// Tiles are large only if a station is reported over a wide area. A large tile may mix valid and false observations, unless no
		// outlier device contributed.
		isTooCoarse := m.Side > t.clusterRadius || m.Side > t.clusterRadius/4 && m.devices.containsAll(outliers)
		return !primary.tiles.has(&m) || isTooCoarse || outliers.containsAll(m.devices)
	})
	if len(c.tiles) == 0 {
		return summary{Status: Moving}, tileSet{}
	}
	capDeviceWeight(c.tiles)
	var trustedTiles tileSet
	projection, side := geo.NewProjection(c.tiles[0].At), 0.0
	c.candidates = c.candidates[:0]
	for i := range c.tiles {
		m := &c.tiles[i]
		trustedTiles.add(m)
		trusted, side = trusted|m.devices, max(side, m.Side)
		c.candidates = append(c.candidates, geo.Candidate{At: projection.Project(m.At), P: m.Weight})
	}
	geo.Normalize(c.candidates)
	at, variance := t.EstimatePosition(c.candidates, len(c.candidates))
	return summary{Stationary, trusted.Count() > 1, Footprint{projection.Unproject(at), float32(t.ComputeRadius(variance + side*side/6)), since, true}}, trustedTiles
}

// findClusters groups the tiles greedily, each cluster around the heaviest remaining tile.
func (c *Classifier) findClusters(h *History, t *StationParams) {
	c.clusters = c.clusters[:0]
	var grouped tileSet
	for {
		var seed *WeightedTile
		for i := range c.tiles {
			if m := &c.tiles[i]; !grouped.has(m) && (seed == nil || m.Weight > seed.Weight) {
				seed = m
			}
		}
		if seed == nil {
			return
		}
		projection, group := geo.NewProjection(seed.At), cluster{First: h.getTile(seed).First}
		for i := range c.tiles {
			if m := &c.tiles[i]; !grouped.has(m) && projection.Project(m.At).SquaredDistanceTo(geo.Vec{}) <= geo.Square(t.clusterRadius) {
				grouped.add(m)
				group.tiles.add(m)
				group.Merge(h.getTile(m))
			}
		}
		c.clusters = append(c.clusters, group)
	}
}

// selectPrimaryCluster selects the station's current cluster. If it was relocated, since is its last observation in another.
func selectPrimaryCluster(clusters []cluster) (primary *cluster, since Hour, status Status) {
	if len(clusters) == 1 {
		return &clusters[0], 0, Stationary
	}
	latest := &clusters[0]
	for i := range clusters {
		if clusters[i].Last > latest.Last {
			latest = &clusters[i]
		}
	}
	if before := sumOtherClusters(clusters, latest, latest.Last); hasMoved(latest, &before) {
		return latest, before.Last, Stationary
	}

	computeWeight := func(h *cluster) float64 { return h.Devices.Count() * computeDecay(latest.Last-h.Last, month) }
	primary = latest
	for i := range clusters {
		if computeWeight(&clusters[i]) > computeWeight(primary) {
			primary = &clusters[i]
		}
	}
	otherSum := sumOtherClusters(clusters, primary, latest.Last)
	// A device that observed the station in both clusters moved with it, or has a faulty receiver.
	travelled := slices.ContainsFunc(clusters, func(h cluster) bool {
		return h.tiles != primary.tiles && (primary.Devices.containsAll(h.Devices) || h.Devices.containsAll(primary.Devices))
	})
	otherWeight := otherSum.Devices.Count() * computeDecay(latest.Last-otherSum.Last, month)
	isNoise := primary.Count >= 10*otherSum.Count && bits.OnesCount64(otherSum.tiles[0])+bits.OnesCount64(otherSum.tiles[1]) <= 2
	switch {
	case computeWeight(primary) >= 3*otherWeight, computeWeight(primary) >= 1.5*otherWeight && !travelled, isNoise && computeWeight(primary) >= otherWeight/2:
		return primary, 0, Stationary
	case travelled || otherSum.clusterCount > 1:
		return nil, 0, Moving
	}
	return nil, 0, Conflicting
}

type clusterSum struct {
	cluster
	clusterCount int
}

// sumOtherClusters sums the clusters other than except, omitting those not observed in the half year before now.
func sumOtherClusters(clusters []cluster, except *cluster, now Hour) clusterSum {
	var sum clusterSum
	for i := range clusters {
		switch h := &clusters[i]; {
		case h == except:
		case h.Last+year/2 < now:
			sum.Last = max(sum.Last, h.Last)
		default:
			sum.Merge(&h.Tile)
			sum.tiles = tileSet{sum.tiles[0] | h.tiles[0], sum.tiles[1] | h.tiles[1]}
			sum.clusterCount++
		}
	}
	return sum
}

// hasMoved reports whether a station was relocated to cluster latest. Weaker confirmation requires a longer duration.
func hasMoved(latest *cluster, before *clusterSum) bool {
	if latest.First < before.Last {
		return false
	}
	isConfirmed := latest.Devices.Count() > 1 || latest.Devices == before.Devices
	switch duration := latest.Last - latest.First; {
	case before.clusterCount == 0 || duration >= month:
		return true
	case before.clusterCount == 1:
		return isConfirmed && latest.Last >= before.Last+day && (latest.Count > 2 || latest.Count >= before.Count)
	default:
		return isConfirmed && duration >= 7*day
	}
}

// Footprint is the circle in which a station is observed. Radius is 0 if the station is unusable.
type Footprint struct {
	Centre   geo.Point
	Radius   float32
	since    Hour // the station was at another position before this hour
	HasTiles bool // whether the footprint summarises tiles, which give a more precise position
}

func (f *Footprint) IsUsableAt(hour Hour) bool { return f.Radius > 0 && hour >= f.since }

func (f Footprint) ImprovesOn(old Footprint) bool {
	return f.Radius > 0 && (old.Radius == 0 || f.Radius < old.Radius*2/3 || f.Centre.DistanceTo(old.Centre) > float64(old.Radius))
}

// Overlaps reports whether the gap between the two circles is at most maxGap metres.
func (f *Footprint) Overlaps(other *Footprint, projection geo.Projection, maxGap float64) bool {
	return projection.Project(f.Centre).SquaredDistanceTo(projection.Project(other.Centre)) <= geo.Square(float64(f.Radius+other.Radius)+maxGap)
}
