package ingest_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"spoor/app/engine/enginetest"
	"spoor/ingest"
	"spoor/internal/testutil"
	"spoor/store"
	"spoor/store/storetest"
)

const validEvent = `{"device":"d","time":"2026-03-01T00:00:00Z"}`

func listRejects(t *testing.T, e *enginetest.Engine, after string) (rejects []ingest.Reject) {
	t.Helper()
	err := ingest.ScanRejects(t.Context(), e.Options.Store, after, func(r ingest.Reject) error {
		rejects = append(rejects, r)
		return nil
	})
	testutil.RequireNoError(t, err)
	return rejects
}

func TestRejectsAreStoredListedAndReplayed(t *testing.T) {
	clock := enginetest.NewClock("2026-03-02T00:00:00Z")
	e := enginetest.New(t, enginetest.Options{Clock: clock})
	const futureEvent = `{"device":"d","time":"2026-03-05T00:00:00Z"}`
	oversize := fmt.Sprintf(`{"device":"d","time":"2026-03-01T00:00:00Z","a":%q}`, strings.Repeat("x", ingest.MaxRecordBytes))
	outcome, err := e.SendRecords("{broken", validEvent, oversize)
	if err != nil || outcome.Accepted != 1 || len(outcome.Rejected) != 2 || outcome.Rejected[1].Line != 3 || !strings.Contains(outcome.Rejected[1].Reason, "256 KB") {
		t.Fatalf("got %.100v, %v", outcome, err)
	}
	clock.Advance(24 * time.Hour)
	if _, err := e.SendRecords(futureEvent); err != nil {
		t.Fatal(err)
	}
	e = e.Restart()
	rejects := listRejects(t, e, "")
	if len(rejects) != 3 || rejects[0].Record != futureEvent || rejects[0].Time != clock.Now() || rejects[0].Source != "test" || rejects[2].Record != oversize {
		t.Fatalf("listed %.100v", rejects)
	}
	for i := range rejects {
		if !slices.EqualFunc(listRejects(t, e, rejects[i].ID), rejects[i+1:], areRejectsEqual) {
			t.Errorf("listing did not resume after reject %d", i)
		}
	}
	clock.Advance(48 * time.Hour)
	replayed, err := ingest.Replay(t.Context(), e.Options.Store, e.Pipeline, "")
	if err != nil || replayed != (ingest.Replayed{Accepted: 1, AcceptedRecords: 1, Rejected: 2}) || !slices.EqualFunc(listRejects(t, e, ""), rejects[1:], areRejectsEqual) || e.Verify().Events != 2 {
		t.Errorf("replayed %+v, %v", replayed, err)
	}
}

func TestPipelineRetriesDuringOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var recoveryTime time.Time
		faulty := &storetest.FaultInjector{Store: storetest.NewMemory(), Hook: func(w storetest.Write) error {
			if time.Now().Before(recoveryTime) && w.Mutations[0].Table == store.Events {
				return storetest.FailAfterWrite(store.ErrUnavailable)
			}
			return nil
		}}
		e := enginetest.New(t, enginetest.Options{Store: faulty, Clock: enginetest.NewClock("2026-03-02T00:00:00Z")})
		recoveryTime = time.Now().Add(time.Minute)
		outcome, err := e.SendRecords(validEvent, "{broken")
		if err != nil || outcome.Accepted != 1 || time.Now().Before(recoveryTime) {
			t.Fatalf("got %+v, %v, %s before the store recovered", outcome, err, time.Until(recoveryTime))
		}
		if e.Maintain(); e.Verify().Events != 1 || len(listRejects(t, e, "")) != 1 {
			t.Error("retries stored duplicate events or rejects")
		}

		// Stopping must not acknowledge pending chunks.
		recoveryTime = time.Now().Add(time.Hour)
		failure := make(chan error)
		go func() {
			_, err := e.SendRecords(validEvent)
			failure <- err
		}()
		time.Sleep(time.Minute)
		if e.Stop(); !errors.Is(<-failure, ingest.ErrClosed) {
			t.Error("expected ErrClosed for a pending chunk")
		}
		if _, err := ingest.SubmitAndWait(context.Background(), e.Pipeline, ingest.Chunk{}); !errors.Is(err, ingest.ErrClosed) {
			t.Errorf("expected ErrClosed from a closed pipeline, got %v", err)
		}
	})
}

func TestSmallChunksShareOneCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const posts = 50
		commits := 0
		e := enginetest.New(t, enginetest.Options{Clock: enginetest.NewClock("2026-03-02T00:00:00Z"), Store: &storetest.FaultInjector{Store: storetest.NewMemory(), Hook: func(w storetest.Write) error {
			if w.Mutations[0].Table == store.Events {
				commits++
				time.Sleep(time.Second)
			}
			return nil
		}}})
		failures := make(chan error, posts)
		for i := range posts {
			go func() {
				_, err := e.SendRecords(fmt.Sprintf(`{"device":"d","time":"2026-03-01T00:00:00Z","id":"e%d"}`, i))
				failures <- err
			}()
		}
		for range posts {
			testutil.RequireNoError(t, <-failures)
		}
		if events := e.Verify().Events; events != posts || commits > 2 {
			t.Errorf("%d events were stored by %d commits", events, commits)
		}
	})
}

func areRejectsEqual(a, b ingest.Reject) bool { return reflect.DeepEqual(a, b) }
