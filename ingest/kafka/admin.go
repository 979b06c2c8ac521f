package kafka

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/IBM/sarama"

	"spoor/internal/retry"
)

// leaderElectionTimeout bounds the wait for new partitions to have leaders.
const leaderElectionTimeout = 30 * time.Second

// Admin inspects, creates and grows topics.
type Admin struct {
	cluster Cluster
	client  sarama.Client
	admin   sarama.ClusterAdmin
}

// NewAdmin connects to a cluster. The admin stops working when ctx ends.
func NewAdmin(ctx context.Context, cluster Cluster) (*Admin, error) {
	client, err := cluster.connect(ctx)
	if err != nil {
		return nil, err
	}
	a := &Admin{cluster: cluster, client: client}
	if a.admin, err = sarama.NewClusterAdminFromClient(client); err != nil {
		a.Close()
		return nil, cluster.wrapConnectError(err)
	}
	return a, nil
}

// Close closes the connections.
func (a *Admin) Close() { _ = a.client.Close() } // no request is in flight

// BrokerCount returns the number of brokers in the cached metadata.
func (a *Admin) BrokerCount() int { return len(a.client.Brokers()) }

// ListTopics returns each topic's partition count, excluding internal topics (prefix "__").
func (a *Admin) ListTopics() (map[string]int, error) {
	if err := a.client.RefreshMetadata(); err != nil {
		return nil, a.cluster.wrapConnectError(err)
	}
	names, err := a.client.Topics()
	if err != nil {
		return nil, err
	}
	counts := map[string]int{}
	for _, topic := range slices.DeleteFunc(names, func(name string) bool { return strings.HasPrefix(name, "__") }) {
		ids, err := a.client.Partitions(topic)
		if err != nil {
			return nil, fmt.Errorf("topic %q: %w", topic, err)
		}
		counts[topic] = len(ids)
	}
	return counts, nil
}

// CreateTopic creates a topic with the cluster's default replication, unless it exists.
func (a *Admin) CreateTopic(ctx context.Context, topic string, partitions int) error {
	if partitions < 1 || partitions > math.MaxInt32 {
		return fmt.Errorf("topic %q: partitions must be from 1 to %d, got %d", topic, math.MaxInt32, partitions)
	}
	err := a.admin.CreateTopic(topic, &sarama.TopicDetail{NumPartitions: int32(partitions), ReplicationFactor: -1}, false)
	if errors.Is(err, sarama.ErrTopicAlreadyExists) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("creating topic %q: %w", topic, err)
	}
	return a.waitForLeaders(ctx, topic, partitions)
}

// GrowTopic increases topic's partition count to partitions.
func (a *Admin) GrowTopic(ctx context.Context, topic string, partitions int) error {
	if err := a.admin.CreatePartitions(topic, int32(partitions), nil, false); err != nil {
		return fmt.Errorf("adding partitions to topic %q: %w", topic, err)
	}
	return a.waitForLeaders(ctx, topic, partitions)
}

// waitForLeaders blocks until the partitions are usable: the controller responds before its metadata reaches the brokers.
func (a *Admin) waitForLeaders(ctx context.Context, topic string, partitions int) error {
	ctx, cancel := context.WithTimeout(ctx, leaderElectionTimeout)
	defer cancel()
	for range retry.Attempts(ctx, retry.NewConstantBackoff(20*time.Millisecond)) {
		if all, err := fetchPartitions(a.client, topic); err == nil && len(all) >= partitions {
			if _, err := fetchOffsetsAt(a.client, all, sarama.OffsetNewest); err == nil {
				return nil
			}
		}
	}
	return fmt.Errorf("waiting for the new partitions of topic %q: %w", topic, ctx.Err())
}
