package maintain

import (
	"context"
	"sync"
	"time"
)

const (
	// A run is behind once it has taken longer than both its interval and minRunTimeLimit, unless it has fewer than minBacklogRecords of
	// this process's records. A smaller run's duration is mostly fixed costs, which slower ingest would not reduce.
	minRunTimeLimit   = 30 * time.Second
	minBacklogRecords = 100_000
	// ingestShare is the limit on ingest as a fraction of maintenance's throughput, so each run that is behind is smaller than the last.
	ingestShare = 0.75
	// minRecordsPerSecond keeps ingest going while a run is stuck.
	minRecordsPerSecond = 1000
	// admissionPollInterval is how soon a waiting chunk sees a higher limit, and how long unused capacity is kept.
	admissionPollInterval = 100 * time.Millisecond
)

// BackPressure limits the rate of a process's ingest while its periodic maintenance is behind, which bounds the backlog. It limits nothing
// while that maintenance is off or failing.
type BackPressure struct {
	// queue is held by the first waiting chunk, so that chunks are admitted in order.
	queue chan struct{}

	mu sync.Mutex
	// The latest run has runRecords of this process's records, and pendingRecords have been admitted since it began.
	runNumber                  uint32
	runRecords, pendingRecords int
	runStart                   time.Time // zero unless a run that can be behind is in progress
	runTimeLimit               time.Duration
	// lastThroughput is the records per second of the previous run if it was behind, and otherwise 0.
	lastThroughput float64
	nextAdmission  time.Time
	waitTime       time.Duration
}

func newBackPressure() *BackPressure { return &BackPressure{queue: make(chan struct{}, 1)} }

// Admit returns once recordCount records may be ingested.
func (b *BackPressure) Admit(ctx context.Context, recordCount int) error {
	select {
	case b.queue <- struct{}{}:
		defer func() { <-b.queue }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	for delay := b.tryAdmit(recordCount); delay > 0; delay = b.tryAdmit(recordCount) {
		if err := sleepContext(ctx, delay); err != nil {
			return err
		}
	}
	return nil
}

// tryAdmit admits the records and returns 0, or returns the delay before the next try.
func (b *BackPressure) tryAdmit(recordCount int) time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	if limit := b.computeLimitLocked(); limit > 0 {
		now := time.Now()
		if delay := min(b.nextAdmission.Sub(now), admissionPollInterval); delay > 0 {
			b.waitTime += delay
			return delay
		}
		if earliest := now.Add(-admissionPollInterval); b.nextAdmission.Before(earliest) {
			b.nextAdmission = earliest
		}
		b.nextAdmission = b.nextAdmission.Add(time.Duration(float64(recordCount) / limit * float64(time.Second)))
	}
	b.pendingRecords += recordCount
	return 0
}

// computeThroughputLocked returns the records per second of the current run if it ended now, or 0 if the run is not behind schedule.
func (b *BackPressure) computeThroughputLocked() float64 {
	if b.runStart.IsZero() || b.runRecords < minBacklogRecords || time.Since(b.runStart) <= b.runTimeLimit {
		return 0
	}
	return float64(b.runRecords) / time.Since(b.runStart).Seconds()
}

// computeLimitLocked returns the limit in records per second, or 0 for none.
func (b *BackPressure) computeLimitLocked() float64 {
	throughput := b.computeThroughputLocked()
	if throughput == 0 || b.lastThroughput > 0 && b.lastThroughput < throughput {
		throughput = b.lastThroughput
	}
	if throughput == 0 {
		return 0
	}
	return max(ingestShare*throughput, minRecordsPerSecond)
}

// IsBehind reports whether ingest is being limited.
func (b *BackPressure) IsBehind() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.computeLimitLocked() > 0
}

// GetWaitTime returns the total time for which some chunk has waited in Admit.
func (b *BackPressure) GetWaitTime() time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.waitTime
}

// beginRun starts timing a periodic run, or another attempt at it. The caller must call endRun.
func (b *BackPressure) beginRun(p *runRecord, interval time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if p.Number != b.runNumber {
		b.runNumber, b.runRecords, b.pendingRecords = p.Number, b.pendingRecords, 0
	}
	if p.Rebuild != nil || p.Relocate { // these read every event, however few are new
		b.lastThroughput = 0
		return
	}
	b.runStart, b.runTimeLimit = time.Now(), max(interval, minRunTimeLimit)
}

func (b *BackPressure) endRun() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lastThroughput, b.runStart = b.computeThroughputLocked(), time.Time{}
}

// getRunNumber returns the number of the latest run that beginRun was called for.
func (b *BackPressure) getRunNumber() uint32 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.runNumber
}
