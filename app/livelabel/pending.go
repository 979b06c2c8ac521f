package livelabel

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/app/alert"
	"spoor/bitmap/label"
	"spoor/schema"
	"spoor/store"
)

const historyRetention = schema.Time(30 * 24 * time.Hour / time.Millisecond)

// pendingChanges is a committed change set, and the progress of its completion.
type pendingChanges struct {
	changeSet
	// BaseRevision and BaseVersionID identify the snapshot of the label that the changes are from.
	BaseRevision  string `json:"base_revision,omitempty"`
	BaseVersionID string `json:"base_version,omitempty"`
	IsApplied     bool   `json:"applied,omitempty"`
	// EnqueuedChunks is the number of leading chunks that are in the outbox.
	EnqueuedChunks int `json:"enqueued,omitempty"`
}

// commitChanges writes st with the difference between current and members, as of st.Refreshed, as its pending changes.
func (s *Service) commitChanges(ctx context.Context, st *state, current label.Snapshot, members *roaring.Bitmap) error {
	entered, left := roaring.AndNot(members, current.Set), roaring.AndNot(current.Set, members)
	if entered.IsEmpty() && left.IsEmpty() && st.Revision == current.Revision {
		return s.writeState(ctx, st)
	}
	st.Version++
	st.Pending = &pendingChanges{changeSet: changeSet{ID: rand.Text()[:changeSetIDLength], Version: st.Version, Time: st.Refreshed},
		BaseRevision: current.Revision, BaseVersionID: current.VersionID}
	if err := s.writeChunks(ctx, st.name, &st.Pending.changeSet, entered, left); err != nil {
		return err
	}
	return s.writeState(ctx, st)
}

// completePending leaves st with no pending changes.
func (s *Service) completePending(ctx context.Context, st *state) error {
	if err := s.applyPending(ctx, st); err != nil || st.Pending == nil {
		return err
	}
	for p := st.Pending; st.Notify != "" && p.EnqueuedChunks < p.ChunkCount; {
		if err := s.enqueueChunk(ctx, st, p.EnqueuedChunks); err != nil {
			return err
		}
		if p.EnqueuedChunks++; p.EnqueuedChunks < p.ChunkCount {
			if err := s.writeState(ctx, st); err != nil {
				return err
			}
		}
	}
	if err := s.deleteExpiredChangeSets(ctx, st.name, st.Pending.Time-historyRetention); err != nil {
		return err
	}
	st.Pending = nil
	return s.writeState(ctx, st)
}

// applyPending saves st's pending changes to the label, and lists them in its history. If the label was replaced or deleted before that,
// it ends the refreshes instead.
func (s *Service) applyPending(ctx context.Context, st *state) error {
	p := st.Pending
	if p == nil || p.IsApplied {
		return nil
	}
	for {
		current, err := s.Index.Labels.ReadSnapshot(ctx, s.Journal.LastState(), st.name)
		if err != nil {
			return err
		}
		if current.Revision == st.Revision && current.VersionID != p.BaseVersionID {
			break
		}
		if current.Revision != p.BaseRevision {
			return s.endRefreshes(ctx, st)
		}
		members := current.Set.Clone()
		err = s.readChunks(ctx, p.getChunkRange(st.name, 0, p.ChunkCount), func(c chunk) {
			if c.change == Entered {
				members.AddMany(c.ordinals)
			} else {
				members.AndNot(roaring.BitmapOf(c.ordinals...))
			}
		})
		if err == nil {
			err = s.Index.Labels.CompareAndSave(ctx, st.name, current, st.Revision, members)
		}
		if err != nil {
			return err
		}
	}
	if err := s.Index.Labels.PublishChanges(ctx); err != nil {
		return err
	}
	if err := store.Put(ctx, s.Journal.Store, store.Control, getHistoryRow(st.name), p.encodePrefix(), []byte{committedMarker}); err != nil {
		return err
	}
	p.IsApplied = true
	return s.writeState(ctx, st)
}

func (s *Service) enqueueChunk(ctx context.Context, st *state, index int) error {
	var chunks []chunk
	if err := s.readChunks(ctx, st.Pending.getChunkRange(st.name, index, index+1), func(c chunk) { chunks = append(chunks, c) }); err != nil {
		return err
	}
	changes, err := s.resolveChanges(ctx, chunks)
	if err != nil {
		return err
	}
	alerts := make([]*alert.Alert, len(changes))
	for i, c := range changes {
		alerts[i] = &alert.Alert{Destination: st.Notify, Raised: c.Time,
			Notice: alert.Notice{Key: c.Key, Label: st.name, Change: c.Change, Version: c.Version, Entity: c.Entity, Time: c.Time}}
	}
	return s.Alerts.EnqueueLabelChanges(ctx, alerts)
}
