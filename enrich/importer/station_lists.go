package importer

import (
	"context"
	"math"

	"spoor/enrich"
	"spoor/enrich/internal/coverage"
)

// These radii are in metres. A file's radius is often the spread of a few observations, so a small one is raised to the minimum.
const (
	minWiFiRadius, defaultWiFiRadius = 25, 100
	minCellRadius, defaultCellRadius = 300, 2000
	maxRadius                        = 1_000_000
)

// stationBatch buffers the rows of a file that lists station positions.
type stationBatch struct {
	*columnReader
	position   positionColumns
	stations   []enrich.Station
	indexByKey map[enrich.Key]int32
}

func newStationBatch(c *columnReader) stationBatch {
	return stationBatch{columnReader: c, position: c.findPosition(latNames, lonNames, radiusNames), indexByKey: map[enrich.Key]int32{}}
}

func (b *stationBatch) addPosition(key enrich.Key, minRadius, defaultRadius float64) rejection {
	p, rejected := b.readPosition(b.position)
	if rejected.reason == "" {
		radius := defaultRadius
		if p.Accuracy > 0 {
			radius = min(max(math.Ceil(p.Radius()), minRadius), maxRadius)
		}
		b.putStation(key, enrich.Imported{Lat: p.Lat, Lon: p.Lon, Radius: int32(radius)})
	}
	return rejected
}

func (b *stationBatch) putStation(key enrich.Key, imported enrich.Imported) {
	if i, exists := b.indexByKey[key]; !exists {
		b.indexByKey[key], b.stations = int32(len(b.stations)), append(b.stations, enrich.Station{Key: key, Imported: imported})
	} else if !b.stations[i].Imported.OptedOut {
		b.stations[i].Imported = imported
	}
}

func (b *stationBatch) detachBatch() func(context.Context, enrich.Library) error {
	batch := b.stations
	b.stations = make([]enrich.Station, 0, len(batch))
	clear(b.indexByKey)
	return func(ctx context.Context, lib enrich.Library) error { return lib.PutImported(ctx, batch) }
}

type wifiParser struct {
	stationBatch
	bssid, ssid int
}

func newWiFiParser(c *columnReader) *wifiParser {
	return &wifiParser{newStationBatch(c), c.findRequired(bssidNames), c.findOptional(ssidNames)}
}

func (l *wifiParser) addRow() rejection {
	mac, rejected := l.readMAC(l.bssid)
	switch {
	case rejected.reason != "":
	case coverage.IsOptOutSSID(l.Cell(l.ssid)):
		l.putStation(enrich.WiFiKey(mac), enrich.Imported{OptedOut: true})
	default:
		rejected = l.addPosition(enrich.WiFiKey(mac), minWiFiRadius, defaultWiFiRadius)
	}
	return rejected
}

type cellParser struct {
	stationBatch
	radio, mcc, mnc, area, number int
}

func newCellParser(c *columnReader) *cellParser {
	return &cellParser{newStationBatch(c), c.findRequired(radioNames), c.findRequired(mccNames), c.findRequired(mncNames), c.findRequired(areaNames), c.findRequired(cellNames)}
}

func (l *cellParser) addRow() rejection {
	id, rejected := l.parseCellID(l.Cell(l.radio), [4]string{l.Cell(l.mcc), l.Cell(l.mnc), l.Cell(l.area), l.Cell(l.number)})
	if rejected.reason != "" {
		return rejected
	}
	return l.addPosition(enrich.CellKey(id), minCellRadius, defaultCellRadius)
}
