package bitmap

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"slices"

	"github.com/zeebo/xxh3"

	"spoor/bitmap/dictionary"
	"spoor/bitmap/posting"
	"spoor/internal/wire"
	"spoor/schema"
	"spoor/store"
	"spoor/store/journal"
)

// Most posting keys get a few bytes in a maintenance run, far less than the cost of reading and rewriting their rows. So an incremental run
// appends one sorted run to each partition without reading it, and merges a partition's sorted runs by size tier only when it is due. A
// partition that outgrows maxPartitionBytes moves to the blocks of its keys.
const (
	// mergeInterval is the mean number of maintenance runs between two merges of a partition, or of a key's bitmaps.
	mergeInterval = 8
	// maxPartitionBytes bounds what a lookup reads of other keys.
	maxPartitionBytes = 128 << 10
	// A partition with more new bytes than this is always due.
	maxAppendBytes = maxPartitionBytes / 4
)

// partitionKeys is some keys of one partition, sorted.
type partitionKeys struct {
	partition  int
	keys       []string
	keyNumbers []int
}

// groupByPartition groups the keys numbered from 0 to keyCount - 1, in order of partition.
func groupByPartition(s *journal.Settings, keyCount int, getKey func(n int) Key) (groups []partitionKeys) {
	type item struct {
		partition, number int
		key               Key
	}
	items := make([]item, keyCount)
	for n := range items {
		items[n] = item{getKey(n).getPartition(s), n, getKey(n)}
	}
	slices.SortFunc(items, func(a, b item) int {
		if a.partition != b.partition {
			return a.partition - b.partition
		}
		return cmp.Compare(a.key, b.key)
	})
	keys, numbers, start := make([]string, keyCount), make([]int, keyCount), 0
	for i, current := range items {
		if keys[i], numbers[i] = string(current.key), current.number; i+1 == keyCount || items[i+1].partition != current.partition {
			groups, start = append(groups, partitionKeys{current.partition, keys[start : i+1], numbers[start : i+1]}), i+1
		}
	}
	return groups
}

func listPartitions(bucket int) []int {
	partitions := make([]int, partitionsPerBucket)
	for i := range partitions {
		partitions[i] = bucket*partitionsPerBucket + i
	}
	return partitions
}

// partitionPlan is the compaction of one partition.
type partitionPlan struct {
	newBytes int
	// isDue says that the partition's sorted runs are merged by size tier.
	isDue bool
	// hasDeletions says that some key's erased or expired postings must leave the store in this run.
	hasDeletions bool
	// moveAll says that every key moves to its blocks.
	moveAll bool
	// firstEpoch is that of the output, which supersedes the cells in obsoleteColumns.
	firstEpoch      uint32
	obsoleteColumns [][]byte
	// hasChanges says that the row must be rewritten even if the output is empty.
	hasChanges bool
}

// compactPartitions writes the buffered postings of bucket to its sorted runs or, unless isIncremental, moves them all to blocks.
func (co *Compactor) compactPartitions(ctx context.Context, bucket int, isIncremental bool) error {
	defer co.resetBuffers()
	plans, err := co.planPartitions(ctx, bucket, isIncremental)
	if err != nil {
		return err
	}
	keysByPartition := make([]partitionKeys, partitionsPerBucket)
	for _, group := range groupByPartition(co.Settings, co.keys.Len(), co.getKey) {
		keysByPartition[group.partition%partitionsPerBucket] = group
	}
	var movedKeys []int
	var puts, deletes []store.Cell
	for i, row := range encodePartitionRows(listPartitions(bucket)...) {
		plan, group := &plans[i], &keysByPartition[i]
		for position, n := range group.keyNumbers {
			if plan.moveAll || plan.hasDeletions && co.hasDeletion(n) {
				movedKeys = append(movedKeys, n)
				continue
			}
			if _, err := co.loadPostings(n); err != nil {
				return err
			}
			co.sortedRun.Add(group.keys[position], co.postings.Merge(co.Erased))
		}
		if co.sortedRun.IsEmpty() && !plan.hasChanges {
			continue
		}
		column, value := co.sortedRun.Finish(plan.firstEpoch, co.Namer)
		puts = append(puts, store.Cell{Row: row, Column: column, Value: bytes.Clone(value)})
		for _, obsolete := range plan.obsoleteColumns {
			deletes = append(deletes, store.Cell{Row: row, Column: bytes.Clone(obsolete)})
		}
	}
	// This may flush, so it precedes the sorted runs that omit the moved keys.
	if err := co.compactKeys(ctx, journal.Postings, movedKeys); err != nil {
		return err
	}
	co.sortedRunPuts, co.sortedRunDeletes = append(co.sortedRunPuts, puts...), append(co.sortedRunDeletes, deletes...)
	for _, c := range puts {
		co.sortedRunBytes += len(c.Value)
	}
	return co.flushIfFull(ctx)
}

// planPartitions reads the partitions of bucket that are due, and buffers the entries of the sorted runs to merge.
func (co *Compactor) planPartitions(ctx context.Context, bucket int, isIncremental bool) ([]partitionPlan, error) {
	plans := make([]partitionPlan, partitionsPerBucket)
	for n := range co.keys.Len() {
		k := co.getKey(n)
		plan := &plans[k.getPartition(co.Settings)%partitionsPerBucket]
		plan.newBytes, plan.hasDeletions = plan.newBytes+len(k), plan.hasDeletions || co.hasDeletion(n)
		for e := range co.entries.iterate(n) {
			plan.newBytes += len(e.payload)
		}
	}
	var partitions []int
	for i, partition := range listPartitions(bucket) {
		plan := &plans[i]
		plan.firstEpoch, plan.moveAll = co.Namer.Run, !isIncremental || plan.newBytes > maxPartitionBytes
		plan.isDue = plan.moveAll || plan.newBytes > maxAppendBytes || plan.newBytes > 0 && isMergeDue(partition, co.Namer.Run)
		if plan.isDue || plan.hasDeletions || co.HasPurges {
			partitions = append(partitions, partition)
		}
	}
	if len(partitions) == 0 {
		return plans, nil
	}
	return plans, posting.ReadSortedRuns(ctx, co.Store, encodePartitionRows(partitions...), &co.entryArena, func(i int, row posting.SortedRunRow) error {
		return co.selectInputs(&plans[partitions[i]%partitionsPerBucket], row)
	})
}

// isMergeDue selects one in every mergeInterval consecutive maintenance runs. The choice is pseudorandom, so that each run merges an equal
// share of the rows, and so that periodic input cannot miss every merge.
func isMergeDue(rowNumber int, runNumber uint32) bool {
	hash := xxh3.HashSeed(binary.BigEndian.AppendUint32(nil, runNumber/mergeInterval), uint64(rowNumber))
	return uint32(hash%mergeInterval) == runNumber%mergeInterval
}

// selectInputs completes plan from the partition's row, and buffers the entries of the sorted runs that it merges.
func (co *Compactor) selectInputs(plan *partitionPlan, row posting.SortedRunRow) error {
	// A failed attempt's output no longer has the corrections that show erased postings in its undeleted input.
	plan.hasDeletions = plan.hasDeletions || co.HasPurges && len(row.Superseded) > 0
	totalBytes := plan.newBytes
	for i := range row.Live {
		run := &row.Live[i]
		if totalBytes += run.Bytes(); !co.HasPurges {
			continue
		}
		err := run.EachEntry(func(_, payload []byte) error {
			plan.hasDeletions = plan.hasDeletions || run.HasCorrection(payload, co.Erased)
			return nil
		})
		if err != nil {
			return err
		}
	}
	if !plan.isDue && !plan.hasDeletions {
		return nil
	}
	inputs := row.Live
	if plan.moveAll = plan.moveAll || totalBytes > maxPartitionBytes; !plan.moveAll && !plan.hasDeletions {
		inputs = inputs[row.SelectMergeStart(plan.newBytes):]
	}
	plan.obsoleteColumns, plan.hasChanges = row.Superseded, len(row.Superseded) > 0
	for i := range inputs {
		run := &inputs[i]
		plan.firstEpoch, plan.hasChanges = min(plan.firstEpoch, run.FirstEpoch), plan.hasChanges || run.Bytes() > 0
		plan.obsoleteColumns = append(plan.obsoleteColumns, run.Column)
		err := run.EachEntry(func(key, payload []byte) error {
			co.entries.add(co.internKey(Key(wire.UnsafeString(key))), bufferedEntry{payload, run})
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// hasDeletion reports whether key n has a correction for an erased or expired event. One in a sorted run may be for a superseded value,
// which the entity's remaining events do not have.
func (co *Compactor) hasDeletion(n int) bool {
	for e := range co.entries.iterate(n) {
		if e.sortedRun != nil {
			if co.HasPurges && e.sortedRun.HasCorrection(e.payload, co.Erased) {
				return true
			}
			continue
		}
		r := wire.NewReader(e.payload)
		if o, correction := readEntryHeader(&r); correction && (o == dictionary.InvalidOrdinal || schema.Time(r.ReadUint()) < co.RetentionCutoff) {
			return true
		}
	}
	return false
}

// appendSortedRunWrites moves the buffered sorted runs to b, after the blocks of the keys that they omit and before the deletion of their input.
func (co *Compactor) appendSortedRunWrites(b *store.Batch) {
	b.AddBarrier()
	for _, c := range co.sortedRunPuts {
		b.Put(store.Postings, c.Row, c.Column, c.Value)
	}
	b.AddBarrier()
	for _, c := range co.sortedRunDeletes {
		b.Delete(store.Postings, c.Row, c.Column)
	}
	co.sortedRunPuts, co.sortedRunDeletes, co.sortedRunBytes = nil, nil, 0
}
