package cql

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/gocql/gocql"
	"golang.org/x/sync/errgroup"
)

// maxConcurrentRequests bounds the requests that one call has in flight.
const maxConcurrentRequests = 128

// RunConcurrently runs operation for 0 to n-1, at most maxConcurrentRequests at a time, until one fails.
func (s *Session) RunConcurrently(ctx context.Context, n int, operation func(ctx context.Context, i int) error) error {
	group, groupCtx := errgroup.WithContext(ctx)
	var next atomic.Int64
	for range min(n, maxConcurrentRequests) {
		group.Go(func() error {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				if err := operation(groupCtx, i); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return cmp.Or(group.Wait(), s.target.translateError(ctx, ctx.Err()))
}

// Write sends n groups of statements concurrently. Each group is one request, and must target one partition. All share a timestamp greater
// than that of any earlier Write, so a delayed request cannot overwrite a later one.
func (s *Session) Write(ctx context.Context, n int, group func(i int) []Statement) error {
	s.mu.Lock()
	s.lastWriteTimestamp = max(s.lastWriteTimestamp+1, time.Now().UnixMicro())
	timestamp := s.lastWriteTimestamp
	s.mu.Unlock()
	// A conditional write uses the server's timestamp, in whole milliseconds, so one that follows this call must start in a later
	// millisecond.
	defer func() { time.Sleep(min(time.Millisecond, time.Until(time.UnixMicro(timestamp+1000)))) }()

	return s.RunConcurrently(ctx, n, func(ctx context.Context, i int) error {
		statements := group(i)
		return s.runWithRetry(ctx, func(session *gocql.Session) error {
			if len(statements) == 1 {
				return session.Query(statements[0].CQL, statements[0].Args...).WithContext(ctx).WithTimestamp(timestamp).Exec()
			}
			batch := session.NewBatch(gocql.UnloggedBatch).WithContext(ctx).WithTimestamp(timestamp)
			for _, statement := range statements {
				batch.Query(statement.CQL, statement.Args...)
			}
			return session.ExecuteBatch(batch)
		})
	})
}

// WriteIf sends a conditional write. If it was not applied, found holds the
// columns of its condition by name, or nothing if there was no row.
func (s *Session) WriteIf(ctx context.Context, statement Statement) (applied bool, found map[string]any, err error) {
	err = s.runWithRetry(ctx, func(session *gocql.Session) error {
		// MapScanCAS is not used, since it panics if the row cannot be decoded.
		found = map[string]any{}
		iter := session.Query(statement.CQL, statement.Args...).WithContext(ctx).NoSkipMetadata().Iter()
		iter.MapScan(found)
		return iter.Close()
	})
	applied, hasResult := found["[applied]"].(bool)
	if err == nil && !hasResult {
		err = fmt.Errorf("%s returned no [applied] column for a conditional write", s.target)
	}
	return applied, found, err
}
