package geofence

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/paulmach/orb"
	"github.com/paulmach/orb/planar"

	"spoor/internal/testutil"
	"spoor/schema"
)

func parseShape(t testing.TB, geoJSON string) *Shape {
	t.Helper()
	definitions, err := ParseGeoJSON(strings.NewReader(geoJSON), "")
	testutil.RequireNoError(t, err)
	decoded, err := decodeOutline(definitions[0].encodedOutline)
	testutil.RequireNoError(t, err)
	return newShape(decoded)
}

func TestShapeContainsPositions(t *testing.T) {
	type points = [][2]float64
	pacificInside, pacificOutside := points{{175, 0}, {180, 0}, {-180, 0}, {-175, 0}}, points{{0, 1}, {165, 0}, {-165, 0}, {179, 11}}
	for name, c := range map[string]struct {
		coordinates     string
		inside, outside points
	}{
		"hole, both clockwise": {`[[[[0,0],[0,9],[9,9],[9,0],[0,0]],[[3,3],[3,6],[6,6],[6,3],[3,3]]]]`, points{{1, 1}, {9, 9}, {0, 4}, {3, 4}}, points{{4, 4}, {9.0000001, 4}}},
		"unclosed ring":        {`[[[[0,0],[9,0],[9,9]]]]`, points{{8, 1}}, points{{1, 8}}},
		"overlapping polygons": {`[[[[0,0],[6,0],[6,6],[0,6],[0,0]]],[[[3,3],[9,3],[9,9],[3,9],[3,3]]]]`, points{{4, 4}, {1, 1}, {8, 8}}, points{{1, 8}}},
		"longitudes jump":      {`[[[[170,-10],[-170,-10],[-170,10],[170,10],[170,-10]]]]`, pacificInside, pacificOutside},
		"longitudes past 180":  {`[[[[170,-10],[190,-10],[190,10],[170,10],[170,-10]]]]`, pacificInside, pacificOutside},
		"longitudes past -180": {`[[[[-190,-10],[-170,-10],[-170,10],[-190,10],[-190,-10]]]]`, pacificInside, pacificOutside},
		"vertex on both sides": {`[[[[170,-10],[180,-10],[-180,-10],[-170,-10],[-170,10],[-180,10],[180,10],[170,10],[170,-10]]]]`, pacificInside, pacificOutside},
		"cut as in RFC 7946":   {`[[[[170,-10],[180,-10],[180,10],[170,10],[170,-10]]],[[[-180,-10],[-170,-10],[-170,10],[-180,10],[-180,-10]]]]`, pacificInside, pacificOutside},
		"hole past 180":        {`[[[[170,-10],[-170,-10],[-170,10],[170,10],[170,-10]],[[-174,2],[-172,2],[-172,4],[-174,2]]]]`, pacificInside, points{{-172.5, 2.5}}},
		"adjacent world copy":  {`[[[[476,39],[477,39],[477,40],[476,39]]]]`, points{{116.9, 39.1}}, points{{116.1, 39.9}}},
		"band":                 {`[[[[-180,80],[180,80],[180,90],[-180,90],[-180,80]]]]`, points{{0, 85}, {180, 85}, {-179, 90}}, points{{0, 79}}},
		"wide triangle":        {`[[[[-100,0],[100,0],[0,50],[-100,0]]]]`, points{{0, 10}}, points{{180, 10}}},
	} {
		s := parseShape(t, `{"type":"MultiPolygon","coordinates":`+c.coordinates+`}`)
		var index boundIndex
		index.addBound(s.bound, 0)
		for i, point := range slices.Concat(c.inside, c.outside) {
			p := schema.NewGPSFix(point[1], point[0], 0)
			if actual := s.containsPosition(&p) && len(index.appendCandidates(nil, point)) == 1; actual != (i < len(c.inside)) {
				t.Errorf("%s: containment of %v is %t", name, point, actual)
			}
		}
	}
}

// generateStar returns a ring whose radius varies between half of radius and all of it.
func generateStar(random *rand.Rand, lon, lat, radius float64, pointCount int) (r ring) {
	for i := range pointCount {
		sin, cos := math.Sincos(2 * math.Pi * float64(i) / float64(pointCount))
		distance := radius * (1 + random.Float64()) / 2
		r = append(r, position{int64((lon + distance*cos) * unitsPerDegree), int64((lat + distance*sin) * unitsPerDegree)})
	}
	if random.IntN(2) == 0 {
		slices.Reverse(r)
	}
	return append(r, r[0])
}

func TestRasterAndPlacesAgreeWithPolygon(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	insideCount := 0
	for round := range 24 {
		lon, lat := []float64{116.4, 180, -0.001}[round%3], []float64{39.9, -0.002, -70, 0}[round%4]
		radius := []float64{0.001, 0.02, 0.06}[random.IntN(3)]
		o := outline{{generateStar(random, lon, lat, radius, 5+random.IntN(100)), generateStar(random, lon, lat, radius/4, 7)}}
		reference := orb.Polygon{o[0][0].toShiftedRing(0), o[0][1].toShiftedRing(0)}
		s, coverages := newShape(o), map[schema.Place]coverage{}
		districts, _ := s.ListDistricts(100)
		for _, district := range districts {
			inside, boundary := s.ClassifyPlaces(district)
			for i, place := range slices.Concat(inside, boundary) {
				if coverages[place] = partlyCovered; i < len(inside) {
					coverages[place] = fullyCovered
				}
			}
		}
		for i := range 1000 {
			sample := position{int64((lon + radius*(2*random.Float64()-1)) * unitsPerDegree), int64((lat + radius*(2*random.Float64()-1)) * unitsPerDegree)}
			if i%10 == 0 {
				sample = o[0][0][random.IntN(len(o[0][0]))]
			}
			p := schema.Position{Lon: int32(sample[0] + findShift(sample[0], 0)), Lat: int32(sample[1])}
			expected, c := planar.PolygonContains(reference, sample.toPoint()), coverages[p.Place()]
			if s.containsPosition(&p) != expected || c != partlyCovered && (c == fullyCovered) != expected {
				t.Fatalf("round %d: %v has containment %t and coverage %d, expected %t", round, sample, s.containsPosition(&p), c, expected)
			}
			if c == fullyCovered {
				insideCount++
			}
		}
	}
	if insideCount < 2000 {
		t.Errorf("only %d samples were in places that are entirely inside", insideCount)
	}
}

func TestBoundaryPlacesGrowWithPerimeter(t *testing.T) {
	s := parseShape(t, `{"type":"Polygon","coordinates":[[[116,40],[116.1,40.1],[116,40.2],[115.9,40.1]]]}`)
	districts, _ := s.ListDistricts(100)
	insideCount, boundaryCount := 0, 0
	for _, district := range districts {
		inside, boundary := s.ClassifyPlaces(district)
		insideCount, boundaryCount = insideCount+len(inside), boundaryCount+len(boundary)
	}
	// Each side crosses 73 rows and 73 columns of places, and the area is that of 10,605 places.
	if boundaryCount > 4*146+8 || insideCount < 10_605-4*146 {
		t.Errorf("got %d places inside and %d on the boundary", insideCount, boundaryCount)
	}
}
