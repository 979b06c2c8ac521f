// Package metrics instruments one process, for Prometheus and the console. Every label has bounded cardinality, and an entity appears only
// as its keyed hash.
package metrics

import (
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"spoor/app/maintain"
	"spoor/enrich"
	"spoor/internal/hits"
	"spoor/store/journal"
)

// Metrics is safe for concurrent use.
type Metrics struct {
	// Registry also accepts other packages' collectors.
	Registry *prometheus.Registry

	startTime         time.Time
	ingest            ingestStats
	visibilityLatency prometheus.Histogram
	storeSeconds      *prometheus.HistogramVec
	storeFailures     *prometheus.CounterVec
	sources           Sources
	library           librarySizeCache

	lagMu sync.Mutex
	lag   map[[2]string]int64 // the consumer lag, keyed by topic and partition
}

// Sources are the components that are queried on every read of the metrics.
type Sources struct {
	Journal    *journal.Journal
	Maintainer *maintain.Maintainer
	Library    enrich.Library
	Caches     map[string]*hits.Counter
}

// getDurationBuckets returns the bucket bounds of a duration histogram, from 100 µs to 25 s.
func getDurationBuckets() []float64 {
	return []float64{.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 25}
}

// New returns a Metrics. Call RegisterSources before reading it.
func New() *Metrics {
	m := &Metrics{Registry: prometheus.NewRegistry(), startTime: time.Now(), lag: map[[2]string]int64{}}
	m.Registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	factory := promauto.With(m.Registry)
	m.visibilityLatency = factory.NewHistogram(prometheus.HistogramOpts{Name: "spoor_visibility_seconds",
		Help: "Time from a chunk's arrival until it is durable and visible.", Buckets: getDurationBuckets()})
	m.storeSeconds = factory.NewHistogramVec(prometheus.HistogramOpts{Name: "spoor_store_call_seconds",
		Help: "Duration of store calls. For read and scan, it includes processing the cells.", Buckets: getDurationBuckets()}, []string{"operation"})
	m.storeFailures = factory.NewCounterVec(prometheus.CounterOpts{Name: "spoor_store_failures_total",
		Help: "Store calls that failed because the store was unavailable or its data was corrupt."}, []string{"operation"})
	return m
}

// RegisterSources sets the sources and registers their collector. Call it once, before the metrics are read.
func (m *Metrics) RegisterSources(s Sources) {
	m.sources = s
	m.Registry.MustRegister(collector{m})
}

// SetLag records a partition's count of non-durable records; a negative value means unknown. It is a callback for stream.Options.
func (m *Metrics) SetLag(topic, partition string, records int64) {
	m.lagMu.Lock()
	defer m.lagMu.Unlock()
	m.lag[[2]string{topic, partition}] = records
}

// RouteMetrics measures the requests to one route.
type RouteMetrics struct {
	seconds prometheus.Observer
	okCount prometheus.Counter
	byCode  *prometheus.CounterVec
}

// NewRouteMetricsFactory returns a function that creates the RouteMetrics for a route id.
func (m *Metrics) NewRouteMetricsFactory() func(id string) RouteMetrics {
	seconds := registerOrReuse(m.Registry, prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: "spoor_http_request_seconds",
		Help: "HTTP request duration, by route.", Buckets: getDurationBuckets()}, []string{"route"}))
	requests := registerOrReuse(m.Registry, prometheus.NewCounterVec(prometheus.CounterOpts{Name: "spoor_http_requests_total",
		Help: "Requests, by route and status."}, []string{"route", "code"}))
	return func(id string) RouteMetrics {
		return RouteMetrics{seconds.WithLabelValues(id), requests.WithLabelValues(id, "200"), requests.MustCurryWith(prometheus.Labels{"route": id})}
	}
}

// registerOrReuse registers and returns c, or returns the equivalent collector that is already in r.
func registerOrReuse[C prometheus.Collector](r *prometheus.Registry, c C) C {
	if duplicateErr, ok := r.Register(c).(prometheus.AlreadyRegisteredError); ok { //nolint:errorlint // the error is never wrapped
		return duplicateErr.ExistingCollector.(C)
	}
	return c
}

// Observe counts one request.
func (r RouteMetrics) Observe(status int, elapsed time.Duration) {
	r.seconds.Observe(elapsed.Seconds())
	if status == 200 {
		r.okCount.Inc()
	} else {
		r.byCode.WithLabelValues(strconv.Itoa(status)).Inc()
	}
}

// librarySizeCache caches the estimated station count until the library's version changes.
type librarySizeCache struct {
	sync.Mutex
	version  enrich.Version
	stations int64
}

func (l *librarySizeCache) getSize(ctx context.Context, library enrich.Library) (int64, error) {
	l.Lock()
	defer l.Unlock()
	version, err := library.Version(ctx)
	if err != nil || version == l.version {
		return l.stations, err
	}
	stations, err := library.Size(ctx)
	if err == nil {
		l.version, l.stations = version, stations
	}
	return l.stations, err
}
