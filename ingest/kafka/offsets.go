package kafka

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/IBM/sarama"
)

type partition struct {
	topic string
	id    int32
}

func (p partition) formatID() string { return strconv.Itoa(int(p.id)) }

func (p partition) wrapError(err error) error { return fmt.Errorf("%s/%d: %w", p.topic, p.id, err) }

type offsetMap map[partition]int64

// noOffset is the offset of a partition with no commit, or with no record after a timestamp.
const noOffset = -1

// fetchPartitions refreshes the metadata and returns the partitions of topics.
func fetchPartitions(client sarama.Client, topics ...string) ([]partition, error) {
	if err := client.RefreshMetadata(topics...); err != nil && !errors.Is(err, sarama.ErrUnknownTopicOrPartition) {
		return nil, err
	}
	var all []partition
	for _, topic := range topics {
		ids, err := client.Partitions(topic)
		if err != nil {
			return nil, fmt.Errorf("topic %q: %w", topic, err)
		}
		for _, id := range ids {
			all = append(all, partition{topic, id})
		}
	}
	return all, nil
}

func groupByLeader(client sarama.Client, partitions []partition) (map[*sarama.Broker][]partition, error) {
	partitionsByLeader := map[*sarama.Broker][]partition{}
	for _, p := range partitions {
		leader, err := client.Leader(p.topic, p.id)
		if err != nil {
			return nil, p.wrapError(err)
		}
		partitionsByLeader[leader] = append(partitionsByLeader[leader], p)
	}
	return partitionsByLeader, nil
}

// fetchOffsetsAt returns each partition's first offset at or after timestamp (Unix milliseconds, sarama.OffsetOldest or OffsetNewest).
// OffsetNewest is the last stable offset, which excludes open transactions.
func fetchOffsetsAt(client sarama.Client, partitions []partition, timestamp int64) (offsetMap, error) {
	return listOffsets(client, partitions, timestamp, sarama.ReadCommitted)
}

// fetchHighWatermarks returns each partition's end offset, including open transactions.
func fetchHighWatermarks(client sarama.Client, partitions []partition) (offsetMap, error) {
	return listOffsets(client, partitions, sarama.OffsetNewest, sarama.ReadUncommitted)
}

func listOffsets(client sarama.Client, partitions []partition, timestamp int64, isolation sarama.IsolationLevel) (offsetMap, error) {
	partitionsByLeader, err := groupByLeader(client, partitions)
	if err != nil {
		return nil, err
	}
	found := offsetMap{}
	for leader, partitions := range partitionsByLeader {
		request := &sarama.OffsetRequest{Version: 2, IsolationLevel: isolation}
		for _, p := range partitions {
			request.AddBlock(p.topic, p.id, timestamp, 1)
		}
		response, err := leader.GetAvailableOffsets(request)
		if err != nil {
			return nil, err
		}
		for _, p := range partitions {
			block := response.GetBlock(p.topic, p.id)
			if block == nil {
				return nil, p.wrapError(sarama.ErrIncompleteResponse)
			}
			if block.Err != sarama.ErrNoError {
				return nil, p.wrapError(block.Err)
			}
			found[p] = block.Offset
		}
	}
	return found, nil
}

// fetchOffsetsSince is fetchOffsetsAt, but returns the offset in ends for a partition with no later record.
func fetchOffsetsSince(client sarama.Client, ends offsetMap, partitions []partition, milliseconds int64) (offsetMap, error) {
	found, err := fetchOffsetsAt(client, partitions, milliseconds)
	for p, offset := range found {
		if offset == noOffset {
			found[p] = ends[p]
		}
	}
	return found, err
}

// withCoordinator invokes call on group's coordinator, and refreshes the coordinator after a failure.
func withCoordinator(client sarama.Client, group string, call func(*sarama.Broker) error) error {
	coordinator, err := client.Coordinator(group)
	if err != nil {
		return err
	}
	if err = call(coordinator); err != nil {
		_ = client.RefreshCoordinator(group) // ignore this error, and report the original call's
	}
	return err
}

func fetchCommittedOffsets(client sarama.Client, group string, partitions []partition) (offsetMap, error) {
	found := offsetMap{}
	if len(partitions) == 0 {
		return found, nil
	}
	requested := map[string][]int32{}
	for _, p := range partitions {
		requested[p.topic] = append(requested[p.topic], p.id)
		found[p] = noOffset
	}
	return found, withCoordinator(client, group, func(coordinator *sarama.Broker) error {
		response, err := coordinator.FetchOffset(sarama.NewOffsetFetchRequest(client.Config().Version, group, requested))
		if err != nil {
			return err
		}
		if errorCode := response.GroupError(); errorCode == sarama.ErrGroupIDNotFound {
			return nil
		} else if errorCode != sarama.ErrNoError {
			return errorCode
		}
		for _, p := range partitions {
			block := response.GetBlock(p.topic, p.id)
			if block == nil {
				return p.wrapError(sarama.ErrIncompleteResponse)
			}
			if block.Err != sarama.ErrNoError {
				return p.wrapError(block.Err)
			}
			found[p] = block.Offset
		}
		return nil
	})
}

// commitOffsets commits with member's generation id, which fences a member that has lost its partitions. Unlike sarama's commit, it returns
// errors.
func commitOffsets(client sarama.Client, group string, member sarama.ConsumerGroupSession, durable offsetMap) error {
	request := sarama.NewOffsetCommitRequest(client.Config(), group)
	request.ConsumerID, request.ConsumerGroupGeneration = member.MemberID(), member.GenerationID()
	for p, offset := range durable {
		request.AddBlockWithLeaderEpoch(p.topic, p.id, offset, noOffset, 0, "")
	}
	return withCoordinator(client, group, func(coordinator *sarama.Broker) error {
		response, err := coordinator.CommitOffset(request)
		if err != nil {
			return err
		}
		for p := range durable {
			errorCode, hasResponse := response.Errors[p.topic][p.id]
			if !hasResponse {
				return p.wrapError(sarama.ErrIncompleteResponse)
			}
			if errorCode != sarama.ErrNoError {
				return p.wrapError(errorCode)
			}
		}
		return nil
	})
}
