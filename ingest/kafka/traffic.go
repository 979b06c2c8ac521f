package kafka

import (
	"context"
	"time"

	"github.com/IBM/sarama"
)

// SampleTopic returns the number of offsets appended to topic after since, and visits up to limit of those records, proportionally by
// partition. It joins no consumer group.
func (a *Admin) SampleTopic(ctx context.Context, topic string, since time.Time, limit int, visit func(key, value []byte)) (int64, error) {
	all, err := fetchPartitions(a.client, topic)
	if err != nil {
		return 0, a.cluster.wrapConnectError(err)
	}
	ends, err := fetchOffsetsAt(a.client, all, sarama.OffsetNewest)
	if err != nil {
		return 0, err
	}
	starts, err := fetchOffsetsSince(a.client, ends, all, since.UnixMilli())
	if err != nil {
		return 0, err
	}
	var total int64
	for p, start := range starts {
		total += max(0, ends[p]-start)
	}
	sampleRate := min(1, float64(limit)/float64(max(1, total)))
	for p, start := range starts {
		if count := ends[p] - start; count > 0 {
			if err := a.visitRange(ctx, p, start, start+max(1, int64(sampleRate*float64(count))), visit); err != nil {
				return 0, p.wrapError(err)
			}
		}
	}
	return total, nil
}

func (a *Admin) visitRange(ctx context.Context, p partition, from, to int64, visit func(key, value []byte)) error {
	leader, err := a.client.Leader(p.topic, p.id)
	if err != nil {
		return err
	}
	broker, err := newFetcher(ctx, leader, a.client.Config())
	if err != nil {
		return err
	}
	defer broker.close()
	for from < to {
		response, err := broker.fetch(offsetMap{p: from})
		if err != nil {
			return err
		}
		block := response.GetBlock(p.topic, p.id)
		if block == nil { // a throttled response has no blocks
			continue
		}
		if block.Err != sarama.ErrNoError {
			return block.Err
		}
		from = visitRecords(block, from, func(offset int64, key, value []byte, _ []*sarama.RecordHeader) {
			if offset < to {
				visit(key, value)
			}
		})
	}
	return nil
}
