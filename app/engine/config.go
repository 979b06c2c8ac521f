package engine

import (
	"cmp"
	"time"

	"spoor/app/audit"
	"spoor/schema"
)

// defaultStoreDirectory is used if --store is not set.
const defaultStoreDirectory = "spoor-data"

// Config selects the store and library. Its struct tags define command-line flags.
type Config struct {
	Store    string `placeholder:"DIR|URL" help:"A directory, hbase://ZOOKEEPER:2181/NAMESPACE or scylla://HOST:9042/KEYSPACE. Default: ./spoor-data."`
	Library  string `placeholder:"DIR|URL" help:"The location library: a directory or scylla://HOST:9042/KEYSPACE. Default: the one that the store has recorded, or inside the store."`
	Schema   string `placeholder:"NAME|FILE" help:"mobile, telemetry or a YAML file. It can only add to the schema of a store with events. Default: the store's own, or mobile."`
	Timezone string `placeholder:"ZONE" help:"Time zone of a new store's day boundaries, such as Asia/Shanghai. It cannot change later."`
	Buckets  int    `placeholder:"N" help:"Number of rows that a new store distributes uncompacted postings over. Default: 128 embedded, 512 on a cluster."`
	CacheMB  int    `name:"cache-mb" default:"768" help:"Memory for the caches of bitmaps, ids, stations and decoded columns."`
	// Share serves this process's embedded stores to other processes. Long-running commands set it.
	Share bool `kong:"-"`
	// ReadsInKeyOrder gives an embedded store a small block cache, for a command that sweeps entities in key order.
	ReadsInKeyOrder bool `kong:"-"`
	// Locks, if set, registers each directory that Open locks without serving it.
	Locks *LockMonitor `kong:"-"`
	// Publish, if set, is the URL that events are forwarded to before they are acknowledged.
	Publish string `kong:"-"`
	// KeepSchema makes Schema apply only to a store that Open creates.
	KeepSchema bool `kong:"-"`
	// ChangeLibrary makes Library replace the store's recorded library.
	ChangeLibrary bool `kong:"-"`
	// AuditRecord has the actor and action under which changes to the store's settings are audited.
	AuditRecord audit.Record `kong:"-"`
}

// Location returns the store's directory or URL.
func (c Config) Location() string { return cmp.Or(c.Store, defaultStoreDirectory) }

// getLibraryAddress returns the address to open for a library location, which is empty for a library inside the store. An empty result
// selects the store's library table.
func (c Config) getLibraryAddress(location string) string {
	if k, _ := parseBackendKind(c.Location()); k == backendCQL && location == "" { // CQL uses typed library tables, which other programs can read
		return c.Store
	}
	return location
}

// getRequestedLibrary returns the location that --library names, which is empty for the store itself.
func (c Config) getRequestedLibrary() string {
	if c.Library == "" || isSameLocation(c.Library, c.Location()) {
		return ""
	}
	return c.Library
}

// ResolveSchema applies --schema and --timezone to stored, which is nil for a new store.
func (c Config) ResolveSchema(stored *schema.Schema) (s *schema.Schema, err error) {
	if s = stored; s == nil || c.Schema != "" {
		if s, err = schema.Load(cmp.Or(c.Schema, "mobile")); err != nil {
			return nil, err
		}
	}
	switch {
	case c.Timezone != "":
		return s.WithZone(c.Timezone)
	case stored != nil && s.Zone == time.UTC: // the schema specifies no zone, so keep the store's
		return s.WithZone(stored.Zone.String())
	}
	return s, nil
}
