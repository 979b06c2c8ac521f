package bulkload

import (
	"context"
	"io"
	"slices"

	"spoor/app/engine"
	"spoor/bitmap/trait"
	"spoor/ingest/file"
	"spoor/query"
)

// TraitOptions configure a TraitLoader.
type TraitOptions struct {
	// Only, if not empty, lists the columns to load.
	Only []string
	// AllowEmpty permits input with no rows to empty its traits.
	AllowEmpty bool
}

// LoadedTraits is the result of a TraitLoader.
type LoadedTraits struct {
	Traits []trait.LoadResult `json:"traits"`
	Rows   uint64             `json:"rows"`
	// Ignored counts the rows whose id is a placeholder.
	Ignored uint64 `json:"ignored"`
}

// TraitLoader accumulates traits from tables. No trait changes until Save.
type TraitLoader struct {
	engine    *engine.Engine
	options   TraitOptions
	loader    *trait.Loader
	result    LoadedTraits
	rowCounts map[string]uint64 // the rows with an id in the tables that have each trait
}

// NewTraitLoader returns a loader, which is not safe for concurrent use. The caller must close it.
func NewTraitLoader(e *engine.Engine, options TraitOptions) *TraitLoader {
	return &TraitLoader{engine: e, options: options, loader: e.Index.Traits.NewLoader(e.Journal.LastState()), rowCounts: map[string]uint64{}}
}

// Close releases the temporary files.
func (l *TraitLoader) Close() { l.loader.Close() }

// ListNames returns the traits that Save will replace.
func (l *TraitLoader) ListNames() []string { return l.loader.ListNames() }

// ReadTable adds the rows of a CSV, TSV or Parquet table. It sets o.Schema.
func (l *TraitLoader) ReadTable(ctx context.Context, r io.Reader, o file.Options) error {
	o.Schema = l.engine.Schema()
	input, err := file.OpenAttributeTable(r, o, l.options.Only)
	if err != nil {
		return err
	}
	defer input.Close()
	if len(input.Names) == 0 && len(l.options.Only) == 0 {
		return query.NewInvalidError("the table has no column for a trait: load a list of ids with `spoor bitmap load`")
	}
	table, rowCount := l.loader.AddTable(o.Name, input.Names), uint64(0)
	if err := l.engine.Querier.CheckTraitNames(ctx, l.ListNames()); err != nil {
		return err
	}
	err = input.ReadRows(func(row *file.AttributeRow) error {
		if l.result.Rows++; l.result.Rows%1024 == 0 && ctx.Err() != nil {
			return ctx.Err()
		}
		if row.Entity == "" {
			l.result.Ignored++
			return nil
		}
		rowCount++
		return table.AddRow(row.Entity, row.Line, row.Time, row.Values)
	})
	for _, name := range input.Names {
		l.rowCounts[name] += rowCount
	}
	return err
}

// Save replaces the traits that were read.
func (l *TraitLoader) Save(ctx context.Context) (LoadedTraits, error) {
	names := l.ListNames()
	for _, name := range l.options.Only {
		if !slices.Contains(names, name) {
			return l.result, query.NewInvalidError("--only: no table has a column %.150q for a trait", name)
		}
	}
	for _, name := range names {
		if l.rowCounts[name] == 0 && !l.options.AllowEmpty { // a failed export looks the same
			return l.result, query.NewInvalidError("the input has no ids for the trait %q, which would be empty: add --allow-empty if that is intended", name)
		}
	}
	live, err := l.engine.Querier.SelectMembers(ctx, "true")
	if err == nil {
		l.result.Traits, err = l.loader.Save(ctx, live)
	}
	return l.result, err
}
