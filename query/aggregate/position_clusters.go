package aggregate

import (
	"cmp"
	"encoding/binary"
	"maps"
	"math"
	"slices"

	"spoor/internal/wire"
	"spoor/schema"
)

// MaxPositionClusters limits the position clusters of an overview.
const MaxPositionClusters = 600

// PositionCluster aggregates one source's positions in one grid cell. The grid is the finest, from about 11 m, within MaxPositionClusters.
type PositionCluster struct {
	Lat    float64     `json:"lat" doc:"The mean of its positions."`
	Lon    float64     `json:"lon"`
	Radius float64     `json:"radius" doc:"The mean accuracy in metres, or 0 if no position has one."`
	Source string      `json:"source"`
	Count  int64       `json:"count"`
	First  schema.Time `json:"first"`
	Last   schema.Time `json:"last"`
	Place  string      `json:"place,omitempty" doc:"The place of the newest position, if it has one."`
}

type gridKey struct {
	row, column int32
	source      schema.Source
}

type clusterSum struct {
	gridKey
	lat, lon, accuracy, accuracyCount, count int64
	first, last                              schema.Time
	newest                                   schema.Position
}

func (s *clusterSum) merge(other *clusterSum) {
	s.lat, s.lon, s.count = s.lat+other.lat, s.lon+other.lon, s.count+other.count
	s.accuracy, s.accuracyCount, s.first = s.accuracy+other.accuracy, s.accuracyCount+other.accuracyCount, min(s.first, other.first)
	if other.last >= s.last {
		s.last, s.newest = other.last, other.newest
	}
}

// clusterGrid aggregates positions into clusters. The zero value is ready to use.
type clusterGrid struct {
	level   int
	sums    map[gridKey]*clusterSum
	lastSum *clusterSum
}

func (g *clusterGrid) add(e *schema.Event) {
	if p := &e.Position; p.Source != schema.NoSource {
		g.addSum(&clusterSum{lat: int64(p.Lat), lon: int64(p.Lon), accuracy: int64(p.Accuracy), accuracyCount: int64(min(p.Accuracy, 1)), count: 1,
			first: e.Time, last: e.Time, newest: schema.Position{Lat: p.Lat, Lon: p.Lon, Accuracy: p.Accuracy, Source: p.Source}})
	}
}

// addSum adds a cluster of a grid that is no coarser than g, and overwrites its key.
func (g *clusterGrid) addSum(s *clusterSum) {
	const baseShift = 10 // 2^10 units of 1e-7 degrees
	s.gridKey = gridKey{s.newest.Lat >> (baseShift + g.level), s.newest.Lon >> (baseShift + g.level), s.newest.Source}
	if g.lastSum == nil || g.lastSum.gridKey != s.gridKey {
		g.lastSum = g.sums[s.gridKey]
	}
	if g.lastSum != nil {
		g.lastSum.merge(s)
		return
	}
	if g.sums == nil {
		g.sums = map[gridKey]*clusterSum{}
	}
	if g.sums[s.gridKey] = new(*s); len(g.sums) > MaxPositionClusters {
		g.coarsen(g.level + 1)
	}
}

func (g *clusterGrid) coarsen(minLevel int) {
	if g.level < minLevel {
		finer := *g
		*g = clusterGrid{level: minLevel}
		g.merge(&finer)
	}
}

func (g *clusterGrid) merge(other *clusterGrid) {
	g.coarsen(other.level)
	for _, s := range other.sums {
		g.addSum(s)
	}
}

// encode returns the stored form, whose times count from start.
func (g *clusterGrid) encode(start schema.Time) []byte {
	encoded, previous := []byte{byte(g.level)}, &clusterSum{first: start}
	for _, s := range slices.SortedFunc(maps.Values(g.sums), func(a, b *clusterSum) int { return cmp.Compare(a.first, b.first) }) {
		lat, lon := int64(s.newest.Lat), int64(s.newest.Lon)
		encoded = append(encoded, byte(s.source))
		for _, n := range [...]int64{lat - int64(previous.newest.Lat), lon - int64(previous.newest.Lon), int64(s.newest.Accuracy), s.count,
			s.lat - lat*s.count, s.lon - lon*s.count, s.accuracy, s.count - s.accuracyCount, int64(s.first - previous.first), int64(s.last - s.first)} {
			encoded = binary.AppendVarint(encoded, n)
		}
		previous = s
	}
	return encoded
}

// addEncoded merges the output of encode into g.
func (g *clusterGrid) addEncoded(r *wire.Reader, start schema.Time) {
	g.coarsen(int(r.Byte()))
	for s := (clusterSum{first: start}); r.Len() > 0; {
		s.newest.Source = schema.Source(r.Byte())
		s.newest.Lat += int32(r.ReadInt())
		s.newest.Lon += int32(r.ReadInt())
		s.newest.Accuracy, s.count = uint32(r.ReadInt()), r.ReadInt()
		s.lat, s.lon = r.ReadInt()+int64(s.newest.Lat)*s.count, r.ReadInt()+int64(s.newest.Lon)*s.count
		s.accuracy, s.accuracyCount = r.ReadInt(), s.count-r.ReadInt()
		s.first += schema.Time(r.ReadInt())
		if s.last = s.first + schema.Time(r.ReadInt()); s.count <= 0 || s.newest.Source > schema.FromTrack {
			r.MarkCorrupt()
			return
		}
		g.addSum(&s)
	}
}

// ListClusters returns the position clusters by descending count.
func (d *Details) ListClusters() []PositionCluster {
	g := &d.grid
	clusters := make([]PositionCluster, 0, len(g.sums))
	for _, s := range g.sums {
		mean := schema.Position{Lat: int32(s.lat / s.count), Lon: int32(s.lon / s.count), Accuracy: uint32(s.accuracy / max(s.accuracyCount, 1))}
		cluster := PositionCluster{Radius: math.Ceil(mean.Radius()), Source: s.source.String(), Count: s.count, First: s.first, Last: s.last}
		if cluster.Lat, cluster.Lon = mean.Degrees(); s.newest.HasPlace() {
			cluster.Place = s.newest.Place().Value().String()
		}
		clusters = append(clusters, cluster)
	}
	slices.SortFunc(clusters, func(a, b PositionCluster) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.First, b.First), cmp.Compare(a.Lat, b.Lat), cmp.Compare(a.Source, b.Source))
	})
	return clusters
}
