package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"spoor/app/engine"
	"spoor/app/export"
	"spoor/query/job"
)

type runsCommand struct {
	List   listRunsCommand  `cmd:"" default:"withargs" help:"List the runs, newest first. This is the default."`
	Start  startRunCommand  `cmd:"" help:"Start a run from the JSON body of POST /v1/runs."`
	Follow followRunCommand `cmd:"" help:"Work on a run and print its progress until it ends."`
	Result runResultCommand `cmd:"" help:"Write the result of a run that is done."`
	Cancel cancelRunCommand `cmd:"" help:"Cancel a run, or delete the result of one that is done."`
}

// backgroundFlag belongs to the commands whose query can be a run.
type backgroundFlag struct {
	Background bool `help:"Start a background run and print its id. See: spoor runs."`
}

func (s *session) startRun(r job.RunRequest) error {
	return s.withEngine(engine.Read, func(e *engine.Engine) error {
		status, err := getAuditedResult(s, e, r.Describe(), nil, func() (*job.Job, error) {
			return e.Jobs.Submit(s.ctx, r, job.Caller{Actor: s.newAuditRecord("").Actor})
		})
		if err != nil {
			return err
		}
		s.printWarnings("", status.Warnings)
		if !s.json {
			printNotice(s.err, "the store's servers execute the run, and so does: spoor runs follow %s", status.ID)
		}
		return s.printResult(status, func(p *textTable) { p.writeRow(status.ID) })
	})
}

func (s *session) printRuns(value any, runs ...*job.Job) error {
	return s.printResult(value, func(p *textTable) {
		p.writeRow("ID", "KIND", "STATE", "SHARDS", "STARTED", "ACTOR", "DETAIL")
		for _, status := range runs {
			detail := status.Error
			if status.RuleCounts != nil {
				detail = cmp.Or(detail, fmt.Sprintf("true for %d of %d members", status.Matched, status.Done))
			} else if status.Saved != nil {
				detail = cmp.Or(detail, fmt.Sprintf("saved %d members as the label %s", status.Saved.Count, status.Saved.Name))
			}
			p.writeRow(status.ID, status.Kind, status.State, fmt.Sprintf("%d/%d", status.ShardsDone, status.ShardCount), cmp.Or(status.Started, status.At), status.Actor, detail)
		}
	})
}

type listRunsCommand struct {
	Limit uint `default:"100" help:"Maximum number of runs."`
}

func (c *listRunsCommand) Run(s *session) error {
	return s.withEngine(engine.Read, func(e *engine.Engine) error {
		runs, err := e.Jobs.List(s.ctx)
		if err != nil {
			return err
		}
		runs = runs[:min(uint(len(runs)), c.Limit)]
		return s.printRuns(map[string]any{"runs": runs}, runs...)
	})
}

type startRunCommand struct {
	File string `arg:"" help:"A JSON file, such as {\"aggregate\": {\"group_by\": [\"os\"]}}; - is standard input."`
}

func (c *startRunCommand) Run(s *session) error {
	var r job.RunRequest
	err := s.forEachInput([]string{c.File}, isAlwaysFatal, func(_ string, input io.Reader) error {
		decoder := json.NewDecoder(input)
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&r); err != nil || !decoder.More() {
			return err
		}
		return errors.New("unexpected data after the first JSON value")
	})
	if err != nil {
		return err
	}
	return s.startRun(r)
}

type runArgument struct {
	ID string `arg:"" help:"The run's id."`
}

type followRunCommand struct{ runArgument }

func (c *followRunCommand) Run(s *session) error {
	return s.withEngine(engine.Read, func(e *engine.Engine) error {
		status, err := e.Jobs.Wait(s.ctx, c.ID, func(status *job.Job) {
			printNotice(s.err, "%d of %d shards are done", status.ShardsDone, status.ShardCount)
		})
		if err == nil {
			err = s.printRuns(status, status)
		}
		if err == nil && status.State != job.Done {
			return errReported
		}
		return err
	})
}

type cancelRunCommand struct{ runArgument }

func (c *cancelRunCommand) Run(s *session) error {
	return s.withEngine(engine.Read, func(e *engine.Engine) error {
		status, err := getAuditedResult(s, e, c.ID, nil, func() (*job.Job, error) { return e.Jobs.Cancel(s.ctx, c.ID) })
		if err != nil {
			return err
		}
		return s.printRuns(status, status)
	})
}

type runResultCommand struct {
	runArgument
	Output string `short:"o" default:"-" placeholder:"FILE" help:"Output file; standard output by default. It is CSV, which for a segment is its ids, or JSON with --json. An export has its own format."`
}

func (c *runResultCommand) Run(s *session) error {
	return s.withAuditedEngine(engine.Read, c.ID, func(e *engine.Engine) error {
		result, err := e.Jobs.ReadResult(s.ctx, c.ID)
		if err == nil {
			err = e.Audit.AppendForKeys(s.ctx, s.newAuditRecord(c.ID), result.EntityReads)
		}
		if err != nil {
			return err
		}
		return s.writeCompressed(c.Output, func(w io.Writer) error {
			if s.json && result.Response != nil {
				return json.NewEncoder(w).Encode(result.Response)
			}
			return export.WriteRunResult(s.ctx, e, result, w)
		})
	})
}
