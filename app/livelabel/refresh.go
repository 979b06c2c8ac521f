package livelabel

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/RoaringBitmap/roaring/v2"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"spoor/bitmap/label"
	"spoor/internal/etag"
	"spoor/query"
	"spoor/query/expr"
	"spoor/schema"
	"spoor/store"
)

const (
	pollInterval           = 500 * time.Millisecond
	evaluationTimeout      = 10 * time.Minute
	maxConcurrentRefreshes = 4
)

// SavedLiveLabel is a live label that has just been defined.
type SavedLiveLabel struct {
	query.SavedLabel
	Live LiveStatus `json:"live"`
}

// Save makes name a live label with the entities that now match d, if the precondition of ctx holds. The difference from its previous
// members is a change like any other.
func (s *Service) Save(ctx context.Context, name string, d LabelDefinition) (*SavedLiveLabel, error) {
	interval, err := d.parseInterval()
	if err := cmp.Or(query.CheckLabelName(name), err); err != nil {
		return nil, err
	}
	if d.Notify != "" && !expr.IsValidName(d.Notify) {
		return nil, query.NewInvalidError("notify must be the name of a destination, as in --notify NAME=URL, got %d characters", len(d.Notify))
	}
	if err := s.checkCapacity(ctx, name); err != nil {
		return nil, err
	}
	now, members, err := s.selectMembers(ctx, d.Where)
	if err != nil {
		return nil, err
	}
	next := state{LiveStatus: LiveStatus{LabelDefinition: d, Refreshed: now, Due: now + interval}, Revision: rand.Text(), name: name}
	for err = errConflict; errors.Is(err, errConflict); { // a refresh of the previous definition committed first
		err = s.commitDefinition(ctx, &next, members)
	}
	if err != nil {
		return nil, err
	}
	// Run enqueues the changes, which may be millions. A conflict means that it has already applied them.
	if err := s.applyPending(ctx, &next); err != nil && !errors.Is(err, errConflict) {
		return nil, err
	}
	if !next.isLive() {
		return nil, fmt.Errorf("%w: label %q was replaced concurrently", etag.ErrPreconditionFailed, name)
	}
	return &SavedLiveLabel{query.SavedLabel{Label: query.Label{Name: name, Count: members.GetCardinality()}, Revision: next.Revision}, next.LiveStatus}, nil
}

func (s *Service) checkCapacity(ctx context.Context, name string) error {
	statuses, err := s.ListStatuses(ctx)
	if err != nil {
		return err
	}
	revisions, err := s.Querier.ListLabelRevisions(ctx)
	if statuses[name] == nil && len(statuses) >= MaxLabels || revisions[name] == "" && len(revisions) >= query.MaxLabels {
		return query.NewError(query.ErrLimitExceeded, "a store is limited to %d labels, of which %d are live: delete unused labels", query.MaxLabels, MaxLabels)
	}
	return err
}

// selectMembers returns a time that precedes every erasure that members does not reflect, by which the outbox withholds their changes.
func (s *Service) selectMembers(ctx context.Context, where string) (now schema.Time, members *roaring.Bitmap, err error) {
	now = s.Journal.Now()
	if _, err = s.Journal.Refresh(ctx); err == nil {
		members, err = s.Querier.SelectMembers(ctx, where)
	}
	return now, members, err
}

// commitDefinition completes the previous definition's changes, and then replaces its state with next.
func (s *Service) commitDefinition(ctx context.Context, next *state, members *roaring.Bitmap) error {
	previous, current, err := s.readSettledState(ctx, next.name)
	if err == nil {
		err = etag.Check(ctx, "label", next.name, current.Revision)
	}
	if err != nil {
		return err
	}
	next.Version, next.stored = previous.Version, previous.stored
	return s.commitChanges(ctx, next, current, members)
}

// readSettledState returns a label's state, with no pending changes, and the label. The state is not live unless the label is.
func (s *Service) readSettledState(ctx context.Context, name string) (st *state, current label.Snapshot, err error) {
	if st, err = s.readState(ctx, name); err == nil {
		err = s.completePending(ctx, st)
	}
	if err == nil {
		current, err = s.Index.Labels.ReadSnapshot(ctx, s.Journal.LastState(), name)
	}
	if err == nil && st.isLive() && (st.Revision != current.Revision || st.Revision == "") {
		err = s.endRefreshes(ctx, st)
	}
	return st, current, err
}

// endRefreshes clears the state and history of a label that has been replaced or deleted.
func (s *Service) endRefreshes(ctx context.Context, st *state) error {
	*st = state{Version: st.Version, name: st.name, stored: st.stored}
	if err := s.writeState(ctx, st); err != nil { // a conflict may mean that the label has a new definition, which keeps the history
		return err
	}
	return s.deleteChangeSetsUpTo(ctx, st.name, st.Version)
}

// refreshLabel completes the pending changes of the label name, and recomputes it if it is due.
func (s *Service) refreshLabel(ctx context.Context, name string) error {
	st, current, err := s.readSettledState(ctx, name)
	if err != nil || !st.isLive() || st.Due > s.Journal.Now() {
		return err
	}
	interval, err := st.parseInterval()
	if err != nil {
		return err
	}
	evaluationCtx, cancel := context.WithTimeout(ctx, evaluationTimeout)
	defer cancel()
	now, members, err := s.selectMembers(evaluationCtx, st.Where)
	// An evaluation that outlasts the interval must leave time for other work.
	if st.Due, st.Error = now+interval, ""; st.Due <= s.Journal.Now() {
		st.Due = s.Journal.Now() + interval
	}
	if ctx.Err() != nil || errors.Is(err, store.ErrUnavailable) && evaluationCtx.Err() == nil {
		return cmp.Or(err, ctx.Err())
	} else if err != nil {
		s.Log.Warn("a live label cannot be evaluated", "label", name, "error", err)
		st.Error = err.Error()
		return s.writeState(ctx, st)
	}
	st.Refreshed = now
	if err := s.commitChanges(ctx, st, current, members); err != nil {
		return err
	}
	return s.completePending(ctx, st)
}

// listDueLabels returns the labels that need refreshLabel, the longest overdue first.
func (s *Service) listDueLabels(ctx context.Context) (names []string, err error) {
	states, err := s.readLiveStates(ctx)
	slices.SortFunc(states, func(a, b *state) int { return cmp.Compare(a.Due, b.Due) })
	for _, st := range states {
		if st.Pending != nil || st.Due <= s.Journal.Now() {
			names = append(names, st.name)
		}
	}
	return names, err
}

// refreshUnderLease does nothing if another goroutine or process is refreshing the label.
func (s *Service) refreshUnderLease(ctx context.Context, name string) error {
	_, _, err := s.Leases.TryRun(ctx, store.NewRowKey("live-label-leases"), []byte(name), func(ctx context.Context, _ store.Store, _ uint32) (any, error) {
		return nil, s.refreshLabel(ctx, name)
	})
	return err
}

// RefreshDueLabels refreshes, one by one, the labels that are due and that no other process is refreshing.
func (s *Service) RefreshDueLabels(ctx context.Context) error {
	names, err := s.listDueLabels(ctx)
	for _, name := range names {
		err = errors.Join(err, s.refreshUnderLease(ctx, name))
	}
	return err
}

// Run refreshes each label when it is due, until ctx is cancelled. A slow refresh does not delay the others.
func (s *Service) Run(ctx context.Context) {
	var refreshes errgroup.Group
	refreshes.SetLimit(maxConcurrentRefreshes)
	defer refreshes.Wait() //nolint:errcheck // the goroutines log their errors
	throttle := rate.Sometimes{Interval: time.Minute}
	logError := func(err error) {
		if err != nil && ctx.Err() == nil && !errors.Is(err, errConflict) {
			throttle.Do(func() { s.Log.Warn("refreshing live labels failed, retrying", "error", err) })
		}
	}
	for ctx.Err() == nil {
		names, err := s.listDueLabels(ctx)
		logError(err)
		for _, name := range names {
			refreshes.Go(func() error {
				logError(s.refreshUnderLease(ctx, name))
				return nil
			})
		}
		select {
		case <-ctx.Done():
		case <-time.After(pollInterval):
		}
	}
}
