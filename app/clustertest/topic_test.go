//go:build cluster

package clustertest

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"

	"github.com/IBM/sarama"

	"spoor/ingest/kafka"
	"spoor/ingest/stream"
	"spoor/ingest/stream/streamtest"
	"spoor/internal/testutil"
)

// topic is a new topic, and the consumer group of the same name.
type topic struct {
	name     string
	cluster  kafka.Cluster
	producer atomic.Pointer[kafka.Producer]
}

func newTopic(t testing.TB) *topic {
	k := &topic{name: "test-" + rand.Text(), cluster: kafka.Cluster{Brokers: []string{streamtest.GetAddress(9092)}}}
	k.reconnectProducer(t)
	t.Cleanup(func() {
		testutil.RequireNoError(t, k.runWithAdmin(func(_ sarama.Client, admin sarama.ClusterAdmin) error { return admin.DeleteTopic(k.name) }))
	})
	return k
}

// reconnectProducer replaces the producer, so that sendLines uses all current partitions.
func (to *topic) reconnectProducer(t testing.TB) {
	producer, err := kafka.NewProducer(t.Context(), to.cluster, kafka.ProducerOptions{Topic: to.name, Partitions: 4}, slog.New(slog.DiscardHandler))
	testutil.RequireNoError(t, err)
	t.Cleanup(producer.Close)
	to.producer.Store(producer)
}

func (to *topic) getConsumeArgs() []string {
	return []string{"consume", "--kafka", to.cluster.Brokers[0], "--topic", to.name, "--group", to.name, "--maintain-every", "0"}
}

// sendLines sends records without a key, so that every consumer receives events of every entity.
func (to *topic) sendLines(ctx context.Context, lines []string) error {
	messages := make([]kafka.Message, len(lines))
	for i, line := range lines {
		messages[i].Value = []byte(line)
	}
	return stream.Retry(ctx, slog.New(slog.DiscardHandler), "sending", func() error {
		_, err := to.producer.Load().Send(ctx, messages)
		return err
	})
}

func (to *topic) runWithAdmin(operation func(sarama.Client, sarama.ClusterAdmin) error) error {
	client, err := sarama.NewClient(to.cluster.Brokers, sarama.NewConfig())
	if err != nil {
		return err
	}
	defer client.Close() //nolint:errcheck // every request has completed
	admin, err := sarama.NewClusterAdminFromClient(client)
	if err != nil {
		return err
	}
	return operation(client, admin)
}

// checkCommitted returns an error unless every partition is non-empty and committed to its end offset.
func (to *topic) checkCommitted(client sarama.Client, admin sarama.ClusterAdmin) error {
	partitions, err := client.Partitions(to.name)
	if err != nil {
		return err
	}
	offsets, err := admin.ListConsumerGroupOffsets(to.name, map[string][]int32{to.name: partitions})
	if err != nil {
		return err
	}
	for _, p := range partitions {
		end, err := client.GetOffset(to.name, p, sarama.OffsetNewest)
		if err != nil {
			return err
		}
		if committed := offsets.GetBlock(to.name, p); committed == nil || committed.Offset < end || end == 0 {
			return fmt.Errorf("partition %d has end offset %d, but the committed offset is %+v", p, end, committed)
		}
	}
	return nil
}

// waitForMembers waits until the group is Stable with count members.
func (to *topic) waitForMembers(t testing.TB, count int) {
	t.Helper()
	testutil.WaitForSuccess(t, func() error {
		return to.runWithAdmin(func(_ sarama.Client, admin sarama.ClusterAdmin) error {
			groups, err := admin.DescribeConsumerGroups([]string{to.name})
			if err == nil && (groups[0].State != "Stable" || len(groups[0].Members) != count) {
				err = fmt.Errorf("the group is %s with %d members, expected Stable with %d", groups[0].State, len(groups[0].Members), count)
			}
			return err
		})
	})
}
