package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"spoor/app/engine"
	"spoor/app/featurefile"
	"spoor/ingest/file"
	"spoor/internal/table"
	"spoor/query/expr"
	"spoor/query/feature"
	"spoor/schema"
)

type featuresCommand struct {
	Rows              string   `arg:"" help:"CSV, TSV or Parquet with the schema's entity and time columns; - is standard input."`
	Feature           []string `required:"" sep:"none" placeholder:"NAME=EXPR" help:"A column to add: an expression, or a published rule as RULE or RULE@VERSION."`
	Output            string   `short:"o" default:"-" placeholder:"FILE" help:"Output file; standard output by default. A .gz or .zst extension enables compression."`
	Format            string   `enum:",csv,parquet" default:"" placeholder:"csv|parquet" help:"The output's format. By default, Parquet for a name that ends in .parquet, and otherwise CSV."`
	Args              string   `default:"{}" placeholder:"JSON" help:"Values for rules' parameters, by feature, such as {\"risk\":{\"limit\":100}}."`
	Where             string   `placeholder:"EXPR" help:"A condition, as for segment. The rows of other entities have empty features."`
	AllowCurrentState bool     `help:"Permit calls such as label, whose current value may depend on events after a row's time."`
	windowFlags
	csvFlags

	Rename    map[string]string `placeholder:"OLD=NEW" mapsep:"," help:"Read the column OLD as the entity or time NEW. The output keeps the name OLD."`
	DateOrder schema.DateOrder  `placeholder:"dmy|mdy|ymd" help:"Field order of ambiguous dates such as 01/02/2026."`
	DateField string            `placeholder:"NAME" help:"The column whose date completes a time of day. Default: date."`
	Dialect   table.Dialect     `embed:""`
}

// Validate is called by the parser.
func (c *featuresCommand) Validate() error {
	_, err := c.buildSpec()
	return errors.Join(err, c.DateOrder.Validate(), c.Dialect.Check(),
		exportFlags{Output: c.Output}.rejectExtensions("CSV or Parquet", ".json", ".jsonl", ".tsv"))
}

func (c *featuresCommand) buildSpec() (feature.Spec, error) {
	spec := feature.Spec{Where: c.Where, From: c.From, To: c.To, AllowCurrentState: c.AllowCurrentState}
	var args map[string]expr.Arguments
	if json.Unmarshal([]byte(c.Args), &args) != nil {
		return spec, errors.New(`--args must be a JSON object of objects, such as {"risk":{"limit":100}}`)
	}
	for _, text := range c.Feature {
		name, expression, ok := strings.Cut(text, "=")
		if name = strings.TrimSpace(name); !ok || strings.ContainsAny(name, `("`) {
			return spec, fmt.Errorf("--feature must be NAME=EXPR, such as total=count(), got %.100q", text)
		}
		spec.Features = append(spec.Features, feature.Feature{Name: name, Expr: strings.TrimSpace(expression), Args: args[name]})
		delete(args, name)
	}
	if len(args) > 0 {
		return spec, fmt.Errorf("--args has keys that are not the name of a --feature: %.100q", slices.Sorted(maps.Keys(args)))
	}
	return spec, nil
}

func (c *featuresCommand) Run(s *session) error {
	spec, err := c.buildSpec()
	if err != nil {
		return err
	}
	s.config.ReadsInKeyOrder = true
	return s.spoolInput([]string{c.Rows}, func(s *session) error {
		return s.withAuditedEngine(engine.Read, fmt.Sprintf("%d features", len(spec.Features)), func(e *engine.Engine) error {
			set, err := e.CompileFeatures(s.ctx, spec)
			if err != nil {
				return err
			}
			var summary featurefile.Summary
			err = s.forEachInput([]string{c.Rows}, isAlwaysFatal, func(name string, r io.Reader) (err error) {
				summary, err = c.writeFeatures(s, e.Schema(), set, name, r)
				return err
			})
			if err != nil {
				return err
			}
			return c.printSummary(s, summary)
		})
	})
}

func (c *featuresCommand) writeFeatures(s *session, sch *schema.Schema, set *feature.Set, name string, r io.Reader) (summary featurefile.Summary, err error) {
	input, err := file.OpenTable(r, file.Options{Schema: sch, Rename: c.Rename, DateOrder: c.DateOrder, DateField: c.DateField, Dialect: c.Dialect})
	if err != nil {
		return summary, err
	}
	defer input.Close()
	const maxPrintedFailures = 20
	failureCount := 0
	options := featurefile.Options{Parquet: exportFlags{Output: c.Output}.isParquet(c.Format), Verbatim: c.Verbatim, OnFailure: func(line int64, err error) {
		if failureCount++; failureCount <= maxPrintedFailures {
			printNotice(s.err, "%s, line %d: %v", name, line, err)
		}
	}}
	err = s.writeCompressed(c.Output, func(w io.Writer) (err error) {
		summary, err = featurefile.Write(s.ctx, set, input, w, options)
		return err
	})
	return summary, err
}

func (c *featuresCommand) printSummary(s *session, summary featurefile.Summary) error {
	for _, warning := range summary.Warnings {
		printNotice(s.err, "warning: %s", warning)
	}
	err := s.printSummary([]string{c.Output}, summary, func(p *textTable) {
		p.writeRow("rows", summary.Rows)
		p.writeRow("failed", summary.Failed)
		for _, name := range slices.Sorted(maps.Keys(summary.Rules)) {
			p.writeRow(name, "rule "+summary.Rules[name])
		}
	})
	if summary.Failed > 0 {
		return cmp.Or(err, errReported)
	}
	return err
}
