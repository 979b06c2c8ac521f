// Package rulefile reads rules from YAML files, and runs the example cases in them.
package rulefile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/goccy/go-yaml"

	"spoor/internal/table"
	"spoor/query/expr"
)

// File is a parsed rule file: one rule and its test cases.
type File struct {
	Name string `json:"name"` // the rule name; by default, the file name without its extension
	expr.Definition
	Cases []TestCase `json:"cases"`
}

// HasYAMLExtension reports whether path ends in .yaml or .yml.
func HasYAMLExtension(path string) bool {
	return filepath.Ext(path) == ".yaml" || filepath.Ext(path) == ".yml"
}

// Parse parses text as a rule file. path is used in errors and for the default Name.
func Parse(path string, text []byte) (*File, error) {
	text, err := io.ReadAll(table.DecodeText(bytes.NewReader(text)))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	asJSON, err := yaml.YAMLToJSON(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %s", path, yaml.FormatError(err, false, false))
	}
	f := new(File)
	decoder := json.NewDecoder(bytes.NewReader(asJSON))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(f); err != nil {
		return nil, fmt.Errorf("%s: %s", path, strings.TrimPrefix(err.Error(), "json: "))
	}
	if f.Name = cmp.Or(f.Name, strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))); !expr.IsValidName(f.Name) {
		return nil, fmt.Errorf("%s: invalid rule name %.70q: use up to 64 letters, digits, dots, dashes and underscores", path, f.Name)
	}
	return f, nil
}

// Read parses the files in paths, and those directly inside its directories. It fails if there are none.
func Read(paths ...string) (files []*File, err error) {
	var filePaths []string
	for _, path := range paths {
		entries, err := os.ReadDir(path)
		if err != nil { // treat path as a file: os.ReadFile reports any error
			filePaths = append(filePaths, path)
		}
		for _, entry := range entries {
			if HasYAMLExtension(entry.Name()) && !strings.HasPrefix(entry.Name(), ".") {
				filePaths = append(filePaths, filepath.Join(path, entry.Name()))
			}
		}
	}
	for _, path := range filePaths {
		text, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		f, err := Parse(path, text)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(files, func(other *File) bool { return other.Name == f.Name }) {
			return nil, fmt.Errorf("%s: duplicate rule name %s: another file defines it", path, f.Name)
		}
		files = append(files, f)
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("no .yaml or .yml file found in %q", paths)
	}
	return files, nil
}
