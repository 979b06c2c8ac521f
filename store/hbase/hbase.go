// Package hbase keeps a store in a namespace of HBase 2.4 or later, with one
// HBase table for each of the store's tables.
package hbase

import (
	"context"
	"errors"
	"net/url"
	"sync/atomic"

	"spoor/store"
)

// Store is a store.Store on HBase.
type Store struct {
	client             *client
	lastTimestamp      atomic.Int64
	supportsConditions atomic.Bool
	minBulkBytes       int
}

var _ store.Store = (*Store)(nil)

// Open connects to hbase://ZOOKEEPER:2181,…/NAMESPACE?OPTIONS. If the namespace
// or a table is missing, it either creates it, which several processes may do at
// once, or returns store.ErrNoStore.
func Open(ctx context.Context, u *url.URL, create bool) (*Store, error) {
	c, err := connect(ctx, u)
	if err != nil {
		return nil, err
	}
	if err := c.ensureTables(ctx, c.defineStoreTables(), create); err != nil {
		c.close()
		return nil, err
	}
	return &Store{client: c, minBulkBytes: minBulkBytes}, nil
}

// ensureTables checks that tables exist, or creates them. If they exist, it needs neither the master nor CREATE permission.
func (c *client) ensureTables(ctx context.Context, tables []tableDefinition, create bool) error {
	var missing []tableDefinition
	for _, d := range tables {
		if _, err := c.waitForRegions(ctx, d.name); create && errors.Is(err, store.ErrNoStore) {
			missing = append(missing, d)
		} else if err != nil {
			return err
		}
	}
	if len(missing) == 0 {
		return nil
	}
	return c.createTables(ctx, missing)
}

// Reclaim is a no-op: HBase compacts automatically.
func (s *Store) Reclaim(context.Context, bool) error { return nil }

// Close drops the connections, which fails any call in progress.
func (s *Store) Close() error {
	s.client.close()
	return nil
}
