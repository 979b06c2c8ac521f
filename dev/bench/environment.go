//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"spoor/store/cql"
	"spoor/store/hbase"
)

// environment is one scenario at one size: a directory of inputs, a store and an optional server.
type environment struct {
	options
	ctx       context.Context
	directory string
	env       []string // the scenario's settings for spoor

	records int                 // the record count of events.jsonl, including duplicates
	samples []*strings.Replacer // replacers that each fill a request's {placeholders} from one event
	devices []string            // the distinct devices of the samples

	store, library string
	server         *server
	webhookURL     string // the URL that receives alerts
	cost           cost   // the cost of the current step
}

func (en *environment) path(name string) string { return filepath.Join(en.directory, name) }

// newStore replaces the store, and the library, with empty ones.
func (en *environment) newStore() (err error) {
	if err := en.dropStore(); err != nil {
		return err
	}
	store, library := "store", ""
	if en.Store != "" {
		if store, err = addRandomSuffix(en.Store); err != nil {
			return err
		}
	}
	if en.Library != "" {
		if library, err = addRandomSuffix(en.Library); err != nil {
			return err
		}
	}
	en.store, en.library = store, library
	_, err = en.runCommand("init")
	return err
}

// addRandomSuffix makes a namespace or keyspace unique, so that only those that this run created are dropped.
func addRandomSuffix(prefix string) (string, error) {
	u, err := url.Parse(prefix)
	if err != nil || u.Host == "" || len(u.Path) < 2 {
		return "", errors.New("--store and --library must be URLs such as scylla://HOST:9042/PREFIX")
	}
	u.Path += fmt.Sprintf("_%012x", rand.Uint64()>>16)
	return u.String(), nil
}

func (en *environment) dropStore() error {
	ctx := context.WithoutCancel(en.ctx)
	err := errors.Join(en.stopServer(), os.RemoveAll(en.path("store")), dropLocation(ctx, en.store), dropLocation(ctx, en.library))
	en.store, en.library = "", ""
	return err
}

func dropLocation(ctx context.Context, location string) error {
	u, err := url.Parse(location)
	if err != nil || u.Host == "" {
		return err
	}
	if u.Scheme == "hbase" {
		return hbase.Drop(ctx, u)
	}
	statement := cql.Statement{CQL: "DROP KEYSPACE IF EXISTS " + strings.TrimPrefix(u.Path, "/")}
	u.Path = "/system"
	session, err := cql.Open(ctx, u.String(), nil, false)
	if err != nil {
		return err
	}
	return errors.Join(session.Write(ctx, 1, func(int) []cql.Statement { return []cql.Statement{statement} }), session.Close())
}
