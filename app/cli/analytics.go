package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"spoor/app/engine"
	"spoor/query"
	"spoor/query/job"
	"spoor/query/match"
	"spoor/schema"
)

type analyticsFlags struct {
	Where string `placeholder:"CONDITION" help:"A segment's condition that selects the entities; all by default."`
	windowFlags
	CSV bool `help:"Print CSV."`
	backgroundFlag
}

func (f *analyticsFlags) toFilter() query.CohortFilter {
	return query.CohortFilter{Where: f.Where, From: f.From, To: f.To}
}

// runQuery audits and runs a query, and prints its result, or the table form of that.
func (f *analyticsFlags) runQuery(s *session, detail string, run func(*query.Querier) (any, *query.Aggregate, error)) error {
	if f.CSV && s.json {
		return errors.New("--csv and --json cannot be combined")
	}
	return s.withEngine(engine.Read, func(e *engine.Engine) error {
		var result any
		var table *query.Aggregate
		err := s.runAuditedChange(e, detail, nil, func() (err error) {
			if result, table, err = run(e.Querier); err != nil {
				return err
			}
			return e.Audit.AppendForKeys(s.ctx, s.newAuditRecord(detail), table.EntityReads)
		})
		if err != nil {
			return err
		}
		if !s.json {
			printCohortNotices(s, e.Schema(), table)
		}
		if f.CSV {
			return table.WriteCSV(s.out)
		}
		return s.printResult(result, func(p *textTable) {
			cells := make([]any, len(table.Columns))
			for i, name := range table.Columns {
				cells[i] = strings.ToUpper(name)
			}
			p.writeRow(cells...)
			for _, row := range table.Rows {
				for i, v := range row {
					if cells[i] = v; v.Kind == schema.None {
						cells[i] = "-"
					}
				}
				p.writeRow(cells...)
			}
		})
	})
}

func printCohortNotices(s *session, sch *schema.Schema, table *query.Aggregate) {
	for _, warning := range table.Warnings {
		printNotice(s.err, "warning: %s", warning)
	}
	for _, window := range table.Windows {
		printNotice(s.err, "%s", describeWindow(sch, window))
	}
	if table.Saved != nil {
		printNotice(s.err, "saved %d members as the label %s", table.Saved.Count, table.Saved.Name)
	}
	if table.Next != "" {
		printNotice(s.err, "more: --cursor %s", table.Next)
	}
}

// matchArgument is a JSON object, or DIMENSION=VALUE.
type matchArgument struct{ spec match.Spec }

func (m *matchArgument) UnmarshalText(text []byte) (err error) {
	if name, value, isPair := strings.Cut(string(text), "="); isPair && !strings.HasPrefix(strings.TrimSpace(name), "{") {
		m.spec = match.Spec{name: schema.AppendString(nil, value)}
	} else if err = json.Unmarshal(text, &m.spec); err != nil {
		err = fmt.Errorf(`invalid match %.100q: expected DIMENSION=VALUE, or a JSON object such as {"amount": {"gt": 10}}`, text)
	}
	return err
}

func toMatchSpecs(arguments []matchArgument) (specs []match.Spec) {
	for _, argument := range arguments {
		specs = append(specs, argument.spec)
	}
	return specs
}

type aggregateCommand struct {
	analyticsFlags
	Match   matchArgument `placeholder:"MATCH" help:"Only events that match DIMENSION=VALUE or a JSON object."`
	Step    string        `placeholder:"PERIOD" help:"Group by this period, such as 1h or 1d."`
	GroupBy []string      `placeholder:"DIMENSION" help:"The dimensions to group by."`
	Metrics []string      `placeholder:"METRIC" help:"events, entities, or distinct, sum, min, max or mean of a dimension, such as sum(amount). Default: the first two."`
	OrderBy string        `placeholder:"METRIC" help:"Sort by this metric, descending."`
	Limit   int           `placeholder:"N" help:"Maximum number of rows. Default: 1,000, or all with --csv."`
	Cursor  string        `help:"Pagination cursor from the previous page."`
	Save    string        `placeholder:"LABEL" help:"Replace this label with the entities of one row."`
	Row     string        `placeholder:"JSON" help:"The row to save, as a list of its time and group values, such as [\"oppo\"]."`
}

func (c *aggregateCommand) Run(s *session) error {
	r := query.AggregateRequest{CohortFilter: c.toFilter(), Match: c.Match.spec, Step: c.Step, GroupBy: c.GroupBy, Metrics: c.Metrics,
		OrderBy: c.OrderBy, Limit: c.Limit, Cursor: c.Cursor, DefaultsToAllRows: c.CSV}
	if c.Save != "" {
		r.Save = &query.AggregateSave{Label: c.Save}
	}
	if c.Row != "" && (r.Save == nil || json.Unmarshal([]byte(c.Row), &r.Save.Row) != nil) {
		return fmt.Errorf(`--row requires --save, and a JSON list such as ["oppo"], got %.100q`, c.Row)
	}
	if c.Background {
		return s.startRun(job.RunRequest{Aggregate: &r})
	}
	return c.runQuery(s, r.Describe(), func(q *query.Querier) (any, *query.Aggregate, error) {
		result, err := q.QueryAggregate(s.ctx, r)
		return result, result, err
	})
}

type funnelCommand struct {
	Steps []matchArgument `arg:"" sep:"none" help:"Each step, as DIMENSION=VALUE or a JSON object."`
	analyticsFlags
	Within     string          `placeholder:"DURATION" help:"Maximum time from the first step to the last. Default: unlimited."`
	StepWithin []string        `placeholder:"DURATION" help:"For each step after the first, the maximum time since the previous one."`
	Exclude    []matchArgument `sep:"none" placeholder:"MATCH" help:"Events that break a chain if they occur between two of its steps. Repeatable."`
	Constant   string          `placeholder:"DIMENSION" help:"A chain's events must share a value of this dimension."`
	Breakdown  string          `placeholder:"DIMENSION" help:"Count the entities by this dimension of the first step's event."`
	Limit      int             `default:"10" help:"Maximum number of values in the breakdown."`
	Save       string          `placeholder:"LABEL" help:"Replace this label with the entities that reached --save-step."`
	SaveStep   int             `placeholder:"N" help:"The step to save, counted from 1. Default: the last."`
	Dropped    bool            `help:"Save only the entities that did not reach the next step."`
}

func (c *funnelCommand) Run(s *session) error {
	r := query.FunnelRequest{CohortFilter: c.toFilter(), Steps: toMatchSpecs(c.Steps), Within: c.Within, StepWithin: c.StepWithin,
		Exclude: toMatchSpecs(c.Exclude), Constant: c.Constant, Breakdown: c.Breakdown, Limit: c.Limit}
	if c.Save != "" {
		r.Save = &query.FunnelSave{Label: c.Save, Step: cmp.Or(c.SaveStep, len(c.Steps)), Dropped: c.Dropped}
	} else if c.SaveStep != 0 || c.Dropped {
		return errors.New("--save-step and --dropped require --save")
	}
	if c.Background {
		return s.startRun(job.RunRequest{Funnel: &r})
	}
	return c.runQuery(s, r.Describe(), func(q *query.Querier) (any, *query.Aggregate, error) {
		result, err := q.QueryFunnel(s.ctx, r)
		if err != nil {
			return nil, nil, err
		}
		return result, result.ToTable(), nil
	})
}
