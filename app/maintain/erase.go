package maintain

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"

	"spoor/bitmap/dictionary"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
)

// A purge request is a cell in its shard's row. The column is the entity key and ErasedBefore. The value is state and lastEventTime.
func getPurgeRow(shard int) []byte { return store.NewRowKey(fmt.Sprintf("purge%d", shard)) }

const (
	purgeRequested = iota + 1
	purgeCompacted // a run has removed the events
	purgeObserved  // the current run has listed the observations to unlearn; this state precedes purgeCompacted
)

// purgeRequest erases an entity's events from before ErasedBefore, and those stored with times from then to newest.
type purgeRequest struct {
	dictionary.Entry
	state         byte
	lastEventTime schema.Time
}

func (r *purgeRequest) encodeColumn() []byte {
	return binary.BigEndian.AppendUint64(r.Key[:], uint64(r.ErasedBefore))
}

func (m *Maintainer) putPurgeRequests(b *store.Batch, requests []purgeRequest, state byte) {
	for _, r := range requests {
		b.Put(store.Control, getPurgeRow(m.Journal.LastState().GetShard(r.Key)), r.encodeColumn(), binary.AppendUvarint([]byte{state}, uint64(r.lastEventTime)))
	}
}

// Erase immediately hides the entities with the normalized ids from every query, and returns how many had events. The next run purges their
// bytes.
func (m *Maintainer) Erase(ctx context.Context, ids []string) (knownCount int, err error) {
	st, err := m.Journal.State(ctx)
	if err != nil {
		return 0, err
	}
	for chunk := range slices.Chunk(slices.Compact(slices.Sorted(slices.Values(ids))), 4096) {
		erasures, rows := make([]purgeRequest, len(chunk)), make([][]byte, len(chunk))
		for i, id := range chunk {
			erasures[i].Entry = dictionary.Entry{Key: st.ComputeKey(id), ErasedBefore: m.Journal.Now() + 1}
			rows[i] = erasures[i].Key[:]
		}
		manifests, err := block.ReadManifests(ctx, m.Journal.Store, store.Events, rows, schema.Window{}, new(block.Arena))
		if err != nil {
			return knownCount, err
		}
		for i, h := range manifests {
			lastEventTime := h.LastTime()
			if lastEventTime > 0 && lastEventTime >= h.ErasedBefore {
				knownCount++
			}
			erasures[i].ErasedBefore, erasures[i].lastEventTime = max(erasures[i].ErasedBefore, h.ErasedBefore+1), lastEventTime
		}
		if err := m.submitPurgeRequests(ctx, erasures); err != nil {
			return knownCount, err
		}
	}
	return knownCount, nil
}

// RecordErasures erases distinct entities by key, each up to its entry's ErasedBefore.
func (m *Maintainer) RecordErasures(ctx context.Context, erasures []dictionary.Entry) error {
	requests := make([]purgeRequest, len(erasures))
	for i := range erasures {
		requests[i].Entry = erasures[i]
	}
	return m.submitPurgeRequests(ctx, requests)
}

func (m *Maintainer) submitPurgeRequests(ctx context.Context, requests []purgeRequest) error {
	ctx = store.WithReserve(ctx) // an erasure must work on a full disk
	// The request is written first, so that a run completes an interrupted erasure.
	var b store.Batch
	m.putPurgeRequests(&b, requests, purgeRequested)
	if err := m.Journal.Store.Apply(ctx, &b); err != nil {
		return err
	}
	return m.markErased(ctx, m.Journal.Store, requests)
}

// markErased writes the erasure marks. Each entity's requests must be consecutive, oldest first.
func (m *Maintainer) markErased(ctx context.Context, s store.Store, requests []purgeRequest) error {
	var b store.Batch
	var latest []dictionary.Entry
	for i := range requests {
		r := &requests[i]
		times, err := readFutureTimes(ctx, s, r)
		if err != nil {
			return err
		}
		block.MarkErasedTimes(&b, r.Key[:], times)
		if i == len(requests)-1 || requests[i+1].Key != r.Key {
			latest = append(latest, r.Entry)
		}
	}
	b.AddBarrier() // the ErasedBefore bound marks the event times as complete
	for i := range latest {
		block.MarkErased(&b, latest[i].Key[:], latest[i].ErasedBefore)
	}
	if err := s.Apply(ctx, &b); err != nil {
		return err
	}
	return m.Index.Dictionary.RetireEntities(ctx, latest)
}

// readFutureTimes returns the sorted event times from r.ErasedBefore to r.lastEventTime, since a device's clock may be ahead. It returns
// none once r is marked, because such events may then postdate the erasure.
func readFutureTimes(ctx context.Context, s store.Store, r *purgeRequest) (times []schema.Time, err error) {
	if r.lastEventTime < r.ErasedBefore {
		return nil, nil
	}
	window := schema.Window{From: r.ErasedBefore, To: r.lastEventTime + 1}
	var reader block.EntityReader
	err = block.RetryIfMoved(func() error {
		times = nil
		manifests, err := block.ReadManifests(ctx, s, store.Events, [][]byte{r.Key[:]}, window, new(block.Arena))
		if err != nil || manifests[0].ErasedBefore >= r.ErasedBefore {
			return err
		}
		all := block.Manifest{Table: store.Events, Row: r.Key[:], Blocks: append(manifests[0].Blocks, manifests[0].ErasedBlocks...)}
		return reader.ReadEvents(ctx, s, &all, block.Selection{Window: window}, func(batch *block.MergedBatch) error {
			for _, e := range batch.Events {
				times = append(times, e.Time)
			}
			return nil
		})
	})
	return slices.Compact(times), err
}
