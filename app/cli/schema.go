package cli

import (
	"encoding/json"
	"strings"

	"github.com/goccy/go-yaml"

	"spoor/app/engine"
)

type schemaCommand struct {
	Show  schemaShowCommand  `cmd:"" help:"Print the store's schema."`
	Apply schemaApplyCommand `cmd:"" help:"Replace the store's schema, and print the changes."`
}

type schemaShowCommand struct{}

func (*schemaShowCommand) Run(s *session) error {
	s.config.Schema, s.config.Timezone = "", "" // an outdated SPOOR_SCHEMA must not override the stored schema
	return s.withEngine(engine.Read, func(e *engine.Engine) error {
		document := e.Schema().Marshal()
		if s.json {
			return s.printJSON(json.RawMessage(document))
		}
		text, err := yaml.JSONToYAML(document)
		if err == nil {
			_, err = s.out.Write(text)
		}
		return err
	})
}

type schemaApplyCommand struct {
	File  string `arg:"" help:"A YAML file, mobile or telemetry."`
	Force bool   `env:"-" help:"Allow dropping an index, an entity type or a mapping, and shortening the retention."`
}

func (c *schemaApplyCommand) Run(s *session) error {
	s.config.Schema, s.config.KeepSchema = c.File, true
	return s.withEngine(engine.Write, func(e *engine.Engine) error {
		changes, err := e.ApplySchema(s.ctx, s.config, c.Force)
		if err != nil {
			return err
		}
		unready := append([]string{}, e.Journal.LastState().UnindexedDimensions...)
		return s.printResult(map[string]any{"changes": changes, "unready": unready}, func(p *textTable) {
			for _, change := range changes {
				p.writeRow(change.Impact, change.Description)
			}
			if len(changes) == 0 {
				p.writeRow("The store has this schema.")
			}
			if len(unready) > 0 {
				p.writeRow("Run `spoor bitmap rebuild` to index existing events by: " + strings.Join(unready, ", "))
			}
		})
	})
}
