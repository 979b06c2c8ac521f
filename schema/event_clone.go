package schema

import (
	"slices"
	"strings"
)

// Clone returns a deep copy, which stays valid after the decoder's buffers are reused.
func (e *Event) Clone() *Event {
	c := *e
	c.Entity, c.ID, c.Position.Extra = strings.Clone(e.Entity), e.ID.Clone(), strings.Clone(e.Position.Extra)
	c.Fields, c.WiFi, c.Cells = slices.Clone(e.Fields), slices.Clone(e.WiFi), slices.Clone(e.Cells)
	for i, f := range c.Fields {
		c.Fields[i] = Field{Name: strings.Clone(f.Name), Value: f.Value.Clone()}
	}
	for i, w := range c.WiFi {
		c.WiFi[i].SSID, c.WiFi[i].Extra = strings.Clone(w.SSID), strings.Clone(w.Extra)
	}
	for i := range c.Cells {
		c.Cells[i].Extra = strings.Clone(c.Cells[i].Extra)
	}
	return &c
}
