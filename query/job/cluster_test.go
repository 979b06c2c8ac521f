//go:build cluster

package job_test

import (
	"context"
	"crypto/rand"
	"net/url"
	"testing"
	"time"

	"spoor/ingest/stream/streamtest"
	"spoor/internal/testutil"
	"spoor/store/hbase"
)

func TestTwoServersShareRunOnHBase(t *testing.T) {
	u := &url.URL{Scheme: "hbase", Host: streamtest.GetAddress(2181), Path: "/runs_" + rand.Text()[:10]}
	t.Cleanup(func() { testutil.RequireNoError(t, hbase.Drop(context.Background(), u)) })
	s := must(hbase.Open(t.Context(), u, true))
	t.Cleanup(func() { testutil.RequireNoError(t, s.Close()) })
	testPausedServer(t, s, 3*time.Second)
}
