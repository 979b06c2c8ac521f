// Package scylla implements a store on ScyllaDB or Cassandra, with one CQL table per store table and one partition per row.
package scylla

import (
	"context"
	"fmt"
	"time"

	"spoor/store"
	"spoor/store/cql"
)

// Store is a store.Store on a CQL keyspace.
type Store struct{ session *cql.Session }

// Open connects to the store at a URL of the form
// scylla://USER:PASSWORD@HOST:9042,HOST/KEYSPACE?OPTIONS (see docs/scylla.md).
// It creates what is missing if create is set, and otherwise returns store.ErrNoStore.
func Open(ctx context.Context, url string, create bool) (*Store, error) {
	session, err := cql.Open(ctx, url, defineTables(), create)
	if err != nil {
		return nil, err
	}
	return &Store{session}, nil
}

// GenerateDDL returns the CQL with which an administrator can create the store.
func GenerateDDL(url string) (string, error) { return cql.GenerateDDL(url, defineTables()) }

// Diagnose checks the servers and the store at a URL.
func Diagnose(ctx context.Context, url string) []store.CheckResult {
	return cql.Diagnose(ctx, url, defineTables())
}

// Reclaim is a no-op: the servers compact automatically.
func (*Store) Reclaim(context.Context, bool) error { return nil }

// Close closes the CQL session.
func (s *Store) Close() error { return s.session.Close() }

// getGCGraceSeconds returns how long t retains deletions for replicas that missed them. It is short for the index log, which would
// otherwise consist mostly of deletions, and where a resurrected cell is only a duplicate.
func getGCGraceSeconds(t store.Table) int {
	if t == store.IndexLog {
		return int((15 * time.Minute).Seconds())
	}
	return int((10 * 24 * time.Hour).Seconds())
}

func defineTables() []cql.Table {
	var list []cql.Table
	for _, t := range store.ListTables() {
		list = append(list, cql.Table{Name: t.String(), Definition: fmt.Sprintf(
			"(row_key blob, column_key blob, value blob, PRIMARY KEY (row_key, column_key))\n  WITH gc_grace_seconds = %d", getGCGraceSeconds(t))})
	}
	return list
}
