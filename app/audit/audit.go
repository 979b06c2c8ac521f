// Package audit stores a log of entity reads, exports, erasures and other changes. A change's record is durable before the change is
// applied. Read records are flushed once per second, so a crash can lose the last second of them.
//
// Each minute has a row, with one cell per batch of records. An index row lists the minutes.
package audit

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"spoor/schema"
	"spoor/store"
	"spoor/store/journal"
)

const (
	flushInterval   = time.Second
	targetCellBytes = 96 << 10
	// maxPendingBytes bounds unflushed records. Above it, reads are rejected so that none is unaudited.
	maxPendingBytes = 32 << 20
)

var errUnwritable = fmt.Errorf("%w: the audit log cannot be written", store.ErrUnavailable)

// unixMinute is a time in minutes since the Unix epoch.
type unixMinute uint32

func toUnixMinute(t schema.Time) unixMinute { return unixMinute(min(max(t/60_000, 0), 1<<32-2)) }
func (m unixMinute) encodeColumn() []byte   { return binary.BigEndian.AppendUint32(nil, uint32(m)) }
func getMinuteRow(column []byte) []byte     { return store.NewRowKey("audit/" + string(column)) }
func getIndexRow() []byte                   { return store.NewRowKey("audit") }

// Log is safe for concurrent use.
type Log struct {
	journal   *journal.Journal
	log       *slog.Logger
	writerID  uint64
	flushLock chan struct{} // a mutex whose acquisition can be cancelled

	mu             sync.Mutex
	pendingBatches []recordBatch
	pendingBytes   int // the unflushed size, including batches being written
	lastSequence   uint64
	timer          *time.Timer // the flush timer, or nil if no flush is scheduled
	closed         bool
}

// recordBatch is one cell. Its column is stable across retries, which makes the write idempotent.
type recordBatch struct {
	minute   unixMinute
	sequence uint64
	records  []byte
	sealed   bool
}

// New returns a store's log.
func New(j *journal.Journal, log *slog.Logger) *Log {
	return &Log{journal: j, log: log, writerID: rand.Uint64(), flushLock: make(chan struct{}, 1)}
}

// Append timestamps and buffers r. It becomes durable within about flushInterval.
func (l *Log) Append(r Record) error {
	r.Time = l.journal.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.pendingBytes > maxPendingBytes || l.closed {
		return errUnwritable
	}
	at, n := toUnixMinute(r.Time), len(l.pendingBatches)
	if n == 0 || l.pendingBatches[n-1].sealed || l.pendingBatches[n-1].minute != at || len(l.pendingBatches[n-1].records) > targetCellBytes {
		l.lastSequence++
		l.pendingBatches = append(l.pendingBatches, recordBatch{minute: at, sequence: l.lastSequence})
	}
	last := &l.pendingBatches[len(l.pendingBatches)-1]
	l.pendingBytes -= len(last.records)
	last.records = r.appendTo(last.records)
	l.pendingBytes += len(last.records)
	l.scheduleFlushLocked()
	return nil
}

// Write appends r and returns once it is durable. If ids is not empty, it writes one record per entity.
func (l *Log) Write(ctx context.Context, r Record, entityType string, ids ...string) error {
	for chunk := range slices.Chunk(ids, 10_000) {
		if err := l.AppendForEntities(r, entityType, chunk); err != nil {
			return err
		}
		if err := l.flush(ctx); err != nil {
			return err
		}
	}
	if len(ids) > 0 {
		return nil
	}
	if err := l.Append(r); err != nil {
		return err
	}
	return l.flush(ctx)
}

// AppendForEntities appends r once per id. An empty entityType means the schema's primary entity type.
func (l *Log) AppendForEntities(r Record, entityType string, ids []string) error {
	settings := l.journal.LastState().Settings
	for _, id := range ids {
		r.Entity = HashEntity(settings, entityType, id)
		if err := l.Append(r); err != nil {
			return err
		}
	}
	return nil
}

// AppendForKeys appends r once per key of a primary entity. It flushes a long list as it goes, which keeps it below maxPendingBytes.
func (l *Log) AppendForKeys(ctx context.Context, r Record, keys []journal.Key) (err error) {
	const flushRecordCount = 10_000
	entityType := l.journal.LastState().Schema.Entity
	for i := 0; i < len(keys) && err == nil; i++ {
		r.Entity = Entity{entityType, Hash(keys[i])}
		if err = l.Append(r); err == nil && (i+1)%flushRecordCount == 0 {
			err = l.flush(ctx)
		}
	}
	return err
}

func (l *Log) scheduleFlushLocked() {
	if l.timer != nil || l.closed {
		return
	}
	l.timer = time.AfterFunc(flushInterval, func() {
		ctx, cancel := context.WithTimeout(context.Background(), 15*time.Second)
		defer cancel()
		err := l.flush(ctx)
		l.mu.Lock()
		defer l.mu.Unlock()
		if err != nil && !l.closed {
			l.log.Warn("audit log flush failed; retrying", "error", err)
		}
		if l.timer = nil; len(l.pendingBatches) > 0 {
			l.scheduleFlushLocked()
		}
	})
}

func (l *Log) flush(ctx context.Context) error {
	select {
	case l.flushLock <- struct{}{}:
		defer func() { <-l.flushLock }()
	case <-ctx.Done():
		return fmt.Errorf("%w: %w", errUnwritable, ctx.Err())
	}
	l.mu.Lock()
	batches := slices.Clone(l.pendingBatches)
	if len(batches) > 0 {
		l.pendingBatches[len(batches)-1].sealed = true
	}
	l.mu.Unlock()
	if len(batches) == 0 {
		return nil
	}
	// Reads are audited, and must work on a full disk.
	if err := l.journal.Store.Apply(store.WithReserve(ctx), l.buildStoreBatch(batches)); err != nil {
		return fmt.Errorf("writing the audit log: %w", err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range batches {
		l.pendingBytes -= len(r.records)
	}
	l.pendingBatches = slices.Delete(l.pendingBatches, 0, len(batches))
	return nil
}

// buildStoreBatch writes each minute's index entry before its records, so that expiry finds every cell.
func (l *Log) buildStoreBatch(batches []recordBatch) *store.Batch {
	var b store.Batch
	listed := map[unixMinute]bool{}
	for _, r := range batches {
		if !listed[r.minute] {
			listed[r.minute] = true
			b.Put(store.Control, getIndexRow(), r.minute.encodeColumn(), []byte{1})
		}
	}
	b.AddBarrier()
	for _, r := range batches {
		b.Put(store.Control, getMinuteRow(r.minute.encodeColumn()), binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, l.writerID), r.sequence), r.records)
	}
	return &b
}

// Close flushes pending records. Later appends fail.
func (l *Log) Close(ctx context.Context) error {
	l.mu.Lock()
	if l.closed = true; l.timer != nil {
		l.timer.Stop()
	}
	l.mu.Unlock()
	return l.flush(ctx)
}

// RunExpiryLoop deletes records older than retention every ten minutes, until ctx is cancelled.
func (l *Log) RunExpiryLoop(ctx context.Context, retention time.Duration) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(10 * time.Minute):
		}
		if err := l.deleteExpired(ctx, retention); err != nil && ctx.Err() == nil {
			l.log.Warn("audit log expiry failed; retrying at the next interval", "error", err)
		}
	}
}

// deleteExpired deletes records older than retention. It is safe to run concurrently in several processes.
func (l *Log) deleteExpired(ctx context.Context, retention time.Duration) error {
	minutes, err := l.listMinutes(ctx, 0, toUnixMinute(l.journal.Now()-schema.Time(retention.Milliseconds())))
	for i := 0; i < len(minutes) && err == nil; i++ {
		var b store.Batch
		row := getMinuteRow(minutes[i])
		err = l.journal.Store.Read(ctx, store.Control, []store.Range{{Row: row}}, func(_ int, column, _ []byte) error {
			b.Delete(store.Control, row, bytes.Clone(column))
			return nil
		})
		if err == nil {
			b.AddBarrier()
			b.Delete(store.Control, getIndexRow(), minutes[i])
			err = l.journal.Store.Apply(ctx, &b)
		}
	}
	return err
}
