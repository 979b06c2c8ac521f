package cli

import (
	"encoding/json"
	"errors"
	"fmt"

	"spoor/app/engine"
	"spoor/app/rulefile"
	"spoor/query/expr"
	"spoor/query/job"
	"spoor/query/rule"
)

// evalFlags are the options of a rule evaluation.
type evalFlags struct {
	At   string `placeholder:"TIME" help:"Evaluation time, the value of now. Default: the current time."`
	Args string `default:"{}" placeholder:"JSON" help:"Values for the rule's parameters, as an object."`
	Pin  uint32 `placeholder:"VERSION" help:"Use this version of a published rule."`
}

func (f evalFlags) parseArguments() (args expr.Arguments, err error) {
	if json.Unmarshal([]byte(f.Args), &args) != nil {
		return nil, errors.New(`--args must be a JSON object, such as {"limit":100}`)
	}
	return args, nil
}

// isRuleName distinguishes a rule name from an expression. Only four expressions are also valid names.
func isRuleName(text string) bool {
	return expr.IsValidName(text) && text != "true" && text != "false" && text != "id" && text != "now"
}

type tryRuleCommand struct {
	Rule string `arg:"" help:"An expression, a YAML file or the name of a published rule."`
	ID   string `arg:"" help:"The entity."`
	Type string `placeholder:"TYPE" help:"The entity's type, for an expression. Default: the schema's primary entity type."`
	evalFlags
	Explain bool `help:"Also show the value of each call."`
}

func (c *tryRuleCommand) resolveRule(s *session, b *rule.Registry) (*rule.CompiledRule, error) {
	switch {
	case rulefile.HasYAMLExtension(c.Rule):
		files, err := rulefile.Read(c.Rule)
		if err != nil {
			return nil, err
		}
		return b.CompileDraft(s.ctx, files[0].Definition)
	case isRuleName(c.Rule):
		return b.GetRule(s.ctx, c.Rule, int(c.Pin))
	}
	return b.CompileDraft(s.ctx, expr.Definition{Expr: c.Rule, Entity: c.Type})
}

func (c *tryRuleCommand) Run(s *session) error {
	args, err := c.parseArguments()
	if err != nil {
		return err
	}
	return s.withEngine(engine.Read, func(e *engine.Engine) error {
		found, err := c.resolveRule(s, e.Rules)
		if err == nil {
			err = s.auditRead(e, found.Name, found.Entity, c.ID)
		}
		if err != nil {
			return err
		}
		r, err := e.Rules.Evaluate(s.ctx, found, c.ID, rule.EvalOptions{At: c.At, Args: args, Explain: c.Explain})
		if err != nil {
			return err
		}
		s.printWarnings("", r.Warnings)
		return s.printResult(r, func(p *textTable) {
			p.writeRow(string(r.Result))
			if len(r.Calls) > 0 {
				p.writeRow()
				p.writeRow("CALL", "VALUE")
			}
			for _, call := range r.Calls {
				p.writeRow(call.Call, string(call.Value))
			}
			if r.Message != "" {
				p.writeRow()
				p.writeRow(r.Message)
			}
		})
	})
}

type runRuleCommand struct {
	Rule string `arg:"" help:"The name of a published rule, or an expression. Its result must be a boolean."`
	Over string `required:"" placeholder:"SEGMENT" help:"A segment condition, or true for all entities."`
	Save string `placeholder:"LABEL" help:"Replace this label with the matching entities."`
	evalFlags
	backgroundFlag
}

func (c *runRuleCommand) Run(s *session) (err error) {
	r := rule.RunRequest{Expr: c.Rule, Version: int(c.Pin), Over: c.Over, Save: c.Save, At: c.At}
	if isRuleName(c.Rule) {
		r.Rule, r.Expr = c.Rule, ""
	}
	if r.Args, err = c.parseArguments(); err != nil {
		return err
	}
	if c.Background {
		return s.startRun(job.RunRequest{RunRequest: r})
	}
	return s.withEngine(engine.Read, func(e *engine.Engine) error {
		batchRun, err := e.Rules.NewBatchRun(s.ctx, r)
		if err != nil {
			return err
		}
		progress, err := getAuditedResult(s, e, c.Save, nil, func() (rule.RunSummary, error) { return batchRun.Run(s.ctx) })
		if err != nil {
			return err
		}
		s.printWarnings("", progress.Warnings)
		return s.printResult(progress, func(p *textTable) {
			p.writeRow(fmt.Sprintf("true for %d of %d members", progress.Matched, progress.Members))
		})
	})
}
