package server

import (
	"cmp"
	"encoding/json"
	"math"
	"net/http"
	"strconv"

	"spoor/query"
	"spoor/query/expr"
	"spoor/query/rule"
	"spoor/schema"
)

// Rules lists the live version of each rule.
type Rules struct {
	Rules []*rule.Rule `json:"rules"`
}

// Rollback selects the rule version to make live.
type Rollback struct {
	Version int `json:"version,omitempty" doc:"By default, the one that the live version replaced."`
}

// DryRunRequest is a definition to evaluate without publishing it.
type DryRunRequest struct {
	expr.Definition
	ID schema.Value `json:"id" doc:"The entity to evaluate the definition for."`
	rule.EvalOptions
}

// ResultsRequest evaluates a rule for several entities. Its options can also be URL parameters.
type ResultsRequest struct {
	IDs     []schema.Value `json:"ids" maxItems:"1000"`
	Version int            `json:"version,omitempty" doc:"The live one by default."`
	rule.EvalOptions
}

// Results has a result, or null, for each id.
type Results struct {
	Version int                     `json:"version"`
	Results map[string]*rule.Result `json:"results"`
}

func (a *API) buildRuleRoutes() []route {
	const rulePath = "/v1/rules/{name}"
	evalParameters := []parameter{
		{"at", "string", "Evaluation time, the value of now. Default: the current time."},
		{"version", "integer", "Pins a version; the live one by default."},
		{"args", "string", "Values for the rule's parameters, as a JSON object."},
		{"explain", "boolean", "Also return the value of each call. Requires the scope read."},
	}
	return []route{
		{method: http.MethodGet, path: "/v1/rules", id: "listRules", scope: scopeRead, summary: "List the rules.", response: Rules{}, handle: a.listRules},
		{method: http.MethodPut, path: rulePath, id: "putRule", summary: "Publish a version of a rule.", body: expr.Definition{}, response: rule.Rule{},
			isConditional: true, handle: a.putRule},
		{method: http.MethodGet, path: rulePath, id: "getRule", scope: scopeRead, summary: "Get a rule and its version history.", response: rule.Record{},
			handle: a.getRule},
		{method: http.MethodDelete, path: rulePath, id: "deleteRule", summary: "Delete a rule.", response: rule.Rule{}, isConditional: true,
			handle: func(c *call) error { return c.writeJSON(a.Rules.Delete(c.ctx, c.r.PathValue("name"))) }},
		{method: http.MethodPost, path: rulePath + "/rollback", id: "rollBackRule", summary: "Make an earlier version live. The body is optional.",
			body: Rollback{}, response: rule.Rule{}, isConditional: true, handle: a.rollBackRule},
		{method: http.MethodPost, path: "/v1/rules/try", id: "tryRule", scope: scopeRead, summary: "Evaluate a definition without publishing it.",
			body: DryRunRequest{}, response: rule.Result{}, skipAutoAudit: true, handle: a.tryRule},
		{method: http.MethodGet, path: rulePath + "/results/{id}", id: "getResult", scope: scopeRules, summary: "Evaluate a rule for one entity.",
			query: evalParameters, response: rule.Result{}, skipAutoAudit: true, handle: a.getResult},
		{method: http.MethodPost, path: rulePath + "/results", id: "getResults", scope: scopeRules, summary: "Evaluate a rule for up to 1,000 entities.",
			query: evalParameters, body: ResultsRequest{}, response: Results{}, skipAutoAudit: true, handle: a.getResults},
	}
}

func (a *API) listRules(c *call) error {
	rules, err := a.Rules.ListRules(c.ctx)
	return c.writeJSON(Rules{rules}, err)
}

func (a *API) getRule(c *call) error {
	record, err := a.Rules.GetRecord(c.ctx, c.r.PathValue("name"))
	if err == nil {
		c.setETag(rule.FormatRevision(record.Version))
	}
	return c.writeJSON(record, err)
}

func (c *call) writeLiveRule(live *rule.Rule, err error) error {
	if err == nil {
		c.setETag(rule.FormatRevision(live.Version))
	}
	return c.writeJSON(live, err)
}

func (a *API) putRule(c *call) error {
	var d expr.Definition
	if err := c.readJSON(&d); err != nil {
		return err
	}
	if err := a.Alerts.CheckDestination(c.ctx, d.Notify); err != nil {
		return err
	}
	return c.writeLiveRule(a.Rules.Publish(c.ctx, c.r.PathValue("name"), d))
}

func (a *API) rollBackRule(c *call) error {
	var r Rollback
	if c.r.ContentLength != 0 {
		if err := c.readJSON(&r); err != nil {
			return err
		}
	}
	return c.writeLiveRule(a.Rules.Rollback(c.ctx, c.r.PathValue("name"), r.Version))
}

func (a *API) tryRule(c *call) error {
	var t DryRunRequest
	if err := c.readJSON(&t); err != nil {
		return err
	}
	draft, err := a.Rules.CompileDraft(c.ctx, t.Definition)
	ids, idErr := toIDStrings([]schema.Value{t.ID})
	if err := cmp.Or(err, idErr); err != nil {
		return err
	}
	if err := a.Audit.AppendForEntities(c.newAuditRecord(), draft.Entity, ids); err != nil {
		return err
	}
	result, err := a.Rules.Evaluate(c.ctx, draft, ids[0], t.EvalOptions)
	return c.writeJSON(result, query.MarkUnknownName(err, "expr", t.Expr))
}

// parseBoolParameter parses a boolean URL parameter. A parameter with no value is true.
func (c *call) parseBoolParameter(name string) (bool, error) {
	on, err := strconv.ParseBool(cmp.Or(c.query.Get(name), strconv.FormatBool(c.query.Has(name))))
	if err != nil {
		return false, query.NewInvalidError("%s must be true or false, got %.60q", name, c.query.Get(name))
	}
	return on, nil
}

func (c *call) parseEvalParameters() (r ResultsRequest, err error) {
	r.At = c.query.Get("at")
	if text := c.query.Get("version"); text != "" {
		if r.Version, err = strconv.Atoi(text); err != nil || r.Version < 1 || r.Version > math.MaxInt32 {
			return r, query.NewInvalidError("version must be a positive integer, got %.60q", text)
		}
	}
	if r.Explain, err = c.parseBoolParameter("explain"); err != nil {
		return r, err
	}
	if text := c.query.Get("args"); text != "" && json.Unmarshal([]byte(text), &r.Args) != nil {
		return r, query.NewInvalidError(`args must be a JSON object, such as {"limit":100}`)
	}
	return r, nil
}

// authorizeExplain requires scopeRead for explain, which exposes an entity's values and not only the rule's result.
func (c *call) authorizeExplain(options rule.EvalOptions) error {
	if !options.Explain {
		return nil
	}
	return c.principal.RequireScope(scopeRead)
}

// redactWarnings removes dimension names from warnings unless the key has scopeRead.
func (c *call) redactWarnings(result *rule.Result) {
	if result != nil && result.Warnings != nil && !c.principal.HasScope(scopeRead) {
		result.Warnings = []string{"the rule names a dimension that the store may not have; use a key with the scope read to get its name"}
	}
}

func (a *API) getResult(c *call) error {
	r, err := c.parseEvalParameters()
	if err := cmp.Or(err, c.authorizeExplain(r.EvalOptions)); err != nil {
		return err
	}
	found, err := a.Rules.GetRule(c.ctx, c.r.PathValue("name"), r.Version)
	if err == nil { // the entity type comes from the rule
		err = a.Audit.AppendForEntities(c.newAuditRecord(), found.Entity, []string{c.r.PathValue("id")})
	}
	if err != nil {
		return err
	}
	result, err := a.Rules.Evaluate(c.ctx, found, c.r.PathValue("id"), r.EvalOptions)
	c.redactWarnings(result)
	return c.writeJSON(result, err)
}

func (a *API) getResults(c *call) error {
	r, err := c.parseEvalParameters()
	if err := cmp.Or(err, c.readJSON(&r)); err != nil {
		return err
	}
	ids, idsErr := toIDStrings(r.IDs)
	found, err := a.Rules.GetRule(c.ctx, c.r.PathValue("name"), r.Version)
	if err := cmp.Or(c.authorizeExplain(r.EvalOptions), idsErr, err); err != nil {
		return err
	}
	results, err := a.Rules.EvaluateBatch(c.ctx, found, ids, r.EvalOptions)
	if err == nil {
		err = a.Audit.AppendForEntities(c.newAuditRecord(), found.Entity, ids)
	}
	byID := make(map[string]*rule.Result, len(results))
	for i, result := range results {
		c.redactWarnings(result)
		byID[ids[i]] = result
	}
	return c.writeJSON(Results{found.Version, byID}, err)
}
