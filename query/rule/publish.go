package rule

import (
	"context"
	"encoding/json"
	"strconv"

	"spoor/internal/etag"
	"spoor/query"
	"spoor/query/expr"
	"spoor/schema"
	"spoor/store"
)

const (
	maxDefinitionBytes = 256 << 10
	// maxListedVersions limits Record.History. Older versions can still be pinned.
	maxListedVersions = 100
)

// FormatRevision returns the revision, as in etag.Check, of a rule whose live version is liveVersion. Version 0 is no rule.
func FormatRevision(liveVersion int) string {
	if liveVersion == 0 {
		return ""
	}
	return strconv.Itoa(liveVersion)
}

func checkPrecondition(ctx context.Context, name string, liveVersion int) error {
	return etag.Check(ctx, "rule", name, FormatRevision(liveVersion))
}

// Publish makes d the live version of the rule name. It adds no version if d equals the live one.
func (re *Registry) Publish(ctx context.Context, name string, d expr.Definition) (r *Rule, err error) {
	defer func() { re.addWarnings(ctx, r, err) }()
	if !expr.IsValidName(name) {
		return nil, query.NewInvalidError("invalid rule name %.70q: use up to 64 letters, digits, dots, dashes and underscores, starting with a letter or digit", name)
	}
	st, err := re.journal.State(ctx)
	if err != nil {
		return nil, err
	}
	if err := checkPublishable(st.Schema, d); err != nil {
		return nil, err
	}
	if len(encodeDefinition(d)) > maxDefinitionBytes {
		return nil, query.NewInvalidError("rule %s: the definition exceeds the limit of %d KB: store a long list of ids in a label", name, maxDefinitionBytes>>10)
	}
	c, err := re.readCatalog(ctx)
	if err != nil {
		return nil, err
	}
	if err := checkPrecondition(ctx, name, c.Rules[name].LiveVersion); err != nil { // checked early too, so that no version is added
		return nil, err
	}
	r = &Rule{Name: name, Published: re.journal.Now(), Replaces: c.Rules[name].LiveVersion, Definition: d}
	if r.Replaces != 0 {
		if live, err := re.readVersion(ctx, name, r.Replaces); err != nil || encodeDefinition(live.Definition) == encodeDefinition(d) {
			return live, err
		}
	} else if len(c.Rules) >= maxRules {
		return nil, query.NewInvalidError("a store is limited to %d rules: delete unused rules", maxRules)
	}
	if err := re.addVersion(ctx, r); err != nil {
		return nil, err
	}
	return r, re.updateCatalog(ctx, func(rules map[string]catalogEntry) error {
		e, exists := rules[name]
		// The live version is r.Version if an earlier attempt of this swap succeeded.
		if err := checkPrecondition(ctx, name, e.LiveVersion); err != nil && e.LiveVersion != r.Version {
			return err
		}
		if !exists {
			e.FirstVersion = r.Version
		}
		rules[name] = catalogEntry{r.Version, e.FirstVersion, r.Notify != ""}
		return nil
	})
}

// checkPublishable compiles d, and rejects a rule that notifies unless its static type is bool.
// Compile accepts the dynamic type too, so that such a rule still runs if it is already live.
func checkPublishable(s *schema.Schema, d expr.Definition) error {
	p, err := expr.Compile(s, d)
	if err != nil {
		return err
	}
	if d.Notify != "" && !p.IsBool() {
		return query.NewInvalidError(`a rule that notifies must be true or false, and expr can have any type: compare it, as in max("amount") > 100 or latest("open") == true`)
	}
	return p.CheckPlaceholders()
}

// addWarnings sets r.Warnings, unless the operation that returned r failed with err.
func (re *Registry) addWarnings(ctx context.Context, r *Rule, err error) {
	if err == nil {
		r.Warnings = re.CheckDimensions(ctx, r.Definition)
	}
}

func encodeDefinition(d expr.Definition) string {
	text, _ := json.Marshal(d) // Marshal cannot fail: the defaults were parsed as JSON
	return string(text)
}

func (re *Registry) addVersion(ctx context.Context, r *Rule) error {
	newest, err := re.readVersions(ctx, r.Name, 1)
	if err != nil {
		return err
	}
	if len(newest) > 0 {
		r.Version = newest[0].Version
	}
	for {
		r.Version++
		stored, err := json.Marshal(r)
		if err != nil {
			return err
		}
		swaps := []store.Swap{{Row: getVersionsRow(r.Name), Column: encodeVersionColumn(r.Version), New: stored}}
		if err := re.journal.Store.Swap(ctx, store.Control, swaps, store.Durable); err != nil || swaps[0].Succeeded() {
			return err
		}
	}
}

func (re *Registry) readVersions(ctx context.Context, name string, limit int) (versions []*Rule, err error) {
	err = re.journal.Store.Read(ctx, store.Control, []store.Range{{Row: getVersionsRow(name)}}, func(_ int, _, value []byte) error {
		r, err := decodeJSON[Rule](value, "rule version")
		if versions = append(versions, r); err == nil && len(versions) == limit {
			return store.ErrStopIteration
		}
		return err
	})
	return versions, store.IgnoreStopIteration(err)
}

// Record is the live version of a rule, and its versions, newest first.
type Record struct {
	Rule
	History []*Rule `json:"history"`
}

// GetRecord reads a rule with its history.
func (re *Registry) GetRecord(ctx context.Context, name string) (*Record, error) {
	live, err := re.GetRule(ctx, name, 0)
	if err != nil {
		return nil, err
	}
	history, err := re.readVersions(ctx, name, maxListedVersions)
	record := &Record{*live.Rule, history}
	re.addWarnings(ctx, &record.Rule, err)
	return record, err
}

// Rollback makes an existing version live. If version is 0, it is the one that the live version replaced.
func (re *Registry) Rollback(ctx context.Context, name string, version int) (r *Rule, err error) {
	defer func() { re.addWarnings(ctx, r, err) }()
	c, err := re.readCatalog(ctx)
	if err != nil {
		return nil, err
	}
	live := c.Rules[name].LiveVersion
	if live == 0 {
		return nil, newNotFoundError(name)
	}
	if err := checkPrecondition(ctx, name, live); err != nil {
		return nil, err
	}
	if version == 0 {
		if r, err = re.readVersion(ctx, name, live); err != nil {
			return nil, err
		}
		if version = r.Replaces; version == 0 {
			return nil, query.NewInvalidError("cannot roll back version %d of %s: it has no previous version", live, name)
		}
	}
	if r, err = re.readVersion(ctx, name, version); err != nil {
		return nil, err
	}
	if err := checkPublishable(re.journal.LastState().Schema, r.Definition); err != nil {
		return nil, err
	}
	return r, re.updateCatalog(ctx, func(rules map[string]catalogEntry) error {
		if err := checkPrecondition(ctx, name, rules[name].LiveVersion); err != nil {
			return err
		}
		if rules[name].LiveVersion != live {
			return query.NewInvalidError("rule %s was modified concurrently: check its live version, and retry", name)
		}
		rules[name] = catalogEntry{version, rules[name].FirstVersion, r.Notify != ""}
		return nil
	})
}

// Delete unpublishes a rule and returns its last live version. A later rule with that name continues its version history.
func (re *Registry) Delete(ctx context.Context, name string) (*Rule, error) {
	var live int
	err := re.updateCatalog(ctx, func(rules map[string]catalogEntry) error {
		if live = rules[name].LiveVersion; live == 0 {
			return newNotFoundError(name)
		}
		if err := checkPrecondition(ctx, name, live); err != nil {
			return err
		}
		delete(rules, name)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return re.readVersion(ctx, name, live)
}
