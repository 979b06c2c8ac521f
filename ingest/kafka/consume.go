package kafka

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"spoor/ingest"
	"spoor/ingest/kafka/registry"
	"spoor/ingest/stream"
)

// leaveTimeout bounds the final commit and group leave during shutdown. The connections are then closed.
const leaveTimeout = stream.DrainTimeout + 3*time.Second

// These sentinel errors signal a normal end of session.
var (
	errIdle   = errors.New("all target offsets are committed")
	errRejoin = errors.New("partitions must be rebalanced")
)

// Consume submits the topics' records to sink as a consumer group member. It returns a nil error when ctx is done or, with UntilIdle, when
// the group has committed the initial end offsets. An offset is committed only after all earlier records are durable. The cluster must be
// reachable at startup; later outages of it or of sink are retried.
func Consume(ctx context.Context, sink ingest.Sink, options stream.Options, cluster Cluster, log *slog.Logger) (stream.Summary, error) {
	if err := options.CheckValues(); err != nil {
		return stream.Summary{}, err
	}
	options.Topics = slices.Compact(slices.Sorted(slices.Values(options.Topics)))
	connectionCtx, disconnect := context.WithCancel(context.WithoutCancel(ctx))
	defer disconnect()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(leaveTimeout, disconnect) })()
	client, err := cluster.connect(connectionCtx)
	if err != nil {
		return stream.Summary{}, err
	}
	defer func() { _ = client.Close() }() // no commit is in flight by then

	c := &consumer{client: client, registry: cluster.Registry, options: options, log: log}
	if err := c.initOffsets(); err != nil {
		return stream.Summary{}, cluster.wrapConnectError(err)
	}
	var sendDeadLetters stream.DeadLetterFunc
	if options.DeadLetter != "" && !options.DryRun {
		deadLetterProducer, err := NewProducer(ctx, cluster, ProducerOptions{Topic: options.DeadLetter}, log)
		if err != nil {
			return stream.Summary{}, fmt.Errorf("the dead-letter topic %q: %w", options.DeadLetter, err)
		}
		defer deadLetterProducer.Close()
		sendDeadLetters = deadLetterProducer.sendDeadLetters
	}
	c.feeder, ctx = stream.NewFeeder(ctx, sink, options, sendDeadLetters, log)
	if err := c.runSessions(ctx); err != nil && ctx.Err() == nil {
		c.feeder.Fail(err)
	}
	c.setLag(c.assignedPartitions, 0)
	return c.feeder.Close()
}

type consumer struct {
	client   sarama.Client
	registry *registry.Client // nil if none is configured
	options  stream.Options
	log      *slog.Logger
	feeder   *stream.Feeder

	// startOffsets applies to partitions with no commit; the default is the oldest offset. A dry run stores its progress here.
	startOffsets offsetMap
	// targetOffsets is the end offset at startup of each non-empty partition.
	targetOffsets offsetMap
	// partitions is the topics' partitions at the last rebalance.
	partitions []partition
	// assignedPartitions is the partitions of the latest session.
	assignedPartitions []partition
}

func (c *consumer) initOffsets() error {
	all, err := fetchPartitions(c.client, c.options.Topics...)
	if err != nil {
		return err
	}
	oldest, err := fetchOffsetsAt(c.client, all, sarama.OffsetOldest)
	if err != nil {
		return err
	}
	ends, err := fetchOffsetsAt(c.client, all, sarama.OffsetNewest)
	if err != nil {
		return err
	}
	c.startOffsets, c.targetOffsets = offsetMap{}, offsetMap{}
	for p, end := range ends {
		if end > oldest[p] {
			c.targetOffsets[p] = end
		}
	}
	switch start := c.options.Start; {
	case start.Newest:
		c.startOffsets = ends
	case !start.Time.IsZero():
		c.startOffsets, err = fetchOffsetsSince(c.client, ends, all, start.Time.UnixMilli())
	}
	return err
}

// clearStartOffsetsOfCommittedTopics disables Start.Newest for topics with a commit. Their partitions without one were added later, and are
// entirely unread.
func (c *consumer) clearStartOffsetsOfCommittedTopics() error {
	all, err := fetchPartitions(c.client, c.options.Topics...)
	if err != nil {
		return err
	}
	committed, err := fetchCommittedOffsets(c.client, c.options.Group, all)
	if err != nil {
		return err
	}
	hasCommit := map[string]bool{}
	for p, offset := range committed {
		hasCommit[p.topic] = hasCommit[p.topic] || offset != noOffset
	}
	for p := range c.startOffsets {
		if hasCommit[p.topic] {
			delete(c.startOffsets, p)
		}
	}
	return nil
}

// runSessions runs sessions until ctx is done, one returns errIdle, or a permanent error occurs.
func (c *consumer) runSessions(ctx context.Context) error {
	retry := func(operation func() error) error {
		return stream.Retry(ctx, c.log, "consuming from Kafka", operation)
	}
	runSession := func() error { return c.runSession(ctx, nil, c.partitions) }
	if !c.options.DryRun {
		if c.options.Start.Newest {
			if err := retry(func() error { return classifyError(c.clearStartOffsetsOfCommittedTopics()) }); err != nil {
				return err
			}
		}
		group, err := sarama.NewConsumerGroupFromClient(c.options.Group, c.client)
		if err != nil {
			return err
		}
		defer func() { _ = group.Close() }() // a member that fails to leave times out
		runSession = func() error { return group.Consume(ctx, c.options.Topics, c) }
	}
	for ctx.Err() == nil {
		err := retry(func() (err error) {
			if c.partitions, err = fetchPartitions(c.client, c.options.Topics...); err == nil {
				err = runSession()
			}
			if errors.Is(err, errIdle) || errors.Is(err, errRejoin) {
				return err
			}
			return classifyError(err)
		})
		if errors.Is(err, errIdle) {
			return nil
		}
		if !errors.Is(err, errRejoin) {
			return err
		}
	}
	return nil
}

// Setup runs the whole group session. It always returns an error, so that sarama maintains the membership but never starts its own fetch
// loop.
func (c *consumer) Setup(member sarama.ConsumerGroupSession) error {
	var claimed []partition
	for topic, ids := range member.Claims() {
		for _, id := range ids {
			claimed = append(claimed, partition{topic, id})
		}
	}
	c.log.Info("joined the Kafka consumer group", "group", c.options.Group, "partitions", len(claimed))
	return c.runSession(member.Context(), member, claimed)
}

func (*consumer) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (*consumer) ConsumeClaim(sarama.ConsumerGroupSession, sarama.ConsumerGroupClaim) error {
	return nil
}
