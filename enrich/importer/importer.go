// Package importer loads WiFi CSV, OpenCelliD CSV and WiGLE logs into the location library.
package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"spoor/enrich"
	"spoor/internal/table"
)

// Report counts the used and skipped rows of a file.
type Report struct {
	Format  string    `json:"format"` // the detected format: "wifi", "opencellid" or "wigle"
	Used    int64     `json:"used"`
	Undated int64     `json:"undated,omitempty"` // the number of imported log rows with an unset or invalid time
	Skipped []Skipped `json:"skipped,omitempty"`
}

// Skipped counts the rows rejected for one reason, and records the first.
type Skipped struct {
	Reason  string `json:"reason"`
	Rows    int64  `json:"rows"`
	Line    int64  `json:"line"`
	Example string `json:"example"`
	Detail  string `json:"detail,omitempty"`
}

// rejection is the reason that a row is unusable. The zero value means accepted.
type rejection struct {
	reason string
	detail error
}

// rowParser converts the rows of one file format to library writes.
type rowParser interface {
	// addRow adds the table's current row to the batch.
	addRow() rejection
	// detachBatch returns a function that writes the current batch, and starts a new one.
	detachBatch() func(context.Context, enrich.Library) error
}

const (
	batchSize = 256 << 10 // the number of rows per batch
	// A headerless file is assumed to be OpenCelliD CSV until this many rows have all been rejected.
	maxProbeRows = 1000
)

var errUnknownFormat = errors.New("unrecognised location library format: WiFi CSV needs a header such as bssid,lat,lon,radius or --columns, " +
	"OpenCelliD CSV has rows that start radio,mcc,net,area,cell, and a WiGLE log has the header MAC,SSID,AuthMode,FirstSeen")

// Load imports WiFi CSV, OpenCelliD CSV or a WiGLE log, optionally compressed, in bounded memory. The last row for a station takes
// precedence. After an error, earlier rows may be written, and a retry is safe.
//
// A WiGLE log updates learned records, so it must not be imported concurrently with learn.Apply.
func Load(ctx context.Context, lib enrich.Library, r io.Reader) (Report, error) {
	return LoadDialect(ctx, lib, r, table.Dialect{})
}

// LoadDialect is Load for a table of the given dialect.
func LoadDialect(ctx context.Context, lib enrich.Library, r io.Reader, dialect table.Dialect) (Report, error) {
	var report Report
	t, err := table.Open(r, table.Options{Dialect: dialect, ExpectedColumns: listKnownColumns(), DefaultColumns: strings.Split(enrich.OpenCellIDHeader, ",")})
	if err != nil {
		return report, err
	}
	defer t.Close()
	f, err := detectFormat(t, &report)
	if err != nil {
		return report, err
	}

	// One batch is written while the next is read.
	written := make(chan error, 1)
	written <- nil
	for more := true; more; {
		more = report.readBatch(t, f)
		if err := errors.Join(<-written, ctx.Err()); err != nil {
			return report, err
		}
		if report.Used == 0 && !more {
			break
		}
		write := f.detachBatch()
		go func() { written <- write(ctx, lib) }()
	}
	if report.Used > 0 {
		return report, errors.Join(<-written, t.Err())
	}
	return report, cmp.Or(t.Err(), report.explainNoRows(t))
}

// explainNoRows returns the error for a file with no usable row, or nil if it has only a header.
func (r *Report) explainNoRows(t *table.Reader) error {
	switch {
	case len(r.Skipped) == 0 && t.HasHeader:
		return nil
	case len(r.Skipped) == 0:
		return errors.New("the file is empty")
	}
	first := r.Skipped[0]
	cause := fmt.Sprintf("line %d (%s) is %q", first.Line, cmp.Or(first.Detail, first.Reason), first.Example)
	if t.HasHeader {
		return fmt.Errorf("no valid rows: %s", cause)
	}
	return fmt.Errorf("%s: %w", cause, errUnknownFormat)
}

// readBatch reports whether there may be more rows.
func (r *Report) readBatch(t *table.Reader, f rowParser) bool {
	for range batchSize {
		if !t.Next() || r.Used == 0 && !t.HasHeader && t.Line() > maxProbeRows {
			return false
		}
		if err := t.RowErr(); err != nil {
			r.recordSkipped(t, rejection{"broken row", err})
		} else if rejected := f.addRow(); rejected.reason != "" {
			r.recordSkipped(t, rejected)
		} else {
			r.Used++
		}
	}
	return true
}

func (r *Report) recordSkipped(t *table.Reader, rejected rejection) {
	if i := slices.IndexFunc(r.Skipped, func(s Skipped) bool { return s.Reason == rejected.reason }); i >= 0 {
		r.Skipped[i].Rows++
		return
	}
	first := Skipped{Reason: rejected.reason, Rows: 1, Line: t.Line(), Example: fmt.Sprintf("%.200s", t.Raw())}
	if rejected.detail != nil {
		first.Detail = rejected.detail.Error()
	}
	r.Skipped = append(r.Skipped, first)
}

func detectFormat(t *table.Reader, report *Report) (f rowParser, err error) {
	c := columnReader{Reader: t}
	switch {
	case c.findOptional(firstSeenNames) >= 0 && c.findOptional(wigleLatNames) >= 0:
		report.Format, f = "wigle", newWigleParser(&c, &report.Undated)
	case c.findOptional(bssidNames) >= 0:
		report.Format, f = "wifi", newWiFiParser(&c)
	case c.findOptional(mccNames) >= 0:
		report.Format, f = "opencellid", newCellParser(&c)
	default:
		return nil, errUnknownFormat
	}
	if len(c.missingColumns) > 0 {
		return nil, fmt.Errorf("the header %.200q has no column for %s", strings.Join(t.Header, ","), strings.Join(c.missingColumns, ", "))
	}
	return f, nil
}
