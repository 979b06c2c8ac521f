package metrics

import (
	"context"
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"spoor/store"
)

func listStoreOperations() []string { return []string{"apply", "read", "swap", "scan", "load"} }

// InstrumentStore wraps s to record the duration and failures of its calls.
func (m *Metrics) InstrumentStore(s store.Store) store.Store {
	newOperationMetrics := func(name string) operationMetrics {
		return operationMetrics{m.storeSeconds.WithLabelValues(name), m.storeFailures.WithLabelValues(name)}
	}
	return &instrumentedStore{s, m.startTime, newOperationMetrics("apply"), newOperationMetrics("read"), newOperationMetrics("swap"), newOperationMetrics("scan"), newOperationMetrics("load")}
}

type operationMetrics struct {
	seconds  prometheus.Observer
	failures prometheus.Counter
}

type instrumentedStore struct {
	store.Store
	startTime                     time.Time
	apply, read, swap, scan, load operationMetrics
}

// readClock reads only the monotonic clock, which costs half of what time.Now does.
func (s *instrumentedStore) readClock() time.Duration { return time.Since(s.startTime) }

func (s *instrumentedStore) recordCall(o *operationMetrics, callStart time.Duration, err error) error {
	o.seconds.Observe((s.readClock() - callStart).Seconds())
	// Other errors come from a visit callback or from cancellation, not from the store.
	if errors.Is(err, store.ErrUnavailable) && !errors.Is(err, context.Canceled) || errors.Is(err, store.ErrCorrupt) {
		o.failures.Inc()
	}
	return err
}

func (s *instrumentedStore) Apply(ctx context.Context, b *store.Batch) error {
	return s.recordCall(&s.apply, s.readClock(), s.Store.Apply(ctx, b))
}

func (s *instrumentedStore) Read(ctx context.Context, t store.Table, ranges []store.Range, visit func(int, []byte, []byte) error) error {
	return s.recordCall(&s.read, s.readClock(), s.Store.Read(ctx, t, ranges, visit))
}

func (s *instrumentedStore) Swap(ctx context.Context, t store.Table, swaps []store.Swap, d store.Durability) error {
	return s.recordCall(&s.swap, s.readClock(), s.Store.Swap(ctx, t, swaps, d))
}

func (s *instrumentedStore) Scan(ctx context.Context, t store.Table, split store.Split, visit func(store.Cell) error) error {
	return s.recordCall(&s.scan, s.readClock(), s.Store.Scan(ctx, t, split, visit))
}

func (s *instrumentedStore) Load(ctx context.Context, t store.Table, cells []store.Cell) error {
	return s.recordCall(&s.load, s.readClock(), s.Store.Load(ctx, t, cells))
}
