package ingest

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	"spoor/enrich"
	"spoor/schema"
	"spoor/store/journal"
)

const maxDryRunSamples = 5

// DryRun is a Sink that decodes and locates events as a Pipeline would, and writes nothing.
type DryRun struct {
	// Visit, if set, is called with each group of events, which are valid until it returns.
	Visit func(context.Context, []schema.Event) error

	settings journal.Settings
	locator  *enrich.Locator

	mu       sync.Mutex
	preparer preparer
	samples  []json.RawMessage
}

// NewDryRun returns a dry run. With no locator, no position is filled.
func NewDryRun(s *schema.Schema, l *enrich.Locator) *DryRun {
	return &DryRun{settings: journal.Settings{Schema: s}, locator: l}
}

// Submit calls done before it returns.
func (d *DryRun) Submit(ctx context.Context, c Chunk, done func(Outcome, error)) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	p := &d.preparer
	var outcome Outcome
	var err error
	p.setSettings(&d.settings)
	for records := c.Records; len(records) > 0 && err == nil; {
		records, err = p.decode(records, remoteSliceBytes, &c, schema.FromTime(time.Now()), &outcome)
		for err == nil && p.hasGroup() {
			p.selectNextGroup()
			err = d.previewGroup(ctx, &outcome)
		}
	}
	if c.Release != nil {
		c.Release()
	}
	done(outcome, err)
	return nil
}

func (d *DryRun) previewGroup(ctx context.Context, outcome *Outcome) error {
	p := &d.preparer
	if d.locator != nil {
		if err := d.locator.Fill(ctx, p.events); err != nil {
			return err
		}
	}
	if d.Visit != nil {
		if err := d.Visit(ctx, p.events); err != nil {
			return err
		}
	}
	p.countEvents(outcome)
	for i := range p.events[:min(len(p.events), maxDryRunSamples-len(d.samples))] {
		d.samples = append(d.samples, d.settings.Schema.AppendJSON(nil, &p.events[i]))
	}
	return nil
}

// Samples returns the first decoded events, in the form in which they would be stored.
func (d *DryRun) Samples() []json.RawMessage {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.samples
}
