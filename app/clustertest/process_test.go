//go:build cluster

package clustertest

import (
	"cmp"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"spoor/internal/testutil"
)

// binaryPath is the path of the spoor executable that TestMain built.
var binaryPath string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "spoor-binary-")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir) //nolint:errcheck // best-effort cleanup of a temporary directory
	binaryPath = filepath.Join(dir, "spoor")
	if out, err := exec.Command("go", "build", "-o", binaryPath, "spoor/cmd/spoor").CombinedOutput(); err != nil {
		log.Panicf("%v\n%s", err, out)
	}
	m.Run()
}

func writeFile(t testing.TB, content string) string {
	path := filepath.Join(t.TempDir(), "input")
	testutil.RequireNoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// cliRunner runs spoor commands, appending its elements as flags.
type cliRunner []string

func (r cliRunner) newCommand(args ...string) *exec.Cmd {
	return exec.Command(binaryPath, append(args, r...)...)
}

// runCommand returns the output of a command that must succeed.
func (r cliRunner) runCommand(t testing.TB, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := r.newCommand(args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("spoor %s: %v\n%s%s", args[0], err, out, &stderr)
	}
	return string(out)
}

// process is a background command that is killed during test cleanup.
type process struct {
	*os.Process
	logPath string
	exited  chan struct{}
	err     error
}

func (r cliRunner) startProcess(t testing.TB, args ...string) *process {
	output, err := os.Create(filepath.Join(t.TempDir(), "log"))
	testutil.RequireNoError(t, err)
	cmd := r.newCommand(args...)
	cmd.Stdout, cmd.Stderr = output, output
	testutil.RequireNoError(t, cmd.Start())
	testutil.RequireNoError(t, output.Close())
	p := &process{Process: cmd.Process, logPath: output.Name(), exited: make(chan struct{})}
	go func() {
		p.err = cmd.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		if _ = p.terminate(syscall.SIGKILL); t.Failed() {
			text := p.readOutput()
			t.Logf("the end of spoor %s's output:\n%s", args[0], text[max(len(text)-2000, 0):])
		}
	})
	return p
}

func (p *process) readOutput() string {
	text, _ := os.ReadFile(p.logPath) // a read error only yields empty output
	return string(text)
}

func (p *process) terminate(signal syscall.Signal) error {
	_ = p.Signal(signal) // the process may have already exited
	<-p.exited
	return p.err
}

func (p *process) requireRunning(t testing.TB) {
	t.Helper()
	select {
	case <-p.exited:
		t.Fatalf("the process exited unexpectedly: %v", p.err)
	default:
	}
}

// waitForAddress waits until the process logs message, and returns its address attribute.
func (p *process) waitForAddress(t testing.TB, message string) (address string) {
	t.Helper()
	pattern := regexp.MustCompile(message + `"? address=(\S+)`)
	testutil.WaitForSuccess(t, func() error {
		p.requireRunning(t)
		found := pattern.FindStringSubmatch(p.readOutput())
		if found == nil {
			return fmt.Errorf("%q was not logged", message)
		}
		address = found[1]
		return nil
	})
	return address
}

// readPeakMemoryMB returns the process's peak resident set size (VmHWM).
func (p *process) readPeakMemoryMB(t testing.TB) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Pid))
	testutil.RequireNoError(t, err)
	kb, err := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
	testutil.RequireNoError(t, err)
	return kb >> 10
}

// suspendServer sends SIGSTOP to a local server, which keeps its connections open, calls whileSuspended, then resumes it.
func suspendServer(t testing.TB, server string, whileSuspended func()) {
	text, err := os.ReadFile(filepath.Join(cmp.Or(os.Getenv("SERVERS_DIR"), filepath.Join(os.TempDir(), "spoor-servers")), server, "pid"))
	testutil.RequireNoError(t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, syscall.Kill(pid, syscall.SIGSTOP))
	defer func() { testutil.RequireNoError(t, syscall.Kill(pid, syscall.SIGCONT)) }()
	whileSuspended()
}
