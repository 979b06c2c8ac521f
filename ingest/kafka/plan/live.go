package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/zeebo/xxh3"

	"spoor/ingest/kafka"
)

// maxSampledRecords limits the records read per topic to measure its traffic.
const maxSampledRecords = 1_000_000

// planForCluster computes a plan for streams or, if streams is nil, for the cluster's measured traffic.
func planForCluster(ctx context.Context, options Options, streams []Stream) (Plan, error) {
	admin, err := kafka.NewAdmin(ctx, options.Cluster)
	if err != nil {
		return Plan{}, err
	}
	defer admin.Close()
	current, err := admin.ListTopics()
	if err != nil {
		return Plan{}, err
	}
	var warnings []string
	if streams == nil {
		topics := slices.Compact(slices.Sorted(slices.Values(options.Topics)))
		if len(topics) == 0 {
			topics = slices.Sorted(maps.Keys(current))
		}
		if len(topics) == 0 {
			return Plan{}, errors.New("the cluster has no topics to measure")
		}
		for _, topic := range topics {
			s, warning, err := measureTopic(ctx, admin, topic, options.Window)
			if err != nil {
				return Plan{}, err
			}
			if streams = append(streams, s); warning != "" {
				warnings = append(warnings, topic+": "+warning)
			}
		}
	}
	p := computePlan(streams, cmp.Or(options.Brokers, admin.BrokerCount()), options.Cores)
	p.Warnings = warnings
	for i := range p.Streams {
		s := &p.Streams[i]
		currentCount := current[s.Name]
		s.Current = &currentCount
		if warning := formatChangeWarning(currentCount, s.Partitions); warning != "" {
			p.Warnings = append(p.Warnings, s.Name+": "+warning)
		}
		switch {
		case !options.Apply:
		case currentCount == 0:
			s.Applied, err = "created", admin.CreateTopic(ctx, s.Name, s.Partitions)
		case currentCount < s.Partitions:
			s.Applied, err = "grown", admin.GrowTopic(ctx, s.Name, s.Partitions)
		}
		if err != nil {
			return Plan{}, fmt.Errorf("the plan was applied only to the streams before %q: %w", s.Name, err)
		}
	}
	return p, nil
}

func formatChangeWarning(currentCount, planned int) string {
	switch {
	case currentCount > planned:
		return fmt.Sprintf("the topic keeps its %d partitions, since Kafka cannot remove any", currentCount)
	case currentCount > 0 && currentCount < planned:
		return "adding partitions moves keys to other partitions. This does not affect Spoor, but affects consumers that rely on per-key order or partition"
	}
	return ""
}

func measureTopic(ctx context.Context, admin *kafka.Admin, topic string, window time.Duration) (s Stream, warning string, err error) {
	keys := map[uint64]struct{}{}
	var sampledCount, bytes float64
	total, err := admin.SampleTopic(ctx, topic, time.Now().Add(-window), maxSampledRecords, func(key, value []byte) {
		keys[xxh3.Hash(key)] = struct{}{} // records with no key count as one source
		sampledCount++
		bytes += float64(len(value))
	})
	if s.Name = topic; err != nil || sampledCount == 0 {
		return s, "no traffic in the window", err
	}
	// Offset differences include transaction markers, so total is used only if the sample is partial.
	records := sampledCount
	if total > maxSampledRecords {
		records, warning = float64(total), fmt.Sprintf("%.0f of its %d records were read, so it may have more sources", sampledCount, total)
	}
	s.Sources = float64(len(keys))
	s.PerHour = records / s.Sources / window.Hours()
	s.MeanKB = bytes / sampledCount / 1024
	return s, warning, nil
}
