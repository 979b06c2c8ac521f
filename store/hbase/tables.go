package hbase

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/tsuna/gohbase/pb"

	"spoor/store"
	"spoor/store/hbase/internal/hfile"
)

type tableDefinition struct {
	name             string
	familyAttributes map[string]string
	splitKeys        [][]byte
}

func (c config) defineTable(name string) tableDefinition {
	return tableDefinition{name: name, familyAttributes: map[string]string{"VERSIONS": "1", "BLOOMFILTER": "ROW", "COMPRESSION": c.compression}}
}

func (c config) defineStoreTables() []tableDefinition {
	var tables []tableDefinition
	for _, t := range store.ListTables() {
		d := c.defineTable(t.String())
		if t == store.Control || t == store.Dictionary || t == store.Library {
			// These tables have small cells and point reads, so they use short blocks with a binary search inside.
			d.familyAttributes["BLOCKSIZE"], d.familyAttributes["DATA_BLOCK_ENCODING"] = "16384", "ROW_INDEX_V1"
		}
		if t == store.Control {
			d.familyAttributes["IN_MEMORY"] = "true"
		}
		for i := 1; i < c.regionCount && t != store.Control; i++ {
			from, _ := store.Split{Index: i, Count: c.regionCount}.Bounds()
			d.splitKeys = append(d.splitKeys, from)
		}
		tables = append(tables, d)
	}
	return tables
}

func (c config) buildTableName(table string) *pb.TableName {
	return &pb.TableName{Namespace: []byte(c.namespace), Qualifier: []byte(table)}
}

func (c config) buildCreateRequest(d tableDefinition) *pb.CreateTableRequest {
	family := &pb.ColumnFamilySchema{Name: []byte(hfile.Family)}
	for name, value := range d.familyAttributes {
		family.Attributes = append(family.Attributes, &pb.BytesBytesPair{First: []byte(name), Second: []byte(value)})
	}
	schema := &pb.TableSchema{TableName: c.buildTableName(d.name), ColumnFamilies: []*pb.ColumnFamilySchema{family}}
	return &pb.CreateTableRequest{TableSchema: schema, SplitKeys: d.splitKeys}
}

// GenerateDDL returns HBase shell commands that create the same tables as Open, without connecting.
func GenerateDDL(u *url.URL) (string, error) {
	c, err := parseURL(u)
	if err != nil {
		return "", err
	}
	var b strings.Builder
	if c.namespace != "default" {
		fmt.Fprintf(&b, "create_namespace '%s'\n", c.namespace)
	}
	for _, d := range c.defineStoreTables() {
		fmt.Fprintf(&b, "create '%s', {NAME => '%s'", c.qualifyTableName(d.name), hfile.Family)
		for _, name := range slices.Sorted(maps.Keys(d.familyAttributes)) {
			fmt.Fprintf(&b, ", %s => '%s'", name, d.familyAttributes[name])
		}
		b.WriteString("}")
		var splits []string
		for _, row := range d.splitKeys {
			splits = append(splits, fmt.Sprintf(`"\x%02X\x%02X"`, row[0], row[1]))
		}
		if len(splits) > 0 {
			fmt.Fprintf(&b, ", SPLITS => [%s]", strings.Join(splits, ", "))
		}
		b.WriteString("\n")
	}
	return b.String(), nil
}
