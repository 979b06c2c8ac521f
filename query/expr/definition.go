// Package expr compiles CEL expressions, and evaluates them for one entity from its blocks.
//
// Decoded events are valid only during a callback, and a hot entity's events do not fit in memory. So calls whose arguments are known in
// advance are planned first and share one scan. A call that depends on another's result needs a further scan, which reuses the manifest.
package expr

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"

	"spoor/query"
	"spoor/schema"
)

// Definition is the source of a rule.
type Definition struct {
	Expr        string           `json:"expr" doc:"A CEL expression."`
	Description string           `json:"description,omitempty"`
	Entity      string           `json:"entity,omitempty" doc:"The entity type to evaluate for; the schema's primary entity by default."`
	Params      map[string]Param `json:"params,omitempty" doc:"The parameters, which expr reads as params.NAME."`
	Notify      string           `json:"notify,omitempty" doc:"The name of the destination that receives an alert when the rule becomes true."`
	Message     string           `json:"message,omitempty" doc:"The text of an alert, with expressions in {{ }}."`
	Cooldown    string           `json:"cooldown,omitempty" doc:"The minimum event time between one entity's alerts, such as 10m."`
}

// Param declares a parameter. It is required if it has no Default.
type Param struct {
	Type    string          `json:"type" enum:"string,int,double,bool,list"`
	Default json.RawMessage `json:"default,omitempty"`
}

// Arguments are values for a rule's parameters.
type Arguments map[string]json.RawMessage

const (
	paramPrefix = "params."
	maxParams   = 100
)

var (
	namePattern  = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$`)
	paramPattern = regexp.MustCompile(`^[A-Za-z_]\w{0,63}$`)
	paramTypes   = map[string]*cel.Type{
		"string": cel.StringType, "int": cel.IntType, "double": cel.DoubleType, "bool": cel.BoolType, "list": cel.ListType(cel.DynType),
	}
)

// IsValidName reports whether text is a valid rule or destination name.
func IsValidName(text string) bool { return namePattern.MatchString(text) }

func (p Param) validate(name string) error {
	switch {
	case !paramPattern.MatchString(name):
		return query.NewInvalidError("invalid parameter name %.70q: use letters, digits and _", name)
	case paramTypes[p.Type] == nil:
		return query.NewInvalidError("params.%s: the type must be one of %s", name, strings.Join(slices.Sorted(maps.Keys(paramTypes)), ", "))
	case p.Default == nil:
		return nil
	}
	_, err := p.parseValue(name, p.Default)
	return err
}

func (p Param) parseValue(name string, provided json.RawMessage) (ref.Val, error) {
	var v schema.Value
	var list []schema.Value
	switch {
	case p.Type == "list":
		if json.Unmarshal(provided, &list) == nil && list != nil && !slices.ContainsFunc(list, func(v schema.Value) bool { return v.Kind == schema.Composite }) {
			return toCELList(list), nil
		}
	case json.Unmarshal(provided, &v) != nil:
	case p.Type == "double" && v.IsNumber():
		return types.Double(v.Float()), nil
	case v.Kind != schema.Composite && toCELValue(v).Type().TypeName() == p.Type:
		return toCELValue(v), nil
	}
	return nil, query.NewInvalidError("params.%s must be of type %s, got %.50s", name, p.Type, provided)
}

// BoundProgram is a program with a value for each of its parameters.
type BoundProgram struct {
	*Program
	params map[string]ref.Val
}

// Bind validates the provided arguments against p.Params, and applies the defaults.
func (p *Program) Bind(provided Arguments) (BoundProgram, error) {
	b := BoundProgram{Program: p}
	for name := range provided {
		if _, ok := p.Params[name]; !ok {
			return b, query.NewInvalidError("the rule has no parameter %.70q; declared parameters: [%s]", name, strings.Join(slices.Sorted(maps.Keys(p.Params)), ", "))
		}
	}
	if len(p.Params) > 0 {
		b.params = make(map[string]ref.Val, len(p.Params))
	}
	for name, param := range p.Params {
		text := provided[name]
		if text == nil {
			text = param.Default
		}
		if text == nil {
			return b, query.NewInvalidError("params.%s is missing, and has no default", name)
		}
		value, err := param.parseValue(name, text)
		if err != nil {
			return b, err
		}
		b.params[paramPrefix+name] = value
	}
	return b, nil
}
