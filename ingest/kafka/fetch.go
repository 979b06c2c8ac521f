package kafka

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/IBM/sarama"
)

// sarama's consumer is not used, because it does not expose its fetch position. Transaction markers, aborted records and compaction consume
// offsets without delivering records, so the end of a partition would be undetectable. It also costs a channel send per record, and Close
// blocks on a pending fetch.

const (
	maxPartitionFetchBytes = 1 << 20 // the limit on compressed bytes; a larger batch is still returned alone
	maxFetchBytes          = 8 << 20
	maxFetchWait           = 500 * time.Millisecond // the long poll timeout; a fetch returns early when a record arrives
)

// fetcher has a dedicated broker connection, since a long poll would block commits and heartbeats. It closes when its context is done.
type fetcher struct{ *sarama.Broker }

func newFetcher(ctx context.Context, leader *sarama.Broker, config *sarama.Config) (fetcher, error) {
	broker := sarama.NewBroker(leader.Addr())
	return fetcher{broker}, broker.Open(withCancelableDialer(ctx, config))
}

func (f fetcher) close() { _ = f.Close() } // the connection only fetches, and may already be closed

func (f fetcher) fetch(from offsetMap) (*sarama.FetchResponse, error) {
	request := &sarama.FetchRequest{
		Version: 10, MinBytes: 1, MaxBytes: maxFetchBytes, MaxWaitTime: int32(maxFetchWait.Milliseconds()),
		Isolation: sarama.ReadCommitted, SessionEpoch: -1,
	}
	for p, offset := range from {
		request.AddBlock(p.topic, p.id, offset, maxPartitionFetchBytes, noOffset)
	}
	return f.Fetch(request)
}

type recordVisitor func(offset int64, key, value []byte, headers []*sarama.RecordHeader)

// visitRecords visits block's committed records at or after offset from, and returns the next offset to fetch.
func visitRecords(block *sarama.FetchResponseBlock, from int64, visit recordVisitor) (next int64) {
	if len(block.RecordsSet) == 0 {
		return max(from, getOffsetAfterEmptyBatches(block))
	}
	aborts := slices.SortedFunc(slices.Values(block.AbortedTransactions), func(a, b *sarama.AbortedTransaction) int {
		return cmp.Compare(a.FirstOffset, b.FirstOffset)
	})
	abortedProducers := map[int64]bool{} // the ids of producers whose current transaction is aborted
	next = from
	for _, records := range block.RecordsSet {
		batch := records.RecordBatch
		if batch == nil {
			next = visitLegacyRecords(records.MsgSet, next, visit)
			continue
		}
		if batch.PartialTrailingRecord {
			return max(next, batch.FirstOffset)
		}
		for ; len(aborts) > 0 && aborts[0].FirstOffset <= batch.LastOffset(); aborts = aborts[1:] {
			abortedProducers[aborts[0].ProducerID] = true
		}
		switch {
		case batch.Control:
			if isAbortMarker(batch) {
				delete(abortedProducers, batch.ProducerID)
			}
		case batch.IsTransactional && abortedProducers[batch.ProducerID]:
		default:
			for _, record := range batch.Records {
				if offset := batch.FirstOffset + record.OffsetDelta; offset >= next {
					visit(offset, record.Key, record.Value, record.Headers)
				}
			}
		}
		next = max(next, batch.LastOffset()+1)
	}
	return next
}

// isAbortMarker reads a control record's key: a 16-bit version, then a 16-bit type.
func isAbortMarker(control *sarama.RecordBatch) bool {
	key := control.Records[0].Key
	return len(key) >= 4 && key[2] == 0 && key[3] == byte(sarama.ControlRecordAbort)
}

// visitLegacyRecords reads the formats from before Kafka 0.11, which old segments keep.
func visitLegacyRecords(set *sarama.MessageSet, next int64, visit recordVisitor) int64 {
	for _, wrapper := range set.Messages {
		inner := wrapper.Messages()
		for _, message := range inner {
			// Inner offsets may be relative. The wrapper has the last message's absolute offset.
			if offset := message.Offset + wrapper.Offset - inner[len(inner)-1].Offset; offset >= next {
				visit(offset, message.Msg.Key, message.Msg.Value, nil)
				next = offset + 1
			}
		}
	}
	return next
}

// getOffsetAfterEmptyBatches returns the offset after batches emptied by compaction, which sarama drops and records only in an unexported
// field. Otherwise the same batch would be refetched indefinitely.
func getOffsetAfterEmptyBatches(block *sarama.FetchResponseBlock) int64 {
	if next := reflect.ValueOf(block).Elem().FieldByName("recordsNextOffset"); !next.IsNil() {
		return next.Elem().Int()
	}
	return noOffset
}
