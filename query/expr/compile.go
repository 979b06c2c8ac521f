package expr

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/ext"
	"cel.dev/cel-go/parser"

	"spoor/query"
	"spoor/schema"
)

// Program is a definition that has been compiled for a schema. It is safe for concurrent use.
type Program struct {
	Definition
	// EntityType is the type of entity that the program is evaluated for.
	EntityType       string
	Schema           *schema.Schema
	CooldownDuration time.Duration

	expression *expression
	// The message is messageLiterals[0], messageExpressions[0], messageLiterals[1] and so on.
	messageLiterals    []string
	messageExpressions []*expression
}

type expression struct {
	program    cel.Program
	callSites  []*callSite
	resultType *cel.Type
	rootID     int64
	hasLoops   bool
	readsID    bool
	readsNow   bool
}

const (
	maxTextBytes        = 4 << 10 // the size limit of a description or a message
	maxCalls            = 200
	maxExpressionLength = 64 << 10 // in code points
	// These limits apply to an expression with loops, in CEL cost units and allocated elements.
	maxCost, maxElements = 1_000_000, 1_000_000
)

// The string and list extensions are omitted: a single call to them can exhaust memory.
var getEnvironment = sync.OnceValues(func() (*cel.Env, error) {
	options := []cel.EnvOption{
		cel.Variable("id", cel.StringType), cel.Variable("now", cel.TimestampType), cel.CrossTypeNumericComparisons(true),
		ext.Bindings(), ext.Math(),
	}
	unused := cel.FunctionBinding(func(...ref.Val) ref.Val { return types.NoSuchOverloadErr() }) // planDecorator replaces each call
	for name, f := range functions {
		var overloads []cel.FunctionOpt
		for n, maxArity := f.getArityRange(); n <= maxArity; n++ {
			overloads = append(overloads, cel.Overload(fmt.Sprint(name, "_", n), slices.Repeat([]*cel.Type{cel.DynType}, n), f.resultType, unused))
		}
		options = append(options, cel.Function(name, overloads...))
	}
	return cel.NewEnv(options...)
})

// getParser returns a Pratt parser, which an environment cannot be configured with. Its default parser would cost more than a segment's
// bitmap operations.
var getParser = sync.OnceValues(func() (*parser.Parser, error) {
	env, err := getEnvironment()
	if err != nil {
		return nil, err
	}
	return parser.NewParser(parser.EnablePrattParser(true), parser.Macros(env.Macros()...), parser.PopulateMacroCalls(true),
		parser.EnableIdentEscapeSyntax(true), parser.ExpressionSizeCodePointLimit(maxExpressionLength), parser.MaxRecursionDepth(100))
})

var placeholderPattern = regexp.MustCompile(`(?s)\{\{(.*?)\}\}`)

// Compile validates and compiles d. An error includes the line, the column and a hint.
func Compile(s *schema.Schema, d Definition) (*Program, error) {
	p := &Program{Definition: d, EntityType: cmp.Or(d.Entity, s.Entity), Schema: s, messageLiterals: placeholderPattern.Split(d.Message, -1)}
	if err := p.validateDefinition(); err != nil {
		return nil, err
	}
	env, err := getEnvironment()
	if err == nil && len(d.Params) > 0 {
		var variables []cel.EnvOption
		for name, param := range d.Params {
			variables = append(variables, cel.Variable(paramPrefix+name, paramTypes[param.Type]))
		}
		env, err = env.Extend(variables...)
	}
	if err != nil {
		return nil, err
	}
	if p.expression, err = p.compileExpression(env, "expr", d.Expr); err != nil {
		return nil, err
	}
	for i, match := range placeholderPattern.FindAllStringSubmatch(d.Message, -1) {
		e, err := p.compileExpression(env, fmt.Sprintf("the message's expression %d", i+1), match[1])
		if err != nil {
			return nil, err
		}
		p.messageExpressions = append(p.messageExpressions, e)
	}
	if d.Notify == "" {
		return p, nil
	}
	if _, err := p.Bind(nil); err != nil {
		return nil, query.NewInvalidError("a rule with notify requires a default for every parameter: %v", err)
	}
	return p, p.CheckCondition()
}

// IsBool reports whether the static type of the expression is bool.
func (p *Program) IsBool() bool { return p.expression.resultType.Kind() == types.BoolKind }

// CheckCondition rejects an expression whose static type is neither bool nor dyn.
func (p *Program) CheckCondition() error { return p.expression.checkCondition("expr") }

func (e *expression) checkCondition(description string) error {
	if kind := e.resultType.Kind(); kind != types.BoolKind && kind != types.DynKind {
		return query.NewInvalidError("%s must be true or false here, but its type is %s: add a comparison", description, e.resultType)
	}
	return nil
}

func (p *Program) validateDefinition() (err error) {
	switch {
	case strings.TrimSpace(p.Expr) == "":
		return query.NewInvalidError(`expr is missing: expected an expression such as sum("amount", "-7d", "now") > 100`)
	case len(p.Description) > maxTextBytes || len(p.Message) > maxTextBytes:
		return query.NewInvalidError("description or message exceeds the limit of %d bytes", maxTextBytes)
	case len(p.Params) > maxParams:
		return query.NewInvalidError("params exceeds the limit of %d parameters", maxParams)
	case p.EntityType != p.Schema.Entity && !slices.Contains(p.Schema.Entities, p.EntityType):
		return query.NewInvalidError("entity must be one of %s", strings.Join(append([]string{p.Schema.Entity}, p.Schema.Entities...), ", "))
	case p.Notify == "" && p.Cooldown != "":
		return query.NewInvalidError("cooldown requires notify")
	case p.Notify != "" && !IsValidName(p.Notify):
		return query.NewInvalidError("notify is the name of a destination, as in `spoor serve --notify NAME=URL`, and never a URL")
	case p.Notify != "" && p.EntityType != p.Schema.Entity:
		return query.NewInvalidError("notify requires entity %s: query a linked %s with others or visitors", p.Schema.Entity, p.EntityType)
	}
	for name, param := range p.Params {
		if err := param.validate(name); err != nil {
			return err
		}
	}
	if p.CooldownDuration, err = schema.ParseDuration(cmp.Or(p.Cooldown, "0")); err != nil {
		return query.NewInvalidError("cooldown: %v", err)
	}
	return nil
}

// parsedSource is an expression that has not been type-checked.
type parsedSource struct {
	*ast.AST
	source      common.Source
	description string // names the expression in errors
	params      map[string]Param
}

func (p *Program) parseSource(description, text string) (parsedSource, error) {
	parsed := parsedSource{source: common.NewTextSource(text), description: description, params: p.Params}
	sharedParser, err := getParser()
	if err != nil {
		return parsed, err
	}
	var parseErrors *common.Errors
	if parsed.AST, parseErrors = sharedParser.Parse(parsed.source); len(parseErrors.GetErrors()) > 0 {
		first := parseErrors.GetErrors()[0]
		return parsed, parsed.newError(first.Location, fmt.Sprintf("%.300s; check the brackets and quotes, and join conditions with &&, || and !", first.Message), true)
	}
	return parsed, nil
}

func (p *Program) compileExpression(env *cel.Env, description, text string) (*expression, error) {
	parsed, err := p.parseSource(description, text)
	if err != nil {
		return nil, err
	}
	return p.compileNode(env, parsed, parsed.Expr(), nil)
}

// compileNode type-checks and plans root, which is a subtree of parsed. segment is nil for a rule.
func (p *Program) compileNode(env *cel.Env, parsed parsedSource, root ast.Expr, segment *segmentScope) (*expression, error) {
	encoded, err := ast.ToProto(ast.NewAST(root, parsed.SourceInfo())) // a cel.Ast can be built only from a proto
	if err != nil {
		return nil, err
	}
	unchecked, err := cel.CheckedExprToAstWithSource(encoded, parsed.source)
	if err != nil {
		return nil, query.NewInvalidError("%s: %v", parsed.description, err)
	}
	checked, issues := env.Check(unchecked)
	if checkErrors := issues.Errors(); len(checkErrors) > 0 {
		message := strings.Replace(checkErrors[0].Message, " (in container '')", "", 1)
		return nil, parsed.newError(checkErrors[0].Location, fmt.Sprintf("%.300s%s", message, p.getErrorHint(message)), false)
	}
	tree := checked.NativeRep()
	w := &planDecorator{tree: tree, schema: p.Schema, segment: segment, nodes: map[int64]ast.NavigableExpr{}}
	e := &expression{resultType: checked.OutputType(), rootID: root.ID()}
	for _, node := range ast.MatchDescendants(ast.NavigateAST(tree), ast.AllMatcher()) {
		w.nodes[node.ID()], e.hasLoops = node, e.hasLoops || node.Kind() == ast.ComprehensionKind
		e.readsID = e.readsID || strings.TrimPrefix(node.AsIdent(), ".") == "id"
		e.readsNow = e.readsNow || strings.TrimPrefix(node.AsIdent(), ".") == "now"
	}
	options := []cel.ProgramOption{cel.CustomDecoratorV2(w.decorate)}
	if e.hasLoops { // without loops, the cost is linear in the expression and the values that it reads
		options = append(options, cel.CostLimit(maxCost), cel.MemoryLimit(maxElements), cel.InterruptCheckFrequency(16))
	}
	if e.program, err = env.Program(checked, options...); err != nil {
		return nil, parsed.newError(tree.SourceInfo().GetStartLocation(w.currentNodeID), err.Error(), false)
	}
	e.callSites = w.callSites
	return e, nil
}

var quotedNamePattern = regexp.MustCompile(`'([^']*)'`)

func (p *Program) getErrorHint(message string) string {
	var name string
	if found := quotedNamePattern.FindStringSubmatch(message); found != nil {
		name = found[1]
	}
	switch undeclared := strings.HasPrefix(message, "undeclared"); {
	case functions[name] != nil:
		return "; usage: " + functions[name].example
	case undeclared && name == "params":
		return fmt.Sprintf("; the parameters declared are [%s]", strings.Join(slices.Sorted(maps.Keys(p.Params)), ", "))
	case undeclared:
		return `; a dimension is read with a call, such as latest("os"), and the calls are ` + strings.Join(slices.Sorted(maps.Keys(functions)), ", ")
	case strings.Contains(message, "int") && strings.Contains(message, "double"):
		return "; int and double operands cannot be mixed: write 2.0 for 2, or use double(…)"
	}
	return "; convert one side with int(…), double(…) or string(…)"
}
