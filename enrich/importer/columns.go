package importer

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"spoor/internal/table"
	"spoor/schema"
)

// The accepted names of each column, the canonical one first.
const (
	bssidNames     = "bssid mac macaddress netid"
	ssidNames      = "ssid essid"
	latNames       = "lat latitude trilat"
	lonNames       = "lon lng long longitude trilong"
	radiusNames    = "radius range accuracy"
	radioNames     = "radio radiotype"
	mccNames       = "mcc"
	mncNames       = "net mnc"
	areaNames      = "area lac tac"
	cellNames      = "cell cellid cid"
	firstSeenNames = "FirstSeen"
	wigleLatNames  = "CurrentLatitude"
)

func listKnownColumns() []string {
	return strings.Fields(strings.Join([]string{
		bssidNames, ssidNames, latNames, lonNames, radiusNames, radioNames, mccNames, mncNames, areaNames, cellNames, firstSeenNames, wigleLatNames,
	}, " "))
}

// columnReader resolves column indexes, and parses the fields common to all formats.
type columnReader struct {
	*table.Reader
	missingColumns []string
}

func (c *columnReader) findOptional(names string) int { return c.FindColumn(strings.Fields(names)...) }

func (c *columnReader) findRequired(names string) int {
	index := c.findOptional(names)
	if index < 0 {
		c.missingColumns = append(c.missingColumns, strings.Fields(names)[0])
	}
	return index
}

type positionColumns struct {
	degrees, hemispheres [2]int // by axis
	radius               int
}

func (c *columnReader) findPosition(latNames, lonNames, radiusNames string) positionColumns {
	return positionColumns{
		degrees:     [2]int{c.findRequired(latNames), c.findRequired(lonNames)},
		hemispheres: [2]int{slices.IndexFunc(c.Header, schema.Latitude.IsHemisphereName), slices.IndexFunc(c.Header, schema.Longitude.IsHemisphereName)},
		radius:      c.findOptional(radiusNames),
	}
}

func (c *columnReader) readDegrees(indexes positionColumns, axis schema.Axis) (float64, error) {
	cell := c.Cell(indexes.degrees[axis])
	degrees, err := c.ParseDegrees(cell)
	if err != nil {
		if degrees = axis.ParseDegrees(schema.Text(cell)); math.IsNaN(degrees) {
			return 0, err
		}
	}
	hemisphere := c.Cell(indexes.hemispheres[axis])
	if hemisphere == "" {
		return degrees, nil
	}
	signed, ok := axis.ApplyHemisphere(degrees, hemisphere)
	if !ok {
		return 0, fmt.Errorf("%.20q is not the hemisphere of %.40s", hemisphere, cell)
	}
	return signed, nil
}

// readPosition returns the row's position, with an Accuracy of 0 if it has no radius.
func (c *columnReader) readPosition(indexes positionColumns) (schema.Position, rejection) {
	lat, latErr := c.readDegrees(indexes, schema.Latitude)
	lon, lonErr := c.readDegrees(indexes, schema.Longitude)
	if err := cmp.Or(latErr, lonErr); err != nil {
		return schema.Position{}, rejection{"unreadable position", err}
	}
	if !schema.IsValidCoordinate(lat, lon) {
		return schema.Position{}, rejection{reason: "impossible position, or 0,0"}
	}
	if c.Cell(indexes.radius) == "" {
		return schema.NewGPSFix(lat, lon, 0), rejection{}
	}
	radius, err := c.ParseFloat(c.Cell(indexes.radius))
	if err != nil {
		return schema.Position{}, rejection{"unreadable radius", err}
	}
	return schema.NewGPSFix(lat, lon, radius), rejection{}
}

func (c *columnReader) readMAC(column int) (schema.MAC, rejection) {
	switch mac, ok := schema.ParseMAC(c.Cell(column)); {
	case !ok:
		_, err := table.ParseFloatID(c.Cell(column)) // a spreadsheet converts an address of only digits to a number
		return 0, rejection{"unreadable BSSID", err}
	case !mac.Valid():
		return 0, rejection{reason: "placeholder BSSID"}
	default:
		return mac, rejection{}
	}
}

// parseCellID parses a cell id from radioName and its MCC, MNC, area and number.
func (c *columnReader) parseCellID(radioName string, parts [4]string) (schema.CellID, rejection) {
	radio, ok := schema.ParseRadio(radioName)
	if !ok {
		return schema.CellID{}, rejection{reason: "unknown radio"}
	}
	var n [4]int64
	for i, limit := range [...]int64{math.MaxUint16, math.MaxUint16, math.MaxUint32, math.MaxInt64} {
		var err error
		if n[i], err = c.ParseInt(parts[i]); err != nil {
			return schema.CellID{}, rejection{"unreadable cell id", err}
		}
		if n[i] < 0 || n[i] > limit {
			n[i] = limit // CellID.Valid rejects this value
		}
	}
	id := schema.CellID{Radio: radio, MCC: uint16(n[0]), MNC: uint16(n[1]), Area: uint32(n[2]), Cell: uint64(n[3])}
	if !id.Valid() {
		return id, rejection{reason: "placeholder or impossible cell id"}
	}
	return id, rejection{}
}
