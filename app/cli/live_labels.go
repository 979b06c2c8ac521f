package cli

import (
	"fmt"

	"spoor/app/engine"
	"spoor/app/livelabel"
	"spoor/query"
)

type labelPutCommand struct {
	Name    string `arg:"" help:"The label."`
	Where   string `arg:"" help:"A segment's condition."`
	Refresh string `required:"" env:"-" placeholder:"DURATION" help:"The interval at which a server recomputes the label, such as 5m."`
	Notify  string `env:"-" placeholder:"NAME" help:"The destination to which each change is posted."`
}

func (c *labelPutCommand) Run(s *session) error {
	return s.withEngine(engine.Read, func(e *engine.Engine) error {
		saved, err := getAuditedResult(s, e, c.Name, nil, func() (*livelabel.SavedLiveLabel, error) {
			return e.LiveLabels().Save(s.ctx, c.Name, livelabel.LabelDefinition{Where: c.Where, Refresh: c.Refresh, Notify: c.Notify})
		})
		if err != nil {
			return err
		}
		if unknown := e.Alerts.CheckDestination(s.ctx, c.Notify); unknown != nil {
			printNotice(s.err, "warning: changes of label %s will be queued: %v", c.Name, unknown)
		}
		return s.printResult(saved, func(p *textTable) { p.writeRow(fmt.Sprintf("count: %d", saved.Count)) })
	})
}

type labelRefreshCommand struct{}

func (*labelRefreshCommand) Run(s *session) error {
	return s.withEngine(engine.Read, func(e *engine.Engine) error {
		if err := e.LiveLabels().RefreshDueLabels(s.ctx); err != nil {
			return err
		}
		return s.printLabels(e)
	})
}

type labelChangesCommand struct {
	Name   string `arg:"" help:"The live label."`
	Limit  uint16 `default:"100" help:"Maximum number of changes."`
	Cursor string `help:"Pagination cursor from the previous page."`
}

func (c *labelChangesCommand) Run(s *session) error {
	return s.withEngine(engine.Read, func(e *engine.Engine) error {
		if err := s.auditRead(e, c.Name, ""); err != nil {
			return err
		}
		page, err := e.LiveLabels().ListChanges(s.ctx, c.Name, query.Paging{Limit: int(c.Limit), Cursor: c.Cursor})
		if err != nil {
			return err
		}
		return s.printResult(page, func(p *textTable) {
			p.writeRow("TIME", "CHANGE", "ENTITY")
			for _, change := range page.Changes {
				p.writeRow(change.Time, change.Change, change.Entity)
			}
			if page.Next != "" {
				p.writeRow("more: --cursor " + page.Next)
			}
		})
	})
}
