package schema

import (
	"fmt"
	"math"
)

// CRS is the coordinate reference system of input positions. Empty means WGS84.
type CRS string

// The supported systems. GCJ02 and BD09 are offset from WGS84 by hundreds of metres.
const (
	WGS84 CRS = "wgs84"
	GCJ02 CRS = "gcj02" // the system used by Amap and Tencent
	BD09  CRS = "bd09"  // the system used by Baidu, which adds an offset to GCJ02
)

// Validate returns an error unless c is a supported system or empty.
func (c CRS) Validate() error {
	if c != "" && c != WGS84 && !c.needsConversion() {
		return fmt.Errorf("unknown coordinate system %.40q: use wgs84, gcj02 or bd09", string(c))
	}
	return nil
}

// needsConversion reports whether positions in c differ from WGS84.
func (c CRS) needsConversion() bool { return c == GCJ02 || c == BD09 }

// isInChina tests the conventional bounding box outside which GCJ02 and BD09 equal WGS84.
func isInChina(lat, lon float64) bool {
	return lat >= 0.8293 && lat <= 55.8271 && lon >= 72.004 && lon <= 137.8347
}

// toWGS84 inverts the offset iteratively, with an error below 1 cm.
func (c CRS) toWGS84(lat, lon float64) (float64, float64) {
	north, east := lat, lon
	for range 4 {
		shiftedLat, shiftedLon := toGCJ02(north, east)
		if c == BD09 {
			shiftedLat, shiftedLon = toBD09(shiftedLat, shiftedLon)
		}
		north, east = north+lat-shiftedLat, east+lon-shiftedLon
	}
	return north, east
}

func toGCJ02(lat, lon float64) (float64, float64) {
	const axis, eccentricity2, radians = 6378245.0, 0.00669342162296594323, math.Pi / 180 // Krasovsky's ellipsoid
	x, y := lon-105, lat-35
	wave := func(metres, turns float64) float64 { return metres * math.Sin(turns*math.Pi) * 2 / 3 }
	ripple := wave(20, 6*x) + wave(20, 2*x)
	north := -100 + 2*x + 3*y + 0.2*y*y + 0.1*x*y + 0.2*math.Sqrt(math.Abs(x)) + ripple + wave(20, y) + wave(40, y/3) + wave(160, y/12) + wave(320, y/30)
	east := 300 + x + 2*y + 0.1*x*x + 0.1*x*y + 0.1*math.Sqrt(math.Abs(x)) + ripple + wave(20, x) + wave(40, x/3) + wave(150, x/12) + wave(300, x/30)
	sin, cos := math.Sincos(lat * radians)
	w := math.Sqrt(1 - eccentricity2*sin*sin)
	return lat + north*w*w*w/(axis*(1-eccentricity2)*radians), lon + east*w/(axis*cos*radians)
}

func toBD09(lat, lon float64) (float64, float64) {
	const frequency = math.Pi * 3000 / 180
	radius := math.Hypot(lon, lat) + 0.00002*math.Sin(lat*frequency)
	sin, cos := math.Sincos(math.Atan2(lat, lon) + 0.000003*math.Cos(lon*frequency))
	return radius*sin + 0.006, radius*cos + 0.0065
}
