package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"spoor/app/demo/city"
	"spoor/app/engine/enginetest"
	"spoor/app/export"
	"spoor/enrich"
	"spoor/ingest"
	"spoor/internal/testutil"
	"spoor/query"
	"spoor/schema"
	"spoor/store"
	"spoor/store/journal"
	"spoor/store/storetest"
)

func requireSuccess[T any](t testing.TB) func(T, error) T {
	return func(value T, err error) T {
		t.Helper()
		testutil.RequireNoError(t, err)
		return value
	}
}

func writeBackup(t testing.TB, e *enginetest.Engine) []byte {
	var file bytes.Buffer
	requireSuccess[Summary](t)(Write(t.Context(), e.Engine, &file))
	return file.Bytes()
}

func restoreBackup(t *testing.T, file []byte) *enginetest.Engine {
	e := enginetest.New(t, enginetest.Options{Buckets: 3})
	requireSuccess[Summary](t)(Restore(t.Context(), e.Engine, bytes.NewReader(file)))
	e = e.Restart()
	e.Verify()
	return e
}

func queryMembers(t *testing.T, e *enginetest.Engine, where string) []string {
	t.Helper()
	s := requireSuccess[*query.Segment](t)(e.Querier.QuerySegment(t.Context(), query.SegmentRequest{Where: where, Members: query.MaxLimit}))
	if len(s.Members) != int(s.Count) {
		t.Fatalf("%s has %d members and %d ids", where, s.Count, len(s.Members))
	}
	return s.Members
}

// dumpStore returns the store's contents as sorted lines.
func dumpStore(t *testing.T, e *enginetest.Engine) []string {
	var text strings.Builder
	requireSuccess[export.Summary](t)(export.Run(t.Context(), e.Engine, export.Options{Window: schema.UnboundedWindow(), Split: store.NewFullSplit()}, export.NewJSONLinesTarget(&text, e.Schema(), true)))
	err := errors.Join(
		e.Library.Scan(t.Context(), func(s enrich.Station) error { _, err := fmt.Fprintln(&text, s); return err }),
		ingest.ScanRejects(t.Context(), e.Journal.Store, "", func(r ingest.Reject) error { _, err := fmt.Fprintln(&text, r); return err }))
	requireSuccess[any](t)(nil, err)
	fmt.Fprintln(&text, e.Schema().Zone, requireSuccess[[]query.Label](t)(e.Querier.ListLabels(t.Context())), queryMembers(t, e, `label("ios")`))
	fmt.Fprintf(&text, "%q\n", requireSuccess[[]byte](t)(store.Get(t.Context(), e.Journal.Store, store.Control, store.NewRowKey("anyone's"), []byte("c"))))
	return slices.Sorted(strings.Lines(text.String()))
}

func formatEvent(device string) string {
	return fmt.Sprintf(`{"device":%q,"time":"2026-03-01T00:00:00Z","os":"ios"}`, device)
}

func TestRestoredStoreEqualsSource(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{Timezone: "Asia/Shanghai"})
	wifi, _, events := city.New(city.DefaultOptions(2000, 1)).GenerateFiles()
	lines := slices.Collect(strings.Lines(string(events)))
	e.ImportLibrary(string(wifi))
	for chunk := range slices.Chunk(lines[:1500], 500) {
		e.MustSendRecords(chunk...)
		e.Maintain()
	}
	e.MustSendRecords(formatEvent("purged"), formatEvent("unpurged"), formatEvent("kept"))
	requireSuccess[query.SavedLabel](t)(e.Querier.SaveSegment(t.Context(), "ios", `seen("os", "ios")`))
	e.Erase("purged")
	e.Maintain()
	e.MustSendRecords(lines[1200:]...)
	for i := range 600 { // 600 events are enough for an overflow block
		lines[i] = fmt.Sprintf(`{"device":"hot","time":%d,"n":%d}`, 1772323200+i, i)
	}
	e.MustSendRecords(lines[:600]...)
	requireSuccess[ingest.Outcome](t)(e.SendRecords(`{"device":"timeless"}`, `{"device":"unpurged"}`))
	requireSuccess[any](t)(nil, store.Put(t.Context(), e.Journal.Store, store.Control, store.NewRowKey("anyone's"), []byte("c"), []byte("v")))
	e.Erase("unpurged")

	copied := restoreBackup(t, writeBackup(t, e))
	e.Maintain()
	if got, expected := dumpStore(t, copied), dumpStore(t, e); !slices.Equal(got, expected) {
		t.Fatalf("the copy has %d lines, the store %d, and they differ", len(got), len(expected))
	}
	if got, expected := dumpStore(t, restoreBackup(t, writeBackup(t, e))), dumpStore(t, e); !slices.Equal(got, expected) {
		t.Fatalf("the copy of the compacted store has %d lines, the store %d, and they differ", len(got), len(expected))
	}
	copied.MustSendRecords(formatEvent("purged"), formatEvent("unpurged"), formatEvent("new"))
	copied.Maintain()
	copied.Verify()
	if got := queryMembers(t, copied, `seen("os", "ios") && !label("ios")`); !slices.Contains(got, "new") || slices.Contains(got, "purged") || slices.Contains(got, "unpurged") {
		t.Fatalf("after a replay, the unlabelled entities are %v", got)
	}
}

// hookedStore calls beforeScan before each Scan.
type hookedStore struct {
	store.Store
	beforeScan func()
}

func (s hookedStore) Scan(ctx context.Context, t store.Table, split store.Split, visit func(store.Cell) error) error {
	s.beforeScan()
	return s.Store.Scan(ctx, t, split, visit)
}

func TestBackupIsConsistentDuringIngestAndErasure(t *testing.T) {
	live, step := enginetest.New(t, enginetest.Options{}), 0
	for i := range 10 {
		live.MustSendRecords(formatEvent(fmt.Sprint("old", i)))
	}
	requireSuccess[query.SavedLabel](t)(live.Querier.SaveSegment(t.Context(), "ios", "true"))
	o := live.Options
	o.Store = hookedStore{o.Store, func() {
		live.MustSendRecords(formatEvent(fmt.Sprint("new", step)))
		live.Erase(fmt.Sprint("old", step))
		step++
	}}
	copied := restoreBackup(t, writeBackup(t, enginetest.New(t, o)))
	// The library is scanned last, after the erasures are read.
	expected := []string{fmt.Sprint("old", step-1)}
	for i := step; i < 10; i++ {
		expected = append(expected, fmt.Sprint("old", i))
	}
	if got := queryMembers(t, copied, `label("ios")`); !slices.Equal(got, expected) {
		t.Fatalf("got label members %v, expected %v", got, expected)
	}
	for i := range step {
		copied.MustSendRecords(formatEvent(fmt.Sprint("new", i)))
	}
	if got := queryMembers(t, copied, `!label("ios")`); len(got) != step {
		t.Fatalf("after a replay, the unlabelled entities are %v", got)
	}
	copied.Verify()
}

func writeSmallBackup(t testing.TB) []byte {
	e := enginetest.New(t, enginetest.Options{})
	e.MustSendRecords(formatEvent("a"))
	return writeBackup(t, e)
}

func TestVerifyRejectsCorruptBackup(t *testing.T) {
	file := writeSmallBackup(t)
	for at := range file {
		if Verify(bytes.NewReader(file[:at])) == nil {
			t.Fatalf("a backup truncated to %d of %d bytes passed verification", at, len(file))
		}
	}
	flipped := bytes.Clone(file)
	flipped[len(file)/2] ^= 4
	for expected, invalid := range map[string][]byte{
		"corrupt": flipped, "truncated": append(bytes.Clone(file), 'x'), "not a backup": []byte(formatEvent("a")),
		`version "2"`: bytes.Replace(file, []byte("1\n"), []byte("2\n"), 1),
	} {
		if err := Verify(bytes.NewReader(invalid)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected %s", err, expected)
		}
	}
}

func TestInterruptedRestoreLeavesStoreUnopenable(t *testing.T) {
	file := writeSmallBackup(t)
	for crashAt := 1; ; crashAt += 1 + crashAt/4 {
		o, writes := enginetest.New(t, enginetest.Options{}).Options, 0
		faultyOptions := o
		faultyOptions.Store = &storetest.FaultInjector{Store: o.Store, Hook: func(storetest.Write) error {
			if writes++; writes > crashAt {
				return errors.New("crashed")
			}
			return nil
		}}
		e := enginetest.New(t, faultyOptions)
		e.Workers = 1
		_, restoreErr := Restore(t.Context(), e.Engine, bytes.NewReader(file))
		if _, err := enginetest.Open(t, o); errors.Is(err, journal.ErrRestoring) != (restoreErr != nil) {
			t.Fatalf("at write %d, restoring gave %v and opening %v", crashAt, restoreErr, err)
		}
		if restoreErr == nil {
			return
		}
	}
}

func TestRestoreRejectsNonEmptyStore(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{})
	e.MustSendRecords(formatEvent("mine"))
	if _, err := Restore(t.Context(), e.Engine, bytes.NewReader(writeSmallBackup(t))); err == nil || !strings.Contains(err.Error(), "has data") {
		t.Fatalf("got %v", err)
	}
	if got := queryMembers(t, e.Restart(), "true"); !slices.Equal(got, []string{"mine"}) {
		t.Fatalf("the store has %v", got)
	}
}

// No record may cause a panic, even with a valid checksum.
func FuzzRecord(f *testing.F) {
	requireSuccess[any](f)(nil, eachRecord(bytes.NewReader(writeSmallBackup(f)), func(k recordKind, record []byte) error {
		f.Add(byte(k), bytes.Clone(record))
		return nil
	}))
	f.Fuzz(func(t *testing.T, k byte, record []byte) {
		x := newRestorer(enginetest.New(t, enginetest.Options{}).Engine)
		if x.restoreRecord(t.Context(), recordKind(k), record) == nil && !strings.Contains("HLEXRS", string(rune(k))) {
			t.Fatalf("a record of unknown kind %d was accepted", k)
		}
	})
}
