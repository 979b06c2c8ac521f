package bitmap

import (
	"context"

	"spoor/internal/wire"
	"spoor/schema"
	"spoor/store/block"
)

// loadPostings resets f.postings to the buffered entries of key n, and returns their size.
func (co *Compactor) loadPostings(n int) (size int, err error) {
	b := &co.postings
	b.Reset()
	for e := range co.entries.iterate(n) {
		size += len(e.payload)
		if e.sortedRun != nil {
			if err := b.AddSortedRunEntry(e.sortedRun, e.payload, co.getExcludedWindow(n, e.sortedRun.LastEpoch)); err != nil {
				return 0, err
			}
			continue
		}
		if e.payload == nil {
			continue
		}
		r := wire.NewReader(e.payload)
		if o, correction := readEntryHeader(&r); correction {
			b.AddCorrection(o, schema.Time(r.ReadUint()), uint32(r.ReadUint()), co.Namer.Run)
		} else {
			b.AddLogEntry(&r, o, co.Namer.Run)
		}
		if r.IsCorrupt() {
			return 0, errCorrupt
		}
	}
	return size, nil
}

// getExcludedWindow returns the times at which ReplacedDays invalidates the postings of key n that runNumber wrote.
func (co *Compactor) getExcludedWindow(n int, runNumber uint32) schema.Window {
	if co.ReplacedDays == nil || runNumber >= co.Namer.Run {
		return schema.Window{}
	}
	dimension, _ := co.getKey(n).Split()
	return co.ReplacedDays(dimension).ToWindow(co.Settings.Schema)
}

func (co *Compactor) compactPostings(ctx context.Context, h *block.Manifest, n int) error {
	newBytes, err := co.loadPostings(n)
	if err != nil {
		return err
	}
	if co.timeRanges = co.timeRanges[:0]; !h.IsEmpty() {
		co.timeRanges = co.postings.AppendTimeRanges(co.timeRanges)
	}
	co.addInvalidatedRanges(h, co.getKey(n))
	plan := block.NewPlan(h.Blocks, co.timeRanges, newBytes)
	var bodies block.Arena
	if err := h.FetchBodies(ctx, co.Store, plan.Inputs, &bodies); err != nil {
		return err
	}
	for i := range plan.Inputs {
		if err := co.postings.AddBlock(&plan.Inputs[i], co.getExcludedWindow(n, plan.Inputs[i].Run())); err != nil {
			return err
		}
	}
	co.postings.WriteBlocks(&co.edit, co.Namer, h.Row, &plan, co.Erased)
	co.removeInputs(h, &plan)
	return nil
}

// ToWindow returns the event times that fall on the days.
func (d Days) ToWindow(s *schema.Schema) schema.Window {
	return schema.Window{From: s.DayStart(d.From), To: s.DayStart(d.To)}
}
