package geofence

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"spoor/internal/testutil"
)

const triangle = `{"type":"Polygon","coordinates":[[[1,2],[3,2],[3,4.5],[1,2]]]}`

func formatCollection(members string, features ...string) string {
	return `{"type":"FeatureCollection","features":[` + strings.Join(features, ",") + `]` + members + `}`
}

func formatFeature(members string) string {
	return `{"type":"Feature","geometry":` + triangle + members + `}`
}

func TestParseGeoJSONReadsEditorsOutput(t *testing.T) {
	for _, c := range []struct{ text, nameProperty, expectedNames string }{
		{triangle, "", ""},
		{"\ufeff" + formatFeature(`,"properties":null,"id":"mall"`) + "\r\n", "", "mall"},
		{formatCollection("", formatFeature(`,"properties":{},"id":0`)), "", ""},
		{formatCollection(`,"name":"layer","crs":{"type":"name","properties":{"name":"urn:ogc:def:crs:OGC:1.3:CRS84"}}`,
			formatFeature(`,"properties":{"NAME":" 商场 "}`), formatFeature(`,"properties":{"name":12}`)), "", "商场,12"},
		{formatFeature(`,"properties":{"name":"a","Code":"b"},"crs":{"type":"name","properties":{"name":"EPSG:4326"}}`), "code", "b"},
		{`{"coordinates":[[[[1,2,50],[3,2,0],[3,2,9],[3,45e-1,null]]]],"bbox":[1,2,3,4.5],"crs":null,"type":"MultiPolygon"}`, "", ""},
	} {
		definitions, err := ParseGeoJSON(strings.NewReader(c.text), c.nameProperty)
		testutil.RequireNoError(t, err)
		var names []string
		for _, d := range definitions {
			decoded, err := decodeOutline(d.encodedOutline)
			testutil.RequireNoError(t, err)
			if geometry, _ := json.Marshal(decoded.toGeometry()); string(geometry) != triangle {
				t.Errorf("%s: got the geometry %s", c.text, geometry)
			}
			names = append(names, d.Name)
		}
		if strings.Join(names, ",") != c.expectedNames {
			t.Errorf("%s: got the names %q, expected %q", c.text, names, c.expectedNames)
		}
	}
}

func TestParseGeoJSONNamesTheCauseOfAnError(t *testing.T) {
	formatPolygon := func(ring string) string { return `{"type":"Polygon","coordinates":[[` + ring + `]]}` }
	projected := `{"type":"Feature","geometry":` + formatPolygon(`[12957000,4852000],[12958000,4852000],[12958000,4853000]`) + `}`
	var longRing strings.Builder
	for i := range MaxPoints {
		fmt.Fprintf(&longRing, "[%d,1],", i%2)
	}
	for _, c := range [][2]string{
		{formatCollection(`,"crs":{"type":"name","properties":{"name":"urn:ogc:def:crs:EPSG::3857"}}`, projected), `the crs "urn:ogc:def:crs:EPSG::3857"`},
		{formatFeature(`,"crs":{"type":"EPSG","properties":{"code":24326}}`), `the crs "EPSG:24326"`},
		{formatCollection("", formatFeature(""), projected), "feature 2: the coordinates of the Polygon: the position [12957000,4852000] is out of range"},
		{formatPolygon(`[39,116],[40,116],[40,117]`), "expected [longitude, latitude]"},
		{formatPolygon(`[1,2],[3],[3,4]`), "got [3]"},
		{formatPolygon(`[1,2],[3,null],[3,4]`), "got [3,null]"},
		{formatPolygon(`[1,2],null,[3,4],[5,9]`), "got null"},
		{formatPolygon(`[1,2],[3,4],[3,4],[1,2]`), "fewer than 3 distinct points"},
		{formatPolygon(longRing.String() + "[5,5]"), "limit of 100000 points"},
		{`{"type":"Polygon","coordinates":[[1,2],[3,4],[5,9]]}`, "got 1"},
		{`{"type":"MultiPolygon","coordinates":[]}`, "is empty"},
		{`{"type":"LineString","coordinates":[[1,2],[3,4]]}`, `got the type "LineString"`},
		{`{"type":"Feature","geometry":null}`, "no geometry"},
		{formatCollection(""), "no features"},
		{triangle[:30], "invalid GeoJSON"},
		{triangle + triangle, "invalid GeoJSON"},
		{"[]", "unexpected JSON"},
	} {
		if _, err := ParseGeoJSON(strings.NewReader(c[0]), ""); err == nil || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("%.150s: got the error %v, expected %q", c[0], err, c[1])
		}
	}
}

func FuzzParseGeoJSON(f *testing.F) {
	f.Add(formatCollection(`,"crs":null`, formatFeature(`,"properties":{"name":"a"}`)))
	f.Add(`{"type":"MultiPolygon","coordinates":[[[[170,-90],[-180,-10],[180,90]],[[0,0],[540,1],[2,2]]]]}`)
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = decodeOutline([]byte(text)) // must not panic
		definitions, err := ParseGeoJSON(strings.NewReader(text), "")
		for i := 0; err == nil && i < len(definitions); i++ {
			decoded, err := decodeOutline(definitions[i].encodedOutline)
			testutil.RequireNoError(t, err)
			if s := newShape(decoded); s.bound != definitions[i].bound || s.getRaster().getCoverage(s.polygons[0][0][0]) == notCovered {
				t.Errorf("the bound %v differs from %v, or the raster omits a vertex", s.bound, definitions[i].bound)
			}
		}
	})
}
