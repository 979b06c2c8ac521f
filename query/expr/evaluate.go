package expr

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/interpreter"

	"spoor/query"
	"spoor/schema"
	"spoor/store/block"
)

// Call is the source text and the value of one call, for explain output.
type Call struct {
	Call  string          `json:"call"`
	Value json.RawMessage `json:"value"`
}

// evaluation is the state of one evaluation of a program. It is also the CEL activation.
type evaluation struct {
	*Evaluator
	program                BoundProgram
	deadline               time.Time
	blockCount, eventCount int // the counts charged to the budget
	// fatalErr is separate from CEL errors, which || and && can absorb.
	fatalErr error
	explain  bool
	calls    []Call
	// traitValues has the traits read so far, with more precision than CEL's values.
	traitValues map[string]schema.Value
}

// evaluationVariable resolves to the current evaluation. It is not a valid CEL identifier, so no expression can read it.
const evaluationVariable = "#run"

func (ev *evaluation) Parent() interpreter.Activation { return nil }

func (ev *evaluation) ResolveName(name string) (any, bool) {
	switch name {
	case evaluationVariable:
		return ev, true
	case "now":
		return types.Timestamp{Time: ev.now.UTC().In(nowLocation)}, true
	case "id":
		id, err := ev.entity.ReadID(ev.ctx)
		ev.fatalErr = cmp.Or(ev.fatalErr, err)
		return types.String(id), true
	}
	value, ok := ev.program.params[name]
	return value, ok
}

func (ev *Evaluator) newEvaluation(b BoundProgram) *evaluation {
	return &evaluation{Evaluator: ev, program: b, deadline: time.Now().Add(ev.budget.Timeout)}
}

func (ev *evaluation) chargeBudget(events int) error {
	if ev.eventCount += events; time.Now().After(ev.deadline) {
		return query.NewError(query.ErrLimitExceeded, "the rule took more than the time limit of %s: narrow its windows, or make fewer calls", ev.budget.Timeout)
	}
	return cmp.Or(ev.ctx.Err(), ev.budget.checkSize(block.Size{Blocks: ev.blockCount, Events: ev.eventCount}))
}

// PlanCalls schedules the calls of b, so that they share a scan with those of other planned programs.
func (ev *Evaluator) PlanCalls(b BoundProgram) { ev.planExpression(b, b.expression) }

func (ev *Evaluator) planExpression(b BoundProgram, e *expression) {
	for _, callSite := range e.callSites {
		if callSite.constantSpec != nil {
			ev.prepareCall(callSite.constantSpec)
		} else if callSite.isPlannable {
			// Invalid arguments are reported only if the call is evaluated.
			if q, err := callSite.resolveSpec(b.Schema, ev.newEvaluation(b), ev.now); err == nil {
				ev.prepareCall(q)
			}
		}
	}
}

func (ev *evaluation) evaluateCall(s *callSite, activation interpreter.Activation) ref.Val {
	if ev.fatalErr != nil {
		return types.WrapErr(ev.fatalErr)
	}
	q, err := s.resolveSpec(ev.program.Schema, activation, ev.now)
	if err != nil {
		return types.WrapErr(err)
	}
	var value ref.Val
	if q.signature == signatureTrait {
		value, err = ev.readTrait(q.dimension.Name)
	} else {
		if s.constantSpec == nil { // planExpression may not have resolved its arguments
			ev.prepareCall(q)
		}
		value, err = ev.computeCallValue(q)
	}
	if err == nil && ev.explain {
		ev.recordCall(s, value)
	}
	if err == nil && s.constantSpec == nil {
		err = ev.chargeBudget(0)
	}
	if err != nil {
		ev.fatalErr = err
		return types.WrapErr(err)
	}
	return value
}

func (ev *evaluation) recordCall(s *callSite, value ref.Val) {
	text, err := appendJSON(nil, value)
	if err != nil {
		text = []byte(`"too large to show"`)
	}
	if len(ev.calls) < 2*maxCalls {
		ev.calls = append(ev.calls, Call{s.text, text})
	}
}

func (ev *evaluation) evaluate(e *expression) (value ref.Val, err error) {
	ev.planExpression(ev.program, e)
	if e.hasLoops {
		ctx, cancel := context.WithDeadline(ev.ctx, ev.deadline)
		defer cancel()
		value, _, err = e.program.ContextEval(ctx, ev)
	} else {
		value, _, err = e.program.Eval(ev)
	}
	if err == nil || ev.fatalErr != nil {
		return value, ev.fatalErr
	}
	if cancelled, ok := errors.AsType[interpreter.EvalCancelledError](err); ok {
		return nil, query.NewError(query.ErrLimitExceeded, "the rule's loops exceed the cost limit: %s", cancelled.Message)
	}
	return nil, cmp.Or(ev.chargeBudget(0), query.NewInvalidError("the rule failed: %.300s", err.Error()))
}

// Evaluate returns the result of b as JSON. With explain, it also returns each call's value, including short-circuited calls.
func (ev *Evaluator) Evaluate(b BoundProgram, explain bool) (result json.RawMessage, calls []Call, err error) {
	r := ev.newEvaluation(b)
	r.explain = explain
	value, err := r.evaluate(b.expression)
	if err != nil {
		return nil, nil, err
	}
	for _, callSite := range b.expression.callSites {
		if explain && callSite.isPlannable && !slices.ContainsFunc(r.calls, func(c Call) bool { return c.Call == callSite.text }) {
			r.evaluateCall(callSite, r)
		}
	}
	result, err = appendJSON(make([]byte, 0, 64), value)
	return result, r.calls, err
}

// EvaluateCondition evaluates a boolean rule. Null is false.
func (ev *Evaluator) EvaluateCondition(b BoundProgram) (bool, error) {
	value, err := ev.newEvaluation(b).evaluate(b.expression)
	if _, ok := value.(types.Bool); err == nil && !ok && value != types.NullValue {
		err = query.NewInvalidError("expr must be true or false here, but its result has type %s", value.Type().TypeName())
	}
	return err == nil && value == types.True, err
}

// FormatMessage expands the message template. A failed expression becomes "?", so that the alert is still sent.
func (ev *Evaluator) FormatMessage(b BoundProgram) string {
	const maxPlaceholderBytes = 500
	r := ev.newEvaluation(b)
	for _, e := range b.messageExpressions {
		ev.planExpression(b, e)
	}
	var message strings.Builder
	for i, text := range b.messageLiterals {
		if message.WriteString(text); i == len(b.messageExpressions) {
			break
		}
		var encoded []byte
		value, err := r.evaluate(b.messageExpressions[i])
		if err == nil {
			encoded, err = appendJSON(nil, value)
		}
		replacement := "?"
		if err == nil && (encoded[0] != '"' || json.Unmarshal(encoded, &replacement) != nil) {
			replacement = string(encoded)
		}
		message.WriteString(strings.ToValidUTF8(replacement[:min(len(replacement), maxPlaceholderBytes)], ""))
	}
	return message.String()
}
