// Package geo is the planar geometry of positions: points, local projections and weighted medians.
package geo

import (
	"math"

	"spoor/schema"
)

const (
	unitsPerDegree = 1e7
	MetresPerUnit  = 111_195 / unitsPerDegree
	MaxLongitude   = 180 * unitsPerDegree
)

// Point is a latitude and longitude, in 1e-7 degrees.
type Point struct{ Lat, Lon int32 }

func FromPosition(p *schema.Position) Point { return Point{p.Lat, p.Lon} }

func (p Point) Degrees() (lat, lon float64) {
	return float64(p.Lat) / unitsPerDegree, float64(p.Lon) / unitsPerDegree
}

func (p Point) DistanceTo(q Point) float64 {
	lat1, lon1 := p.Degrees()
	lat2, lon2 := q.Degrees()
	return schema.DistanceMetres(lat1, lon1, lat2, lon2)
}

// wrapLongitude wraps a longitude, or the difference of two, to ±180°.
func wrapLongitude(lon int64) int64 {
	switch {
	case lon > MaxLongitude:
		return lon - 2*MaxLongitude
	case lon < -MaxLongitude:
		return lon + 2*MaxLongitude
	}
	return lon
}

// Vec is an offset in metres east and north of a projection's origin.
type Vec struct{ X, Y float64 }

func (v Vec) AddScaled(w Vec, factor float64) Vec { return Vec{v.X + w.X*factor, v.Y + w.Y*factor} }

func (v Vec) SquaredDistanceTo(w Vec) float64 { return Square(v.X-w.X) + Square(v.Y-w.Y) }

func Square(x float64) float64 { return x * x }

// Projection is a local equirectangular projection, which is continuous across the antimeridian.
type Projection struct {
	origin           Point
	metresPerLonUnit float64 // the length of one longitude unit at the origin
}

func NewProjection(p Point) Projection {
	// This series is within 0.1% of the cosine up to 80 degrees, at a third of the cost.
	x := Square(float64(p.Lat) * (math.Pi / MaxLongitude))
	cosine := 1 - x*(1.0/2-x*(1.0/24-x*(1.0/720-x*(1.0/40320))))
	return Projection{p, MetresPerUnit * cosine}
}

func (pr Projection) Project(p Point) Vec {
	return Vec{float64(wrapLongitude(int64(p.Lon)-int64(pr.origin.Lon))) * pr.metresPerLonUnit, float64(int64(p.Lat)-int64(pr.origin.Lat)) * MetresPerUnit}
}

func (pr Projection) Unproject(v Vec) Point {
	lat := int64(pr.origin.Lat) + int64(v.Y*(1/MetresPerUnit))
	lon := int64(pr.origin.Lon) + min(max(int64(v.X/pr.metresPerLonUnit), -MaxLongitude), MaxLongitude)
	return Point{int32(min(max(lat, -MaxLongitude/2), MaxLongitude/2)), int32(wrapLongitude(lon))}
}

// Candidate is a possible position of a device, with its probability P.
type Candidate struct {
	At Vec
	P  float64
}

func Normalize(candidates []Candidate) {
	total := 0.0
	for _, c := range candidates {
		total += c.P
	}
	for i := range candidates {
		candidates[i].P *= 1 / total
	}
}

// ComputeSoftMedian approximates the mean of candidates within smoothing metres of each other, and otherwise their geometric median. Their
// P must sum to 1.
func ComputeSoftMedian(candidates []Candidate, smoothing float64, iterations int) Vec {
	var at Vec
	for _, c := range candidates {
		at = at.AddScaled(c.At, c.P)
	}
	for range iterations {
		var sum Vec
		total := 0.0
		for _, c := range candidates {
			w := c.P / math.Sqrt(at.SquaredDistanceTo(c.At)+smoothing*smoothing)
			sum, total = sum.AddScaled(c.At, w), total+w
		}
		at = Vec{sum.X / total, sum.Y / total}
	}
	return at
}

// ComputeSpread returns the mean square distance of candidates from at. Their P must sum to 1.
func ComputeSpread(candidates []Candidate, at Vec) (spread float64) {
	for _, c := range candidates {
		spread += c.P * at.SquaredDistanceTo(c.At)
	}
	return spread
}
