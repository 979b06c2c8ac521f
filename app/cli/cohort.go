package cli

import (
	"errors"
	"io"
	"strings"

	"spoor/app/bulkload"
	"spoor/app/engine"
	"spoor/app/export"
	"spoor/internal/table"
)

// cohortFlags select the entities to export. They are pointers, so that an empty shell variable cannot select everyone.
type cohortFlags struct {
	Where   *string       `placeholder:"EXPR" help:"Export only the entities that match this condition, as for segment."`
	IDs     *string       `name:"ids" placeholder:"FILE" help:"Export only the entities in this list: one id per line, or CSV with a header; - is standard input."`
	Column  string        `placeholder:"NAME" help:"The header of the id column of --ids. Needed if several columns could have the ids."`
	Dialect table.Dialect `embed:""`
}

func (f cohortFlags) hasCohort() bool { return f.Where != nil || f.IDs != nil }

func (f cohortFlags) checkCohort() error {
	switch {
	case f.Where != nil && f.IDs != nil:
		return errors.New("--where and --ids are mutually exclusive: load the ids as a label, and use label(NAME) in --where")
	case f.Where != nil && strings.TrimSpace(*f.Where) == "" || f.IDs != nil && *f.IDs == "":
		return errors.New("--where and --ids must not be empty: omit them to export every entity")
	}
	return nil
}

// withCohort opens the engine, audits the export, and calls callback with the selected entities, or nil for all.
func (f cohortFlags) withCohort(s *session, detail string, callback func(*engine.Engine, *export.Cohort) error) error {
	var paths []string
	if f.IDs != nil {
		paths, detail = []string{*f.IDs}, detail+", a list of ids"
	} else if f.Where != nil {
		detail += ", a segment"
	}
	return s.spoolInput(paths, func(s *session) error {
		return s.withAuditedEngine(engine.Read, detail, func(e *engine.Engine) error {
			var cohort *export.Cohort
			err := s.forEachInput(paths, isAlwaysFatal, func(_ string, r io.Reader) (err error) {
				cohort, err = export.ReadCohort(e, r, bulkload.Options{Column: f.Column, Dialect: f.Dialect})
				return err
			})
			if f.Where != nil {
				cohort, err = export.SelectCohort(s.ctx, e, *f.Where)
			}
			if err != nil {
				return err
			}
			return callback(e, cohort)
		})
	})
}
