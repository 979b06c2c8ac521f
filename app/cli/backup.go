package cli

import (
	"errors"
	"io"
	"os"

	"spoor/app/backup"
	"spoor/app/engine"
)

type backupCommand struct {
	File string `arg:"" help:"The file to write; - is standard output."`
}

func (c *backupCommand) Run(s *session) error {
	return s.withAuditedEngine(engine.Inspect, "", func(e *engine.Engine) error {
		var summary backup.Summary
		err := s.writeOutput(c.File, func(w io.Writer) (err error) {
			summary, err = backup.Write(s.ctx, e, w)
			return err
		})
		if err != nil {
			return err
		}
		return s.printSummary([]string{c.File}, summary, func(p *textTable) { renderBackupSummary(p, summary) })
	})
}

func renderBackupSummary(p *textTable, s backup.Summary) {
	p.writeRow("as of", s.StartedAt)
	p.writeRow("events", s.Events)
	p.writeRow("labels", s.Labels)
	p.writeRow("traits", s.Traits)
	p.writeRow("stations", s.Stations)
	p.writeRow("erasures", s.Erasures)
}

type restoreCommand struct {
	File  string `arg:"" help:"The backup; - is standard input."`
	Check bool   `help:"Only verify the backup's integrity."`
}

func (c *restoreCommand) Run(s *session) error {
	return s.streamInput([]string{c.File}, c.restoreBackup)
}

func (c *restoreCommand) restoreBackup(s *session) error {
	// A regular file can be read twice, so it is verified before the store is created.
	if info, err := os.Stat(c.File); c.Check || c.File != "-" && err == nil && info.Mode().IsRegular() {
		if err := s.forEachInput([]string{c.File}, isAlwaysFatal, func(_ string, r io.Reader) error { return backup.Verify(r) }); err != nil {
			return err
		}
	}
	if c.Check {
		return s.printResult(map[string]bool{"whole": true}, func(p *textTable) { p.writeRow("The backup is valid.") })
	}
	if s.config.Schema != "" || s.config.Timezone != "" {
		return errors.New("a backup includes its schema and time zone: omit --schema and --timezone, and unset their environment variables")
	}
	return s.withEngine(engine.Write, func(e *engine.Engine) error {
		var summary backup.Summary
		err := s.readInput(c.File, func(_ string, r io.Reader) (err error) {
			summary, err = backup.Restore(s.ctx, e, r)
			return err
		})
		if err == nil { // audit after the restore, which requires an empty store
			err = s.auditRead(e, "as of "+summary.StartedAt.String(), "")
		}
		if err != nil {
			return err
		}
		return s.printResult(summary, func(p *textTable) { renderBackupSummary(p, summary) })
	})
}
