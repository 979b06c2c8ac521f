package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// The directories in which table formats log their transactions. Such a table's files include deleted and superseded rows.
var transactionLogFormats = map[string]string{"_delta_log": "Delta Lake", ".hoodie": "Hudi"}

// expandDirectories replaces each directory in paths by the data files under it, in name order.
func expandDirectories(paths *[]string) error {
	var files []string
	for _, path := range *paths {
		info, err := os.Stat(path)
		if path == "-" || err != nil || !info.IsDir() {
			files = append(files, path)
			continue
		}
		previousCount := len(files)
		if files, err = appendDataFiles(files, path); err != nil {
			return err
		} else if len(files) == previousCount {
			return fmt.Errorf("the directory %s has no data files", path)
		}
		if nonEmpty := slices.DeleteFunc(slices.Clone(files[previousCount:]), isEmptyPart); len(nonEmpty) > 0 {
			files = append(files[:previousCount], nonEmpty...)
		}
	}
	*paths = files
	return nil
}

// isEmptyPart reports whether path is the file that Spark or Hadoop writes for a task with no rows.
func isEmptyPart(path string) bool {
	if !strings.HasPrefix(filepath.Base(path), "part-") {
		return false
	}
	info, err := os.Stat(path)
	return err == nil && info.Size() == 0
}

// appendDataFiles follows symbolic links. As Spark does, it skips names that start with a dot or an underscore, such as _SUCCESS, but not
// a partition such as _id=1.
func appendDataFiles(files []string, directory string) ([]string, error) {
	entries, err := os.ReadDir(directory)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		name, path := entry.Name(), filepath.Join(directory, entry.Name())
		format := transactionLogFormats[name]
		if strings.HasSuffix(name, ".metadata.json") && filepath.Base(directory) == "metadata" {
			format = "Iceberg"
		}
		if format != "" {
			return nil, fmt.Errorf("%s is part of a table in %s format, whose files include deleted rows: export the table as plain Parquet", path, format)
		}
		if name[0] == '.' || name[0] == '_' && !strings.Contains(name, "=") {
			continue
		}
		info, err := os.Stat(path)
		switch {
		case err != nil:
			err = fmt.Errorf("%s: %w", path, errors.Unwrap(err))
		case info.IsDir():
			files, err = appendDataFiles(files, path)
		case info.Mode().IsRegular():
			files = append(files, path)
		}
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}
