package schema

import (
	"errors"
	"math"
	"strings"
)

// entryDepth is the nesting depth of a station's members: event, array, entry.
const entryDepth = 3

// readStations reads an array of stations or a single one. Invalid entries are counted and moved to the sent field.
func (d *Decoder) readStations(name string, readOne func(d *Decoder, index int) (reason error)) {
	d.ignoredValues = d.ignoredValues[:0]
	isList := d.peek() == '['
	for index := 0; isList && d.nextItem(index == 0) || !isList && index == 0; index++ {
		start := d.offset
		if reason := readOne(d, index); reason != nil && d.err == nil {
			d.offset = start
			if entry := d.readValue(entryDepth - 1); entry.Kind != None {
				if entry.Kind != Composite && !errors.Is(reason, errBadBSSID) && !errors.Is(reason, errBadCell) {
					reason = errNotStation
				}
				d.ignoredValues = append(d.ignoredValues, entry)
				d.IgnoredStations.add(Field{name, entry}, reason)
			}
		}
	}
	if len(d.ignoredValues) > 0 && isList {
		d.addSentField(name, d.values.encodeArray(d.ignoredValues))
	} else if len(d.ignoredValues) > 0 {
		d.addSentField(name, d.ignoredValues[0])
	}
}

// addExtra buffers an unrecognised member of the current entry.
func (d *Decoder) addExtra(m *member) {
	if len(d.extra) == MaxFields {
		d.fail(errTooManyFields)
	} else if m.value.Kind != None {
		d.extra = append(d.extra, Field{m.name, m.value})
	}
}

// flushExtra returns the buffered members as a JSON object, or "" if there are none.
func (d *Decoder) flushExtra() string {
	if len(d.extra) == 0 {
		return ""
	}
	members := d.extra
	d.extra = d.extra[:0]
	return d.values.encodeObject(members).Text
}

func (d *Decoder) readWiFi(index int) (reason error) {
	w := appendSlot(&d.wifi)
	*w = WiFi{}
	var address string
	if d.peek() != '{' {
		address = d.readValue(entryDepth - 1).Text
	} else {
		cache := &d.wifiMembers[min(index, len(d.wifiMembers)-1)]
		for m := d.nextMember(cache, nil, entryDepth); m != nil; m = d.nextMember(cache, m, entryDepth) {
			switch v := &m.value; m.role {
			case bssidRole:
				address = v.Text
			case rssiRole:
				d.readRSSI(&w.RSSI, m)
			case ssidRole:
				w.SSID = v.String()
			case connectedRole:
				w.Connected = *v == Boolean(true) || *v == Integer(1) || strings.EqualFold(v.Text, "true") || v.Text == "1"
			default:
				d.addExtra(m)
			}
		}
		w.Extra = d.flushExtra()
	}
	var isAddress bool
	if w.BSSID, isAddress = ParseMAC(address); isAddress && w.BSSID.Valid() {
		return nil
	}
	if d.wifi = d.wifi[:len(d.wifi)-1]; isAddress {
		return errBadBSSID
	}
	return errNoBSSID
}

// readRSSI accepts a level in dBm. Bars, percentages and Android's "unknown" value become extra members.
func (d *Decoder) readRSSI(rssi *int16, m *member) {
	level := m.value.Int
	if m.value.Kind != Number || m.value.Scale != 0 {
		if level = 0; math.Abs(m.value.toFloatOrNaN()) < 1000 {
			level = int64(math.Round(m.value.toFloatOrNaN()))
		}
	}
	if level < 0 && level >= -200 {
		*rssi = int16(level)
	} else {
		d.addExtra(m)
	}
}

func (d *Decoder) readCell(int) (reason error) {
	var isComplete bool
	c := appendSlot(&d.cells)
	*c = Cell{}
	if d.peek() != '{' {
		c.CellID, isComplete = ParseCellID(d.readValue(entryDepth - 1).Text)
	} else {
		var radio, mcc, mnc, area, cell bool
		for m := d.nextMember(&d.cellMembers, nil, entryDepth); m != nil; m = d.nextMember(&d.cellMembers, m, entryDepth) {
			var n int64
			switch v := &m.value; m.role {
			case radioRole:
				c.Radio, radio = ParseRadio(v.Text)
			case mccRole:
				n, mcc = v.toBoundedInt(999)
				c.MCC = uint16(n)
			case mncRole:
				n, mnc = v.toBoundedInt(math.MaxUint16)
				c.MNC = uint16(n)
			case areaRole:
				n, area = v.toBoundedInt(1<<24 - 1)
				c.Area = uint32(n)
			case cellRole:
				n, cell = v.toBoundedInt(1<<36 - 1)
				c.Cell = uint64(n)
			case rssiRole:
				d.readRSSI(&c.RSSI, m)
			default:
				d.addExtra(m)
			}
		}
		c.Extra, isComplete = d.flushExtra(), radio && mcc && mnc && area && cell
	}
	if isComplete && c.Valid() {
		return nil
	}
	if d.cells = d.cells[:len(d.cells)-1]; isComplete {
		return errBadCell
	}
	return errIncompleteCell
}

func (v Value) toFloatOrNaN() float64 {
	if v = v.AsNumber(); v.Kind == None {
		return math.NaN()
	}
	return v.Float()
}
