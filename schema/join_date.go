package schema

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// defaultDateField, in any case, completes a time that is only a time of day.
const defaultDateField = "date"

// isTimeOfDay reports whether v has a time of day and no date.
func isTimeOfDay(v Value) bool {
	if v.Kind != String || len(v.Text) > 40 || len(v.Text) > 10 && v.Text[4] == '-' && v.Text[7] == '-' {
		return false
	}
	text := strings.ToLower(strings.TrimSpace(v.Text))
	_, _, date, _ := cutTimeOfDay(text)
	return text != "" && strings.TrimSpace(date) == ""
}

// Data frames and spreadsheets write a date as its midnight.
var midnightPattern = regexp.MustCompile(`(?:[T ]00?:00(?::00(?:\.0+)?)?(?:Z|\+00:00)?| 12:00(?::00)? AM)$`)

// joinDate returns text that has both date and timeOfDay.
func joinDate(date, timeOfDay Value) Value {
	text := strings.TrimSpace(date.String())
	if len(text) == len("20260301") && date.AsNumber().Kind == Number {
		text = text[:4] + "-" + text[4:6] + "-" + text[6:]
	}
	if strings.Contains(text, ":") {
		text = midnightPattern.ReplaceAllString(text, "")
	}
	return Text(text + " " + strings.TrimSpace(timeOfDay.Text))
}

// joinDateField moves the record's date field into its time, which is a time of day.
func (d *Decoder) joinDateField() error {
	index := slices.IndexFunc(d.fields[d.firstField:], func(f Field) bool { return strings.EqualFold(f.Name, defaultDateField) })
	if index < 0 {
		return fmt.Errorf("%q has no date: name the date's column or field with --date-field, or with date_field in a mapping", d.time.Text)
	}
	index += d.firstField
	d.time = joinDate(d.fields[index].Value, d.time)
	d.fields = slices.Delete(d.fields, index, index+1)
	return nil
}

// resolveTime joins the event's date to a time of day, and applies the date order.
func (m *Mapping) resolveTime(event *jsonNode) {
	if m.spec.DateField == "" && m.spec.DateOrder == "" {
		return
	}
	timeNode := event.getChild(m.schema.Time)
	value := timeNode.toScalar()
	if isTimeOfDay(value) {
		dateNode := event.findPath(m.spec.DateField)
		for _, child := range event.getChildren() {
			if m.spec.DateField == "" && !child.isRemoved && strings.EqualFold(child.name, defaultDateField) {
				dateNode = child
			}
		}
		if date := dateNode.toScalar(); date.Kind != None {
			value, dateNode.isRemoved = joinDate(date, value), true
			timeNode.raw = value.AppendJSON(nil)
		}
	}
	if m.spec.DateOrder != "" {
		if t, err := m.schema.parseTimeWithOrder(value, m.spec.DateOrder); err == nil {
			timeNode.raw = AppendString(nil, t.String())
		}
	}
}
