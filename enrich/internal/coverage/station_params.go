package coverage

import (
	"math"
	"strings"

	"spoor/enrich/internal/geo"
	"spoor/schema"
)

// StationParams holds the radio parameters of one kind of station. Distances are in metres.
type StationParams struct {
	Source          schema.Source
	MaxGPSRadius    float64 // less accurate GPS fixes are not learned from
	clusterRadius   float64 // observations further apart are in separate clusters
	MaxGap          float64 // the maximum gap between the footprints of stations in one scan
	DefaultRSSI     int16   // the signal level in dBm that is assumed if an observation has none
	Bandwidth       float64 // the distance over which a tile's signal levels apply
	Jitter          float64 // the variation between the fixes of a stationary device
	baseError       float64 // the error that remains with any number of tiles
	singleTileError float64 // the additional error with a single tile
	Sigmas          float64 // the accuracy radius, as a multiple of the root mean square error
	// MatchMargin widens the radius of a match of tiles, since part of the coverage may not have been observed yet.
	MatchMargin float64
}

// The parameters of each kind of station.
var (
	WiFiParams = StationParams{schema.FromWiFi, 200, 1000, 300, -80, 30, 15, 25, 90, 2, 1}
	CellParams = StationParams{schema.FromCell, 1000, 50_000, 20_000, -90, 100, 40, 80, 300, 3, 1.17}
	SiteParams = StationParams{schema.FromCell, 1000, 50_000, 20_000, -90, 100, 40, 400, 600, 3, 1.4}
	AreaParams = StationParams{schema.FromCell, 1000, 200_000, 50_000, -90, 100, 40, 2000, 3000, 3, 1.4}
)

// EstimatePosition returns the soft median of candidates, drawn from the given number of tiles, and its mean square error.
func (p *StationParams) EstimatePosition(candidates []geo.Candidate, tiles int) (at geo.Vec, variance float64) {
	at = geo.ComputeSoftMedian(candidates, 0.7*p.Bandwidth, 4)
	return at, geo.ComputeSpread(candidates, at) + p.ComputeModelVariance(tiles)
}

// ComputeModelVariance returns the mean square error that remains if the correct one of the given number of tiles is chosen.
func (p *StationParams) ComputeModelVariance(tiles int) float64 {
	return geo.Square(p.baseError) + geo.Square(p.singleTileError)/float64(tiles)
}

func (p *StationParams) ComputeRadius(variance float64) float64 {
	return p.Sigmas * math.Sqrt(variance)
}

// IsValidRSSI reports whether rssi is a plausible level in dBm. Clients also send 0 for unknown, percentages and Android's ASU.
func IsValidRSSI(rssi int16) bool { return rssi < 0 && rssi >= -150 }

// IsOptOutSSID reports whether ssid ends with _nomap or contains _optout.
func IsOptOutSSID(ssid string) bool {
	if strings.IndexByte(ssid, '_') < 0 {
		return false
	}
	ssid = strings.ToLower(strings.Trim(ssid, `" `)) // Android quotes the connected network's name
	return strings.HasSuffix(ssid, "_nomap") || strings.Contains(ssid, "_optout")
}
