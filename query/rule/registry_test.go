package rule_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"

	"spoor/app/demo/city"
	"spoor/app/engine/enginetest"
	"spoor/query"
	"spoor/query/expr"
	"spoor/query/rule"
	"spoor/schema"
	"spoor/store"
	"spoor/store/storetest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestPublishRollbackAndDeleteTrackVersions(t *testing.T) {
	e, ctx := newShopEngine(t), t.Context()
	other := enginetest.New(t, e.Options)
	assertResult := func(version int, expected string) {
		t.Helper()
		must(other.Journal.Refresh(ctx))
		r := must(other.Rules.Evaluate(ctx, must(other.Rules.GetRule(ctx, "r", version)), "a", rule.EvalOptions{}))
		if got := fmt.Sprintf("v%d %s", r.Version, r.Result); got != expected {
			t.Errorf("got %s, expected %s", got, expected)
		}
	}
	publish := func(source string) { must(e.Rules.Publish(ctx, "r", expr.Definition{Expr: source})) }
	publish("10")
	publish("20")
	publish("20")
	if _, err := e.Rules.Publish(ctx, "r", expr.Definition{Expr: "20 +"}); !errors.Is(err, query.ErrInvalid) {
		t.Errorf("invalid rule: got %v, expected ErrInvalid", err)
	}
	assertResult(0, "v2 20")
	assertResult(1, "v1 10")
	must(e.Rules.Rollback(ctx, "r", 0))
	assertResult(0, "v1 10")
	publish("30")
	must(e.Rules.Rollback(ctx, "r", 0)) // a second rollback must not select the version that was rolled back
	assertResult(0, "v1 10")
	if _, err := e.Rules.Rollback(ctx, "r", 0); !errors.Is(err, query.ErrInvalid) {
		t.Errorf("rollback of the first version: got %v, expected ErrInvalid", err)
	}
	must(e.Rules.Rollback(ctx, "r", 3))
	assertResult(0, "v3 30")
	must(e.Rules.Delete(ctx, "r"))
	if _, err := e.Rules.GetRule(ctx, "r", 1); !errors.Is(err, query.ErrNotFound) {
		t.Errorf("deleted rule: got %v, expected ErrNotFound", err)
	}
	var publishers sync.WaitGroup
	for n := range 8 {
		publishers.Go(func() { publish(fmt.Sprint(n)) })
	}
	publishers.Wait()
	if history := must(e.Rules.GetRecord(ctx, "r")).History; len(history) != 11 || history[0].Version != 11 {
		t.Errorf("got %d versions with newest %d, expected 11", len(history), history[0].Version)
	}
}

// countingStore counts the reads of store.Events.
type countingStore struct {
	store.Store
	readCount int
}

func (c *countingStore) Read(ctx context.Context, t store.Table, ranges []store.Range, visit func(int, []byte, []byte) error) error {
	if t == store.Events {
		c.readCount++
	}
	return c.Store.Read(ctx, t, ranges, visit)
}

func TestEvaluationReadsBlocksOnce(t *testing.T) {
	s := &countingStore{Store: storetest.NewMemory()}
	e := enginetest.New(t, enginetest.Options{Store: s, Clock: enginetest.NewClock(testNow)})
	var lines []string
	for n := range 4000 { // 4000 events are enough for an overflow block
		lines = append(lines, fmt.Sprintf(`{"device":"a","time":%d,"n":%d,"noise":"%x"}`, 1772400000000+n, n, uint64(n)*0x9e3779b97f4a7c15))
	}
	e.MustSendRecords(lines...)
	countReads := func(source, expected string) int {
		s.readCount = 0
		assertResult(t, e, expr.Definition{Expr: source, Params: map[string]expr.Param{"n": {Type: "int", Default: []byte("7")}}}, "a", rule.EvalOptions{}, expected)
		return s.readCount
	}
	singleCallReads, multiCallReads := countReads(`distinct("n")`, "4000"), countReads(`[count(), count("n", params.n), distinct("n", "-30d"), max("n"), seen("n", -1)]`, "[4000,1,4000,3999,false]")
	if singleCallReads < 2 || multiCallReads != singleCallReads {
		t.Errorf("one call took %d reads, and five took %d", singleCallReads, multiCallReads)
	}
}

func BenchmarkRuleAgainstProfile(b *testing.B) {
	e, ctx := enginetest.New(b, enginetest.Options{Clock: enginetest.NewClock("2026-03-31T00:00:00Z")}), b.Context()
	_, _, events := city.New(city.DefaultOptions(20_000, 1)).GenerateFiles()
	e.MustSendRecords(string(events))
	e.Maintain()
	ids := must(e.Querier.QuerySegment(ctx, query.SegmentRequest{Where: "true", Members: 200})).Members
	must(e.Rules.Publish(ctx, "five", expr.Definition{Expr: `[count("event", "tap"), distinct("wifi"), sum("amount"), top("place"), speed()]`}))
	b.Run("profile", func(b *testing.B) {
		for i := 0; b.Loop(); i++ {
			must(e.Querier.GetProfile(ctx, query.Subject{Type: "device", ID: ids[i%len(ids)], Window: schema.UnboundedWindow()}, query.ProfileOptions{}))
		}
	})
	b.Run("rule", func(b *testing.B) {
		for i := 0; b.Loop(); i++ {
			must(e.Rules.Evaluate(ctx, must(e.Rules.GetRule(ctx, "five", 0)), ids[i%len(ids)], rule.EvalOptions{}))
		}
	})
}
