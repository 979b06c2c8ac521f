package server

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"spoor/app/access"
	"spoor/app/engine/enginetest"
	"spoor/bitmap"
	"spoor/internal/testutil"
	"spoor/query"
)

// newCountClient returns a function that sends requests with a count-only key to a store of 205 devices.
// Each has its own app, and the first 200 have one of 8 models and one of 8 access points.
func newCountClient(t *testing.T) func(request, body string, response any) {
	g := newAPIHarness(t, enginetest.Options{Salt: "fixed"}, Options{})
	var lines []string
	for i := range 205 {
		fields := fmt.Sprintf(`"app":"app%d","os":"ios"`, i)
		if i < 200 {
			fields += fmt.Sprintf(`,"model":"m%d","wifi":[{"bssid":"14:e4:dd:20:19:0%[1]d"}]`, i%8)
		}
		for _, day := range []string{"01", "02"} {
			lines = append(lines, fmt.Sprintf(`{"device":"d%d","time":"2026-03-%sT00:00:00Z",%s}`, i, day, fields))
		}
	}
	g.engine.MustSendRecords(lines...)
	g.expectStatus(200, "", "PUT /v1/labels/all", `{"where":"true"}`, "Content-Type", "application/json")
	secret := g.createKey(access.Key{Scopes: []access.Scope{access.Count}, MinCount: 10})
	return func(request, body string, response any) {
		testutil.RequireNoError(t, json.Unmarshal([]byte(g.expectStatus(200, secret, request, body)), response))
	}
}

func TestCountOnlyKeyGetsOneNoisyCountForEachSet(t *testing.T) {
	send := newCountClient(t)
	querySegment := func(body string) (segment query.Segment) {
		send("POST /v1/segments/query", body, &segment)
		return segment
	}
	total := querySegment(`{"where":"true"}`).Count
	if total%10 != 0 || total < 190 || total > 220 {
		t.Fatalf("205 devices have count %d", total)
	}
	var top query.TopValues
	var labels Labels
	var trend query.Trend
	send("GET /v1/dimensions/os", "", &top)
	send("GET /v1/labels", "", &labels)
	send("POST /v1/segments/trend", `{"where":"true","from":"2026-03-01","to":"2026-03-03"}`, &trend)
	for source, count := range map[string]uint64{
		"rephrased": querySegment(`{"where":"seen('os','ios') || false"}`).Count,
		"breakdown": querySegment(`{"where":"true","breakdown":"os"}`).Breakdown[0].Count,
		"top value": top.Values[0].Count, "label": labels.Labels[0].Count,
		"active": trend.Days[0].Active, "new": trend.Days[0].New, "returned": trend.Days[0].Returned[0],
	} {
		if count != total {
			t.Errorf("%s count is %d, expected %d as for the same set in a segment", source, count, total)
		}
	}

	differences := map[int]bool{}
	for i := range 60 {
		differences[int(total)-int(querySegment(fmt.Sprintf(`{"where":"!seen('app','app%d')"}`, i)).Count)] = true
	}
	if differences[1] || len(differences) < 2 {
		t.Errorf("excluding one device changes the count by %v, expected varying multiples of 10", differences)
	}

	for dimension, prefix := range map[string]string{"model": "m", "wifi": "14:e4:dd:20:19:0"} {
		valueCounts := querySegment(fmt.Sprintf(`{"where":"true","breakdown":%q}`, dimension)).Breakdown
		if len(valueCounts) != 8 || !slices.IsSortedFunc(valueCounts, func(a, b bitmap.Share) int { return cmp.Compare(b.Count, a.Count) }) {
			t.Fatalf("breakdown by %s is %v, expected 8 values in order of noisy count", dimension, valueCounts)
		}
		for _, valueCount := range valueCounts {
			model := "m" + valueCount.Value.String()[len(prefix):]
			if expected := querySegment(fmt.Sprintf(`{"where":"seen('model','%s')"}`, model)).Count; valueCount.Count != expected {
				t.Errorf("%s %s has count %d, expected %d", dimension, valueCount.Value, valueCount.Count, expected)
			}
		}
		if first := querySegment(fmt.Sprintf(`{"where":"true","breakdown":%q,"limit":2}`, dimension)).Breakdown; !slices.Equal(first, valueCounts[:2]) {
			t.Errorf("limit 2 gives %v, expected the start of %v", first, valueCounts)
		}
	}
}
