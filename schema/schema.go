package schema

import "time"

// Schema defines how events are decoded and which dimensions are indexed. It is immutable.
type Schema struct {
	Entity    string // the field that names the entity, and the entity's type
	Time      string // the field that holds the time
	ID        string // the field that holds the event's id
	Zone      *time.Location
	Retention time.Duration // the maximum age of an event; 0 means unlimited
	// Indexed are the dimensions that have bitmaps. A combination is its parts,
	// sorted, joined by "+".
	Indexed []string
	// Entities are the dimensions that have postings, and so support reverse lookups.
	Entities []string

	mappings map[string]*Mapping
}

// These field names are reserved in every schema.
const (
	WiFiField     = "wifi"
	ConnectedName = "wifi_connected"
	CellField     = "cell"
	PositionField = "position"
	PlaceName     = "place"
	DistrictName  = "district"
	GeofenceName  = PositionField + ".geofence"
	RevisionField = "revision"
	SentField     = "sent"
)
