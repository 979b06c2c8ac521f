package kafka

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/IBM/sarama"

	"spoor/ingest/stream"
	"spoor/schema"
)

// ProducerOptions configure a Producer. The struct tags define command-line flags.
type ProducerOptions struct {
	Topic      string `required:"" help:"Topic to send to."`
	Partitions int    `placeholder:"N" help:"Create the topic with this many partitions, if it is missing."`

	// KeyField names the field, or dotted path, whose value keys a submitted record.
	KeyField string `kong:"-"`
	// Schema is required if a submitted chunk has options.
	Schema *schema.Schema `kong:"-"`
}

// Message is one Kafka record. Messages with equal keys go to the same partition.
type Message struct {
	Key, Value []byte
	Headers    map[string]string
}

// Producer sends to one topic, at least once. It is safe for concurrent use, and
// is an ingest.Sink.
type Producer struct {
	options      ProducerOptions
	log          *slog.Logger
	client       sarama.Client
	producer     sarama.SyncProducer
	disconnect   context.CancelFunc
	pendingSends sync.WaitGroup
}

// NewProducer connects and checks that the topic exists. ctx applies only to this call, not to the producer.
func NewProducer(ctx context.Context, cluster Cluster, options ProducerOptions, log *slog.Logger) (*Producer, error) {
	if options.Partitions != 0 {
		admin, err := NewAdmin(ctx, cluster)
		if err != nil {
			return nil, err
		}
		defer admin.Close()
		if err := admin.CreateTopic(ctx, options.Topic, options.Partitions); err != nil {
			return nil, err
		}
	}
	connectionCtx, disconnect := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, disconnect)()
	client, err := cluster.connect(connectionCtx)
	if err != nil {
		disconnect()
		return nil, err
	}
	p := &Producer{options: options, log: log, client: client, disconnect: disconnect}
	if _, err = fetchPartitions(client, options.Topic); err == nil {
		p.producer, err = sarama.NewSyncProducerFromClient(client)
	}
	if err != nil {
		disconnect()
		_ = client.Close()
		return nil, cluster.wrapConnectError(err)
	}
	return p, nil
}

// Close aborts sends in progress. Send must not be called afterwards.
func (p *Producer) Close() {
	p.disconnect()
	p.pendingSends.Wait()
	_ = p.producer.Close() // each send has already reported its result
	_ = p.client.Close()
}

// Send returns a nil error once all in-sync replicas have every message, except the oversize ones indexed by tooLarge. After an error, any
// subset may have been sent. Transient errors wrap stream.ErrUnavailable.
func (p *Producer) Send(ctx context.Context, messages []Message) (tooLarge []int, err error) {
	candidates, err := p.sendBatch(ctx, messages)
	if err != nil || len(messages) == 1 {
		return candidates, err
	}
	// The broker rejects an oversize batch as a whole, so each message is retried individually.
	for _, i := range candidates {
		retryTooLarge, err := p.sendBatch(ctx, messages[i:i+1])
		if err != nil {
			return nil, err
		}
		if len(retryTooLarge) > 0 {
			tooLarge = append(tooLarge, i)
		}
	}
	return tooLarge, nil
}

func (p *Producer) sendBatch(ctx context.Context, messages []Message) (tooLarge []int, err error) {
	batch := make([]*sarama.ProducerMessage, len(messages))
	for i, m := range messages {
		batch[i] = &sarama.ProducerMessage{Topic: p.options.Topic, Value: sarama.ByteEncoder(m.Value), Metadata: i}
		if len(m.Key) > 0 {
			batch[i].Key = sarama.ByteEncoder(m.Key)
		}
		for name, value := range m.Headers {
			batch[i].Headers = append(batch[i].Headers, sarama.RecordHeader{Key: []byte(name), Value: []byte(value)})
		}
	}
	result := make(chan error, 1)
	p.pendingSends.Go(func() { result <- p.producer.SendMessages(batch) })
	select {
	case <-ctx.Done():
		return nil, classifyError(ctx.Err())
	case err = <-result:
	}
	failures, isPerMessage := errors.AsType[sarama.ProducerErrors](err)
	if !isPerMessage {
		return nil, classifyError(err)
	}
	for _, failure := range failures {
		// sarama reports a message over its client-side size limit as a ConfigurationError.
		_, overLimit := errors.AsType[sarama.ConfigurationError](failure.Err)
		if !overLimit && !errors.Is(failure.Err, sarama.ErrMessageSizeTooLarge) {
			return nil, fmt.Errorf("sending to topic %q: %w", p.options.Topic, classifyError(failure.Err))
		}
		tooLarge = append(tooLarge, failure.Msg.Metadata.(int))
	}
	return tooLarge, nil
}

// sendDeadLetters implements stream.DeadLetterFunc.
func (p *Producer) sendDeadLetters(ctx context.Context, letters []stream.DeadLetter) error {
	messages := make([]Message, len(letters))
	for i, letter := range letters {
		messages[i] = Message{Value: letter.Data, Headers: letter.Headers}
	}
	tooLarge, err := p.Send(ctx, messages)
	if len(tooLarge) == 0 {
		return err
	}
	messages = nil
	for _, i := range tooLarge {
		letter := letters[i].Truncate()
		messages = append(messages, Message{Value: letter.Data, Headers: letter.Headers})
	}
	if tooLarge, err = p.Send(ctx, messages); len(tooLarge) > 0 {
		return fmt.Errorf("topic %q rejected a truncated dead letter: increase its max.message.bytes", p.options.Topic)
	}
	return err
}
