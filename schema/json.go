package schema

import (
	"encoding/binary"
	"math/bits"
	"strconv"

	"github.com/go-faster/jx"

	"spoor/internal/wire"
)

// AppendString appends text as a JSON string.
func AppendString(dst []byte, text string) []byte {
	if !needsEscaping(text) { // a jx.Writer is allocated on the heap
		return append(append(append(dst, '"'), text...), '"')
	}
	w := jx.Writer{Buf: dst}
	w.Str(text)
	return w.Buf
}

// needsEscaping reports whether text has a control character, a quote or a backslash. It tests 8 bytes at a time.
func needsEscaping(text string) bool {
	const lowBits, highBits = 0x0101010101010101, 0x8080808080808080
	for ; len(text) >= 8; text = text[8:] {
		word := binary.LittleEndian.Uint64(wire.UnsafeBytes(text))
		// Subtracting n from a byte below n sets its high bit.
		if ((word-' '*lowBits)|((word^'"'*lowBits)-lowBits)|((word^'\\'*lowBits)-lowBits))&^word&highBits != 0 {
			return true
		}
	}
	for i := range len(text) {
		if c := text[i]; c < ' ' || c == '"' || c == '\\' {
			return true
		}
	}
	return false
}

// AppendJSON appends the value as JSON.
func (v Value) AppendJSON(dst []byte) []byte {
	switch v.Kind {
	case None:
		return append(dst, "null"...)
	case String:
		return AppendString(dst, v.Text)
	case Address, Tower, Geohash:
		return append(v.AppendText(append(dst, '"')), '"')
	default:
		return v.AppendText(dst)
	}
}

// MarshalJSON encodes v with AppendJSON.
func (v Value) MarshalJSON() ([]byte, error) { return v.AppendJSON(nil), nil }

// UnmarshalJSON reads any JSON value.
func (v *Value) UnmarshalJSON(data []byte) error {
	var r valueReader
	read, err := r.read(jx.DecodeBytes(data))
	*v = read.Clone()
	return err
}

// AppendJSON appends e as normalised JSON, including its position, place and district.
func (s *Schema) AppendJSON(dst []byte, e *Event) []byte {
	dst = s.appendIdentity(dst, e)
	for i := range e.Fields {
		dst = appendField(dst, &e.Fields[i])
	}
	return appendLocation(dst, e)
}

// appendIdentity appends the opening brace and the members before e's fields.
func (s *Schema) appendIdentity(dst []byte, e *Event) []byte {
	dst = append(dst, '{')
	if e.ID.Kind != None {
		dst = append(e.ID.AppendJSON(appendName(dst, s.ID)), ',')
	}
	dst = append(e.Time.Append(append(appendName(dst, s.Time), '"')), '"', ',')
	dst = AppendString(appendName(dst, s.Entity), e.Entity)
	if e.Revision != 0 {
		dst = strconv.AppendInt(append(dst, `,"revision":`...), e.Revision, 10)
	}
	return dst
}

func appendField(dst []byte, f *Field) []byte {
	return f.Value.AppendJSON(appendName(append(dst, ','), f.Name))
}

// appendLocation appends the members after e's fields, and the closing brace.
func appendLocation(dst []byte, e *Event) []byte {
	return append(appendPosition(appendCells(appendWiFi(dst, e.WiFi), e.Cells), e), '}')
}

func appendName(dst []byte, name string) []byte { return append(AppendString(dst, name), ':') }

func appendWiFi(dst []byte, stations []WiFi) []byte {
	if len(stations) == 0 {
		return dst
	}
	dst = append(dst, `,"wifi":[`...)
	for i := range stations {
		w := &stations[i]
		dst = append(w.BSSID.Append(append(dst, `{"bssid":"`...)), '"')
		if w.SSID != "" {
			dst = AppendString(append(dst, `,"ssid":`...), w.SSID)
		}
		if w.Connected {
			dst = append(dst, `,"connected":true`...)
		}
		dst = append(closeObject(appendRSSI(dst, w.RSSI), w.Extra), ',')
	}
	return append(dst[:len(dst)-1], ']')
}

func appendCells(dst []byte, stations []Cell) []byte {
	if len(stations) == 0 {
		return dst
	}
	dst = append(dst, `,"cell":[`...)
	for i := range stations {
		c := &stations[i]
		dst = append(append(dst, `{"radio":"`...), c.Radio.String()...)
		dst = strconv.AppendUint(append(dst, `","mcc":`...), uint64(c.MCC), 10)
		dst = strconv.AppendUint(append(dst, `,"mnc":`...), uint64(c.MNC), 10)
		dst = strconv.AppendUint(append(dst, `,"area":`...), uint64(c.Area), 10)
		dst = strconv.AppendUint(append(dst, `,"cell":`...), c.Cell, 10)
		dst = append(closeObject(appendRSSI(dst, c.RSSI), c.Extra), ',')
	}
	return append(dst[:len(dst)-1], ']')
}

func appendRSSI(dst []byte, rssi int16) []byte {
	if rssi == 0 {
		return dst
	}
	if rssi > -100 && rssi <= -10 { // strconv has no fast path for negative numbers
		return append(append(dst, `,"rssi":-`...), byte('0'-rssi/10), byte('0'-rssi%10))
	}
	return strconv.AppendInt(append(dst, `,"rssi":`...), int64(rssi), 10)
}

// closeObject ends an object with the members of extra.
func closeObject(dst []byte, extra string) []byte {
	if len(extra) <= len("{}") {
		return append(dst, '}')
	}
	return append(append(dst, ','), extra[1:]...)
}

func appendPosition(dst []byte, e *Event) []byte {
	p := &e.Position
	if p.Source == NoSource {
		return dst
	}
	dst = appendFix(dst, e)
	place := p.Place()
	if p.HasPlace() {
		dst = append(place.Append(append(dst, `,"place":"`...), PlaceLength), '"')
	}
	return append(place.Append(append(dst, `,"district":"`...), districtLength), '"')
}

func appendFix(dst []byte, e *Event) []byte {
	p := &e.Position
	dst = Decimal(int64(p.Lat), 7).AppendText(append(dst, `,"position":{"lat":`...))
	dst = Decimal(int64(p.Lon), 7).AppendText(append(dst, `,"lon":`...))
	if p.Accuracy != 0 {
		dst = Decimal(int64(p.Accuracy), 2).AppendText(append(dst, `,"accuracy":`...))
	}
	dst = append(append(append(dst, `,"source":"`...), p.Source.String()...), '"')
	return closeObject(appendUsedStations(dst, e), p.Extra)
}

func appendUsedStations(dst []byte, e *Event) []byte {
	used := e.Position.StationMask
	if stations := len(e.WiFi) + len(e.Cells); stations < 64 {
		used &= 1<<stations - 1
	}
	if used == 0 {
		return dst
	}
	dst = append(dst, `,"stations":[`...)
	for ; used != 0; used &= used - 1 {
		if i := bits.TrailingZeros64(used); i < len(e.WiFi) {
			dst = e.WiFi[i].BSSID.Append(append(dst, '"'))
		} else {
			dst = e.Cells[i-len(e.WiFi)].Append(append(dst, '"'))
		}
		dst = append(dst, '"', ',')
	}
	return append(dst[:len(dst)-1], ']')
}
