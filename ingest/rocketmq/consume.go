package rocketmq

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"

	"spoor/ingest"
	"spoor/ingest/stream"
)

// maxPullMessages is the broker's default limit of messages per pull.
const maxPullMessages = 32

type queue = primitive.MessageQueue

// groupMember is one consumer of a group. The client keeps each queue's offset at its first unacknowledged message, so messages are
// acknowledged only once they are durable. Failures are never reported to the client, which would requeue the message and advance the
// offset past it.
type groupMember struct {
	client interface {
		rocketmq.PullConsumer
		Rebalance()
	}
	options stream.Options
	log     *slog.Logger
	feeder  *stream.Feeder

	// startOffsets applies to queues with no committed offset. targetOffsets is each queue's end offset at startup.
	startOffsets, targetOffsets map[queue]int64
	// expectedOffsets is the next offset of each queue, where known.
	expectedOffsets map[queue]int64

	mu          sync.Mutex
	assignments map[string][]*queue // the assigned queues, keyed by topic; a topic is absent until its first rebalance
	isLeaving   bool
}

// Consume submits the topics' messages to sink as a consumer group member. It returns a nil error when ctx is done or, with UntilIdle, when
// the group has reached the initial end offsets. An offset is committed only after all earlier messages are durable. The cluster must be
// reachable at startup; later outages of it or of sink are retried.
func Consume(ctx context.Context, sink ingest.Sink, options stream.Options, cluster Cluster, log *slog.Logger) (stream.Summary, error) {
	if err := options.CheckValues(); err != nil {
		return stream.Summary{}, err
	}
	resolver, err := cluster.newResolver(ctx)
	if err != nil {
		return stream.Summary{}, err
	}
	if options.DryRun { // the client cannot read outside a group
		options.Group, options.DeadLetter = generateUniqueName("spoor-dry-run"), ""
	}
	m := &groupMember{options: options, log: log, assignments: map[string][]*queue{}}
	if err = m.joinGroup(resolver, cluster); err == nil {
		defer m.leaveGroup()
		err = m.initOffsets()
	}
	if err != nil {
		return stream.Summary{}, fmt.Errorf("cannot use RocketMQ at %s (check the address, and that the topics exist): %w",
			strings.Join(cluster.NameServers, ","), err)
	}
	var sendDeadLetters stream.DeadLetterFunc
	if options.DeadLetter != "" {
		if err := checkTopic(ctx, resolver, cluster, options.DeadLetter); err != nil {
			return stream.Summary{}, fmt.Errorf("the dead-letter topic %q: %w", options.DeadLetter, err)
		}
		sender, err := startProducer(resolver, cluster)
		if err != nil {
			return stream.Summary{}, fmt.Errorf("starting the producer for the dead-letter topic %q: %w", options.DeadLetter, err)
		}
		defer func() { _ = sender.Shutdown() }() // each send has already reported its result
		sendDeadLetters = newDeadLetterFunc(sender, options.DeadLetter)
	}
	m.feeder, ctx = stream.NewFeeder(ctx, sink, options, sendDeadLetters, log)
	ctx, stop := context.WithCancel(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		defer stop()
		m.runProgressLoop(ctx)
	})
	m.readMessages(ctx)
	stop()
	watching.Wait()
	m.feeder.Drain()
	return m.feeder.Close()
}

func (m *groupMember) joinGroup(resolver primitive.NsResolver, cluster Cluster) error {
	// The oldest message is also located by timestamp: the client's "first offset" is always 0, and recovery takes 30 s if that has
	// expired.
	from := consumer.ConsumeFromTimestamp
	if m.options.Start.Newest {
		from = consumer.ConsumeFromLastOffset
	}
	client, err := consumer.NewPullConsumer(
		consumer.WithNsResolver(resolver), consumer.WithCredentials(cluster.getCredentials()),
		consumer.WithGroupName(m.options.Group), consumer.WithInstance(generateUniqueName("spoor")),
		consumer.WithConsumeFromWhere(from), consumer.WithConsumeTimestamp(m.getStartTime().UTC().Format("20060102150405")),
		consumer.WithPullBatchSize(maxPullMessages), consumer.WithStrategy(m.allocateQueues))
	if err != nil {
		return err
	}
	m.client = client
	for _, topic := range m.options.Topics {
		if err := client.Subscribe(topic, consumer.MessageSelector{}); err != nil {
			return err
		}
	}
	return client.Start()
}

func (m *groupMember) getStartTime() time.Time {
	if m.options.Start.Time.IsZero() {
		return time.Unix(0, 0)
	}
	return m.options.Start.Time.Truncate(time.Second)
}

// allocateQueues is the client's default allocation strategy, and records the result in assignments.
func (m *groupMember) allocateQueues(group, self string, all []*queue, members []string) []*queue {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.isLeaving || len(all) == 0 || !slices.Contains(members, self) {
		return nil
	}
	assigned := consumer.AllocateByAveragely(group, self, all, members)
	m.assignments[all[0].Topic] = assigned
	return assigned
}

// leaveGroup saves the offsets and releases the queues before shutdown, which otherwise closes channels that pulls may still send on.
func (m *groupMember) leaveGroup() {
	_ = m.client.PersistOffset(context.Background(), "") // this one-way request cannot report failure
	m.mu.Lock()
	m.isLeaving = true
	m.mu.Unlock()
	m.client.Rebalance()
	_ = m.client.Shutdown()
}
