package maintain

import (
	"context"
	"slices"

	"spoor/schema"
	"spoor/store/block"
)

// forEachSupersededEvent visits each event in compacted, the compacted blocks from which merged was read, that merged replaces by a copy with
// other observations. reader must not be the one that produced merged.
func (t *task) forEachSupersededEvent(ctx context.Context, reader *block.EntityReader, compacted *block.Manifest, merged *block.MergedBatch, visit func(old, replacement *schema.Event) error) error {
	if len(merged.Conflicting) == 0 {
		return nil
	}
	window := schema.Window{From: merged.Conflicting[0].Time, To: merged.Conflicting[len(merged.Conflicting)-1].Time + 1}
	return reader.ReadEvents(ctx, t.store, compacted, block.Selection{Window: window}, func(r *block.MergedBatch) error {
		for _, old := range r.Events {
			if replacement := merged.FindEvent(old); replacement != nil && !hasSameObservations(old, replacement) {
				if err := visit(old, replacement); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

func hasSameObservations(a, b *schema.Event) bool {
	return a.Position == b.Position && slices.Equal(a.WiFi, b.WiFi) && slices.Equal(a.Cells, b.Cells)
}
