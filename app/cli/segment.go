package cli

import (
	"cmp"
	"fmt"
	"strings"

	"spoor/app/engine"
	"spoor/query"
	"spoor/query/job"
	"spoor/schema"
)

type segmentCommand struct {
	Where     string `arg:"" help:"A condition, such as: seen(\"os\", \"ios\", \"-7d\", \"now\")."`
	Breakdown string `placeholder:"DIMENSION" help:"Count the members by this dimension. --from and --to apply only to the breakdown."`
	Limit     int    `default:"10" help:"Maximum number of values in the breakdown."`
	windowFlags
	Members int    `placeholder:"N" help:"Number of members to list."`
	Cursor  string `help:"Pagination cursor from the previous page of members."`
	Save    string `placeholder:"LABEL" help:"Replace this label with the members."`
	Explain bool   `help:"Show what the index decided, and how many entities were scanned."`
	backgroundFlag
}

func (c *segmentCommand) Run(s *session) error {
	r := query.SegmentRequest{Where: c.Where, Breakdown: c.Breakdown, Limit: c.Limit, From: c.From, To: c.To, Members: c.Members, Cursor: c.Cursor, Explain: c.Explain}
	if c.Background {
		return s.startRun(job.RunRequest{Segment: &r, Save: c.Save})
	}
	return s.withEngine(engine.Read, func(e *engine.Engine) error {
		if c.Members > 0 {
			if err := s.auditRead(e, fmt.Sprintf("up to %d members", c.Members), ""); err != nil {
				return err
			}
		}
		segment, err := e.Querier.QuerySegment(s.ctx, r)
		if err != nil {
			return err
		}
		if c.Save != "" {
			_, err := getAuditedResult(s, e, "--save "+c.Save, nil, func() (query.SavedLabel, error) { return e.Querier.SaveSegment(s.ctx, c.Save, c.Where) })
			if err != nil {
				return err
			}
		}
		return s.printResult(segment, func(p *textTable) {
			s.printWarnings("", segment.Warnings)
			printDiagnostic(s.err, segment.Diagnostic)
			for _, window := range segment.Windows {
				printNotice(s.err, "%s", describeWindow(e.Schema(), window))
			}
			p.writeRow(fmt.Sprintf("count: %d", segment.Count))
			if len(segment.Breakdown) > 0 {
				p.writeRow()
				p.writeRow(strings.ToUpper(c.Breakdown), "COUNT")
			}
			for _, valueCount := range segment.Breakdown {
				p.writeRow(valueCount.Value, valueCount.Count)
			}
			if len(segment.Members) > 0 {
				p.writeRow()
			}
			for _, id := range segment.Members {
				p.writeRow(id)
			}
			if segment.Next != "" {
				p.writeRow("more: --cursor " + segment.Next)
			}
			if plan := segment.Explanation; plan != nil {
				p.writeRow()
				p.writeRow("TERM", "SURE", "UNDECIDED")
				for _, term := range plan.Terms {
					p.writeRow(term.Term, term.Sure, term.Undecided)
				}
				p.writeRow()
				p.writeRow(fmt.Sprintf("selected by the index: %d, scanned: %d", plan.Sure, plan.Scanned))
			}
		})
	})
}

// describeWindow names the first and last day that an offset in days or weeks was rounded out to.
func describeWindow(s *schema.Schema, window query.RoundedWindow) string {
	firstDay, lastDay := "the first day", "the last day"
	if window.From != 0 {
		firstDay = s.ToDay(window.From).String()
	}
	if window.To != 0 {
		lastDay = s.ToDay(window.To - 1).String()
	}
	return fmt.Sprintf("days: %s through %s in %s, for the window from %s to %s",
		firstDay, lastDay, s.Zone, cmp.Or(window.Requested[0], "the start"), cmp.Or(window.Requested[1], "the end"))
}
