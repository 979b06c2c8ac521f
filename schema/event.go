// Package schema defines the event model, decodes JSON records to events, and declares which fields are entities and dimensions.
package schema

// Event is one normalised event. Its strings and slices may alias the input buffer and other events: replace them instead of mutating them,
// unless their owner permits it.
type Event struct {
	Entity   string
	Time     Time
	ID       Value // the event's id, which has kind None if absent
	Revision int64
	Fields   []Field // all other fields, in input order
	WiFi     []WiFi
	Cells    []Cell
	Position Position
	// Geofences, if not nil, has the names of the geofences that contain Position. Only a query sets it, and the list is immutable.
	Geofences *[]Value
}

// Field is a top-level field. Objects and lists are values of kind Composite.
type Field struct {
	Name  string
	Value Value
}

// WiFi is one access point observed by an event.
type WiFi struct {
	BSSID     MAC
	RSSI      int16 // the signal level in dBm, or 0 if absent
	Connected bool
	SSID      string
	Extra     string // the entry's other members, as a JSON object, or empty
}

// Cell is one cell tower observed by an event.
type Cell struct {
	CellID
	RSSI  int16  // the signal level in dBm, or 0 if absent
	Extra string // the entry's other members, as a JSON object, or empty
}

// Source is the method that produced a position.
type Source uint8

// The Source values. Their numbers are part of the stored format.
const (
	NoSource Source = iota // the event has no position
	FromGPS
	FromWiFi
	FromCell
	FromTrack
)

func (s Source) String() string { return [...]string{"none", "gps", "wifi", "cell", "track"}[s] }

// Position is an event's location. It uses integers, so that it is identical in every store and after compaction.
type Position struct {
	Lat, Lon int32  // coordinates in units of 1e-7 degrees
	Accuracy uint32 // a radius in centimetres, or 0 if unstated
	Source   Source
	// Refined marks a position computed by maintenance, which supersedes one computed at ingest.
	Refined bool
	// Provisional marks an approximate position from learned stations, which maintenance refines once.
	Provisional bool
	// StationMask has bit i set if station i, indexing WiFi and then Cells, contributed to the position. Only the first 64 are recorded.
	StationMask uint64
	Extra       string // a GPS fix's other members, as a JSON object, or empty
}
