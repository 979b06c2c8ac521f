package alert

import (
	"cmp"
	"context"
	"encoding/base64"

	"spoor/query"
	"spoor/schema"
	"spoor/store"
)

// Filter selects alerts. The zero value matches all alerts of rules.
type Filter struct {
	Rule, Entity string
	// Label lists the changes of that live label instead of the alerts of rules.
	Label       string
	Undelivered bool
	// Failed lists failed evaluations instead of alerts.
	Failed bool
}

// Page is one page of alerts, newest first.
type Page struct {
	Alerts   []*Alert            `json:"alerts"`
	Failures []*FailedEvaluation `json:"failures,omitempty" doc:"Present only if the failed parameter is set."`
	Next     string              `json:"next,omitempty"`
	Warnings []string            `json:"warnings,omitempty"`
}

const defaultPageSize, maxScannedRecords = 100, 200_000

// List returns the alerts of the last 30 days. A short or empty page may still have Next set.
func (s *Service) List(ctx context.Context, f Filter, p query.Paging) (*Page, error) {
	from, err := base64.RawURLEncoding.DecodeString(p.Cursor)
	if err != nil || len(from) > 128 || !f.Failed && len(from) > 0 && from[0] != 0xff {
		return nil, query.NewInvalidError("invalid cursor: expected the value of next from a previous page, got %d characters", len(p.Cursor))
	}
	if id, err := schema.NormalizeID(f.Entity); err == nil {
		f.Entity = id
	}
	if f.Failed && f.Undelivered {
		return nil, query.NewInvalidError("the filters failed and undelivered cannot be combined: a failed evaluation has no delivery")
	} else if f.Failed {
		return s.listFailures(ctx, f, from, cmp.Or(p.Limit, defaultPageSize))
	}
	page := &Page{Alerts: []*Alert{}}
	var found []*Alert
	scannedCount := 0
	err = scanRecords(ctx, s.Journal.Store, store.Range{Row: (&Notice{Label: f.Label}).getListRow(), From: from}, func(_ []byte, a *Alert) error {
		matches := cmp.Or(f.Rule, a.Rule) == a.Rule && f.Label == a.Label && cmp.Or(f.Entity, a.Entity) == a.Entity && (!f.Undelivered || a.Delivered == 0)
		if scannedCount++; scannedCount > maxScannedRecords || matches && len(found) == cmp.Or(p.Limit, defaultPageSize) {
			page.Next = base64.RawURLEncoding.EncodeToString(a.encodeListColumn())
			return store.ErrStopIteration
		}
		if matches {
			found = append(found, a)
		}
		return nil
	})
	if err == nil {
		found, _, err = s.partitionErased(ctx, found)
	}
	if err != nil {
		return nil, err
	}
	page.Alerts = append(page.Alerts, found...)
	if page.Warnings, err = s.getFailureWarnings(ctx, f); err != nil {
		return nil, err
	}
	_, runsBehind, err := s.findFirstPendingEpoch(ctx)
	if runsBehind > maxRunsBehind {
		page.Warnings = append(page.Warnings, lagWarning)
	}
	return page, err
}
