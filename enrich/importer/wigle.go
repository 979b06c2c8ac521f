package importer

import (
	"context"
	"math"
	"strings"
	"time"
	"unicode/utf8"

	"spoor/enrich"
	"spoor/enrich/internal/coverage"
	"spoor/enrich/learn"
	"spoor/schema"
)

// wigleParser buffers the rows of a WiGLE log, which give the receiver's position at each observation. All logs count as one device.
type wigleParser struct {
	*columnReader
	position                                       positionColumns
	name, ssid, auth, firstSeen, rssi, networkType int

	observations *learn.SurveyLog
	wifi         [1]schema.WiFi
	cells        [1]schema.Cell

	maxTime       schema.Time // later times are invalid
	dateText      string      // the previous row's date text, cached since consecutive rows share it
	date          schema.Time // the last valid time
	isDateInvalid bool
	undatedCount  *int64
}

const logTimeLayout = "2006-1-2 15:4:5"

// A logger whose clock is unset counts from 1970, or from the start of GPS time in 1980.
const minLogTime = schema.Time(978_307_200_000) // 2001-01-01T00:00:00Z

func newWigleParser(c *columnReader, undated *int64) *wigleParser {
	l := &wigleParser{
		columnReader: c,
		observations: learn.NewSurveyLog(),
		position:     c.findPosition(wigleLatNames, "CurrentLongitude", "AccuracyMeters"),
		name:         c.findRequired(bssidNames), ssid: c.findOptional(ssidNames), auth: c.findOptional("AuthMode"),
		firstSeen: c.findRequired(firstSeenNames), rssi: c.findOptional("RSSI"), networkType: c.findOptional("Type"),
		maxTime:       schema.FromTime(time.Now().AddDate(0, 0, 2)),
		isDateInvalid: true, undatedCount: undated,
	}
	if l.ssid >= 0 {
		c.AllowUnescapedText(l.ssid, l.hasAlignedCells) // many loggers do not quote it
	}
	return l
}

// hasAlignedCells reports whether the SSID accounts for all extra separators of the row. They may instead be decimal commas, or belong to
// a second row that was appended to a truncated one, and whose MAC address is then in the SSID.
func (p *wigleParser) hasAlignedCells() bool {
	const maxSSIDLength = 32
	ssid := p.Cell(p.ssid)
	_, err := time.Parse(logTimeLayout, p.Cell(p.firstSeen))
	return err == nil && utf8.RuneCountInString(ssid) <= maxSSIDLength && strings.Count(ssid, ":") < 5
}

func (p *wigleParser) addRow() rejection {
	e := schema.Event{Entity: "wigle"}
	kind, rejected := p.readStation(&e)
	if rejected.reason != "" {
		return rejected
	}
	if kind == enrich.WiFi && coverage.IsOptOutSSID(e.WiFi[0].SSID) {
		p.observations.Add(&e)
		return rejection{}
	}
	if e.Position, rejected = p.readPosition(p.position); rejected.reason != "" {
		return rejected
	}
	if e.Position.Radius() > kind.Params().MaxGPSRadius {
		return rejection{reason: "poor GPS accuracy"}
	}
	e.Time = p.readTime()
	p.observations.Add(&e)
	return rejection{}
}

func (p *wigleParser) readStation(e *schema.Event) (enrich.Kind, rejection) {
	var rssi int16
	if text := p.Cell(p.rssi); text != "" {
		level, err := p.ParseFloat(text)
		if err != nil {
			return 0, rejection{"unreadable RSSI", err}
		}
		rssi = int16(min(max(math.Round(level), math.MinInt16), 0))
	}
	networkType := strings.ToUpper(p.Cell(p.networkType))
	switch networkType {
	case "BT", "BLE":
		return 0, rejection{reason: "Bluetooth"}
	case "CDMA":
		return 0, rejection{reason: "CDMA, which a log names without its country"}
	case "WIFI", "":
		mac, rejected := p.readMAC(p.name)
		p.wifi[0], e.WiFi = schema.WiFi{BSSID: mac, RSSI: rssi, SSID: p.Cell(p.ssid)}, p.wifi[:]
		return enrich.WiFi, rejected
	case "GSM": // some logs label every cellular network GSM, and put the radio type in AuthMode: LTE;310410
		technology, _, _ := strings.Cut(p.Cell(p.auth), ";")
		if _, known := schema.ParseRadio(technology); known {
			networkType = technology
		}
	}
	network, rest, _ := strings.Cut(p.Cell(p.name), "_") // the name has the form MCCMNC_AREA_CELL
	area, number, _ := strings.Cut(rest, "_")
	country := min(len(network), 3)
	id, rejected := p.parseCellID(networkType, [4]string{network[:country], network[country:], area, number})
	p.cells[0], e.Cells = schema.Cell{CellID: id, RSSI: rssi}, p.cells[:]
	return enrich.Cell, rejected
}

// readTime returns the row's time, or the last valid one. Time only affects weight decay, so an invalid time does not reject the row.
func (p *wigleParser) readTime() schema.Time {
	if text := p.Cell(p.firstSeen); text != p.dateText {
		date, err := parseLogTime(text)
		if p.dateText, p.isDateInvalid = text, err != nil || date < minLogTime || date > p.maxTime; !p.isDateInvalid {
			p.date = date
		}
	}
	if p.isDateInvalid {
		*p.undatedCount++
	}
	return p.date
}

// parseLogTime parses the WiGLE layout, with optional leading zeros, and falls back to spreadsheet formats.
func parseLogTime(text string) (schema.Time, error) {
	if t, err := time.Parse(logTimeLayout, text); err == nil {
		return schema.FromTime(t), nil
	}
	return (&schema.Schema{Zone: time.UTC}).ParseTime(schema.Text(text))
}

func (p *wigleParser) detachBatch() func(context.Context, enrich.Library) error {
	batch := p.observations
	p.observations = learn.NewSurveyLog()
	return func(ctx context.Context, lib enrich.Library) error {
		if err := batch.Apply(ctx, lib); err != nil {
			return err
		}
		// Change Version.Imported, which triggers the reprocessing of events after an import.
		return lib.PutImported(ctx, nil)
	}
}
