//go:build cluster

// Package cqltest provides test keyspaces on the Cassandra server that dev/servers runs.
package cqltest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"

	"spoor/internal/testutil"
	"spoor/store/cql"
)

// GetAddress returns the server's listen address.
func GetAddress() string {
	offset, _ := strconv.Atoi(os.Getenv("SERVERS_OFFSET"))
	return fmt.Sprint("127.0.0.1:", 9042+offset)
}

// NewKeyspaceURL returns the URL and name of a keyspace that does not exist yet, and
// which is dropped when the test ends.
func NewKeyspaceURL(t testing.TB) (url, name string) {
	name = fmt.Sprintf("test_%x", rand.Uint64())
	t.Cleanup(func() { Exec(t, "DROP KEYSPACE IF EXISTS "+name) })
	return "scylla://" + GetAddress() + "/" + name, name
}

// Exec runs statements in a separate session.
func Exec(t testing.TB, statements ...string) {
	t.Helper()
	ctx := context.Background() // t.Context is already cancelled during cleanup
	s, err := cql.Open(ctx, "scylla://"+GetAddress()+"/system", nil, false)
	testutil.RequireNoError(t, err)
	defer func() { _ = s.Close() }()
	if err := s.Write(ctx, len(statements), func(i int) []cql.Statement { return []cql.Statement{{CQL: statements[i]}} }); err != nil {
		t.Fatal(err)
	}
}
