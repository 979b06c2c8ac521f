package schema

import (
	"bytes"
	"cmp"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // a store's time zone must load on a host without zoneinfo files

	"github.com/goccy/go-yaml"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

//go:embed builtin/*.yaml
var builtInSchemas embed.FS

const maxSchemaFileBytes = 256 << 10

// document is the serialised form of a Schema.
type document struct {
	Entity    string                 `json:"entity"`
	Time      string                 `json:"time"`
	ID        string                 `json:"id"`
	Timezone  string                 `json:"timezone"`
	Retention string                 `json:"retention,omitempty"`
	Indexed   Names                  `json:"indexed,omitempty"`
	Entities  Names                  `json:"entities,omitempty"`
	Mappings  map[string]MappingSpec `json:"mappings,omitempty"`
}

// Names is a list of fields. In YAML, a list of one needs no brackets.
type Names []string

// UnmarshalYAML reads a name or a list of names.
func (n *Names) UnmarshalYAML(unmarshal func(any) error) error {
	var name string
	if unmarshal(&name) == nil {
		*n = Names{name}
		return nil
	}
	return unmarshal((*[]string)(n))
}

// Load returns the built-in schema mobile or telemetry, or reads a schema file.
func Load(nameOrPath string) (*Schema, error) {
	if data, err := builtInSchemas.ReadFile("builtin/" + nameOrPath + ".yaml"); err == nil {
		return Parse(data)
	}
	file, err := os.Open(nameOrPath)
	if err != nil {
		return nil, fmt.Errorf("--schema must be mobile, telemetry or a file: %w", err)
	}
	data, err := io.ReadAll(io.LimitReader(file, maxSchemaFileBytes+1))
	if err = errors.Join(err, file.Close()); err != nil {
		return nil, fmt.Errorf("schema: %w", err)
	}
	if len(data) > maxSchemaFileBytes {
		return nil, fmt.Errorf("schema file %s exceeds the limit of %d KB", nameOrPath, maxSchemaFileBytes>>10)
	}
	s, err := Parse(data)
	if err != nil {
		return nil, fmt.Errorf("schema %s: %w", nameOrPath, err)
	}
	return s, nil
}

// Parse parses a YAML or JSON schema. Unknown and duplicate keys are errors.
func Parse(data []byte) (*Schema, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data)
	if err != nil {
		return nil, err
	}
	var doc document
	documents := yaml.NewDecoder(bytes.NewReader(text), yaml.Strict())
	if err := documents.Decode(&doc); err != nil && !errors.Is(err, io.EOF) {
		return nil, errors.New(yaml.FormatError(err, false, true))
	}
	if err := documents.Decode(new(document)); !errors.Is(err, io.EOF) {
		return nil, errors.New("a schema must be one document, but content follows a --- separator")
	}
	return doc.compile()
}

// Marshal returns the schema in a canonical form that Parse accepts: equivalent schemas produce equal bytes.
func (s *Schema) Marshal() []byte {
	data, _ := json.MarshalIndent(s.toDocument(), "", "  ") // NewMapping has marshalled the only part that can fail
	return append(data, '\n')
}

// WithZone returns a copy of s whose day boundaries are in the named time zone.
func (s *Schema) WithZone(name string) (*Schema, error) {
	doc := s.toDocument()
	doc.Timezone = name
	return doc.compile()
}

func (s *Schema) toDocument() document {
	doc := document{Entity: s.Entity, Time: s.Time, ID: s.ID, Timezone: s.Zone.String(), Indexed: s.Indexed, Entities: s.Entities,
		Mappings: map[string]MappingSpec{}}
	if day := 24 * time.Hour; s.Retention%day != 0 {
		doc.Retention = fmt.Sprintf("%dms", s.Retention.Milliseconds())
	} else if s.Retention > 0 {
		doc.Retention = fmt.Sprintf("%dd", s.Retention/day)
	}
	for name, m := range s.mappings {
		doc.Mappings[name] = m.spec
	}
	return doc
}

func (d *document) compile() (s *Schema, err error) {
	s = &Schema{Entity: strings.TrimSpace(d.Entity), Time: cmp.Or(strings.TrimSpace(d.Time), "time"), ID: cmp.Or(strings.TrimSpace(d.ID), "id")}
	if err := s.validateRoles(); err != nil {
		return nil, err
	}
	if s.Zone, err = loadZone(d.Timezone); err != nil {
		return nil, err
	}
	if d.Retention != "" && d.Retention != "forever" {
		if s.Retention, err = ParseDuration(d.Retention); err != nil {
			return nil, fmt.Errorf("retention: %w", err)
		}
		if s.Retention > 0 && s.Retention < time.Second {
			return nil, fmt.Errorf("retention: must be at least 1s, got %v", s.Retention)
		}
		s.Retention = s.Retention.Truncate(time.Millisecond)
	}
	if s.Entities, err = s.parseDimensions(d.Entities, false); err != nil {
		return nil, fmt.Errorf("entities: %w", err)
	}
	if s.Indexed, err = s.parseDimensions(d.Indexed, true); err != nil {
		return nil, fmt.Errorf("indexed: %w", err)
	}
	// The postings of an entity type already serve segment queries.
	s.Indexed = slices.DeleteFunc(s.Indexed, func(name string) bool { return slices.Contains(s.Entities, name) })
	s.mappings = map[string]*Mapping{}
	for _, name := range slices.Sorted(maps.Keys(d.Mappings)) {
		if s.mappings[name], err = s.NewMapping(d.Mappings[name]); err != nil {
			return nil, fmt.Errorf("mapping %s: %w", name, err)
		}
	}
	return s, s.validateTopics()
}

func (s *Schema) validateRoles() error {
	if s.Entity == "" {
		return errors.New("entity is missing: set it to the field that identifies the event's entity, as in \"entity: user\"")
	}
	if s.Entity == s.Time || s.Entity == s.ID || s.Time == s.ID {
		return fmt.Errorf("entity, time and id must be three different fields, not %s, %s and %s", s.Entity, s.Time, s.ID)
	}
	for _, name := range []string{s.Entity, s.Time, s.ID} {
		switch name {
		case WiFiField, ConnectedName, CellField, PositionField, PlaceName, DistrictName, RevisionField, SentField:
			return fmt.Errorf("%s is a reserved field name, so it cannot be the entity, time or id: rename the field with a mapping", name)
		}
		if strings.Contains(name, ".") {
			return fmt.Errorf("%q is a path: entity, time and id are top-level fields, which a mapping can fill from a path", name)
		}
	}
	return nil
}

func loadZone(name string) (*time.Location, error) {
	name = strings.TrimSpace(name)
	switch strings.ToLower(name) {
	case "", "utc", "etc/utc", "gmt", "z":
		return time.UTC, nil
	}
	zone, err := time.LoadLocation(name)
	if err != nil || name == "Local" { // Local would differ between the hosts that share a store
		return nil, fmt.Errorf("unknown time zone %q: use a name such as UTC, Asia/Shanghai or America/New_York", name)
	}
	return zone, nil
}

// parseDimensions returns the dimension names, sorted and deduplicated.
func (s *Schema) parseDimensions(entries []string, allowCombinations bool) (names []string, err error) {
	for _, name := range entries {
		parts := strings.Split(name, "+")
		for i := range parts {
			switch parts[i] = strings.TrimSpace(parts[i]); parts[i] {
			case "":
				return nil, fmt.Errorf("%q contains an empty dimension name", name)
			case s.Entity, s.Time, s.ID, RevisionField, PositionField:
				return nil, fmt.Errorf("%s is not a dimension, but a reserved field", parts[i])
			}
		}
		slices.Sort(parts)
		switch parts = slices.Compact(parts); {
		case strings.Contains(name, ","):
			return nil, fmt.Errorf("a list requires brackets: [%s]", name)
		case len(parts) > 1 && !allowCombinations:
			return nil, fmt.Errorf("%s is a combination, which can only be indexed", name)
		}
		names = append(names, strings.Join(parts, "+"))
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}
