package file

import (
	"bytes"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"spoor/schema"
)

// ParsePartitions returns a field for each directory of path that is named KEY=VALUE, as Hive, Spark, DuckDB and pyarrow partition a data
// set. A value is a number if a CSV cell would be, and otherwise text. Of two directories with one key, the inner takes precedence.
func ParsePartitions(path string) (partitions []schema.Field) {
	for directory := range strings.SplitSeq(filepath.ToSlash(filepath.Dir(path)), "/") {
		key, text, isPartition := strings.Cut(strings.ToValidUTF8(directory, "\ufffd"), "=")
		if !isPartition || key == "" {
			continue
		}
		partition := schema.Field{Name: unescapePartition(key)}
		if text = unescapePartition(text); !slices.Contains([]string{"", "__HIVE_DEFAULT_PARTITION__", "NULL", "NaN"}, text) {
			partition.Value = parseScalar(text, isVersionName(partition.Name))
		}
		partitions = append(slices.DeleteFunc(partitions, func(outer schema.Field) bool { return outer.Name == partition.Name }), partition)
	}
	return partitions
}

// unescapePartition returns text unchanged if it is not percent-encoded UTF-8.
func unescapePartition(text string) string {
	if unescaped, err := url.PathUnescape(text); err == nil && utf8.ValidString(unescaped) {
		return unescaped
	}
	return text
}

// appendWithPartitions appends record with partitions as its first members, so that its own members of the same names take precedence.
func appendWithPartitions(dst, record []byte, partitions []schema.Field) []byte {
	members, isObject := bytes.CutPrefix(record, []byte("{"))
	if !isObject || bytes.HasPrefix(bytes.TrimLeft(members, " \t\r\n"), []byte("}")) {
		return append(dst, record...)
	}
	dst = append(dst, '{')
	for _, partition := range partitions {
		dst = append(partition.Value.AppendJSON(append(schema.AppendString(dst, partition.Name), ':')), ',')
	}
	return append(dst, members...)
}
