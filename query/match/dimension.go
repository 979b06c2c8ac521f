package match

import (
	"slices"

	"spoor/schema"
)

// Dimension reads values as the index holds them: those of a linked, unindexed dimension are converted to entity ids. It is not safe for
// concurrent use, but a copy is independent.
type Dimension struct {
	schema.Dimension
	// IsEntityID is set for the schema's entity, which is Event.Entity and not one of Event.Fields.
	IsEntityID bool
	asEntity   bool
}

// NewDimension returns the dimension of s with the given name.
func NewDimension(s *schema.Schema, name string) Dimension {
	isLinked := slices.Contains(s.Entities, name) && !slices.Contains(s.Indexed, name)
	return Dimension{Dimension: schema.NewDimension(name), IsEntityID: name == s.Entity, asEntity: name == s.Entity || isLinked}
}

// ReadValues overwrites buffer with e's distinct values, which may alias e.
func (d *Dimension) ReadValues(buffer []schema.Value, e *schema.Event) []schema.Value {
	if d.IsEntityID {
		return append(buffer[:0], schema.Text(e.Entity))
	}
	if d.asEntity {
		return d.AppendEntities(buffer[:0], e)
	}
	return d.Append(buffer[:0], e)
}
