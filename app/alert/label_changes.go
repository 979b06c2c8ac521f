package alert

import (
	"context"
	"slices"

	"spoor/store"
)

// EnqueueLabelChanges adds alerts about a live label to the outbox. Repeating a call adds no key, and skips the alerts whose delivery has
// been attempted since.
func (s *Service) EnqueueLabelChanges(ctx context.Context, alerts []*Alert) error {
	ranges, isAttempted := make([]store.Range, len(alerts)), map[string]bool{}
	for i, a := range alerts {
		a.Due, ranges[i] = a.Raised, store.NewColumnRange(a.getListRow(), a.encodeListColumn())
	}
	err := s.Journal.Store.Read(ctx, store.Control, ranges, func(_ int, _, value []byte) error {
		var stored Alert
		err := decodeJSON(value, &stored)
		isAttempted[stored.Key] = stored.Attempts > 0
		return err
	})
	if err != nil {
		return err
	}
	return s.saveAlerts(ctx, new(store.Batch), slices.DeleteFunc(alerts, func(a *Alert) bool { return isAttempted[a.Key] }))
}
