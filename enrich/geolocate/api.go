package geolocate

import (
	"cmp"
	"math"
	"slices"

	"spoor/schema"
)

// Request is the body of a lookup. Unknown members are ignored, and a number may be a JSON string.
type Request struct {
	RadioType             string        `json:"radioType,omitempty"`
	HomeMobileCountryCode Number        `json:"homeMobileCountryCode,omitzero"`
	HomeMobileNetworkCode Number        `json:"homeMobileNetworkCode,omitzero"`
	CellTowers            []CellTower   `json:"cellTowers,omitempty"`
	WiFiAccessPoints      []AccessPoint `json:"wifiAccessPoints,omitempty"`
	Fallbacks             Fallbacks     `json:"fallbacks,omitzero"`
}

// CellTower is an observed cell tower. Omitted fields default to those of the Request.
type CellTower struct {
	RadioType         string `json:"radioType,omitempty"`
	MobileCountryCode Number `json:"mobileCountryCode,omitzero"`
	MobileNetworkCode Number `json:"mobileNetworkCode,omitzero"`
	LocationAreaCode  Number `json:"locationAreaCode,omitzero"`
	CellID            Number `json:"cellId,omitzero"`
	NewRadioCellID    Number `json:"newRadioCellId,omitzero"`
	SignalStrength    Number `json:"signalStrength,omitzero"`
}

// AccessPoint is an observed access point.
type AccessPoint struct {
	MACAddress     string `json:"macAddress"`
	SignalStrength Number `json:"signalStrength,omitzero"`
	SSID           string `json:"ssid,omitempty"`
}

// Fallbacks can disable the fallback to a cell tower's area.
type Fallbacks struct {
	Area *Boolean `json:"lacf,omitempty"`
}

// Response is the body of a successful lookup.
type Response struct {
	Location Location `json:"location"`
	Accuracy float64  `json:"accuracy"`           // a radius in metres
	Fallback string   `json:"fallback,omitempty"` // the fallback method: "lacf" if only the area was known
}

// Location is a position in degrees.
type Location struct {
	Lat float64 `json:"lat"`
	Lng float64 `json:"lng"`
}

// Failure is the body of every response with a status other than 200.
type Failure struct {
	Error Error `json:"error"`
}

// Error has the HTTP status as its Code, and one Cause.
type Error struct {
	Errors  []Cause `json:"errors"`
	Code    int     `json:"code"`
	Message string  `json:"message"`
}

// Cause has the Reason that clients act on.
type Cause struct {
	Domain  string `json:"domain"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// maxStations limits the stations used of each kind, and is the width of Position.Used.
const maxStations = 64

// toEvent returns an event with the request's valid stations, deduplicated.
func (r *Request) toEvent() *schema.Event {
	var e schema.Event
	for _, a := range r.WiFiAccessPoints {
		if mac, ok := schema.ParseMAC(a.MACAddress); ok && mac.Valid() {
			e.WiFi = append(e.WiFi, schema.WiFi{BSSID: mac, RSSI: parseRSSI(a.SignalStrength), SSID: a.SSID})
		}
	}
	// A duplicate access point must not count towards the minimum of two.
	slices.SortFunc(e.WiFi, func(a, b schema.WiFi) int { return cmp.Or(cmp.Compare(a.BSSID, b.BSSID), cmp.Compare(b.RSSI, a.RSSI)) })
	e.WiFi = slices.CompactFunc(e.WiFi, func(a, b schema.WiFi) bool { return a.BSSID == b.BSSID })
	slices.SortStableFunc(e.WiFi, func(a, b schema.WiFi) int { return cmp.Compare(b.RSSI, a.RSSI) })
	e.WiFi = e.WiFi[:min(len(e.WiFi), maxStations)]

	for _, t := range r.CellTowers {
		radio, _ := schema.ParseRadio(cmp.Or(t.RadioType, r.RadioType, "gsm"))
		c := schema.CellID{
			Radio: radio,
			MCC:   uint16(parseBoundedInt(cmp.Or(t.MobileCountryCode, r.HomeMobileCountryCode), math.MaxUint16)),
			MNC:   uint16(parseBoundedInt(cmp.Or(t.MobileNetworkCode, r.HomeMobileNetworkCode), math.MaxUint16)),
			Area:  uint32(parseBoundedInt(t.LocationAreaCode, math.MaxUint32)),
			Cell:  1,
		}
		// A tower with no usable cell id still names its area. No cell has the id 0.
		if c.Valid() && len(e.Cells) < maxStations {
			c.Cell = uint64(parseBoundedInt(cmp.Or(t.NewRadioCellID, t.CellID), math.MaxInt64))
			// Older clients call every 3GPP network GSM. Ichnaea too takes an id that GSM cannot have as UMTS.
			if c.Radio == schema.GSM && c.Cell > math.MaxUint16 {
				c.Radio = schema.UMTS
			}
			if !c.Valid() {
				c.Radio, c.Cell = radio, 0
			}
			e.Cells = append(e.Cells, schema.Cell{CellID: c, RSSI: parseRSSI(t.SignalStrength)})
		}
	}
	return &e
}

// parseBoundedInt returns n if it is from 0 to limit, and otherwise limit, which is invalid in every network.
func parseBoundedInt(n Number, limit int64) int64 {
	if n.Kind != schema.Number || n.Scale != 0 || n.Int < 0 {
		return limit
	}
	return min(n.Int, limit)
}

func parseRSSI(n Number) int16 {
	dBm := n.Float() // an absent signal level yields 0, which means unknown
	return int16(min(max(math.Round(dBm), math.MinInt16), 0))
}
