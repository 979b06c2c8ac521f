package expr

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/parser"

	"spoor/bitmap/dictionary"
	"spoor/query"
)

// planNode is a subexpression of a segment. If its estimate is exact, it has no other fields.
type planNode struct {
	query.Estimate
	// A node has either a logical operator with operands, or a term.
	operator string
	operands []*planNode
	term     *BoundProgram
}

// segmentPlanner splits a segment at its logical operators, and estimates each term from the index. Only the terms that the index cannot
// decide are type-checked and compiled, since that takes longer than a typical lookup.
type segmentPlanner struct {
	segmentScope
	ctx     context.Context
	program *Program
	parsed  parsedSource
	plan    query.Plan
	// compiledCount counts the calls of the compiled terms, and at least one for each term.
	compiledCount int
}

// PlanSegment is a query.Planner.
func PlanSegment(ctx context.Context, r query.PlanRequest) (_ *query.Plan, err error) {
	p := &segmentPlanner{segmentScope: segmentScope{r}, ctx: ctx, program: &Program{EntityType: r.Schema.Entity, Schema: r.Schema}}
	if p.parsed, err = p.program.parseSource("where", r.Where); err != nil {
		return nil, err
	}
	root, err := p.planExpression(p.parsed.Expr())
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(p.plan.Windows, func(w query.SegmentWindow) bool { return w.From >= w.To }) {
		return nil, query.NewInvalidError("where has a window that is empty: from must be before to")
	}
	slices.Sort(p.plan.Dimensions)
	p.plan.Estimate, p.plan.Dimensions = root.Estimate, slices.Compact(p.plan.Dimensions)
	p.plan.Matches = func(ctx context.Context, ordinal dictionary.Ordinal, h *query.EntityReader) (bool, error) {
		s := NewEvaluator(ctx, h, r.Now, DefaultBudget())
		root.planCalls(s, ordinal)
		isMatch, err := root.evaluate(s, ordinal)
		if r.IsCountOnly && (errors.Is(err, query.ErrInvalid) || errors.Is(err, query.ErrLimitExceeded)) {
			return false, nil // an error would reveal, without noise, that some entity causes it
		}
		return isMatch, err
	}
	return &p.plan, nil
}

func (p *segmentPlanner) planExpression(e ast.Expr) (*planNode, error) {
	if err := p.ctx.Err(); err != nil {
		return nil, err
	}
	node := &planNode{operator: e.AsCall().FunctionName()}
	if node.operator != operators.LogicalNot && node.operator != operators.LogicalAnd && node.operator != operators.LogicalOr {
		return p.planTerm(e)
	}
	for _, arg := range e.AsCall().Args() {
		operand, err := p.planExpression(arg)
		switch {
		case err != nil:
			return nil, err
		case node.operator == operators.LogicalNot:
			node.Estimate = operand.Not()
		case node.operands == nil:
			node.Estimate = operand.Estimate
		case node.operator == operators.LogicalAnd:
			node.Estimate = node.And(operand.Estimate)
		default:
			node.Estimate = node.Or(operand.Estimate)
		}
		node.operands = append(node.operands, operand)
	}
	if node.IsExact() { // releases the operands' bitmaps
		return &planNode{Estimate: node.Estimate}, nil
	}
	return node, nil
}

func (p *segmentPlanner) planTerm(e ast.Expr) (*planNode, error) {
	estimate, isIndexed, err := p.estimateTraitTerm(e)
	if !isIndexed {
		estimate, isIndexed, err = p.estimateIndexedTerm(e)
	}
	if err != nil {
		return nil, err
	}
	node := &planNode{Estimate: estimate}
	if !isIndexed {
		if node.term, err = p.compileTerm(e); err == nil {
			node.Estimate, err = p.estimateCompiledTerm(*node.term)
		}
	} else if !estimate.IsExact() {
		node.term, err = p.compileTerm(p.allowMixedEquality(e))
	}
	if err != nil || p.ExplainTerm == nil {
		return node, err
	}
	text, err := parser.Unparse(e, p.parsed.SourceInfo(), parser.WrapOnOperators())
	if err != nil {
		return nil, query.NewInvalidError("cannot explain where: %v", err)
	}
	return node, p.ExplainTerm(text, node.Estimate)
}

// allowMixedEquality rewrites a == b as dyn(a) == b. The index compares a count with any number, which the type checker would reject.
func (p *segmentPlanner) allowMixedEquality(e ast.Expr) ast.Expr {
	operator, args := e.AsCall().FunctionName(), e.AsCall().Args()
	if operator != operators.Equals && operator != operators.NotEquals {
		return e
	}
	factory := ast.NewExprFactory()
	return factory.NewCall(e.ID(), operator, factory.NewCall(ast.MaxID(p.parsed.AST), overloads.TypeConvertDyn, args[0]), args[1])
}

func (p *segmentPlanner) compileTerm(e ast.Expr) (*BoundProgram, error) {
	env, err := getEnvironment()
	if err != nil {
		return nil, err
	}
	program := *p.program
	if program.expression, err = program.compileNode(env, p.parsed, e, &p.segmentScope); err != nil {
		return nil, err
	}
	if p.compiledCount += max(len(program.expression.callSites), 1); p.compiledCount > maxCalls {
		return nil, query.NewInvalidError("where exceeds the limit of %d calls that the index cannot answer: use lists of values, or labels", maxCalls)
	}
	for _, site := range program.expression.callSites {
		if p.plan.Dimensions = append(p.plan.Dimensions, site.dimensions...); site.constantSpec != nil {
			p.recordCall(site.constantSpec)
		}
	}
	return &BoundProgram{Program: &program}, cmp.Or(program.expression.checkCondition("where"), p.checkExpression(program.expression), p.checkTraits(program.expression))
}

func (p *segmentPlanner) recordCall(q *callSpec) {
	p.plan.Dimensions, p.plan.Windows = append(p.plan.Dimensions, q.listDimensions()...), append(p.plan.Windows, *q.fixedWindow)
	if p.IsCountOnly { // it may not use positions unless the index has them
		p.plan.Dimensions = append(p.plan.Dimensions, q.projection...)
	}
}

// planCalls schedules the calls of the entity's undecided terms, so that they share one read of its events.
func (n *planNode) planCalls(s *Evaluator, ordinal dictionary.Ordinal) {
	if _, isDecided := n.Decide(ordinal); isDecided {
		return
	}
	if n.term != nil {
		s.PlanCalls(*n.term)
	}
	for _, operand := range n.operands {
		operand.planCalls(s, ordinal)
	}
}

func (n *planNode) evaluate(s *Evaluator, ordinal dictionary.Ordinal) (bool, error) {
	if value, isDecided := n.Decide(ordinal); isDecided {
		return value, nil
	}
	if n.term != nil {
		return s.EvaluateCondition(*n.term)
	}
	if n.operator == operators.LogicalNot {
		value, err := n.operands[0].evaluate(s, ordinal)
		return !value && err == nil, err
	}
	// As in CEL, an operand that decides the result absorbs the errors of the others.
	decisiveValue := n.operator == operators.LogicalOr
	var firstErr error
	for _, operand := range n.operands {
		value, err := operand.evaluate(s, ordinal)
		if err == nil && value == decisiveValue || err != nil && !errors.Is(err, query.ErrInvalid) {
			return value, err
		}
		firstErr = cmp.Or(firstErr, err)
	}
	return !decisiveValue && firstErr == nil, firstErr
}
