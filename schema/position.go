package schema

import (
	"math"

	"github.com/mmcloughlin/geohash"
)

const (
	unitsPerDegree = 1e7
	earthRadius    = 6_371_000.0
	// maxPlaceAccuracy is in centimetres. A coarser position would assign a cell tower's whole coverage area to one place.
	maxPlaceAccuracy = 200 * 100

	// PlaceLength and districtLength are the lengths of their geohashes.
	PlaceLength    = 7
	districtLength = 5
)

// IsValidCoordinate reports whether lat and lon are in range and not 0,0, which receivers report without a fix.
func IsValidCoordinate(lat, lon float64) bool {
	return math.Abs(lat) <= 90 && math.Abs(lon) <= 180 && (lat != 0 || lon != 0)
}

// NewEstimate returns an estimated position, rounded to about 1 m: further digits are insignificant and compress poorly.
func NewEstimate(lat, lon, radius float64, source Source) Position {
	return Position{
		Lat:      int32(math.Round(lat*1e5)) * 100,
		Lon:      int32(math.Round(lon*1e5)) * 100,
		Accuracy: toCentimetres(max(math.Ceil(radius), 1)),
		Source:   source,
	}
}

// NewGPSFix returns a GPS position. A radius of 0 means unknown.
func NewGPSFix(lat, lon, radius float64) Position {
	return Position{
		Lat:      int32(math.Round(lat * unitsPerDegree)),
		Lon:      int32(math.Round(lon * unitsPerDegree)),
		Accuracy: toCentimetres(radius),
		Source:   FromGPS,
	}
}

func toCentimetres(metres float64) uint32 { return uint32(math.Round(min(max(metres, 0), 4e7) * 100)) }

// Degrees returns the latitude and longitude.
func (p *Position) Degrees() (lat, lon float64) {
	return float64(p.Lat) / unitsPerDegree, float64(p.Lon) / unitsPerDegree
}

// Radius returns the accuracy in metres.
func (p *Position) Radius() float64 { return float64(p.Accuracy) / 100 }

// HasPlace reports whether p has a source and an accuracy within maxPlaceAccuracy.
func (p *Position) HasPlace() bool { return p.Source != NoSource && p.Accuracy <= maxPlaceAccuracy }

// Place returns the place that contains p, regardless of its accuracy.
func (p *Position) Place() Place { return PlaceAt(p.Degrees()) }

// Place is a geohash of PlaceLength characters, as an integer.
type Place uint64

// PlaceAt returns the place that contains a point.
func PlaceAt(lat, lon float64) Place {
	// The library encodes latitude 90 as the south pole.
	return Place(geohash.EncodeIntWithPrecision(min(lat, 90-1e-9), lon, 5*PlaceLength))
}

// Centre returns the centre of p's bounding box.
func (p Place) Centre() (lat, lon float64) {
	return geohash.BoundingBoxIntWithPrecision(uint64(p), 5*PlaceLength).Center()
}

// District returns the first place of the district that contains p.
func (p Place) District() Place { return p &^ (1<<(5*(PlaceLength-districtLength)) - 1) }

// Append appends the first n characters of the geohash.
func (p Place) Append(dst []byte, n int) []byte {
	for i := range n {
		dst = append(dst, "0123456789bcdefghjkmnpqrstuvwxyz"[p>>(5*(PlaceLength-1-i))&31])
	}
	return dst
}

// DistanceMetres returns the great-circle distance between two points given in degrees.
func DistanceMetres(lat1, lon1, lat2, lon2 float64) float64 {
	const radians = math.Pi / 180
	north, east := math.Sin((lat2-lat1)*radians/2), math.Sin((lon2-lon1)*radians/2)
	haversine := north*north + math.Cos(lat1*radians)*math.Cos(lat2*radians)*east*east
	return 2 * earthRadius * math.Asin(math.Sqrt(min(haversine, 1)))
}
