package engine

import (
	"log/slog"
	"strings"
	"testing"

	"spoor/internal/testutil"
	"spoor/schema"
	"spoor/store/journal"
	"spoor/store/storetest"
)

func TestSameLocation(t *testing.T) {
	for _, c := range []struct {
		a, b     string
		expected bool
	}{
		{"scylla://db1/geo", "cassandra://user:p@ss@DB1:9042/Geo?dc=east", true},
		{"scylla://db1:9142,db2/geo", "scylla://db2:9142,db3/geo", true},
		{"scylla://db1/geo", "scylla://db2/geo", false},
		{"scylla://db1/geo", "scylla://db1:9142/geo", false},
		{"scylla://db1/geo", "scylla://db1/other", false},
		{"scylla://db1:2181/geo", "hbase://db1/geo", false},
		{"scylla://db1/geo", "geo", false},
		{"geo", "./geo/", true},
	} {
		if actual := isSameLocation(c.a, c.b); actual != c.expected {
			t.Errorf("isSameLocation(%q, %q) = %v", c.a, c.b, actual)
		}
	}
}

func TestStoreWithoutRecordAdoptsLibraryAndStripsCredentials(t *testing.T) {
	ctx, s, log := t.Context(), storetest.NewMemory(), slog.New(slog.DiscardHandler)
	requireNoError := func(err error) {
		t.Helper()
		testutil.RequireNoError(t, err)
	}
	mobile, err := schema.Load("mobile")
	requireNoError(err)
	requireNoError(journal.Create(ctx, s, journal.Settings{Schema: mobile, Buckets: 1}))
	j, err := journal.Open(ctx, s)
	requireNoError(err)
	if selection, err := (Config{}).selectLibrary(ctx, j, log); err != nil || selection.next != nil {
		t.Fatalf("no --library gave the record %v and the error %v", selection.next, err)
	}

	c := Config{Library: "scylla://user:se@cret@db.invalid/geo?tls=true"}
	selection, err := c.selectLibrary(ctx, j, log)
	requireNoError(err)
	requireNoError((&Engine{Journal: j}).recordLibrary(ctx, c, selection))
	if actual := j.LastState().Library.Location; actual != "scylla://db.invalid/geo?tls=true" {
		t.Errorf("the recorded location is %q", actual)
	}
	if selection, err = c.selectLibrary(ctx, j, log); err != nil || selection.location != c.Library {
		t.Errorf("the same --library gave %q and the error %v", selection.location, err)
	}
	for library, expected := range map[string]string{"": "requires credentials", "scylla://user:se@cret@db.invalid/other": "--change-library"} {
		_, err := Config{Library: library}.selectLibrary(ctx, j, log)
		if err == nil || !strings.Contains(err.Error(), expected) || strings.Contains(err.Error(), "cret") {
			t.Errorf("--library %q gave the error %v", library, err)
		}
	}
}
