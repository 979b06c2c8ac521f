package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"

	"spoor/internal/testutil"
	"spoor/store/pebble"
)

// cliHarness runs commands in-process on one embedded store.
type cliHarness struct {
	*testing.T
	dir string
}

func newCLIHarness(t *testing.T) cliHarness {
	return cliHarness{t, filepath.Join(t.TempDir(), "store")}
}

// expectCommand runs line, and checks its exit code and that its output contains each of texts.
func (h cliHarness) expectCommand(code int, line, input string, texts ...string) string {
	h.Helper()
	var out syncBuffer
	if got := Run(h.Context(), strings.Fields(line+" --store "+h.dir), strings.NewReader(input), &out, &out); got != code {
		h.Fatalf("%s: exit code %d, expected %d:\n%s", line, got, code, &out)
	}
	for _, text := range texts {
		if !strings.Contains(out.String(), text) {
			h.Errorf("%s: expected %s in:\n%s", line, text, &out)
		}
	}
	return out.String()
}

// syncBuffer is an output buffer that is safe for concurrent use.
type syncBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// backgroundCommand is a command that runs concurrently with the test.
type backgroundCommand struct {
	syncBuffer
	t           *testing.T
	stop        context.CancelFunc
	waitForExit func() int // waitForExit returns the exit code
}

func (h cliHarness) startCommand(line string) *backgroundCommand {
	ctx, stop := context.WithCancel(h.Context())
	exitCodes := make(chan int, 1)
	r := &backgroundCommand{t: h.T, stop: stop, waitForExit: sync.OnceValue(func() int { return <-exitCodes })}
	go func() { exitCodes <- Run(ctx, strings.Fields(line+" --store "+h.dir), strings.NewReader(""), r, r) }()
	h.Cleanup(func() { r.waitForExit() })
	return r
}

// waitForOutput waits until the output matches pattern, and returns the first capture group.
func (c *backgroundCommand) waitForOutput(pattern string) string {
	c.t.Helper()
	expected := regexp.MustCompile(pattern)
	testutil.WaitForSuccess(c.t, func() error {
		if !expected.MatchString(c.String()) {
			return fmt.Errorf("no %s in:\n%s", pattern, c)
		}
		return nil
	})
	return expected.FindStringSubmatch(c.String())[1]
}

func (h cliHarness) requireNoError(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

func (h cliHarness) expectPost(url, body, expected string) {
	h.Helper()
	response, err := http.Post(url, "application/json", strings.NewReader(body))
	h.requireNoError(err)
	responseBody, err := io.ReadAll(response.Body)
	h.requireNoError(response.Body.Close())
	if h.requireNoError(err); !strings.Contains(string(responseBody), expected) {
		h.Errorf("%s %s: expected %s in %s", url, body, expected, responseBody)
	}
}

const oneStationCSV = "bssid,lat,lon\na4:00:00:00:00:01,48.1,11.5\n"

func formatEvent(device string, extraFields string) string {
	return fmt.Sprintf(`{"device":%q,"time":"2026-03-01T00:00:00Z","app":"shop","wifi":[{"bssid":"a4:00:00:00:00:01"}]%s}`+"\n", device, extraFields)
}

func TestCommandsRunConcurrentlyWithServer(t *testing.T) {
	for _, library := range []string{"", " --library " + t.TempDir()} {
		f := newCLIHarness(t)
		server := f.startCommand("serve --listen 127.0.0.1:0" + library)
		url := "http://" + server.waitForOutput(`serving address=(\S+)`)
		f.expectPost(url+"/v1/events", formatEvent("early", ""), `"accepted":1`)

		f.expectCommand(0, "library import -"+library, oneStationCSV)
		f.expectPost(url+"/v1/events", formatEvent("posted", ""), `"accepted":1`)
		f.expectCommand(0, "timeline posted --json", "", `"source":"wifi"`)
		f.expectCommand(0, "ingest -"+library, formatEvent("ingested", ""), `"located":1`)
		f.expectPost(url+"/v1/segments/query", `{"where":"seen(\"app\",\"shop\")"}`, `"count":3`)
		f.expectCommand(0, "maintain"+library, "")
		f.expectCommand(0, "verify", "", "3 events")

		second := f.startCommand("serve --listen 127.0.0.1:0" + library)
		second.waitForOutput(`(serving)`)
		if server.stop(); server.waitForExit() != 0 || second.waitForExit() != 1 {
			t.Errorf("the lock owner exited with %d and its client with %d", server.waitForExit(), second.waitForExit())
		}
		second.waitForOutput(`(served the store has stopped)`)
	}
}

func TestCommandWaitsForStoreLock(t *testing.T) {
	f := newCLIHarness(t)
	f.expectCommand(0, "init --timezone Asia/Shanghai", "", "Asia/Shanghai")
	lockedStore, err := pebble.Open(f.dir, false)
	f.requireNoError(err)
	f.requireNoError(os.WriteFile(filepath.Join(f.dir, "SHARED"), []byte(`{"half written`), 0o600))
	second := f.startCommand("segment true")
	second.waitForOutput(`(waiting for another command)`)
	if f.requireNoError(lockedStore.Close()); second.waitForExit() != 0 {
		t.Errorf("exit %d:\n%s", second.waitForExit(), second)
	}
}

func TestProduceConsumeAndPublish(t *testing.T) {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1))
	f, downstream := newCLIHarness(t), newCLIHarness(t)
	f.requireNoError(err)
	defer cluster.Close()
	broker := cluster.ListenAddrs()[0]
	topic := " --kafka " + broker + " --topic events"

	f.expectCommand(1, "doctor"+topic, "", "spoor init", "Topic events: the topic does not exist")
	f.expectCommand(0, "produce - --partitions 2"+topic, formatEvent("a", "")+formatEvent("b", "")+`{"device":"timeless"}`, `"sent":3`)
	f.expectCommand(1, "consume --dry-run"+topic, "", "2 events would be accepted")
	if _, err := os.Stat(f.dir); err == nil {
		t.Error("doctor, produce or a dry run made a store")
	}
	f.expectCommand(0, "library import -", oneStationCSV)
	f.expectCommand(0, "doctor --json"+topic, "", `"healthy":true`)
	f.expectCommand(1, "consume --mapping absent"+topic, "", "absent")
	f.expectCommand(0, "consume --until-idle --publish kafka://"+broker+"/out?partitions=1"+topic, "", `"accepted":2,"rejected":1,"located":2`)
	f.expectCommand(0, "consume --until-idle"+topic, "", `"accepted":0`)
	downstream.expectCommand(1, "consume --topic absent --kafka "+broker, "", "absent")
	downstream.expectCommand(0, "consume --until-idle --topic out --group other --kafka "+broker, "", `"accepted":2`)
	downstream.expectCommand(0, "timeline a --json", "", `"lat":48.1`)

	for _, invalidLine := range []string{"consume --topic t", "consume --kafka " + broker, "consume --rocketmq " + broker + topic, "serve --topic t", "serve --until-idle" + topic} {
		f.expectCommand(2, invalidLine, "")
	}
}

func TestConsumerServesLagMetricButNoEntityRoutes(t *testing.T) {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "events"))
	f := newCLIHarness(t)
	f.requireNoError(err)
	t.Cleanup(cluster.Close)
	consumer := f.startCommand("consume --metrics-listen 127.0.0.1:0 --topic events --kafka " + cluster.ListenAddrs()[0])
	url := "http://" + consumer.waitForOutput(`serving metrics" address=(127\.0\.0\.1:\d+)`)
	get := func(path string) string {
		response, err := http.Get(url + path)
		f.requireNoError(err)
		body, err := io.ReadAll(response.Body)
		f.requireNoError(errors.Join(err, response.Body.Close()))
		return response.Status + string(body)
	}
	const zeroLag = `lag_records{partition="0",topic="events"} 0`
	testutil.WaitUntil(t, zeroLag, func() bool { return strings.Contains(get("/metrics"), zeroLag) })
	if ready, examples := get("/readyz"), get("/v1/examples"); !strings.HasPrefix(ready, "200") || !strings.HasPrefix(examples, "404") {
		t.Errorf("got %s and %s", ready, examples)
	}
	f.expectCommand(0, "key create ops --scope admin", "")
	if unauthorized := get("/metrics"); !strings.HasPrefix(unauthorized, "401") {
		t.Errorf("with no key, got %.100s", unauthorized)
	}
	if consumer.stop(); consumer.waitForExit() != 0 {
		t.Errorf("exit %d:\n%s", consumer.waitForExit(), consumer)
	}
}

func TestGatewayStoresReadings(t *testing.T) {
	f := newCLIHarness(t)
	server := f.startCommand("serve --schema telemetry --listen 127.0.0.1:0 --gateway 127.0.0.1:0")
	conn, err := net.Dial("tcp", server.waitForOutput(`gateway is open" address=(\S+)`))
	f.requireNoError(err)
	fmt.Fprint(conn, "#spoor ack\nwater,station=gate level=2.41 1772323200004000000\n")
	for acks := bufio.NewScanner(conn); acks.Scan() && !strings.Contains(acks.Text(), `"durable":1`); {
		t.Log(acks.Text())
	}
	f.requireNoError(conn.Close())
	f.expectCommand(0, "timeline gate --json", "", `"level":2.41`)
}

func TestLibraryAndInspectCommandsPrintStoredData(t *testing.T) {
	f := newCLIHarness(t)
	fix := formatEvent("a", `,"position":{"lat":48.1009,"lon":11.5}`)
	f.expectCommand(1, "library evaluate -", fix, "no library")
	f.expectCommand(0, "library import -", oneStationCSV)
	f.expectCommand(0, "library show A4:00:00:00:00:01", "", "48.100000, 11.500000 within 100 m")
	f.expectCommand(1, "library show a4:00:00:00:00:02", "", "not found in the library")
	f.expectCommand(0, "library export", "", "a4:00:00:00:00:01,48.1")
	if report := f.expectCommand(0, "library evaluate -", fix+fix, "1 events"); !regexp.MustCompile(`filled +100.0% +(99|100|101) m`).MatchString(report) {
		t.Errorf("a fix 100 m from its station gave:\n%s", report)
	}

	f.expectCommand(0, "ingest -", fix)
	f.expectCommand(0, "inspect a", "", "(delta): 1 events", `"device":"a"`)
	f.expectCommand(0, "maintain", "")
	f.expectCommand(0, "inspect a", "", "(compacted in run", `"app":"shop"`)
	f.expectCommand(1, "inspect b", "", "no device with that id")
	f.expectCommand(1, "init --print", "", "no tables")
	cliHarness{t, "hbase://zookeeper.invalid/ns"}.expectCommand(0, "init --print --library scylla://scylla.invalid/geo", "", "create 'ns:events'", `"geo".wifi_stations`)
}

func TestTelemetryDemoMatchesHighWaterRule(t *testing.T) {
	f := newCLIHarness(t)
	url := "http://" + f.startCommand("demo --schema telemetry --events 1000 --listen 127.0.0.1:0").waitForOutput(`serving address=(\S+)`)
	f.expectPost(url+"/v1/segments/query", `{"where":"seen(\"status\",\"high\")","members":10}`, `"members":["gate-7"]`)
	f.expectPost(url+"/v1/rules/high-water/results", `{"ids":["gate-7"]}`, `"result":true`)
	f.expectPost(url+"/v1/rules/high-water/results", `{"ids":["gate-1"]}`, `"result":false`)
}
