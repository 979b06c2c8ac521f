package schema

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"spoor/internal/table"
	"spoor/internal/wire"
)

const (
	minEventTime Time = 315_532_800_000 // 1980-01-01T00:00:00Z
	maxClockSkew      = 24 * time.Hour
	maxNameBytes      = 256
)

// Decoder decodes JSON records and table rows to events. The events alias their records and the decoder's buffers, and are valid until Reset.
type Decoder struct {
	// The stations and positions that could not be used since Reset.
	IgnoredStations, IgnoredPositions Ignored

	schema           *Schema
	minTime, maxTime Time // the accepted range of event times
	jsonScanner
	// These fields cache members by object type. WiFi has a cache per list index, since consecutive scans repeat in order.
	eventMembers, cellMembers, positionMembers memberCache
	wifiMembers                                [8]memberCache
	fields                                     []Field
	wifi                                       []WiFi
	cells                                      []Cell

	// These fields hold the state of the current record.
	event                      *Event
	entity, time, id, revision Value
	recordNumber, firstField   int
	sentFields, extra          []Field
	ignoredValues              []Value
	// positionFields has 1 more than the index in fields of the top-level lat, lon and accuracy, or 0.
	positionFields                        [3]int
	hasPositionMember, hasHemisphereField bool
	idErr                                 error

	// Consecutive records usually share an entity, so its normalised id is cached.
	lastEntity   Value
	lastEntityID string
}

// RetentionCutoff returns the time before which events have expired, or 0 if Retention is 0.
func (s *Schema) RetentionCutoff(now Time) Time {
	if s.Retention == 0 {
		return 0
	}
	return max(now-Time(s.Retention.Milliseconds()), 0)
}

// Reset prepares d to decode events of schema s received at now. It invalidates all previously decoded events.
func (d *Decoder) Reset(s *Schema, now Time) {
	d.schema, d.minTime, d.maxTime = s, s.RetentionCutoff(now), now+Time(maxClockSkew.Milliseconds())
	d.fields, d.wifi, d.cells, d.values.text = d.fields[:0], d.wifi[:0], d.cells[:0], d.values.text[:0]
	d.IgnoredStations, d.IgnoredPositions, d.lastEntity = Ignored{}, Ignored{}, Value{}
	d.eventMembers.reset(s.getEventRole)
	for i := range d.wifiMembers {
		d.wifiMembers[i].reset(getWiFiRole)
	}
	d.cellMembers.reset(getCellRole)
	d.positionMembers.reset(getPositionRole)
}

// Decode decodes record into e. An error is the reason for rejecting the record.
func (d *Decoder) Decode(record []byte, e *Event) error {
	if !utf8.Valid(record) {
		return errors.New(`the text is not UTF-8: convert it, or in a spreadsheet save it as "CSV UTF-8"`)
	}
	if d.beginEvent(e, wire.UnsafeString(record)); d.peek() != '{' {
		return errors.New("not a JSON object")
	}
	for m := d.nextMember(&d.eventMembers, nil, 1); m != nil; m = d.nextMember(&d.eventMembers, m, 1) {
		d.applyMember(m)
	}
	if d.peek(); d.err == nil && d.offset < len(d.text) {
		return errors.New("not valid JSON: trailing data after the object")
	}
	return d.endEvent()
}

// beginEvent starts to build e, from the JSON in text or from a Row. Each member is then passed to applyMember.
func (d *Decoder) beginEvent(e *Event, text string) {
	*e = Event{}
	d.event, d.recordNumber, d.firstField, d.sentFields = e, d.recordNumber+1, len(d.fields), d.sentFields[:0]
	d.entity, d.time, d.id, d.revision = Value{}, Value{}, Value{}, Value{}
	d.positionFields, d.hasPositionMember, d.hasHemisphereField, d.idErr = [3]int{}, false, false, nil
	d.text, d.offset, d.err, d.columnCursor = text, 0, nil, columnCursor{}
}

func (d *Decoder) endEvent() error {
	if d.err != nil {
		return newSyntaxError(d.err)
	}
	if d.positionFields[0] > 0 || d.hasHemisphereField {
		d.resolveTopLevelPosition()
	}
	if err := cmp.Or(d.idErr, d.resolveEntity(), d.resolveTime(), d.resolveRevision()); err != nil {
		return err
	}
	d.resolveID()
	if len(d.sentFields) > 0 {
		d.fields = append(d.fields, Field{SentField, d.values.encodeObject(d.sentFields)})
	}
	d.event.Fields = slices.Clip(d.fields[d.firstField:])
	return nil
}

var errNameTooLong = fmt.Errorf("field name is longer than the limit of %d bytes", maxNameBytes)

// newSyntaxError wraps the innermost cause of err, dropping the parser's call chain.
func newSyntaxError(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	if slices.Contains([]error{errTooDeep, errTooManyFields, errNameTooLong, ErrEventTooLarge}, err) {
		return err
	}
	return fmt.Errorf("not valid JSON: %w", err)
}

func (d *Decoder) applyMember(m *member) {
	switch m.role {
	case otherRole:
		d.addField(m)
	case entityRole:
		d.entity = m.value
		d.checkID(m)
	case timeRole:
		d.time = m.value
	case idRole:
		d.id = m.value
		d.checkID(m)
	case linkedIDRole:
		d.addField(m)
		d.checkID(m)
	case latRole, lonRole, accuracyRole:
		if d.addField(m); m.recordNumber == d.recordNumber {
			d.positionFields[m.role-latRole] = m.fieldIndex + 1
		}
	case hemisphereRole:
		d.addField(m)
		d.hasHemisphereField = true
	case revisionRole:
		d.revision = m.value
	case derivedRole:
		d.addSentField(m.name, m.value)
	case wifiListRole:
		start := len(d.wifi)
		d.readStations(m.name, (*Decoder).readWiFi)
		d.event.WiFi = slices.Clip(d.wifi[start:])
	case cellListRole:
		start := len(d.cells)
		d.readStations(m.name, (*Decoder).readCell)
		d.event.Cells = slices.Clip(d.cells[start:])
	default:
		d.readPosition()
	}
}

// checkID rejects an id whose JSON literal shows that it was rounded, since it could merge unrelated entities or events.
func (d *Decoder) checkID(m *member) {
	if m.value.IsNumber() {
		if _, err := table.ParseFloatID(strings.TrimLeft(m.text[m.valueOffset:], jsonSpace)); err != nil {
			d.idErr = fmt.Errorf("%s: %w", m.name, err)
		}
	}
}

func (d *Decoder) addSentField(name string, v Value) {
	if v.Kind != None {
		d.sentFields = append(d.sentFields, Field{name, v})
	}
}

func (d *Decoder) addField(m *member) {
	switch {
	case m.value.Kind == None:
	case m.recordNumber == d.recordNumber:
		d.fields[m.fieldIndex].Value = m.value
	case len(m.name) > maxNameBytes:
		d.fail(errNameTooLong)
	case len(d.fields)-d.firstField == MaxFields:
		d.fail(errTooManyFields)
	default:
		m.recordNumber, m.fieldIndex = d.recordNumber, len(d.fields)
		f := appendSlot(&d.fields)
		f.Name, f.Value = m.name, m.value
	}
}

// appendSlot extends arena by one uninitialised item and returns it. Appending a value built on the stack causes a store-forwarding stall.
func appendSlot[T any](arena *[]T) *T {
	n := len(*arena)
	if n == cap(*arena) {
		*arena = slices.Grow(*arena, 1)
	}
	*arena = (*arena)[:n+1]
	return &(*arena)[n]
}

func (d *Decoder) resolveEntity() error {
	field := d.schema.Entity
	switch {
	case d.entity.Kind == None:
		return fmt.Errorf("%s is missing", field)
	case d.entity == d.lastEntity:
	case d.entity.Kind == Bool || d.entity.Kind == Composite:
		return fmt.Errorf("%s must be text or a number", field)
	default:
		name, err := NormalizeID(d.entity.String())
		if err != nil {
			return fmt.Errorf("%s: %w", field, err)
		}
		d.lastEntity, d.lastEntityID = d.entity, name
	}
	d.event.Entity = d.lastEntityID
	return nil
}

func (d *Decoder) resolveTime() error {
	field := d.schema.Time
	if d.time.Kind == None {
		return fmt.Errorf("%s is missing", field)
	}
	t, err := d.schema.ParseTime(d.time)
	if err != nil && isTimeOfDay(d.time) {
		if err = d.joinDateField(); err == nil {
			t, err = d.schema.ParseTime(d.time)
		}
	}
	switch {
	case err != nil:
		return fmt.Errorf("%s: %w", field, err)
	case t < minEventTime:
		return fmt.Errorf("%s: wrong clock: %.40s is before 1980", field, d.time)
	case t > d.maxTime:
		return fmt.Errorf("%s: wrong clock: %.40s is more than a day ahead", field, d.time)
	case t < d.minTime:
		return fmt.Errorf("%s: %s is older than the retention cutoff, %s", field, t, d.minTime)
	}
	d.event.Time = t
	return nil
}

func (d *Decoder) resolveRevision() error {
	if d.revision.Kind == None {
		return nil
	}
	var ok bool
	if d.event.Revision, ok = d.revision.toBoundedInt(math.MaxInt64); !ok {
		return fmt.Errorf("revision must be a non-negative integer, got %.40s", d.revision)
	}
	return nil
}

// resolveID moves a placeholder id to the sent field, since it would deduplicate distinct events of one millisecond.
func (d *Decoder) resolveID() {
	id := d.id
	usable := id.Kind != Bool
	if id.Kind == String {
		var err error
		id.Text, err = NormalizeID(id.Text)
		usable = err == nil
	}
	if usable {
		d.event.ID = id
	} else {
		d.addSentField(d.schema.ID, d.id)
	}
}
