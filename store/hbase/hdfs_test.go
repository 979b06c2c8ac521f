//go:build cluster && hdfs

package hbase

import (
	"slices"
	"testing"

	"github.com/colinmarc/hdfs/v2"

	"spoor/internal/testutil"
	"spoor/store"
)

func TestLoadThroughHDFS(t *testing.T) {
	namenode, directory := getLocalAddress(8020), "/"+t.Name()
	s := openStore(t, newURL(t, "staging=hdfs://"+namenode+directory))
	expected := makeCells("row", 2000, 2, 5000)
	testutil.RequireNoError(t, s.Load(t.Context(), store.Bitmaps, slices.Clone(expected)))
	assertScan(t, s, store.Bitmaps, expected, nil)

	files, err := hdfs.NewClient(hdfs.ClientOptions{Addresses: []string{namenode}, User: s.client.user})
	testutil.RequireNoError(t, err)
	if entries, err := files.ReadDir(directory); err != nil || len(entries) > 0 {
		t.Errorf("the staging directory contains %v, %v", entries, err)
	}
	testutil.RequireNoError(t, files.Close())
}
