package geofence

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/paulmach/orb"

	"spoor/internal/table"
)

const (
	// MaxGeofences limits the geofences of a store.
	MaxGeofences = 20_000
	// MaxPoints limits the positions of one geofence, in all its rings.
	MaxPoints     = 100_000
	minRingPoints = 4
	// maxLongitude admits a shape that was drawn on an adjacent copy of a web map's world.
	maxLongitude = 540
)

// Definition is a valid geofence that can be saved.
type Definition struct {
	// Name is empty if the GeoJSON has none.
	Name string

	encodedOutline []byte
	pointCount     int
	bound          orb.Bound
}

// object has the members of any GeoJSON object. Package orb/geojson is not used: it reads a whole collection into memory, and takes a
// missing coordinate for 0.
type object struct {
	Type        string                    `json:"type"`
	CRS         jsontext.Value            `json:"crs"`
	ID          jsontext.Value            `json:"id"`
	Properties  map[string]jsontext.Value `json:"properties"`
	Geometry    *object                   `json:"geometry"`
	Coordinates jsontext.Value            `json:"coordinates"`
}

// featureList converts each feature as it is read, so that memory holds only encoded outlines.
type featureList struct {
	nameProperty string
	definitions  []Definition
	// err is reported after the collection's crs, which may follow the features, and would explain it.
	err error
}

func (l *featureList) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	if token, err := decoder.ReadToken(); err != nil || token.Kind() != '[' {
		return cmp.Or(err, errors.New("features must be an array"))
	}
	for number := 1; decoder.PeekKind() != ']'; number++ {
		var feature object
		if number > MaxGeofences {
			return fmt.Errorf("the collection exceeds the limit of %d features", MaxGeofences)
		} else if err := json.UnmarshalDecode(decoder, &feature); err != nil {
			return err
		} else if l.err != nil {
			continue
		}
		d, err := feature.toDefinition(l.nameProperty)
		if l.definitions = append(l.definitions, d); err != nil {
			l.err = fmt.Errorf("feature %d: %w", number, err)
		}
	}
	_, err := decoder.ReadToken()
	return err
}

// ParseGeoJSON reads a Polygon, a MultiPolygon, a Feature of one, or a FeatureCollection of those, and returns at least one definition.
// A feature's name is its property nameProperty, in any case. The default is "name", or else the feature's id if that is a string.
func ParseGeoJSON(r io.Reader, nameProperty string) ([]Definition, error) {
	var root struct {
		object
		Features featureList `json:"features"`
	}
	root.Features.nameProperty = nameProperty
	if err := json.UnmarshalRead(table.DecodeText(r), &root); err != nil {
		return nil, describeJSONError(err)
	}
	if root.Type != "FeatureCollection" {
		d, err := root.toDefinition(nameProperty)
		return []Definition{d}, err
	}
	if len(root.Features.definitions) == 0 {
		return nil, errors.New("the FeatureCollection has no features")
	}
	return root.Features.definitions, cmp.Or(checkCRS(root.CRS), root.Features.err)
}

func describeJSONError(err error) error {
	if semantic, ok := errors.AsType[*json.SemanticError](err); ok && semantic.Err != nil {
		return semantic.Err
	} else if ok {
		return fmt.Errorf("invalid GeoJSON: unexpected JSON token %s at %.100q", semantic.JSONKind, cmp.Or(semantic.JSONPointer, "/"))
	}
	return fmt.Errorf("invalid GeoJSON: %w", err)
}

func (o *object) toDefinition(nameProperty string) (Definition, error) {
	d, geometry := Definition{Name: o.findName(nameProperty)}, o
	if o.Type == "Feature" {
		if geometry = o.Geometry; geometry == nil {
			return d, errors.New("the Feature has no geometry")
		}
	}
	if err := cmp.Or(checkCRS(o.CRS), checkCRS(geometry.CRS)); err != nil {
		return d, err
	}
	parsed, err := geometry.parseOutline()
	if err == nil {
		d.encodedOutline, d.pointCount = parsed.encode(), parsed.countPoints()
		_, d.bound = parsed.unwrap()
	}
	return d, err
}

func (o *object) findName(nameProperty string) string {
	key := cmp.Or(nameProperty, "name")
	value := o.Properties[key]
	for _, other := range slices.Sorted(maps.Keys(o.Properties)) {
		if value == nil && strings.EqualFold(other, key) {
			value = o.Properties[other]
		}
	}
	if value.Kind() == '0' {
		return string(value)
	}
	if value.Kind() != '"' && nameProperty == "" { // an editor numbers its features from 0 in every file, so a numeric id is no name
		value = o.ID
	}
	name, _ := jsontext.AppendUnquote(nil, value) // anything but a string gives no name
	return strings.TrimSpace(string(name))
}

// geographicCRSPattern matches WGS 84 in degrees, and NAD83 and ETRS89, which are within 2 m of it.
var geographicCRSPattern = regexp.MustCompile(`(?i)(^|[:/])(CRS:?84h?|4326|4979|4269|4258)$`)

// checkCRS checks the crs member of the 2008 GeoJSON specification, which QGIS and GDAL still write.
func checkCRS(member jsontext.Value) error {
	if len(member) == 0 || member.Kind() == 'n' {
		return nil
	}
	var crs struct {
		Properties struct {
			Name string `json:"name"`
			Code int    `json:"code"`
		} `json:"properties"`
	}
	name := string(member)
	if json.Unmarshal(member, &crs) == nil && crs.Properties.Code != 0 {
		name = fmt.Sprint("EPSG:", crs.Properties.Code)
	}
	if name = cmp.Or(crs.Properties.Name, name); geographicCRSPattern.MatchString(name) {
		return nil
	}
	return fmt.Errorf("the crs %.100q is not WGS 84 longitude and latitude: export the layer as EPSG:4326", name)
}

func (o *object) parseOutline() (parsed outline, err error) {
	tooManyPoints := fmt.Errorf("the geometry exceeds the limit of %d points: simplify it", MaxPoints)
	switch {
	case o.Type != "Polygon" && o.Type != "MultiPolygon":
		return nil, fmt.Errorf("a geofence must be a Polygon or a MultiPolygon, got the type %.40q", o.Type)
	case o.Coordinates.Kind() != '[':
		return nil, fmt.Errorf("the %s has no array of coordinates", o.Type)
	case bytes.Count(o.Coordinates, []byte("[")) > 2*MaxPoints: // rings and polygons add at most one array for every two points
		return nil, tooManyPoints
	case o.Type == "Polygon":
		parsed = make(outline, 1)
		err = json.Unmarshal(o.Coordinates, &parsed[0])
	default:
		err = json.Unmarshal(o.Coordinates, &parsed)
	}
	if err != nil {
		return nil, fmt.Errorf("the coordinates of the %s: %w", o.Type, describeJSONError(err))
	}
	if len(parsed) == 0 || slices.ContainsFunc(parsed, func(p polygon) bool { return len(p) == 0 }) {
		return nil, fmt.Errorf("the %s is empty, or has a polygon with no ring", o.Type)
	}
	for i, p := range parsed {
		for j, r := range p {
			if r = slices.Compact(r); len(r) > 0 && r[0] != r[len(r)-1] {
				r = append(r, r[0])
			}
			if p[j] = r; len(r) < minRingPoints {
				return nil, fmt.Errorf("ring %d of polygon %d has fewer than 3 distinct points", j+1, i+1)
			}
		}
	}
	if parsed.countPoints() > MaxPoints {
		return nil, tooManyPoints
	}
	return parsed, nil
}

// UnmarshalJSONFrom ignores what follows the latitude, such as an altitude.
func (p *position) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	text, err := decoder.ReadValue()
	if err != nil {
		return err
	}
	var numbers []*float64
	if json.Unmarshal(text, &numbers) != nil || len(numbers) < 2 || numbers[0] == nil || numbers[1] == nil {
		return fmt.Errorf("a position must be [longitude, latitude], got %.60s", compactJSON(text))
	}
	lon, lat := *numbers[0], *numbers[1]
	if math.Abs(lon) > maxLongitude || math.Abs(lat) > 90 {
		return fmt.Errorf("the position %.60s is out of range: expected [longitude, latitude] in degrees of WGS 84 (EPSG:4326)", compactJSON(text))
	}
	*p = position{int64(math.Round(lon * unitsPerDegree)), int64(math.Round(lat * unitsPerDegree))}
	return nil
}

func compactJSON(text jsontext.Value) string { return strings.Join(strings.Fields(string(text)), "") }

// GeoJSONFeature is a geofence as a GeoJSON Feature.
type GeoJSONFeature struct {
	Type       string   `json:"type" enum:"Feature"`
	Properties Geofence `json:"properties"`
	Geometry   Geometry `json:"geometry"`
}

// Geometry is a GeoJSON Polygon or MultiPolygon.
type Geometry struct {
	Type        string `json:"type" enum:"Polygon,MultiPolygon"`
	Coordinates any    `json:"coordinates"`
}

func (o outline) toGeometry() Geometry {
	polygons := make(orb.MultiPolygon, len(o))
	for i, p := range o {
		for _, r := range p {
			polygons[i] = append(polygons[i], r.toShiftedRing(0))
		}
	}
	if len(polygons) == 1 {
		return Geometry{"Polygon", polygons[0]}
	}
	return Geometry{"MultiPolygon", polygons}
}
