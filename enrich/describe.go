package enrich

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"spoor/enrich/internal/coverage"
	"spoor/schema"
)

// ParseKey is the inverse of Key.String.
func ParseKey(text string) (Key, error) {
	if text == calibrationName {
		return CalibrationKey, nil
	}
	if mac, ok := schema.ParseMAC(text); ok {
		return WiFiKey(mac), nil
	}
	if c, ok := schema.ParseCellID(text); ok && CellKey(c).CellID() == c {
		return CellKey(c), nil
	}
	// A site or an area is parsed as one of its cells.
	switch parts := strings.Split(text, "-"); {
	case len(parts) != 5:
	case parts[0] == "area":
		if c, ok := schema.ParseCellID(strings.Join(parts[1:], "-") + "-1"); ok {
			return AreaKey(c), nil
		}
	case parts[0] == "site":
		if c, ok := schema.ParseCellID(strings.Join(parts[1:4], "-") + "-1-" + parts[4]); ok {
			c.Area = 0
			return NetworkKey(Site, c), nil
		}
	}
	return Key{}, fmt.Errorf("invalid station %q: expected a BSSID such as a4:00:00:00:00:01, or a cell such as lte-460-0-4097-20003973", text)
}

// Circle is a position and a radius in metres.
type Circle struct {
	Lat    float64 `json:"lat"`
	Lon    float64 `json:"lon"`
	Radius float64 `json:"radius"`
}

// newCircle returns nil for an unusable footprint.
func newCircle(s coverage.Footprint) *Circle {
	if s.Radius == 0 {
		return nil
	}
	lat, lon := s.Centre.Degrees()
	return &Circle{lat, lon, float64(s.Radius)}
}

// Description is a station's stored state, decoded for display.
type Description struct {
	Station  Key      `json:"station"`
	Position *Circle  `json:"position,omitempty"` // the effective position; nil if the station is excluded
	OptedOut bool     `json:"opted_out,omitempty"`
	Imported *Circle  `json:"imported,omitempty"`
	Learned  *Learned `json:"learned,omitempty"`
	// Calibration is set only for CalibrationKey.
	Calibration []coverage.CalibrationClass `json:"calibration,omitempty"`
}

// Learned describes a station's learned part.
type Learned struct {
	Status       coverage.Status `json:"status"`
	Position     *Circle         `json:"position,omitempty"`
	Observations uint64          `json:"observations"`
	Devices      int             `json:"devices"` // the estimated device count, which saturates at about 60
	Tiles        int             `json:"tiles"`
	First        time.Time       `json:"first,omitzero"` // the first observation time, truncated to the hour
	Last         time.Time       `json:"last,omitzero"`
}

// DescribeStation returns the description of the station with key, or nil if it is not in lib.
func DescribeStation(ctx context.Context, lib Library, key Key) (*Description, error) {
	if key == CalibrationKey {
		c, err := ReadCalibration(ctx, lib)
		return &Description{Station: key, Calibration: c.ListClasses()}, err
	}
	var d *Description
	err := lib.Get(ctx, []Key{key}, func(_ int, s Station) error {
		var r coverage.Record
		if err := r.Decode(s.Learned); err != nil {
			return err
		}
		effective, _, err := resolveFootprint(&s)
		d = &Description{key, newCircle(effective), s.Imported.OptedOut || r.OptedOut, newCircle(s.Imported.toFootprint()), describeRecord(&r), nil}
		return err
	})
	return d, err
}

func describeRecord(r *coverage.Record) *Learned {
	if r.Status == 0 {
		return nil
	}
	total, tileCount := r.SumTiles()
	l := &Learned{Status: r.Status, Position: newCircle(r.Footprint), Observations: total.Count, Devices: int(total.Devices.Count()), Tiles: tileCount}
	if total.Count > 0 {
		l.First, l.Last = time.Unix(int64(total.First)*3600, 0).UTC(), time.Unix(int64(total.Last)*3600, 0).UTC()
	}
	return l
}

// OpenCellIDHeader lists the columns of OpenCelliD CSV.
const OpenCellIDHeader = "radio,mcc,net,area,cell,unit,lon,lat,range,samples,changeable,created,updated,averageSignal"

// Export writes the effective position of every access point as WiFi CSV, or of every cell tower as OpenCelliD CSV, and returns the row
// count. It omits tiles, and moving or opted-out stations.
func Export(ctx context.Context, lib Library, kind Kind, w io.Writer) (rows int64, err error) {
	out := bufio.NewWriter(w)
	switch kind {
	case WiFi:
		fmt.Fprintln(out, "bssid,lat,lon,radius")
	case Cell:
		fmt.Fprintln(out, OpenCellIDHeader)
	default:
		return 0, fmt.Errorf("only access points and cells can be exported, not %ss", kind)
	}
	err = lib.Scan(ctx, func(s Station) error {
		effective, _, err := resolveFootprint(&s)
		at, c := newCircle(effective), s.Key.CellID()
		if s.Key.Kind() != kind || at == nil {
			return err
		}
		if rows++; kind == WiFi {
			_, err = fmt.Fprintf(out, "%s,%.7f,%.7f,%.0f\n", s.Key, at.Lat, at.Lon, at.Radius)
		} else {
			_, err = fmt.Fprintf(out, "%s,%d,%d,%d,%d,,%.7f,%.7f,%.0f,,1,,,\n",
				strings.ToUpper(c.Radio.String()), c.MCC, c.MNC, c.Area, c.Cell, at.Lon, at.Lat, at.Radius)
		}
		return err
	})
	if err != nil {
		return rows, err
	}
	return rows, out.Flush()
}
