//go:build cluster

package clustertest

import (
	"context"
	"crypto/rand"
	"net/http"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"spoor/app/engine/enginetest"
	"spoor/app/modeltest"
	"spoor/ingest/stream/streamtest"
	"spoor/internal/testutil"
	"spoor/schema"
	"spoor/store/hbase"
	"spoor/store/journal"
)

// newNamespace returns the URL of an HBase store that does not exist yet.
func newNamespace(t testing.TB) *url.URL {
	u := &url.URL{Scheme: "hbase", Host: streamtest.GetAddress(2181), Path: "/test_" + rand.Text()[:10], RawQuery: "regions=1"}
	t.Cleanup(func() { testutil.WaitForSuccess(t, func() error { return hbase.Drop(context.Background(), u) }) })
	return u
}

// deployment is two consumers and a server on one store, with a reference model of its expected contents.
type deployment struct {
	*testing.T
	cliRunner
	topic     *topic
	harness   *modeltest.Harness
	consumers [2]*process
	serverURL *url.URL
}

const queryTimeout = 3 * time.Second

func newDeployment(t *testing.T, store, library string) *deployment {
	shape := modeltest.NewPhoneSpec()
	shape.RetentionDays = 15_000 // retention is long, since the subprocesses use the real clock
	s := &deployment{T: t, cliRunner: cliRunner{"--store", store, "--library", library}, topic: newTopic(t), harness: modeltest.NewHarness(t, shape, 1, enginetest.Options{})}
	s.harness.Engine.Options.Clock.Set(schema.FromTime(time.Now()))
	s.runCommand(t, "library", "import", writeFile(t, modeltest.GenerateLibraryCSV()), "--schema", writeFile(t, string(s.harness.Engine.Schema().Marshal())))
	s.startConsumers()
	server := s.startProcess(t, "serve", "--listen", "127.0.0.1:0", "--maintain-every", "0", "--query-timeout", queryTimeout.String())
	s.serverURL = &url.URL{Scheme: "http", Host: server.waitForAddress(t, "serving")}
	s.harness.SetHandler(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(s.serverURL) }})
	return s
}

func (d *deployment) startConsumers() {
	for i := range d.consumers {
		d.consumers[i] = d.startProcess(d, d.topic.getConsumeArgs()...)
	}
	d.topic.waitForMembers(d, len(d.consumers))
}

// injectFaultDuringIngest calls fault while sending events, some from new devices, and returns once all are visible.
func (d *deployment) injectFaultDuringIngest(fault func()) {
	d.harness.Generator.EntityCount += 15
	var sending sync.WaitGroup
	sendCtx, stop := context.WithCancel(d.Context())
	defer stop()
	sending.Go(func() {
		for ; sendCtx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			lines := d.harness.Generator.GenerateEvents(3)
			d.harness.Model.Add(lines...)
			if err := d.topic.sendLines(d.Context(), lines); err != nil && d.Context().Err() == nil {
				d.Error(err)
			}
		}
	})
	time.Sleep(time.Second)
	fault()
	time.Sleep(time.Second)
	stop()
	sending.Wait()
	testutil.WaitForSuccess(d, func() error {
		for _, consumer := range d.consumers {
			consumer.requireRunning(d)
		}
		return d.topic.runWithAdmin(d.topic.checkCommitted)
	})
	time.Sleep(journal.MaxStaleness)
}

// verifyRecovery injects fault, then compares the server's responses with the model's.
func (d *deployment) verifyRecovery(name string, fault func()) {
	startTime := time.Now()
	d.Log(name)
	d.injectFaultDuringIngest(fault)
	d.harness.Check(3)
	locatedCount, station := 0, regexp.MustCompile(`14:e4:dd:..:..:cc`)
	for _, event := range d.harness.Model.Events() {
		if bssid := station.FindString(event); bssid != "" && strings.Contains(modeltest.GenerateLibraryCSV(), bssid) {
			if locatedCount++; !strings.Contains(event, `"position"`) {
				d.Fatalf("an event that observed a known station has no position: %s", event)
			}
		}
	}
	if locatedCount == 0 {
		d.Fatal("no event observed a known station")
	}
	d.Logf("matched the model after %s, with %d events", time.Since(startTime).Round(time.Second), len(d.harness.Model.Events()))
}

// expectUnavailable checks that queries return 503, and neither block nor use caches, while the store is unavailable.
func (d *deployment) expectUnavailable() {
	time.Sleep(journal.MaxStaleness)
	var requests sync.WaitGroup
	for path, body := range map[string]string{
		"/v1/segments/query":        `{"where": "seen(\"app\", \"shop\")"}`,
		"/v1/entities/device/batch": `{"ids": ["` + modeltest.FormatEntityID(0) + `"]}`,
	} {
		requests.Go(func() {
			client := http.Client{Timeout: queryTimeout + 2*time.Second}
			response, err := client.Post(d.serverURL.String()+path, "application/json", strings.NewReader(body))
			if err != nil {
				d.Errorf("request failed during the outage: %v", err)
			} else if _ = response.Body.Close(); response.StatusCode != http.StatusServiceUnavailable {
				d.Errorf("during the outage, %s returned %s, expected 503", path, response.Status)
			}
		})
	}
	requests.Wait()
}
