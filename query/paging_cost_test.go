package query_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
	"spoor/query"
	"spoor/store"
	"spoor/store/storetest"
)

const pagedStation = "a4:00:00:00:00:01"

// readCountingStore counts the reads of events and postings.
type readCountingStore struct {
	store.Store
	readCount atomic.Int64
}

func (s *readCountingStore) Read(ctx context.Context, table store.Table, ranges []store.Range, visit func(int, []byte, []byte) error) error {
	if table == store.Events || table == store.Postings {
		s.readCount.Add(1)
	}
	return s.Store.Read(ctx, table, ranges, visit)
}

// pageFunc returns the items of one page as text, and the next cursor.
type pageFunc func(query.Paging) (items []string, next string)

func listAllPages(getPage pageFunc, paging query.Paging) (all []string) {
	for {
		items, next := getPage(paging)
		if all, paging.Cursor = append(all, items...), next; next == "" {
			return all
		}
	}
}

func makeValuesPager(t *testing.T, q *query.Querier, subject query.Subject, dimension string) pageFunc {
	return func(paging query.Paging) (items []string, next string) {
		page, err := q.GetValues(t.Context(), subject, query.ValuesOptions{Dimension: dimension, Paging: paging})
		testutil.RequireNoError(t, err)
		for _, value := range page.Values {
			items = append(items, fmt.Sprintf("%q %d", value.Value.String(), value.Count))
		}
		return items, page.Next
	}
}

func makeTimelinePager(t *testing.T, q *query.Querier, subject query.Subject, ascending bool) pageFunc {
	return func(paging query.Paging) (items []string, next string) {
		text, next, err := q.AppendTimeline(t.Context(), []byte("["), subject, query.TimelineOptions{Ascending: ascending, Paging: paging})
		var events []json.RawMessage
		if err != nil || json.Unmarshal(append(text, ']'), &events) != nil {
			t.Fatalf("page %s, error %v", text, err)
		}
		for _, event := range events {
			items = append(items, string(event))
		}
		return items, next
	}
}

// openPagedStore stores 300 visitors of a station and 300 events of one device, all in one
// millisecond, between an earlier and a later event of each.
func openPagedStore(t *testing.T) (*enginetest.Engine, *readCountingStore) {
	countingStore := &readCountingStore{Store: storetest.NewMemory()}
	e := enginetest.New(t, enginetest.Options{Store: countingStore, Clock: enginetest.NewClock("2026-03-03T12:00:00Z")})
	var lines []string
	for i := range 302 {
		seconds := 1772344800 + map[int]int{0: -1, 301: 86400}[i]
		lines = append(lines, fmt.Sprintf(`{"device":"d%03d","time":%d,"wifi":%q}`, i, seconds, pagedStation),
			fmt.Sprintf(`{"device":"hot","time":%d,"n":%d}`, seconds, i))
	}
	e.MustSendRecords(lines...)
	e.Maintain()
	return e, countingStore
}

func TestPagingReadsAListAConstantNumberOfTimes(t *testing.T) {
	e, countingStore := openPagedStore(t)
	station, device := newSubject("wifi", pagedStation), newSubject("device", "hot")
	for name, getPage := range map[string]pageFunc{
		"visitors":           makeValuesPager(t, e.Querier, station, "device"),
		"values":             makeValuesPager(t, e.Querier, device, "n"),
		"station ascending":  makeTimelinePager(t, e.Querier, station, true),
		"station descending": makeTimelinePager(t, e.Querier, station, false),
		"device ascending":   makeTimelinePager(t, e.Querier, device, true),
		"device descending":  makeTimelinePager(t, e.Querier, device, false),
	} {
		countingStore.readCount.Store(0)
		expected := listAllPages(getPage, query.Paging{Limit: 1000})
		singlePageReads := countingStore.readCount.Swap(0)
		actual := listAllPages(getPage, query.Paging{Limit: 3})
		if len(expected) != 302 || !slices.Equal(actual, expected) {
			t.Errorf("%s: %d items in pages differ from the %d in one page", name, len(actual), len(expected))
		}
		if reads := countingStore.readCount.Load(); reads > 20*singlePageReads {
			t.Errorf("%s: 101 pages took %d reads, and one whole page %d", name, reads, singlePageReads)
		}
	}
}

func TestLaterPagesOmitAnErasedEntity(t *testing.T) {
	e, _ := openPagedStore(t)
	station := newSubject("wifi", pagedStation)
	for id, getPage := range map[string]pageFunc{"d100": makeValuesPager(t, e.Querier, station, "device"), "d200": makeTimelinePager(t, e.Querier, station, true)} {
		paging, hasID := query.Paging{Limit: 2}, func(item string) bool { return strings.Contains(item, `"`+id+`"`) }
		for range 3 {
			_, paging.Cursor = getPage(paging)
		}
		before := listAllPages(getPage, paging)
		paging.Cursor = ""
		for range 3 {
			_, paging.Cursor = getPage(paging)
		}
		e.Erase(id)
		after := listAllPages(getPage, paging)
		if !slices.ContainsFunc(before, hasID) || !slices.Equal(after, slices.DeleteFunc(before, hasID)) {
			t.Errorf("after erasing %s the remaining pages are %v", id, after)
		}
	}
}
