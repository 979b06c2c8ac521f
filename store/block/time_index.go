package block

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"slices"

	"spoor/internal/wire"
	"spoor/schema"
	"spoor/store"
)

// A hot entity's manifest gains thousands of blocks a day, and most queries read only the latest.
//
// Delta blocks sort newest first, so a read can stop among them. Compacted blocks sort by write order, so compaction writes a sparse time
// index: each entry states that all blocks ending at or after a time sort at or after a column. Later compactions write only later columns,
// so an entry stays valid, and a crash or a race can only make it less selective.

// A manifest with at most this many blocks is read in one round trip.
const maxShortManifestBlocks = 48

// ReadRecent reads an entity's manifest, omitting old blocks that sel is unlikely to need but never the newest. ReadEventsWithRetry loads
// the omitted blocks on demand.
func ReadRecent(ctx context.Context, s store.Store, row []byte, sel Selection, a *Arena) (Manifest, error) {
	h := Manifest{Table: store.Events, Row: row}
	isPage := sel.Descending && sel.LimitHint > 0
	minTime := sel.Window.From
	if isPage {
		minTime = max(minTime, sel.Window.To-1)
	}
	resumeColumn, events := []byte{compactedKind}, 0
	err := s.Read(ctx, h.Table, []store.Range{{Row: row}}, func(_ int, column, value []byte) error {
		if column[0] == compactedKind {
			if from, _ := h.seekTimeIndex(minTime); from != nil {
				return store.ErrStopIteration
			}
		}
		blockCount := len(h.Blocks)
		if err := h.AddCell(a, column, value, sel.Window); err != nil || column[0] != deltaKind || len(h.Blocks) == blockCount {
			return err
		}
		meta := &h.Blocks[len(h.Blocks)-1]
		if len(h.Blocks) > maxShortManifestBlocks && (meta.Last < sel.Window.From || isPage && events >= 2*sel.LimitHint) {
			h.CompleteSince, minTime = meta.Last+1, max(sel.Window.From, meta.Last+1)
			return store.ErrStopIteration
		}
		if meta.Last < sel.Window.To {
			events += meta.Count
		}
		return nil
	})
	if !errors.Is(err, store.ErrStopIteration) {
		return h, err
	}
	// A second call ensures that a compaction's output is still read after its input.
	if from, since := h.seekTimeIndex(minTime); from != nil {
		resumeColumn, h.CompleteSince = from, max(h.CompleteSince, since)
	}
	end := appendSummaryPrefix(nil, sel.Window.From)
	if isPage { // a page has no use for summaries
		end = end[:1]
	}
	err = s.Read(ctx, h.Table, []store.Range{{Row: row, From: resumeColumn, To: end}}, func(_ int, column, value []byte) error {
		return h.AddCell(a, column, value, sel.Window)
	})
	return h, err
}

// seekTimeIndex returns the column from which to read the blocks that end at or after since, where since is at most minTime.
func (m *Manifest) seekTimeIndex(minTime schema.Time) (column []byte, since schema.Time) {
	for r := wire.NewReader(m.timeIndex); r.Len() > 0; {
		since, column = schema.Time(r.ReadUint())&schema.MaxTime, r.ReadBytes()
		if since <= minTime && !r.IsCorrupt() && len(column) > 0 && column[0] == compactedKind {
			return column, since
		}
	}
	return nil, 0
}

// UpdateTimeIndex replaces h's sparse time index after the new blocks are written. It reorders compacted, which is all resulting compacted
// blocks.
func (e *Edit) UpdateTimeIndex(h *Manifest, compacted []Meta) {
	var timeIndex []byte
	if len(compacted) > maxShortManifestBlocks {
		slices.SortFunc(compacted, func(a, b Meta) int { return cmp.Compare(b.Last, a.Last) })
		for newest := 2; newest < len(compacted); newest *= 4 {
			first := slices.MinFunc(compacted[:newest], func(a, b Meta) int { return bytes.Compare(a.Column, b.Column) })
			timeIndex = wire.AppendBytes(binary.AppendUvarint(timeIndex, uint64(compacted[newest].Last+1)), first.Column)
		}
	}
	if !bytes.Equal(timeIndex, h.timeIndex) {
		e.compactedDeletes = append(e.compactedDeletes, newMutation(h.Table, bytes.Clone(h.Row), []byte{timeIndexKind}, timeIndex))
	}
}
