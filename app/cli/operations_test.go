package cli

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/alecthomas/kong"

	"spoor/app/access"
	"spoor/internal/testutil"
)

func (h cliHarness) writeTempFile(name, text string) string {
	path := filepath.Join(h.TempDir(), name)
	h.requireNoError(os.WriteFile(path, []byte(text), 0o600))
	return path
}

// waitForStatus polls url until it returns the expected status, since key changes propagate asynchronously.
func (h cliHarness) waitForStatus(client *http.Client, url, key string, expected int) {
	h.Helper()
	request, err := http.NewRequestWithContext(h.Context(), http.MethodGet, url, nil)
	h.requireNoError(err)
	request.Header.Set("Authorization", "Bearer "+key)
	testutil.WaitUntil(h, fmt.Sprintf("status %d from %s", expected, url), func() bool {
		response, err := client.Do(request)
		h.requireNoError(err)
		h.requireNoError(response.Body.Close())
		return response.StatusCode == expected
	})
}

func TestKeyLifecycleOverTLS(t *testing.T) {
	f := newCLIHarness(t)
	certificateSource := httptest.NewTLSServer(nil) // this server provides a certificate, and a client that trusts it
	defer certificateSource.Close()
	private, err := x509.MarshalPKCS8PrivateKey(certificateSource.TLS.Certificates[0].PrivateKey)
	f.requireNoError(err)
	cert := f.writeTempFile("cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificateSource.Certificate().Raw})))
	tlsKey := f.writeTempFile("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})))

	_, key, _ := strings.Cut(strings.TrimSpace(f.expectCommand(0, "key create app --scope read,write", "")), "\n")
	f.expectCommand(0, "ingest -", `{"device":"phone","time":"2026-03-01T00:00:00Z"}`)
	server := f.startCommand("serve --listen 127.0.0.1:0 --gateway 127.0.0.1:0 --log-format json --log-level debug --drain-delay 500ms --tls-cert " + cert + " --tls-key " + tlsKey)
	base := "https://" + server.waitForOutput(`"serving","address":"([^"]+)"`)
	f.waitForStatus(certificateSource.Client(), base+"/v1/entities/device/phone", key, 200)
	f.waitForStatus(certificateSource.Client(), base+"/v1/entities/device/phone", "", 401)

	sensor, err := net.Dial("tcp", server.waitForOutput(`gateway is open","address":"([^"]+)"`))
	f.requireNoError(err)
	fmt.Fprintln(sensor, `{"device":"phone","time":"2026-03-02T00:00:00Z"}`)
	f.requireNoError(sensor.(*net.TCPConn).CloseWrite())
	if reply, _ := io.ReadAll(sensor); !strings.Contains(string(reply), "an API key is required") {
		t.Errorf("the gateway replied %q", reply)
	}
	f.requireNoError(sensor.Close())

	f.expectCommand(0, "key revoke app", "")
	f.waitForStatus(certificateSource.Client(), base+"/v1/entities/device/phone", key, 401)
	f.waitForStatus(certificateSource.Client(), base+"/v1/entities/device/phone", "", 401)
	server.stop()
	f.waitForStatus(certificateSource.Client(), base+"/readyz", "", 503)
	if code := server.waitForExit(); code != 0 {
		t.Errorf("exit %d: %s", code, server)
	}

	f.expectCommand(0, "profile phone", "")
	f.expectCommand(0, "erase phone", "")
	f.expectCommand(0, "audit --entity phone", "", "key:app/", "getProfile", " profile ", " erase ")
	shown := f.expectCommand(0, "audit --json", "", "key create", "key revoke") + f.expectCommand(0, "key list --json", "", `"revoked"`) + server.String()
	if strings.Contains(shown, key) || strings.Contains(shown, "phone") {
		t.Errorf("a key or an id is in %s", shown)
	}
}

// Port 99999 is invalid, so nothing listens even if the check fails.
func TestPublicAddressRequiresKey(t *testing.T) {
	f := newCLIHarness(t)
	expectedError := access.NewKeyRequiredError("0.0.0.0:99999").Error()
	f.expectCommand(1, "serve --listen 0.0.0.0:99999", "", expectedError)
	if _, err := os.Stat(f.dir); err == nil {
		t.Error("a rejected serve command created a store")
	}
	f.expectCommand(0, "init", "")
	f.expectCommand(1, "serve --listen 0.0.0.0:99999", "", expectedError)
	f.expectCommand(1, "serve --listen 127.0.0.1:0 --gateway 0.0.0.0:99999", "", expectedError)
}

func TestFlagsOverrideEnvironmentAndConfigFile(t *testing.T) {
	f := newCLIHarness(t)
	t.Setenv("SPOOR_CONFIG", f.writeTempFile("spoor.yaml", "# a comment\nlisten: 127.0.0.1:1\ncache-mb: 1\nmax-requests: 1\njson: true\n"+
		"query-timeout: 3s\nlibrary: 0123\nschema:\nkafka: [a:1, b:2]\ntopic: one\nrename: {a: b}\n"))
	t.Setenv("SPOOR_CACHE_MB", "2")
	t.Setenv("SPOOR_MAX_REQUESTS", "2")
	parse := func(args ...string) (c commands) {
		_, err := kong.Must(&c, getParserOptions()...).Parse(args)
		f.requireNoError(err)
		return c
	}
	c := parse("serve", "--max-requests", "3")
	got := fmt.Sprintln(c.Serve.Listen, c.CacheMB, c.Serve.MaxRequests, c.JSON, c.Serve.QueryTimeout, c.Config.Library, c.Serve.Kafka.Brokers, c.Serve.Stream.Topics, parse("ingest", "-").Ingest.Rename)
	if expected := "127.0.0.1:1 2 3 true 3s 0123 [a:1 b:2] [one] map[a:b]\n"; got != expected {
		t.Errorf("got %s", got)
	}
}

func TestConfigFileErrorsOmitSecrets(t *testing.T) {
	f := newCLIHarness(t)
	for text, expectedError := range map[string]string{
		"lisen: x":                    `unknown setting "lisen"`,
		"json: true\njson: false":     "already defined",
		"cache-mb: lots":              "cache-mb",
		"library: [a, b]":             "cannot be a list",
		"log-level: loud":             "log-level",
		"- a":                         "mapping",
		"json: true\n---\nlisen: x":   "one document",
		"library: \"hunter2\nx: y: z": "spoor.yaml",
	} {
		if out := f.expectCommand(2, "version --config "+f.writeTempFile("spoor.yaml", text), "", expectedError); strings.Contains(out, "hunter2") {
			t.Errorf("a secret is in %s", out)
		}
	}
	f.expectCommand(0, "version --config "+f.writeTempFile("spoor.yaml", "\xff\xfe"+strings.Join(strings.Split("json: true\n", ""), "\x00")+"\x00"), "", `"store_format"`) // the file is encoded as UTF-16
	f.expectCommand(2, "version --config missing.yaml", "", "missing.yaml")
	f.expectCommand(0, "--version --config "+f.writeTempFile("spoor.yaml", "# nothing yet\n"), "", "store format")
}

func TestInterruptCancelsBlockedInputRead(t *testing.T) {
	f := newCLIHarness(t)
	input, inputWriter := io.Pipe()
	defer inputWriter.Close() //nolint:errcheck // closing a pipe never fails
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	exitCodes := make(chan int)
	go func() {
		exitCodes <- Run(ctx, []string{"ingest", "-", "--store", f.dir}, input, io.Discard, io.Discard)
	}()
	fmt.Fprintln(inputWriter, `{"device":"phone","time":"2026-03-01T00:00:00Z"}`)
	time.Sleep(50 * time.Millisecond) // wait until the command blocks on its next read
	interrupt()
	select {
	case code := <-exitCodes:
		if code != 1 {
			t.Errorf("exit %d", code)
		}
	case <-time.After(20 * time.Second):
		t.Fatal("the command is still blocked on input")
	}
}

func TestCompletionSuggestsCommandsFlagsAndValues(t *testing.T) {
	f := newCLIHarness(t)
	f.expectCommand(0, "completion bash", "", "-C spoor")
	for line, expected := range map[string]string{"spoor key cr": "create\n", "spoor serve --tls-c": "--tls-cert\n", "spoor --log-format j": "json\n"} {
		t.Setenv("COMP_LINE", line)
		if got := f.expectCommand(0, "", ""); got != expected {
			t.Errorf("%s: got %q", line, got)
		}
	}
}
