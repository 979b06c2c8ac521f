package alert

import (
	"context"

	"spoor/store"
)

// RunOnce synchronously processes the journal and attempts the due deliveries, so that tests need not poll.
func (r *Runner) RunOnce(ctx context.Context) error {
	for done := false; !done; {
		var err error
		if done, err = r.pollJournal(ctx, map[int]uint64{}); err != nil {
			return err
		}
	}
	for _, d := range r.destinations {
		if _, err := r.deliverAlerts(ctx, d); err != nil {
			return err
		}
	}
	return nil
}

// DisableCatchUp makes maintenance compact without waiting for alerts, as it does after catchUpTimeout.
func (s *Service) DisableCatchUp() { s.catchUpTimeout = 0 }

// CountFailureRecords counts the stored failures, including those that List hides.
func (s *Service) CountFailureRecords(ctx context.Context) (count int, err error) {
	err = scanRecords(ctx, s.Journal.Store, store.Range{Row: getFailuresRow()}, func([]byte, *failureRecord) error {
		count++
		return nil
	})
	return count, err
}
