package cli

import (
	"fmt"
	"os"
	"os/user"
	"strconv"

	"spoor/app/audit"
	"spoor/app/engine"
)

// newAuditRecord returns a record with the OS user as actor and the command as action.
func (s *session) newAuditRecord(detail string) audit.Record {
	name := strconv.Itoa(os.Getuid())
	if u, err := user.Current(); err == nil {
		name = u.Username
	}
	return audit.Record{Actor: "user:" + name, Action: s.command, Detail: detail}
}

// auditRead durably writes one audit record per id, or a single record if ids is empty.
func (s *session) auditRead(e *engine.Engine, detail, entityType string, ids ...string) error {
	return e.Audit.Write(s.ctx, s.newAuditRecord(detail), entityType, ids...)
}

// withAuditedEngine is withEngine with one audit record written before callback runs.
func (s *session) withAuditedEngine(mode engine.AccessMode, detail string, callback func(*engine.Engine) error) error {
	return s.withEngine(mode, func(e *engine.Engine) error {
		if err := s.auditRead(e, detail, ""); err != nil {
			return err
		}
		return callback(e)
	})
}

// runAuditedChange writes the audit records, calls apply, and adds a Failed record if either fails.
func (s *session) runAuditedChange(e *engine.Engine, detail string, ids []string, apply func() error) error {
	err := s.auditRead(e, detail, "", ids...)
	if err == nil {
		err = apply()
	}
	if err != nil {
		failure := s.newAuditRecord(detail)
		failure.Failed = true
		_ = e.Audit.Append(failure) // report the original error
	}
	return err
}

// getAuditedResult is runAuditedChange for a change that has a result.
func getAuditedResult[T any](s *session, e *engine.Engine, detail string, ids []string, apply func() (T, error)) (result T, err error) {
	err = s.runAuditedChange(e, detail, ids, func() (err error) {
		result, err = apply()
		return err
	})
	return result, err
}

type auditCommand struct {
	windowFlags
	Entity string `placeholder:"ID" help:"Filter by entity id."`
	Type   string `placeholder:"TYPE" help:"Type of --entity. Default: the schema's primary entity type."`
	Actor  string `placeholder:"TEXT" help:"Filter by a substring of the actor, such as a key's name or id."`
	Action string `placeholder:"NAME" help:"Filter by action, such as getProfile or erase."`
	Limit  int    `default:"100" help:"Maximum number of records."`
}

func (c *auditCommand) Run(s *session) error {
	if c.Limit < 1 {
		return fmt.Errorf("--limit must be at least 1, got %d", c.Limit)
	}
	return s.withEngine(engine.Read, func(e *engine.Engine) error {
		window, err := c.parseWindow(e)
		if err != nil {
			return err
		}
		filter := audit.Filter{Window: window, Actor: c.Actor, Action: c.Action}
		if c.Entity != "" {
			filter.Entity = audit.HashEntity(e.Journal.LastState().Settings, c.Type, c.Entity)
		}
		records, err := e.Audit.ListNewest(s.ctx, filter, c.Limit)
		if err != nil {
			return err
		}
		return s.printResult(map[string]any{"records": records}, func(p *textTable) {
			p.writeRow("TIME", "ACTOR", "ACTION", "ENTITY", "DETAIL", "REQUEST")
			for _, r := range records {
				entity := ""
				if r.Entity.Type != "" {
					entity = r.Entity.Type + " " + r.Entity.Hash.String()
				}
				if r.Failed {
					r.Action += " (failed)"
				}
				p.writeRow(r.Time, r.Actor, r.Action, entity, r.Detail, r.Request)
			}
		})
	})
}
