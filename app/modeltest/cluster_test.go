//go:build cluster

package modeltest_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
	"os"
	"strconv"
	"testing"
	"time"

	"spoor/app/engine/enginetest"
	"spoor/app/modeltest"
	scyllalibrary "spoor/enrich/scylla"
	"spoor/internal/testutil"
	"spoor/store/cql/cqltest"
	"spoor/store/hbase"
	"spoor/store/scylla"
)

func compareWithModel(t *testing.T, o enginetest.Options) {
	t.Cleanup(func() { testutil.RequireNoError(t, o.Store.Close()) })
	o.LeaseDuration = 15 * time.Second
	r := modeltest.NewHarness(t, modeltest.NewPhoneSpec(), *seedCount, o)
	r.RunLifecycle(1)
	r.RunHotEntity()
}

func TestModelOnHBase(t *testing.T) {
	offset, _ := strconv.Atoi(os.Getenv("SERVERS_OFFSET"))
	u := &url.URL{Scheme: "hbase", Host: fmt.Sprintf("127.0.0.1:%d", 2181+offset), Path: "/model_" + rand.Text()[:10]}
	t.Cleanup(func() { testutil.RequireNoError(t, hbase.Drop(context.Background(), u)) })
	s, err := hbase.Open(t.Context(), u, true)
	testutil.RequireNoError(t, err)
	compareWithModel(t, enginetest.Options{Store: s})
}

func TestModelOnCQL(t *testing.T) {
	location, _ := cqltest.NewKeyspaceURL(t)
	s, err := scylla.Open(t.Context(), location, true)
	testutil.RequireNoError(t, err)
	library, err := scyllalibrary.Open(t.Context(), location, true)
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { testutil.RequireNoError(t, library.Close()) })
	compareWithModel(t, enginetest.Options{Store: s, Library: library})
}
