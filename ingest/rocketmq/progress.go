package rocketmq

import (
	"context"
	"fmt"
	"slices"
	"time"

	"spoor/ingest/stream"
)

const (
	commitInterval = 250 * time.Millisecond
	lagInterval    = 2 * time.Second
	unknownLag     = -1
)

// fetchEndOffset returns the offset that a queue's next message will have.
func (m *groupMember) fetchEndOffset(q *queue) (int64, error) {
	return m.client.OffsetForTimestamp(q, time.Now().AddDate(100, 0, 0).UnixMilli())
}

// initOffsets sets startOffsets, targetOffsets and the initial expectedOffsets.
func (m *groupMember) initOffsets() error {
	m.startOffsets, m.targetOffsets, m.expectedOffsets = map[queue]int64{}, map[queue]int64{}, map[queue]int64{}
	for _, topic := range m.options.Topics {
		queues, err := m.client.GetTopicRouteInfo(topic)
		if err != nil {
			return fmt.Errorf("topic %q: %w", topic, err)
		}
		for _, q := range queues {
			if m.targetOffsets[*q], err = m.fetchEndOffset(q); err != nil {
				return err
			}
			if m.startOffsets[*q] = m.targetOffsets[*q]; !m.options.Start.Newest {
				if m.startOffsets[*q], err = m.client.OffsetForTimestamp(q, m.getStartTime().UnixMilli()); err != nil {
					return err
				}
			}
			if m.expectedOffsets[*q], err = m.client.CurrentOffset(q); err != nil {
				return err
			}
		}
	}
	return nil
}

// getDurableOffset returns the offset before which all of q's messages are durable.
func (m *groupMember) getDurableOffset(q queue) int64 {
	if offset, err := m.client.CurrentOffset(&q); err == nil && offset >= 0 {
		return offset
	}
	return m.startOffsets[q]
}

// getAssignedQueues returns this member's queues, and whether every topic has been allocated.
func (m *groupMember) getAssignedQueues() (queues []*queue, isAllocated bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	isAllocated = true
	for _, topic := range m.options.Topics {
		assignment, known := m.assignments[topic]
		queues, isAllocated = append(queues, assignment...), isAllocated && known
	}
	return queues, isAllocated
}

// runProgressLoop saves offsets and measures lag until ctx is done or an UntilIdle run completes.
func (m *groupMember) runProgressLoop(ctx context.Context) {
	var measured []*queue
	defer func() { m.setLag(measured, 0) }()
	commit, lag := time.NewTicker(commitInterval), time.NewTicker(lagInterval)
	defer commit.Stop()
	defer lag.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-commit.C:
			// This also drops the client's cached offsets of other members' queues.
			_ = m.client.PersistOffset(ctx, "") // this one-way request cannot report failure
			if m.options.UntilIdle && m.isIdle() {
				return
			}
		case <-lag.C:
			assigned, _ := m.getAssignedQueues()
			m.setLag(slices.DeleteFunc(measured, func(previous *queue) bool {
				return slices.ContainsFunc(assigned, func(q *queue) bool { return *q == *previous })
			}), 0)
			measured = assigned
			// The client does not report pull errors, so this call also logs outages.
			_ = stream.Retry(ctx, m.log, "consuming from RocketMQ", func() error { return m.measureLag(assigned) })
		}
	}
}

func (m *groupMember) isIdle() bool {
	assigned, isAllocated := m.getAssignedQueues()
	if isAllocated && len(assigned) == 0 { // with no queue assigned, the client never refreshes offsets
		return true
	}
	for q, target := range m.targetOffsets {
		if m.getDurableOffset(q) < target {
			return false
		}
	}
	return true
}

func (m *groupMember) measureLag(assigned []*queue) error {
	for _, q := range assigned {
		end, err := m.fetchEndOffset(q)
		if err != nil {
			m.setLag(assigned, unknownLag)
			return fmt.Errorf("%w: %w", stream.ErrUnavailable, err)
		}
		m.setLag([]*queue{q}, max(0, end-m.getDurableOffset(*q)))
	}
	return nil
}

func (m *groupMember) setLag(queues []*queue, records int64) {
	for _, q := range queues {
		if m.options.Lag != nil {
			m.options.Lag(q.Topic, formatQueueName(*q), records)
		}
	}
}
