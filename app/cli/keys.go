package cli

import (
	"fmt"
	"strings"

	"spoor/app/access"
	"spoor/app/engine"
)

type keyCommand struct {
	Create createKeyCommand `cmd:"" help:"Create a key and print its secret once. After the first key is created, the store's servers require authentication."`
	List   listKeysCommand  `cmd:"" default:"1" help:"List the keys."`
	Revoke revokeKeyCommand `cmd:"" help:"Revoke a key on every server within two seconds."`
}

type createKeyCommand struct {
	Name     string         `arg:"" help:"The key's name, for the audit log."`
	Scope    []access.Scope `required:"" placeholder:"SCOPE" help:"Permissions: write, read, count, members, rules, monitor or admin."`
	Rule     []string       `placeholder:"NAME" help:"Allowlist of rules that the key may call; all by default."`
	Rate     float64        `placeholder:"N" help:"Maximum requests per second on each server; unlimited by default."`
	MinCount uint64         `default:"10" help:"For a key with count but not members: counts have noise and are multiples of this value, and smaller counts are 0."`
}

func (c *createKeyCommand) buildKey() *access.Key {
	return &access.Key{Name: c.Name, Scopes: c.Scope, Rules: c.Rule, Rate: c.Rate, MinCount: c.MinCount}
}

func (c *createKeyCommand) Run(s *session) error {
	if err := c.buildKey().Validate(); err != nil {
		return err
	}
	return s.withEngine(engine.Write, func(e *engine.Engine) error {
		var created struct {
			access.Key
			Secret string `json:"key"`
		}
		err := s.runAuditedChange(e, c.Name+": "+formatScopes(c.buildKey()), nil, func() (err error) {
			created.Key, created.Secret, err = e.Keys.Create(s.ctx, *c.buildKey())
			return err
		})
		if err != nil {
			return err
		}
		return s.printResult(created, func(p *textTable) {
			printNotice(s.err, "Keep this key: it cannot be shown again. Send it as `Authorization: Bearer KEY`.")
			p.writeRow(created.Secret)
		})
	})
}

func formatScopes(k *access.Key) string {
	names := make([]string, len(k.Scopes))
	for i, scope := range k.Scopes {
		names[i] = scope.String()
	}
	return strings.Join(names, ",")
}

type listKeysCommand struct{}

func (*listKeysCommand) Run(s *session) error {
	return s.withEngine(engine.Read, func(e *engine.Engine) error {
		keys, err := e.Keys.List(s.ctx)
		if err != nil {
			return err
		}
		return s.printResult(map[string]any{"keys": keys}, func(p *textTable) {
			p.writeRow("ID", "NAME", "SCOPES", "LIMITS", "CREATED", "REVOKED")
			for _, k := range keys {
				revoked := ""
				if k.Revoked != 0 {
					revoked = k.Revoked.String()
				}
				p.writeRow(k.ID, k.Name, formatScopes(&k), formatLimits(&k), k.Created, revoked)
			}
		})
	})
}

func formatLimits(k *access.Key) string {
	var limits []string
	if k.Rate > 0 {
		limits = append(limits, fmt.Sprintf("%g a second", k.Rate))
	}
	if k.MinCount > 0 {
		limits = append(limits, fmt.Sprintf("counts from %d", k.MinCount))
	}
	if len(k.Rules) > 0 {
		limits = append(limits, "rules "+strings.Join(k.Rules, ","))
	}
	return strings.Join(limits, "; ")
}

type revokeKeyCommand struct {
	Name string `arg:"" name:"name-or-id" help:"The key's name, id or secret."`
}

func (c *revokeKeyCommand) Run(s *session) error {
	return s.withEngine(engine.Read, func(e *engine.Engine) error {
		key, err := e.Keys.Find(s.ctx, c.Name)
		if err == nil {
			err = s.runAuditedChange(e, key.Name+"/"+key.ID, nil, func() error { return e.Keys.Revoke(s.ctx, key.ID) })
		}
		if err != nil {
			return err
		}
		return s.printResult(map[string]string{"revoked": key.ID}, func(p *textTable) { p.writeRow(fmt.Sprintf("revoked %s (%s)", key.Name, key.ID)) })
	})
}
