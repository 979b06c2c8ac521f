package alert

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"spoor/internal/retry"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
)

// The outbox row stores undelivered alerts, sorted by destination and then by Due.
func getOutboxRow() []byte { return store.NewRowKey("alert-outbox") }

func encodeOutboxPrefix(destination string, due schema.Time) []byte {
	return binary.BigEndian.AppendUint64(append([]byte(destination), 0), uint64(due))
}

func (a *Alert) encodeOutboxColumn() []byte {
	return append(encodeOutboxPrefix(a.Destination, a.Due), a.Key...)
}

// The list rows store every alert, newest first. Changes of labels have their own, since they can far outnumber the alerts of rules.
func getRuleListRow() []byte  { return store.NewRowKey("alert-list") }
func getLabelListRow() []byte { return store.NewRowKey("alert-label-list") }

func (n *Notice) getListRow() []byte {
	if n.Label != "" {
		return getLabelListRow()
	}
	return getRuleListRow()
}

func encodeListPrefix(raised schema.Time) []byte {
	return binary.BigEndian.AppendUint64(nil, ^uint64(raised))
}

func (a *Alert) encodeListColumn() []byte { return append(encodeListPrefix(a.Raised), a.Key...) }

// scanRecords visits the JSON records in r, until visit returns store.ErrStopIteration.
func scanRecords[T any](ctx context.Context, s store.Store, r store.Range, visit func(column []byte, record *T) error) error {
	return store.IgnoreStopIteration(s.Read(ctx, store.Control, []store.Range{r}, func(_ int, column, value []byte) error {
		record := new(T)
		if err := decodeJSON(value, record); err != nil {
			return err
		}
		return visit(column, record)
	}))
}

func (r *Runner) enqueueAlerts(ctx context.Context, alerts []*Alert) error {
	for _, a := range alerts {
		a.Due = a.Raised
	}
	if err := r.saveAlerts(ctx, new(store.Batch), alerts); err != nil {
		return err
	}
	for _, a := range alerts {
		r.raisedAlerts.WithLabelValues(a.Rule).Inc()
	}
	for _, d := range r.destinations {
		select {
		case d.wakeup <- struct{}{}:
		default:
		}
	}
	return nil
}

// saveAlerts writes alerts, then deletions. It checks for erasures afterwards, since a purge may have run concurrently.
func (s *Service) saveAlerts(ctx context.Context, deletions *store.Batch, alerts []*Alert) error {
	var b store.Batch
	for _, a := range alerts {
		value := encodeJSON(a)
		if b.Put(store.Control, a.getListRow(), a.encodeListColumn(), value); a.Delivered == 0 {
			b.Put(store.Control, getOutboxRow(), a.encodeOutboxColumn(), value)
		}
	}
	b.AddBarrier()
	for _, m := range deletions.Mutations() {
		b.Delete(m.Table, m.Row, m.Column)
	}
	if err := s.applyBatch(ctx, &b); err != nil {
		return err
	}
	_, err := s.deleteErasedAlerts(ctx, alerts)
	return err
}

// partitionErased splits alerts by whether their entity was erased after the alert's Time.
func (s *Service) partitionErased(ctx context.Context, alerts []*Alert) (live, erased []*Alert, err error) {
	if len(alerts) == 0 {
		return nil, nil, nil
	}
	rows := make([][]byte, len(alerts))
	for i, a := range alerts {
		key := s.Journal.LastState().ComputeKey(a.Entity)
		rows[i] = key[:]
	}
	manifests, err := block.ReadErasures(ctx, s.Journal.Store, rows)
	if err != nil {
		return nil, nil, err
	}
	for i, a := range alerts {
		if manifests[i].IsErased(a.Time) {
			erased = append(erased, a)
		} else {
			live = append(live, a)
		}
	}
	return live, erased, nil
}

func (s *Service) deleteErasedAlerts(ctx context.Context, alerts []*Alert) (live []*Alert, err error) {
	live, erased, err := s.partitionErased(ctx, alerts)
	var b store.Batch
	for i, a := range erased {
		if !slices.ContainsFunc(erased[:i], func(other *Alert) bool { return other.Key == a.Key }) {
			b.Delete(store.Control, a.getListRow(), a.encodeListColumn())
		}
		b.Delete(store.Control, getOutboxRow(), a.encodeOutboxColumn())
	}
	return live, cmp.Or(err, s.applyBatch(ctx, &b))
}

func (s *Service) readDueAlerts(ctx context.Context, destination string, limit int) (due []*Alert, err error) {
	r := store.Range{Row: getOutboxRow(), From: encodeOutboxPrefix(destination, 0), To: encodeOutboxPrefix(destination, s.Journal.Now()+1)}
	err = scanRecords(ctx, s.Journal.Store, r, func(_ []byte, a *Alert) error {
		if due = append(due, a); len(due) == limit {
			return store.ErrStopIteration
		}
		return nil
	})
	return due, err
}

const (
	deliveryBatchSize            = 128
	minRetryDelay, maxRetryDelay = time.Second, time.Minute
)

var computeRetryDelay = retry.NewExponentialBackoff(minRetryDelay, maxRetryDelay)

// deliverAlerts sends one batch of due alerts to d, unless it is paused. It returns an error if none was delivered.
func (r *Runner) deliverAlerts(ctx context.Context, d *destination) (hasMore bool, err error) {
	if due, err := r.readDueAlerts(ctx, d.name, 1); len(due) == 0 {
		return false, err
	}
	if p, err := r.readPause(ctx, d); err != nil || p.Until != 0 {
		return false, err
	}
	_, acquired, err := r.Leases.TryRun(ctx, store.NewRowKey("alert-senders"), []byte(d.name), func(ctx context.Context, _ store.Store, _ uint32) (any, error) {
		if p, err := r.readPause(ctx, d); err != nil || p.Until != 0 { // the previous lease holder may have set it
			return nil, err
		}
		due, err := r.readDueAlerts(ctx, d.name, d.getBatchSize())
		if err == nil {
			due, err = r.deleteErasedAlerts(ctx, due)
		}
		if err != nil || len(due) == 0 {
			return nil, err
		}
		failures := d.sendAlert(ctx, due)
		pauseErr := r.savePause(ctx, d, due, failures)
		return nil, errors.Join(pauseErr, r.recordAttempts(ctx, d, due, failures))
	})
	return acquired, err
}

func (r *Runner) recordAttempts(ctx context.Context, d *destination, attempted []*Alert, failures []error) error {
	var deletions store.Batch
	var alerts []*Alert
	now, recorded := r.Journal.Now(), map[string]bool{}
	for i, a := range attempted {
		if errors.Is(failures[i], errNotAttempted) {
			continue
		}
		// A crash between writing an alert's new outbox column and deleting its old one leaves a duplicate.
		if deletions.Delete(store.Control, getOutboxRow(), a.encodeOutboxColumn()); recorded[a.Key] {
			continue
		}
		recorded[a.Key], alerts = true, append(alerts, a)
		outcome := "delivered"
		if a.Attempts++; failures[i] == nil {
			a.Delivered, a.Due, a.Error = now, 0, ""
			r.deliveryLatency.Observe(float64(now-a.Raised) / 1000)
		} else {
			outcome, a.Error = "failed", failures[i].Error()
			a.Due = now + schema.Time(computeRetryDelay(a.Attempts-1).Milliseconds())
		}
		r.deliveryAttempts.WithLabelValues(d.name, outcome).Inc()
	}
	if err := r.saveAlerts(ctx, &deletions, alerts); err != nil || slices.Contains(failures, nil) {
		return err
	}
	return fmt.Errorf("destination %s: %w", d.name, failures[0])
}
