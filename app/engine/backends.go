package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"spoor/enrich"
	scyllalibrary "spoor/enrich/scylla"
	"spoor/store"
	"spoor/store/hbase"
	"spoor/store/scylla"
)

// backendKind is a storage backend. Only this package selects one.
type backendKind int

const (
	backendEmbedded backendKind = iota
	backendHBase
	backendCQL
)

func parseBackendKind(location string) (backendKind, error) {
	switch scheme, _, isURL := strings.Cut(location, "://"); {
	case !isURL:
		return backendEmbedded, nil
	case scheme == "hbase":
		return backendHBase, nil
	case scheme == "scylla" || scheme == "cassandra":
		return backendCQL, nil
	default:
		return 0, fmt.Errorf("unsupported store scheme %s://: expected a directory, hbase://ZOOKEEPER:2181/NAMESPACE or scylla://HOST:9042/KEYSPACE", scheme)
	}
}

func parseHBaseURL(location string) (*url.URL, error) {
	u, err := url.Parse(location)
	if err != nil {
		return nil, fmt.Errorf("invalid URL, expected hbase://ZOOKEEPER:2181/NAMESPACE: %w", errors.Unwrap(err))
	}
	return u, nil
}

func (c Config) openStore(ctx context.Context, location string, create bool, log *slog.Logger) (store.Store, error) {
	k, err := parseBackendKind(location)
	var s store.Store
	switch {
	case err != nil:
	case k == backendHBase:
		var u *url.URL
		if u, err = parseHBaseURL(location); err == nil {
			s, err = hbase.Open(ctx, u, create)
		}
	case k == backendCQL:
		s, err = scylla.Open(ctx, location, create)
	default:
		s, err = c.openEmbedded(ctx, location, create, log)
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (c Config) openLibrary(ctx context.Context, location string, create bool, log *slog.Logger) (enrich.Library, io.Closer, error) {
	if k, _ := parseBackendKind(location); k == backendCQL {
		library, err := scyllalibrary.Open(ctx, location, create)
		return library, library, err
	}
	s, err := c.openStore(ctx, location, create, log)
	return enrich.NewStoreLibrary(s), s, err
}

// CellTable is a plain versioned table for other clients to read. It is not safe for concurrent use.
type CellTable interface {
	Add(ctx context.Context, entity, dimension, value string, millis, count int64) error
	Flush(context.Context) error
	io.Closer
}

// OpenCellTable opens hbase://ZOOKEEPER:2181/NAMESPACE/TABLE, and creates it if it is missing.
func OpenCellTable(ctx context.Context, location string) (CellTable, error) {
	u, err := parseHBaseURL(location)
	if err != nil {
		return nil, err
	}
	namespace, table, named := strings.Cut(strings.Trim(u.Path, "/"), "/")
	if u.Path, u.RawPath = "/"+namespace, ""; u.Scheme != "hbase" || !named {
		return nil, errors.New("invalid cell table URL: expected hbase://ZOOKEEPER:2181/NAMESPACE/TABLE")
	}
	return hbase.OpenCellWriter(ctx, u, table)
}

func isURL(location string) bool { return strings.Contains(location, "://") }

// stripCredentials removes USER:PASSWORD@ from a URL. url.Parse rejects a list of hosts, so it cannot.
func stripCredentials(location string) string {
	scheme, remainder, hasScheme := strings.Cut(location, "://")
	if !hasScheme {
		return location
	}
	return scheme + "://" + remainder[strings.LastIndexByte(remainder, '@')+1:]
}

// isSameLocation reports whether two locations identify the same directory, keyspace or namespace. Processes may list different hosts of a
// cluster, so one shared host is sufficient.
func isSameLocation(a, b string) bool {
	if !isURL(a) && !isURL(b) {
		return isSameDirectory(a, b)
	}
	kindA, _ := parseBackendKind(a) // an unknown scheme fails when it is opened
	kindB, _ := parseBackendKind(b)
	if kindA != kindB || kindA == backendEmbedded {
		return false
	}
	hostsA, nameA := splitClusterURL(a, kindA)
	hostsB, nameB := splitClusterURL(b, kindB)
	return nameA == nameB && slices.ContainsFunc(hostsA, func(host string) bool { return slices.Contains(hostsB, host) })
}

// splitClusterURL returns a URL's hosts, each with a port, and its keyspace or namespace.
func splitClusterURL(location string, k backendKind) (hosts []string, name string) {
	_, remainder, _ := strings.Cut(stripCredentials(location), "://")
	remainder, _, _ = strings.Cut(remainder, "?")
	hostList, name, _ := strings.Cut(remainder, "/")
	defaultPort := "2181"
	if k == backendCQL {
		defaultPort, name = "9042", strings.ToLower(name)
	}
	for i, host := range strings.Split(strings.ToLower(hostList), ",") {
		if _, port, err := net.SplitHostPort(host); err != nil {
			host += ":" + defaultPort
		} else if i == 0 && k == backendCQL {
			defaultPort = port
		}
		hosts = append(hosts, host)
	}
	return hosts, strings.Trim(name, "/")
}

func isSameDirectory(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	if errA == nil && errB == nil {
		return os.SameFile(infoA, infoB)
	}
	absoluteA, errA := filepath.Abs(a)
	absoluteB, errB := filepath.Abs(b)
	return errA == nil && errB == nil && absoluteA == absoluteB
}

func isDirectory(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
