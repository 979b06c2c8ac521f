package gateway

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"spoor/ingest"
	"spoor/ingest/stream/streamtest"
	"spoor/internal/testutil"
	"spoor/internal/tlsfiles"
	"spoor/store"
)

func startGateway(t testing.TB, options Options, sink ingest.Sink) (address string, stop func()) {
	options.Listen = "127.0.0.1:0"
	g, err := Listen(options)
	testutil.RequireNoError(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := g.Serve(ctx, sink, slog.New(slog.NewTextHandler(t.Output(), nil))); err != nil {
			t.Error(err)
		}
	})
	stop = func() { cancel(); serving.Wait() }
	t.Cleanup(stop)
	return g.Addr().String(), stop
}

func dialAndSend(t testing.TB, address, text string) net.Conn {
	conn, err := net.Dial("tcp", address)
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	_, err = io.WriteString(conn, text)
	testutil.RequireNoError(t, err)
	return conn
}

// readLastAck reads until the gateway closes the connection.
func readLastAck(t testing.TB, conn net.Conn) (last ack) {
	_ = conn.SetReadDeadline(time.Now().Add(30 * time.Second))
	for acks := json.NewDecoder(conn); ; {
		var next ack
		if err := acks.Decode(&next); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Error("the connection stayed open")
			return last
		} else if err != nil {
			return last
		}
		if next.Durable < last.Durable {
			t.Errorf("the count went from %d to %d", last.Durable, next.Durable)
		}
		last = next
	}
}

func closeAndReadAck(t testing.TB, conn net.Conn) ack {
	_ = conn.(interface{ CloseWrite() error }).CloseWrite() // the gateway may have closed first
	return readLastAck(t, conn)
}

func TestInvalidLinesAreReportedAndOthersStored(t *testing.T) {
	sink := streamtest.NewSink()
	address, _ := startGateway(t, Options{MaxLineBytes: 100}, sink)
	maxLengthLine := `{"a":"` + strings.Repeat("x", 92) + `"}`
	actual := closeAndReadAck(t, dialAndSend(t, address, "#spoor ack\n"+validPoint+"\r\n\n# note\n"+maxLengthLine+"\n"+strings.Repeat("y", 999)+"\nnonsense\n{\"last\":1}"))
	if actual.Durable != 7 || actual.Rejected != 2 || actual.LastRejected.Line != 6 {
		t.Errorf("got %+v", actual)
	}
	if stored := sink.StoredCounts(); len(stored) != 3 || stored[validJSON]+stored[maxLengthLine]+stored[`{"last":1}`] != 3 {
		t.Errorf("stored %v", stored)
	}
}

func TestTruncatedLineIsNotStoredOrCounted(t *testing.T) {
	sink := streamtest.NewSink()
	address, _ := startGateway(t, Options{}, sink)
	if actual := closeAndReadAck(t, dialAndSend(t, address, "#spoor ack\n{}\nwater level=12")); actual.Durable != 1 || actual.Rejected != 1 || len(sink.StoredCounts()) != 1 {
		t.Errorf("got %+v, and stored %v", actual, sink.StoredCounts())
	}
}

func TestAcksAreSentOnlyOnRequest(t *testing.T) {
	sink := streamtest.NewSink()
	address, _ := startGateway(t, Options{}, sink)
	if actual := closeAndReadAck(t, dialAndSend(t, address, validPoint+"\n")); actual != (ack{}) || sink.StoredCounts()[validJSON] != 1 {
		t.Errorf("got %+v, and stored %v", actual, sink.StoredCounts())
	}
}

func TestConnectionsShareChunksWithSeparateCounts(t *testing.T) {
	sink := streamtest.NewSink()
	address, _ := startGateway(t, Options{}, sink)
	var clients sync.WaitGroup
	for client := range 100 {
		conn := dialAndSend(t, address, "#spoor ack\n")
		clients.Go(func() {
			for line := range 100 {
				if line == client {
					fmt.Fprintln(conn, "{broken")
				} else {
					fmt.Fprintf(conn, "{\"c\":%d,\"n\":%d}\n", client, line)
				}
			}
			if actual := closeAndReadAck(t, conn); actual.Durable != 100 || actual.Rejected != 1 || actual.LastRejected.Line != int64(client+1) {
				t.Errorf("client %d got %+v", client, actual)
			}
		})
	}
	clients.Wait()
	maxRecordCount := 0
	for _, chunk := range sink.Chunks() {
		maxRecordCount = max(maxRecordCount, len(chunk.Records))
	}
	if len(sink.StoredCounts()) != 9900 || maxRecordCount <= 100 {
		t.Errorf("stored %d, at most %d to a chunk", len(sink.StoredCounts()), maxRecordCount)
	}
}

func TestAcksAreOrderedAndShutdownDrains(t *testing.T) {
	sink, blocked, release := streamtest.NewSink(), make(chan struct{}), make(chan struct{})
	sink.BeforeStore = func(chunk ingest.Chunk) error {
		if chunk.Records[0].Line == 1 {
			close(blocked)
			<-release
		}
		return nil
	}
	address, stop := startGateway(t, Options{}, sink)
	conn := dialAndSend(t, address, "#spoor ack\n{\"n\":1}\n")
	<-blocked
	fmt.Fprintln(conn, `{"n":2}`)
	sink.WaitForRecords(t, 1)
	go stop()
	testutil.RequireNoError(t, conn.SetReadDeadline(time.Now().Add(2*shutdownReadTimeout)))
	if n, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("read %d bytes and %v while the first line was not durable", n, err)
	}
	close(release)
	if actual := readLastAck(t, conn); actual.Durable != 2 {
		t.Errorf("got %+v", actual)
	}
}

func TestBackpressureDoesNotTriggerIdleTimeout(t *testing.T) {
	sink, release := streamtest.NewSink(), make(chan struct{})
	sink.BeforeStore = func(ingest.Chunk) error { <-release; return nil }
	address, _ := startGateway(t, Options{IdleTimeout: 500 * time.Millisecond}, sink)
	conn := dialAndSend(t, address, "#spoor ack\n")
	line, sent := []byte(`{"pad":"`+strings.Repeat("x", 8000)+"\"}\n"), int64(0)
	var n int
	var err error
	for ; err == nil && sent < 20_000; sent++ {
		testutil.RequireNoError(t, conn.SetWriteDeadline(time.Now().Add(time.Second)))
		n, err = conn.Write(line)
	}
	close(release)
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("after %d lines: %v", sent, err)
	}
	testutil.RequireNoError(t, conn.SetWriteDeadline(time.Time{}))
	_, err = conn.Write(line[n:])
	testutil.RequireNoError(t, err)
	if actual := closeAndReadAck(t, conn); actual.Durable != sent || actual.Rejected != 0 {
		t.Errorf("sent %d, got %+v", sent, actual)
	}
}

func TestFailedChunkIsNotAcknowledged(t *testing.T) {
	sink := streamtest.NewSink()
	sink.BeforeStore = func(ingest.Chunk) error { return errors.New("corrupt store") }
	address, _ := startGateway(t, Options{}, sink)
	if actual := readLastAck(t, dialAndSend(t, address, "#spoor ack\n{}\n")); actual.Durable != 0 || actual.Error == "" {
		t.Errorf("got %+v", actual)
	}
}

func TestHandshakeValidatesKeyAndOptions(t *testing.T) {
	sink := streamtest.NewSink()
	address, _ := startGateway(t, Options{Authorize: func(key string) error {
		if key != "right" {
			return errors.New("unknown key")
		}
		return nil
	}}, sink)
	for handshake, expected := range map[string]string{
		"#spoor key=right ack": "", "#spoor key=wrong": "unknown key", "#spoor ack": "an API key is required", "{}": "an API key is required",
		"#spoor acks key=right": "invalid handshake", "POST / HTTP/1.1": "plain TCP",
		"POST /" + strings.Repeat("x", 70_000) + " HTTP/1.1": "plain TCP",
	} {
		actual := closeAndReadAck(t, dialAndSend(t, address, handshake+"\n{}\n"))
		if !strings.Contains(actual.Error, expected) || (actual.Durable == 1) != (expected == "") {
			t.Errorf("%s: got %+v", handshake, actual)
		}
	}
	if stored := sink.StoredCounts(); stored["{}"] != 1 {
		t.Errorf("stored %v", stored)
	}
}

func TestRevokedKeyClosesConnectionButOutageDoesNot(t *testing.T) {
	var checks atomic.Int32
	address, _ := startGateway(t, Options{Authorize: func(string) error {
		return []error{nil, store.ErrUnavailable, errors.New("revoked")}[min(checks.Add(1), 3)-1]
	}}, streamtest.NewSink())
	conn := dialAndSend(t, address, "#spoor ack key=k\n")
	go func() {
		for err := error(nil); err == nil; time.Sleep(20 * time.Millisecond) {
			_, err = io.WriteString(conn, "{}\n")
		}
	}()
	if actual := readLastAck(t, conn); actual.Error != "revoked" || actual.Durable == 0 {
		t.Errorf("got %+v", actual)
	}
}

func TestConnectionLimitAndIdleTimeoutAreEnforced(t *testing.T) {
	sink := streamtest.NewSink()
	address, _ := startGateway(t, Options{MaxConnections: 1, IdleTimeout: time.Second}, sink)
	idle := dialAndSend(t, address, "#spoor ack\n{}\n")
	sink.WaitForRecords(t, 1)
	if actual := closeAndReadAck(t, dialAndSend(t, address, "#spoor ack\n{}\n")); actual.Durable != 0 {
		t.Error("a connection over the limit was served")
	}
	readLastAck(t, idle)
}

func TestTLSEnforcesClientCA(t *testing.T) {
	cert, key := streamtest.WriteCertificate(t)
	clientConfig, err := tlsfiles.LoadConfig(cert, "", "")
	testutil.RequireNoError(t, err)
	for clientCA, expected := range map[string]int64{"": 1, cert: 0} {
		address, _ := startGateway(t, Options{Cert: cert, Key: key, ClientCA: clientCA}, streamtest.NewSink())
		conn, err := tls.Dial("tcp", address, clientConfig)
		testutil.RequireNoError(t, err)
		fmt.Fprint(conn, "#spoor ack\n{}\n")
		if actual := closeAndReadAck(t, conn); actual.Durable != expected {
			t.Errorf("with client authority %q and no client certificate: %+v", clientCA, actual)
		}
		_ = conn.Close()
	}
}

// BenchmarkGateway sends b.N readings over 1,000 connections. The time and the
// memory include the clients'.
func BenchmarkGateway(b *testing.B) {
	const connections = 1000
	for _, c := range []struct {
		format, line string
		perWrite     int
	}{{"json", validJSON, 10}, {"line protocol", validPoint, 10}, {"line protocol", validPoint, 1}} {
		line, perWrite := c.line, c.perWrite
		b.Run(fmt.Sprintf("%s/%d a write", c.format, perWrite), func(b *testing.B) {
			address, _ := startGateway(b, Options{}, streamtest.Discard{})
			writes, text := b.N/connections/perWrite+1, []byte(strings.Repeat(line+"\n", perWrite))
			var clients sync.WaitGroup
			for range connections {
				conn := dialAndSend(b, address, "#spoor ack\n")
				clients.Go(func() {
					for range writes {
						_, _ = conn.Write(text) // a write error is detected by the durable count
					}
					if actual := closeAndReadAck(b, conn); actual.Durable != int64(writes*perWrite) {
						b.Errorf("got %+v", actual)
					}
				})
			}
			clients.Wait()
			var memory runtime.MemStats
			runtime.ReadMemStats(&memory)
			b.ReportMetric(float64(memory.Sys>>20), "MB")
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "readings/s")
		})
	}
}
