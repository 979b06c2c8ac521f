package cli

import (
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"spoor/app/bulkload"
	"spoor/app/engine"
	"spoor/app/server"
	"spoor/ingest/file"
	"spoor/internal/table"
)

type labelCommand struct {
	List    labelListCommand    `cmd:"" help:"List the labels, with their counts."`
	Put     labelPutCommand     `cmd:"" help:"Define a live label, which is recomputed at an interval."`
	Refresh labelRefreshCommand `cmd:"" help:"Recompute the live labels that are due, as a server does."`
	Changes labelChangesCommand `cmd:"" help:"List the entities that entered and left a live label."`
	Delete  labelDeleteCommand  `cmd:"" help:"Delete a label."`
}

type labelListCommand struct{}

func (*labelListCommand) Run(s *session) error {
	return s.withEngine(engine.Read, s.printLabels)
}

func (s *session) printLabels(e *engine.Engine) error {
	all, err := e.Querier.ListLabels(s.ctx)
	if err != nil {
		return err
	}
	listed, err := server.ListLabels(s.ctx, e, all)
	if err != nil {
		return err
	}
	return s.printResult(server.Labels{Labels: listed}, func(p *textTable) {
		header := []any{"LABEL", "COUNT"}
		if slices.ContainsFunc(listed, func(label server.ListedLabel) bool { return label.Live != nil }) {
			header = append(header, "REFRESH", "REFRESHED", "NOTIFY", "WHERE", "ERROR")
		}
		p.writeRow(header...)
		for _, label := range listed {
			live, cells := label.Live, []any{label.Name, label.Count, "", "", "", "", ""}
			if live != nil {
				cells = append(cells[:2], live.Refresh, live.Refreshed, live.Notify, fmt.Sprintf("%.80s", live.Where), live.Error)
			}
			p.writeRow(cells[:len(header)]...)
		}
	})
}

type labelDeleteCommand struct {
	Name string `arg:"" help:"The label."`
}

func (c *labelDeleteCommand) Run(s *session) error {
	return s.withEngine(engine.Read, func(e *engine.Engine) error {
		if err := s.runAuditedChange(e, c.Name, nil, func() error { return e.Querier.DeleteLabel(s.ctx, c.Name) }); err != nil {
			return err
		}
		return s.printResult(server.Deletion{Deleted: c.Name}, func(p *textTable) { p.writeRow("deleted " + c.Name) })
	})
}

type loadCommand struct {
	Files      []string      `arg:"" name:"file" help:"Id lists, (id, label) tables or portable Roaring bitmaps, optionally compressed with gzip or zstd; - is standard input."`
	Label      string        `placeholder:"NAME" help:"Load all files into this label. By default a table specifies its labels, and any other file's base name is its label."`
	Bits       bulkload.Bits `placeholder:"ids|ordinals" help:"Whether a bitmap contains ids or ordinals."`
	Column     string        `placeholder:"NAME" help:"The header of the tables' id column. Needed if several columns could have the ids."`
	AllowEmpty bool          `env:"-" help:"Accept input with no ids, which makes its label empty."`
	Dialect    table.Dialect `embed:""`
}

func (c *loadCommand) Run(s *session) error {
	if err := expandDirectories(&c.Files); err != nil {
		return err
	}
	return s.spoolInput(c.Files, c.loadLabels)
}

func (c *loadCommand) loadLabels(s *session) error {
	return s.withEngine(engine.Write, func(e *engine.Engine) error {
		loader := bulkload.NewLoader(e, bulkload.Options{Dialect: c.Dialect, Column: c.Column, AllowEmpty: c.AllowEmpty})
		err := s.forEachInput(c.Files, isAlwaysFatal, func(path string, r io.Reader) error {
			if c.Label != "" {
				return loader.ReadAny(s.ctx, c.Label, false, r, c.Bits)
			}
			if path == stdinName {
				return loader.ReadAny(s.ctx, "", true, r, c.Bits)
			}
			for _, partition := range file.ParsePartitions(path) {
				if table.EqualNames(partition.Name, "label") {
					return loader.ReadAny(s.ctx, partition.Value.String(), true, r, c.Bits)
				}
			}
			name := trimCompressionSuffix(filepath.Base(path))
			return loader.ReadAny(s.ctx, strings.TrimSuffix(name, filepath.Ext(name)), true, r, c.Bits)
		})
		if err == nil {
			err = loader.CheckNotEmpty()
		}
		if err != nil {
			return err
		}
		for _, name := range loader.ListNames() {
			if err := e.Audit.Append(s.newAuditRecord(name)); err != nil {
				return err
			}
		}
		loaded, err := getAuditedResult(s, e, "", nil, func() ([]bulkload.Loaded, error) { return loader.Save(s.ctx) })
		if err != nil {
			return err
		}
		return s.printResult(map[string][]bulkload.Loaded{"labels": loaded}, func(p *textTable) {
			p.writeRow("LABEL", "COUNT", "UNKNOWN", "IGNORED", "COLUMN")
			for _, label := range loaded {
				p.writeRow(label.Name, label.Count, label.Unknown, label.Ignored, label.Column)
			}
		})
	})
}
