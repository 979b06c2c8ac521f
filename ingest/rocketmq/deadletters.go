package rocketmq

import (
	"context"
	"fmt"
	"strings"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"spoor/ingest/stream"
)

// maxDeadLetterBytes reserves space for properties within the broker's default 4 MB limit.
const maxDeadLetterBytes = 3 << 20

func checkTopic(ctx context.Context, resolver primitive.NsResolver, cluster Cluster, topic string) error {
	routes, err := admin.NewAdmin(admin.WithResolver(resolver), admin.WithCredentials(cluster.getCredentials()))
	if err != nil {
		return err
	}
	defer func() { _ = routes.Close() }() // the client only reads routes, so a Close error loses no data
	_, err = routes.FetchPublishMessageQueues(ctx, topic)
	return err
}

func startProducer(resolver primitive.NsResolver, cluster Cluster) (rocketmq.Producer, error) {
	sender, err := rocketmq.NewProducer(producer.WithNsResolver(resolver), producer.WithCredentials(cluster.getCredentials()),
		producer.WithGroupName("spoor"), producer.WithInstanceName(generateUniqueName("spoor")))
	if err != nil {
		return nil, err
	}
	return sender, sender.Start()
}

// newDeadLetterFunc returns a stream.DeadLetterFunc that sends to topic.
func newDeadLetterFunc(sender rocketmq.Producer, topic string) stream.DeadLetterFunc {
	separators := strings.NewReplacer("\x01", " ", "\x02", " ") // these bytes are RocketMQ's property delimiters
	return func(ctx context.Context, letters []stream.DeadLetter) error {
		for _, letter := range letters {
			if len(letter.Data) > maxDeadLetterBytes {
				letter = letter.Truncate()
			}
			if len(letter.Data) == 0 {
				letter.Data = []byte(" ") // the broker rejects an empty body
			}
			message := primitive.NewMessage(topic, letter.Data)
			for name, value := range letter.Headers {
				message.WithProperty(name, separators.Replace(value))
			}
			result, err := sender.SendSync(ctx, message)
			if err == nil && result.Status != primitive.SendOK {
				err = fmt.Errorf("broker failed to flush or replicate the message (status %d)", result.Status)
			}
			if err != nil {
				return fmt.Errorf("%w: sending to topic %q: %w", stream.ErrUnavailable, topic, err)
			}
		}
		return nil
	}
}
