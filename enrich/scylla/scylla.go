// Package scylla stores the location library in ScyllaDB or Cassandra, in plain tables that other programs may read and load (see
// docs/scylla.md).
package scylla

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"spoor/enrich"
	"spoor/store"
	"spoor/store/cql"
)

// Library is an enrich.Library on a CQL keyspace, which a store may share.
type Library struct{ session *cql.Session }

// Open connects to the library at a URL of the form
// scylla://USER:PASSWORD@HOST:9042,HOST/KEYSPACE?OPTIONS. It creates what is
// missing if create is set, and otherwise returns store.ErrNoStore.
func Open(ctx context.Context, url string, create bool) (*Library, error) {
	session, err := cql.Open(ctx, url, buildDefinitions(), create)
	if err != nil {
		return nil, err
	}
	return &Library{session}, nil
}

// GenerateDDL returns the CQL with which an administrator can create the library.
func GenerateDDL(url string) (string, error) { return cql.GenerateDDL(url, buildDefinitions()) }

// Diagnose checks the servers and the library at a URL.
func Diagnose(ctx context.Context, url string) []store.CheckResult {
	return cql.Diagnose(ctx, url, buildDefinitions())
}

// Close closes the CQL session.
func (l *Library) Close() error { return l.session.Close() }

// Get reads cql.MaxInKeys stations per request, and sends requests concurrently.
func (l *Library) Get(ctx context.Context, keys []enrich.Key, visit func(i int, s enrich.Station) error) error {
	index, names := make(map[string]int, len(keys)), map[table][]string{}
	for i, key := range keys {
		name, t := key.String(), getTable(key.Kind())
		index[name], names[t] = i, append(names[t], name)
	}
	var statements []cql.Statement
	for t := range names {
		query := l.buildSelect(t) + " WHERE " + t.key + " IN ?"
		for chunk := range slices.Chunk(names[t], cql.MaxInKeys) {
			statements = append(statements, cql.Statement{CQL: query, Args: []any{chunk}})
		}
	}
	return l.session.Select(ctx, statements, func(_ int, row cql.Row) error {
		i := index[string(row[0])]
		if s, ok := decodeStation(keys[i], row); ok {
			return visit(i, s)
		}
		return nil
	})
}

// Scan skips rows that Get could never find, such as a BSSID in upper case.
func (l *Library) Scan(ctx context.Context, visit func(enrich.Station) error) error {
	tables := listStationTables()
	var statements []cql.Statement
	for _, t := range tables {
		statements = append(statements, cql.Statement{CQL: l.buildSelect(t)})
	}
	return l.session.Select(ctx, statements, func(i int, row cql.Row) error {
		key, ok := parseKey(string(row[0]))
		if !ok || getTable(key.Kind()) != tables[i] {
			return nil
		}
		if s, ok := decodeStation(key, row); ok {
			return visit(s)
		}
		return nil
	})
}

func (l *Library) buildSelect(t table) string {
	columns := t.key + ", learned"
	if t.imported {
		columns += ", lat, lon, radius, opted_out"
	}
	return "SELECT " + columns + " FROM " + l.session.QualifyTableName(t.name)
}

// PutImported writes the typed columns.
func (l *Library) PutImported(ctx context.Context, stations []enrich.Station) error {
	return l.updateStations(ctx, stations, "imported", "lat = ?, lon = ?, radius = ?, opted_out = ?", func(s enrich.Station) []any {
		return []any{float64(s.Imported.Lat) / unitsPerDegree, float64(s.Imported.Lon) / unitsPerDegree, s.Imported.Radius, s.Imported.OptedOut}
	})
}

// PutLearned writes the column learned. Null deletes it, and with it a row that has no other column.
func (l *Library) PutLearned(ctx context.Context, stations []enrich.Station) error {
	return l.updateStations(ctx, stations, "learned", "learned = ?", func(s enrich.Station) []any {
		if len(s.Learned) == 0 {
			return []any{nil}
		}
		return []any{s.Learned}
	})
}

func (l *Library) updateStations(ctx context.Context, stations []enrich.Station, part, assignments string, values func(enrich.Station) []any) error {
	updates := map[table]string{}
	for _, t := range listStationTables() {
		updates[t] = fmt.Sprintf("UPDATE %s SET %s WHERE %s = ?", l.session.QualifyTableName(t.name), assignments, t.key)
	}
	err := l.session.Write(ctx, len(stations), func(i int) []cql.Statement {
		s := stations[i]
		return []cql.Statement{{CQL: updates[getTable(s.Key.Kind())], Args: append(values(s), s.Key.String())}}
	})
	if err != nil {
		return err
	}
	change := cql.Statement{CQL: "UPDATE " + l.session.QualifyTableName(versionTable) + " SET version = ? WHERE part = ?", Args: []any{rand.Int64() | 1, part}}
	return l.session.Write(ctx, 1, func(int) []cql.Statement { return []cql.Statement{change} })
}

// Version reads both parts in one request.
func (l *Library) Version(ctx context.Context) (enrich.Version, error) {
	parts := map[string]int64{}
	query := cql.Statement{CQL: "SELECT part, version FROM " + l.session.QualifyTableName(versionTable) + " WHERE part IN ('imported', 'learned')"}
	err := l.session.Select(ctx, []cql.Statement{query}, func(_ int, row cql.Row) error {
		if len(row[1]) == 8 {
			parts[string(row[0])] = int64(binary.BigEndian.Uint64(row[1]))
		}
		return nil
	})
	return enrich.Version{Imported: parts["imported"], Learned: parts["learned"]}, err
}

// Size samples the start of the token ring.
func (l *Library) Size(ctx context.Context) (int64, error) {
	return enrich.EstimateSize(func(parts int) (n int64, err error) {
		last := int64(math.MaxUint64/uint64(parts)) + math.MinInt64 // if parts is 1, the sum wraps to the end of the token ring
		var statements []cql.Statement
		for _, t := range listStationTables() {
			statements = append(statements, cql.Statement{
				CQL: "SELECT " + t.key + " FROM " + l.session.QualifyTableName(t.name) + " WHERE token(" + t.key + ") <= ?", Args: []any{last}})
		}
		err = l.session.Select(ctx, statements, func(int, cql.Row) error {
			n++
			return nil
		})
		return n, err
	})
}
