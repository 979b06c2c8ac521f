package metrics

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
)

// collector exports one ServerStatus to Prometheus, so that the two are always consistent.
type collector struct{ *Metrics }

// Describe sends no descriptors, so that registration does not read the store.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	s := c.GetStatus(context.Background())
	newFamilyFactory := func(kind prometheus.ValueType) func(name, help string, labels ...string) func(float64, ...string) {
		return func(name, help string, labels ...string) func(float64, ...string) {
			desc := prometheus.NewDesc(name, help, labels, nil)
			return func(value float64, values ...string) {
				out <- prometheus.MustNewConstMetric(desc, kind, value, values...)
			}
		}
	}
	counter, gauge := newFamilyFactory(prometheus.CounterValue), newFamilyFactory(prometheus.GaugeValue)

	counter("spoor_events_received_total", "Events received: stored, rejected or dropped as erased.")(float64(s.Events.Received))
	counter("spoor_events_stored_total", "Events durably stored, including duplicates.")(float64(s.Events.Stored))
	counter("spoor_events_erased_total", "Events dropped because their entity was erased after them.")(float64(s.Events.Erased))
	rejected := counter("spoor_events_rejected_total", "Records rejected.", "reason")
	for reason, n := range s.RejectedBy {
		rejected(float64(n), reason)
	}
	located := counter("spoor_events_located_total", "Stored events, by the source of their position at ingest, or none.", "source")
	for source, n := range s.LocatedBy {
		located(float64(n), source)
	}
	out <- s.buildLatenessHistogram()

	lag := gauge("spoor_consumer_lag_records", "Records of a partition that are not yet durable.", "topic", "partition")
	known := gauge("spoor_consumer_lag_known", "Whether a partition's lag is known, which requires a reachable broker.", "topic", "partition")
	for _, l := range s.Lag {
		if known(boolToFloat(!l.Unknown), l.Topic, l.Partition); !l.Unknown {
			lag(float64(l.Records), l.Topic, l.Partition)
		}
	}
	hot := gauge("spoor_hot_entity_events_per_second", "Recent event rate of the ten most active entities, by keyed hash.", "hash")
	for _, entity := range s.HotEntities {
		hot(entity.PerSecond, entity.Hash)
	}
	lookups := counter("spoor_cache_lookups_total", "Cache lookups, by cache and result.", "cache", "result")
	for name, cache := range s.Caches {
		lookups(float64(cache.Hits), name, "hit")
		lookups(float64(cache.Misses), name, "miss")
	}

	backPressure := c.sources.Maintainer.BackPressure
	gauge("spoor_maintenance_behind", "Whether this process limits its ingest because maintenance is behind.")(boolToFloat(backPressure.IsBehind()))
	counter("spoor_ingest_throttled_seconds_total", "Time for which ingest has waited because maintenance was behind.")(backPressure.GetWaitTime().Seconds())

	gauge("spoor_library_up", "Whether the location library is available.")(boolToFloat(s.LibraryError == ""))
	gauge("spoor_library_stations", "Estimated number of stations in the location library.")(float64(s.Stations))
	gauge("spoor_store_up", "Whether the store is available.")(boolToFloat(s.StoreError == ""))
	if s.StoreError == "" {
		gauge("spoor_maintenance_backlog_batches", "Uncompacted batches, across all processes.")(float64(s.Backlog))
		gauge("spoor_maintenance_pass", "Sequence number of the latest maintenance run.")(float64(s.Maintenance.RunNumber))
		gauge("spoor_maintenance_running", "Whether a maintenance run is in progress.")(boolToFloat(s.Maintenance.Running))
	}
}

func (s *ServerStatus) buildLatenessHistogram() prometheus.Metric {
	var count uint64
	cumulativeCounts := map[float64]uint64{}
	for _, class := range s.Lateness {
		if count += uint64(class.Events); class.UpToSeconds > 0 {
			cumulativeCounts[class.UpToSeconds] = count
		}
	}
	desc := prometheus.NewDesc("spoor_event_lateness_seconds", "Delay from an event's timestamp to its arrival.", nil, nil)
	return prometheus.MustNewConstHistogram(desc, count, s.latenessSeconds, cumulativeCounts)
}

func boolToFloat(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
