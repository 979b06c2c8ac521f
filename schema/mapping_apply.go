package schema

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/go-faster/jx"
)

// MaxMappedBytes limits the output for one record, since copying an envelope into each event, or a field into each station, could expand it
// to gigabytes.
const MaxMappedBytes = 16 << 20

var errMappedTooLarge = fmt.Errorf("mapping output for this record is larger than the limit of %d MB", MaxMappedBytes>>20)

// Apply appends record's events to dst as JSON and passes each to emit; they are valid until dst is reused. Unmapped fields are kept. On
// error nothing is emitted, and the record must be rejected.
func (m *Mapping) Apply(dst, record []byte, emit func(event []byte)) ([]byte, error) {
	root, err := parseRecord(record)
	if err != nil {
		root, err = parseRecord(ReplaceNonFinite(record))
	}
	if err != nil {
		return dst, err
	}
	items := []*jsonNode{root}
	var envelope []byte
	if list := root.findPath(m.spec.Explode); list != nil && !list.isNull() {
		list.isRemoved, items = true, []*jsonNode{list}
		if list.isList() {
			items = list.getChildren()
		}
		if len(items) == 0 {
			return dst, fmt.Errorf("%s contains no events", m.spec.Explode)
		}
		envelope = root.toJSON()
	}
	start := len(dst)
	ends := make([]int, 0, 8)
	for _, event := range items {
		if event.isObject() { // a non-object is emitted unchanged, so that only it is rejected
			event.inheritEnvelope(envelope)
			if err := m.transformEvent(event); err != nil {
				return dst[:start], err
			}
		}
		if dst = event.appendJSON(dst); len(dst)-start > MaxMappedBytes {
			return dst[:start], errMappedTooLarge
		}
		ends, event.childNodes = append(ends, len(dst)), nil
	}
	for _, end := range ends {
		emit(dst[start:end:end])
		start = end
	}
	return dst, nil
}

func parseRecord(record []byte) (*jsonNode, error) {
	root := &jsonNode{raw: bytes.TrimLeft(record, jsonSpace)}
	if len(root.raw) == 0 || !root.isObject() {
		return nil, errors.New("not a JSON object")
	}
	d := jx.GetDecoder()
	defer jx.PutDecoder(d)
	d.ResetBytes(root.raw)
	if err := root.parse(d); err != nil {
		return nil, newSyntaxError(err)
	}
	if d.Skip() != io.EOF { //nolint:errorlint // an unexpected end wraps it
		return nil, errors.New("not valid JSON: trailing data after the object")
	}
	return root, nil
}

// inheritEnvelope recursively adds the members of envelope that n lacks.
func (n *jsonNode) inheritEnvelope(envelope []byte) {
	if envelope != nil {
		n.merge(&jsonNode{raw: envelope}, maxPathParts)
	}
}

func (n *jsonNode) merge(from *jsonNode, depth int) {
	members := n.indexByName()
	for _, child := range from.getChildren() {
		switch existing := members[child.name]; {
		case existing == nil:
			n.childNodes = append(n.childNodes, child)
		case existing.isNull():
			*existing = *child
		case existing.isObject() && child.isObject() && depth > 0:
			existing.merge(child, depth-1)
		}
	}
}

func (n *jsonNode) indexByName() map[string]*jsonNode {
	members := make(map[string]*jsonNode, len(n.getChildren()))
	for _, child := range n.childNodes {
		if !child.isEmptied() {
			members[child.name] = child
		}
	}
	return members
}

func (m *Mapping) transformEvent(event *jsonNode) error {
	for _, path := range m.spec.Drop {
		for found := event.findPath(path); found != nil; found = event.findPath(path) {
			found.isRemoved = true
		}
	}
	moveFields(event, m.rules, func(rule *mappingRule) *jsonNode {
		return findFirstValue(event, rule.sources, rule.target == m.schema.Entity)
	})
	for i, rules := range m.stationRules {
		if len(rules) > 0 {
			if err := m.fillStations(event, stationFields[i], rules); err != nil {
				return err
			}
		}
	}
	for _, path := range m.spec.Lift {
		m.liftMembers(event, path)
	}
	m.convertPosition(event)
	m.resolveTime(event)
	return nil
}

// moveFields finds every source before it fills any target, so that two fields
// can swap names or share a source.
func moveFields(into *jsonNode, rules []mappingRule, source func(*mappingRule) *jsonNode) {
	found := make([]*jsonNode, len(rules))
	values := make([][]byte, len(rules))
	for i := range rules {
		found[i] = source(&rules[i])
	}
	for _, node := range found {
		if node != nil {
			node.isRemoved = true
		}
	}
	for i, node := range found {
		if values[i] = rules[i].constant; node != nil {
			values[i] = node.toJSON()
		}
	}
	for i, value := range values {
		if value != nil {
			into.setPath(rules[i].target, value)
		}
	}
}

// findFirstValue returns the first value at paths that is not empty nor, if isID, a placeholder. It falls back to such a value.
func findFirstValue(in *jsonNode, paths []string, isID bool) (fallback *jsonNode) {
	for _, path := range paths {
		found := in.findPath(path)
		if found == nil || found.isNull() {
			continue
		}
		usable := string(found.raw) != `""`
		if isID && len(paths) > 1 {
			_, err := NormalizeID(found.toScalar().String())
			usable = err == nil
		}
		if usable {
			return found
		}
		fallback = found
	}
	return fallback
}

// fillStations applies rules to each entry of field. A path is resolved in the entry, then in the event, where item i of a list goes to
// entry i.
func (m *Mapping) fillStations(event *jsonNode, field string, rules []mappingRule) error {
	prefixes := append([]string{field}, m.spec.Fields[field]...)
	if event.getChild(field) == nil {
		if path, list := findListInPath(event, rules); list != nil {
			list.isRemoved, prefixes = true, []string{path}
			event.setPath(field, list.toJSON())
		}
	}
	outer := make(map[*mappingRule]*jsonNode, len(rules))
	count, size := 0, 0
	for i := range rules {
		inField := func(path string) bool { return strings.HasPrefix(path, field+".") }
		if found := findFirstValue(event, slices.DeleteFunc(slices.Clone(rules[i].sources), inField), false); found != nil && !found.isObject() {
			outer[&rules[i]], count = found, max(count, 1, len(found.getChildren()))
			if !found.isList() {
				size += len(found.raw)
			}
		}
	}
	for _, found := range outer {
		found.isRemoved = true
	}
	if count > 0 && event.getChild(field) == nil {
		event.setPath(field, []byte("["+strings.Repeat("{},", count-1)+"{}]"))
	}
	stations := event.getChild(field)
	if stations == nil {
		return nil
	}
	entries := []*jsonNode{stations}
	if stations.isList() {
		entries = stations.getChildren()
	}
	if size*len(entries) > MaxMappedBytes {
		return errMappedTooLarge
	}
	for i, entry := range entries {
		if !entry.isObject() {
			continue
		}
		moveFields(entry, rules, func(rule *mappingRule) *jsonNode {
			if found := findFirstValue(entry, trimPathPrefixes(rule.sources, prefixes), false); found != nil || outer[rule] == nil {
				return found
			}
			if list := outer[rule]; list.isList() {
				return list.getChild(strconv.Itoa(i))
			}
			return outer[rule]
		})
	}
	return nil
}

// findListInPath returns the list of objects that a source path such as scan.aps.mac traverses.
func findListInPath(event *jsonNode, rules []mappingRule) (path string, list *jsonNode) {
	for _, rule := range rules {
		for _, source := range rule.sources {
			if event.findPath(source) != nil {
				continue
			}
			for end := strings.LastIndexByte(source, '.'); end > 0; end = strings.LastIndexByte(source[:end], '.') {
				if found := event.findPath(source[:end]); found != nil && found.isList() {
					return source[:end], found
				}
			}
		}
	}
	return "", nil
}

func trimPathPrefixes(paths, prefixes []string) []string {
	trimmed := slices.Clone(paths)
	for i, path := range paths {
		for _, prefix := range prefixes {
			if suffix, ok := strings.CutPrefix(path, prefix+"."); ok {
				trimmed[i] = suffix
			}
		}
	}
	return trimmed
}

// liftMembers moves the members of the object at path to the top level, except revision and names that event already has.
func (m *Mapping) liftMembers(event *jsonNode, path string) {
	object := event.findPath(path)
	if object == nil || !object.isObject() {
		return
	}
	existing := event.indexByName()
	object.isRemoved = len(object.getChildren()) == 0
	for _, child := range object.childNodes {
		if existing[child.name] == nil && !child.isRemoved && child.name != RevisionField {
			lifted := *child
			child.isRemoved, event.childNodes = true, append(event.childNodes, &lifted)
		}
	}
}

// convertPosition applies the coordinate scale and the CRS to the position, or else to the top-level lat and lon.
func (m *Mapping) convertPosition(event *jsonNode) {
	if !m.spec.CRS.needsConversion() && m.spec.CoordinateScale == "" {
		return
	}
	position := event.getChild(PositionField)
	if position == nil || position.isNull() {
		position = event
	} else if north, east := parsePoint(position.toScalar().Text); !math.IsNaN(north + east) {
		position.raw = fmt.Appendf(nil, `{"lat":%g,"lon":%g}`, north, east)
	}
	var lat, lon *jsonNode
	for _, child := range position.getChildren() {
		switch role := positionRoles[strings.ToLower(child.name)]; {
		case child.isRemoved || child.isNull():
		case role == latRole:
			lat = child
		case role == lonRole:
			lon = child
		}
	}
	divisor := m.spec.CoordinateScale.getDivisor()
	north, east := Latitude.ParseDegrees(lat.toScalar())/divisor, Longitude.ParseDegrees(lon.toScalar())/divisor
	if m.spec.CRS.needsConversion() && isInChina(north, east) {
		north, east = m.spec.CRS.toWGS84(north, east)
	} else if divisor == 1 || !IsValidCoordinate(north, east) {
		return
	}
	lat.raw, lon.raw = strconv.AppendFloat(nil, north, 'f', 7, 64), strconv.AppendFloat(nil, east, 'f', 7, 64)
}
