package query_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
	"spoor/query"
	"spoor/query/match"
	"spoor/schema"
	"spoor/store"
	"spoor/store/storetest"
)

const modelStartSeconds = 1_772_323_200 // 2026-03-01

type modelEvent struct {
	Device string   `json:"device"`
	ID     int      `json:"id"`
	Time   int      `json:"time"`
	Event  string   `json:"event"`
	OS     string   `json:"os,omitempty"`
	Tags   []string `json:"tags,omitempty"`
	Amount int      `json:"amount,omitempty"`
}

// listValues returns "" for a dimension without a value, since that sorts first as null does.
func (e *modelEvent) listValues(dimension string) []string {
	if dimension == "tags" && e.Tags != nil {
		return slices.Compact(slices.Sorted(slices.Values(e.Tags)))
	}
	hour := schema.Time(e.Time / 3600 * 3600_000)
	return []string{map[string]string{"time": hour.String(), "device": e.Device, "event": e.Event, "os": e.OS}[dimension]}
}

// newModelStore compacts two thirds of the events, and then sends the last two thirds.
func newModelStore(t *testing.T, random *rand.Rand, eventCount, deviceCount int) (*enginetest.Engine, []modelEvent) {
	events, lines := make([]modelEvent, eventCount), make([]string, eventCount)
	for i := range events {
		events[i] = modelEvent{Device: fmt.Sprint("d", random.IntN(deviceCount)), ID: i, Time: modelStartSeconds + 60*random.IntN(240),
			Event: string(rune('a' + random.IntN(3))), OS: []string{"", "ios", "android"}[random.IntN(3)], Amount: random.IntN(2) * (random.IntN(100) - 20)}
		for range random.IntN(3) {
			events[i].Tags = append(events[i].Tags, fmt.Sprint("t", random.IntN(3)))
		}
		line, err := json.Marshal(events[i])
		testutil.RequireNoError(t, err)
		lines[i] = string(line)
	}
	e := enginetest.New(t, enginetest.Options{Clock: enginetest.NewClock("2026-03-10T00:00:00Z")})
	e.MustSendRecords(lines[:2*eventCount/3]...)
	e.Maintain()
	e.MustSendRecords(lines[eventCount/3:]...)
	return e, events
}

// pickCohort returns a random filter and the events that it selects.
func pickCohort(random *rand.Rand, all []modelEvent) (filter query.CohortFilter, events []modelEvent) {
	from, to := modelStartSeconds+60*random.IntN(100), modelStartSeconds+60*(100+random.IntN(150))
	filter = query.CohortFilter{From: fmt.Sprint(from), To: fmt.Sprint(to)}
	hasIOS, mode := map[string]bool{}, random.IntN(3)
	for _, e := range all {
		hasIOS[e.Device] = hasIOS[e.Device] || e.OS == "ios"
	}
	filter.Where = []string{"", `seen("os", "ios")`, `!seen("os", "ios")`}[mode]
	return filter, slices.DeleteFunc(slices.Clone(all), func(e modelEvent) bool {
		return e.Time < from || e.Time >= to || mode != 0 && hasIOS[e.Device] != (mode == 1)
	})
}

type modelRow struct {
	key     []string
	metrics []any // int, float64 or nil
	devices []string
}

func listModelMetrics() []string {
	return []string{"events", "entities", "distinct(tags)", "sum(amount)", "min(amount)", "max(amount)", "mean(amount)"}
}

func computeModelRow(key []string, events []modelEvent) modelRow {
	devices, tags, sum := map[string]bool{}, map[string]bool{}, 0
	var amounts []int
	for _, e := range events {
		devices[e.Device], sum = true, sum+e.Amount
		for _, tag := range e.Tags {
			tags[tag] = true
		}
		if e.Amount != 0 {
			amounts = append(amounts, e.Amount)
		}
	}
	row := modelRow{key, []any{len(events), len(devices), len(tags), sum, nil, nil, nil}, slices.Sorted(maps.Keys(devices))}
	if amounts != nil {
		copy(row.metrics[4:], []any{slices.Min(amounts), slices.Max(amounts), float64(sum) / float64(len(amounts))})
	}
	return row
}

func computeModelRows(events []modelEvent, columns, key []string) (rows []modelRow) {
	if len(columns) == 0 {
		return []modelRow{computeModelRow(key, events)}
	}
	groups := map[string][]modelEvent{}
	for _, e := range events {
		for _, value := range e.listValues(columns[0]) {
			groups[value] = append(groups[value], e)
		}
	}
	for _, value := range slices.Sorted(maps.Keys(groups)) {
		rows = append(rows, computeModelRows(groups[value], columns[1:], append(slices.Clip(key), value))...)
	}
	return rows
}

func formatJSON(t *testing.T, value any) string {
	text, err := json.Marshal(value)
	testutil.RequireNoError(t, err)
	return string(text)
}

func listLabelIDs(t *testing.T, e *enginetest.Engine, name string) []string {
	segment, err := e.Querier.QuerySegment(t.Context(), query.SegmentRequest{Where: fmt.Sprintf("label(%q)", name), Members: query.MaxLimit})
	testutil.RequireNoError(t, err)
	return segment.Members
}

func TestAggregateAgreesWithModel(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	e, all := newModelStore(t, random, 900, 200)
	for range 60 {
		filter, events := pickCohort(random, all)
		r := query.AggregateRequest{CohortFilter: filter, Metrics: listModelMetrics(), Limit: 20 + random.IntN(200)}
		if random.IntN(2) == 0 {
			r.Match, events = match.Spec{"event": []byte(`["a", "b"]`)}, slices.DeleteFunc(events, func(e modelEvent) bool { return e.Event == "c" })
		}
		for _, i := range random.Perm(4)[:random.IntN(4)] {
			r.GroupBy = append(r.GroupBy, []string{"device", "event", "os", "tags"}[i])
		}
		columns := r.GroupBy
		if random.IntN(2) == 0 {
			r.Step, columns = "1h", append([]string{"time"}, columns...)
		}
		rows := computeModelRows(events, columns, nil)
		if index := random.IntN(6); index < 4 {
			r.OrderBy = r.Metrics[index]
			slices.SortStableFunc(rows, func(a, b modelRow) int { return cmp.Compare(b.metrics[index].(int), a.metrics[index].(int)) })
		}
		var expected [][]any
		for _, row := range rows {
			cells := make([]any, len(row.key))
			for i, value := range row.key {
				if value != "" {
					cells[i] = value
				}
			}
			expected = append(expected, append(cells, row.metrics...))
		}
		savedIndex := random.IntN(len(rows))
		r.Save = &query.AggregateSave{Label: "row"}
		testutil.RequireNoError(t, json.Unmarshal([]byte(formatJSON(t, expected[savedIndex][:len(columns)])), &r.Save.Row))
		var actual [][]schema.Value
		for isFirst := true; isFirst || r.Cursor != ""; isFirst = false {
			page, err := e.Querier.QueryAggregate(t.Context(), r)
			testutil.RequireNoError(t, err)
			actual, r.Cursor = append(actual, page.Rows...), page.Next
		}
		if formatJSON(t, actual) != formatJSON(t, expected) || !slices.Equal(listLabelIDs(t, e, "row"), rows[savedIndex].devices) {
			t.Fatalf("%s:\ngot      %.600s, label %v\nexpected %.600s, label %v",
				formatJSON(t, r), formatJSON(t, actual), listLabelIDs(t, e, "row"), formatJSON(t, expected), rows[savedIndex].devices)
		}
	}
}

func TestFunnelAgreesWithModel(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 0))
	e, all := newModelStore(t, random, 900, 60)
	for range 30 {
		filter, events := pickCohort(random, all)
		names, minutes := []string{"a", "b", "c", "a"}[random.IntN(2):][:3], 1+random.IntN(90)
		r := query.FunnelRequest{CohortFilter: filter, Within: fmt.Sprint(minutes, "m"), Save: &query.FunnelSave{Label: "step", Step: 2, Dropped: random.IntN(2) == 0}}
		for _, name := range names {
			r.Steps = append(r.Steps, match.Spec{"event": schema.AppendString(nil, name)})
		}
		depths := map[string]int{}
		var extend func(first, last modelEvent, depth int)
		extend = func(first, last modelEvent, depth int) {
			depths[first.Device] = max(depths[first.Device], depth)
			for _, next := range events {
				if depth < 3 && next.Device == first.Device && next.Event == names[depth] && next.Time >= last.Time && next.Time <= first.Time+60*minutes {
					extend(first, next, depth+1)
				}
			}
		}
		for _, first := range events {
			if first.Event == names[0] {
				extend(first, first, 1)
			}
		}
		var expected, actual [3]uint64
		var saved []string
		for _, device := range slices.Sorted(maps.Keys(depths)) {
			for i := range depths[device] {
				expected[i]++
			}
			if depths[device] == 2 || depths[device] == 3 && !r.Save.Dropped {
				saved = append(saved, device)
			}
		}
		result, err := e.Querier.QueryFunnel(t.Context(), r)
		testutil.RequireNoError(t, err)
		for i, step := range result.Steps {
			actual[i] = step.Count
		}
		if actual != expected || !slices.Equal(listLabelIDs(t, e, "step"), saved) {
			t.Fatalf("%s: got %v, label %v; expected %v, label %v", formatJSON(t, r), actual, listLabelIDs(t, e, "step"), expected, saved)
		}
	}
}

func TestFunnelOptions(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{Clock: enginetest.NewClock("2026-03-01T00:01:00Z")})
	// Each item is an event, its second and its session.
	for device, history := range map[string]string{
		"ios1": "a,0,1 b,10,1 c,11,1", "ios2": "a,0,1 x,1,1 b,3,1", "android1": "a,0,1 b,4,2", "android2": "a,50,1", "android3": "b,0,1",
	} {
		for item := range strings.FieldsSeq(history) {
			parts := strings.Split(item, ",")
			e.MustSendRecords(fmt.Sprintf(`{"device":%q,"os":%q,"event":%q,"time":"2026-03-01T00:00:%02sZ","session":%s}`, device, device[:len(device)-1], parts[0], parts[1], parts[2]))
		}
	}
	e.Maintain()
	for options, expected := range map[string]string{
		`"within":"20s"`: "1,4,,0 2,3,4,1 3,1,1,0",
		`"within":"1h"`:  "1,4,,0 2,3,4,1 3,1,1,2",
		`"within":"20s","to":"2026-03-01T00:00:10Z"`: "1,3,,0 2,2,3.5,1 3,0,,2",
		`"step_within":["4s",""]`:                    "1,4,,0 2,2,3.5,0 3,0,,2",
		`"within":"20s","exclude":[{"event":"x"}]`:   "1,4,,0 2,2,7,1 3,1,1,0",
		`"within":"20s","constant":"session"`:        "1,4,,0 2,2,6.5,1 3,1,1,0",
		`"within":"20s","breakdown":"os"`:            "android,1,2,,0 android,2,1,4,1 android,3,0,,0 ios,1,2,,0 ios,2,2,6.5,0 ios,3,1,1,0",
	} {
		var r query.FunnelRequest
		testutil.RequireNoError(t, json.Unmarshal([]byte(`{"steps":[{"event":"a"},{"event":"b"},{"event":"c"}],`+options+"}"), &r))
		result, err := e.Querier.QueryFunnel(t.Context(), r)
		testutil.RequireNoError(t, err)
		var text strings.Builder
		testutil.RequireNoError(t, result.ToTable().WriteCSV(&text))
		if actual := strings.Join(strings.Fields(text.String())[1:], " "); actual != expected {
			t.Errorf("%s: got %s, expected %s", options, actual, expected)
		}
	}
}

// stallingStore ends each scan of events with a timeout, after its cells if hasProgress is set.
type stallingStore struct {
	store.Store
	hasProgress bool
}

func (s *stallingStore) Scan(ctx context.Context, t store.Table, split store.Split, visit func(store.Cell) error) error {
	if s.hasProgress || t != store.Events {
		if err := s.Store.Scan(ctx, t, split, visit); err != nil || t != store.Events {
			return err
		}
	}
	return context.DeadlineExceeded
}

func TestRareIndexedMatchNeedsNoTableScan(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{Store: &stallingStore{Store: storetest.NewMemory()}})
	for i := range 5 {
		e.MustSendRecords(fmt.Sprintf(`{"device":"d%d","time":%d,"app":"app%[1]d"}`, i, modelStartSeconds))
	}
	result, err := e.Querier.QueryAggregate(t.Context(), query.AggregateRequest{Match: match.Spec{"app": []byte(`"app1"`)}, GroupBy: []string{"device"}})
	testutil.RequireNoError(t, err)
	if actual := fmt.Sprint(result.Rows); actual != "[[d1 1 1]]" {
		t.Errorf("got rows %s", actual)
	}
}

func TestTimeoutIsALimitOnlyIfTheScanMadeProgress(t *testing.T) {
	s := &stallingStore{Store: storetest.NewMemory()}
	e := enginetest.New(t, enginetest.Options{Store: s, Salt: "fixed"})
	var lines []string
	for i := range 3000 {
		lines = append(lines, fmt.Sprintf(`{"device":"d%d","time":%d}`, i, modelStartSeconds))
	}
	e.MustSendRecords(lines...)
	for _, s.hasProgress = range []bool{false, true} {
		if _, err := e.Querier.QueryAggregate(t.Context(), query.AggregateRequest{}); err == nil || errors.Is(err, query.ErrLimitExceeded) != s.hasProgress {
			t.Errorf("with progress %t: got error %v", s.hasProgress, err)
		}
	}
}
