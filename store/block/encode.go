package block

import (
	"encoding/binary"
	"slices"

	"spoor/internal/numbering"
	"spoor/internal/wire"
	"spoor/schema"
)

type stream []byte

func (s *stream) writeByte(b byte)     { *s = append(*s, b) }
func (s *stream) writeUint(n uint64)   { *s = binary.AppendUvarint(*s, n) }
func (s *stream) writeInt(n int64)     { s.writeUint(wire.Zigzag(n)) }
func (s *stream) writeString(t string) { *s = wire.AppendBytes(*s, t) }
func (s *stream) writeBytes(b []byte)  { *s = append(*s, b...) }

// Encoder packs runs. The zero value is ready to use, and reuses its memory.
type Encoder struct {
	layout  Layout
	buffers [fixedStreamCount]stream
	streams [fixedStreamCount]*stream
	columns []*columnWriter
	names   numbering.Interner[string]
	shapes  [][2]int // each shape's index range in members
	members []*columnWriter
	shape   []*columnWriter

	ids                numbering.Interner[stationID]
	stations           []station
	firstStationIndex  int // the index of the previous event's first station
	position           schema.Position
	time               schema.Time
	gap                schema.Time
	uncompressedBuffer []byte
	raw                []byte
	compressedBuffer   []byte
}

// AppendRun packs a non-empty prefix of one entity's events, which are sorted by time, into one run, and returns its length.
func (en *Encoder) AppendRun(dst []byte, events []*schema.Event, layout Layout) ([]byte, int) {
	en.reset(layout, events[0].Time)
	en.putID(schema.Text(events[0].Entity))
	n := 0
	for size := 0; n < min(len(events), maxRunEvents) && size < maxRunBytes; n++ {
		en.putEvent(events[n])
		size = en.computeSize()
	}
	first, last := events[0].Time, events[n-1].Time
	dst = binary.AppendUvarint(append(dst, byte(layout)), uint64(n))
	dst = binary.AppendUvarint(binary.AppendUvarint(dst, uint64(first)), uint64(last-first))
	if layout == RowLayout {
		return wire.AppendBytes(dst, []byte(en.buffers[0])), n
	}
	return wire.AppendBytes(dst, en.compress()), n
}

func (en *Encoder) reset(layout Layout, first schema.Time) {
	en.layout, en.time, en.gap, en.position, en.firstStationIndex = layout, first, 0, schema.Position{}, 0
	for i := range en.buffers {
		en.buffers[i] = en.buffers[i][:0]
		en.streams[i] = &en.buffers[i*int(layout)]
	}
	en.columns, en.shapes, en.members, en.shape, en.stations = en.columns[:0], en.shapes[:0], en.members[:0], nil, en.stations[:0]
	en.names.Reset()
	en.ids.Reset()
	for range fixedColumnCount {
		en.addColumn("")
	}
}

func (en *Encoder) addColumn(name string) {
	en.columns = slices.Grow(en.columns, 1)[:len(en.columns)+1]
	c := &en.columns[len(en.columns)-1]
	if *c == nil {
		*c = new(columnWriter)
	}
	(*c).reset(name)
	if en.layout == RowLayout {
		(*c).output, (*c).rawOutput = en.streams[0], en.streams[0]
	}
}

func (en *Encoder) computeSize() int {
	size := len(en.buffers[0])
	if en.layout == ColumnLayout {
		for _, buffer := range en.buffers[1:] {
			size += len(buffer)
		}
		for _, c := range en.columns {
			size += len(c.buffer) + len(c.raw)
		}
	}
	return size
}

func (en *Encoder) compress() []byte {
	en.uncompressedBuffer, en.raw = en.uncompressedBuffer[:0], wire.AppendBytes(en.raw[:0], []byte(en.buffers[addressStream]))
	locationStart := 0
	for i := timeStream; i < fixedStreamCount; i++ {
		if i == stationStream {
			locationStart = len(en.uncompressedBuffer)
		}
		en.uncompressedBuffer = wire.AppendBytes(en.uncompressedBuffer, []byte(en.buffers[i]))
	}
	locationEnd := len(en.uncompressedBuffer)
	for _, c := range en.columns {
		// The low bit of the length is set if the column has a raw stream, which is rare.
		en.uncompressedBuffer = append(binary.AppendUvarint(en.uncompressedBuffer, uint64(len(c.buffer))<<1|uint64(min(len(c.raw), 1))), c.buffer...)
		if len(c.raw) > 0 {
			en.raw = wire.AppendBytes(en.raw, []byte(c.raw))
		}
	}
	en.compressedBuffer = appendFrames(wire.AppendBytes(en.compressedBuffer[:0], en.raw), en.uncompressedBuffer, locationStart, locationEnd)
	return en.compressedBuffer
}

func (en *Encoder) putEvent(e *schema.Event) {
	// A constant interval encodes as zeros.
	if gap := e.Time - en.time; gap == en.gap {
		en.streams[timeStream].writeByte(0)
	} else {
		en.streams[timeStream].writeUint(uint64(gap) + 1)
		en.gap = gap
	}
	en.time = e.Time

	flags := flagIf(e.ID.Kind != schema.None, hasID) | flagIf(e.Revision != 0, hasRevision) | flagIf(!matchesShape(en.shape, e.Fields), hasNewShape) |
		flagIf(len(e.WiFi)+len(e.Cells) > 0, hasStations) | flagIf(e.Position.Source != schema.NoSource, hasPosition)
	en.streams[shapeStream].writeByte(flags)
	if flags&hasID != 0 {
		en.putID(e.ID)
	}
	if flags&hasRevision != 0 {
		en.streams[shapeStream].writeUint(uint64(e.Revision))
	}
	if flags&hasNewShape != 0 {
		en.putShape(e.Fields)
	}
	en.putFields(e.Fields)
	if flags&hasStations != 0 {
		en.putStations(e)
	}
	if flags&hasPosition != 0 {
		en.putPosition(&e.Position)
	}
}

func flagIf(set bool, value byte) byte {
	if set {
		return value
	}
	return 0
}

func matchesShape(shape []*columnWriter, fields []schema.Field) bool {
	if len(shape) != len(fields) {
		return false
	}
	for i, c := range shape {
		if !wire.Equal(c.name, fields[i].Name) {
			return false
		}
	}
	return true
}

// putShape encodes an event's field list: the 1-based index of an earlier list, or 0 and a new list.
func (en *Encoder) putShape(fields []schema.Field) {
	const maxSearchedShapes = 32
	output := en.streams[shapeStream]
	for i := max(len(en.shapes)-maxSearchedShapes, 0); i < len(en.shapes); i++ {
		if en.shape = en.members[en.shapes[i][0]:en.shapes[i][1]]; matchesShape(en.shape, fields) {
			output.writeUint(uint64(i + 1))
			return
		}
	}
	output.writeByte(0)
	output.writeUint(uint64(len(fields)))
	start := len(en.members)
	for i := range fields {
		var index int
		var known bool
		if len(en.shapes) == 0 { // field names are unique within an event
			index = en.names.Add(fields[i].Name)
		} else {
			index, known = en.names.Intern(fields[i].Name)
		}
		if known {
			output.writeUint(uint64(index) << 1)
		} else {
			output.writeUint(uint64(len(fields[i].Name))<<1 | 1)
			output.writeBytes(wire.UnsafeBytes(fields[i].Name))
			en.addColumn(fields[i].Name)
		}
		en.members = append(en.members, en.columns[fixedColumnCount+index])
	}
	en.shapes, en.shape = append(en.shapes, [2]int{start, len(en.members)}), en.members[start:]
}

// putFields writes, for each eight fields, a bit mask of those that changed and then their values.
func (en *Encoder) putFields(fields []schema.Field) {
	changeFlags, offset := en.streams[shapeStream], 0
	for i, c := range en.shape {
		if i%8 == 0 {
			offset = len(*changeFlags)
			changeFlags.writeByte(0)
		}
		if v := &fields[i].Value; !v.Equal(c.lastValue) {
			(*changeFlags)[offset] |= 1 << (i % 8)
			c.putValue(*v)
		}
	}
}

func (en *Encoder) putStations(e *schema.Event) {
	en.streams[stationStream].writeUint(uint64(len(e.WiFi)))
	en.streams[stationStream].writeUint(uint64(len(e.Cells)))
	next := en.firstStationIndex
	for i := range len(e.WiFi) + len(e.Cells) {
		if i < len(e.WiFi) {
			ap := &e.WiFi[i]
			next = 1 + en.putStation(stationID{0, uint64(ap.BSSID)}, stationDetails{ap.SSID, ap.Extra, ap.Connected}, ap.RSSI, next)
		} else {
			c := &e.Cells[i-len(e.WiFi)]
			id := stationID{uint64(c.MNC)<<19 | uint64(c.MCC)<<3 | uint64(c.Radio), c.Cell<<24 | uint64(c.Area)}
			next = 1 + en.putStation(id, stationDetails{extra: c.Extra}, c.RSSI, next)
		}
		if i == 0 {
			en.firstStationIndex = next - 1
		}
	}
}

// putStation encodes a station as its index minus expected, since scans mostly repeat in order, and returns the index.
func (en *Encoder) putStation(id stationID, current stationDetails, rssi int16, expected int) int {
	output := en.streams[stationStream]
	index, known := expected, expected < len(en.ids.Keys) && en.ids.Keys[expected] == id
	if !known {
		index, known = en.ids.Intern(id)
	}
	var code uint64
	if known {
		code = wire.Zigzag(int64(index-expected)) + 1
	} else {
		en.stations = append(en.stations, station{})
	}
	last := &en.stations[index]
	changed := current.connected != last.connected || current.ssid != last.ssid || current.extra != last.extra
	output.writeUint(code<<1 | uint64(flagIf(changed, 1)))
	if !known {
		if output.writeUint(id.network); id.network == 0 {
			var address [8]byte
			binary.BigEndian.PutUint64(address[:], id.number)
			en.streams[addressStream].writeBytes(address[2:])
		} else {
			output.writeUint(id.number)
		}
	}
	if changed {
		output.writeByte(flagIf(current.connected, 1))
		en.columns[ssidColumn].putValue(schema.Text(current.ssid))
		en.columns[stationExtraColumn].putValue(schema.Text(current.extra))
		last.stationDetails = current
	}
	en.streams[signalStream].writeInt(int64(rssi - last.rssi))
	last.rssi = rssi
	return index
}

func (en *Encoder) putPosition(p *schema.Position) {
	power, unit := byte(0), int32(1)
	if p.Lat%100 == 0 && p.Lon%100 == 0 {
		power, unit = 2, 100
	} else if p.Lat%10 == 0 && p.Lon%10 == 0 {
		power, unit = 1, 10
	}
	accuracy := p.Accuracy
	if accuracy%100 == 0 {
		accuracy /= 100
	}
	output := en.streams[positionStream]
	output.writeByte(byte(p.Source) | flagIf(p.Refined, isRefined) | power<<unitShift | flagIf(p.Accuracy%100 == 0, wholeMetres) |
		flagIf(p.Extra != "", hasExtra) | flagIf(p.Provisional, isProvisional))
	output.writeInt(int64(p.Lat/unit - en.position.Lat/unit))
	output.writeInt(int64(p.Lon/unit - en.position.Lon/unit))
	output.writeUint(uint64(accuracy))
	if p.Source != schema.FromGPS {
		output.writeUint(p.StationMask)
	}
	if p.Extra != "" {
		en.columns[positionExtraColumn].putValue(schema.Text(p.Extra))
	}
	en.position.Lat, en.position.Lon = p.Lat, p.Lon
}
