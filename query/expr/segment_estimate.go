package expr

import (
	"math"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"

	"spoor/query"
)

// mirroredOperators maps each comparison to the one that has its operands swapped.
var mirroredOperators = map[string]string{
	operators.Less: operators.Greater, operators.LessEquals: operators.GreaterEquals,
	operators.Greater: operators.Less, operators.GreaterEquals: operators.LessEquals,
	operators.Equals: operators.Equals, operators.NotEquals: operators.NotEquals,
}

// estimateIndexedTerm estimates a term that the index can prove: a boolean, seen, near, label, or a comparison of days or count with a
// number. Its arguments must be literals.
func (p *segmentPlanner) estimateIndexedTerm(e ast.Expr) (_ query.Estimate, isIndexed bool, err error) {
	if literal, ok := e.AsLiteral().(types.Bool); ok {
		return query.NewConstantEstimate(bool(literal)), true, nil
	}
	name, args := e.AsCall().FunctionName(), e.AsCall().Args()
	if mirrored, isComparison := mirroredOperators[name]; isComparison && args[0].Kind() == ast.LiteralKind {
		return p.estimateComparison(mirrored, args[1], args[0])
	} else if isComparison {
		return p.estimateComparison(name, args[0], args[1])
	}
	if name != "seen" && name != "near" && name != "label" {
		return query.Estimate{}, false, nil
	}
	q := p.parseLiteralCall(e)
	var estimate query.Estimate
	switch {
	case q == nil:
	case name == "seen":
		estimate, err = p.Index.EstimateSeen(q.match, q.fixedWindow.Window)
	case name == "near":
		estimate, err = p.Index.EstimateNear(q.circle, q.fixedWindow.Window)
	default:
		estimate, err = p.Index.SelectLabel(q.dimension.Name)
	}
	return estimate, q != nil, err
}

func (p *segmentPlanner) estimateComparison(operator string, call, number ast.Expr) (_ query.Estimate, isIndexed bool, err error) {
	name := call.AsCall().FunctionName()
	bound, isNumber := toFloat(number.AsLiteral())
	if !isNumber || name != "days" && name != "count" {
		return query.Estimate{}, false, nil
	}
	q, estimateCount := p.parseLiteralCall(call), p.Index.EstimateEvents
	if q == nil {
		return query.Estimate{}, false, nil
	}
	if name == "days" {
		estimateCount = p.Index.EstimateDays
	}
	atLeast, err := estimateCount(q.match, q.fixedWindow.Window)
	if err != nil {
		return query.Estimate{}, false, err
	}
	bound = min(max(bound, -1), math.MaxInt32-1)
	ceiling, above := int(math.Ceil(bound)), int(math.Floor(bound))+1
	switch operator {
	case operators.GreaterEquals:
		return atLeast(ceiling), true, nil
	case operators.Greater:
		return atLeast(above), true, nil
	case operators.Less:
		return atLeast(ceiling).Not(), true, nil
	case operators.LessEquals:
		return atLeast(above).Not(), true, nil
	case operators.Equals:
		return atLeast(ceiling).And(atLeast(above).Not()), true, nil
	}
	return atLeast(ceiling).Not().Or(atLeast(above)), true, nil
}

// parseLiteralCall returns nil unless e has valid literal arguments and no time of day. The compiler reports what is invalid.
func (p *segmentPlanner) parseLiteralCall(e ast.Expr) *callSpec {
	call := e.AsCall()
	args, ok := evaluateLiterals(call.Args())
	if minArity, maxArity := functions[call.FunctionName()].getArityRange(); !ok || call.IsMemberFunction() || len(args) < minArity || len(args) > maxArity {
		return nil
	}
	q, err := p.parseCallSpec(call.FunctionName(), args)
	if err != nil || q.timeOfDay != nil {
		return nil
	}
	p.recordCall(q)
	return q
}

// evaluateLiterals evaluates scalars, and lists and maps of literals.
func evaluateLiterals(nodes []ast.Expr) ([]ref.Val, bool) {
	values := make([]ref.Val, len(nodes))
	for i, e := range nodes {
		switch e.Kind() {
		case ast.LiteralKind:
			values[i] = e.AsLiteral()
		case ast.ListKind:
			elements, ok := evaluateLiterals(e.AsList().Elements())
			if !ok {
				return nil, false
			}
			values[i] = types.NewRefValList(types.DefaultTypeAdapter, elements)
		case ast.MapKind:
			entries := map[ref.Val]ref.Val{}
			for _, entry := range e.AsMap().Entries() {
				pair, ok := evaluateLiterals([]ast.Expr{entry.AsMapEntry().Key(), entry.AsMapEntry().Value()})
				if !ok || pair[0].Type() != types.StringType || entries[pair[0]] != nil {
					return nil, false
				}
				entries[pair[0]] = pair[1]
			}
			values[i] = types.NewRefValMap(types.DefaultTypeAdapter, entries)
		default:
			return nil, false
		}
	}
	return values, true
}

// estimateCompiledTerm estimates any term. The entities that have no event for any of its calls all have the same result, so the term is
// evaluated once for them.
func (p *segmentPlanner) estimateCompiledTerm(term BoundProgram) (query.Estimate, error) {
	unknown, affected := query.NewConstantEstimate(true).AsUpperBound(), query.NewConstantEstimate(false)
	if term.expression.readsID {
		return unknown, nil
	}
	s := NewEvaluator(p.ctx, nil, p.Now, DefaultBudget())
	for _, site := range term.expression.callSites {
		q := site.constantSpec
		if q == nil || q.newAggregator == nil || q.isLinked() {
			return unknown, nil
		}
		s.callStates[q.key] = &callState{callSpec: q, value: q.newAggregator(q).result()}
		required := q.match
		if len(q.steps) > 0 {
			required = q.steps[0]
		} else if q.readsStays() {
			required = q.stayMatch
		}
		seen, err := p.Index.EstimateSeen(required, q.resolveWindow(p.Now))
		if err != nil {
			return unknown, err
		}
		affected = affected.Or(seen)
	}
	switch emptyResult, err := s.EvaluateCondition(term); {
	case err != nil: // it is reported only if an entity causes it
		return unknown, nil
	case emptyResult:
		return affected.AsUpperBound().Not(), nil
	}
	return affected.AsUpperBound(), nil
}
