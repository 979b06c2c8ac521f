package kafka

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/IBM/sarama"
	"golang.org/x/sync/errgroup"

	"spoor/ingest/stream"
)

const (
	commitInterval = 250 * time.Millisecond
	// metadataRefreshInterval is the interval for detecting added partitions and measuring lag.
	metadataRefreshInterval = 2 * time.Second
	unknownLag              = -1
)

// session is a consumer's state for one partition assignment.
type session struct {
	*consumer
	member            sarama.ConsumerGroupSession // the group session, or nil in a dry run
	watermarks        map[partition]*stream.Watermark
	committedOffsets  offsetMap     // offsets acknowledged by the coordinator
	watermarkAdvanced chan struct{} // a channel signaled when a watermark may have advanced
}

// runSession reads the claimed partitions until ctx is done or an error occurs, then commits the durable offsets. It never returns nil.
func (c *consumer) runSession(ctx context.Context, member sarama.ConsumerGroupSession, claimed []partition) error {
	s := &session{consumer: c, member: member, watermarks: map[partition]*stream.Watermark{}, watermarkAdvanced: make(chan struct{}, 1)}
	ends, err := s.initWatermarks(claimed)
	if err != nil {
		return err
	}
	partitionsByLeader, err := groupByLeader(c.client, claimed)
	if err != nil {
		return err
	}
	c.setLag(slices.DeleteFunc(c.assignedPartitions, func(p partition) bool { return s.watermarks[p] != nil }), 0)
	c.assignedPartitions = slices.Clone(claimed)
	s.reportLag(ends)
	tasks, running := errgroup.WithContext(ctx)
	for leader, partitions := range partitionsByLeader {
		tasks.Go(func() error { return s.readFromLeader(running, leader, partitions) })
	}
	tasks.Go(func() error { return s.runCommitLoop(running) })
	tasks.Go(func() error { return s.runMetadataLoop(running, claimed) })
	err = tasks.Wait()

	c.setLag(claimed, unknownLag) // the lag is unknown until the next session, which an outage delays
	c.feeder.Drain()
	if err := s.commitWatermarks(); err != nil {
		c.log.Warn("final Kafka offset commit failed; some stored records will be redelivered", "error", err)
	}
	if ctx.Err() != nil && !errors.Is(err, errIdle) {
		return errRejoin
	}
	return err
}

// initWatermarks sets the start offset of each claimed partition, and returns their end offsets.
func (s *session) initWatermarks(claimed []partition) (ends offsetMap, err error) {
	s.committedOffsets = offsetMap{}
	if s.member != nil {
		if s.committedOffsets, err = fetchCommittedOffsets(s.client, s.options.Group, claimed); err != nil {
			return nil, err
		}
	}
	oldest, err := fetchOffsetsAt(s.client, claimed, sarama.OffsetOldest)
	if err != nil {
		return nil, err
	}
	if ends, err = fetchOffsetsAt(s.client, claimed, sarama.OffsetNewest); err != nil {
		return nil, err
	}
	highWatermarks, err := fetchHighWatermarks(s.client, claimed)
	if err != nil {
		return nil, err
	}
	for _, p := range claimed {
		start, known := s.committedOffsets[p]
		if !known || start == noOffset {
			start, known = s.startOffsets[p]
		}
		if !known {
			start = oldest[p]
		}
		if start < oldest[p] || start > highWatermarks[p] {
			s.reportOffsetOutOfRange(p, start, oldest[p])
			start = oldest[p]
		}
		s.watermarks[p] = stream.NewWatermark(start)
	}
	// Commit the start offsets, so that a restart does not resolve "newest" to a later offset.
	return ends, s.commitWatermarks()
}

// reportOffsetOutOfRange logs an invalid start offset. Reading resumes at oldest, since duplicates are harmless and skipped records are
// lost.
func (s *session) reportOffsetOutOfRange(p partition, requested, oldest int64) {
	if requested < oldest {
		s.feeder.ReportExpired(p.topic, p.formatID(), requested, oldest)
		return
	}
	s.log.Error("the group's offset is past the partition's end, so the topic was recreated or truncated; reading it from its oldest record",
		"topic", p.topic, "partition", p.id, "offset", requested)
}

func (s *session) commitWatermarks() error {
	changed := offsetMap{}
	for p, watermark := range s.watermarks {
		if previous, known := s.committedOffsets[p]; !known || previous != watermark.Durable() {
			changed[p] = watermark.Durable()
		}
	}
	if s.member == nil {
		maps.Copy(s.startOffsets, changed)
	} else if len(changed) > 0 {
		if err := commitOffsets(s.client, s.options.Group, s.member, changed); err != nil {
			return err
		}
	}
	maps.Copy(s.committedOffsets, changed)
	return nil
}

func (s *session) runCommitLoop(ctx context.Context) error {
	tick := time.NewTicker(commitInterval)
	defer tick.Stop()
	for due := true; ; {
		finished := s.options.UntilIdle && s.hasReachedTargets()
		if due || finished {
			if err := s.commitWatermarks(); err != nil {
				return err
			}
		}
		if finished {
			if err := s.checkGroupTargets(); err != nil {
				return err
			}
		}
		watermarkAdvanced := s.watermarkAdvanced
		if finished || !s.options.UntilIdle {
			watermarkAdvanced = nil // wait only for the tick, since no completed chunk can trigger an exit
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-watermarkAdvanced:
			due = false
		case <-tick.C:
			due = true
		}
	}
}

func (s *session) hasReachedTargets() bool {
	for p, watermark := range s.watermarks {
		if watermark.Durable() < s.targetOffsets[p] {
			return false
		}
	}
	return true
}

// checkGroupTargets returns errIdle once the other members have reached their targets too. Until then this member stays in the group, to
// take over from any that fails.
func (s *session) checkGroupTargets() error {
	others := slices.DeleteFunc(slices.Collect(maps.Keys(s.targetOffsets)), func(p partition) bool { return s.watermarks[p] != nil })
	committed, err := fetchCommittedOffsets(s.client, s.options.Group, others)
	if err != nil {
		return err
	}
	for p, offset := range committed {
		if offset < s.targetOffsets[p] {
			return nil
		}
	}
	return errIdle
}

func (s *session) runMetadataLoop(ctx context.Context, claimed []partition) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(metadataRefreshInterval):
		}
		current, err := fetchPartitions(s.client, s.options.Topics...)
		if err != nil {
			return err
		}
		if len(current) != len(s.partitions) {
			return errRejoin
		}
		if s.options.Lag != nil {
			ends, err := fetchOffsetsAt(s.client, claimed, sarama.OffsetNewest)
			if err != nil {
				return err
			}
			s.reportLag(ends)
		}
	}
}

func (s *session) reportLag(ends offsetMap) {
	for p, watermark := range s.watermarks {
		s.setLag([]partition{p}, max(0, ends[p]-watermark.Durable()))
	}
}

func (c *consumer) setLag(partitions []partition, records int64) {
	if c.options.Lag == nil {
		return
	}
	for _, p := range partitions {
		c.options.Lag(p.topic, p.formatID(), records)
	}
}
