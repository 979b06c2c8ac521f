package schema

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
)

// MappingSpec is a mapping's definition in a schema file. Its steps run in the order explode, drop, fields, constants, lift,
// coordinate_scale, crs, date_field, date_order.
type MappingSpec struct {
	// Topics are the topics that use the mapping. A * matches any sequence of characters.
	Topics Names `json:"topics,omitempty"`
	// Explode is the path of a list of events, which inherit the record's other fields.
	Explode string `json:"explode,omitempty"`
	// Drop lists the paths to discard.
	Drop Names `json:"drop,omitempty"`
	// Fields maps each target field to its source paths; the first with a value is used.
	Fields    map[string]Names `json:"fields,omitempty"`
	Constants map[string]any   `json:"constants,omitempty"`
	// Lift lists the paths of objects whose members become top-level fields.
	Lift            Names           `json:"lift,omitempty"`
	CoordinateScale CoordinateScale `json:"coordinate_scale,omitempty"`
	CRS             CRS             `json:"crs,omitempty"`
	// DateField is the path of the date that completes a time of day. By default it is the field named date.
	DateField string    `json:"date_field,omitempty"`
	DateOrder DateOrder `json:"date_order,omitempty"`
}

// Mapping transforms input records into events. It is safe for concurrent use.
type Mapping struct {
	spec   MappingSpec
	schema *Schema
	rules  []mappingRule
	// stationRules fill the members of each wifi or cell entry.
	stationRules [2][]mappingRule
}

var stationFields = [2]string{WiFiField, CellField}

// mappingRule fills a target from the first of its sources, or with its constant.
type mappingRule struct {
	target   string
	sources  []string
	constant []byte
}

// Mapping returns one of the schema's mappings.
func (s *Schema) Mapping(name string) (*Mapping, error) {
	if m := s.mappings[name]; m != nil {
		return m, nil
	}
	if len(s.mappings) == 0 {
		return nil, fmt.Errorf("unknown mapping %.60q: the schema has none", name)
	}
	return nil, fmt.Errorf("unknown mapping %.60q: the schema has %s", name, strings.Join(slices.Sorted(maps.Keys(s.mappings)), ", "))
}

// MappingForTopic returns the name of topic's mapping, or "". An exact match takes precedence, then the longest pattern.
func (s *Schema) MappingForTopic(topic string) string {
	best, maxLength := "", 0
	for name, m := range s.mappings {
		for _, pattern := range m.spec.Topics {
			if pattern == topic {
				return name
			}
			if matches, _ := path.Match(pattern, topic); matches && (len(pattern) > maxLength || len(pattern) == maxLength && name < best) {
				best, maxLength = name, len(pattern)
			}
		}
	}
	return best
}

func (s *Schema) validateTopics() error {
	mappingByTopic := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(s.mappings)) {
		for _, topic := range s.mappings[name].spec.Topics {
			if _, err := path.Match(topic, ""); err != nil {
				return fmt.Errorf("mapping %s: topic %q: %w", name, topic, err)
			}
			if other, exists := mappingByTopic[topic]; exists && other != name {
				return fmt.Errorf("mappings %s and %s both list the topic %s", other, name, topic)
			}
			mappingByTopic[topic] = name
		}
	}
	return nil
}

// NewMapping compiles spec, for example from flags, without adding it to the schema.
func (s *Schema) NewMapping(spec MappingSpec) (*Mapping, error) {
	if err := errors.Join(spec.CoordinateScale.Validate(), spec.CRS.Validate(), spec.DateOrder.Validate()); err != nil {
		return nil, err
	}
	m := &Mapping{spec: spec, schema: s}
	for _, target := range slices.Sorted(maps.Keys(spec.Fields)) { // the targets are sorted, so that an object is set before its members
		if len(spec.Fields[target]) == 0 {
			return nil, fmt.Errorf("field %s has no source path", target)
		}
		m.addRule(mappingRule{target: target, sources: spec.Fields[target]})
	}
	for _, target := range slices.Sorted(maps.Keys(spec.Constants)) {
		if _, both := spec.Fields[target]; both {
			return nil, fmt.Errorf("target field %s is in both fields and constants", target)
		}
		constant, err := encodeConstant(spec.Constants[target])
		if err != nil {
			return nil, fmt.Errorf("constant %s: %w", target, err)
		}
		m.addRule(mappingRule{target: target, constant: constant})
	}
	for _, p := range slices.Concat(m.Sources(), slices.Collect(maps.Keys(spec.Fields)), slices.Collect(maps.Keys(spec.Constants))) {
		if parts := strings.Split(p, "."); slices.Contains(parts, "") || len(parts) > maxPathParts {
			return nil, fmt.Errorf("invalid path %.60q: expected a dotted path such as context.device.id", p)
		}
	}
	return m, nil
}

const maxPathParts = 32

func (m *Mapping) addRule(rule mappingRule) {
	for i, field := range stationFields {
		if member, ok := strings.CutPrefix(rule.target, field+"."); ok {
			rule.target = member
			m.stationRules[i] = append(m.stationRules[i], rule)
			return
		}
	}
	m.rules = append(m.rules, rule)
}

func encodeConstant(value any) ([]byte, error) {
	items, isList := value.([]any)
	if !isList {
		items = []any{value}
	}
	for _, item := range items {
		switch item.(type) {
		case nil, []any, map[string]any:
			return nil, errors.New("value must be a string, a number, a boolean or a list of those")
		}
	}
	return json.Marshal(value)
}

// Sources returns the paths that the mapping reads, sorted.
func (m *Mapping) Sources() []string {
	paths := slices.Concat(m.spec.Drop, m.spec.Lift)
	for _, sources := range m.spec.Fields {
		paths = append(paths, sources...)
	}
	for _, path := range [...]string{m.spec.Explode, m.spec.DateField} {
		if path != "" {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// Spec returns the mapping's definition, which the caller must not modify.
func (m *Mapping) Spec() MappingSpec { return m.spec }
