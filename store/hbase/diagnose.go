package hbase

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/tsuna/gohbase/pb"

	"spoor/store"
	"spoor/store/hbase/internal/hfile"
)

const (
	checkTimeout = 5 * time.Second

	serverHint = "Check that the server is up, that its name resolves here and that its port is open. " +
		"A cluster that requires Kerberos closes the connection: the driver does not support Kerberos."
)

type checker struct {
	ctx     context.Context
	results []store.CheckResult
}

// runCheck runs test with checkTimeout, records its result, and reports whether it passed.
func (ch *checker) runCheck(subject, hint string, test func(context.Context) error) bool {
	ctx, cancel := context.WithTimeout(ch.ctx, checkTimeout)
	defer cancel()
	result := store.CheckResult{Subject: subject}
	err := test(ctx)
	if err != nil {
		result.Problem, result.Hint = err.Error(), hint
	}
	switch {
	case errors.Is(err, store.ErrNoStore):
		result.Hint = "Run spoor init, or give the output of spoor init --print to an administrator."
	case errors.Is(err, zk.ErrNoNode):
		result.Hint = "Start HBase, or set ?znode= to its zookeeper.znode.parent."
	case isException(err, "AccessDeniedException"):
		result.Hint = "Grant this user RWC on the namespace, or set another user in HADOOP_USER_NAME."
	}
	ch.results = append(ch.results, result)
	return err == nil
}

// Diagnose checks the servers, tables and settings that a store needs. It creates nothing.
func Diagnose(ctx context.Context, u *url.URL) []store.CheckResult {
	e := checker{ctx: ctx, results: []store.CheckResult{{Subject: "HBase authentication: simple only, as the driver has no Kerberos"}}}
	cfg, err := parseURL(u)
	if !e.runCheck("HBase URL", "Correct the URL.", func(context.Context) error { return err }) {
		return e.results
	}
	reachable := false
	for _, host := range cfg.quorum {
		member := cfg
		member.quorum = []string{host}
		reachable = e.runCheck("ZooKeeper "+host, "Start ZooKeeper, or correct its host and port in the URL.", func(ctx context.Context) error {
			_, err := member.lookUpAddress(ctx, metaNode)
			return err
		}) || reachable
	}
	var c *client
	if !reachable || !e.runCheck("HBase's hbase:meta", serverHint, func(ctx context.Context) (err error) {
		if c, err = connect(ctx, u); err == nil {
			_, err = c.readMeta(ctx, c.metaServer, store.Control.String())
		}
		return err
	}) {
		if c != nil {
			c.close()
		}
		return e.results
	}
	defer c.close()
	e.checkTables(c)
	e.checkStaging(c)
	return e.results
}

func (ch *checker) checkTables(c *client) {
	var schemas []*pb.TableSchema
	ch.runCheck("HBase master", serverHint, func(ctx context.Context) (err error) {
		if schemas, err = (&masterClient{client: c}).listTableSchemas(ctx); isException(err, "NamespaceNotFoundException") {
			return nil
		}
		return err
	})
	for _, t := range store.ListTables() {
		name := c.qualifyTableName(t.String())
		served := ch.runCheck("HBase table "+name, "If the table is disabled, enable it. "+serverHint, func(ctx context.Context) error {
			return c.probeRegions(ctx, t.String())
		})
		if i := slices.IndexFunc(schemas, func(s *pb.TableSchema) bool { return string(s.TableName.GetQualifier()) == t.String() }); i >= 0 {
			if corrections := listSettingCorrections(schemas[i]); len(corrections) > 0 {
				ch.results = append(ch.results, store.CheckResult{
					Subject: "settings of HBase table " + name, Problem: "the settings change which cells HBase retains",
					Hint: fmt.Sprintf("In the HBase shell: alter '%s', {NAME => '%s', %s}", name, hfile.Family, strings.Join(corrections, ", ")),
				})
			}
		}
		if served && t == store.Control {
			ch.runCheck("HBase conditional batches", "Upgrade to HBase 2.4 or later.", (&Store{client: c}).checkConditionSupport)
		}
	}
}

// probeRegions reads a cell from every region of a table.
func (c *client) probeRegions(ctx context.Context, table string) error {
	located, err := c.waitForRegions(ctx, table)
	if err != nil {
		return err
	}
	var cells []store.Range
	for _, l := range located {
		cells = append(cells, store.NewColumnRange(getSuccessor(l.info.StartKey), []byte{0}))
	}
	_, err = c.getRanges(ctx, table, cells, 1)
	return err
}

// listSettingCorrections returns the required value of each column family setting that is incompatible with the store.
func listSettingCorrections(schema *pb.TableSchema) (corrections []string) {
	required := map[string]string{"TTL": "2147483647", "NEW_VERSION_BEHAVIOR": "false", "KEEP_DELETED_CELLS": "FALSE"}
	for _, family := range schema.ColumnFamilies {
		for _, a := range family.Attributes {
			if expected, ok := required[string(a.First)]; ok && string(family.Name) == hfile.Family && !strings.EqualFold(string(a.Second), expected) {
				corrections = append(corrections, fmt.Sprintf("%s => '%s'", a.First, expected))
			}
		}
	}
	return corrections
}

func (ch *checker) checkStaging(c *client) {
	if c.staging == nil {
		return
	}
	ch.runCheck("HBase staging directory "+c.staging.String(), "Specify a directory that this user can write and every region server can read.",
		func(ctx context.Context) error {
			return c.withStagedFile(ctx, func(io.Writer) error { return nil }, func(string) error { return nil })
		})
}
