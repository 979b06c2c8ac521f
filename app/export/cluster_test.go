//go:build cluster

package export_test

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"testing"

	"github.com/tsuna/gohbase"
	"github.com/tsuna/gohbase/hrpc"

	"spoor/app/engine"
	"spoor/app/engine/enginetest"
	"spoor/app/export"
	"spoor/ingest/stream/streamtest"
	"spoor/internal/testutil"
	"spoor/schema"
	"spoor/store"
	"spoor/store/hbase"
)

func TestStandardHBaseClientReadsCellTable(t *testing.T) {
	requireNoError := func(err error) {
		t.Helper()
		testutil.RequireNoError(t, err)
	}
	u := &url.URL{Scheme: "hbase", Host: streamtest.GetAddress(2181), Path: "/export_" + rand.Text()[:10]}
	t.Cleanup(func() { requireNoError(hbase.Drop(context.Background(), u)) })
	e := enginetest.New(t, enginetest.Options{})
	e.MustSendRecords(`{"device":"a","time":1772344800000,"id":1,"app":"shop"}`, `{"device":"a","time":1772344800000,"id":2,"app":"shop"}`,
		`{"device":"a","time":1772348400000,"app":["shop","maps"]}`, `{"device":"b","time":1772348400000,"app":"news"}`)
	cells, err := engine.OpenCellTable(t.Context(), u.String()+"/cells")
	requireNoError(err)
	_, err = export.Run(t.Context(), e.Engine, export.Options{Window: schema.UnboundedWindow(), Split: store.NewFullSplit()}, export.NewCellTableTarget(cells))
	requireNoError(errors.Join(err, cells.Close()))

	reader := gohbase.NewClient(u.Host)
	defer reader.Close()
	var actual []string
	for _, entity := range []string{"a", "b"} {
		get, err := hrpc.NewGetStr(t.Context(), u.Path[1:]+":cells", entity, hrpc.MaxVersions(9))
		requireNoError(err)
		row, err := reader.Get(get)
		requireNoError(err)
		for _, c := range row.Cells {
			actual = append(actual, fmt.Sprintf("%s %s:%s %d %d", c.Row, c.Family, c.Qualifier, *c.Timestamp, binary.BigEndian.Uint64(c.Value)))
		}
	}
	expected := []string{"a d:app=maps 1772348400000 1", "a d:app=shop 1772348400000 1", "a d:app=shop 1772344800000 2", "b d:app=news 1772348400000 1"}
	if !slices.Equal(actual, expected) {
		t.Errorf("unexpected cells %q", actual)
	}
}
