package query

import (
	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap"
	"spoor/schema"
)

const (
	// placeDegrees is the side of a place's geohash cell, which is 153 m of latitude.
	placeDegrees    = 180.0 / (1 << 17)
	metresPerDegree = 111_194.0
	// maxPlaceRadius bounds the distance in metres from a place's centre to its corners.
	maxPlaceRadius = 109
)

// Circle has a centre in degrees and a radius in metres.
type Circle struct{ Lat, Lon, Radius float64 }

// Contains reports whether a point is inside c or on its edge.
func (c Circle) Contains(lat, lon float64) bool {
	return schema.DistanceMetres(c.Lat, c.Lon, lat, lon) <= c.Radius
}

func (s *segmentEvaluator) EstimateNear(c Circle, w schema.Window) (Estimate, error) {
	isLinked, notIndexedErr := s.usesPostings(schema.PlaceName)
	var inside, boundary []bitmap.Key
	ok := notIndexedErr == nil
	if ok {
		inside, boundary, ok = s.listPlaceKeys(c)
	}
	if !ok {
		return s.estimateUpperBound([]condition{newActivityCondition()}, w)
	}
	insideEstimate, err := s.estimateCondition(&condition{isLinked, []alternative{{keys: inside}}}, w)
	if err != nil {
		return Estimate{}, err
	}
	visitors, err := s.selectByKeys(isLinked, boundary, w)
	if err != nil {
		return Estimate{}, err
	}
	return insideEstimate.Or(Estimate{entitySet{Bitmap: roaring.New()}, entitySet{Bitmap: visitors}}), nil
}

// listPlaceKeys returns the places that are entirely inside c, and those that may intersect its edge. ok is false past maxSegmentKeys. It
// scans each row of places outwards from the circle's meridian, which is correct at the poles and the antimeridian.
func (s *segmentEvaluator) listPlaceKeys(c Circle) (inside, boundary []bitmap.Key, ok bool) {
	const columns = int(360 / placeDegrees)
	centre := func(n int, origin float64) float64 { return origin + (float64(n)+0.5)*placeDegrees }
	radiusDegrees, centreColumn := (c.Radius+maxPlaceRadius)/metresPerDegree, int((c.Lon+180)/placeDegrees)
	for row := int((max(c.Lat-radiusDegrees, -90) + 90) / placeDegrees); centre(row, -90) < min(c.Lat+radiusDegrees+placeDegrees, 90); row++ {
		for _, direction := range [...]struct{ start, step int }{{centreColumn, 1}, {centreColumn - 1, -1}} {
			for n := range columns / 2 {
				y, x := centre(row, -90), centre((direction.start+n*direction.step+columns)%columns, -180)
				distance := schema.DistanceMetres(c.Lat, c.Lon, y, x)
				if distance > c.Radius+maxPlaceRadius {
					break
				}
				if s.placeCount++; s.placeCount > maxSegmentKeys {
					return nil, nil, false
				}
				if key := bitmap.NewKey(schema.PlaceName, schema.PlaceAt(y, x).Value()); distance <= c.Radius-maxPlaceRadius {
					inside = append(inside, key)
				} else {
					boundary = append(boundary, key)
				}
			}
		}
	}
	return inside, boundary, true
}
