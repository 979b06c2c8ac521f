package engine

import "spoor/app/livelabel"

// LiveLabels returns the store's live labels. The service has no state of its own.
func (e *Engine) LiveLabels() *livelabel.Service {
	return &livelabel.Service{Journal: e.Journal, Leases: e.Leases, Index: e.Index, Querier: e.Querier, Alerts: e.Alerts, Log: e.Log}
}
