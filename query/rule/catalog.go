package rule

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"fmt"

	"spoor/query"
	"spoor/query/expr"
	"spoor/schema"
	"spoor/store"
	"spoor/store/journal"
)

// Rule is one published version. It is immutable.
type Rule struct {
	Name      string      `json:"name"`
	Version   int         `json:"version"`
	Published schema.Time `json:"published"`
	// Replaces is the version that was live before, which a rollback returns to.
	Replaces int `json:"replaces,omitempty"`
	expr.Definition
	// Warnings is set in a response, and is never stored.
	Warnings []string `json:"warnings,omitempty" doc:"The dimensions that the rule references but that are not in the store."`
}

// catalog records each rule's live version. It is one compare-and-swap cell, so that the first alerting rule and the journal position that
// alerts start from are published atomically.
type catalog struct {
	Rules        map[string]catalogEntry `json:"rules"`
	Subscription *AlertSubscription      `json:"watch,omitempty"`
}

type catalogEntry struct {
	LiveVersion int `json:"live"`
	// FirstVersion is the version at creation. Version numbers continue after a deletion.
	FirstVersion int  `json:"born"`
	HasAlerts    bool `json:"alerts,omitempty"`
}

// AlertSubscription identifies a continuous period in which at least one rule notifies.
type AlertSubscription struct {
	ID string `json:"id"`
	// Alerts start from Epoch, excluding the batches in Before.
	Epoch           uint32           `json:"epoch"`
	ExcludedBatches journal.Progress `json:"before"`
}

const (
	catalogCacheKey = "rules"
	maxRules        = 1000
)

func getCatalogCell() (row, column []byte) { return store.NewRowKey("rules"), []byte("catalog") }
func getVersionsRow(name string) []byte    { return store.NewRowKey("rule/" + name) }

// The version is inverted, so that the newest sorts first.
func encodeVersionColumn(version int) []byte {
	return binary.BigEndian.AppendUint32(nil, ^uint32(version))
}

func decodeJSON[T any](stored []byte, description string) (*T, error) {
	value := new(T)
	if err := json.Unmarshal(stored, value); len(stored) > 0 && err != nil {
		return nil, fmt.Errorf("%w: %s: %w", store.ErrCorrupt, description, err)
	}
	return value, nil
}

func (re *Registry) readCatalog(ctx context.Context) (*catalog, error) {
	row, column := getCatalogCell()
	stored, err := store.Get(ctx, re.journal.Store, store.Control, row, column)
	if err != nil {
		return nil, err
	}
	return decodeJSON[catalog](stored, "rule catalog")
}

func (re *Registry) updateCatalog(ctx context.Context, change func(rules map[string]catalogEntry) error) error {
	row, column := getCatalogCell()
	_, err := store.Update(ctx, re.journal.Store, store.Control, row, column, func(old []byte) ([]byte, error) {
		c, err := decodeJSON[catalog](old, "rule catalog")
		if err != nil {
			return nil, err
		}
		if c.Rules == nil {
			c.Rules = map[string]catalogEntry{}
		}
		if err := change(c.Rules); err != nil {
			return nil, err
		}
		hasAlerts := false
		for _, e := range c.Rules {
			hasAlerts = hasAlerts || e.HasAlerts
		}
		if !hasAlerts {
			c.Subscription = nil
		} else if c.Subscription == nil {
			st, err := re.journal.Refresh(ctx)
			if err != nil {
				return nil, err
			}
			c.Subscription = &AlertSubscription{ID: rand.Text(), Epoch: st.Compacted + 1, ExcludedBatches: st.Progress}
		}
		return json.Marshal(c)
	})
	if err != nil {
		return err
	}
	return re.journal.Invalidate(ctx, catalogCacheKey)
}

// ReadSubscription reads the alert subscription from the store. It returns nil if no rule notifies.
func (re *Registry) ReadSubscription(ctx context.Context) (*AlertSubscription, error) {
	c, err := re.readCatalog(ctx)
	if err != nil {
		return nil, err
	}
	return c.Subscription, nil
}

func newNotFoundError(name string) error {
	return query.NewError(query.ErrNotFound, "rule %.70q not found", name)
}

func (re *Registry) readVersion(ctx context.Context, name string, version int) (*Rule, error) {
	stored, err := store.Get(ctx, re.journal.Store, store.Control, getVersionsRow(name), encodeVersionColumn(version))
	if err != nil {
		return nil, err
	}
	r, err := decodeJSON[Rule](stored, "rule version")
	if err == nil && r.Version != version {
		err = query.NewError(query.ErrNotFound, "the rule %s has no version %d", name, version)
	}
	return r, err
}
