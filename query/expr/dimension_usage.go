package expr

import (
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/traits"
)

// maxCheckedDimensions bounds the names that one request checks, since a rule can compute them from data.
const maxCheckedDimensions = 100

// DimensionUsage maps each dimension that a rule names to whether an evaluation found a value of it.
type DimensionUsage map[string]bool

func (u DimensionUsage) add(name string, hasValue bool) {
	if found, exists := u[name]; exists || len(u) < maxCheckedDimensions {
		u[name] = found || hasValue
	}
}

// NewDimensionUsage starts with the program's literal names, so that a call that is never reached is checked too.
func NewDimensionUsage(p *Program) DimensionUsage {
	u := DimensionUsage{}
	for _, e := range append([]*expression{p.expression}, p.messageExpressions...) {
		for _, s := range e.callSites {
			for _, name := range s.dimensions {
				u.add(name, false)
			}
		}
	}
	return u
}

// AddEvaluation adds the dimensions of the calls that s made, which may come from parameters or data.
func (u DimensionUsage) AddEvaluation(s *Evaluator) {
	for _, a := range s.callStates {
		zeroer, ok := a.value.(traits.Zeroer)
		hasValue := ok && !zeroer.IsZeroValue()
		for _, name := range a.listDimensions() {
			u.add(name, hasValue && len(a.steps) == 0) // a funnel may not have reached the step that reads name
		}
	}
}

// listLiteralDimensions returns the dimensions that a call of f names with string literals.
func listLiteralDimensions(f *function, args []ast.Expr) (names []string) {
	var keys, matches []ast.Expr
	switch {
	case len(args) == 0:
	case f.signature == signatureFunnel:
		matches = args[0].AsList().Elements()
	case f.signature == signatureDuration:
		matches = args
	case f.signature == signatureDimension:
		keys, matches = []ast.Expr{args[0]}, args
	case f.signature == signatureFilter || f.signature == signatureOptionalFilter:
		keys, matches = []ast.Expr{args[0]}, args[:1]
	}
	for _, m := range matches {
		for _, entry := range m.AsMap().Entries() { // empty unless m is a map
			keys = append(keys, entry.AsMapEntry().Key())
		}
	}
	for _, key := range keys {
		if name, ok := key.AsLiteral().(types.String); ok {
			names = append(names, string(name))
		}
	}
	return names
}
