package kafka

import (
	"context"

	"github.com/IBM/sarama"

	"spoor/ingest"
	"spoor/ingest/kafka/registry"
	"spoor/ingest/stream"
)

// partitionChunk is up to one chunk of a partition's records, and the next offset.
type partitionChunk struct {
	partition
	records []ingest.Record
	framed  []framedRecord
	end     int64
}

// readFromLeader submits the records of partitions. Any error, such as a leader change or an expired offset, ends the session; the next one
// resumes at the committed offsets.
func (s *session) readFromLeader(ctx context.Context, leader *sarama.Broker, partitions []partition) error {
	broker, err := newFetcher(ctx, leader, s.client.Config())
	if err != nil {
		return err
	}
	defer broker.close()
	next := offsetMap{}
	for _, p := range partitions {
		next[p] = s.watermarks[p].Durable()
	}
	for {
		response, err := broker.fetch(next)
		if err != nil {
			return err
		}
		var chunks []partitionChunk
		isLagging := false
		for _, p := range partitions {
			block := response.GetBlock(p.topic, p.id)
			switch {
			case block == nil: // a throttled response has no blocks
			case block.Err != sarama.ErrNoError:
				return p.wrapError(block.Err)
			default:
				chunks, next[p] = s.appendChunks(chunks, p, block, next[p])
				isLagging = isLagging || next[p] < block.LastStableOffset
			}
		}
		if err := s.decodeChunks(ctx, chunks); err != nil {
			return err
		}
		if err := s.submitChunks(ctx, chunks, isLagging); err != nil {
			return err
		}
	}
}

// appendChunks splits block's records into chunks, and returns the next offset to fetch.
func (s *session) appendChunks(chunks []partitionChunk, p partition, block *sarama.FetchResponseBlock, from int64) ([]partitionChunk, int64) {
	count := 0
	for _, set := range block.RecordsSet {
		if set.RecordBatch != nil {
			count += len(set.RecordBatch.Records)
		}
	}
	records := make([]ingest.Record, 0, count)
	var framed []framedRecord
	size, tombstones := 0, 0
	next := visitRecords(block, from, func(offset int64, _, value []byte, headers []*sarama.RecordHeader) {
		if value == nil {
			tombstones++
			return
		}
		if size >= ingest.ChunkBytes {
			n := len(records)
			chunks = append(chunks, partitionChunk{p, records[:n:n], framed, offset})
			records, framed, size = records[n:], nil, 0
		}
		if header := findSchemaHeader(headers); registry.IsFramed(header, value) {
			framed = append(framed, framedRecord{len(records), header})
		}
		records = append(records, ingest.Record{Data: value, Line: offset})
		size += len(value)
	})
	if next > from {
		s.feeder.CountTombstones(tombstones)
		chunks = append(chunks, partitionChunk{p, records, framed, next})
	}
	return chunks, next
}

func (s *session) submitChunks(ctx context.Context, chunks []partitionChunk, isLagging bool) error {
	last := len(chunks) - 1
	for last > 0 && len(chunks[last].records) == 0 {
		last--
	}
	for i, chunk := range chunks {
		markDurable := s.watermarks[chunk.partition].AddRange(chunk.end)
		batch := stream.Batch{Topic: chunk.topic, Partition: chunk.formatID(), Records: chunk.records, Bulk: isLagging || i < last}
		err := s.feeder.SubmitBatch(ctx, batch, func() {
			markDurable()
			select {
			case s.watermarkAdvanced <- struct{}{}:
			default:
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}
