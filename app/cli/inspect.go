package cli

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"

	"spoor/app/engine"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
)

type inspectCommand struct {
	ID string `arg:"" help:"The entity's id."`
	windowFlags
	Events int `default:"3" help:"Maximum number of events to decode per block."`
}

// storedRow is an entity's stored representation.
type storedRow struct {
	Row          string        `json:"row"`
	ErasedBefore schema.Time   `json:"erased_before,omitempty"`
	Blocks       []storedBlock `json:"cells"`
}

type storedBlock struct {
	Column        string            `json:"column"`
	CompactionRun uint32            `json:"folded_in_pass,omitempty"`
	Overflow      bool              `json:"spilled"`
	First         schema.Time       `json:"first"`
	Last          schema.Time       `json:"last"`
	Count         int               `json:"count"`
	Bytes         int               `json:"bytes"`
	Events        []json.RawMessage `json:"events"`
}

func (c *inspectCommand) Run(s *session) error {
	return s.withEngine(engine.Read, func(e *engine.Engine) error {
		if err := s.auditRead(e, "", "", c.ID); err != nil {
			return err
		}
		var row storedRow
		if err := block.RetryIfMoved(func() (err error) { row, err = c.readRow(s.ctx, e); return err }); err != nil {
			return err
		}
		return s.printResult(row, row.render)
	})
}

func (c *inspectCommand) readRow(ctx context.Context, e *engine.Engine) (storedRow, error) {
	id, idErr := schema.NormalizeID(c.ID)
	window, err := c.parseWindow(e)
	if err = errors.Join(idErr, err); err != nil {
		return storedRow{}, err
	}
	key := e.Journal.LastState().ComputeKey(id)
	manifests, err := block.ReadManifests(ctx, e.Journal.Store, store.Events, [][]byte{key[:]}, window, new(block.Arena))
	if err != nil {
		return storedRow{}, err
	}
	manifest := manifests[0]
	if len(manifest.Blocks) == 0 && manifest.ErasedBefore == 0 {
		return storedRow{}, fmt.Errorf("no %s with that id was found", e.Schema().Entity)
	}
	row := storedRow{Row: hex.EncodeToString(key[:]), ErasedBefore: manifest.ErasedBefore, Blocks: []storedBlock{}}
	var reader block.EntityReader
	for _, meta := range manifests[0].Blocks {
		if meta.Last < window.From || meta.First >= window.To {
			continue
		}
		stored := storedBlock{hex.EncodeToString(meta.Column), meta.Run(), meta.Overflow, meta.First, meta.Last, meta.Count, meta.Size, []json.RawMessage{}}
		manifest.Blocks = []block.Meta{meta}
		err := reader.ReadEvents(ctx, e.Journal.Store, &manifest, block.Selection{Window: window}, func(r *block.MergedBatch) error {
			for _, event := range r.Events {
				if len(stored.Events) >= c.Events {
					return store.ErrStopIteration
				}
				withID := *event
				withID.Entity = id // blocks do not store the id
				stored.Events = append(stored.Events, e.Schema().AppendJSON(nil, &withID))
			}
			return nil
		})
		if store.IgnoreStopIteration(err) != nil {
			return row, fmt.Errorf("block %s: %w", stored.Column, err)
		}
		row.Blocks = append(row.Blocks, stored)
	}
	return row, nil
}

func (r storedRow) render(p *textTable) {
	p.writeRow(fmt.Sprintf("row %s of the table %s", r.Row, store.Events))
	if r.ErasedBefore != 0 {
		p.writeRow(fmt.Sprintf("erased before %s", r.ErasedBefore))
	}
	for _, c := range r.Blocks {
		state := "delta"
		if c.CompactionRun != 0 {
			state = fmt.Sprint("compacted in run ", c.CompactionRun)
		}
		if c.Overflow {
			state += ", body in an overflow row"
		}
		p.writeRow()
		p.writeRow(fmt.Sprintf("column %s (%s): %d events in %d bytes, %s to %s", c.Column, state, c.Count, c.Bytes, c.First, c.Last))
		for _, event := range c.Events {
			p.writeRow("", string(event))
		}
	}
}
