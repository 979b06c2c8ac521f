package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"spoor/app/engine"
	"spoor/enrich"
	"spoor/ingest"
	"spoor/ingest/file"
	"spoor/internal/table"
	"spoor/schema"
)

// eventFileFlags are the input files and their parsing options.
type eventFileFlags struct {
	Files     []string          `arg:"" name:"file" help:"JSON Lines, JSON, CSV, TSV or Parquet, optionally compressed with gzip or zstd, or directories of them; - is standard input."`
	Format    file.Format       `placeholder:"FORMAT" help:"jsonl, json, csv, tsv or parquet. Default: detected from the content."`
	Rename    map[string]string `placeholder:"OLD=NEW" mapsep:"," help:"Rename a column or field."`
	Mapping   string            `placeholder:"NAME" help:"One of the schema's mappings."`
	DateOrder schema.DateOrder  `placeholder:"dmy|mdy|ymd" help:"Field order of ambiguous dates such as 01/02/2026."`
	CRS       schema.CRS        `name:"crs" placeholder:"gcj02|bd09" help:"Convert positions from a Chinese coordinate reference system."`

	DateField       string                 `placeholder:"NAME" help:"The column or field whose date completes a time of day. Default: date."`
	CoordinateScale schema.CoordinateScale `placeholder:"e7" help:"Read lat and lon as degrees times a power of ten."`
	Text            []string               `placeholder:"NAME,..." help:"The columns of a table whose cells are never numbers."`
	NoPartitions    bool                   `help:"Do not add a field for each directory named KEY=VALUE in a file's path."`
	Dialect         table.Dialect          `embed:""`
}

// Validate is called by the parser.
func (f *eventFileFlags) Validate() error {
	return errors.Join(f.Format.CheckSupported(), f.DateOrder.Validate(), f.CRS.Validate(), f.CoordinateScale.Validate(), f.Dialect.Check())
}

// ingestFiles sends the files to sink, and prints the first maxPrintedRejects rejections, and why positions or stations were not used.
func (f *eventFileFlags) ingestFiles(s *session, sch *schema.Schema, sink ingest.Sink) (total ingest.Summary, err error) {
	const maxPrintedRejects = 20
	rejectCount, usage := 0, ingest.NewUsageCounter(sink)
	err = s.forEachInput(f.Files, func(err error) bool { return !errors.Is(err, file.ErrInput) }, func(name string, r io.Reader) error {
		var partitions []schema.Field
		if !f.NoPartitions {
			partitions = file.ParsePartitions(name)
		}
		summary, err := file.Ingest(s.ctx, usage, r, file.Options{
			Schema: sch, Name: name, Format: f.Format, Mapping: f.Mapping, Rename: f.Rename, DateOrder: f.DateOrder, CRS: f.CRS,
			DateField: f.DateField, CoordinateScale: f.CoordinateScale, Dialect: f.Dialect, TextColumns: f.Text, Partitions: partitions,
			OnReject: func(r ingest.Rejection) {
				if rejectCount++; rejectCount <= maxPrintedRejects {
					printNotice(s.err, "%s, line %d: %s", name, r.Line, r.Reason)
				}
			},
		})
		total.Add(summary)
		return err
	})
	if rejectCount > maxPrintedRejects {
		printNotice(s.err, "and %d more rejected records", rejectCount-maxPrintedRejects)
	}
	for _, warning := range usage.ListWarnings() {
		printNotice(s.err, "warning: %s", warning)
	}
	return total, err
}

// inputSummary is the output of the ingest command.
type inputSummary struct {
	ingest.Summary
	// Duplicates is nil if the count is unknown.
	Duplicates *int `json:"duplicates,omitempty"`
}

// countDuplicates runs feed, and adds the number of duplicates in its input to its summary.
func (s *session) countDuplicates(sink ingest.Sink, feed func(ingest.Sink) (ingest.Summary, error)) (inputSummary, error) {
	counter := ingest.NewDuplicateCounter(sink)
	defer counter.Close()
	summary, err := feed(counter)
	count, countErr := counter.Count(summary.Accepted)
	if countErr != nil {
		printNotice(s.err, "duplicates were not counted: %v", countErr)
		return inputSummary{Summary: summary}, err
	}
	return inputSummary{summary, &count}, err
}

// toExitError returns errs joined, or else errReported if any record was rejected.
func toExitError(summary ingest.Summary, errs ...error) error {
	if err := errors.Join(errs...); err != nil || summary.Rejected == 0 {
		return err
	}
	return errReported
}

type ingestCommand struct {
	eventFileFlags
	publishFlags
	DryRun bool `help:"Print sample events and the percentage located, without writing."`
}

func (c *ingestCommand) Run(s *session) error {
	if err := expandDirectories(&c.Files); err != nil {
		return err
	}
	if c.DryRun {
		return s.streamInput(c.Files, func(s *session) error {
			return s.runDryRun(func(sch *schema.Schema, sink ingest.Sink) (ingest.Summary, error) { return c.ingestFiles(s, sch, sink) })
		})
	}
	if err := checkInputs(c.Files); err != nil {
		return err
	}
	s.config.Publish = c.Publish
	var feedErr error
	storeErr := s.withReleasingSink(func(s *session, sch *schema.Schema, sink ingest.Sink) {
		summary, err := s.countDuplicates(sink, func(sink ingest.Sink) (ingest.Summary, error) { return c.ingestFiles(s, sch, sink) })
		if summary.Rejected > 0 {
			printNotice(s.err, "rejected records are kept: see `spoor rejects list`")
		}
		feedErr = toExitError(summary.Summary, err, s.printJSON(summary))
	})
	return cmp.Or(storeErr, feedErr)
}

// runDryRun calls feed with a sink that writes nothing. It uses the store's schema and library, if they exist.
func (s *session) runDryRun(feed func(*schema.Schema, ingest.Sink) (ingest.Summary, error)) error {
	return engine.OpenPreview(s.ctx, s.config, s.log, func(sch *schema.Schema, locator *enrich.Locator) error {
		sink := ingest.NewDryRun(sch, locator)
		summary, err := s.countDuplicates(sink, func(sink ingest.Sink) (ingest.Summary, error) { return feed(sch, sink) })
		result := struct {
			inputSummary
			Samples []json.RawMessage `json:"samples"`
		}{summary, sink.Samples()}
		return toExitError(summary.Summary, err, s.printResult(result, func(p *textTable) {
			for _, sample := range result.Samples {
				p.writeRow(string(sample))
			}
			p.writeRow(fmt.Sprintf("%d events would be accepted, %.1f%% of them located, and %d records rejected. Nothing was written.",
				summary.Accepted, 100*float64(summary.Located)/float64(max(summary.Accepted, 1)), summary.Rejected))
		}))
	})
}
