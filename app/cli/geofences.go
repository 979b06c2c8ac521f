package cli

import (
	"cmp"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"spoor/app/engine"
	"spoor/app/server"
	"spoor/internal/table"
	"spoor/query"
	"spoor/query/geofence"
)

type geofenceCommand struct {
	Load   geofenceLoadCommand   `cmd:"" help:"Create or replace a geofence for each polygon feature of GeoJSON files."`
	List   geofenceListCommand   `cmd:"" help:"List the geofences."`
	Show   geofenceShowCommand   `cmd:"" help:"Print a geofence as a GeoJSON Feature."`
	Delete geofenceDeleteCommand `cmd:"" help:"Delete a geofence."`
}

func (s *session) printGeofences(geofences []geofence.Geofence) error {
	return s.printResult(server.Geofences{Geofences: geofences}, func(p *textTable) {
		p.writeRow("GEOFENCE", "POINTS", "WEST", "SOUTH", "EAST", "NORTH")
		for _, g := range geofences {
			p.writeRow(g.Name, g.Points, g.Bounds[0], g.Bounds[1], g.Bounds[2], g.Bounds[3])
		}
	})
}

type geofenceLoadCommand struct {
	Files        []string `arg:"" name:"file" help:"GeoJSON files, optionally compressed with gzip or zstd; - is standard input."`
	Name         string   `env:"-" help:"The name of the only geofence. By default a feature has its own name, and a file's only polygon that of the file."`
	NameProperty string   `placeholder:"NAME" help:"The property that names each feature. Default: name."`
}

func (c *geofenceLoadCommand) Run(s *session) error {
	var definitions []geofence.Definition
	err := s.forEachInput(c.Files, isAlwaysFatal, func(path string, r io.Reader) error {
		parsed, err := c.readFile(path, r)
		definitions = append(definitions, parsed...)
		return err
	})
	if err != nil {
		return err
	}
	if c.Name != "" && len(definitions) > 1 {
		return fmt.Errorf("--name applies to one geofence, but the input has %d features", len(definitions))
	}
	definitions[0].Name = cmp.Or(c.Name, definitions[0].Name)
	return s.withEngine(engine.Write, func(e *engine.Engine) error {
		for _, d := range definitions {
			if err := e.Audit.Append(s.newAuditRecord(d.Name)); err != nil {
				return err
			}
		}
		saved, err := getAuditedResult(s, e, "", nil, func() ([]geofence.Geofence, error) { return e.Querier.SaveGeofences(s.ctx, definitions) })
		if err != nil {
			return err
		}
		return s.printGeofences(saved)
	})
}

func (c *geofenceLoadCommand) readFile(path string, r io.Reader) ([]geofence.Definition, error) {
	content, err := table.Decompress(r)
	if err != nil {
		return nil, err
	}
	defer content.Close() //nolint:errcheck // a failed Close loses no data that was read
	definitions, err := query.ParseGeofences(content, c.NameProperty)
	if len(definitions) == 1 && path != stdinName && c.NameProperty == "" {
		base := trimCompressionSuffix(filepath.Base(path))
		definitions[0].Name = cmp.Or(definitions[0].Name, strings.TrimSuffix(base, filepath.Ext(base)))
	}
	return definitions, err
}

type geofenceListCommand struct{}

func (*geofenceListCommand) Run(s *session) error {
	return s.withEngine(engine.Read, func(e *engine.Engine) error {
		all, err := e.Querier.ListGeofences(s.ctx)
		if err != nil {
			return err
		}
		return s.printGeofences(all)
	})
}

type geofenceShowCommand struct {
	Name string `arg:"" help:"The geofence."`
}

func (c *geofenceShowCommand) Run(s *session) error {
	return s.withEngine(engine.Read, func(e *engine.Engine) error {
		feature, err := e.Querier.GetGeofence(s.ctx, c.Name)
		if err != nil {
			return err
		}
		return s.printJSON(feature)
	})
}

type geofenceDeleteCommand struct {
	Name string `arg:"" help:"The geofence."`
}

func (c *geofenceDeleteCommand) Run(s *session) error {
	return s.withEngine(engine.Read, func(e *engine.Engine) error {
		if err := s.runAuditedChange(e, c.Name, nil, func() error { return e.Querier.DeleteGeofence(s.ctx, c.Name) }); err != nil {
			return err
		}
		return s.printResult(server.Deletion{Deleted: c.Name}, func(p *textTable) { p.writeRow("deleted " + c.Name) })
	})
}
