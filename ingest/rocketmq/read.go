package rocketmq

import (
	"context"
	"strconv"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"

	"spoor/ingest"
	"spoor/ingest/stream"
)

// pullLinger is the timeout for each further pull while filling a chunk.
const pullLinger = 10 * time.Millisecond

func formatQueueName(q queue) string { return q.BrokerName + ":" + strconv.Itoa(q.QueueId) }

// parseOffsetProperty returns the queue's minimum or maximum offset, which the broker sets on each message.
func parseOffsetProperty(message *primitive.MessageExt, name string) int64 {
	offset, _ := strconv.ParseInt(message.GetProperty(name), 10, 64) // a missing property parses as 0, which is harmless
	return offset
}

// readMessages submits messages until ctx is done or the sink fails.
func (m *groupMember) readMessages(ctx context.Context) {
	for ctx.Err() == nil {
		pulls, isLagging := m.collectPulls(ctx)
		remaining := len(pulls)
		for q, requests := range pulls {
			remaining--
			batch := stream.Batch{Topic: q.Topic, Partition: formatQueueName(q), Bulk: isLagging || remaining > 0}
			for _, request := range requests {
				m.detectExpiredMessages(q, request.GetMsgList())
				for _, message := range request.GetMsgList() {
					batch.Records = append(batch.Records, ingest.Record{Data: message.Body, Line: message.QueueOffset})
				}
			}
			err := m.feeder.SubmitBatch(ctx, batch, func() {
				for _, request := range requests {
					m.client.ACK(context.Background(), request, consumer.ConsumeSuccess)
				}
			})
			if err != nil {
				return
			}
		}
	}
}

// collectPulls polls until the polled queues have no lag, or it has ingest.ChunkBytes of messages.
func (m *groupMember) collectPulls(ctx context.Context) (pulls map[queue][]*consumer.ConsumeRequest, isLagging bool) {
	pulls = map[queue][]*consumer.ConsumeRequest{}
	unfinished := map[queue]bool{}
	for size, wait := 0, time.Minute; size < ingest.ChunkBytes; wait = pullLinger {
		request, err := m.client.Poll(ctx, wait)
		if err != nil { // Poll fails only if there are no new messages
			break
		}
		q, messages := *request.GetMQ(), request.GetMsgList()
		pulls[q] = append(pulls[q], request)
		for _, message := range messages {
			size += len(message.Body)
		}
		last := messages[len(messages)-1]
		if unfinished[q] = true; last.QueueOffset+1 >= parseOffsetProperty(last, primitive.PropertyMaxOffset) {
			delete(unfinished, q)
		}
		if len(unfinished) == 0 {
			break
		}
	}
	return pulls, len(unfinished) > 0
}

// detectExpiredMessages reports expired messages, which the client skips silently. They appear as a gap that ends at the queue's minimum
// offset; other gaps were consumed by another member.
func (m *groupMember) detectExpiredMessages(q queue, messages []*primitive.MessageExt) {
	first := messages[0]
	if expected := m.expectedOffsets[q]; expected > 0 && expected < first.QueueOffset && first.QueueOffset == parseOffsetProperty(first, primitive.PropertyMinOffset) {
		m.feeder.ReportExpired(q.Topic, formatQueueName(q), expected, first.QueueOffset)
	}
	m.expectedOffsets[q] = messages[len(messages)-1].QueueOffset + 1
}
