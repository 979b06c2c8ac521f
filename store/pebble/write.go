package pebble

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"spoor/store"
)

const (
	// From minIngestBytes, ingesting a batch as sstables is cheaper than writing it through the WAL and a memtable.
	minIngestBytes = 2 << 20
	// Each ingested batch adds an L0 file that reads must check. From this many sublevels, only batches of at least half of memtableBytes
	// are ingested.
	maxIngestSublevels = 12
)

// Apply writes all stages at once, atomically.
func (s *Store) Apply(ctx context.Context, b *store.Batch) error {
	if err := b.Validate(); err != nil {
		return err
	}
	if err := s.beginCall(ctx); err != nil {
		return err
	}
	defer s.activeCalls.Done()
	mutations := b.Mutations()
	if err := s.reclaimIfReserveIsLow(ctx, b.Bytes()); err != nil {
		return err
	}
	onlyDeletes := !slices.ContainsFunc(mutations, func(m store.Mutation) bool { return m.Value != nil })
	if err := s.admitWrite(ctx, b.Bytes(), onlyDeletes); err != nil {
		return err
	}
	if s.shouldIngest(b.Bytes()) {
		return s.ingestMutations(ctx, len(mutations), func(i int) store.Mutation { return mutations[i] })
	}
	batch := s.db.NewBatchWithSize(b.Bytes() + 12*len(mutations) + 64)
	var key []byte
	for _, m := range mutations {
		key = appendKey(key[:0], m.Table, m.Row, m.Column)
		if err := addMutation(batch, key, m.Value); err != nil {
			return err
		}
	}
	return s.commitBatch(ctx, batch, b.Durability)
}

func (s *Store) shouldIngest(bytes int) bool {
	return bytes >= memtableBytes/2 || bytes >= minIngestBytes && s.db.Metrics().Levels[0].Sublevels < maxIngestSublevels
}

func addMutation(batch *pebble.Batch, key, value []byte) error {
	if value == nil {
		return batch.Delete(key, nil)
	}
	return batch.Set(key, value, nil)
}

// Swap compares and writes under one lock, and syncs outside it.
func (s *Store) Swap(ctx context.Context, t store.Table, swaps []store.Swap, d store.Durability) error {
	if err := store.ValidateSwaps(swaps); err != nil {
		return err
	}
	if err := s.beginCall(ctx); err != nil {
		return err
	}
	defer s.activeCalls.Done()
	if len(swaps) == 0 {
		return nil
	}
	keys := sortKeys(len(swaps), func(i int) (store.Table, []byte, []byte) { return t, swaps[i].Row, swaps[i].Column })
	if err := s.applySwaps(ctx, t, keys, swaps); err != nil || d == store.Deferred {
		return err
	}
	// Failed swaps sync too: the value that they observed may be another writer's, and not yet durable.
	return s.commitBatch(ctx, s.db.NewBatch(), store.Durable)
}

func (s *Store) applySwaps(ctx context.Context, t store.Table, keys []sortedKey, swaps []store.Swap) error {
	s.swapMu.Lock()
	defer s.swapMu.Unlock()
	size := 0
	for _, k := range keys {
		size += len(k.key) + len(swaps[k.index].New) + 8
	}
	// Leases, the schema and access keys must stay writable on a full disk.
	if err := s.admitWrite(ctx, size, t == store.Control); err != nil {
		return err
	}
	batch := s.db.NewBatchWithSize(size + 64)
	if err := s.withCursor(ctx, t, func(c *cursor) error { return compareAndSet(c, batch, keys, swaps) }); err != nil {
		return err
	}
	return s.commitBatch(ctx, batch, store.Deferred)
}

func compareAndSet(cursor *cursor, batch *pebble.Batch, keys []sortedKey, swaps []store.Swap) error {
	var current []byte
	for i, k := range keys {
		if i == 0 || !bytes.Equal(k.key, keys[i-1].key) {
			var err error
			if current, err = cursor.getValue(k.key); err != nil {
				return err
			}
		}
		swap := &swaps[k.index]
		if bytes.Equal(current, swap.Old) {
			current = swap.New
			if err := batch.Set(k.key, current, nil); err != nil {
				return err
			}
		}
		swap.Current = bytes.Clone(current)
	}
	return nil
}

// admitWrite rejects a write unless size bytes fit on the disk, then waits for canceled writes, to preserve write order. An essential write
// may use the reserve.
func (s *Store) admitWrite(ctx context.Context, size int, essential bool) error {
	if err := s.checkSpace(size, essential || store.CanUseReserve(ctx)); err != nil {
		return err
	}
	s.mu.Lock()
	abandoned := s.canceledWritesDone
	s.mu.Unlock()
	if abandoned == nil {
		return nil
	}
	failure := s.disk.getFailureContext()
	select {
	case <-abandoned:
		return nil
	case <-failure.Done():
		return context.Cause(failure)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// runWrite runs an admitted write, and records it in canceledWritesDone if the caller stops waiting.
func (s *Store) runWrite(ctx context.Context, operation func() error) error {
	done := make(chan struct{})
	err := s.runTracked(ctx, func() error {
		defer close(done)
		defer s.hasWALData.Store(true)
		return operation()
	})
	if err != nil {
		allDone := make(chan struct{})
		s.mu.Lock()
		earlier := s.canceledWritesDone
		s.canceledWritesDone = allDone
		s.mu.Unlock()
		go func() {
			if earlier != nil {
				<-earlier
			}
			<-done
			close(allDone)
		}()
	}
	return err
}

// commitBatch writes a batch and closes it. Concurrent commits share a sync.
func (s *Store) commitBatch(ctx context.Context, batch *pebble.Batch, d store.Durability) error {
	return s.runWrite(ctx, func() error {
		if d == store.Durable && batch.Empty() {
			return errors.Join(s.syncWAL(), batch.Close())
		}
		return errors.Join(batch.Commit(&pebble.WriteOptions{Sync: d == store.Durable}), batch.Close())
	})
}

// syncWAL makes every earlier write durable.
func (s *Store) syncWAL() error { return s.db.LogData(nil, pebble.Sync) }
