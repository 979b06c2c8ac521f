package maintain

import (
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap"
	"spoor/bitmap/dictionary"
	"spoor/bitmap/posting"
	"spoor/enrich"
	"spoor/internal/wire"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
	"spoor/store/journal"
)

// reprocessWriter writes reprocessing requests for entities that are not dirty.
type reprocessWriter struct {
	*task
	timeRanges map[dictionary.Ordinal][]block.TimeRange
	partCount  int
}

// addRange requests reprocessing of timeRange for o. A zero range requests only expiry.
func (r *reprocessWriter) addRange(ctx context.Context, o dictionary.Ordinal, timeRange block.TimeRange) error {
	const maxRanges = 16
	timeRanges := r.timeRanges[o]
	if last := len(timeRanges) - 1; last >= 0 && (len(timeRanges) == maxRanges || timeRange.First <= timeRanges[last].Last && timeRange.Last >= timeRanges[last].First) {
		timeRanges[last] = timeRanges[last].Union(timeRange)
		return nil
	}
	if r.timeRanges[o] = append(timeRanges, timeRange); len(r.timeRanges) < 1<<16 {
		return nil
	}
	return r.flush(ctx)
}

// addShardEntities calls addRange for the entities in the task's ordinal range.
func (r *reprocessWriter) addShardEntities(ctx context.Context, entities *roaring.Bitmap, timeRange block.TimeRange) error {
	if entities.IsEmpty() {
		return nil
	}
	getShardBound := func(shard int) dictionary.Ordinal {
		return dictionary.Ordinal((uint64(entities.Maximum()) + 1) * uint64(shard) / uint64(r.st.ShardCount()))
	}
	it, end := entities.Iterator(), getShardBound(r.shard+1)
	for it.AdvanceIfNeeded(getShardBound(r.shard)); it.HasNext() && it.PeekNext() < end; {
		if err := r.addRange(ctx, it.Next(), timeRange); err != nil {
			return err
		}
	}
	return nil
}

func (r *reprocessWriter) flush(ctx context.Context) error {
	ordinals := slices.Sorted(maps.Keys(r.timeRanges))
	ids, err := r.Index.Dictionary.ReadIDs(ctx, ordinals)
	if err != nil || len(ids) == 0 {
		return err
	}
	var b store.Batch
	lists := make([][]byte, r.st.ShardCount())
	put := func(shard int) {
		r.partCount++
		b.Put(store.IndexLog, journal.ReprocessRequests.Row(shard), journal.NewCorrectionBatch(r.run.Number, r.attempt).EncodeColumn(r.shard, r.partCount), lists[shard])
		lists[shard] = nil
	}
	for i, id := range ids {
		key := r.st.ComputeKey(id)
		shard := r.st.GetShard(key)
		for _, timeRange := range r.timeRanges[ordinals[i]] {
			lists[shard] = binary.AppendUvarint(binary.AppendUvarint(append(lists[shard], key[:]...), uint64(timeRange.First)), uint64(timeRange.Last))
		}
		if len(lists[shard]) > journal.MaxPartBytes {
			put(shard)
		}
	}
	for shard := range lists {
		if len(lists[shard]) > 0 {
			put(shard)
		}
	}
	clear(r.timeRanges)
	return r.store.Apply(ctx, &b)
}

func (t *task) addReprocessRequests(ctx context.Context, a workSet) error {
	ranges := []store.Range{journal.ReprocessRequests.GetEpochRange(t.shard, t.run.Number, t.run.Number)}
	return t.store.Read(ctx, store.IndexLog, ranges, func(_ int, _, value []byte) error {
		for r := wire.NewReader(value); r.Len() > 0; {
			key, timeRange := r.ReadN(len(journal.Key{})), block.TimeRange{First: schema.Time(r.ReadUint()), Last: schema.Time(r.ReadUint())}
			if r.IsCorrupt() {
				return fmt.Errorf("%w: invalid reprocessing request list of %d bytes in the index log, shard %d", store.ErrCorrupt, len(value), t.shard)
			}
			if e := a.getOrAdd(journal.Key(key)); timeRange.Last > 0 {
				e.reprocessRanges = append(e.reprocessRanges, timeRange)
			}
		}
		return nil
	})
}

func (r *reprocessWriter) addActiveEntities(ctx context.Context, days bitmap.Days, timeRange block.TimeRange) error {
	active, err := r.Index.ReadCompactedUnion(ctx, bitmap.NewKey(bitmap.ActiveEntitiesDimension), days)
	if err != nil {
		return err
	}
	return r.addShardEntities(ctx, active, timeRange)
}

// addStationObservers requests the events that observed the changed stations, or all events after a library import.
func (r *reprocessWriter) addStationObservers(ctx context.Context, changed []enrich.Key) error {
	if r.run.Relocate {
		return r.addActiveEntities(ctx, bitmap.AllDays(), block.TimeRange{Last: schema.MaxTime})
	}
	keys := make([]bitmap.Key, len(changed))
	for i, station := range changed {
		switch station.Kind() {
		case enrich.WiFi:
			keys[i] = bitmap.NewObserverKey(r.st.Schema, schema.WiFiField, station.MAC().Value())
		case enrich.Cell:
			keys[i] = bitmap.NewObserverKey(r.st.Schema, schema.CellField, station.CellID().Value())
		default:
			keys[i] = bitmap.NewKey(bitmap.UnlocatedDimension, station.CellID().Value())
		}
	}
	compactedState := *r.st
	compactedState.Progress = nil
	return r.Index.ReadPostings(ctx, &compactedState, keys, schema.UnboundedWindow(), func(_ int, postings []posting.Posting) error {
		for len(postings) > 0 {
			n := 1
			for n < len(postings) && postings[n].Ordinal == postings[0].Ordinal {
				n++
			}
			if err := r.addRange(ctx, postings[0].Ordinal, block.TimeRange{First: postings[0].Time, Last: postings[n-1].Time}); err != nil {
				return err
			}
			postings = postings[n:]
		}
		return nil
	})
}
