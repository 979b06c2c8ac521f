package console_test

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"

	"spoor/app/server/console"
)

func sendRequest(handler http.Handler, method, url string, header ...string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(method, url, nil)
	if len(header) > 0 {
		r.Header.Set(header[0], header[1])
	}
	handler.ServeHTTP(w, r)
	return w
}

func TestHandlerServesAssetsAndDelegatesOtherRequests(t *testing.T) {
	handler := console.NewHandler(http.NotFoundHandler(), console.Options{})
	page := sendRequest(handler, http.MethodGet, "/")
	if policy := page.Header().Get("Content-Security-Policy"); page.Code != http.StatusOK || !strings.HasPrefix(policy, "default-src 'none';") ||
		strings.Contains(policy, "unsafe") || strings.Contains(policy, "http") {
		t.Errorf("got %d, with the policy %q", page.Code, policy)
	}
	if page.Header().Get("Cache-Control") != "no-cache" {
		t.Error("expected Cache-Control: no-cache, so that an upgrade replaces the page")
	}
	for _, other := range [][2]string{{http.MethodPost, "/"}, {http.MethodGet, "/v1/schema"}, {http.MethodGet, "/assets/"}, {http.MethodGet, "/assets/../console.go"}} {
		if w := sendRequest(handler, other[0], other[1]); w.Code != http.StatusNotFound {
			t.Errorf("%v did not reach the API", other)
		}
	}
}

func TestPageLoadsOneScriptAndOneStyleSheet(t *testing.T) {
	handler := console.NewHandler(http.NotFoundHandler(), console.Options{})
	var types []string
	for _, name := range regexp.MustCompile(`assets/[^"]+`).FindAllString(sendRequest(handler, http.MethodGet, "/").Body.String(), -1) {
		w := sendRequest(handler, http.MethodGet, "/"+name, "Accept-Encoding", "gzip")
		types = append(types, strings.TrimSuffix(w.Header().Get("Content-Type"), "; charset=utf-8"))
		if t.Logf("%s is sent in %d bytes", name, w.Body.Len()); w.Body.Len() == 0 || w.Body.Len() > 400_000 {
			t.Errorf("%s is empty or too large", name)
		}
	}
	if expected := []string{"text/javascript", "text/css", "image/svg+xml"}; !slices.Equal(types, expected) {
		t.Errorf("the page loads %v", types)
	}
}

func TestPolicyAllowsOnlyTileHost(t *testing.T) {
	o := console.Options{MapCredit: `"><b>`}
	for _, invalidURL := range []string{"tiles.example/{z}/{x}/{y}", "https://{s}.example/{z}/{x}/{y}", "https://u:secret@example/{z}/{x}/{y}",
		"https://example;script-src */{z}/{x}/{y}", "https://example/{z}/{x}", "javascript:{z}{x}{y}"} {
		if err := o.MapTiles.UnmarshalText([]byte(invalidURL)); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got error %v, expected one without the secret", invalidURL, err)
		}
	}
	if err := o.MapTiles.UnmarshalText([]byte("https://tiles.example:8443/{z}/{x}/{y}.png?style=a")); err != nil {
		t.Fatal(err)
	}
	page := sendRequest(console.NewHandler(http.NotFoundHandler(), o), http.MethodGet, "/")
	if policy := page.Header().Get("Content-Security-Policy"); !strings.HasSuffix(policy, "img-src 'self' https://tiles.example:8443") || strings.Count(policy, "example") != 1 {
		t.Errorf("the policy is %q", policy)
	}
	if strings.Contains(page.Body.String(), "<b>") {
		t.Error("MapCredit was not HTML-escaped")
	}
}
