//go:build cluster

package streamtest

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"testing"
)

// GetAddress returns the address of the dev/servers server whose default port is port.
func GetAddress(port int) string {
	offset, _ := strconv.Atoi(os.Getenv("SERVERS_OFFSET")) // an unset variable parses as 0
	return fmt.Sprintf("127.0.0.1:%d", port+offset)
}

// CrashServer kills a local server, calls whileDown, and restarts it. The test's package must be two directories below the repository root.
func CrashServer(t testing.TB, server string, whileDown func()) {
	t.Helper()
	run := func(verb string) {
		if output, err := exec.Command("../../dev/servers/servers", verb, server).CombinedOutput(); err != nil {
			t.Fatalf("servers %s %s: %v\n%s", verb, server, err, output)
		}
	}
	run("kill")
	defer run("up")
	whileDown()
}
