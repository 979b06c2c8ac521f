package expr

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"

	"spoor/query"
	"spoor/query/funnel"
	"spoor/query/match"
	"spoor/schema"
)

var errArgumentTypes = errors.New("wrong number or type of arguments")

func parseCallSpec(s *schema.Schema, name string, args []ref.Val, now schema.Time) (*callSpec, error) {
	q := &callSpec{function: functions[name], name: name, needsOnlyNewest: name == "latest" || name == "last_seen", schema: s, to: windowBound{isRelative: true}}
	windowArgs, err := q.parseLeadingArgs(args)
	if err == nil && len(windowArgs) > 3 {
		err = errArgumentTypes
	}
	if err != nil {
		return nil, query.NewInvalidError("invalid arguments to %s: %v; usage: %s", name, err, q.example)
	}
	if q.isLinked() && !slices.Contains(s.Entities, q.dimension.Name) {
		return nil, query.NewInvalidError("%s requires a dimension that is an entity type: one of [%s]", name, strings.Join(s.Entities, ", "))
	}
	for i, arg := range windowArgs { // update the arguments in place, so that q.key distinguishes now from an equal fixed time
		if timestamp, ok := arg.(types.Timestamp); ok && timestamp.Location() == nowLocation && timestamp.Time.Equal(now.UTC()) {
			windowArgs[i] = types.String("now")
		}
	}
	if err := q.parseWindow(windowArgs); err != nil {
		return nil, query.NewInvalidError("%s: %v", name, err)
	}
	q.projection = slices.DeleteFunc(q.listDimensions(), func(name string) bool { return name == s.Entity })
	if name == "near" || name == "speed" {
		q.projection = []string{schema.PlaceName}
	}
	if q.readsStays() {
		q.projection, q.stayMatch, q.match = append(q.projection, schema.PlaceName), q.match, nil
	}
	key, err := appendJSON([]byte(name), types.NewRefValList(types.DefaultTypeAdapter, args))
	q.key = string(key)
	return q, err
}

// parseLeadingArgs requires an argument count within the function's arity range.
func (s *callSpec) parseLeadingArgs(args []ref.Val) (windowArgs []ref.Val, err error) {
	switch {
	case s.signature == signatureNone || len(args) == 0:
		return args, nil
	case s.signature == signatureCircle:
		return args[3:], s.parseCircle(args)
	case s.signature == signatureFunnel:
		return args[2:], cmp.Or(s.parseSteps(args[0]), s.parseDuration(args[1]))
	case s.signature == signatureDuration:
		if err := s.parseDuration(args[0]); err != nil {
			return nil, err
		}
		return s.parseOptionalMatch(args[1:])
	case args[0].Type() == types.MapType && (s.signature == signatureFilter || s.signature == signatureOptionalFilter):
		return s.parseOptionalMatch(args)
	}
	name, ok := formatScalar(args[0])
	if !ok || name == "" {
		return nil, errArgumentTypes
	}
	switch s.dimension = match.NewDimension(s.schema, name); {
	case s.signature == signatureLabel || s.signature == signatureTrait || s.signature == signatureLinkedDimension:
		return args[1:], nil
	case s.signature == signatureDimension:
		return s.parseOptionalMatch(args[1:])
	case len(args) < 2 || s.signature == signatureLinkedValue && args[1].Type() == types.MapType:
		return nil, errArgumentTypes
	}
	condition, err := appendJSON(nil, args[1])
	if err == nil {
		s.match, err = match.Parse(s.schema, match.Spec{name: condition})
	}
	return args[2:], err
}

func (s *callSpec) parseOptionalMatch(args []ref.Val) (remaining []ref.Val, err error) {
	if len(args) == 0 || args[0].Type() != types.MapType {
		return args, nil
	}
	s.match, err = parseMatch(s.schema, args[0])
	return args[1:], err
}

func parseMatch(s *schema.Schema, value ref.Val) (_ match.Match, err error) {
	entries, ok := value.(traits.Mapper)
	if !ok {
		return nil, fmt.Errorf("a match must be a map, got a %s", value.Type().TypeName())
	}
	spec := match.Spec{}
	for it := entries.Iterator(); it.HasNext() == types.True; {
		key := it.Next()
		name, _ := formatScalar(key) // every CEL map key is a scalar
		if spec[name], err = appendJSON(nil, entries.Get(key)); err != nil {
			return nil, err
		}
	}
	return match.Parse(s, spec)
}

func (s *callSpec) parseSteps(value ref.Val) error {
	list, ok := value.(traits.Lister)
	if !ok || list.Size() == types.IntZero || list.Size().(types.Int) > funnel.MaxSteps {
		return fmt.Errorf("steps must be a list of 1 to %d matches", funnel.MaxSteps)
	}
	for it := list.Iterator(); it.HasNext() == types.True; {
		step, err := parseMatch(s.schema, it.Next())
		if err != nil {
			return err
		}
		s.steps = append(s.steps, step)
	}
	return nil
}

func (s *callSpec) parseDuration(value ref.Val) error {
	text, ok := value.(types.String)
	if !ok {
		return fmt.Errorf(`a duration must be a string such as "30m", got a %s`, value.Type().TypeName())
	}
	duration, err := schema.ParseDuration(string(text))
	if s.duration = schema.Time(duration.Milliseconds()); err == nil && s.duration == 0 {
		return fmt.Errorf("a duration must be at least 1ms, got %.40q", text)
	}
	return err
}

func (s *callSpec) parseCircle(args []ref.Val) error {
	c := &s.circle
	for i, field := range [...]*float64{&c.Lat, &c.Lon, &c.Radius} {
		var ok bool
		if *field, ok = toFloat(args[i]); !ok {
			return errArgumentTypes
		}
	}
	if math.Abs(c.Lat) <= 90 && math.Abs(c.Lon) <= 180 && c.Radius > 0 {
		return nil
	}
	return fmt.Errorf("the latitude must be within ±90, the longitude within ±180, and the radius above 0, got %g, %g and %g", c.Lat, c.Lon, c.Radius)
}

func (s *callSpec) parseWindow(args []ref.Val) error {
	for i, arg := range args {
		text, ok := formatScalar(arg)
		if timestamp, isTime := arg.(types.Timestamp); isTime {
			text, ok = schema.FromTime(timestamp.Time).String(), true
		}
		switch {
		case !ok:
			return fmt.Errorf(`a window bound must be a time, such as "-7d" or "now", got a %s`, arg.Type().TypeName())
		case text == "":
			continue
		case i == 2:
			return s.parseTimeOfDay(text)
		}
		bound, err := parseWindowBound(s.schema, text)
		if err != nil {
			return err
		}
		if s.boundText[i], *[...]*windowBound{&s.from, &s.to}[i] = text, bound; i == 1 && s.hasEmptyWindow() {
			return fmt.Errorf("the window is empty: from must be before to")
		}
	}
	return nil
}

func parseWindowBound(s *schema.Schema, text string) (windowBound, error) {
	if months, ok := query.ParseMonthOffset(text); ok && months == 0 {
		return windowBound{isRelative: true}, nil
	} else if ok {
		return windowBound{isRelative: true, months: months, zone: s.Zone}, nil
	}
	// Relative bounds are parsed against origin, which is late enough that no offset underflows.
	const origin = schema.MaxTime / 2
	t, isRelative, err := s.ParseBound(text, origin)
	if isRelative {
		t -= origin
	}
	return windowBound{time: t, isRelative: isRelative}, err
}

// hasEmptyWindow reports whether the bounds are of one kind and out of order.
func (s *callSpec) hasEmptyWindow() bool {
	if s.from.months != 0 || s.to.months != 0 {
		return s.from.months != 0 && s.to.months != 0 && s.from.months >= s.to.months
	}
	return s.from.isRelative == s.to.isRelative && s.from.time >= s.to.time && s.to != (windowBound{isRelative: true})
}

func (s *callSpec) parseTimeOfDay(text string) error {
	var bounds [2]schema.Time
	from, to, _ := strings.Cut(text, "-")
	for i, part := range [...]string{from, strings.Replace(to, "24:00", "00:00", 1)} {
		t, err := time.Parse("15:04", strings.TrimSpace(part))
		if err != nil {
			return fmt.Errorf(`invalid time-of-day range %.40q: expected a range such as "22:00-06:00"`, text)
		}
		bounds[i] = schema.Time(t.Hour()*60+t.Minute()) * 60_000
	}
	s.timeOfDay = &timeOfDayRange{bounds[0], bounds[1]}
	return nil
}
