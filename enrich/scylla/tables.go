package scylla

import (
	"encoding/binary"
	"math"

	"spoor/enrich"
	"spoor/store/cql"
)

const (
	versionTable   = "library_version"
	unitsPerDegree = 1e7
)

// table stores stations keyed by enrich.Key.String. A single key column lets one IN clause select any set of them.
type table struct {
	name, key string
	imported  bool // whether the table has the columns of enrich.Imported
}

func getTable(kind enrich.Kind) table {
	switch kind {
	case enrich.WiFi:
		return table{"wifi_stations", "bssid", true}
	case enrich.Cell:
		return table{"cell_stations", "cell", true}
	default:
		return table{"cell_groups", "name", false}
	}
}

func listStationTables() []table {
	return []table{getTable(enrich.WiFi), getTable(enrich.Cell), getTable(enrich.Site)}
}

func buildDefinitions() []cql.Table {
	var list []cql.Table
	for _, t := range listStationTables() {
		columns := t.key + " text PRIMARY KEY, "
		if t.imported {
			columns += "lat double, lon double, radius int, opted_out boolean, "
		}
		list = append(list, cql.Table{Name: t.name, Definition: "(" + columns + "learned blob)"})
	}
	return append(list, cql.Table{Name: versionTable, Definition: "(part text PRIMARY KEY, version bigint)"})
}

// decodeStation decodes a row of buildSelect, and reports whether either part is present.
func decodeStation(key enrich.Key, row cql.Row) (enrich.Station, bool) {
	s := enrich.Station{Key: key, Learned: row[1]}
	if len(row) > 2 {
		s.Imported = decodeImported(row[2], row[3], row[4], row[5])
	}
	return s, len(s.Learned) > 0 || s.Imported != enrich.Imported{}
}

// decodeImported ignores an incomplete or out-of-range position written by another program, but keeps its opt-out.
func decodeImported(lat, lon, radius, optedOut []byte) enrich.Imported {
	imported := enrich.Imported{OptedOut: len(optedOut) == 1 && optedOut[0] != 0}
	if len(lat) != 8 || len(lon) != 8 || len(radius) != 4 {
		return imported
	}
	y, x := math.Float64frombits(binary.BigEndian.Uint64(lat)), math.Float64frombits(binary.BigEndian.Uint64(lon))
	if metres := int32(binary.BigEndian.Uint32(radius)); math.Abs(y) <= 90 && math.Abs(x) <= 180 && metres > 0 {
		imported.Lat, imported.Lon, imported.Radius = int32(math.Round(y*unitsPerDegree)), int32(math.Round(x*unitsPerDegree)), metres
	}
	return imported
}

// parseKey is the inverse of enrich.Key.String, and rejects non-canonical forms.
func parseKey(name string) (enrich.Key, bool) {
	key, err := enrich.ParseKey(name)
	return key, err == nil && key.String() == name
}
