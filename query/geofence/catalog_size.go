package geofence

// IsEmpty reports whether the store has no geofence.
func (c *Catalog) IsEmpty() bool { return len(c.entries) == 0 }
