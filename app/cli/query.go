package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"spoor/app/engine"
	"spoor/query"
	"spoor/schema"
)

type windowFlags struct {
	From string `placeholder:"TIME" help:"Window start, inclusive: a time, a date, now, or an offset such as -7d."`
	To   string `placeholder:"TIME" help:"Window end, exclusive."`
}

func (w windowFlags) parseWindow(e *engine.Engine) (schema.Window, error) {
	return query.ParseWindow(e.Schema(), w.From, w.To, e.Journal.Now())
}

// entityArguments are an id, or a type and an id.
type entityArguments struct {
	First  string `arg:"" name:"type-or-id" help:"An entity's id, or its type if an id follows, as in: wifi a4:00:00:00:00:01."`
	Second string `arg:"" name:"id" optional:"" help:"The id, after a type."`
	windowFlags
}

// withSubject opens the store, audits the read, and calls callback with the entity and window.
func (a *entityArguments) withSubject(s *session, callback func(*engine.Engine, query.Subject) error) error {
	return s.withEngine(engine.Read, func(e *engine.Engine) (err error) {
		subject := query.Subject{Type: a.First, ID: a.Second}
		if a.Second == "" {
			subject = query.Subject{Type: e.Schema().Entity, ID: a.First}
		}
		if subject.Window, err = a.parseWindow(e); err != nil {
			return err
		}
		if err := s.auditRead(e, "", subject.Type, subject.ID); err != nil {
			return err
		}
		return callback(e, subject)
	})
}

type profileCommand struct {
	entityArguments
	Dimensions []string `help:"The dimensions to show; all by default."`
	Limit      int      `default:"10" help:"Maximum number of values per dimension."`
}

func (c *profileCommand) Run(s *session) error {
	return c.withSubject(s, func(e *engine.Engine, subject query.Subject) error {
		profile, err := e.Querier.GetProfile(s.ctx, subject, query.ProfileOptions{Dimensions: c.Dimensions, Limit: c.Limit})
		if err != nil {
			return err
		}
		return s.printResult(profile, func(p *textTable) {
			if profile.Events == 0 {
				p.writeRow(fmt.Sprintf("%s %s has no events in the window", profile.Type, profile.ID))
				return
			}
			p.writeRow(fmt.Sprintf("%s %s: %d events, from %s to %s", profile.Type, profile.ID, profile.Events, profile.First, profile.Last))
			if len(profile.Labels) > 0 {
				p.writeRow("labels: " + strings.Join(profile.Labels, ", "))
			}
			for _, name := range slices.Sorted(maps.Keys(profile.Traits)) {
				p.writeRow(fmt.Sprintf("trait %s: %.60s", name, profile.Traits[name]))
			}
			p.writeRow()
			p.writeRow("DIMENSION", "VALUE", "EVENTS", "FIRST", "LAST")
			for _, name := range slices.Sorted(maps.Keys(profile.Dimensions)) {
				d := profile.Dimensions[name]
				for _, t := range d.Values {
					p.writeRow(name, fmt.Sprintf("%.60s", t.Value), t.Count, t.First, t.Last)
					name = ""
				}
				if omittedCount := d.Distinct - len(d.Values); omittedCount > 0 {
					p.writeRow("", fmt.Sprintf("and %d more", omittedCount), "", "", "")
				}
			}
		})
	})
}

type timelineCommand struct {
	entityArguments
	Order     string  `default:"desc" enum:"asc,desc" help:"Sort order by time: asc or desc."`
	Limit     int     `default:"20" help:"Maximum number of events."`
	Cursor    string  `help:"Pagination cursor from the previous page."`
	Dimension string  `help:"Only events that have this dimension."`
	Value     *string `help:"Only this value of the dimension."`
	Min       string  `placeholder:"NUMBER" help:"Minimum numeric value of the dimension, inclusive."`
	Max       string  `placeholder:"NUMBER" help:"Maximum numeric value of the dimension, inclusive."`
}

func (c *timelineCommand) Run(s *session) error {
	return c.withSubject(s, func(e *engine.Engine, subject query.Subject) error {
		var events []map[string]eventField
		body, next, err := e.Querier.AppendTimeline(s.ctx, []byte(`{"events":[`), subject, query.TimelineOptions{
			Ascending: c.Order == "asc", Limit: c.Limit, Cursor: c.Cursor,
			Filter:  query.Filter{Dimension: c.Dimension, Value: c.Value, Min: c.Min, Max: c.Max},
			OnEvent: func(event *schema.Event) { events = append(events, formatEventFields(e.Schema(), event)) },
		})
		if err != nil {
			return err
		}
		return s.printResult(json.RawMessage(query.AppendNextCursor(append(body, ']'), next)), func(p *textTable) {
			renderEvents(p, e.Schema(), events)
			if next != "" {
				p.writeRow("more: --cursor " + next)
			}
		})
	})
}

// renderEvents prints constant fields once, then a table with a column for each varying field.
func renderEvents(p *textTable, sch *schema.Schema, events []map[string]eventField) {
	if len(events) == 0 {
		p.writeRow("no events in the window")
		return
	}
	varies := map[string]bool{}
	for _, e := range events {
		for name := range e {
			if _, seen := varies[name]; !seen {
				varies[name] = slices.ContainsFunc(events, func(other map[string]eventField) bool { return other[name] != e[name] })
			}
		}
	}
	columns, constant := []string{sch.Time}, []string(nil)
	for _, name := range slices.Sorted(maps.Keys(varies)) {
		switch {
		case name == sch.Time || name == sch.ID:
		case varies[name]:
			columns = append(columns, name)
		default:
			constant = append(constant, name+"="+events[0][name].String())
		}
	}
	p.writeRow(strings.Join(constant, " "))
	p.writeRow()
	cells := make([]any, len(columns))
	for i, name := range columns {
		cells[i] = strings.ToUpper(name)
	}
	p.writeRow(cells...)
	for _, e := range events {
		for i, name := range columns {
			cells[i] = e[name]
		}
		p.writeRow(cells...)
	}
}

// eventField is one field of an event in the timeline table. Two are equal if their whole values are.
type eventField struct {
	value   schema.Value
	summary string // summary, if set, is printed instead of value; --json has the whole value
}

func (f eventField) String() string {
	return cmp.Or(f.summary, fmt.Sprintf("%.40s", f.value.String()), "-")
}

// formatEventFields returns e's fields under the names that they have in JSON, except its id.
func formatEventFields(sch *schema.Schema, e *schema.Event) map[string]eventField {
	fields := map[string]eventField{sch.Time: {value: schema.Text(e.Time.String())}, sch.Entity: {value: schema.Text(e.Entity)}}
	for _, f := range e.Fields {
		fields[f.Name] = eventField{value: f.Value}
	}
	if e.Revision != 0 {
		fields[schema.RevisionField] = eventField{value: schema.Integer(e.Revision)}
	}
	if len(e.WiFi) > 0 {
		fields[schema.WiFiField] = eventField{schema.Text(fmt.Sprintf("%#v", e.WiFi)), fmt.Sprintf("%d heard", len(e.WiFi))}
	}
	if len(e.Cells) > 0 {
		fields[schema.CellField] = eventField{schema.Text(fmt.Sprintf("%#v", e.Cells)), fmt.Sprintf("%d heard", len(e.Cells))}
	}
	if p := e.Position; p.Source != schema.NoSource {
		lat, lon := p.Degrees()
		summary := fmt.Sprintf("%.5f,%.5f ±%.0fm %s", lat, lon, p.Radius(), p.Source)
		fields[schema.PositionField] = eventField{schema.Text(fmt.Sprint(p.Lat, p.Lon, p.Accuracy, p.Source, p.StationMask, p.Extra)), summary}
	}
	for _, name := range []string{schema.PlaceName, schema.DistrictName} {
		dimension := schema.NewDimension(name)
		for _, value := range dimension.Append(nil, e) {
			fields[name] = eventField{value: value}
		}
	}
	return fields
}
