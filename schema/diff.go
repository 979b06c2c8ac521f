package schema

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
)

// Impact classifies a schema change. The values are in order of severity.
type Impact int

const (
	// Additive changes keep all data, indexes and mapping rules.
	Additive Impact = iota
	// Modifying changes alter how later records are read.
	Modifying
	// Destructive changes remove events, an index or a mapping.
	Destructive
)

// String returns the impact's name.
func (i Impact) String() string { return [...]string{"additive", "modifying", "destructive"}[i] }

// MarshalText encodes the impact as its name.
func (i Impact) MarshalText() ([]byte, error) { return []byte(i.String()), nil }

// Change is one difference between two schemas.
type Change struct {
	Impact      Impact `json:"impact"`
	Description string `json:"description"`
}

// Diff lists the changes that replacing s with next makes.
func (s *Schema) Diff(next *Schema) []Change {
	changes := []Change{}
	addChange := func(impact Impact, format string, args ...any) {
		changes = append(changes, Change{impact, fmt.Sprintf(format, args...)})
	}
	before, after := s.toDocument(), next.toDocument()
	for _, key := range [][3]string{
		{"entity", before.Entity, after.Entity}, {"time", before.Time, after.Time},
		{"id", before.ID, after.ID}, {"timezone", before.Timezone, after.Timezone},
	} {
		if key[1] != key[2] {
			addChange(Modifying, "change %s from %s to %s", key[0], key[1], key[2])
		}
	}
	if s.Retention != next.Retention {
		impact, verb := Additive, "extend"
		if next.Retention != 0 && (s.Retention == 0 || next.Retention < s.Retention) {
			impact, verb = Destructive, "shorten"
		}
		addChange(impact, "%s retention from %s to %s", verb, cmp.Or(before.Retention, "forever"), cmp.Or(after.Retention, "forever"))
	}
	for _, list := range []struct {
		impact          Impact
		format          string
		names, excluded []string
	}{
		// A dimension that moves to entities keeps serving segments.
		{Destructive, "drop index %s", s.Indexed, slices.Concat(next.Indexed, next.Entities)},
		{Additive, "add index %s", next.Indexed, s.Indexed},
		{Destructive, "drop entity type %s", s.Entities, next.Entities},
		{Additive, "add entity type %s", next.Entities, s.Entities},
		{Destructive, "drop mapping %s", slices.Sorted(maps.Keys(s.mappings)), slices.Collect(maps.Keys(next.mappings))},
		{Additive, "add mapping %s", slices.Sorted(maps.Keys(next.mappings)), slices.Collect(maps.Keys(s.mappings))},
	} {
		for _, name := range list.names {
			if !slices.Contains(list.excluded, name) {
				addChange(list.impact, list.format, name)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(before.Mappings)) {
		if spec, exists := after.Mappings[name]; exists {
			changes = append(changes, before.Mappings[name].diff(name, spec)...)
		}
	}
	return changes
}

// diff lists the keys of a mapping that differ. New topics, fields, fallback paths and constants are additive.
func (m MappingSpec) diff(name string, next MappingSpec) (changes []Change) {
	compareKey := func(key string, isEqual, isSuperset bool) {
		switch {
		case isEqual:
		case isSuperset:
			changes = append(changes, Change{Additive, fmt.Sprintf("add %s to mapping %s", key, name)})
		default:
			changes = append(changes, Change{Modifying, fmt.Sprintf("change %s of mapping %s", key, name)})
		}
	}
	compareKey("topics", slices.Equal(m.Topics, next.Topics), !slices.ContainsFunc(m.Topics, func(topic string) bool { return !slices.Contains(next.Topics, topic) }))
	compareKey("explode", m.Explode == next.Explode, false)
	compareKey("drop", slices.Equal(m.Drop, next.Drop), false)
	compareKey("fields", maps.EqualFunc(m.Fields, next.Fields, slices.Equal), containsEntries(m.Fields, next.Fields, isPrefix))
	compareKey("constants", maps.EqualFunc(m.Constants, next.Constants, isSameJSON), containsEntries(m.Constants, next.Constants, isSameJSON))
	compareKey("lift", slices.Equal(m.Lift, next.Lift), false)
	compareKey("crs", m.CRS == next.CRS, false)
	compareKey("date_order", m.DateOrder == next.DateOrder, false)
	return changes
}

// containsEntries reports whether every key of before is in after, with a value that matches.
func containsEntries[V any](before, after map[string]V, matches func(before, after V) bool) bool {
	for key, value := range before {
		if other, exists := after[key]; !exists || !matches(value, other) {
			return false
		}
	}
	return true
}

func isPrefix(prefix, paths Names) bool {
	return len(prefix) <= len(paths) && slices.Equal(prefix, paths[:len(prefix)])
}

// isSameJSON compares values in their stored form, in which YAML's 1.0 equals 1.
func isSameJSON(a, b any) bool {
	encodedA, _ := json.Marshal(a) // NewMapping has marshalled both
	encodedB, _ := json.Marshal(b)
	return bytes.Equal(encodedA, encodedB)
}
