package metrics

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"spoor/app/maintain"
	"spoor/ingest"
	"spoor/schema"
)

// ServerStatus is one process's health. Its counters start at process start.
type ServerStatus struct {
	UptimeSeconds   float64            `json:"uptime_seconds"`
	Events          Counts[int64]      `json:"events"`
	PerSecond       Counts[float64]    `json:"per_second" doc:"Over the last minute."`
	RejectedBy      map[string]int64   `json:"rejected_by_reason"`
	LocatedBy       map[string]int64   `json:"located_by_source" doc:"Stored events, by the source of their position at ingest, or none."`
	LocatedFraction float64            `json:"located_share" doc:"From 0 to 1."`
	Lateness        []LatenessClass    `json:"lateness" doc:"Stored events, by the delay from their timestamp to their arrival."`
	Visibility      Latency            `json:"visibility" doc:"From a chunk's arrival until it is durable and visible."`
	Lag             []PartitionLag     `json:"consumer_lag"`
	HotEntities     []HotEntity        `json:"hottest"`
	Store           map[string]Latency `json:"store_latency" doc:"By operation."`
	Caches          map[string]Cache   `json:"caches"`
	Stations        int64              `json:"library_stations" doc:"An estimate, once there are more than 16,000."`
	Maintenance     maintain.Status    `json:"maintenance"`
	Backlog         int64              `json:"backlog_batches" doc:"Uncompacted batches, across all processes."`
	// If one of these errors is set, the fields read from that source are missing or stale.
	StoreError   string `json:"store_error,omitempty"`
	LibraryError string `json:"library_error,omitempty"`

	latenessSeconds float64
}

// LatenessClass is a histogram bucket: events with lateness above the previous bound, up to UpToSeconds.
type LatenessClass struct {
	UpToSeconds float64 `json:"up_to_seconds,omitempty" doc:"The last class has no bound."`
	Events      int64   `json:"events"`
}

// Latency summarizes durations. Its quantiles are estimated from a histogram.
type Latency struct {
	Count uint64  `json:"count"`
	Mean  float64 `json:"mean_seconds"`
	P50   float64 `json:"p50_seconds"`
	P99   float64 `json:"p99_seconds"`
}

// PartitionLag is the number of a partition's records that are not yet durable.
type PartitionLag struct {
	Topic     string `json:"topic"`
	Partition string `json:"partition"`
	Records   int64  `json:"records"`
	Unknown   bool   `json:"unknown,omitempty" doc:"The broker is unreachable, or the group is rebalancing. The records field is then 0 and must be ignored."`
}

// Cache counts a cache's hits and misses.
type Cache struct {
	Hits   uint64 `json:"hits"`
	Misses uint64 `json:"misses"`
}

// GetStatus returns a snapshot of all metrics. It succeeds while the store is unavailable, so that outages can be diagnosed.
func (m *Metrics) GetStatus(ctx context.Context) *ServerStatus {
	s := &ServerStatus{Visibility: summarizeLatency(m.visibilityLatency), Store: map[string]Latency{}, Caches: map[string]Cache{}, Lag: m.listPartitionLags()}
	m.ingest.fillStatus(time.Since(m.startTime), s)
	for _, name := range listStoreOperations() {
		s.Store[name] = summarizeLatency(m.storeSeconds.WithLabelValues(name).(prometheus.Histogram))
	}
	for name, counter := range m.sources.Caches {
		hits, misses := counter.Totals()
		s.Caches[name] = Cache{hits, misses}
	}
	s.StoreError = runWithTimeout(ctx, func(ctx context.Context) error { return m.readMaintenance(ctx, s) })
	s.LibraryError = runWithTimeout(ctx, func(ctx context.Context) (err error) {
		s.Stations, err = m.library.getSize(ctx, m.sources.Library)
		return err
	})
	return s
}

// runWithTimeout runs operation with a timeout shorter than a scrape's, and returns its error message.
func runWithTimeout(ctx context.Context, operation func(context.Context) error) string {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	if err := operation(ctx); err != nil {
		return err.Error()
	}
	return ""
}

func (m *Metrics) readMaintenance(ctx context.Context, s *ServerStatus) error {
	st, err := m.sources.Journal.State(ctx)
	if err != nil {
		return err
	}
	for _, batches := range st.Progress {
		s.Backlog += int64(batches)
	}
	s.Maintenance, err = m.sources.Maintainer.ReadStatus(ctx)
	return err
}

func (m *Metrics) listPartitionLags() []PartitionLag {
	m.lagMu.Lock()
	defer m.lagMu.Unlock()
	lags := []PartitionLag{}
	for name, records := range m.lag {
		lags = append(lags, PartitionLag{name[0], name[1], max(records, 0), records < 0})
	}
	slices.SortFunc(lags, func(a, b PartitionLag) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(len(a.Partition), len(b.Partition)), cmp.Compare(a.Partition, b.Partition))
	})
	return lags
}

func (is *ingestStats) fillStatus(uptime time.Duration, s *ServerStatus) {
	is.Lock()
	defer is.Unlock()
	s.UptimeSeconds, s.Events, s.PerSecond, s.HotEntities = uptime.Seconds(), is.total, is.computeRatesLocked(uptime), is.findHotEntitiesLocked(uptime)
	s.RejectedBy, s.LocatedBy, s.latenessSeconds = map[string]int64{}, map[string]int64{}, is.chunkTotals.LatenessSeconds
	for i, n := range is.byReason {
		s.RejectedBy[rejectionReasons[i].label] = n
	}
	for source, n := range is.chunkTotals.BySource {
		s.LocatedBy[schema.Source(source).String()] = int64(n)
	}
	s.LocatedFraction = float64(is.total.Stored-int64(is.chunkTotals.BySource[schema.NoSource])) / float64(max(is.total.Stored, 1))
	for _, n := range is.chunkTotals.ByLateness {
		s.Lateness = append(s.Lateness, LatenessClass{Events: int64(n)})
	}
	for i, bound := range ingest.LatenessBounds() {
		s.Lateness[i].UpToSeconds = bound.Seconds()
	}
}

func summarizeLatency(h prometheus.Histogram) Latency {
	var metric dto.Metric
	_ = h.Write(&metric) // Write cannot fail for a histogram
	histogram := metric.GetHistogram()
	count := histogram.GetSampleCount()
	if count == 0 {
		return Latency{}
	}
	estimateQuantile := func(q float64) float64 {
		var bound, previousCount float64
		for _, b := range histogram.GetBucket() {
			cumulativeCount := float64(b.GetCumulativeCount())
			if rank := q * float64(count); cumulativeCount >= rank {
				return bound + (b.GetUpperBound()-bound)*(rank-previousCount)/(cumulativeCount-previousCount)
			}
			bound, previousCount = b.GetUpperBound(), cumulativeCount
		}
		return bound
	}
	return Latency{count, histogram.GetSampleSum() / float64(count), estimateQuantile(0.5), estimateQuantile(0.99)}
}
