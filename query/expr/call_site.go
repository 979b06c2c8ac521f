package expr

import (
	"fmt"
	"slices"
	"strings"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/interpreter"
	"cel.dev/cel-go/parser"

	"spoor/schema"
)

// planDecorator replaces nodes of CEL's evaluation plan while a program is built.
type planDecorator struct {
	tree          *ast.AST
	schema        *schema.Schema
	segment       *segmentScope // nil in a rule
	nodes         map[int64]ast.NavigableExpr
	callSites     []*callSite
	currentNodeID int64 // the id of the current AST node, for error locations
}

func (d *planDecorator) decorate(step interpreter.InterpretableV2) (interpreter.InterpretableV2, error) {
	call, ok := step.(interpreter.InterpretableCall)
	node := d.nodes[step.ID()]
	if !ok || node == nil {
		return step, nil
	}
	d.currentNodeID = step.ID()
	if functions[call.Function()] != nil {
		return d.newCallSite(call, node)
	}
	if comparison := d.decorateTraitComparison(call, node); comparison != nil {
		return comparison, nil
	}
	isDynamic := func(arg ast.NavigableExpr) bool {
		return arg.Type().Kind() == types.DynKind || arg.Kind() == ast.CallKind && getLenientOperator(arg.AsCall().FunctionName()) != nil
	}
	if apply := getLenientOperator(call.Function()); apply != nil && slices.ContainsFunc(node.Children(), isDynamic) {
		return &lenientOperation{call, call.Args(), apply}, nil
	}
	return step, nil
}

// callSite is one call in an expression to a function that reads the store.
type callSite struct {
	interpreter.InterpretableCall
	args    []interpreter.InterpretableV2
	text    string
	segment *segmentScope
	// dimensions are the dimension names in the call's literal arguments.
	dimensions []string
	// constantSpec is set if the arguments are constants.
	constantSpec *callSpec
	// isPlannable is set if the arguments are known before any event is read.
	isPlannable bool
}

func (d *planDecorator) newCallSite(call interpreter.InterpretableCall, node ast.NavigableExpr) (*callSite, error) {
	if len(d.callSites) == maxCalls {
		return nil, fmt.Errorf("the expression exceeds the limit of %d calls that read the store", maxCalls)
	}
	s := &callSite{InterpretableCall: call, args: call.Args(), segment: d.segment, isPlannable: true}
	s.dimensions = listLiteralDimensions(functions[call.Function()], node.AsCall().Args())
	d.callSites = append(d.callSites, s)
	var err error
	if s.text, err = parser.Unparse(node, d.tree.SourceInfo(), parser.WrapOnOperators()); err != nil {
		s.text = call.Function()
	}
	isConstant := true
	for _, part := range ast.MatchDescendants(node, func(part ast.NavigableExpr) bool { return part.ID() != node.ID() }) {
		switch part.Kind() {
		case ast.IdentKind:
			name := part.AsIdent()
			isConstant, s.isPlannable = false, s.isPlannable && (name == "now" || strings.HasPrefix(name, paramPrefix))
		case ast.ComprehensionKind:
			s.isPlannable = false
		case ast.CallKind:
			s.isPlannable = s.isPlannable && functions[part.AsCall().FunctionName()] == nil
		}
	}
	switch {
	case s.isPlannable && d.segment != nil: // a segment has one value of now
		now := d.segment.Now
		s.constantSpec, err = s.resolveSpec(d.schema, &evaluation{Evaluator: &Evaluator{now: now}}, now)
		return s, err
	case s.isPlannable && isConstant:
		s.constantSpec, err = s.resolveSpec(d.schema, interpreter.EmptyActivation(), 0)
		return s, err
	}
	return s, nil
}

func (s *callSite) resolveSpec(sch *schema.Schema, activation interpreter.Activation, now schema.Time) (*callSpec, error) {
	if s.constantSpec != nil {
		return s.constantSpec, nil
	}
	args := make([]ref.Val, len(s.args))
	for i, arg := range s.args {
		args[i] = arg.Eval(activation)
		if failed, ok := args[i].(*types.Err); ok {
			return nil, failed
		}
	}
	if s.segment != nil {
		return s.segment.parseCallSpec(s.Function(), args)
	}
	return parseCallSpec(sch, s.Function(), args, now)
}

func (s *callSite) Exec(frame *interpreter.ExecutionFrame) ref.Val {
	found, _ := frame.ResolveName(evaluationVariable)
	return found.(*evaluation).evaluateCall(s, frame)
}

func (s *callSite) Eval(a interpreter.Activation) ref.Val {
	return interpreter.EvalActivation(a, s.Exec)
}

type lenientOperation struct {
	interpreter.InterpretableCall
	args  []interpreter.InterpretableV2
	apply func(a, b ref.Val) ref.Val
}

func (o *lenientOperation) Exec(frame *interpreter.ExecutionFrame) ref.Val {
	var operands [2]ref.Val
	for i, arg := range o.args {
		if operands[i] = arg.Exec(frame); types.IsError(operands[i]) {
			return operands[i]
		}
	}
	return o.apply(operands[0], operands[1])
}

func (o *lenientOperation) Eval(a interpreter.Activation) ref.Val {
	return interpreter.EvalActivation(a, o.Exec)
}
