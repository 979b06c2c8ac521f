package cli

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"spoor/app/engine"
	"spoor/app/export"
	"spoor/app/maintain"
	"spoor/internal/table"
	"spoor/query"
)

type exportCommand struct {
	Events     exportEventsCommand     `cmd:"" default:"withargs" help:"Write events, or their cells. This is the default."`
	Series     exportSeriesCommand     `cmd:"" help:"Write numeric dimensions, aggregated by a step, as CSV."`
	Members    exportMembersCommand    `cmd:"" help:"Write the ids of a segment as CSV."`
	Dictionary exportDictionaryCommand `cmd:"" help:"Write each entity's id, ordinal and key."`
	Traits     exportTraitsCommand     `cmd:"" help:"Write the traits of a segment's members, as CSV or Parquet."`
}

type exportFlags struct {
	Output string          `short:"o" default:"-" placeholder:"FILE" help:"Output file; standard output by default. A .gz or .zst extension enables compression."`
	Shard  *maintain.Shard `placeholder:"3/16" help:"Export only this shard of the entities, counted from 1."`
}

// getExtension returns the output's lowercase extension, ignoring a compression suffix.
func (f exportFlags) getExtension() string {
	return strings.ToLower(filepath.Ext(trimCompressionSuffix(f.Output)))
}

func (f exportFlags) isParquet(format string) bool {
	return format == "parquet" || format == "" && f.getExtension() == ".parquet"
}

// rejectExtensions returns an error if the output has one of extensions, which contradict format.
func (f exportFlags) rejectExtensions(format string, extensions ...string) error {
	if slices.Contains(extensions, f.getExtension()) {
		return fmt.Errorf("this export writes %s, so --output must not end in %s", format, f.getExtension())
	}
	return nil
}

// describeShard returns the audit record's detail.
func (f exportFlags) describeShard() string {
	split := f.Shard.Split()
	return fmt.Sprintf("shard %d/%d", split.Index+1, split.Count)
}

type csvFlags struct {
	Verbatim bool `help:"Disable spreadsheet formula escaping (a leading apostrophe), for loading into a database."`
}

func (f csvFlags) newTableWriter(w io.Writer) *table.Writer {
	rows := table.NewWriter(w)
	rows.Verbatim = f.Verbatim
	return rows
}

type exportEventsCommand struct {
	exportFlags
	cohortFlags
	windowFlags
	Format       string `enum:",jsonl,parquet" default:"" placeholder:"jsonl|parquet" help:"By default, Parquet for cells and for a name that ends in .parquet, and otherwise JSON Lines."`
	Enriched     bool   `help:"Include computed positions and entity_key in JSON Lines. Without it, the output can be ingested unchanged."`
	Cells        bool   `help:"Write (entity, dimension, value, time, count) rows: Parquet, or a table if --output is hbase://ZOOKEEPER:2181/NAMESPACE/TABLE."`
	ChangedSince string `placeholder:"TOKEN" help:"Export only events added or changed since the export that printed this token. Implies --enriched and requires --erasures."`
	Erasures     string `placeholder:"FILE" help:"Write the keys of erased entities here, as CSV."`
}

func (c *exportEventsCommand) isTableOutput() bool { return strings.Contains(c.Output, "://") }

// Validate is called by the parser.
func (c *exportEventsCommand) Validate() error {
	switch {
	case c.isTableOutput() && !c.Cells:
		return errors.New("--output must be a file, or an HBase table with --cells")
	case c.isTableOutput() && c.ChangedSince != "":
		return errors.New("--changed-since cannot delete revised or erased cells from a table: export to a new table")
	case c.Cells && c.Format == "jsonl":
		return errors.New("--cells writes Parquet or an HBase table, not --format jsonl")
	case c.getExtension() == ".csv":
		return errors.New("--output must not end in .csv: events are JSON Lines or Parquet; export series, members and dictionary write CSV")
	case c.hasCohort() && (c.ChangedSince != "" || c.Erasures != ""):
		return errors.New("--where and --ids cannot be combined with --changed-since or --erasures, since a cohort's members change: export the cohort in full")
	case c.ChangedSince != "" && c.Erasures == "":
		return errors.New("--changed-since requires --erasures FILE, which lists the entities to delete from earlier exports")
	case c.Erasures != "" && filepath.Clean(c.Erasures) == filepath.Clean(c.Output):
		return fmt.Errorf("--erasures and --output must differ, but both are %q", c.Erasures)
	case c.Cells:
		return errors.Join(c.checkCohort(), c.rejectExtensions("Parquet", ".json", ".jsonl"))
	}
	return c.checkCohort()
}

func (c *exportEventsCommand) Run(s *session) error {
	return c.withCohort(s, c.describeShard(), func(e *engine.Engine, cohort *export.Cohort) (err error) {
		o := export.Options{Split: c.Shard.Split(), Cohort: cohort, Since: c.ChangedSince}
		if o.Window, err = c.parseWindow(e); err != nil {
			return err
		}
		var summary export.Summary
		run := func(erasures io.Writer) error {
			o.Erasures = erasures
			return c.withTarget(s, e, func(to export.Target) (err error) {
				summary, err = export.Run(s.ctx, e, o, to)
				return err
			})
		}
		if c.Erasures == "" {
			err = run(nil)
		} else {
			err = s.writeCompressed(c.Erasures, run)
		}
		if err != nil {
			return err
		}
		return s.printExportSummary(summary, c.Output, c.Erasures)
	})
}

func (s *session) printExportSummary(summary export.Summary, outputPath, erasuresPath string) error {
	return s.printSummary([]string{outputPath, erasuresPath}, summary, func(p *textTable) {
		p.writeRow("events", summary.Events)
		if erasuresPath != "" {
			p.writeRow("erasures", summary.Erasures)
		}
		if summary.Unknown > 0 {
			p.writeRow("unknown", summary.Unknown)
		}
		if summary.Token != "" {
			p.writeRow("token", summary.Token)
		}
	})
}

func (c *exportEventsCommand) withTarget(s *session, e *engine.Engine, run func(export.Target) error) error {
	if c.isTableOutput() {
		t, err := engine.OpenCellTable(s.ctx, c.Output)
		if err != nil {
			return err
		}
		return errors.Join(run(export.NewCellTableTarget(t)), t.Close())
	}
	return s.writeCompressed(c.Output, func(w io.Writer) error {
		switch {
		case c.Cells:
			return run(export.NewParquetCellTarget(w))
		case c.isParquet(c.Format):
			return run(export.NewParquetTarget(w, e.Schema()))
		}
		return run(export.NewJSONLinesTarget(w, e.Schema(), c.Enriched || c.ChangedSince != ""))
	})
}

type exportSeriesCommand struct {
	Dimensions []string `arg:"" name:"dimension" help:"The numeric dimensions."`
	Step       string   `required:"" placeholder:"1h" help:"A period, such as 1m, 1h or 1d."`
	exportFlags
	cohortFlags
	windowFlags
	csvFlags
}

// Validate is called by the parser.
func (c *exportSeriesCommand) Validate() error {
	return errors.Join(c.checkCohort(), c.rejectExtensions("CSV", ".parquet", ".json", ".jsonl"))
}

func (c *exportSeriesCommand) Run(s *session) error {
	step, err := query.ParseStep(c.Step)
	if err != nil {
		return err
	}
	return c.withCohort(s, c.describeShard(), func(e *engine.Engine, cohort *export.Cohort) error {
		window, err := c.parseWindow(e)
		if err != nil {
			return err
		}
		var summary export.Summary
		err = s.writeCompressed(c.Output, func(w io.Writer) error {
			to, err := export.NewSeriesTarget(w, e.Schema(), export.SeriesOptions{Dimensions: c.Dimensions, Step: step, Verbatim: c.Verbatim})
			if err == nil {
				summary, err = export.Run(s.ctx, e, export.Options{Window: window, Split: c.Shard.Split(), Cohort: cohort}, to)
			}
			return err
		})
		if err != nil {
			return err
		}
		summary.Token = "" // a series has no --changed-since
		return s.printExportSummary(summary, c.Output, "")
	})
}

func (f exportFlags) exportMembers(s *session, where string, write func(export.Members, io.Writer) error) error {
	return s.withAuditedEngine(engine.Read, f.describeShard(), func(e *engine.Engine) error {
		members, err := export.SelectMembers(s.ctx, e, where, f.Shard.Split())
		if err == nil {
			err = s.writeCompressed(f.Output, func(w io.Writer) error { return write(members, w) })
		}
		if err != nil {
			return err
		}
		return s.printSummary([]string{f.Output}, map[string]uint64{"count": members.Count()}, func(p *textTable) { p.writeRow("count", members.Count()) })
	})
}

type exportMembersCommand struct {
	Where string `arg:"" help:"A condition, as for segment."`
	exportFlags
	csvFlags
}

// Validate is called by the parser.
func (c *exportMembersCommand) Validate() error {
	return c.rejectExtensions("CSV (export dictionary writes a segment as Parquet)", ".parquet", ".json", ".jsonl")
}

func (c *exportMembersCommand) Run(s *session) error {
	return c.exportMembers(s, c.Where, func(m export.Members, w io.Writer) error { return m.WriteIDs(s.ctx, c.newTableWriter(w)) })
}

type exportDictionaryCommand struct {
	Where  string `arg:"" optional:"" default:"true" help:"A condition, as for segment; all entities by default."`
	Format string `enum:",csv,parquet" default:"" placeholder:"csv|parquet" help:"By default, Parquet for a name that ends in .parquet, and otherwise CSV."`
	exportFlags
	csvFlags
}

func (c *exportDictionaryCommand) Run(s *session) error {
	return c.exportMembers(s, c.Where, func(m export.Members, w io.Writer) error {
		if c.isParquet(c.Format) {
			return m.WriteParquetDictionary(s.ctx, w)
		}
		return m.WriteDictionary(s.ctx, c.newTableWriter(w))
	})
}
