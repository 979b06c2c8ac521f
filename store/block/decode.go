package block

import (
	"encoding/hex"
	"fmt"
	"slices"

	"spoor/internal/wire"
	"spoor/schema"
	"spoor/store"
)

var errCorruptRun = fmt.Errorf("%w: invalid run encoding in an event block", store.ErrCorrupt)

// run is a packed run with a parsed header.
type run struct {
	TimeRange
	layout Layout
	count  int
	data   []byte
}

func readRun(r *wire.Reader) run {
	layout, count := Layout(r.Byte()), r.ReadUint()
	if layout > ColumnLayout || count == 0 || count > maxRunEvents {
		r.MarkCorrupt()
	}
	return run{layout: layout, count: int(count), TimeRange: readTimeRange(r), data: r.ReadBytes()}
}

// decoder unpacks runs. The events share memory with their runs and with the decoder, and are valid until reset.
type decoder struct {
	events []schema.Event
	fields []schema.Field
	wifi   []schema.WiFi
	cells  []schema.Cell
	text   []byte

	readers                        [fixedStreamCount]wire.Reader
	streams                        [fixedStreamCount]*wire.Reader
	remainingColumns, remainingRaw wire.Reader // the streams of columns that are not yet opened
	projection
	layout            Layout
	columns           []*columnReader
	shapes            []shape
	members           []shapeMember
	shape             shape
	stations          []station
	firstStationIndex int
	position          schema.Position
	gap               schema.Time
}

// shape is the projected part of an event's field list.
type shape struct {
	members []shapeMember
	// flagBytes is the size of an event's change flags, which have a bit for each field of the whole list.
	flagBytes int
}

type shapeMember struct {
	column *columnReader
	index  uint // in the whole list
}

type columnReader struct {
	columnState
	reader, raw     wire.Reader
	input, rawInput *wire.Reader
	skipped         bool
	strings         []string
}

func (d *decoder) reset() {
	d.events, d.fields, d.wifi, d.cells, d.text = d.events[:0], d.fields[:0], d.wifi[:0], d.cells[:0], d.text[:0]
}

type projection struct {
	dimensions                                              []string // the projected dimensions, or nil for all
	needsIDs, needsStations, needsPositions, needsAllFields bool
}

func newProjection(dimensions []string) projection {
	has := func(names ...string) bool {
		return dimensions == nil || slices.ContainsFunc(names, func(name string) bool { return slices.Contains(dimensions, name) })
	}
	return projection{dimensions, has(), has(schema.WiFiField, schema.ConnectedName, schema.CellField), has(schema.PlaceName, schema.DistrictName, schema.GeofenceName), has(AllFields)}
}

// decodeRun returns r's events before end. If dimensions is not nil, the events may omit everything else.
func (d *decoder) decodeRun(r run, end schema.Time, dimensions []string) ([]schema.Event, error) {
	if r.layout == RowLayout { // a row layout's streams are interleaved
		dimensions = nil
	}
	d.projection = newProjection(dimensions)
	if err := d.openRun(r); err != nil {
		return nil, err
	}
	entity, eventTime := d.readValue(d.columns[idColumn]).Text, r.First
	events := allocateSlice(&d.events, r.count)
	for i := range events {
		if code := d.streams[timeStream].ReadUint(); code != 0 {
			d.gap = schema.Time(code - 1)
		}
		if eventTime += d.gap; eventTime < r.First || eventTime > r.Last || d.streams[shapeStream].IsCorrupt() {
			return nil, errCorruptRun
		}
		if eventTime >= end {
			events = events[:i]
			break
		}
		events[i] = schema.Event{}
		events[i].Entity, events[i].Time = entity, eventTime
		d.readEvent(&events[i])
	}
	if d.isCorrupt() {
		return nil, errCorruptRun
	}
	return events, nil
}

func (d *decoder) openRun(r run) error {
	d.layout, d.gap, d.firstStationIndex, d.position = r.layout, 0, 0, schema.Position{}
	d.columns, d.shapes, d.members, d.shape, d.stations = d.columns[:0], d.shapes[:0], d.members[:0], shape{}, d.stations[:0]
	d.readers[0], d.remainingColumns, d.remainingRaw = wire.NewReader(r.data), wire.Reader{}, wire.Reader{}
	if r.layout == ColumnLayout {
		d.remainingRaw = wire.NewReader(d.readers[0].ReadBytes())
		start := len(d.text)
		text, err := decompressFrames(slices.Grow(d.text, 4*len(r.data)), d.readers[0].ReadRemaining(), d.needsStations || d.needsPositions)
		if err != nil {
			return fmt.Errorf("%w: %w", errCorruptRun, err)
		}
		d.text, d.remainingColumns, d.readers[addressStream] = text, wire.NewReader(text[start:]), wire.NewReader(d.remainingRaw.ReadBytes())
		for i := 1; i < fixedStreamCount; i++ {
			d.readers[i] = wire.NewReader(d.remainingColumns.ReadBytes())
		}
	}
	for i := range d.streams {
		d.streams[i] = &d.readers[i*int(r.layout)]
	}
	for range fixedColumnCount {
		d.addColumn("")
	}
	return nil
}

func (d *decoder) addColumn(name string) *columnReader {
	d.columns = slices.Grow(d.columns, 1)[:len(d.columns)+1]
	c := d.columns[len(d.columns)-1]
	if c == nil {
		c = new(columnReader)
		d.columns[len(d.columns)-1] = c
	}
	c.columnState = columnState{name: name}
	c.strings, c.input, c.rawInput = c.strings[:0], d.streams[0], d.streams[0]
	field := schema.Field{Name: name}
	c.skipped = !d.needsAllFields && !slices.ContainsFunc(d.dimensions, field.MayContain)
	if d.layout == ColumnLayout {
		size := d.remainingColumns.ReadUint()
		c.reader, c.raw, c.input, c.rawInput = wire.NewReader(d.remainingColumns.ReadN(int(size>>1))), wire.Reader{}, &c.reader, &c.raw
		if size&1 != 0 {
			c.raw = wire.NewReader(d.remainingRaw.ReadBytes())
		}
	}
	return c
}

func (d *decoder) isCorrupt() bool {
	return d.remainingColumns.IsCorrupt() || d.remainingRaw.IsCorrupt() || slices.ContainsFunc(d.streams[:], (*wire.Reader).IsCorrupt) ||
		slices.ContainsFunc(d.columns, func(c *columnReader) bool { return c.input.IsCorrupt() || c.rawInput.IsCorrupt() })
}

func (d *decoder) readEvent(e *schema.Event) {
	input := d.streams[shapeStream]
	flags := input.Byte()
	if flags&hasID != 0 && d.needsIDs {
		e.ID = d.readValue(d.columns[idColumn])
	}
	if flags&hasRevision != 0 {
		e.Revision = int64(input.ReadUint())
	}
	if flags&hasNewShape != 0 {
		d.readShape(input)
	}
	e.Fields = allocateSlice(&d.fields, len(d.shape.members))
	var changeFlags []byte
	if d.layout == ColumnLayout {
		if changeFlags = input.ReadN(d.shape.flagBytes); len(changeFlags) < d.shape.flagBytes {
			return
		}
	}
	var flagByte byte
	for i, member := range d.shape.members {
		if changeFlags != nil {
			flagByte = changeFlags[member.index/8]
		} else if i%8 == 0 { // RowLayout has the values between the flag bytes
			flagByte = input.Byte()
		}
		c := member.column
		if flagByte>>(member.index%8)&1 != 0 {
			c.lastValue = d.readValue(c)
		}
		e.Fields[i].Name, e.Fields[i].Value = c.name, c.lastValue
	}
	if flags&hasStations != 0 && d.needsStations {
		d.readStations(e)
	}
	if flags&hasPosition != 0 && d.needsPositions {
		d.readPosition(&e.Position)
	}
}

// allocateSlice allocates n items from arena. A full arena is replaced and not copied, since earlier allocations still refer to it.
func allocateSlice[T any](arena *[]T, n int) []T {
	if cap(*arena)-len(*arena) < n {
		*arena = make([]T, 0, max(2*cap(*arena), n, 64))
	}
	start := len(*arena)
	*arena = (*arena)[:start+n]
	return (*arena)[start : start+n : start+n]
}

func (d *decoder) readShape(input *wire.Reader) {
	if index := input.ReadUint(); index > uint64(len(d.shapes)) {
		input.MarkCorrupt()
		return
	} else if index > 0 {
		d.shape = d.shapes[index-1]
		return
	}
	start, fieldCount := len(d.members), input.ReadCount()
	for i := range uint(fieldCount) {
		var c *columnReader
		switch code := input.ReadUint(); {
		case code&1 != 0:
			c = d.addColumn(wire.UnsafeString(input.ReadN(int(code >> 1))))
		case code>>1 < uint64(len(d.columns)-fixedColumnCount):
			c = d.columns[fixedColumnCount+code>>1]
		default:
			input.MarkCorrupt()
			return
		}
		if !c.skipped {
			d.members = append(d.members, shapeMember{c, i})
		}
	}
	d.shape = shape{d.members[start:], (fieldCount + 7) / 8}
	d.shapes = append(d.shapes, d.shape)
}

func (d *decoder) readStations(e *schema.Event) {
	input := d.streams[stationStream]
	e.WiFi, e.Cells = allocateSlice(&d.wifi, input.ReadCount()), allocateSlice(&d.cells, input.ReadCount())
	next := d.firstStationIndex
	for i := range len(e.WiFi) + len(e.Cells) {
		index := d.readStation(input, next)
		if next = index + 1; i == 0 {
			d.firstStationIndex = index
		}
		s := &d.stations[index]
		if i < len(e.WiFi) {
			w := &e.WiFi[i]
			w.BSSID, w.RSSI, w.Connected, w.SSID, w.Extra = schema.MAC(s.number), s.rssi, s.connected, s.ssid, s.extra
			continue
		}
		c := &e.Cells[i-len(e.WiFi)]
		c.Radio, c.MCC, c.MNC = min(schema.Radio(s.network&7), schema.CDMA), uint16(s.network>>3), uint16(s.network>>19)
		c.Area, c.Cell, c.RSSI, c.Extra = uint32(s.number)&(1<<24-1), s.number>>24, s.rssi, s.extra
	}
}

func (d *decoder) readStation(input *wire.Reader, expected int) int {
	code := input.ReadUint()
	index := expected + int(wire.Unzigzag(code>>1-1))
	if code>>1 != 0 && (index < 0 || index >= len(d.stations)) {
		input.MarkCorrupt()
		code = 0
	}
	if code>>1 == 0 {
		id := stationID{network: input.ReadUint()}
		if id.network != 0 {
			id.number = input.ReadUint()
		} else {
			for _, b := range d.streams[addressStream].ReadN(6) {
				id.number = id.number<<8 | uint64(b)
			}
		}
		index, d.stations = len(d.stations), append(d.stations, station{stationID: id})
	}
	s := &d.stations[index]
	if code&1 != 0 {
		s.connected = input.Byte() != 0
		s.ssid = d.readValue(d.columns[ssidColumn]).Text
		s.extra = d.readValue(d.columns[stationExtraColumn]).Text
	}
	s.rssi += int16(d.streams[signalStream].ReadInt())
	return index
}

func (d *decoder) readPosition(p *schema.Position) {
	input := d.streams[positionStream]
	flags := input.Byte()
	unit := [4]int32{1, 10, 100, 1}[flags>>unitShift&3]
	p.Source, p.Refined = min(schema.Source(flags&sourceBits), schema.FromTrack), flags&isRefined != 0
	p.Lat = (d.position.Lat/unit + int32(input.ReadInt())) * unit
	p.Lon = (d.position.Lon/unit + int32(input.ReadInt())) * unit
	if p.Accuracy = uint32(input.ReadUint()); flags&wholeMetres != 0 {
		p.Accuracy *= 100
	}
	if p.Source != schema.FromGPS {
		p.StationMask, p.Provisional = input.ReadUint(), flags&isProvisional != 0
	} else if flags&hasExtra != 0 {
		p.Extra = d.readValue(d.columns[positionExtraColumn]).Text
	}
	d.position.Lat, d.position.Lon = p.Lat, p.Lon
}

func (d *decoder) readValue(c *columnReader) schema.Value {
	switch code := c.input.ReadUint(); {
	case code&0b1 == deltaCode:
		c.digits += wire.Unzigzag(code >> 1)
		return schema.Decimal(c.digits, c.scale)
	case code&0b111 == specialCode:
		return d.readSpecial(c, code>>3)
	case code&0b111 == literalCode && code>>3 <= uint64(min(len(c.literal), maxSharedPrefix)):
		shared, suffix := c.literal[:code>>3], c.input.ReadBytes()
		if shared != "" {
			suffix = append(append(allocateSlice(&d.text, len(shared)+len(suffix))[:0], shared...), suffix...)
		}
		c.literal = wire.UnsafeString(suffix)
		return c.addToDictionary(suffix)
	case code&0b11 == dictionaryCode && code>>2 < uint64(len(c.strings)):
		return schema.Text(c.strings[code>>2])
	}
	c.input.MarkCorrupt()
	return schema.Value{}
}

func (c *columnReader) addToDictionary(text []byte) schema.Value {
	c.strings = append(c.strings, wire.UnsafeString(text))
	return schema.Text(wire.UnsafeString(text))
}

func (d *decoder) readSpecial(c *columnReader, kind uint64) schema.Value {
	switch kind {
	case falseValue, trueValue:
		return schema.Boolean(kind == trueValue)
	case numberValue:
		c.scale, c.digits = min(c.input.Byte(), schema.MaxScale), c.input.ReadInt()
		return schema.Decimal(c.digits, c.scale)
	case bigValue:
		return schema.Value{Kind: schema.BigNumber, Text: wire.UnsafeString(c.input.ReadBytes())}
	case compositeValue:
		return schema.Value{Kind: schema.Composite, Text: wire.UnsafeString(c.input.ReadBytes())}
	case uuidValue:
		return c.addToDictionary(appendUUID(allocateSlice(&d.text, uuidLength)[:0], c.rawInput.ReadN(16)))
	case hexValue:
		packed := c.rawInput.ReadN(int(c.input.ReadUint()))
		return c.addToDictionary(hex.AppendEncode(allocateSlice(&d.text, 2*len(packed))[:0], packed))
	}
	c.input.MarkCorrupt()
	return schema.Value{}
}
