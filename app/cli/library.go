package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"spoor/app/engine"
	"spoor/enrich"
	"spoor/enrich/importer"
	"spoor/ingest"
	"spoor/internal/table"
	"spoor/schema"
	"spoor/store/block"
)

type libraryCommand struct {
	Import   importCommand         `cmd:"" help:"Import WiFi CSV, OpenCelliD CSV or WiGLE logs."`
	Show     showStationCommand    `cmd:"" help:"Show a station's stored data."`
	Export   exportStationsCommand `cmd:"" help:"Print the positions in use, as CSV that import reads."`
	Evaluate evaluateCommand       `cmd:"" help:"Measure the library's error on events that have GPS fixes."`
}

type importCommand struct {
	Files   []string      `arg:"" name:"file" help:"Files, optionally compressed with gzip or zstd; - is standard input."`
	Dialect table.Dialect `embed:""`
}

type fileImportReport struct {
	File string `json:"file"`
	importer.Report
}

func (c *importCommand) Run(s *session) error {
	if err := expandDirectories(&c.Files); err != nil {
		return err
	}
	return s.streamInput(c.Files, c.importFiles)
}

func (c *importCommand) importFiles(s *session) error {
	return s.withEngine(engine.Write, func(e *engine.Engine) error {
		var reports []fileImportReport
		// Importing a WiGLE log updates learned positions, so it must not overlap a maintenance run.
		err := e.Maintainer.RunExclusive(s.ctx, func(ctx context.Context) error {
			return s.forEachInput(c.Files, isAlwaysFatal, func(name string, r io.Reader) error {
				report, err := importer.LoadDialect(ctx, e.Library, r, c.Dialect)
				if report.Format != "" {
					reports = append(reports, fileImportReport{name, report})
				}
				return err
			})
		})
		return errors.Join(err, s.printResult(map[string]any{"files": reports}, func(p *textTable) {
			for _, r := range reports {
				p.writeRow(fmt.Sprintf("%s (%s): %d rows used", r.File, r.Format, r.Used))
				for _, skipped := range r.Skipped {
					p.writeRow("", fmt.Sprintf("%d skipped: %s", skipped.Rows, skipped.Reason), fmt.Sprintf("first at line %d", skipped.Line), skipped.Detail)
				}
			}
		}))
	})
}

type showStationCommand struct {
	Station string `arg:"" help:"Such as a4:00:00:00:00:01, lte-460-0-4097-20003973, site-lte-460-0-78140 or area-lte-460-0-4097; or calibration, for the scales of radii."`
}

func (c *showStationCommand) Run(s *session) error {
	key, err := enrich.ParseKey(c.Station)
	if err != nil {
		return err
	}
	return s.withEngine(engine.Inspect, func(e *engine.Engine) error {
		d, err := enrich.DescribeStation(s.ctx, e.Library, key)
		if err != nil {
			return err
		} else if d == nil {
			return fmt.Errorf("station %s not found in the library", key)
		}
		return s.printResult(d, func(p *textTable) {
			if key == enrich.CalibrationKey {
				p.writeRow("SOURCE", "RADIUS ABOVE", "SAMPLES", "SCALE")
				for _, class := range d.Calibration {
					p.writeRow(class.Source, fmt.Sprintf("%.0f m", class.MinRadius), class.Samples, fmt.Sprintf("%.2f", class.Scale))
				}
				return
			}
			p.writeRow("station", d.Station)
			p.writeRow("in use", formatCircle(d.Position))
			if d.OptedOut {
				p.writeRow("", "its owner has opted out")
			}
			p.writeRow("imported", formatCircle(d.Imported))
			if l := d.Learned; l != nil {
				p.writeRow("learned", fmt.Sprintf("%s (%s)", formatCircle(l.Position), l.Status))
				p.writeRow("", fmt.Sprintf("%d observations by about %d devices, in %d tiles", l.Observations, l.Devices, l.Tiles))
				p.writeRow("", fmt.Sprintf("observed from %s to %s", l.First.Format(time.DateOnly), l.Last.Format(time.DateOnly)))
			}
		})
	})
}

func formatCircle(c *enrich.Circle) string {
	if c == nil {
		return "no position"
	}
	return fmt.Sprintf("%.6f, %.6f within %.0f m", c.Lat, c.Lon, c.Radius)
}

type exportStationsCommand struct {
	Kind string `arg:"" optional:"" default:"wifi" enum:"wifi,cell" help:"wifi, as WiFi CSV (the default), or cell, as OpenCelliD CSV."`
}

func (c *exportStationsCommand) Run(s *session) error {
	kind := enrich.WiFi
	if c.Kind == enrich.Cell.String() {
		kind = enrich.Cell
	}
	return s.withEngine(engine.Inspect, func(e *engine.Engine) error {
		rows, err := enrich.Export(s.ctx, e.Library, kind, s.out)
		if err == nil {
			printNotice(s.err, "%d %s stations", rows, kind)
		}
		return err
	})
}

type evaluateCommand struct{ eventFileFlags }

func (c *evaluateCommand) Run(s *session) error { return s.streamInput(c.Files, c.evaluate) }

func (c *evaluateCommand) evaluate(s *session) error {
	return engine.OpenPreview(s.ctx, s.config, s.log, func(sch *schema.Schema, locator *enrich.Locator) error {
		if locator == nil {
			return errors.New("no library to evaluate was found: check --store and --library")
		}
		var evaluation enrich.Evaluation
		sink := ingest.NewDryRun(sch, nil)
		sink.Visit = func(ctx context.Context, events []schema.Event) error {
			return evaluation.Add(ctx, locator, groupIntoTracks(events))
		}
		summary, err := c.ingestFiles(s, sch, sink)
		if err != nil {
			return err
		}
		report := evaluation.Report()
		if report.Events == 0 {
			return fmt.Errorf("no event has a GPS fix to use as ground truth (%d events read)", summary.Accepted)
		}
		return toExitError(summary, s.printResult(report, func(p *textTable) {
			p.writeRow(fmt.Sprintf("%d events, with their GPS fixes hidden", report.Events))
			p.writeRow()
			p.writeRow("", "LOCATED", "MEDIAN ERROR", "90TH PERCENTILE", "WITHIN RADIUS")
			for i, a := range []enrich.Accuracy{report.Quick, report.Refined} {
				p.writeRow([]string{"filled", "refined"}[i], fmt.Sprintf("%.1f%%", 100*a.Located), fmt.Sprintf("%.0f m", a.Median),
					fmt.Sprintf("%.0f m", a.P90), fmt.Sprintf("%.1f%%", 100*a.WithinRadius))
			}
		}))
	})
}

// groupIntoTracks returns each entity's events, sorted and deduplicated.
func groupIntoTracks(events []schema.Event) (tracks [][]schema.Event) {
	copies := map[string][]block.EventCopy{}
	for i := range events {
		copies[events[i].Entity] = append(copies[events[i].Entity], block.EventCopy{Event: &events[i]})
	}
	var merged block.MergedBatch
	for _, entityCopies := range copies {
		merged.Deduplicate(entityCopies)
		track := make([]schema.Event, len(merged.Events))
		for i, event := range merged.Events {
			track[i] = *event
		}
		tracks = append(tracks, track)
	}
	return tracks
}
