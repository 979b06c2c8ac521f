package cli

import (
	"fmt"
	"slices"
	"strings"

	"spoor/app/engine"
	"spoor/app/maintain"
	"spoor/bitmap"
	"spoor/schema"
)

type maintainCommand struct{}

func (*maintainCommand) Run(s *session) error {
	return s.withEngine(engine.Write, func(e *engine.Engine) error { return s.runMaintenance(e, maintain.Options{}) })
}

func (s *session) runMaintenance(e *engine.Engine, o maintain.Options) error {
	o.Workers = e.Workers
	r, err := e.Maintainer.Run(s.ctx, o)
	if err != nil {
		return err
	}
	return s.printResult(r, func(p *textTable) {
		p.writeRow("events compacted", r.Compacted)
		p.writeRow("stations learned", r.Learned)
		p.writeRow("events located", r.Located)
		p.writeRow("events expired", r.Expired)
		p.writeRow("events purged", r.Purged)
		if o.Rebuild != nil {
			p.writeRow("events reindexed", r.Rebuilt)
		}
		if r.Unfinished {
			p.writeRow("This shard is done. The last to finish loads the result.")
		}
	})
}

type bitmapCommand struct {
	Rebuild rebuildCommand `cmd:"" help:"Rebuild bitmaps and postings from the events, and bulk load them."`
	Load    loadCommand    `cmd:"" help:"Replace labels with id lists, (id, label) tables and Roaring bitmaps."`
}

type rebuildCommand struct {
	windowFlags
	Dimension []string        `help:"The dimensions to rebuild; all by default."`
	Shard     *maintain.Shard `placeholder:"3/16" help:"Scan only this shard of the events, counted from 1. Other shards can run on any machine."`
}

func (c *rebuildCommand) Run(s *session) error {
	return s.withEngine(engine.Write, func(e *engine.Engine) error {
		w, err := c.parseWindow(e)
		if err != nil {
			return err
		}
		sch, rebuild := e.Schema(), maintain.Rebuild{Days: bitmap.AllDays()}
		if rebuild.Days.From = sch.ToDay(w.From); w.To != schema.MaxTime {
			rebuild.Days.To = sch.ToDay(w.To-1) + 1
		}
		known := slices.Concat(sch.Indexed, sch.Entities)
		for _, name := range c.Dimension {
			name = strings.Join(slices.Sorted(slices.Values(bitmap.SplitDimension(name))), "+")
			if rebuild.Dimensions = append(rebuild.Dimensions, name); !slices.Contains(known, name) {
				return fmt.Errorf("--dimension %q is not indexed; indexed dimensions: %s", name, strings.Join(known, ", "))
			}
		}
		slices.Sort(rebuild.Dimensions)
		return s.runMaintenance(e, maintain.Options{Rebuild: &rebuild, Shard: c.Shard})
	})
}

type verifyCommand struct{}

func (*verifyCommand) Run(s *session) error {
	return s.withEngine(engine.Inspect, func(e *engine.Engine) error {
		v, err := e.Maintainer.Verify(s.ctx)
		if err != nil {
			return err
		}
		err = s.printResult(v, func(p *textTable) {
			for _, mismatch := range v.Mismatches {
				p.writeRow(mismatch)
			}
			if len(v.Mismatches) > 0 {
				p.writeRow("The index does not match the events; this list may be incomplete. Run `spoor bitmap rebuild` to repair it.")
			} else {
				p.writeRow(fmt.Sprintf("%d postings and %d bits match %d events", v.PostingCount, v.BitCount, v.Events))
			}
		})
		if err == nil && len(v.Mismatches) > 0 {
			return errReported
		}
		return err
	})
}
