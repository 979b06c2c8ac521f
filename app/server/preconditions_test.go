package server

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"spoor/app/access"
	"spoor/app/engine/enginetest"
)

func TestConditionalWrites(t *testing.T) {
	for path, bodyFormat := range map[string]string{"/v1/rules/a": `{"expr":"count() > %d"}`, "/v1/labels/a": `{"where":"seen(\"os\", \"v%d\")"}`} {
		t.Run(path, func(t *testing.T) {
			h := newAPIHarness(t, enginetest.Options{}, Options{})
			var requestCount atomic.Int64
			put := func(header, tag string) (status int, newTag string) {
				w := h.sendRequest("", "PUT "+path, fmt.Sprintf(bodyFormat, requestCount.Add(1)), "Content-Type", "application/json", header, tag)
				return w.Code, w.Header().Get("ETag")
			}
			expectPut := func(expected int, header, tag string) string {
				t.Helper()
				status, newTag := put(header, tag)
				if status != expected || (newTag != "") != (status == http.StatusOK) {
					t.Fatalf("%s: %s: got %d with ETag %q, expected %d", header, tag, status, newTag, expected)
				}
				return newTag
			}
			getTag := func() string { return h.sendRequest("", "GET "+path, "").Header().Get("ETag") }

			expectPut(412, "If-Match", "*")
			first := expectPut(200, "If-None-Match", "*")
			expectPut(412, "If-None-Match", "*")
			expectPut(412, "If-None-Match", "W/"+first)
			expectPut(412, "If-Match", "W/"+first)
			expectPut(400, "If-Match", strings.Trim(first, `"`))
			expectPut(400, "If-Match", "")
			second := expectPut(200, "If-Match", `"other", `+first)
			expectPut(412, "If-Match", first)
			h.expectStatus(412, "", "DELETE "+path, "", "If-Match", first)
			if tag := getTag(); tag != second || tag == first {
				t.Fatalf("the ETag is %s, expected %s, which differs from %s", tag, second, first)
			}

			for range 5 {
				tag := getTag()
				var writers sync.WaitGroup
				var successCount atomic.Int64
				for range 8 {
					writers.Go(func() {
						if status, _ := put("If-Match", tag); status == http.StatusOK {
							successCount.Add(1)
						}
					})
				}
				if writers.Wait(); successCount.Load() != 1 {
					t.Fatalf("%d concurrent writes with one ETag succeeded, expected 1", successCount.Load())
				}
			}
			last := getTag()
			h.expectStatus(200, "", "DELETE "+path, "", "If-Match", last)
			expectPut(412, "If-Match", last)
		})
	}
}

func TestConditionalRollback(t *testing.T) {
	h := newAPIHarness(t, enginetest.Options{}, Options{})
	h.expectStatus(200, "", "PUT /v1/rules/a", `{"expr":"1"}`)
	h.expectStatus(200, "", "PUT /v1/rules/a", `{"expr":"2"}`)
	h.expectStatus(412, "", "POST /v1/rules/a/rollback", "", "If-Match", `"1"`)
	if tag := h.sendRequest("", "POST /v1/rules/a/rollback", "", "If-Match", `"2"`).Header().Get("ETag"); tag != `"1"` {
		t.Errorf(`the ETag after the rollback is %s, expected "1"`, tag)
	}
}

func TestLabelListHasETagsOnlyForAdmin(t *testing.T) {
	h := newAPIHarness(t, enginetest.Options{}, Options{})
	tag := h.sendRequest("", "PUT /v1/labels/a", "x\n", "Content-Type", "text/csv").Header().Get("ETag")
	for scope, expected := range map[access.Scope]bool{access.Admin: true, access.Count: false} {
		if body := h.expectStatus(200, h.createKeyWithScopes(scope), "GET /v1/labels", ""); strings.Contains(body, `"etags":{"a":`+strconv.Quote(tag)) != expected {
			t.Errorf("scope %s: got %s; expected the ETag %s: %t", scope, body, tag, expected)
		}
	}
}
