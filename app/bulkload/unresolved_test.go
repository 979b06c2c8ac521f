package bulkload_test

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"spoor/app/backup"
	"spoor/app/engine/enginetest"
	"spoor/app/server"
	"spoor/store"
	"spoor/store/storetest"
)

func wrapEngine(t *testing.T, e *enginetest.Engine) testServer {
	return testServer{e, t, server.New(e.Engine, server.Options{})}
}

func (s testServer) assertNoError(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s testServer) backUpAndRestore() testServer {
	var file bytes.Buffer
	_, err := backup.Write(s.t.Context(), s.Engine.Engine, &file)
	s.assertNoError(err)
	copied := enginetest.New(s.t, enginetest.Options{Clock: s.Options.Clock})
	_, err = backup.Restore(s.t.Context(), copied.Engine, &file)
	s.assertNoError(err)
	return wrapEngine(s.t, copied.Restart())
}

func (s testServer) countLabelCells() (n int) {
	s.assertNoError(s.Options.Store.Scan(s.t.Context(), store.Bitmaps, store.NewFullSplit(), func(c store.Cell) error {
		if strings.HasPrefix(store.GetRowName(c.Row), "\x07+") {
			n++
		}
		return nil
	}))
	return n
}

func generateUnknownIDs(n int) string {
	var list strings.Builder
	for i := range n {
		fmt.Fprintln(&list, "stranger", i)
	}
	return list.String()
}

func TestUnknownIDsAreNotAddedToDictionary(t *testing.T) {
	s := newServer(t)
	s.assertResponse("PUT /v1/labels/x", csv, generateUnknownIDs(20_000)+generateUnknownIDs(5), 200, `"count":0,"unknown":20000`)
	s.assertNoError(s.Index.Dictionary.EachCell(t.Context(), func(c store.Cell) error { return fmt.Errorf("the dictionary has %q", c.Value) }))
}

func TestLabelsMatchReferenceModel(t *testing.T) {
	for seed := range uint64(8) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random, clock := rand.New(rand.NewPCG(seed, 1)), enginetest.NewClock("2026-03-01T00:00:00Z")
			s := wrapEngine(t, enginetest.New(t, enginetest.Options{Clock: clock}))
			live, listed := map[string]bool{}, map[string]bool{}
			pickRandomID := func() string { return fmt.Sprint("d", random.IntN(16)) }
			for step := range 60 {
				clock.Advance(time.Minute)
				switch action := random.IntN(16); {
				case step == 0 || action == 0:
					clear(listed)
					for range 1 + random.IntN(16) {
						listed[pickRandomID()] = true
					}
					s.assertResponse("PUT /v1/labels/x", csv, generateUnknownIDs(int(seed%2)*2500)+strings.Join(slices.Sorted(maps.Keys(listed)), "\n"), 200, "")
				case action < 5:
					id := pickRandomID()
					s.Erase(id)
					delete(live, id)
					delete(listed, id)
				case action == 5:
					s.Maintain()
				case action == 6:
					s = wrapEngine(t, s.Restart())
				case action == 7:
					s = s.backUpAndRestore()
				default:
					for range 1 + random.IntN(3) {
						id := pickRandomID()
						s.MustSendRecords(fmt.Sprintf(`{"device":%q,"time":%d}`, id, clock.Now()))
						live[id] = true
					}
				}
				if random.IntN(2) == 0 {
					s.assertMatchesModel(live, listed, pickRandomID())
				}
			}
			s.assertResponse("DELETE /v1/labels/x", json, "", 200, "")
			if n := s.countLabelCells(); n != 0 {
				t.Fatalf("expected no label cells after the delete, got %d", n)
			}
		})
	}
}

func (s testServer) assertMatchesModel(live, listed map[string]bool, queriedID string) {
	s.t.Helper()
	var in, out []string
	for _, id := range slices.Sorted(maps.Keys(live)) {
		labels := `"labels":[]`
		if listed[id] {
			in, labels = append(in, id), `"labels":["x"]`
		} else {
			out = append(out, id)
		}
		s.assertResponse("GET /v1/entities/device/"+id, json, "", 200, labels)
	}
	s.assertMembers(`label("x")`, in...)
	s.assertMembers(`!label("x")`, out...)
	s.assertResponse("GET /v1/labels", json, "", 200, fmt.Sprintf(`"count":%d}`, len(in)))
	if has, err := s.Querier.HasLabel(s.t.Context(), "x", queriedID); err != nil || has != listed[queriedID] {
		s.t.Fatalf("HasLabel(%s) returned %v, %v", queriedID, has, err)
	}
}

func TestMaintenancePersistsResolvedMembers(t *testing.T) {
	s := newServer(t, "a")
	s.assertResponse("PUT /v1/labels/x", csv, "b\nc\n", 200, `"unknown":2`)
	for i, id := range []string{"b", "c"} {
		s.postEvents(id)
		s.Maintain()
		r, err := s.Index.Labels.ReadMembers(t.Context(), s.Journal.LastState(), "x")
		if s.assertNoError(err); int(r.Ordinals.GetCardinality()) != i+1 {
			t.Fatalf("after %s, the stored ordinals are %v", id, r.Ordinals)
		}
	}
	if n := s.countLabelCells(); n != 1 {
		t.Fatalf("expected 1 cell for a fully resolved label, got %d", n)
	}
}

func TestPersistResolvedKeepsConcurrentlyReplacedLabel(t *testing.T) {
	s := newServer(t, "a")
	s.assertResponse("PUT /v1/labels/x", csv, "b\nc\n", 200, "")
	s.postEvents("b")
	hookedOptions, replace := s.Options, sync.OnceFunc(func() { s.assertResponse("PUT /v1/labels/x", csv, "a\n", 200, "") })
	hookedOptions.Store = &storetest.FaultInjector{Store: s.Options.Store, Hook: func(w storetest.Write) error {
		if w.Method == "Apply" {
			replace()
		}
		return nil
	}}
	maintainer := enginetest.New(t, hookedOptions)
	s.assertNoError(maintainer.Index.Labels.PersistResolved(t.Context()))
	s.assertNoError(maintainer.Index.Labels.CollectGarbage(t.Context()))
	s = wrapEngine(t, s.Restart())
	if s.assertMembers(`label("x")`, "a"); s.countLabelCells() != 1 {
		t.Fatalf("the label has %d cells", s.countLabelCells())
	}
}

// hookedStore calls hook once, before the next read of the index log.
type hookedStore struct {
	store.Store
	hook atomic.Pointer[func()]
}

func (s *hookedStore) Read(ctx context.Context, t store.Table, ranges []store.Range, visit func(int, []byte, []byte) error) error {
	if t == store.IndexLog {
		if call := s.hook.Swap(nil); call != nil {
			(*call)()
		}
	}
	return s.Store.Read(ctx, t, ranges, visit)
}

func TestNegatedLabelExcludesMemberIngestedDuringQuery(t *testing.T) {
	stored := &hookedStore{Store: storetest.NewMemory()}
	s := wrapEngine(t, enginetest.New(t, enginetest.Options{Store: stored}))
	s.postEvents("a")
	s.assertResponse("PUT /v1/labels/out", csv, "later\n", 200, "")
	s.assertMembers(`label("out")`)
	stored.hook.Store(new(func() { s.postEvents("later") }))
	s.assertMembers(`!label("out") && seen("os", "ios")`, "a")
	s.assertMembers(`label("out")`, "later")
}
