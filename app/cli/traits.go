package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"spoor/app/bulkload"
	"spoor/app/engine"
	"spoor/app/export"
	"spoor/app/server"
	"spoor/ingest/file"
	"spoor/internal/table"
	"spoor/schema"
)

type traitsCommand struct {
	Load   traitsLoadCommand   `cmd:"" help:"Replace traits with the columns of tables."`
	List   traitsListCommand   `cmd:"" help:"List the traits, with their kinds, counts and top values."`
	Delete traitsDeleteCommand `cmd:"" help:"Delete a trait from every entity."`
}

type traitsLoadCommand struct {
	Files        []string          `arg:"" name:"file" help:"CSV, TSV or Parquet with the entity's column and a column for each trait; - is standard input."`
	Only         []string          `placeholder:"NAME,..." help:"The columns to load. By default, all but the entity and the time."`
	Text         []string          `placeholder:"NAME,..." help:"The columns whose cells are never numbers or booleans."`
	Rename       map[string]string `placeholder:"OLD=NEW" mapsep:"," help:"Read the column OLD as the entity, the time or the trait NEW."`
	DateOrder    schema.DateOrder  `placeholder:"dmy|mdy|ymd" help:"Field order of ambiguous dates, such as 01/02/2026, in the time column."`
	NoPartitions bool              `help:"Do not add a trait for each directory named KEY=VALUE in a file's path."`
	AllowEmpty   bool              `env:"-" help:"Accept input with no rows, which makes its traits empty."`
	Dialect      table.Dialect     `embed:""`
}

// Validate is called by the parser.
func (c *traitsLoadCommand) Validate() error {
	return errors.Join(c.DateOrder.Validate(), c.Dialect.Check())
}

func (c *traitsLoadCommand) Run(s *session) error {
	if err := expandDirectories(&c.Files); err != nil {
		return err
	}
	return s.spoolInput(c.Files, func(s *session) error {
		return s.withEngine(engine.Write, func(e *engine.Engine) error { return c.loadTraits(s, e) })
	})
}

func (c *traitsLoadCommand) loadTraits(s *session, e *engine.Engine) error {
	loader := bulkload.NewTraitLoader(e, bulkload.TraitOptions{Only: c.Only, AllowEmpty: c.AllowEmpty})
	defer loader.Close()
	err := s.forEachInput(c.Files, isAlwaysFatal, func(path string, r io.Reader) error {
		o := file.Options{Name: path, Rename: c.Rename, DateOrder: c.DateOrder, Dialect: c.Dialect, TextColumns: c.Text}
		if !c.NoPartitions {
			o.Partitions = file.ParsePartitions(path)
		}
		return loader.ReadTable(s.ctx, r, o)
	})
	if err != nil {
		return err
	}
	for _, name := range loader.ListNames() {
		if err := e.Audit.Append(s.newAuditRecord(name)); err != nil {
			return err
		}
	}
	loaded, err := getAuditedResult(s, e, "", nil, func() (bulkload.LoadedTraits, error) { return loader.Save(s.ctx) })
	if err != nil {
		return err
	}
	if loaded.Ignored > 0 {
		printNotice(s.err, "ignored %d of %d rows, whose id is empty or a placeholder", loaded.Ignored, loaded.Rows)
	}
	for _, t := range loaded.Traits {
		if t.Kind == "mixed" {
			printNotice(s.err, "warning: trait %s has values of several kinds, and a range selects only one: name the cells that mean no value with --null, or add --text", t.Name)
		}
	}
	return s.printResult(loaded, func(p *textTable) {
		p.writeRow("TRAIT", "KIND", "COUNT", "UNKNOWN")
		for _, t := range loaded.Traits {
			p.writeRow(t.Name, t.Kind, t.Count, t.Unknown)
		}
	})
}

type traitsListCommand struct {
	Limit int `default:"3" help:"Maximum number of values per trait."`
}

func (c *traitsListCommand) Run(s *session) error {
	return s.withEngine(engine.Read, func(e *engine.Engine) error {
		traits, err := e.Querier.ListTraits(s.ctx, c.Limit)
		if err != nil {
			return err
		}
		return s.printResult(server.Traits{Traits: traits}, func(p *textTable) {
			p.writeRow("TRAIT", "KIND", "COUNT", "TOP VALUES")
			for _, t := range traits {
				values := make([]string, len(t.Values))
				for i, v := range t.Values {
					values[i] = fmt.Sprintf("%.40s (%d)", v.Value, v.Count)
				}
				p.writeRow(t.Name, t.Kind, t.Count, strings.Join(values, ", "))
			}
		})
	})
}

type traitsDeleteCommand struct {
	Name string `arg:"" help:"The trait."`
}

func (c *traitsDeleteCommand) Run(s *session) error {
	return s.withEngine(engine.Read, func(e *engine.Engine) error {
		if err := s.runAuditedChange(e, c.Name, nil, func() error { return e.Querier.DeleteTrait(s.ctx, c.Name) }); err != nil {
			return err
		}
		return s.printResult(server.Deletion{Deleted: c.Name}, func(p *textTable) { p.writeRow("deleted " + c.Name) })
	})
}

type exportTraitsCommand struct {
	Where  string   `arg:"" optional:"" default:"true" help:"A condition, as for segment; all entities by default."`
	Only   []string `placeholder:"NAME,..." help:"The traits to write; all by default."`
	Format string   `enum:",csv,parquet" default:"" placeholder:"csv|parquet" help:"By default, Parquet for a name that ends in .parquet, and otherwise CSV."`
	exportFlags
	csvFlags
}

// Validate is called by the parser.
func (c *exportTraitsCommand) Validate() error {
	if len(slices.Compact(slices.Sorted(slices.Values(c.Only)))) < len(c.Only) {
		return fmt.Errorf("--only must not repeat a name, got %.200q", c.Only)
	}
	return c.rejectExtensions("CSV or Parquet", ".json", ".jsonl")
}

func (c *exportTraitsCommand) Run(s *session) error {
	return c.exportMembers(s, c.Where, func(m export.Members, w io.Writer) error {
		traits, err := m.SelectTraits(s.ctx, c.Only)
		if err != nil {
			return err
		}
		if c.isParquet(c.Format) {
			return traits.WriteParquet(s.ctx, w)
		}
		return traits.WriteCSV(s.ctx, c.newTableWriter(w))
	})
}
