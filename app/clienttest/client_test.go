package clienttest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"spoor/app/server/servertest"
	"spoor/client"
	"spoor/internal/testutil"
)

func TestClientMethodsRoundTrip(t *testing.T) {
	const eventCount = 1500 // eventCount exceeds the page size
	url, key := servertest.StartServer(t)
	c, ctx, start := &client.Client{URL: url + "/", Key: key}, t.Context(), time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)
	phone := client.Entity{Type: "device", ID: "a/b ?#%é"}
	events := []client.Event{{"device": "..", "time": start, "os": "android"}, {"device": "no time"}}
	for i := range eventCount {
		events = append(events, client.Event{"device": phone.ID, "time": start.Add(time.Duration(i) * time.Second), "os": "ios", "order": int64(1)<<60 + int64(i)})
	}
	receipt, err := c.Send(ctx, events...)
	if testutil.RequireNoError(t, err); receipt.Accepted != eventCount+1 || len(receipt.Rejected) != 1 || receipt.Rejected[0].Line != 2 {
		t.Errorf("the receipt is %+v", receipt)
	}

	p, err := c.Profile(ctx, phone, client.Window{To: "2026-03-01T08:00:10+08:00"}, "os")
	if testutil.RequireNoError(t, err); p.Events != 10 || !p.First.Equal(start) || len(p.Dimensions) != 1 || p.Dimensions["os"].Values[0].Count != 10 {
		t.Errorf("the profile is %+v", p)
	}
	remaining, values := int64(eventCount), 0
	for event, err := range c.Timeline(ctx, phone, client.Window{}) {
		testutil.RequireNoError(t, err)
		if remaining--; event["order"] != json.Number(fmt.Sprint(1<<60+remaining)) {
			t.Fatalf("with %d events remaining, got %v", remaining, event)
		}
	}
	for _, err := range c.Values(ctx, phone, client.Window{}, "order") {
		testutil.RequireNoError(t, err)
		values++
	}
	if remaining != 0 || values != eventCount {
		t.Errorf("%d events are missing, and %d values were listed", remaining, values)
	}

	s, err := c.Segment(ctx, client.SegmentQuery{Where: `seen("os", "ios")`, Breakdown: "os", Members: 5})
	if testutil.RequireNoError(t, err); s.Count != 1 || s.Breakdown[0].Value != "ios" || !slices.Equal(s.Members, []string{phone.ID}) {
		t.Errorf("the segment is %+v", s)
	}
	testutil.RequireNoError(t, c.Do(ctx, http.MethodPut, "/v1/rules/system", map[string]string{"expr": `latest("os")`}, new(any)))
	r, err := c.Rule(ctx, "system", "..", "")
	if testutil.RequireNoError(t, err); r != (client.Result{Result: "android", Version: 1}) {
		t.Errorf("the result is %+v", r)
	}

	if known, err := c.Erase(ctx, phone); !known || err != nil {
		t.Errorf("erasing: %t, %v", known, err)
	}
	if _, err := c.Profile(ctx, phone, client.Window{}); !client.IsNotFound(err) {
		t.Errorf("after erasing: %v", err)
	}
}

func TestClientRetriesOnly429And503(t *testing.T) {
	for status, expected := range map[int]int32{503: 2, 429: 2, 400: 1, 500: 1} {
		var attempts atomic.Int32
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if body, _ := io.ReadAll(r.Body); string(body) == `[{"a":1}]` {
				attempts.Add(1)
			}
			http.Error(w, "<html>", status)
		}))
		_, err := (&client.Client{URL: server.URL, Attempts: 2}).Send(t.Context(), client.Event{"a": 1})
		if apiErr, ok := errors.AsType[*client.Error](err); !ok || apiErr.Status != status || attempts.Load() != expected {
			t.Errorf("status %d: %v, after %d attempts", status, err, attempts.Load())
		}
		server.Close()
	}
}
