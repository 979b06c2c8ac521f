package cli

import (
	"cmp"
	"fmt"
	"time"

	"spoor/app/engine"
	"spoor/query"
)

type visitsCommand struct {
	entityArguments
	Radius      string `placeholder:"METRES" help:"Distance from a visit's centre within which the entity remains; 100 by default."`
	MinDuration string `placeholder:"DURATION" help:"Minimum duration of a visit; 5m by default."`
	MaxGap      string `placeholder:"DURATION" help:"Maximum interval between two positions of a visit; 14h by default."`
	Limit       int    `default:"100" help:"Maximum number of visits."`
	Cursor      string `help:"Pagination cursor from the previous page."`
}

func (c *visitsCommand) Run(s *session) error {
	return c.withSubject(s, func(e *engine.Engine, subject query.Subject) error {
		page, err := e.Querier.ListVisits(s.ctx, subject, query.VisitOptions{Radius: c.Radius, MinDuration: c.MinDuration, MaxGap: c.MaxGap, Limit: c.Limit, Cursor: c.Cursor})
		if err != nil {
			return err
		}
		return s.printResult(page, func(p *textTable) {
			if len(page.Visits) == 0 {
				p.writeRow("no visits in the window")
				return
			}
			p.writeRow("START", "END", "DURATION", "POSITION", "PLACE", "EVENTS")
			for _, v := range page.Visits {
				duration := v.End.UTC().Sub(v.Start.UTC()).Round(time.Second)
				p.writeRow(v.Start, v.End, duration, fmt.Sprintf("%.5f,%.5f ±%.0fm", v.Lat, v.Lon, v.Accuracy), cmp.Or(v.Place, "-"), v.Events)
			}
			if page.Next != "" {
				p.writeRow("more: --cursor " + page.Next)
			}
		})
	})
}
