package expr

import (
	"encoding/json"
	"math"
	"slices"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/interpreter"

	"spoor/bitmap/trait"
	"spoor/query"
	"spoor/schema"
)

const traitFunction = "trait"

var ordersByOperator = map[string]trait.Orders{
	operators.Less: trait.Less, operators.LessEquals: trait.Less | trait.Equal,
	operators.Greater: trait.Greater, operators.GreaterEquals: trait.Greater | trait.Equal,
	operators.Equals: trait.Equal, operators.NotEquals: trait.Equal, operators.In: trait.Equal,
}

// traitCondition is a comparison of a trait with an operand. Rules and the index both evaluate it, so they agree.
type traitCondition struct {
	terms                  []trait.Term
	matchesNull, isNegated bool
}

func isTraitCall(e ast.Expr) bool { return e.AsCall().FunctionName() == traitFunction }

// splitTraitComparison returns the index of e's argument that is a call of trait, or -1, and the operator that has it on the left.
func splitTraitComparison(e ast.Expr) (traitIndex int, operator string) {
	operator, args := e.AsCall().FunctionName(), e.AsCall().Args()
	switch {
	case ordersByOperator[operator] == 0:
	case isTraitCall(args[0]):
		return 0, operator
	case isTraitCall(args[1]) && operator != operators.In:
		return 1, mirroredOperators[operator]
	}
	return -1, ""
}

// parseTraitCondition returns false unless operand is a scalar or, for in, a list of scalars.
func parseTraitCondition(operator string, operand ref.Val) (c traitCondition, ok bool) {
	if c.isNegated = operator == operators.NotEquals; operator != operators.In {
		ok = c.addOperand(ordersByOperator[operator], operand)
		return c, ok
	}
	list, ok := operand.(traits.Lister)
	for i := types.IntZero; ok && i < list.Size().(types.Int); i++ {
		ok = c.addOperand(trait.Equal, list.Get(i))
	}
	return c, ok
}

// addOperand compares exactly, except with a double. As in a match, 12 and "12" are equal.
func (c *traitCondition) addOperand(orders trait.Orders, operand ref.Val) (isScalar bool) {
	text, isScalar := formatScalar(operand)
	switch v := operand.(type) {
	case types.Null:
		c.matchesNull = c.matchesNull || orders == trait.Equal
		return true
	case types.Bool:
		c.terms = append(c.terms, trait.NewTerm(orders, schema.Boolean(bool(v))))
	case types.Int, types.Uint:
		c.terms = append(c.terms, trait.NewTerm(orders, schema.ParseNumber(text)))
	case types.Double:
		if math.IsNaN(float64(v)) {
			return true
		}
		c.terms = append(c.terms, trait.NewFloatTerm(orders, float64(v)))
	case types.String:
		if number := schema.Text(text).AsNumber(); number.IsNumber() && json.Valid([]byte(text)) {
			c.terms = append(c.terms, trait.NewTerm(orders, number))
		} else if boolean, ok := schema.ParseBoolean(text); ok {
			c.terms = append(c.terms, trait.NewTerm(orders, boolean))
		}
	}
	if isScalar && (orders == trait.Equal || operand.Type() == types.StringType) {
		c.terms = append(c.terms, trait.NewTerm(orders, schema.Text(text)))
	}
	return isScalar
}

func (c *traitCondition) matchesValue(v schema.Value) bool {
	return c.isNegated != (c.matchesNull && v.Kind == schema.None || slices.ContainsFunc(c.terms, func(t trait.Term) bool { return t.Matches(v) }))
}

// readTrait reads each trait once in an evaluation, so that all its calls agree.
func (ev *evaluation) readTrait(name string) (_ ref.Val, err error) {
	value, exists := ev.traitValues[name]
	if !exists {
		if value, err = ev.entity.ReadTrait(ev.ctx, name); err != nil {
			return nil, err
		}
		if ev.traitValues == nil {
			ev.traitValues = map[string]schema.Value{}
		}
		ev.traitValues[name] = value
	}
	return toCELValue(value), nil
}

// traitComparison evaluates a traitCondition for one entity, and any other operand as CEL does.
type traitComparison struct {
	interpreter.InterpretableCall
	site     *callSite
	operator string
	operand  interpreter.InterpretableV2
}

// decorateTraitComparison returns nil unless call compares a trait.
func (d *planDecorator) decorateTraitComparison(call interpreter.InterpretableCall, node ast.Expr) *traitComparison {
	traitIndex, operator := splitTraitComparison(node)
	if traitIndex < 0 {
		return nil
	}
	for _, site := range d.callSites {
		if site.ID() == node.AsCall().Args()[traitIndex].ID() {
			return &traitComparison{call, site, operator, call.Args()[1-traitIndex]}
		}
	}
	return nil
}

func (c *traitComparison) Exec(frame *interpreter.ExecutionFrame) ref.Val {
	if value := c.site.Exec(frame); types.IsError(value) {
		return value
	}
	operand := c.operand.Exec(frame)
	if types.IsError(operand) {
		return operand
	}
	condition, ok := parseTraitCondition(c.operator, operand)
	if !ok {
		return c.InterpretableCall.Exec(frame)
	}
	found, _ := frame.ResolveName(evaluationVariable)
	ev := found.(*evaluation)
	spec, err := c.site.resolveSpec(ev.program.Schema, frame, ev.now)
	if err != nil {
		return types.WrapErr(err)
	}
	return types.Bool(condition.matchesValue(ev.traitValues[spec.dimension.Name]))
}

func (c *traitComparison) Eval(a interpreter.Activation) ref.Val {
	return interpreter.EvalActivation(a, c.Exec)
}

// estimateTraitTerm selects a comparison of a trait with a literal, or a trait that is itself the condition.
func (p *segmentPlanner) estimateTraitTerm(e ast.Expr) (estimate query.Estimate, isIndexed bool, err error) {
	call, condition := e, traitCondition{terms: []trait.Term{trait.NewTerm(trait.Equal, schema.Boolean(true))}}
	if traitIndex, operator := splitTraitComparison(e); traitIndex >= 0 {
		args := e.AsCall().Args()
		operands, ok := evaluateLiterals(args[1-traitIndex:][:1])
		if call = args[traitIndex]; ok {
			condition, ok = parseTraitCondition(operator, operands[0])
		}
		if !ok {
			return estimate, false, nil
		}
	}
	if !isTraitCall(call) {
		return estimate, false, nil
	}
	spec := p.parseLiteralCall(call)
	if spec == nil {
		return estimate, false, nil
	}
	if estimate, err = p.Index.SelectTrait(spec.dimension.Name, condition.terms); err == nil && condition.matchesNull {
		var hasValue query.Estimate
		if hasValue, err = p.Index.SelectTrait(spec.dimension.Name, trait.ListAllTerms()); err == nil {
			estimate = estimate.Or(hasValue.Not())
		}
	}
	if condition.isNegated {
		estimate = estimate.Not()
	}
	return estimate, true, err
}

// checkTraits rejects a term that names a trait which the segment cannot use.
func (p *segmentPlanner) checkTraits(e *expression) error {
	for _, name := range e.listTraits() {
		if err := p.Index.CheckTrait(name); err != nil {
			return err
		}
	}
	return nil
}

// listTraits returns the traits that e names with constants.
func (e *expression) listTraits() (names []string) {
	for _, site := range e.callSites {
		if site.Function() == traitFunction && site.constantSpec != nil {
			names = append(names, site.constantSpec.dimension.Name)
		}
	}
	return names
}

// ListTraits returns the traits that the program names with constants, and whether it calls trait at all.
func (p *Program) ListTraits() (names []string, readsTraits bool) {
	return p.expression.listTraits(), slices.ContainsFunc(p.expression.callSites, func(s *callSite) bool { return s.Function() == traitFunction })
}
