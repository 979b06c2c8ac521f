package cli

import (
	"fmt"
	"net"
	"os"

	"spoor/app/demo"
	"spoor/app/engine"
)

type demoCommand struct {
	serveCommand
	Events int `default:"100000" help:"Approximate number of events to generate."`
}

func (c *demoCommand) Run(s *session) (err error) {
	// Default to a temporary store, so that synthetic events never mix with real data.
	if s.config.Store == "" {
		if s.config.Store, err = os.MkdirTemp("", "spoor-demo-"); err != nil {
			return err
		}
		defer os.RemoveAll(s.config.Store) //nolint:errcheck // best-effort cleanup of a temporary directory
	}
	return c.withListenerAndEngine(s, func(e *engine.Engine, listener net.Listener) error {
		tour, err := demo.Load(s.ctx, e, c.Events, c.getBaseURL(listener), func(lines []byte) (int, error) { return c.ingestDemoEvents(s, e, lines) })
		if err != nil {
			return err
		}
		err = s.printResult(tour, func(p *textTable) {
			p.writeRow(fmt.Sprintf("%d synthetic events are at %s. Try:", tour.Events, tour.URL))
			for _, example := range tour.Examples {
				p.writeRow()
				p.writeRow("# " + example.Purpose)
				p.writeRow(example.Command)
			}
		})
		if err != nil {
			return err
		}
		return c.serve(s, e, listener)
	})
}
