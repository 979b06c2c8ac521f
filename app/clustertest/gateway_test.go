//go:build cluster

package clustertest

import (
	"encoding/json"
	"fmt"
	"net"
	"syscall"
	"testing"

	"spoor/internal/testutil"
)

func TestAcknowledgedEventsSurviveGatewayKill(t *testing.T) {
	for name, location := range map[string]string{"embedded": t.TempDir(), "HBase": newNamespace(t).String()} {
		t.Run(name, func(t *testing.T) {
			const start = 1772323200000 // the first reading's Unix time in ms; readings are 1 ms apart
			cli := cliRunner{"--store", location, "--schema", "telemetry"}
			server := cli.startProcess(t, "serve", "--listen", "127.0.0.1:0", "--gateway", "127.0.0.1:0", "--gateway-precision", "ms")
			conn, err := net.Dial("tcp", server.waitForAddress(t, "the gateway is open"))
			testutil.RequireNoError(t, err)
			defer conn.Close() //nolint:errcheck // the peer was killed
			go func() {
				_, err := fmt.Fprintln(conn, "#spoor ack")
				for n := 0; err == nil; n++ {
					_, err = fmt.Fprintf(conn, "water,station=gate level=%d %d\n", n, start+n)
				}
			}()
			var ack struct{ Durable int }
			for ackDecoder := json.NewDecoder(conn); ackDecoder.Decode(&ack) == nil; {
				if ack.Durable > 50_000 {
					_ = server.terminate(syscall.SIGKILL)
				}
			}

			var profile struct{ Events int }
			out := cli.runCommand(t, "profile", "gate", "--json", "--dimensions", "measurement", "--to", fmt.Sprint(start+ack.Durable))
			if testutil.RequireNoError(t, json.Unmarshal([]byte(out), &profile)); profile.Events != ack.Durable || ack.Durable <= 50_000 {
				t.Errorf("%d of the %d readings that were acknowledged are stored", profile.Events, ack.Durable)
			}
		})
	}
}
