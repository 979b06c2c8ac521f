package ingest

import (
	_ "embed"
	"maps"
	"sync"

	"spoor/schema"
)

// SegmentMapping names the mapping of Segment messages, which is built in unless the schema defines it.
const SegmentMapping = "segment"

//go:embed segment/mapping.yaml
var segmentTemplate []byte

var parseSegmentTemplate = sync.OnceValues(func() (*schema.Schema, error) { return schema.Parse(segmentTemplate) })

func newSegmentMapping(s *schema.Schema) (*schema.Mapping, error) {
	template, err := parseSegmentTemplate()
	if err != nil {
		return nil, err
	}
	m, err := template.Mapping(SegmentMapping)
	if err != nil {
		return nil, err
	}
	spec := m.Spec()
	entity, timeField, id := spec.Fields[template.Entity], spec.Fields[template.Time], spec.Fields[template.ID]
	if s.Entity != template.Entity {
		entity = entity[1:] // a device id does not identify a user
	}
	spec.Fields = maps.Clone(spec.Fields)
	for _, name := range []string{template.Entity, template.Time, template.ID} {
		delete(spec.Fields, name)
	}
	spec.Fields[s.Entity], spec.Fields[s.Time], spec.Fields[s.ID] = entity, timeField, id
	return s.NewMapping(spec)
}
