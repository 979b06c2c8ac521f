package trait_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/app/engine/enginetest"
	"spoor/bitmap/dictionary"
	"spoor/bitmap/trait"
	"spoor/internal/testutil"
	"spoor/schema"
	"spoor/store"
	"spoor/store/storetest"
)

type valuesByID = map[string]schema.Value

func newEngine(t *testing.T, s store.Store) *enginetest.Engine {
	return enginetest.New(t, enginetest.Options{Store: s, Clock: enginetest.NewClock("2026-03-02T00:00:00Z")})
}

func sendEvents(e *enginetest.Engine, ids ...string) {
	var lines []string
	for _, id := range ids {
		lines = append(lines, fmt.Sprintf(`{"device":%q,"time":%q}`, id, e.Journal.Now()))
	}
	e.MustSendRecords(lines...)
}

func readLive(t *testing.T, e *enginetest.Engine) *roaring.Bitmap {
	t.Helper()
	live, err := e.Querier.SelectMembers(t.Context(), "true")
	testutil.RequireNoError(t, err)
	return live
}

// loadTrait replaces the trait x.
func loadTrait(t *testing.T, e *enginetest.Engine, values valuesByID) error {
	loader := e.Index.Traits.NewLoader(e.Journal.LastState())
	defer loader.Close()
	table := loader.AddTable("test", []string{"x"})
	for id, v := range values {
		testutil.RequireNoError(t, table.AddRow(id, 1, 0, []schema.Value{v}))
	}
	_, err := loader.Save(t.Context(), readLive(t, e))
	return err
}

func findEntities(t *testing.T, e *enginetest.Engine, ids ...string) []dictionary.Entry {
	t.Helper()
	entities, err := e.Index.Dictionary.Find(t.Context(), e.Journal.LastState(), ids, nil)
	testutil.RequireNoError(t, err)
	return entities
}

func patchTrait(t *testing.T, e *enginetest.Engine, id string, v schema.Value) {
	t.Helper()
	testutil.RequireNoError(t, e.Index.Traits.Patch(t.Context(), findEntities(t, e, id)[0], valuesByID{"x": v}))
}

func findValues(t *testing.T, e *enginetest.Engine, ids ...string) valuesByID {
	t.Helper()
	found, err := e.Index.Traits.FindValues(t.Context(), e.Journal.LastState(), findEntities(t, e, ids...))
	testutil.RequireNoError(t, err)
	values := valuesByID{}
	for i, id := range ids {
		if v, ok := found[i]["x"]; ok {
			values[id] = v
		}
	}
	return values
}

// countCells counts the Bitmaps cells whose value contains text.
func countCells(t *testing.T, s store.Store, text string) (count int) {
	t.Helper()
	testutil.RequireNoError(t, s.Scan(t.Context(), store.Bitmaps, store.NewFullSplit(), func(c store.Cell) error {
		if bytes.HasPrefix(c.Row[2:], []byte("\x07+")) && bytes.Contains(c.Value, []byte(text)) {
			count++
		}
		return nil
	}))
	return count
}

func generateValue(random *rand.Rand) schema.Value {
	switch random.IntN(8) {
	case 0:
		return schema.Boolean(random.IntN(2) == 0)
	case 1:
		return schema.Integer(math.MaxInt64 - random.Int64N(50))
	case 2:
		return schema.ParseNumber(fmt.Sprintf("-1234567890123456789012.%d1", random.IntN(50)))
	case 3, 4:
		return schema.Decimal(random.Int64N(2000)-1000, uint8(random.IntN(4)))
	}
	return schema.Text(fmt.Sprint("text-", random.IntN(1000)))
}

// checkView compares selections, counts and columns with expected.
func checkView(t *testing.T, e *enginetest.Engine, random *rand.Rand, ids []string, expected valuesByID) {
	t.Helper()
	live, entities := readLive(t, e), findEntities(t, e, ids...)
	view, err := e.Index.Traits.OpenView(t.Context(), e.Journal.LastState(), "x", live)
	testutil.RequireNoError(t, err)
	for _, termCount := range [...]int{1, 1, 1, 1, 1, 1, 2, 5, 400} {
		terms, expectedSet := make([]trait.Term, termCount), roaring.New()
		for i := range terms {
			orders, operand := trait.Equal, generateValue(random)
			if termCount < 5 {
				orders = trait.Orders(1 + random.IntN(7))
			}
			if terms[i] = trait.NewTerm(orders, operand); operand.IsNumber() && random.IntN(3) == 0 {
				terms[i] = trait.NewFloatTerm(orders, operand.Float())
			}
		}
		for i, id := range ids {
			if slices.ContainsFunc(terms, func(term trait.Term) bool { return term.Matches(expected[id]) }) {
				expectedSet.Add(entities[i].Ordinal)
			}
		}
		actual, err := view.Select(t.Context(), terms)
		testutil.RequireNoError(t, err)
		if difference := roaring.And(roaring.Xor(actual, expectedSet), live); !difference.IsEmpty() {
			t.Fatalf("Select with %d terms differs for the ordinals %.200s", termCount, difference)
		}
	}
	column, err := view.ReadColumn(t.Context(), live, func(int) error { return nil })
	testutil.RequireNoError(t, err)
	expectedCounts := map[schema.Value]uint64{}
	for i, id := range ids {
		if o := entities[i].Ordinal; live.Contains(o) && column.GetValue(o) != expected[id] {
			t.Fatalf("the column has %q for %s, expected %q", column.GetValue(o), id, expected[id])
		} else if live.Contains(o) && expected[id].Kind != schema.None {
			expectedCounts[expected[id]]++
		}
	}
	if counts, err := view.CountValues(t.Context(), live, len(ids)); err != nil || !maps.Equal(counts, expectedCounts) {
		t.Fatalf("CountValues returned %d values and the error %v, expected %d values", len(counts), err, len(expectedCounts))
	}
}

func TestRandomOperationsMatchModel(t *testing.T) {
	random, e, expected := rand.New(rand.NewPCG(1, 2)), newEngine(t, nil), valuesByID{}
	ids := make([]string, 2400)
	for i := range ids {
		ids[i] = fmt.Sprint("d", i)
	}
	sendEvents(e, ids[:800]...)
	// Later entities get ordinals in other shards.
	_, err := store.Update(t.Context(), e.Journal.Store, store.Control, store.NewRowKey("ordinals"), []byte{0}, func([]byte) ([]byte, error) {
		return []byte{0xc0, 0xff, 0x0b}, nil // 3<<16 - 64
	})
	testutil.RequireNoError(t, err)
	e = e.Restart()
	for step := range 36 {
		e.Options.Clock.Advance(time.Second)
		start := random.IntN(len(ids) - 300)
		switch step % 6 {
		case 0:
			if step%18 == 0 {
				clear(expected)
				for _, id := range ids[step:] {
					expected[id] = generateValue(random)
				}
				testutil.RequireNoError(t, loadTrait(t, e, expected))
			}
			e = e.Restart()
		case 1, 5:
			for _, id := range ids[start:][:100] {
				if expected[id] = generateValue(random); random.IntN(4) == 0 {
					delete(expected, id)
				}
				patchTrait(t, e, id, expected[id])
			}
		case 2:
			sendEvents(e, ids[start:][:300]...)
		case 3:
			e.Erase(ids[start:][:30]...)
			for _, id := range ids[start:][:30] {
				delete(expected, id)
			}
		case 4:
			e.Maintain()
		}
		if actual := findValues(t, e, ids...); !maps.Equal(actual, expected) {
			t.Fatalf("step %d: FindValues differs from the model: got %d values, expected %d", step, len(actual), len(expected))
		}
		checkView(t, e, random, ids, expected)
	}
	testutil.RequireNoError(t, e.Index.Traits.Delete(t.Context(), "x"))
	if count := countCells(t, e.Journal.Store, ""); count != 0 {
		t.Fatalf("%d cells remain after Delete", count)
	}
}

func TestPurgeRemovesErasedValues(t *testing.T) {
	for _, id := range [...]string{"known", "unknown", "patched"} {
		e := newEngine(t, nil)
		sendEvents(e, "known", "other")
		values := valuesByID{"known": schema.Text("secret-known"), "unknown": schema.Text("secret-unknown"), "other": schema.Text("retained")}
		testutil.RequireNoError(t, loadTrait(t, e, values))
		values["patched"] = schema.Text("secret-patched")
		patchTrait(t, e, "patched", values["patched"])
		e.Erase(id)
		before := countCells(t, e.Journal.Store, "secret-"+id)
		e.Maintain()
		if after := countCells(t, e.Journal.Store, "secret-"+id); before != 1 || after != 0 {
			t.Errorf("the value of %s is in %d cells before the purge and %d after, expected 1 and 0", id, before, after)
		}
		delete(values, id)
		if actual := findValues(t, e.Restart(), "known", "unknown", "patched", "other"); !maps.Equal(actual, values) {
			t.Errorf("after erasing %s, got %v, expected %v", id, actual, values)
		}
	}
}

func TestLoadPurgesEntityErasedBeforeItsCommit(t *testing.T) {
	e := newEngine(t, nil)
	sendEvents(e, "erased", "other")
	options, isErased := e.Options, false
	options.Store = &storetest.FaultInjector{Store: e.Options.Store, Hook: func(storetest.Write) error {
		if !isErased { // the load's first write follows its dictionary lookups
			isErased = true
			e.Erase("erased")
			e.Maintain()
		}
		return nil
	}}
	testutil.RequireNoError(t, loadTrait(t, enginetest.New(t, options), valuesByID{"erased": schema.Text("secret"), "other": schema.Text("retained")}))
	if erasedCount, retainedCount := countCells(t, e.Journal.Store, "secret"), countCells(t, e.Journal.Store, "retained"); erasedCount != 0 || retainedCount != 1 {
		t.Fatalf("the erased value is in %d cells and the retained one in %d, expected 0 and 1", erasedCount, retainedCount)
	}
}

func TestCrashDuringLoadLeavesOneVersionAndNoOrphanCells(t *testing.T) {
	old, next := valuesByID{"a": schema.Text("old"), "b": schema.Text("old")}, valuesByID{"a": schema.Text("next"), "c": schema.Text("next")}
	for crashAt := 1; ; crashAt++ {
		e, writeCount := newEngine(t, nil), 0
		sendEvents(e, "a")
		testutil.RequireNoError(t, loadTrait(t, e, old))
		patchTrait(t, e, "b", old["b"])
		faultyOptions := e.Options
		faultyOptions.Store = &storetest.FaultInjector{Store: e.Options.Store, Hook: func(storetest.Write) error {
			if writeCount++; writeCount == crashAt {
				return storetest.FailAfterPartialWrite(store.ErrUnavailable, uint64(crashAt))
			} else if writeCount > crashAt {
				return store.ErrUnavailable
			}
			return nil
		}}
		err := loadTrait(t, enginetest.New(t, faultyOptions), next)
		e = e.Restart()
		e.Options.Clock.Advance(2 * time.Hour)
		testutil.RequireNoError(t, e.Index.Traits.Compact(t.Context()))
		actual, staleText := findValues(t, e, "a", "b", "c"), "old"
		if !maps.Equal(actual, next) {
			if staleText = "next"; err == nil || !maps.Equal(actual, old) {
				t.Fatalf("crash at write %d: got %v after the error %v", crashAt, actual, err)
			}
		}
		if count := countCells(t, e.Journal.Store, staleText); count != 0 {
			t.Fatalf("crash at write %d: %d cells of the %s version remain", crashAt, count, staleText)
		}
		if err == nil {
			return
		}
	}
}

// Each of the two operations runs before each write of the other.
func TestPatchSurvivesConcurrentCompaction(t *testing.T) {
	for _, isPatchInterrupted := range [...]bool{true, false} {
		for interruptAt := 1; ; interruptAt++ {
			e, writeCount := newEngine(t, nil), 0
			sendEvents(e, "a")
			for i := range 1024 {
				patchTrait(t, e, fmt.Sprint("d", i), schema.Text("old"))
			}
			operations := []func(*enginetest.Engine){
				func(e *enginetest.Engine) { patchTrait(t, e, "a", schema.Text("next")) },
				func(e *enginetest.Engine) { testutil.RequireNoError(t, e.Index.Traits.Compact(t.Context())) },
			}
			if !isPatchInterrupted {
				slices.Reverse(operations)
			}
			options := e.Options
			options.Store = &storetest.FaultInjector{Store: e.Options.Store, Hook: func(storetest.Write) error {
				if writeCount++; writeCount == interruptAt {
					operations[1](e)
				}
				return nil
			}}
			if operations[0](enginetest.New(t, options)); writeCount < interruptAt {
				break
			}
			actual := findValues(t, e.Restart(), "a", "d7")
			if !maps.Equal(actual, valuesByID{"a": schema.Text("next"), "d7": schema.Text("old")}) || countCells(t, e.Journal.Store, "next") != 1 {
				t.Fatalf("interrupted at write %d: got %v, in %d cells", interruptAt, actual, countCells(t, e.Journal.Store, "next"))
			}
			if count := countCells(t, e.Journal.Store, "old"); count > 2 {
				t.Fatalf("the compaction left the patches in %d cells", count)
			}
		}
	}
}

func TestStaleReaderSeesCompactedPatch(t *testing.T) {
	e := newEngine(t, nil)
	sendEvents(e, "a", "b")
	testutil.RequireNoError(t, loadTrait(t, e, valuesByID{"a": schema.Text("old"), "b": schema.Text("old")}))
	patchTrait(t, e, "a", schema.Text("next"))
	reader := enginetest.New(t, e.Options)
	findValues(t, reader, "a") // caches the catalog and the shard
	e.Erase("b")
	e.Maintain()
	if actual := findValues(t, reader, "a")["a"]; actual.Text != "next" {
		t.Fatalf("got %q, expected next", actual)
	}
}

func TestLongUniqueTextUsesBulkPath(t *testing.T) {
	loadCount := 0
	e := newEngine(t, &storetest.FaultInjector{Store: storetest.NewMemory(), Hook: func(w storetest.Write) error {
		if w.Method == "Load" {
			loadCount++
		}
		return nil
	}})
	values := valuesByID{}
	for i := range 6000 {
		values[fmt.Sprint("d", i)] = schema.Text(fmt.Sprintf("%s%04d", strings.Repeat("x", trait.MaxValueBytes-4), i))
	}
	ids := slices.Sorted(maps.Keys(values))
	sendEvents(e, ids[:3000]...)
	loadCount = 0
	testutil.RequireNoError(t, loadTrait(t, e, values))
	if actual := findValues(t, e, ids...); loadCount != 1 || !maps.Equal(actual, values) {
		t.Fatalf("got %d bulk loads and %d values, expected 1 load and the loaded values", loadCount, len(actual))
	}
	view, err := e.Index.Traits.OpenView(t.Context(), e.Journal.LastState(), "x", readLive(t, e))
	testutil.RequireNoError(t, err)
	if _, err := view.CountValues(t.Context(), readLive(t, e), 2999); !errors.Is(err, trait.ErrTooManyValues) {
		t.Fatalf("got the error %v, expected ErrTooManyValues", err)
	}
}
