package audit

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"spoor/internal/testutil"
	"spoor/schema"
	"spoor/store"
	"spoor/store/journal"
	"spoor/store/storetest"
)

// flakyStore applies each write but returns ErrUnavailable while unavailable is set.
type flakyStore struct {
	store.Store
	unavailable atomic.Bool
	writes      atomic.Int64
}

func (s *flakyStore) Apply(ctx context.Context, b *store.Batch) error {
	s.writes.Add(1)
	if err := s.Store.Apply(ctx, b); err != nil || !s.unavailable.Load() {
		return err
	}
	return store.ErrUnavailable
}

func openLog(t testing.TB, s store.Store) *Log {
	mobile, err := schema.Load("mobile")
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, journal.Create(t.Context(), s, journal.Settings{Buckets: 8, Schema: mobile}))
	j, err := journal.Open(t.Context(), s)
	testutil.RequireNoError(t, err)
	return New(j, slog.New(slog.DiscardHandler))
}

func readDetails(t *testing.T, l *Log, f Filter, limit int) (all []string) {
	t.Helper()
	if f.Window == (schema.Window{}) {
		f.Window = schema.UnboundedWindow()
	}
	records, err := l.ListNewest(t.Context(), f, limit)
	testutil.RequireNoError(t, err)
	for _, r := range slices.Backward(records) {
		all = append(all, r.Detail)
	}
	return all
}

func TestAppendsAreBatchedIntoOneWritePerSecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &flakyStore{Store: storetest.NewMemory()}
		l := openLog(t, s)
		for range 20_000 {
			testutil.RequireNoError(t, l.Append(Record{Actor: "a", Action: "read"}))
		}
		time.Sleep(flushInterval + time.Millisecond)
		if n := len(readDetails(t, openLog(t, s), Filter{}, 50_000)); n != 20_000 || s.writes.Load() != 1 {
			t.Errorf("%d records in %d writes", n, s.writes.Load())
		}
	})
}

func TestOutagesNeitherLoseNorDuplicateRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, random := &flakyStore{Store: storetest.NewMemory()}, rand.New(rand.NewPCG(1, 2))
		logs := []*Log{openLog(t, s), openLog(t, s)}
		var expected, expectedForPhone []string
		for i := range 500 {
			s.unavailable.Store(random.IntN(3) == 0)
			id := []string{"phone", "tablet"}[random.IntN(2)]
			testutil.RequireNoError(t, logs[random.IntN(2)].AppendForEntities(Record{Detail: fmt.Sprint(i)}, "", []string{id}))
			if expected = append(expected, fmt.Sprint(i)); id == "phone" {
				expectedForPhone = append(expectedForPhone, fmt.Sprint(i))
			}
			time.Sleep(time.Duration(1+random.IntN(2000)) * time.Millisecond)
		}
		s.unavailable.Store(false)
		testutil.RequireNoError(t, errors.Join(logs[0].Close(t.Context()), logs[1].Close(t.Context())))
		l := openLog(t, s)
		if got := readDetails(t, l, Filter{}, 1000); !slices.Equal(got, expected) {
			t.Errorf("got %v", got)
		}
		if got := readDetails(t, l, Filter{Entity: HashEntity(l.journal.LastState().Settings, "device", "phone")}, 70); !slices.Equal(got, expectedForPhone[len(expectedForPhone)-70:]) {
			t.Errorf("filtered by entity: got %v", got)
		}
	})
}

func TestAppendFailsWhenPendingLimitIsExceeded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &flakyStore{Store: storetest.NewMemory()}
		l := openLog(t, s)
		s.unavailable.Store(true)
		if l.Write(t.Context(), Record{}, "") == nil {
			t.Error("Write succeeded while the store was unavailable")
		}
		long := Record{Detail: strings.Repeat("x", maxTextBytes)}
		for i := 0; l.Append(long) == nil; i++ {
			if i > maxPendingBytes/maxTextBytes {
				t.Fatal("pending records exceed maxPendingBytes")
			}
		}
		s.unavailable.Store(false)
		time.Sleep(2 * flushInterval)
		testutil.RequireNoError(t, l.Append(long))
		testutil.RequireNoError(t, l.Close(t.Context()))
	})
}

func TestOldRecordsExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := storetest.NewMemory()
		l := openLog(t, s)
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go l.RunExpiryLoop(ctx, 3*time.Hour)
		for _, detail := range []string{"forgotten", "kept"} {
			testutil.RequireNoError(t, l.Write(ctx, Record{Detail: detail}, ""))
			time.Sleep(2 * time.Hour)
		}
		if got := readDetails(t, l, Filter{}, 10); !slices.Equal(got, []string{"kept"}) {
			t.Errorf("got %v", got)
		}
		testutil.RequireNoError(t, s.Scan(ctx, store.Control, store.NewFullSplit(), func(c store.Cell) error {
			if strings.Contains(string(c.Value), "forgotten") {
				t.Error("an expired record is still stored")
			}
			return nil
		}))
	})
}

func FuzzRecords(f *testing.F) {
	f.Add((&Record{Time: 5, Actor: "a", Action: "b", Failed: true, Entity: Entity{"device", Hash{1}}}).appendTo(nil))
	f.Fuzz(func(t *testing.T, cell []byte) {
		_ = decodeRecords(cell, func(r Record) {
			once := r.appendTo(nil)
			testutil.RequireNoError(t, decodeRecords(once, func(again Record) {
				if !slices.Equal(again.appendTo(nil), once) {
					t.Errorf("%+v was decoded as %+v", r, again)
				}
			}))
		})
	})
}

func TestRecordAppendedDuringFlushIsRetained(t *testing.T) {
	s := &storetest.FaultInjector{Store: storetest.NewMemory(), Hook: func(storetest.Write) error { return nil }}
	l := openLog(t, s)
	note := sync.OnceValue(func() error { return l.Append(Record{Detail: "during"}) })
	s.Hook = func(storetest.Write) error { return note() }
	testutil.RequireNoError(t, l.Write(t.Context(), Record{Detail: "before"}, ""))
	testutil.RequireNoError(t, l.Close(t.Context()))
	if got := readDetails(t, l, Filter{}, 10); !slices.Equal(got, []string{"before", "during"}) {
		t.Errorf("got %v", got)
	}
}
