// Package plan allocates Kafka partitions and consumer threads to streams by the entropy weight method.
package plan

import (
	"fmt"
	"io"
	"math"
	"strings"
	"text/tabwriter"
)

const (
	partitionsPerBroker = 2
	// epsilon is the tolerance for floating-point error.
	epsilon          = 1e-12
	unitsDescription = "sources: senders (distinct keys); per_hour: messages an hour from each; mean_kb: KB of 1,024 bytes a message"
)

// TrafficMetrics are a stream's three traffic metrics, or their weights.
type TrafficMetrics struct {
	Sources float64 `json:"sources"`
	PerHour float64 `json:"per_hour"`
	MeanKB  float64 `json:"mean_kb"`
}

func (m TrafficMetrics) toArray() [3]float64 { return [3]float64{m.Sources, m.PerHour, m.MeanKB} }

// Stream is a topic's traffic and its planned allocation.
type Stream struct {
	Name string `json:"name"`
	TrafficMetrics
	BytesPerSecond float64 `json:"bytes_per_second"`
	Score          float64 `json:"score"`
	Partitions     int     `json:"partitions"`
	Threads        int     `json:"threads"`
	// Current is the topic's partition count before any change: 0 if it does not exist, nil if no cluster was queried.
	Current *int `json:"current_partitions,omitempty"`
	// Applied is "created" or "grown" if the topic was changed.
	Applied string `json:"applied,omitempty"`
}

// Plan is the allocation for all streams.
type Plan struct {
	Brokers int            `json:"brokers"`
	Cores   int            `json:"cores"`
	Weights TrafficMetrics `json:"weights"`
	// Units describes the metrics' units. Score sums raw values, so it depends on them.
	Units    string   `json:"units"`
	Streams  []Stream `json:"streams"`
	Warnings []string `json:"warnings,omitempty"`
}

// computePlan sets the allocation of each of streams, which must not be empty.
func computePlan(streams []Stream, brokers, cores int) Plan {
	p := Plan{Brokers: brokers, Cores: cores, Weights: computeWeights(streams), Units: unitsDescription, Streams: streams}
	maxScore := 0.0
	for i := range streams {
		s := &streams[i]
		s.Score = p.Weights.Sources*s.Sources + p.Weights.PerHour*s.PerHour + p.Weights.MeanKB*s.MeanKB
		s.BytesPerSecond = s.Sources * s.PerHour * s.MeanKB * 1024 / 3600
		maxScore = max(maxScore, s.Score)
	}
	for i := range streams {
		s := &streams[i]
		s.Partitions, s.Threads = 1, 1
		if s.Score > 0 {
			s.Partitions = scaleCeil(s.Score/maxScore, partitionsPerBroker*brokers)
		}
		if s.Partitions > 1 {
			s.Threads = scaleCeil(s.Score/maxScore, cores)
		}
	}
	return p
}

// scaleCeil returns ceil(fraction*total), at least 1. epsilon keeps an exact 4 from rounding to 5.
func scaleCeil(fraction float64, total int) int {
	return max(1, int(math.Ceil(fraction*float64(total)*(1-epsilon))))
}

// computeWeights weights each metric by its divergence across streams, or equally if all divergences are 0.
func computeWeights(streams []Stream) TrafficMetrics {
	var divergences [3]float64
	total := 0.0
	for column := range divergences {
		values := make([]float64, len(streams))
		for i, s := range streams {
			values[i] = s.toArray()[column]
		}
		divergences[column] = computeDivergence(values)
		total += divergences[column]
	}
	if total == 0 {
		return TrafficMetrics{1.0 / 3, 1.0 / 3, 1.0 / 3}
	}
	return TrafficMetrics{divergences[0] / total, divergences[1] / total, divergences[2] / total}
}

// computeDivergence returns 1 minus the normalized entropy of values, which is 0 if all are equal.
func computeDivergence(values []float64) float64 {
	sum := 0.0
	for _, v := range values {
		sum += v
	}
	if sum == 0 || len(values) == 1 {
		return 0
	}
	entropy := 0.0
	for _, v := range values {
		if fraction := v / sum; fraction > 0 {
			entropy -= fraction * math.Log(fraction)
		}
	}
	if divergence := 1 - entropy/math.Log(float64(len(values))); divergence > epsilon {
		return divergence
	}
	return 0
}

// WriteText writes the plan as a human-readable table.
func (p Plan) WriteText(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "Brokers: %d. Cores: %d.\nWeights: sources %.4f, per_hour %.4f, mean_kb %.4f\nUnits: %s\n\n",
		p.Brokers, p.Cores, p.Weights.Sources, p.Weights.PerHour, p.Weights.MeanKB, p.Units)
	fmt.Fprintln(table, "STREAM\tSOURCES\tPER HOUR\tMEAN KB\tBYTES/S\tSCORE\tCURRENT\tPARTITIONS\tTHREADS")
	for _, s := range p.Streams {
		current := "-"
		if s.Current != nil {
			current = fmt.Sprint(*s.Current)
		}
		fmt.Fprintf(table, "%s\t%.0f\t%.1f\t%.2f\t%.0f\t%.2f\t%s\t%s\t%d\n", s.Name, s.Sources, s.PerHour, s.MeanKB,
			s.BytesPerSecond, s.Score, current, strings.TrimSpace(fmt.Sprint(s.Partitions, " ", s.Applied)), s.Threads)
	}
	for _, warning := range p.Warnings {
		fmt.Fprintf(table, "\nWarning: %s\n", warning)
	}
	return table.Flush()
}
