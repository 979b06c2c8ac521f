package ingest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"spoor/schema"
)

// unknownMappingError means that the schema does not provide a chunk's mapping.
type unknownMappingError struct{ error }

// RecordOptions are a sender's options for reading its records. They are stored with each reject.
type RecordOptions struct {
	Rename          map[string]string      `json:"rename,omitempty"` // Rename maps a field name to its new name, before the mapping is applied
	CRS             schema.CRS             `json:"crs,omitempty"`
	DateOrder       schema.DateOrder       `json:"date_order,omitempty"`
	DateField       string                 `json:"date_field,omitempty"`
	CoordinateScale schema.CoordinateScale `json:"coordinate_scale,omitempty"`
}

// IsZero reports whether no option is set.
func (o RecordOptions) IsZero() bool { return len(o.Rename) == 0 && !o.overridesMapping() }

func (o RecordOptions) overridesMapping() bool {
	return o.CRS != "" || o.DateOrder != "" || o.DateField != "" || o.CoordinateScale != ""
}

// Equal reports whether the two option sets are equal.
func (o RecordOptions) Equal(other RecordOptions) bool {
	return maps.Equal(o.Rename, other.Rename) && o.CRS == other.CRS && o.DateOrder == other.DateOrder &&
		o.DateField == other.DateField && o.CoordinateScale == other.CoordinateScale
}

// Transformer applies a mapping and RecordOptions to records. It is not safe for concurrent use.
type Transformer struct {
	rename      *schema.Mapping // the renaming step before the mapping, or nil if there is no separate step
	mapping     *schema.Mapping
	renamedJSON []byte
}

// NewTransformer returns nil if mappingName and options are both empty.
func NewTransformer(s *schema.Schema, mappingName string, options RecordOptions) (_ *Transformer, err error) {
	if mappingName == "" && options.IsZero() {
		return nil, nil
	}
	t := new(Transformer)
	var spec schema.MappingSpec
	if mappingName != "" {
		if t.mapping, err = s.Mapping(mappingName); err != nil && mappingName == SegmentMapping {
			t.mapping, err = newSegmentMapping(s)
		}
		if err != nil {
			return nil, unknownMappingError{err}
		}
		spec = t.mapping.Spec()
	}
	if options.overridesMapping() {
		spec.DateField, spec.CoordinateScale = cmp.Or(options.DateField, spec.DateField), cmp.Or(options.CoordinateScale, spec.CoordinateScale)
		spec.CRS, spec.DateOrder = cmp.Or(options.CRS, spec.CRS), cmp.Or(options.DateOrder, spec.DateOrder)
		if t.mapping, err = s.NewMapping(spec); err != nil {
			return nil, err
		}
	}
	if len(options.Rename) > 0 {
		fields := map[string]schema.Names{}
		for _, oldName := range slices.Sorted(maps.Keys(options.Rename)) {
			fields[options.Rename[oldName]] = append(fields[options.Rename[oldName]], oldName)
		}
		if t.rename, err = s.NewMapping(schema.MappingSpec{Fields: fields}); err != nil {
			return nil, fmt.Errorf("--rename: %w", err)
		}
	}
	if t.mapping == nil {
		t.mapping, t.rename = t.rename, nil
	}
	return t, nil
}

// Apply behaves as schema.Mapping.Apply does.
func (t *Transformer) Apply(dst, record []byte, emit func(event []byte)) (_ []byte, err error) {
	if t.rename != nil {
		if t.renamedJSON, err = t.rename.Apply(t.renamedJSON[:0], record, func([]byte) {}); err != nil {
			return dst, err
		}
		record = t.renamedJSON
	}
	return t.mapping.Apply(dst, record, emit)
}

// annotateError adds an event's number to its error if a record can have several events.
func (t *Transformer) annotateError(err error, eventNumber int) error {
	if t.mapping.Spec().Explode == "" {
		return err
	}
	return fmt.Errorf("mapped event %d: %w", eventNumber, err)
}
