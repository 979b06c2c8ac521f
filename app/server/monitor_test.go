package server

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"spoor/app/alert"
	"spoor/app/engine/enginetest"
)

func TestDeployFilesReferenceExportedMetrics(t *testing.T) {
	g := newAPIHarness(t, enginetest.Options{}, Options{})
	// The runner is never started, so it sends no requests.
	if _, err := g.Alerts.NewRunner(t.Context(), alert.Flags{Notify: []string{"ops=http://receiver.invalid"}}, 1); err != nil {
		t.Fatal(err)
	}
	g.expectStatus(200, "", "PUT /v1/rules/r", `{"expr":"count() > 1","notify":"ops"}`)
	g.expectStatus(200, "", "POST /v1/events", `{"device":"d","time":"2026-03-10T00:00:00Z"}`)
	g.engine.Maintain()
	g.Metrics.SetLag("events", "0", 1)
	scraped := g.expectStatus(200, "", "GET /metrics", "")
	if problems, err := promlint.New(strings.NewReader(scraped)).Lint(); err != nil || len(problems) > 0 {
		t.Errorf("%v, %v", problems, err)
	}
	if expected := `spoor_http_requests_total{code="200",route="postEvents"} 1`; !strings.Contains(scraped, expected) {
		t.Errorf("the metrics lack %s", expected)
	}
	for _, path := range []string{"deploy/prometheus/alerts.yaml", "deploy/grafana/dashboard.json", "docs/operations.md"} {
		text, err := os.ReadFile("../../" + path)
		names := regexp.MustCompile(`\b(spoor|go)_[a-z_]+`).FindAllString(string(text), -1)
		if err != nil || len(names) == 0 {
			t.Errorf("%s names no metric: %v", path, err)
		}
		for _, name := range names {
			if !regexp.MustCompile(`(?m)^` + name + `(_bucket)?[{ ]`).MatchString(scraped) {
				t.Errorf("%s names %s, which is not exported", path, name)
			}
		}
	}
}
