package schema

import (
	"slices"

	"github.com/go-faster/jx"

	"spoor/internal/wire"
)

// AppendOriginalJSON appends JSON that decodes to e. It omits any position except a GPS fix, and moves the members of the sent field back
// to the top level.
func (s *Schema) AppendOriginalJSON(dst []byte, e *Event) []byte {
	stripped, sent := *e, ""
	if index := slices.IndexFunc(e.Fields, func(f Field) bool { return f.Name == SentField }); index >= 0 {
		sent, stripped.Fields = e.Fields[index].Value.Text, slices.Delete(slices.Clone(e.Fields), index, index+1)
	}
	stripped.WiFi, stripped.Cells, stripped.Position = nil, nil, Position{}
	dst = s.AppendJSON(dst, &stripped)
	dst = dst[:len(dst)-1]
	var ignoredWiFi, ignoredCells []byte
	if sent != "" {
		// sent is canonical JSON from the decoder, so parsing cannot fail.
		_ = jx.DecodeBytes(wire.UnsafeBytes(sent)).Obj(func(j *jx.Decoder, name string) error {
			value, err := j.Raw()
			switch {
			case name == WiFiField && len(e.WiFi) > 0:
				ignoredWiFi = value
			case name == CellField && len(e.Cells) > 0:
				ignoredCells = value
			default:
				dst = append(appendName(append(dst, ','), name), value...)
			}
			return err
		})
	}
	dst = extendList(appendCells(extendList(appendWiFi(dst, e.WiFi), ignoredWiFi), e.Cells), ignoredCells)
	if e.Position.Source == FromGPS {
		dst = appendFix(dst, e)
	}
	return append(dst, '}')
}

// extendList appends items, a JSON array or a single value, to the array at the end of dst.
func extendList(dst, items []byte) []byte {
	if len(items) == 0 {
		return dst
	}
	if items[0] == '[' {
		items = items[1 : len(items)-1]
	}
	return append(append(append(dst[:len(dst)-1], ','), items...), ']')
}
