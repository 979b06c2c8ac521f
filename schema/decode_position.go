package schema

import (
	"errors"
	"math"
	"slices"
	"strings"
)

// The reasons that a position is not used.
var (
	errNoCoordinates = errors.New("it has no lat and lon: fill position.lat and position.lon with a mapping")
	errUnreadable    = errors.New("lat and lon are not both numbers of degrees")
	errOutOfRange    = errors.New("lat or lon is out of range")
	errScaled        = errors.New("lat and lon are out of range: for degrees times 10,000,000, set --coordinate-scale e7, or coordinate_scale: e7 in a mapping")
	errSwapped       = errors.New("lat is out of range, so lat and lon may be swapped")
	errNoFix         = errors.New("0,0 or a negative accuracy means that the receiver had no fix")
	errBadAccuracy   = errors.New("accuracy is not a number of metres")
	errNotGPS        = errors.New("its source is not gps")
)

// fixMembers holds the members of a position by role. Absent ones are of kind None.
type fixMembers [positionRoleCount]Value

func (m *fixMembers) get(r role) *Value { return &m[r-latRole] }

// toFix returns the GPS fix, or the reason that there is none.
func (m *fixMembers) toFix() (Position, error) {
	if m.get(latRole).Kind == None && m.get(lonRole).Kind == None {
		return Position{}, errNoCoordinates
	}
	lat, lon, radius := Latitude.ParseDegrees(*m.get(latRole)), Longitude.ParseDegrees(*m.get(lonRole)), 0.0
	if accuracy := m.get(accuracyRole); accuracy.Kind != None {
		if radius = accuracy.toFloatOrNaN(); math.IsNaN(radius) && accuracy.Kind == String && isPlaceholder(accuracy.Text) {
			radius = 0
		}
	}
	if source := m.get(sourceRole); source.Kind != None && !strings.EqualFold(source.Text, "gps") && !strings.EqualFold(source.Text, "gnss") {
		return Position{}, errNotGPS
	}
	return newCheckedFix(lat, lon, radius)
}

func newCheckedFix(lat, lon, radius float64) (Position, error) {
	switch {
	case IsValidCoordinate(lat, lon) && radius >= 0:
		return NewGPSFix(lat, lon, radius), nil
	case math.IsNaN(lat) || math.IsNaN(lon):
		return Position{}, errUnreadable
	case math.IsNaN(radius):
		return Position{}, errBadAccuracy
	case lat == 0 && lon == 0 || radius < 0: // iOS marks a failed fix with a negative accuracy
		return Position{}, errNoFix
	case IsValidCoordinate(lon, lat):
		return Position{}, errSwapped
	case max(math.Abs(lat), math.Abs(lon)) > 1e5:
		return Position{}, errScaled
	}
	return Position{}, errOutOfRange
}

// readPosition reads a GPS fix. Any other value moves to the sent field.
func (d *Decoder) readPosition() {
	start := d.offset
	var fix Position
	var err error
	if d.peek() != '{' {
		v := d.readValue(1)
		if v.Kind == None {
			return
		}
		if lat, lon := parsePoint(v.Text); math.IsNaN(lat) {
			err = errNoCoordinates
		} else {
			fix, err = newCheckedFix(lat, lon, 0)
		}
	} else {
		var members fixMembers
		hasHemisphere := false
		for m := d.nextMember(&d.positionMembers, nil, 2); m != nil; m = d.nextMember(&d.positionMembers, m, 2) {
			if m.role == otherRole || m.role == hemisphereRole {
				hasHemisphere = hasHemisphere || m.role == hemisphereRole
				d.addExtra(m)
			} else if m.value.Kind != None {
				*members.get(m.role) = m.value
			}
		}
		if fix, err = members.toFix(); hasHemisphere {
			d.extra = applyHemispheres(&fix, d.extra)
		}
		fix.Extra = d.flushExtra()
	}
	if d.hasPositionMember = true; err == nil {
		d.event.Position = fix
	} else if d.err == nil {
		d.offset = start
		d.ignorePosition(d.readValue(1), err)
	}
}

func (d *Decoder) ignorePosition(position Value, reason error) {
	d.IgnoredPositions.add(Field{PositionField, position}, reason)
	d.addSentField(PositionField, position)
}

// resolveTopLevelPosition makes a position of the fields lat, lon and accuracy, unless the record has one, and applies hemisphere fields.
func (d *Decoder) resolveTopLevelPosition() {
	fields := d.fields[d.firstField:]
	lat, lon, accuracy := d.positionFields[0]-1, d.positionFields[1]-1, d.positionFields[2]-1
	if !d.hasPositionMember && lat >= 0 && lon >= 0 {
		members := fixMembers{d.fields[lat].Value, d.fields[lon].Value}
		if accuracy >= 0 {
			*members.get(accuracyRole) = d.fields[accuracy].Value
		}
		var err error
		if d.event.Position, err = members.toFix(); err != nil {
			sent := []Field{{"lat", members[0]}, {"lon", members[1]}, {"accuracy", members[2]}}
			d.ignorePosition(d.values.encodeObject(slices.DeleteFunc(sent, hasNoValue)), err)
		}
		for _, index := range [...]int{lat, lon, accuracy} {
			if index >= 0 {
				d.fields[index].Value = Value{}
			}
		}
		fields = slices.DeleteFunc(fields, hasNoValue)
	}
	if d.hasHemisphereField && d.event.Position.Source == FromGPS {
		fields = applyHemispheres(&d.event.Position, fields)
	}
	d.fields = d.fields[:d.firstField+len(fields)]
}

func hasNoValue(f Field) bool { return f.Value.Kind == None }

// applyHemispheres gives p the signs that fields such as N/S state, and deletes those fields.
func applyHemispheres(p *Position, fields []Field) []Field {
	return slices.DeleteFunc(fields, func(f Field) bool {
		for axis, coordinate := range [...]*int32{Latitude: &p.Lat, Longitude: &p.Lon} {
			if signed, ok := Axis(axis).ApplyHemisphere(float64(*coordinate), f.Value.Text); ok && Axis(axis).IsHemisphereName(f.Name) {
				*coordinate = int32(signed)
				return true
			}
		}
		return false
	})
}
