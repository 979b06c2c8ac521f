package cli

import (
	"errors"
	"fmt"

	"spoor/app/engine"
	"spoor/ingest"
	"spoor/store"
)

type rejectsCommand struct {
	List   listRejectsCommand   `cmd:"" default:"withargs" help:"List rejected records, newest first."`
	Replay replayRejectsCommand `cmd:"" help:"Retry rejected records, and delete those that are accepted."`
	Clear  clearRejectsCommand  `cmd:"" help:"Delete all rejected records."`
}

type listRejectsCommand struct {
	Limit int `default:"50" help:"Maximum number of records; 0 for all."`
}

func (c *listRejectsCommand) Run(s *session) error {
	return s.withAuditedEngine(engine.Read, "", func(e *engine.Engine) error {
		rejects := []ingest.Reject{}
		err := ingest.ScanRejects(s.ctx, e.Journal.Store, "", func(r ingest.Reject) error {
			if rejects = append(rejects, r); len(rejects) == c.Limit {
				return store.ErrStopIteration
			}
			return nil
		})
		if store.IgnoreStopIteration(err) != nil {
			return err
		}
		return s.printResult(map[string]any{"rejects": rejects}, func(p *textTable) {
			p.writeRow("TIME", "SOURCE", "LINE", "REASON", "RECORD")
			for _, r := range rejects {
				p.writeRow(r.Time, r.Source, r.Line, r.Reason, fmt.Sprintf("%.80s", r.Record))
			}
		})
	})
}

type replayRejectsCommand struct {
	Mapping string `placeholder:"NAME" help:"Use this mapping instead of each record's original mapping."`
}

func (c *replayRejectsCommand) Run(s *session) error {
	return s.withAuditedEngine(engine.Write, "", func(e *engine.Engine) error {
		replayed, err := ingest.Replay(s.ctx, e.Journal.Store, e.Pipeline, c.Mapping)
		return toExitError(ingest.Summary{Rejected: replayed.Rejected}, err, s.printJSON(replayed))
	})
}

type clearRejectsCommand struct{}

func (*clearRejectsCommand) Run(s *session) error {
	return s.withAuditedEngine(engine.Read, "", func(e *engine.Engine) error {
		cleared, err := ingest.DeleteRejects(s.ctx, e.Journal.Store, func(ingest.Reject) bool { return true })
		return errors.Join(err, s.printJSON(map[string]int{"cleared": cleared}))
	})
}
