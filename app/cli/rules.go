package cli

import (
	"errors"
	"fmt"
	"strings"

	"spoor/app/engine"
	"spoor/app/rulefile"
	"spoor/query/rule"
)

type ruleCommand struct {
	Put      putRuleCommand      `cmd:"" help:"Publish rules from YAML files, once all their cases pass."`
	List     listRulesCommand    `cmd:"" help:"List the rules, or the versions of one rule."`
	Try      tryRuleCommand      `cmd:"" help:"Evaluate an expression, a file or a published rule for one entity."`
	Run      runRuleCommand      `cmd:"" help:"Evaluate a rule for a segment's members, and save the matches."`
	Rollback rollBackRuleCommand `cmd:"" help:"Make an earlier version live."`
	Delete   deleteRuleCommand   `cmd:"" help:"Delete a rule."`
}

func (s *session) printWarnings(prefix string, warnings []string) {
	for _, warning := range warnings {
		printNotice(s.err, "warning: %s%s", prefix, warning)
	}
}

func (s *session) printRules(rules ...*rule.Rule) error {
	for _, r := range rules {
		s.printWarnings(r.Name+": ", r.Warnings)
	}
	return s.printResult(map[string]any{"rules": rules}, func(p *textTable) {
		p.writeRow("NAME", "VERSION", "PUBLISHED", "NOTIFY", "EXPR")
		for _, r := range rules {
			p.writeRow(r.Name, r.Version, r.Published, r.Notify, fmt.Sprintf("%.80s", strings.Join(strings.Fields(r.Expr), " ")))
		}
	})
}

type putRuleCommand struct {
	Paths  []string `arg:"" name:"file-or-directory" help:"Each file is one rule, named after it."`
	DryRun bool     `help:"Compile the rules and run their test cases without publishing."`
}

func (c *putRuleCommand) Run(s *session) error {
	files, err := rulefile.Read(c.Paths...)
	if err != nil {
		return err
	}
	return s.withEngine(engine.Write, func(e *engine.Engine) error {
		var rules []*rule.Rule
		for _, f := range files {
			err, rules = errors.Join(err, f.RunTestCases(s.ctx, e.Schema())), append(rules, &rule.Rule{Name: f.Name, Definition: f.Definition})
			if c.DryRun {
				rules[len(rules)-1].Warnings = e.Rules.CheckDimensions(s.ctx, f.Definition)
			}
			if unknown := e.Alerts.CheckDestination(s.ctx, f.Notify); unknown != nil {
				printNotice(s.err, "warning: alerts of rule %s will be queued: %v", f.Name, unknown)
			}
		}
		for i := 0; err == nil && !c.DryRun && i < len(files); i++ {
			rules[i], err = getAuditedResult(s, e, files[i].Name, nil, func() (*rule.Rule, error) { return e.Rules.Publish(s.ctx, files[i].Name, files[i].Definition) })
		}
		if err != nil {
			return err
		}
		return s.printRules(rules...)
	})
}

type listRulesCommand struct {
	Name string `arg:"" optional:"" help:"List this rule's versions."`
}

func (c *listRulesCommand) Run(s *session) error {
	return s.withEngine(engine.Read, func(e *engine.Engine) error {
		if c.Name == "" {
			rules, err := e.Rules.ListRules(s.ctx)
			if err != nil {
				return err
			}
			return s.printRules(rules...)
		}
		record, err := e.Rules.GetRecord(s.ctx, c.Name)
		if err != nil {
			return err
		}
		if s.json {
			return s.printJSON(record)
		}
		s.printWarnings("", record.Warnings)
		printNotice(s.err, "version %d is live", record.Version)
		return s.printRules(record.History...)
	})
}

type rollBackRuleCommand struct {
	Name string `arg:""`
	To   uint32 `placeholder:"VERSION" help:"By default, the version that the live one replaced."`
}

func (c *rollBackRuleCommand) Run(s *session) error {
	return s.changeRule(c.Name, func(b *rule.Registry) (*rule.Rule, error) { return b.Rollback(s.ctx, c.Name, int(c.To)) })
}

type deleteRuleCommand struct {
	Name string `arg:""`
}

func (c *deleteRuleCommand) Run(s *session) error {
	return s.changeRule(c.Name, func(b *rule.Registry) (*rule.Rule, error) { return b.Delete(s.ctx, c.Name) })
}

func (s *session) changeRule(name string, change func(*rule.Registry) (*rule.Rule, error)) error {
	return s.withEngine(engine.Read, func(e *engine.Engine) error {
		r, err := getAuditedResult(s, e, name, nil, func() (*rule.Rule, error) { return change(e.Rules) })
		if err != nil {
			return err
		}
		return s.printRules(r)
	})
}
