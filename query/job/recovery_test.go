package job_test

import (
	"bytes"
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
	"spoor/query/job"
	"spoor/store"
	"spoor/store/storetest"
)

// readHookStore calls hook before each read, which fails if hook does.
type readHookStore struct {
	store.Store
	hook func(context.Context, store.Table, []store.Range) error
}

func (s readHookStore) Read(ctx context.Context, t store.Table, ranges []store.Range, visit func(int, []byte, []byte) error) error {
	if err := s.hook(ctx, t, ranges); err != nil {
		return err
	}
	return s.Store.Read(ctx, t, ranges, visit)
}

// uncancellableStore ignores cancellation, like a process that has resumed from a pause and not yet noticed the loss of its lease.
type uncancellableStore struct{ store.Store }

func (s uncancellableStore) Read(ctx context.Context, t store.Table, ranges []store.Range, visit func(int, []byte, []byte) error) error {
	return s.Store.Read(context.WithoutCancel(ctx), t, ranges, visit)
}

func (s uncancellableStore) Swap(ctx context.Context, t store.Table, swaps []store.Swap, d store.Durability) error {
	return s.Store.Swap(context.WithoutCancel(ctx), t, swaps, d)
}

func TestPausedServerCannotReplaceLabelAfterRun(t *testing.T) {
	e, ctx := newEngine(t, enginetest.Options{LeaseDuration: 400 * time.Millisecond}), t.Context()
	id := submitRun(t, e, `{"segment":{"where":"true"},"save":"audience"}`)
	var isPaused atomic.Bool
	resumed := make(chan struct{})
	resume := sync.OnceFunc(func() { close(resumed) })
	defer resume()
	o := e.Options
	o.Store = &storetest.FaultInjector{Store: uncancellableStore{o.Store}, Hook: func(w storetest.Write) error {
		if m := w.Mutations[0]; isPaused.Load() || string(m.Column) == "audience" && bytes.Contains(m.Value, []byte(`"current"`)) {
			isPaused.Store(true)
			<-resumed
		}
		return nil
	}}
	paused := enginetest.New(t, o)
	paused.Jobs.Serve()
	testutil.WaitUntil(t, "the commit of the label", isPaused.Load)
	if status := waitForRun(t, e, id); status.State != job.Done || status.Saved.Count != 64 {
		t.Fatalf("got %+v", status)
	}
	must(e.Querier.SaveSegment(ctx, "audience", `sum("amount") > 61`))
	resume()
	paused.Stop()
	must(e.Journal.Refresh(ctx))
	if count := must(e.Querier.GetLabelMembers(ctx, "audience")).GetCardinality(); count != 2 {
		t.Errorf("the label has %d members, expected the 2 that were saved after the run", count)
	}
}

func TestRunOutlastsOutageOfEvents(t *testing.T) {
	e := newEngine(t, enginetest.Options{})
	id := submitRun(t, e, `{"features":{"rows":[{"device":"device-63","time":"2026-03-11"}],"features":[{"name":"n","expr":"count()"}]}}`)
	var readCount atomic.Int64
	o := e.Options
	o.Store = readHookStore{o.Store, func(_ context.Context, table store.Table, _ []store.Range) error {
		if table == store.Events && readCount.Add(1) <= 25 {
			return store.ErrUnavailable
		}
		return nil
	}}
	server := enginetest.New(t, o)
	for status := (*job.Job)(nil); status == nil && readCount.Load() <= 25; { // each call of Wait restarts the backoff
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		status, _ = server.Jobs.Wait(ctx, id, func(*job.Job) {})
		cancel()
	}
	assertResult(t, server, id, "device,time,n\ndevice-63,2026-03-11,1\n")
}

func TestRunIncludesNewEntityOfAnotherServer(t *testing.T) {
	e := newEngine(t, enginetest.Options{LeaseDuration: time.Hour})
	other := enginetest.New(t, e.Options)
	must(e.Journal.Refresh(t.Context()))
	must(e.Querier.SelectMembers(t.Context(), "true")) // caches the set of entities
	other.MustSendRecords(`{"device":"new","time":"2026-03-10T11:30:00Z","amount":1}`)
	assertResult(t, e, submitRun(t, e, totalsRequest), "events,entities,sum(amount)\n65,65,2017\n")
}

func TestPurgeDeletesErrorWithEventValue(t *testing.T) {
	e := newEngine(t, enginetest.Options{})
	id := submitRun(t, e, `{"expr":"{'a': true}[latest('email')] == true","over":"sum('amount') == 62.0"}`)
	waitForRun(t, e, id)
	e.Maintain()
	if status := must(e.Jobs.Get(t.Context(), id)); !strings.Contains(status.Error, "email-62") {
		t.Fatalf("got %+v, expected an error with the value", status)
	}
	e.Erase("device-62")
	e.Maintain()
	if status := must(e.Jobs.Get(t.Context(), id)); status.State != job.Failed || status.Error == "" || strings.Contains(status.Error, "email-62") {
		t.Errorf("after the purge, got %+v", status)
	}
}

func TestWaitingResultReadsLoadNoPlan(t *testing.T) {
	e := newEngine(t, enginetest.Options{})
	id := submitRun(t, e, totalsRequest)
	waitForRun(t, e, id)
	var planReadCount atomic.Int64
	o := e.Options
	o.Store = readHookStore{o.Store, func(ctx context.Context, _ store.Table, ranges []store.Range) error {
		if len(ranges) == 1 && store.GetRowName(ranges[0].Row) == "run/"+id {
			planReadCount.Add(1)
			<-ctx.Done()
		}
		return ctx.Err()
	}}
	server := enginetest.New(t, o)
	ctx, cancel := context.WithCancel(t.Context())
	var readers sync.WaitGroup
	defer readers.Wait()
	defer cancel()
	for range 2 {
		readers.Go(func() { _, _ = server.Jobs.ReadResult(ctx, id) })
	}
	testutil.WaitUntil(t, "two reads of the plan", func() bool { return planReadCount.Load() == 2 })
	timeoutCtx, cancelTimeout := context.WithTimeout(ctx, 50*time.Millisecond)
	defer cancelTimeout()
	if _, err := server.Jobs.ReadResult(timeoutCtx, id); err == nil || planReadCount.Load() != 2 {
		t.Errorf("got %v after %d reads of the plan, expected a timeout after 2", err, planReadCount.Load())
	}
}
