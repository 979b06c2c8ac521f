package server

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"spoor/app/access"
	"spoor/app/alert"
	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
)

func TestLiveLabelPostsChangesAsTimePasses(t *testing.T) {
	h, posts := newAPIHarness(t, enginetest.Options{}, Options{}), make(chan map[string]any, 10)
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var post map[string]any
		_ = json.NewDecoder(r.Body).Decode(&post) // expectPost reports an invalid body
		posts <- post
	}))
	defer receiver.Close()
	expectPost := func(change string) {
		t.Helper()
		select {
		case post := <-posts:
			if post["label"] != "recent" || post["entity"] != "d" || post["change"] != change || post["key"] == "" || post["rule"] != nil {
				t.Fatalf("got %v, expected that d %s", post, change)
			}
		case <-time.After(time.Minute):
			t.Fatalf("no post says that d %s", change)
		}
	}
	runner, err := h.Alerts.NewRunner(t.Context(), alert.Flags{Notify: []string{"ops=" + receiver.URL}}, 1)
	testutil.RequireNoError(t, err)
	h.engine.MustSendRecords(`{"device":"d","time":"2026-03-10T11:59:00Z"}`)
	const put, where = "PUT /v1/labels/recent", `{"where":"seen({}, \"-10m\", \"now\")"`
	for _, invalid := range []string{`,"notify":"ops"}`, `,"refresh":"1ms"}`, `,"refresh":"1m","notify":"typo"}`, `,"refresh":"1m","notify":"http://x"}`} {
		h.expectStatus(http.StatusBadRequest, "", put, where+invalid, "Content-Type", "application/json")
	}
	const definition = where + `,"refresh":"1m","notify":"ops"}`
	saved := h.sendRequest("", put, definition, "Content-Type", "application/json", "If-None-Match", "*")
	if !strings.Contains(saved.Body.String(), `"count":1`) {
		t.Fatalf("got %s", saved.Body)
	}
	h.expectStatus(http.StatusPreconditionFailed, "", put, definition, "Content-Type", "application/json", "If-None-Match", "*")

	var background sync.WaitGroup
	defer background.Wait()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	background.Go(func() { runner.Run(ctx) })
	background.Go(func() { h.LiveLabels().Run(ctx) })
	expectPost("entered")
	h.engine.Options.Clock.Advance(time.Hour)
	expectPost("left")

	admin, counter := h.createKeyWithScopes(access.Admin), h.createKeyWithScopes(access.Count)
	if body := h.expectStatus(http.StatusOK, admin, "GET /v1/labels", ""); !strings.Contains(body, `"refresh":"1m","notify":"ops","refreshed":"2026-03-10T13:00:00.000Z"`) {
		t.Errorf("got the labels %s", body)
	}
	if body := h.expectStatus(http.StatusOK, counter, "GET /v1/labels", ""); strings.Contains(body, "where") {
		t.Errorf("a count-only key got the labels %s", body)
	}
	if body := h.expectStatus(http.StatusOK, admin, "GET /v1/labels/recent/changes?limit=1", ""); !strings.Contains(body, `"change":"left"`) || !strings.Contains(body, `"next"`) {
		t.Errorf("got the changes %s", body)
	}
	// A refresh keeps the ETag.
	h.expectStatus(http.StatusOK, admin, put, definition, "Content-Type", "application/json", "If-Match", saved.Header().Get("ETag"))
	h.expectStatus(http.StatusPreconditionFailed, admin, put, definition, "Content-Type", "application/json", "If-Match", saved.Header().Get("ETag"))
}
