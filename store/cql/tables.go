package cql

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gocql/gocql"

	"spoor/store"
)

// Table is a table's name, and the definition that follows the name in CREATE TABLE.
type Table struct{ Name, Definition string }

const (
	defaultReplicationFactor = 3
	// ScyllaDB defaults to tablets since 6.0, with which many of its releases reject conditional writes. Cassandra and older ScyllaDB
	// releases reject this clause.
	disableTabletsClause = " AND tablets = {'enabled': false}"
)

// Open connects, and checks that the tables exist. It creates what is missing
// if create is set, and otherwise returns store.ErrNoStore.
func Open(ctx context.Context, url string, tables []Table, create bool) (*Session, error) {
	s, err := dial(ctx, url)
	if err != nil {
		return nil, err
	}
	missing, err := s.findMissingTables(ctx, tables)
	switch {
	case err != nil || len(missing) == 0:
	case create:
		err = s.createTables(ctx, missing)
	default:
		err = fmt.Errorf("%s: %w: missing %s", s.target, store.ErrNoStore, formatTableNames(missing))
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// GenerateDDL returns the CQL that creates the keyspace and tables, without connecting.
func GenerateDDL(url string, tables []Table) (string, error) {
	t, err := parseURL(url)
	if err != nil {
		return "", err
	}
	var text strings.Builder
	text.WriteString("-- On ScyllaDB 6.0 or later, end the next statement with:" + disableTabletsClause + "\n" +
		t.formatCreateKeyspace(cmp.Or(t.datacenter, "replication_factor"), cmp.Or(t.replication, defaultReplicationFactor)) + ";\n")
	for _, table := range tables {
		text.WriteString("\n" + t.formatCreateTable(table) + ";\n")
	}
	return text.String(), nil
}

func (t *target) qualifyTableName(name string) string { return `"` + t.keyspace + `".` + name }

func (t *target) formatCreateKeyspace(datacenter string, replicationFactor int) string {
	return fmt.Sprintf(`CREATE KEYSPACE IF NOT EXISTS "%s" WITH replication = {'class': 'NetworkTopologyStrategy', '%s': %d}`,
		t.keyspace, strings.ReplaceAll(datacenter, "'", "''"), replicationFactor)
}

func (t *target) formatCreateTable(table Table) string {
	return "CREATE TABLE IF NOT EXISTS " + t.qualifyTableName(table.Name) + " " + table.Definition
}

func formatTableNames(tables []Table) string {
	var list []string
	for _, table := range tables {
		list = append(list, table.Name)
	}
	return "tables " + strings.Join(list, ", ")
}

func (s *Session) findMissingTables(ctx context.Context, tables []Table) ([]Table, error) {
	missing := slices.Clone(tables)
	err := s.selectOne(ctx, func(row Row) {
		missing = slices.DeleteFunc(missing, func(t Table) bool { return t.Name == string(row[0]) })
	}, "SELECT table_name FROM system_schema.tables WHERE keyspace_name = ?", s.target.keyspace)
	return missing, err
}

// readReplication returns the keyspace's settings, or nil if there is no such keyspace.
func (s *Session) readReplication(ctx context.Context) (settings map[string]string, err error) {
	err = s.runWithRetry(ctx, func(session *gocql.Session) error {
		iter := session.Query("SELECT replication FROM system_schema.keyspaces WHERE keyspace_name = ?", s.target.keyspace).WithContext(ctx).Iter()
		iter.Scan(&settings)
		return iter.Close()
	})
	return settings, err
}

// createTables uses the first reachable node, in the same order in all processes: two Cassandra nodes that create one table concurrently
// assign it different ids.
func (s *Session) createTables(ctx context.Context, tables []Table) (err error) {
	nodes := s.getConnection().nodes
	replicationFactor := cmp.Or(s.target.replication, min(defaultReplicationFactor, len(nodes)))
	for _, node := range nodes {
		var nodeSession *Session
		if nodeSession, err = s.target.dial(ctx, node); err == nil {
			return errors.Join(nodeSession.executeDDL(ctx, tables, replicationFactor, len(nodes)), nodeSession.Close())
		}
	}
	return err
}

func (s *Session) executeDDL(ctx context.Context, tables []Table, replicationFactor, nodes int) error {
	// The driver waits for schema agreement after each statement.
	exec := func(cql string) error {
		return s.runWithRetry(ctx, func(session *gocql.Session) error { return session.Query(cql).WithContext(ctx).Exec() })
	}
	// A role with permission to create tables may lack permission to create keyspaces.
	settings, err := s.readReplication(ctx)
	if err == nil && settings == nil {
		if replicationFactor > nodes {
			return fmt.Errorf("%s: replication=%d exceeds the node count of datacenter %s, which is %d", s.target, replicationFactor, s.target.datacenter, nodes)
		}
		keyspace := s.target.formatCreateKeyspace(s.target.datacenter, replicationFactor)
		if err = exec(keyspace + disableTabletsClause); err != nil && !errors.Is(err, store.ErrUnavailable) {
			err = exec(keyspace)
		}
	}
	for i := 0; i < len(tables) && err == nil; i++ {
		err = exec(s.target.formatCreateTable(tables[i]))
	}
	if err != nil {
		return fmt.Errorf("creating %s: %w", formatTableNames(tables), err)
	}
	return nil
}
