package cql

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/gocql/gocql"

	"spoor/store"
)

// maxClockSkew is the largest accepted offset from the server's clock, since timestamps order writes.
const maxClockSkew = 250 * time.Millisecond

// Diagnose checks the prerequisites of Open and of later calls, without modifying the cluster.
func Diagnose(ctx context.Context, url string, tables []Table) []store.CheckResult {
	t, err := parseURL(url)
	if err != nil {
		return []store.CheckResult{newCheckResult("CQL URL", err, "correct the URL; docs/scylla.md lists its options")}
	}
	var results []store.CheckResult
	reachable := false
	for _, host := range t.hosts {
		conn, err := (&net.Dialer{Timeout: connectTimeout}).DialContext(ctx, "tcp", host)
		if err == nil {
			reachable, err = true, conn.Close()
		}
		results = append(results, newCheckResult("CQL host "+host, err, "start the server, or correct its host and port in the URL"))
	}
	if !reachable {
		return results
	}
	s, err := t.dial(ctx, "")
	results = append(results, newCheckResult("CQL session", err, "match the URL's user, password, tls, ca, cert, key and dc to the server"))
	if err != nil {
		return results
	}
	defer func() { _ = s.Close() }()
	results = append(results, newCheckResult("CQL clock", s.checkClock(ctx), "run NTP on this machine and on the servers"))

	missing, err := s.findMissingTables(ctx, tables)
	if err == nil && len(missing) > 0 {
		err = errors.New("missing " + formatTableNames(missing))
	}
	results = append(results, newCheckResult("keyspace "+t.keyspace, err, "run `spoor init`, or give an administrator the output of `spoor init --print`"))
	if err != nil {
		return results
	}
	return append(results,
		newCheckResult("replication of "+t.keyspace, s.checkReplication(ctx), "change it with ALTER KEYSPACE and run a repair, or correct the URL"),
		newCheckResult("reading "+t.keyspace, s.checkReads(ctx, tables), "start the nodes that are down, or grant SELECT and MODIFY on the keyspace"))
}

func newCheckResult(subject string, err error, hint string) store.CheckResult {
	if err == nil {
		return store.CheckResult{Subject: subject}
	}
	return store.CheckResult{Subject: subject, Problem: err.Error(), Hint: hint}
}

func (s *Session) checkClock(ctx context.Context) error {
	var server gocql.UUID
	before := time.Now()
	err := s.runWithRetry(ctx, func(session *gocql.Session) error {
		return session.Query("SELECT now() FROM system.local WHERE key = 'local'").WithContext(ctx).Scan(&server)
	})
	if skew := max(before.Sub(server.Time()), time.Until(server.Time())); err == nil && skew > maxClockSkew {
		return fmt.Errorf("this machine's clock differs from the server's by %v", skew.Round(time.Millisecond))
	}
	return err
}

func (s *Session) checkReplication(ctx context.Context) error {
	settings, err := s.readReplication(ctx)
	if err != nil {
		return err
	}
	dc, nodes, expected := s.target.datacenter, len(s.getConnection().nodes), s.target.replication
	switch replicationFactor, _ := strconv.Atoi(cmp.Or(settings[dc], settings["replication_factor"])); {
	case replicationFactor == 0:
		return fmt.Errorf("the keyspace has no replicas in datacenter %s", dc)
	case replicationFactor > nodes:
		return fmt.Errorf("replication factor is %d, but datacenter %s has %d nodes", replicationFactor, dc, nodes)
	case expected != 0 && replicationFactor != expected:
		return fmt.Errorf("replication factor is %d, but the URL has replication=%d", replicationFactor, expected)
	case expected == 0 && replicationFactor < min(defaultReplicationFactor, nodes):
		return fmt.Errorf("replication factor is %d on %d nodes, so one node failure stops reads and writes", replicationFactor, nodes)
	}
	return nil
}

func (s *Session) checkReads(ctx context.Context, tables []Table) error {
	var probes []Statement
	for _, table := range tables {
		probes = append(probes, Statement{CQL: "SELECT * FROM " + s.QualifyTableName(table.Name) + " LIMIT 1"})
	}
	return s.Select(ctx, probes, func(int, Row) error { return nil })
}
