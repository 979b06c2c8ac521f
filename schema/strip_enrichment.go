package schema

import (
	"bytes"
	"fmt"

	"github.com/go-faster/jx"
)

// AppendWithoutEnrichment converts the output of AppendJSON to that of AppendOriginalJSON, which decodes to the same event.
// It needs no schema, so the event may be from another store.
func AppendWithoutEnrichment(dst, enriched []byte) ([]byte, error) {
	if prefix, ok := trimEnrichment(enriched); ok {
		return append(append(dst, prefix...), '}'), nil
	}
	start := len(dst)
	var sent, position jx.Raw
	var stations, ignoredStations [len(stationFields)]jx.Raw
	appendMember := func(name string, value []byte) { dst = append(appendName(append(dst, ','), name), value...) }
	err := forEachMember(enriched, func(name string, value jx.Raw) {
		switch name {
		case PlaceName, DistrictName:
		case SentField:
			sent = value
		case PositionField:
			position = value
		case WiFiField:
			stations[0] = value
		case CellField:
			stations[1] = value
		default:
			appendMember(name, value)
		}
	})
	if err == nil && sent != nil {
		err = forEachMember(sent, func(name string, value jx.Raw) {
			for i, field := range stationFields {
				if name == field && stations[i] != nil {
					ignoredStations[i] = value
					return
				}
			}
			appendMember(name, value)
		})
	}
	for i, field := range stationFields {
		if stations[i] != nil {
			appendMember(field, stations[i])
			dst = extendList(dst, ignoredStations[i])
		}
	}
	if err == nil && position != nil {
		err = forEachMember(position, func(name string, value jx.Raw) {
			if name == "source" && string(value) == `"`+FromGPS.String()+`"` {
				appendMember(PositionField, position)
			}
		})
	}
	if err != nil {
		return dst[:start], fmt.Errorf("not an exported event: %w", err)
	}
	if len(dst) == start {
		return append(dst, "{}"...), nil
	}
	dst[start] = '{' // the brace replaces the first member's comma
	return append(dst, '}'), nil
}

// trimEnrichment returns enriched without its derived members and closing brace. It relies on the order in which AppendJSON writes members,
// and returns false if the event needs to be parsed instead.
func trimEnrichment(enriched []byte) (prefix []byte, ok bool) {
	prefix, ok = bytes.CutSuffix(enriched, []byte("}"))
	if !ok || bytes.Contains(prefix, []byte(SentField+`":`)) {
		return nil, false
	}
	start := bytes.Index(prefix, []byte(PositionField+`":`)) - len(`,"`)
	if start < 0 {
		return prefix, !bytes.Contains(prefix, []byte(PlaceName+`":`)) && !bytes.Contains(prefix, []byte(DistrictName+`":`))
	}
	// The position is the last object, and has none inside it.
	end := start + bytes.IndexByte(prefix[start:], '}') + 1
	position, suffix := prefix[start:end], prefix[end:]
	if !bytes.HasPrefix(position, []byte(`,"position":{"lat":`)) || bytes.Count(prefix[start:], []byte("{")) != 1 || bytes.Contains(suffix, []byte("}")) ||
		!bytes.HasPrefix(suffix, []byte(`,"place":"`)) && !bytes.HasPrefix(suffix, []byte(`,"district":"`)) {
		return nil, false
	}
	if bytes.Contains(position, []byte(`"source":"gps"`)) {
		return prefix[:end], true
	}
	return prefix[:start], true
}

func forEachMember(object []byte, visit func(name string, value jx.Raw)) error {
	return jx.DecodeBytes(object).Obj(func(d *jx.Decoder, name string) error {
		d.Next() // Next skips white space, which Raw would include
		value, err := d.Raw()
		if err == nil {
			visit(name, value)
		}
		return err
	})
}
