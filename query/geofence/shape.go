package geofence

import (
	"math"
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/paulmach/orb"
	"github.com/paulmach/orb/planar"

	"spoor/schema"
)

// longitudeShifts are the offsets in degrees at which a position can appear on an unwrapped plane.
var longitudeShifts = [...]int64{0, 360, -360}

// Shape is a geofence's area, which includes its boundary. It is safe for concurrent use.
type Shape struct {
	polygons   orb.MultiPolygon
	bound      orb.Bound
	pointCount int

	testCount atomic.Int64
	getRaster func() *raster
}

// A raster takes about as long to build as rasterMinTests tests of the polygons, and does not speed up those of a few points.
const (
	rasterMinTests  = 200
	rasterMinPoints = 32
)

// newShape modifies o. A nil outline gives the empty shape.
func newShape(o outline) *Shape {
	s := &Shape{pointCount: o.countPoints()}
	s.polygons, s.bound = o.unwrap()
	s.getRaster = sync.OnceValue(s.buildRaster)
	return s
}

// estimateBytes includes the raster, which has at most 4 cells for each point.
func (s *Shape) estimateBytes() int { return 256 + 64*len(s.polygons) + 20*s.pointCount }

func (s *Shape) buildRaster() *raster {
	r := newRaster(s.bound.Pad(cellMargin), 1<<(bits.Len(uint(4*s.pointCount)>>1)/2))
	r.addPolygons(s.polygons)
	return r
}

func (s *Shape) containsPosition(p *schema.Position) bool {
	return isInBound(s.bound, p, s.containsPoint)
}

// isInBound reports whether p, at one of longitudeShifts, is a point in b that accept accepts.
func isInBound(b orb.Bound, p *schema.Position, accept func(orb.Point) bool) bool {
	for _, shift := range longitudeShifts {
		point := position{int64(p.Lon) + shift*unitsPerDegree, int64(p.Lat)}.toPoint()
		if b.Contains(point) && accept(point) {
			return true
		}
	}
	return false
}

func (s *Shape) containsPoint(point orb.Point) bool {
	if s.pointCount >= rasterMinPoints && (s.testCount.Load() >= rasterMinTests || s.testCount.Add(1) >= rasterMinTests) {
		if c := s.getRaster().getCoverage(point); c != partlyCovered {
			return c == fullyCovered
		}
	}
	return planar.MultiPolygonContains(s.polygons, point)
}

// A district is a square of districtSide by districtSide places.
const (
	districtSide    = 32
	placeDegrees    = 360.0 / (1 << 18)
	districtDegrees = districtSide * placeDegrees
)

// ListDistricts returns the first place of each district that overlaps s's bounding box. ok is false if there are more than limit.
func (s *Shape) ListDistricts(limit int) (districts []schema.Place, ok bool) {
	const columnCount, rowCount = int(360 / districtDegrees), int(180 / districtDegrees)
	toIndex := func(degrees float64) int { return int(math.Floor(degrees / districtDegrees)) }
	b := s.bound.Pad(cellMargin)
	firstRow, lastRow := max(toIndex(b.Min[1]+90), 0), min(toIndex(b.Max[1]+90), rowCount-1)
	firstColumn := toIndex(b.Min[0] + 180)
	lastColumn := min(toIndex(b.Max[0]+180), firstColumn+columnCount-1)
	if (lastRow-firstRow+1)*(lastColumn-firstColumn+1) > limit {
		return nil, false
	}
	for row := firstRow; row <= lastRow; row++ {
		for column := firstColumn; column <= lastColumn; column++ {
			lat, lon := (float64(row)+0.5)*districtDegrees-90, (float64((column+columnCount)%columnCount)+0.5)*districtDegrees-180
			districts = append(districts, schema.PlaceAt(lat, lon).District())
		}
	}
	return districts, true
}

// ClassifyPlaces returns the places of a district that are entirely inside s, and those that its boundary may cross.
func (s *Shape) ClassifyPlaces(district schema.Place) (inside, boundary []schema.Place) {
	lat, lon := district.Centre()
	west, south := lon-placeDegrees/2, lat-placeDegrees/2
	var r *raster
	for _, shift := range longitudeShifts {
		b := orb.Bound{Min: orb.Point{west + float64(shift), south}, Max: orb.Point{west + float64(shift) + districtDegrees, south + districtDegrees}}
		if !s.bound.Intersects(b.Pad(cellMargin)) {
			continue
		}
		if r == nil {
			r = newRaster(b, districtSide)
		}
		r.bound = b
		r.addPolygons(s.polygons)
	}
	for i := 0; r != nil && i < len(r.cells); i++ {
		if r.cells[i] == notCovered {
			continue
		}
		place := schema.PlaceAt(lat+float64(i/districtSide)*placeDegrees, lon+float64(i%districtSide)*placeDegrees)
		if r.cells[i] == fullyCovered {
			inside = append(inside, place)
		} else {
			boundary = append(boundary, place)
		}
	}
	return inside, boundary
}
