package journal_test

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
	"spoor/store"
	"spoor/store/journal"
)

func TestOpenRejectsUnknownFormat(t *testing.T) {
	o := enginetest.New(t, enginetest.Options{}).Options
	_, err := store.Update(t.Context(), o.Store, store.Control, store.NewRowKey("state"), []byte("a:settings"), func(old []byte) ([]byte, error) {
		return bytes.Replace(old, []byte(`"format":`), []byte(`"format":9`), 1), nil
	})
	testutil.RequireNoError(t, err)
	if _, err := enginetest.Open(t, o); err == nil || !strings.Contains(err.Error(), "use a newer build") {
		t.Errorf("expected a format error, got %v", err)
	}
}

func TestOpenRejectsChangesToImmutableSettings(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{Timezone: "Asia/Shanghai"})
	e.MustSendRecords(`{"device":"d","time":"2026-03-01T00:00:00Z"}`)
	for expected, o := range map[string]enginetest.Options{"time zone": {Timezone: "UTC"}, "entity": {Schema: "telemetry"}, "buckets": {Buckets: 5}} {
		o.Store = e.Options.Store
		if _, err := enginetest.Open(t, o); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("expected an error for changing the %s, got %v", expected, err)
		}
	}
}

func TestCommitRewritesBatchAfterEpochChange(t *testing.T) {
	j := enginetest.New(t, enginetest.Options{}).Journal
	var names []journal.Batch
	var advanceErr error
	err := j.NewWriter().Commit(t.Context(), func(_ *store.Batch, name journal.Batch, _ *journal.State) {
		names = append(names, name)
		_, advanceErr = j.AdvanceEpochs(t.Context(), journal.Epochs{Epoch: 2})
	})
	if err := errors.Join(err, advanceErr); err != nil || len(names) != 2 || names[1].Epoch != 2 || !j.LastState().Progress.Has(names[1]) {
		t.Errorf("expected a second write in epoch 2, got batches %v and error %v", names, err)
	}
}

func TestRetentionPinPreservesDirtyEntities(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{})
	countDirtyAfterRuns := func(pinnedEpoch uint32) (count int) {
		err := e.Journal.SetRetentionPin(t.Context(), "follower", pinnedEpoch)
		for range 3 {
			e.MustSendRecords(`{"device":"d","time":"2026-03-01T00:00:00Z"}`)
			e.Maintain()
		}
		st := e.Journal.LastState()
		ranges := []store.Range{{Row: journal.DirtyEntities.Row(st.GetShard(st.ComputeKey("d")))}}
		if err := errors.Join(err, e.Journal.ReadEntityKeys(t.Context(), ranges, func(journal.Batch, journal.Key, journal.Flags) { count++ })); err != nil {
			t.Fatal(err)
		}
		return count
	}
	if pinnedCount, releasedCount := countDirtyAfterRuns(2), countDirtyAfterRuns(0); pinnedCount != 2 || releasedCount != 0 {
		t.Errorf("retained %d batches with epoch 2 pinned and %d after release, expected 2 and 0", pinnedCount, releasedCount)
	}
}
