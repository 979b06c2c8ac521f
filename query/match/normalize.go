package match

import "spoor/schema"

// Normalize converts one stored value as ReadValues does. The result has kind None if ReadValues would omit it.
func (d *Dimension) Normalize(v schema.Value) schema.Value {
	if d.asEntity {
		return v.AsEntity()
	}
	return v
}
