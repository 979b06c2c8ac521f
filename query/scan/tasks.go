package scan

import (
	"bytes"
	"context"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap/dictionary"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
	"spoor/store/journal"
)

const (
	// A task reads at most this many manifests by key, and a split resolves at most this many ordinals at a time.
	batchEntities = 128
	// maxBufferedBytes bounds the manifests that a split buffers while their ordinals are unresolved.
	maxBufferedBytes = 1 << 20
	// Several splits per worker balance the load.
	splitsPerWorker = 8
)

// scanner is the state that a scan's workers share. It is read-only once the first task is submitted.
type scanner struct {
	Request
	store      store.Store
	dictionary *dictionary.Dictionary
	state      *journal.State
	cutoff     schema.Time
}

type task func(context.Context, *worker) error

type worker struct {
	Entity
	visitor Visitor
}

// planTasks submits point reads for a cohort of at most half of the store, and otherwise table splits.
func (s *scanner) planTasks(ctx context.Context, submit func(task) error) error {
	if s.Members != nil {
		erased, err := s.dictionary.GetErased(ctx, s.state)
		if err != nil {
			return err
		}
		ordinalLimit, err := s.dictionary.ReadOrdinalLimit(ctx)
		if err != nil {
			return err
		}
		if s.Members = roaring.AndNot(s.Members, erased); s.Members.GetCardinality() <= uint64(ordinalLimit/2) {
			return s.planPointReads(ctx, submit)
		}
	}
	for i := range splitsPerWorker * s.Workers {
		split := store.Split{Index: i, Count: splitsPerWorker * s.Workers}
		if err := submit(func(ctx context.Context, w *worker) error { return w.scanSplit(ctx, split) }); err != nil {
			return err
		}
	}
	return nil
}

func (s *scanner) planPointReads(ctx context.Context, submit func(task) error) error {
	return s.dictionary.EachID(ctx, s.Members, func(ordinals []dictionary.Ordinal, ids []string) error {
		entries := make([]dictionary.Entry, len(ids))
		for i, id := range ids {
			entries[i] = dictionary.Entry{Key: s.state.ComputeKey(id), Ordinal: ordinals[i]}
		}
		// Adjacent keys share the store's blocks and regions.
		slices.SortFunc(entries, func(a, b dictionary.Entry) int { return bytes.Compare(a.Key[:], b.Key[:]) })
		for chunk := range slices.Chunk(entries, min(batchEntities, len(entries)/s.Workers+1)) {
			if err := submit(func(ctx context.Context, w *worker) error { return w.readEntries(ctx, chunk) }); err != nil {
				return err
			}
		}
		return nil
	})
}

func (w *worker) readEntries(ctx context.Context, entries []dictionary.Entry) error {
	keys := make([]journal.Key, len(entries))
	for i := range entries {
		keys[i] = entries[i].Key
	}
	return w.reader.ReadManifests(ctx, w.scanner.store, keys, block.SelectAll, func(i int, h *block.Manifest) error {
		return w.visitManifest(ctx, h, entries[i].Ordinal)
	})
}

func (w *worker) scanSplit(ctx context.Context, split store.Split) error {
	s := w.scanner
	if s.Members == nil && !s.NeedsOrdinals {
		return block.ScanManifests(ctx, s.store, store.Events, split, func(h *block.Manifest) error {
			return w.visitManifest(ctx, h, dictionary.InvalidOrdinal)
		})
	}
	var arena block.Arena
	var manifests []block.Manifest
	bufferedBytes := 0
	err := block.ScanManifests(ctx, s.store, store.Events, split, func(h *block.Manifest) error {
		manifests, bufferedBytes = append(manifests, h.Clone(&arena)), bufferedBytes+h.Measure(schema.UnboundedWindow()).Bytes
		if len(manifests) < batchEntities && bufferedBytes < maxBufferedBytes {
			return nil
		}
		err := w.visitMembers(ctx, manifests)
		manifests, bufferedBytes = manifests[:0], 0
		arena.Reset()
		return err
	})
	if err != nil {
		return err
	}
	return w.visitMembers(ctx, manifests)
}

// visitMembers resolves the ordinals of manifests, and visits those that the request selects.
func (w *worker) visitMembers(ctx context.Context, manifests []block.Manifest) error {
	s, keys := w.scanner, make([]journal.Key, len(manifests))
	for i := range manifests {
		keys[i] = journal.Key(manifests[i].Row)
	}
	entries, err := s.dictionary.FindByKey(ctx, s.state, keys)
	for i := 0; i < len(entries) && err == nil; i++ {
		if ordinal := entries[i].Ordinal; ordinal != dictionary.InvalidOrdinal && (s.Members == nil || s.Members.Contains(ordinal)) {
			err = w.visitManifest(ctx, &manifests[i], ordinal)
		}
	}
	return err
}

func (w *worker) visitManifest(ctx context.Context, h *block.Manifest, ordinal dictionary.Ordinal) error {
	if err := ctx.Err(); err != nil || !h.HasEventsSince(max(w.scanner.cutoff, 1)) {
		return err
	}
	w.Manifest, w.Ordinal = h, ordinal
	return w.visitor.VisitEntity(ctx, &w.Entity)
}
