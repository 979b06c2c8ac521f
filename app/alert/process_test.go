package alert_test

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"

	"spoor/app/cli"
	"spoor/internal/testutil"
)

const runAsCommandEnv = "RUN_AS_SPOOR"

func TestMain(m *testing.M) {
	if os.Getenv(runAsCommandEnv) != "" {
		os.Exit(cli.Run(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
	}
	m.Run()
}

// startServer runs `spoor serve` in a subprocess.
func startServer(t *testing.T, dir string, r *receiver) (url string, kill func()) {
	server := exec.CommandContext(t.Context(), os.Args[0], "serve", "--store", dir, "--listen", "127.0.0.1:0", "--notify", "ops="+r.URL)
	server.Env = append(os.Environ(), runAsCommandEnv+"=1")
	logs := bufio.NewScanner(must(server.StderrPipe()))
	must(0, server.Start())
	for logs.Scan() {
		if found := regexp.MustCompile(`serving address=(\S+)`).FindStringSubmatch(logs.Text()); found != nil {
			return "http://" + found[1], func() {
				must(0, server.Process.Kill())
				_ = server.Wait() // Wait fails because the process was killed
			}
		}
	}
	t.Fatalf("the server did not start: %v", server.Wait())
	return "", nil
}

func expectResponse(t *testing.T, method, url, body, expected string) {
	t.Helper()
	response := must(http.DefaultClient.Do(must(http.NewRequest(method, url, strings.NewReader(body))))) //nolint:bodyclose // the body is closed below
	if responseBody := must(io.ReadAll(response.Body)); response.Body.Close() != nil || !bytes.Contains(responseBody, []byte(expected)) {
		t.Fatalf("%s %s: expected %s in response %s", method, url, expected, responseBody)
	}
}

func runCommand(t *testing.T, dir, input, expected string, args ...string) {
	t.Helper()
	var out, logs bytes.Buffer
	if code := cli.Run(t.Context(), append(args, "--store", dir), strings.NewReader(input), &out, &logs); code != 0 || !strings.Contains(out.String(), expected) {
		t.Fatalf("%v: exit code %d, expected %s in:\n%s%s", args, code, expected, &out, &logs)
	}
}

func TestSIGKILLLosesNoAlert(t *testing.T) {
	dir, r := filepath.Join(t.TempDir(), "store"), newReceiver(t)
	r.setHandler(respondWithError)
	var expected []string
	for n := range 4 {
		url, kill := startServer(t, dir, r)
		expectResponse(t, "PUT", url+"/v1/rules/big", fmt.Sprintf(`{"expr":%q,"notify":"ops"}`, thresholdExpr), `"version":1`)
		device := fmt.Sprint("d", n)
		expected = append(expected, device)
		if expectResponse(t, "POST", url+"/v1/events", formatPurchase(device, 0, 500), `"accepted":1`); n%2 == 1 { // for even n, kill the server immediately
			testutil.WaitUntil(t, "a first attempt", func() bool { return strings.Contains(r.listAlertedEntities(), device) })
		}
		kill()
	}
	runCommand(t, dir, formatPurchase("offline", 0, 500), "", "ingest", "-")
	runCommand(t, dir, "", "", "maintain")
	r.setHandler(nil)
	url, kill := startServer(t, dir, r)
	defer kill()
	expectResponse(t, "PUT", url+"/v1/rules/typo", `{"expr":"true","notify":"opps"}`, "no destination")
	testutil.WaitUntil(t, "every delivery", func() bool {
		var out bytes.Buffer
		cli.Run(t.Context(), []string{"alerts", "--json", "--store", dir}, nil, &out, io.Discard)
		return strings.Count(out.String(), `"delivered"`) == 5
	})
	if expected = append(expected, "offline"); !slices.Equal(strings.Fields(r.listAlertedEntities()), expected) {
		t.Errorf("got alerts for %s, expected %v", r.listAlertedEntities(), expected)
	}
}

func TestCommandsManageRulesAndRaiseAlerts(t *testing.T) {
	cluster := must(kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "events")))
	defer cluster.Close()
	dir, r, file := filepath.Join(t.TempDir(), "store"), newReceiver(t), filepath.Join(t.TempDir(), "big.yaml")
	for _, limit := range []string{"100", "200"} {
		must(0, os.WriteFile(file, []byte("notify: ops\nexpr: sum('amount') > "+limit), 0o600))
		runCommand(t, dir, "", limit, "rule", "put", filepath.Dir(file))
	}
	runCommand(t, dir, "", `"version":1`, "rule", "rollback", "big", "--json")
	runCommand(t, dir, "", "> 200", "rule", "list", "big")
	topic := []string{"--kafka", cluster.ListenAddrs()[0], "--topic", "events"}
	runCommand(t, dir, formatPurchase("a", 0, 150)+"\n"+formatPurchase("b", 0, 50), "", append([]string{"produce", "-"}, topic...)...)
	runCommand(t, dir, "", `"accepted":2`, append([]string{"consume", "--until-idle", "--notify", "ops=" + r.URL}, topic...)...)
	if r.listAlertedEntities() != "a" {
		t.Errorf("got alerts for %q, expected only a", r.listAlertedEntities())
	}
	runCommand(t, dir, "", `sum("amount")  150`, "rule", "try", "big", "a", "--explain")
	runCommand(t, dir, "", "false", "rule", "try", file, "a")
	runCommand(t, dir, "", "1 of 2", "rule", "run", `sum("amount") < 100`, "--over", "true", "--save", "small")
	runCommand(t, dir, "", `["b"]`, "segment", `label("small")`, "--members", "5", "--json")
	runCommand(t, dir, "", "big", "rule", "delete", "big")
	runCommand(t, dir, "", `{"rules":[]}`, "rule", "list", "--json")
}
