package job

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"spoor/store"
	"spoor/store/journal"
)

const (
	dataRowPrefix = "run/"
	// outputRowCount spreads a run's outputs over partitions and regions.
	outputRowCount = 16
	chunkBytes     = 256 << 10

	// The columns of a run's main row start with one of these.
	finishLeaseColumn, planColumn, shardLeaseColumn = 'f', 'p', 's'
)

func getRecordsRow() []byte       { return store.NewRowKey("rule-runs") }
func getMainRow(id string) []byte { return store.NewRowKey(dataRowPrefix + id) }

func getOutputRow(id string, shard int) []byte {
	return store.NewRowKey(fmt.Sprintf("%s%s/%d", dataRowPrefix, id, shard%outputRowCount))
}

// OwnsRow reports whether a row of the Control table belongs to runs. A backup omits those, so that a restore repeats no run.
func OwnsRow(row []byte) bool {
	return string(row) == string(getRecordsRow()) || strings.HasPrefix(store.GetRowName(row), dataRowPrefix)
}

func encodeLeaseColumn(shard int) []byte {
	return binary.BigEndian.AppendUint16([]byte{shardLeaseColumn}, uint16(shard))
}

func encodeOutputPrefix(shard int, attempt uint32) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint16(nil, uint16(shard)), attempt)
}

// getOutputsBefore returns the range of a shard's outputs from the attempts before attempt.
func getOutputsBefore(id string, shard int, attempt uint32) store.Range {
	return store.Range{Row: getOutputRow(id, shard), From: encodeOutputPrefix(shard, 0), To: encodeOutputPrefix(shard, attempt)}
}

func listDataRanges(id string) []store.Range {
	ranges := []store.Range{{Row: getMainRow(id)}}
	for shard := range outputRowCount {
		ranges = append(ranges, store.Range{Row: getOutputRow(id, shard)})
	}
	return ranges
}

func (r *Runner) deleteRanges(ctx context.Context, ranges []store.Range) error {
	return journal.DeleteCells(ctx, r.Journal.Store, store.Control, ranges, nil)
}

// blob is a byte string in the consecutive cells of row whose columns start with prefix.
type blob struct{ row, prefix []byte }

func getPlanBlob(id string) blob { return blob{getMainRow(id), []byte{planColumn}} }

func getOutputBlob(id string, shard int, attempt uint32) blob {
	return blob{getOutputRow(id, shard), encodeOutputPrefix(shard, attempt)}
}

func (b blob) write(ctx context.Context, s store.Store, data []byte) error {
	const batchBytes = 8 * chunkBytes
	index := uint32(0)
	for part := range slices.Chunk(data, batchBytes) {
		var batch store.Batch
		for chunk := range slices.Chunk(part, chunkBytes) {
			batch.Put(store.Control, b.row, binary.BigEndian.AppendUint32(slices.Clip(b.prefix), index), chunk)
			index++
		}
		if err := s.Apply(ctx, &batch); err != nil {
			return err
		}
	}
	return nil
}

var errIncompleteBlob = errors.New("the run's stored data is incomplete")

// read returns errIncompleteBlob unless the blob has size bytes.
func (b blob) read(ctx context.Context, s store.Store, size int) ([]byte, error) {
	var data []byte
	err := s.Read(ctx, store.Control, []store.Range{store.NewPrefixRange(b.row, b.prefix)}, func(_ int, _, value []byte) error {
		data = append(data, value...)
		return nil
	})
	if err == nil && len(data) != size {
		err = fmt.Errorf("%w: got %d of %d bytes", errIncompleteBlob, len(data), size)
	}
	return data, err
}

// checkpoint is the result of a shard's lease. It commits the output of one attempt.
type checkpoint struct {
	Attempt uint32 `json:"attempt"`
	Bytes   int    `json:"bytes"`
	// ErasedCount is set if the output can identify an entity. It counts the shard's ordinals that were erased before it was read.
	ErasedCount *uint64 `json:"erased,omitempty"`
	// Evaluated and Matched count the entities of a rule.
	Evaluated uint64 `json:"done,omitempty"`
	Matched   uint64 `json:"matched,omitempty"`
}

// readCheckpoints returns the checkpoints of the complete shards, by shard.
func (r *Runner) readCheckpoints(ctx context.Context, id string) (map[int]checkpoint, error) {
	checkpoints, leases := map[int]checkpoint{}, store.NewPrefixRange(getMainRow(id), []byte{shardLeaseColumn})
	return checkpoints, r.Journal.Store.Read(ctx, store.Control, []store.Range{leases}, func(_ int, column, value []byte) error {
		var lease journal.LeaseRecord
		err := json.Unmarshal(value, &lease)
		if err == nil && lease.Result != nil {
			var c checkpoint
			err = json.Unmarshal(lease.Result, &c)
			checkpoints[int(binary.BigEndian.Uint16(column[1:]))] = c
		}
		if err != nil {
			return fmt.Errorf("%w: invalid lease of run %s, column %x: %w", store.ErrCorrupt, id, column, err)
		}
		return nil
	})
}
