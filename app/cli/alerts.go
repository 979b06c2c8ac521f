package cli

import (
	"cmp"
	"context"

	"golang.org/x/sync/errgroup"

	"spoor/app/alert"
	"spoor/app/engine"
	"spoor/query"
)

// alertFlags configures alert evaluation and delivery in a long-running command.
type alertFlags struct{ alert.Flags }

func (f alertFlags) startAlerts(ctx context.Context, group *errgroup.Group, e *engine.Engine) (*alert.Runner, error) {
	runner, err := e.Alerts.NewRunner(ctx, f.Flags, max(e.Workers/2, 1))
	if err == nil {
		group.Go(func() error {
			runner.Run(ctx)
			return nil
		})
		group.Go(func() error {
			e.LiveLabels().Run(ctx)
			return nil
		})
	}
	return runner, err
}

type alertsCommand struct {
	Rule        string `placeholder:"NAME" help:"Filter by rule name."`
	Label       string `env:"-" placeholder:"NAME" help:"List the posts about this live label instead."`
	Entity      string `placeholder:"ID" help:"Filter by entity id."`
	Undelivered bool   `help:"List only alerts with pending delivery."`
	Failed      bool   `help:"List failed evaluations instead, one for each rule and entity."`
	Limit       uint16 `default:"100" help:"Maximum number of alerts."`
	Cursor      string `help:"Pagination cursor from the previous page."`
}

func (c *alertsCommand) Run(s *session) error {
	return s.withEngine(engine.Read, func(e *engine.Engine) error {
		var entityIDs []string
		if c.Entity != "" {
			entityIDs = append(entityIDs, c.Entity)
		}
		if err := s.auditRead(e, c.Rule, "", entityIDs...); err != nil {
			return err
		}
		list, err := e.Alerts.List(s.ctx, alert.Filter{Rule: c.Rule, Label: c.Label, Entity: c.Entity, Undelivered: c.Undelivered, Failed: c.Failed}, query.Paging{Limit: int(c.Limit), Cursor: c.Cursor})
		if err != nil {
			return err
		}
		return s.printResult(list, func(p *textTable) {
			s.printWarnings("", list.Warnings)
			if c.Failed {
				p.writeRow("FIRST", "LAST", "RULE", "ENTITY", "ERROR")
			} else {
				p.writeRow("TIME", "RULE", "ENTITY", "TO", "DELIVERY", "MESSAGE")
			}
			for _, f := range list.Failures {
				p.writeRow(f.First, f.Last, f.Rule, f.Entity, f.Error)
			}
			for _, a := range list.Alerts {
				delivery := "waiting"
				if a.Delivered != 0 {
					delivery = a.Delivered.String()
				} else if a.Error != "" {
					delivery += ": " + a.Error
				}
				p.writeRow(a.Time, cmp.Or(a.Rule, a.Label), a.Entity, a.Destination, delivery, cmp.Or(a.Change, a.Message))
			}
			if list.Next != "" {
				p.writeRow("more: --cursor " + list.Next)
			}
		})
	})
}
