//go:build browser || cluster

package console_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"

	"spoor/internal/testutil"
	"spoor/query"
)

// fault delays or fails the requests whose URL contains urlSubstring.
type fault struct {
	urlSubstring string
	status       int           // the status to respond with, or 0 to delay the response
	removed      chan struct{} // closed to end the delay
}

// injectFault makes matching requests fail with status, or block if status is 0, until remove is called.
func (t *tab) injectFault(urlSubstring string, status int) (remove func()) {
	f := &fault{urlSubstring, status, make(chan struct{})}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.faults, t.allowedErrors = append(t.faults, f), append(t.allowedErrors, urlSubstring)
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.faults = slices.DeleteFunc(t.faults, func(other *fault) bool { return other == f })
		close(f.removed)
	}
}

func (t *tab) serveWithFaults(w http.ResponseWriter, r *http.Request) {
	t.mu.Lock()
	faults := slices.Clone(t.faults)
	t.mu.Unlock()
	for _, f := range faults {
		if !strings.Contains(r.URL.String(), f.urlSubstring) {
			continue
		}
		if f.status != 0 {
			detail := "injected failure"
			if f.status == http.StatusUnprocessableEntity {
				detail += ", or " + query.FormatRunAdvice("segment")
			}
			w.WriteHeader(f.status)
			_, _ = fmt.Fprintf(w, `{"detail":%q}`, detail) // the tab may have closed
			return
		}
		select {
		case <-f.removed:
		case <-t.ctx.Done():
			return
		}
	}
	t.api.ServeHTTP(w, r)
}

// callAPI sends a request such as "GET /v1/labels" as another client would, and decodes the JSON response into target unless it is nil.
func (t *tab) callAPI(request, body string, target any) {
	t.t.Helper()
	method, path, _ := strings.Cut(request, " ")
	w, r := httptest.NewRecorder(), httptest.NewRequest(method, t.url+path, strings.NewReader(body))
	r.Header.Set("Content-Type", "application/json")
	if t.api.ServeHTTP(w, r); w.Code != http.StatusOK {
		t.t.Fatalf("%s: status %d: %s", request, w.Code, w.Body)
	}
	if target != nil {
		testutil.RequireNoError(t.t, json.Unmarshal(w.Body.Bytes(), target))
	}
}

// countSegment returns the API's count of the entities that meet where.
func (t *tab) countSegment(where string) int {
	t.t.Helper()
	var segment query.Segment
	t.callAPI("POST /v1/segments/query", fmt.Sprintf(`{"where":%q}`, where), &segment)
	return int(segment.Count)
}

// waitForState waits until the first region that is a child of selector has a data-state.
func (t *tab) waitForState(selector, state string) {
	t.t.Helper()
	t.waitForScript(`document.querySelector(%s)?.dataset.state === %s`, selector+" > .region", state)
}

// refocusWindow simulates the user's return to the tab.
func (t *tab) refocusWindow() {
	t.t.Helper()
	t.waitForScript(`!document.querySelector("[aria-busy]") && dispatchEvent(new Event("focus"))`)
}
