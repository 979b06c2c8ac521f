package job_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"spoor/app/engine/enginetest"
	"spoor/app/export"
	"spoor/internal/testutil"
	"spoor/query"
	"spoor/query/expr"
	"spoor/query/job"
	"spoor/store"
	"spoor/store/storetest"
)

const (
	totalsRequest = `{"aggregate":{"metrics":["events","entities","sum(amount)"]}}`
	totalsResult  = "events,entities,sum(amount)\n64,64,2016\n"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// newEngine has an event of each of device-00 to device-63, whose amount is that number.
func newEngine(t *testing.T, o enginetest.Options) *enginetest.Engine {
	o.Clock = enginetest.NewClock("2026-03-10T12:00:00Z")
	e := enginetest.New(t, o)
	sendEvents(e, "2026-03-10T11:30:00Z")
	return e
}

func sendEvents(e *enginetest.Engine, eventTime string) {
	var lines []string
	for n := range 64 {
		lines = append(lines, fmt.Sprintf(`{"device":"device-%02d","time":%q,"amount":%[1]d,"email":"email-%02[1]d"}`, n, eventTime))
	}
	e.MustSendRecords(lines...)
}

func trySubmit(t *testing.T, e *enginetest.Engine, request string) (*job.Job, error) {
	var r job.RunRequest
	testutil.RequireNoError(t, json.Unmarshal([]byte(request), &r))
	return e.Jobs.Submit(t.Context(), r, job.Caller{})
}

func submitRun(t *testing.T, e *enginetest.Engine, request string) string {
	return must(trySubmit(t, e, request)).ID
}

func waitForRun(t *testing.T, e *enginetest.Engine, id string) *job.Job {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	return must(e.Jobs.Wait(ctx, id, func(*job.Job) {}))
}

// readResult waits for a run, and returns its CSV or its error.
func readResult(t *testing.T, e *enginetest.Engine, id string) string {
	waitForRun(t, e, id)
	result, err := e.Jobs.ReadResult(t.Context(), id)
	if err != nil {
		return err.Error()
	}
	var text strings.Builder
	testutil.RequireNoError(t, export.WriteRunResult(t.Context(), e.Engine, result, &text))
	return text.String()
}

func assertResult(t *testing.T, e *enginetest.Engine, id, expected string) {
	t.Helper()
	if actual := readResult(t, e, id); actual != expected {
		t.Errorf("got %q, expected %q", actual, expected)
	}
}

// dumpRunData returns the stored values of runs, except their records.
func dumpRunData(t *testing.T, e *enginetest.Engine) string {
	var data bytes.Buffer
	testutil.RequireNoError(t, e.Journal.Store.Scan(t.Context(), store.Control, store.NewFullSplit(), func(c store.Cell) error {
		if strings.HasPrefix(store.GetRowName(c.Row), "run/") {
			data.Write(c.Value)
		}
		return nil
	}))
	return data.String()
}

func isOutputWrite(w storetest.Write) bool {
	return strings.Count(store.GetRowName(w.Mutations[0].Row), "/") == 2 && job.OwnsRow(w.Mutations[0].Row) && w.Mutations[0].Value != nil
}

func TestRunSurvivesKillAtAnyWrite(t *testing.T) {
	e := newEngine(t, enginetest.Options{})
	for writeLimit, isKilled := int64(1), true; isKilled; writeLimit++ {
		name := fmt.Sprint("label", writeLimit)
		id := submitRun(t, e, fmt.Sprintf(`{"aggregate":{"from":"-1h","metrics":["events","entities","sum(amount)"],"save":{"label":%q}}}`, name))
		ctx, kill := context.WithCancel(t.Context())
		var writeCount atomic.Int64
		o := e.Options
		o.Clock = enginetest.NewClock("2026-03-11T00:00:00Z") // the run's window is relative to its start
		o.Store = &storetest.FaultInjector{Store: e.Options.Store, Hook: func(storetest.Write) error {
			if writeCount.Add(1) > writeLimit {
				kill()
				return store.ErrUnavailable
			}
			return nil
		}}
		victim := enginetest.New(t, o)
		_, _ = victim.Jobs.Wait(ctx, id, func(*job.Job) {})
		isKilled = ctx.Err() != nil
		kill()
		victim.Stop()
		assertResult(t, e, id, totalsResult)
		must(e.Journal.Refresh(t.Context())) // the victim may have saved the label
		if members := must(e.Querier.GetLabelMembers(t.Context(), name)); members.GetCardinality() != 64 {
			t.Errorf("after a kill at write %d, the label has %d members", writeLimit, members.GetCardinality())
		}
		if writeLimit == 8 { // the other shards repeat these writes
			writeLimit = 60
		}
	}
}

// testPausedServer lets one server complete a shard and pause in the write of another, and a second server finish the run.
func testPausedServer(t *testing.T, s store.Store, leaseDuration time.Duration) {
	e := newEngine(t, enginetest.Options{Store: s, LeaseDuration: leaseDuration})
	id := submitRun(t, e, totalsRequest)
	var outputCount atomic.Int64
	resumed := make(chan struct{})
	resume := sync.OnceFunc(func() { close(resumed) })
	defer resume()
	o := e.Options
	o.Store = &storetest.FaultInjector{Store: s, Hook: func(w storetest.Write) error {
		if isOutputWrite(w) && outputCount.Add(1) == 2 {
			w.Mutations[0].Value[len(w.Mutations[0].Value)-1]++ // as if the shard's events had changed between the attempts
			<-resumed
			defer outputCount.Add(1)
			var b store.Batch // the request has already been sent, so its context cannot stop it
			b.Put(store.Control, w.Mutations[0].Row, w.Mutations[0].Column, w.Mutations[0].Value)
			return s.Apply(context.Background(), &b)
		}
		if outputCount.Load() >= 2 {
			<-resumed
		}
		return nil
	}}
	paused := enginetest.New(t, o)
	paused.Jobs.Serve()
	testutil.WaitUntil(t, "the second output", func() bool { return outputCount.Load() == 2 })
	if status := must(e.Jobs.Get(t.Context(), id)); status.State != job.Running || status.ShardsDone != 1 {
		t.Errorf("got %+v, expected one complete shard", status)
	}
	e.Jobs.Serve()
	assertResult(t, e, id, totalsResult)
	sizeBefore := len(dumpRunData(t, e))
	resume()
	paused.Stop()
	assertResult(t, e, id, totalsResult)
	sizeWithOrphan := len(dumpRunData(t, e))
	testutil.RequireNoError(t, e.Jobs.CollectGarbage(t.Context()))
	if size := len(dumpRunData(t, e)); sizeWithOrphan <= sizeBefore || size != sizeBefore {
		t.Errorf("the run has %d bytes, %d after the late write and %d after garbage collection", sizeBefore, sizeWithOrphan, size)
	}
}

func TestPausedServerCannotCorruptRun(t *testing.T) {
	testPausedServer(t, storetest.NewMemory(), 400*time.Millisecond)
}

func TestResultsExcludeErasedEntity(t *testing.T) {
	e := newEngine(t, enginetest.Options{})
	const where = `"where":"sum('amount') > 60"`
	var ids []string
	for _, request := range []string{
		`{"segment":{` + where + `}}`, `{"export":{` + where + `}}`, `{"export":{"ids":["device-62","device-63","stranger"]}}`,
		`{"aggregate":{"group_by":["device"]}}`, `{"aggregate":{"group_by":["email"]}}`, `{"funnel":{"steps":[{}],"breakdown":"email","limit":100}}`,
		// These name the entity.
		`{"features":{"rows":[{"device":"device-62","time":"2026-03-11"},{"device":"device-63","time":"2026-03-11"}],"features":[{"name":"n","expr":"count()"}]}}`,
		`{"segment":{"where":"id in [\"device-62\", \"device-63\"]"}}`,
	} {
		ids = append(ids, submitRun(t, e, request))
		if result := readResult(t, e, ids[len(ids)-1]); !strings.Contains(result, "-62") || !strings.Contains(result, "-63") {
			t.Fatalf("%s: got %s", request, result)
		}
	}
	e.Erase("device-62")
	for _, discardedCount := range []int{1, 2} { // before and after the purge
		actualCount := 0
		for i, id := range ids {
			if result := readResult(t, e, id); strings.Contains(result, "has been erased") {
				actualCount++
			} else if strings.Contains(result, "-62") || !strings.Contains(result, "-63") {
				t.Errorf("run %d has the result %s", i, result)
			}
		}
		if actualCount != discardedCount {
			t.Errorf("%d results were discarded, expected %d", actualCount, discardedCount)
		}
		e.Maintain()
	}
	if data := dumpRunData(t, e); strings.Contains(data, "device-62") || strings.Contains(data, "email-62") || !strings.Contains(data, "email-") {
		t.Error("the purge left the erased entity, or deleted every output")
	}
}

func TestResultsAndRecordsExpire(t *testing.T) {
	e, ctx := newEngine(t, enginetest.Options{}), t.Context()
	id := submitRun(t, e, totalsRequest)
	if _, err := e.Jobs.ReadResult(ctx, id); !errors.Is(err, job.ErrNotDone) {
		t.Errorf("got %v, expected ErrNotDone", err)
	}
	assertResult(t, e, id, totalsResult)
	e.Options.Clock.Advance(24 * time.Hour)
	if _, err := e.Jobs.ReadResult(ctx, id); !errors.Is(err, job.ErrResultGone) {
		t.Errorf("got %v, expected ErrResultGone", err)
	}
	testutil.RequireNoError(t, e.Jobs.CollectGarbage(ctx))
	if dumpRunData(t, e) != "" || len(must(e.Jobs.List(ctx))) != 1 {
		t.Error("after a day, expected a record and no data")
	}
	e.Options.Clock.Advance(7 * 24 * time.Hour)
	testutil.RequireNoError(t, e.Jobs.CollectGarbage(ctx))
	if _, err := e.Jobs.Get(ctx, id); !errors.Is(err, query.ErrNotFound) {
		t.Errorf("after a week, got %v", err)
	}
}

func TestCancelStopsAnotherServer(t *testing.T) {
	e := newEngine(t, enginetest.Options{LeaseDuration: time.Hour})
	id := submitRun(t, e, `{"aggregate":{"save":{"label":"all"}}}`)
	var blockedCount atomic.Int64
	o := e.Options
	o.Store = readHookStore{o.Store, func(ctx context.Context, table store.Table, _ []store.Range) error {
		if table == store.Events {
			blockedCount.Add(1)
			defer blockedCount.Add(-1)
			<-ctx.Done()
		}
		return ctx.Err()
	}}
	enginetest.New(t, o).Jobs.Serve()
	testutil.WaitUntil(t, "a read of events", func() bool { return blockedCount.Load() > 0 })
	must(e.Jobs.Cancel(t.Context(), id))
	testutil.WaitUntil(t, "the read to be cancelled", func() bool { return blockedCount.Load() == 0 })
	assertResult(t, e, id, "the run was cancelled")
	if labels := must(e.Querier.ListLabels(t.Context())); len(labels) != 0 || dumpRunData(t, e) != "" {
		t.Errorf("the cancelled run left data, or the labels %v", labels)
	}
}

func TestRuleRunKeepsItsVersionAndFailsWhole(t *testing.T) {
	e, ctx := newEngine(t, enginetest.Options{}), t.Context()
	must(e.Rules.Publish(ctx, "big", expr.Definition{Expr: `sum("amount") > 61`}))
	ruleID := submitRun(t, e, `{"rule":"big","over":"sum('amount') >= 10","save":"big"}`)
	featuresID := submitRun(t, e, `{"features":{"rows":[{"device":"device-63","time":"2026-03-11"}],"features":[{"name":"f","expr":"big"}]}}`)
	must(e.Rules.Publish(ctx, "big", expr.Definition{Expr: `false`}))
	if status := waitForRun(t, e, ruleID); status.State != job.Done || *status.RuleCounts != (job.RuleCounts{Members: 54, Done: 54, Matched: 2}) {
		t.Errorf("got %+v with %+v", status, status.RuleCounts)
	}
	assertResult(t, e, featuresID, "device,time,f\ndevice-63,2026-03-11,true\n")
	status := waitForRun(t, e, submitRun(t, e, `{"expr":"1 / (latest('amount') - 40) > 0","over":"true","save":"big"}`))
	if status.State != job.Failed || !strings.Contains(status.Error, "division by zero") {
		t.Errorf("got %+v", status)
	}
	if members := must(e.Querier.QuerySegment(ctx, query.SegmentRequest{Where: `label("big")`, Members: 9})).Members; fmt.Sprint(members) != "[device-62 device-63]" {
		t.Errorf("the label has %v", members)
	}
}

func TestUnfinishedRunsAreLimited(t *testing.T) {
	e := newEngine(t, enginetest.Options{})
	var id string
	for range 16 {
		id = submitRun(t, e, totalsRequest)
	}
	if _, err := trySubmit(t, e, totalsRequest); !errors.Is(err, query.ErrLimitExceeded) {
		t.Errorf("got %v, expected ErrLimitExceeded", err)
	}
	must(e.Jobs.Cancel(t.Context(), id))
	submitRun(t, e, totalsRequest)
}

func TestRecordWithoutShardsIsReadable(t *testing.T) {
	e := newEngine(t, enginetest.Options{})
	const stored = `{"id":"old","state":"running","rule":"r","version":2,"at":"2026-03-10T00:00:00.000Z","updated":"2026-03-10T00:00:01.000Z","members":9,"done":4,"matched":1}`
	testutil.RequireNoError(t, store.Put(t.Context(), e.Journal.Store, store.Control, store.NewRowKey("rule-runs"), []byte("old"), []byte(stored)))
	if status := must(e.Jobs.Get(t.Context(), "old")); status.State != job.Failed || status.Kind != job.KindRule || status.Done != 4 {
		t.Errorf("got %+v", status)
	}
}
