package hbase

import (
	"context"
	"errors"
	"net"
	"net/url"
	"reflect"
	"strings"
	"testing"

	"spoor/internal/testutil"
	"spoor/store"
)

func mustParseURL(t testing.TB, text string) *url.URL {
	t.Helper()
	u, err := url.Parse(text)
	testutil.RequireNoError(t, err)
	return u
}

func TestParseURL(t *testing.T) {
	got, err := parseURL(mustParseURL(t, "hbase://a,b:2182,c:2183/prod?znode=/hb/&regions=64&compression=zstd&staging=hdfs://nn:8020/tmp"))
	testutil.RequireNoError(t, err)
	expected := config{
		quorum: []string{"a:2181", "b:2182", "c:2183"}, znode: "/hb", namespace: "prod", regionCount: 64,
		compression: "ZSTD", staging: mustParseURL(t, "hdfs://nn:8020/tmp"),
	}
	if !reflect.DeepEqual(got, expected) {
		t.Errorf("got %+v, expected %+v", got, expected)
	}
}

func TestInvalidURLErrorsNameTheCause(t *testing.T) {
	for text, expected := range map[string]string{
		"hbase://zk":                          "NAMESPACE",
		"hbase:///ns":                         "ZOOKEEPER",
		"hbase://zk/a'b":                      "letters",
		"hbase://zk/hbase":                    "reserved by HBase",
		"hbase://a,,b/ns":                     "empty",
		"hbase://me:hunter2@zk/ns":            "credentials",
		"hbase://zk/ns?region=4":              `"region"`,
		"hbase://zk/ns?regions=0":             "1 to 4096",
		"hbase://zk/ns?regions=1&regions=2":   "more than once",
		"hbase://zk/ns?znode=hbase":           "znode",
		"hbase://zk/ns?compression=rar":       "snappy",
		"hbase://zk/ns?staging=/tmp":          "file:///",
		"hbase://zk/ns?staging=hdfs://nn/tmp": "PORT",
	} {
		if _, err := parseURL(mustParseURL(t, text)); err == nil || !strings.Contains(err.Error(), expected) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, expected it to contain %s", text, err, expected)
		}
	}
}

func TestGenerateDDL(t *testing.T) {
	got, err := GenerateDDL(mustParseURL(t, "hbase://zk/prod?regions=4"))
	testutil.RequireNoError(t, err)
	const events = `create 'prod:events', {NAME => 'd', BLOOMFILTER => 'ROW', COMPRESSION => 'SNAPPY', VERSIONS => '1'}, SPLITS => ["\x40\x00", "\x80\x00", "\xC0\x00"]`
	if !strings.HasPrefix(got, "create_namespace 'prod'\n") || !strings.Contains(got, events+"\n") || strings.Count(got, "\n") != 1+len(store.ListTables()) {
		t.Errorf("got\n%s", got)
	}
}

// startClosingServer returns the address of a server that closes every connection.
func startClosingServer(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	}()
	return listener.Addr().String()
}

func TestUnreachableZooKeeperErrorIncludesAddress(t *testing.T) {
	address := startClosingServer(t)
	u := mustParseURL(t, "hbase://"+address+"/ns")
	if _, err := Open(t.Context(), u, true); !errors.Is(err, store.ErrUnavailable) || !strings.Contains(err.Error(), "ZooKeeper at "+address) {
		t.Errorf("Open: %v", err)
	}
	results := Diagnose(t.Context(), u)
	if last := results[len(results)-1]; last.Subject != "ZooKeeper "+address || last.Problem == "" || last.Hint == "" {
		t.Errorf("Diagnose: %+v", results)
	}
}

func TestParseServerErrorClassifiesExceptions(t *testing.T) {
	for text, expected := range map[string]error{
		"region.NotServingRegionError: HBase Java exception org.apache.hadoop.hbase.NotServingRegionException:\nns:t,device-7,1 is not online": store.ErrUnavailable,
		"org.apache.hadoop.hbase.regionserver.NoSuchColumnFamilyException":                                                                     store.ErrNoStore,
		"HBase Java exception org.apache.hadoop.hbase.security.AccessDeniedException:\nrow device-7":                                           nil,
		"region.ServerError: client is closed": store.ErrUnavailable,
	} {
		err := parseServerError("rs:1", text)
		for _, kind := range []error{store.ErrUnavailable, store.ErrNoStore} {
			if errors.Is(err, kind) != errors.Is(expected, kind) || strings.Contains(err.Error(), "device-7") {
				t.Errorf("%q became %v, expected %v and no row key", text, err, expected)
			}
		}
	}
}

func TestRetryStopsOnContextCancel(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	attempts := 0
	err := retryWithBackoff(ctx, func() error {
		if attempts++; attempts == 3 {
			cancel()
		}
		return store.ErrUnavailable
	})
	if !errors.Is(err, context.Canceled) || attempts != 3 {
		t.Errorf("got %v after %d attempts", err, attempts)
	}
}

func FuzzParseServer(f *testing.F) {
	f.Add([]byte("\xff\x00\x00\x00\x01xPBUF\x0a\x06\x0a\x02rs\x10\x07"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if address, err := parseServer(data); (err == nil) == (address == "") {
			t.Errorf("got %q and %v", address, err)
		}
	})
}
