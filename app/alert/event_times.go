package alert

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"

	"spoor/internal/wire"
	"spoor/query"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
	"spoor/store/journal"
)

// eventTimes finds each entity's rule evaluation times. It is reused across entities.
type eventTimes struct {
	journal *journal.Journal
	cursor  *cursor
	reader  block.EntityReader

	manifest *block.Manifest
	// newTimes are the sorted, distinct times of the events past the cursor.
	newTimes []schema.Time
	// newestOld is at or after every event that is not past the cursor.
	newestOld schema.Time
	// page has consecutive times of the entity's events, read ahead by findNextTime.
	page []schema.Time
}

func (c *cursor) isPending(o block.Origin) bool { return o.Delta && !c.Has(o.Batch) }

// selectBlocks returns the entity's manifest with only the blocks past the cursor if pending is set, and otherwise the remainder.
func (e *eventTimes) selectBlocks(pending bool) *block.Manifest {
	return e.manifest.Filter(func(o block.Origin) bool { return e.cursor.isPending(o) == pending })
}

// readTimes returns the time of each event in w, in order. It may stop after limit events, unless limit is 0.
func (e *eventTimes) readTimes(ctx context.Context, manifest *block.Manifest, w schema.Window, limit int) (times []schema.Time, err error) {
	w.From = max(w.From, e.journal.LastState().Schema.RetentionCutoff(e.journal.Now()))
	err = e.reader.ReadEvents(ctx, e.journal.Store, manifest, block.Selection{Window: w, LimitHint: limit}, func(r *block.MergedBatch) error {
		for _, event := range r.Events {
			times = append(times, event.Time)
		}
		if limit > 0 && len(times) >= limit {
			return store.ErrStopIteration
		}
		return nil
	})
	return times, store.IgnoreStopIteration(err)
}

// loadEntity finds the new events of an entity.
func (e *eventTimes) loadEntity(ctx context.Context, h *query.EntityReader) (err error) {
	e.manifest, e.page, e.newestOld = &h.Manifest, nil, 0
	if e.newTimes, err = e.readTimes(ctx, e.selectBlocks(true), schema.UnboundedWindow(), 0); err != nil {
		return err
	}
	wasCompacted := false
	for timeRange, origin := range h.Manifest.IterateOrigins() {
		if !e.cursor.isPending(origin) {
			e.newestOld, wasCompacted = max(e.newestOld, timeRange.Last), wasCompacted || origin.Run >= e.cursor.Epoch
		}
	}
	if wasCompacted {
		if err := e.addSavedTimes(ctx); err != nil {
			return err
		}
	}
	slices.Sort(e.newTimes)
	e.newTimes = slices.Compact(e.newTimes)
	return nil
}

// findNextTime returns the time of the first event after t, or schema.MaxTime. An entity's calls must ascend in t.
func (e *eventTimes) findNextTime(ctx context.Context, t schema.Time) (next schema.Time, err error) {
	const pageSize = 1024
	if t >= e.newestOld {
		return findTimeAfter(e.newTimes, t), nil
	}
	if findTimeAfter(e.page, t) == schema.MaxTime {
		e.page, err = e.readTimes(ctx, e.manifest, schema.Window{From: t + 1, To: schema.MaxTime}, pageSize)
	}
	return findTimeAfter(e.page, t), err
}

func findTimeAfter(times []schema.Time, t schema.Time) schema.Time {
	if index := countUpTo(times, t); index < len(times) {
		return times[index]
	}
	return schema.MaxTime
}

// dropReplays returns newTimes without the times before limit at which the new blocks add no event.
func (e *eventTimes) dropReplays(ctx context.Context, limit schema.Time) ([]schema.Time, error) {
	if len(e.newTimes) == 0 || e.newTimes[0] >= limit {
		return e.newTimes, nil
	}
	w := schema.Window{From: e.newTimes[0], To: min(limit, e.newTimes[len(e.newTimes)-1]+1)}
	var times [3][]schema.Time
	for i, manifest := range [...]*block.Manifest{e.manifest, e.selectBlocks(false), e.selectBlocks(true)} {
		var err error
		if times[i], err = e.readTimes(ctx, manifest, w, 0); err != nil {
			return nil, err
		}
	}
	all, old, pending := times[0], times[1], times[2]
	return slices.DeleteFunc(slices.Clone(e.newTimes), func(t schema.Time) bool {
		instant := schema.Window{From: t, To: t + 1}
		return len(selectTimes(pending, instant)) > 0 && len(selectTimes(all, instant)) == len(selectTimes(old, instant))
	}), nil
}

// Compaction loses which events are new, so their times are saved first if the rules are behind.
// A value is their deltas. Its column is the entity's key, the epoch and the value's checksum, so that
// a repeated attempt, which finds some blocks already compacted, does not overwrite the first.
func getSavedTimesRow(shard int) []byte { return store.NewRowKey(fmt.Sprint("alert-times", shard)) }

func parseSavedTimesEpoch(column []byte) uint32 {
	return binary.BigEndian.Uint32(column[len(journal.Key{}):])
}

func (e *eventTimes) addSavedTimes(ctx context.Context) error {
	st := e.journal.LastState()
	valid := schema.Window{From: max(e.manifest.ErasedBefore, st.Schema.RetentionCutoff(e.journal.Now())), To: schema.MaxTime}
	ranges := []store.Range{store.NewPrefixRange(getSavedTimesRow(st.GetShard(journal.Key(e.manifest.Row))), e.manifest.Row)}
	return e.journal.Store.Read(ctx, store.Control, ranges, func(_ int, column, value []byte) error {
		if parseSavedTimesEpoch(column) < e.cursor.Epoch {
			return nil
		}
		var t schema.Time
		for r := wire.NewReader(value); r.Len() > 0; {
			if t += schema.Time(r.ReadUint()); r.IsCorrupt() {
				return fmt.Errorf("%w: saved event times in column %x", store.ErrCorrupt, column)
			}
			if valid.Overlaps(t, t) {
				e.newTimes = append(e.newTimes, t)
			}
		}
		return nil
	})
}

// savePendingTimes saves the times of the events that the rules have yet to evaluate, for the entities that batches wrote.
func (s *Service) savePendingTimes(ctx context.Context, batches journal.Progress) error {
	const timesPerColumn = 8192
	subscription, err := s.Rules.ReadSubscription(ctx)
	if subscription == nil {
		return err
	}
	var epoch uint32
	for writer := range batches {
		epoch = max(epoch, writer.Epoch)
	}
	st := s.Journal.LastState()
	for shard := range st.ShardCount() {
		from, _, err := s.readCursor(ctx, shard, subscription)
		if err != nil {
			return err
		}
		keys, err := s.readDirtyKeys(ctx, shard, batches, from)
		if err != nil {
			return err
		}
		times := eventTimes{journal: s.Journal, cursor: &from}
		for chunk := range slices.Chunk(keys, entitiesPerWrite) {
			var b store.Batch
			err := s.Querier.ReadEntitiesByKey(ctx, st, chunk, func(i int, h *query.EntityReader) error {
				manifest := h.Manifest.Filter(func(o block.Origin) bool { return from.isPending(o) && o.Batch.Epoch <= epoch })
				pending, err := times.readTimes(ctx, manifest, schema.UnboundedWindow(), 0)
				for part := range slices.Chunk(slices.Compact(pending), timesPerColumn) {
					var deltas []byte
					var previous schema.Time
					for _, t := range part {
						deltas, previous = binary.AppendUvarint(deltas, uint64(t-previous)), t
					}
					column := binary.BigEndian.AppendUint32(slices.Clone(chunk[i][:]), epoch)
					column = binary.BigEndian.AppendUint32(column, crc32.ChecksumIEEE(deltas))
					b.Put(store.Control, getSavedTimesRow(shard), column, deltas)
				}
				return err
			})
			if err == nil {
				err = s.applyBatch(ctx, &b)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// clearSavedTimes deletes the saved times of the epochs before firstNeeded, or all of them if it is 0.
func (s *Service) clearSavedTimes(ctx context.Context, firstNeeded uint32) error {
	var ranges []store.Range
	for shard := range s.Journal.LastState().ShardCount() {
		ranges = append(ranges, store.Range{Row: getSavedTimesRow(shard)})
	}
	return journal.DeleteCells(ctx, s.Journal.Store, store.Control, ranges, func(column []byte) bool {
		return firstNeeded == 0 || parseSavedTimesEpoch(column) < firstNeeded
	})
}
