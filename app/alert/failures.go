package alert

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"

	"spoor/query"
	"spoor/schema"
	"spoor/store"
	"spoor/store/journal"
)

// FailedEvaluation records that a rule had no result for some of an entity's events, so that alerts may be missing.
type FailedEvaluation struct {
	Rule     string      `json:"rule"`
	Version  int         `json:"version"`
	Entity   string      `json:"entity"`
	First    schema.Time `json:"first" doc:"The earliest event time at which the evaluation failed."`
	Last     schema.Time `json:"last" doc:"The latest such time."`
	Error    string      `json:"error" doc:"The error of the most recent failure."`
	Recorded schema.Time `json:"recorded" doc:"The time of the most recent failure."`
}

// failureRecord is a FailedEvaluation as stored.
type failureRecord struct {
	FailedEvaluation
	// ErasedBefore is the entity's erasure time when the evaluation failed.
	ErasedBefore schema.Time `json:"erased,omitempty"`
}

var errThrottled = errors.New("not evaluated, because the rule has repeatedly exceeded its limits: narrow its windows")

// The failures row has one column per entity and rule: the entity key, then the rule name.
func getFailuresRow() []byte { return store.NewRowKey("alert-failures") }

func parseFailureKey(column []byte) journal.Key { return journal.Key(column[:len(journal.Key{})]) }

// saveFailures merges records into those stored for the same entity and rule.
func (s *Service) saveFailures(ctx context.Context, records []failureRecord) error {
	if len(records) == 0 {
		return nil
	}
	ranges := make([]store.Range, len(records))
	for i, r := range records {
		key := s.Journal.LastState().ComputeKey(r.Entity)
		ranges[i] = store.NewColumnRange(getFailuresRow(), append(key[:], r.Rule...))
	}
	err := s.Journal.Store.Read(ctx, store.Control, ranges, func(i int, _, value []byte) error {
		var stored failureRecord
		err := decodeJSON(value, &stored)
		if r := &records[i]; err == nil && stored.ErasedBefore == r.ErasedBefore {
			r.First, r.Last = min(r.First, stored.First), max(r.Last, stored.Last)
		}
		return err
	})
	if err != nil {
		return err
	}
	var b store.Batch
	for i, r := range records {
		r.Recorded = s.Journal.Now()
		b.Put(store.Control, getFailuresRow(), ranges[i].From, encodeJSON(r))
	}
	return s.applyBatch(ctx, &b)
}

// deleteFailures deletes the records for which isObsolete is true.
func (s *Service) deleteFailures(ctx context.Context, isObsolete func(journal.Key, *failureRecord) bool) error {
	var b store.Batch
	err := scanRecords(ctx, s.Journal.Store, store.Range{Row: getFailuresRow()}, func(column []byte, r *failureRecord) error {
		if isObsolete(parseFailureKey(column), r) {
			b.Delete(store.Control, getFailuresRow(), bytes.Clone(column))
		}
		return nil
	})
	return cmp.Or(err, s.applyBatch(ctx, &b))
}

// listFailures returns up to limit failures, starting at column from, in unspecified order.
func (s *Service) listFailures(ctx context.Context, f Filter, from []byte, limit int) (*Page, error) {
	r := store.Range{Row: getFailuresRow()}
	if f.Entity != "" {
		key := s.Journal.LastState().ComputeKey(f.Entity)
		r = store.NewPrefixRange(r.Row, key[:])
	}
	if len(from) > 0 && (len(from) <= len(journal.Key{}) || !bytes.HasPrefix(from, r.From)) {
		return nil, query.NewInvalidError("invalid cursor: expected the value of next from a previous page, got %d bytes", len(from))
	} else if len(from) > 0 {
		r.From = from
	}
	page := &Page{Alerts: []*Alert{}}
	var records []*failureRecord
	var keys []journal.Key
	scannedCount := 0
	err := scanRecords(ctx, s.Journal.Store, r, func(column []byte, r *failureRecord) error {
		matches := cmp.Or(f.Rule, r.Rule) == r.Rule
		if scannedCount++; scannedCount > maxScannedRecords || matches && len(records) == limit {
			page.Next = base64.RawURLEncoding.EncodeToString(column)
			return store.ErrStopIteration
		}
		if matches {
			records, keys = append(records, r), append(keys, parseFailureKey(column))
		}
		return nil
	})
	if err != nil || len(records) == 0 {
		return page, err
	}
	entries, err := s.Dictionary.Read(ctx, keys)
	if err != nil {
		return nil, err
	}
	for i, r := range records {
		if r.ErasedBefore >= entries[i].ErasedBefore {
			page.Failures = append(page.Failures, &r.FailedEvaluation)
		}
	}
	return page, nil
}

// getFailureWarnings returns a warning if any failure matches f.
func (s *Service) getFailureWarnings(ctx context.Context, f Filter) ([]string, error) {
	page, err := s.listFailures(ctx, f, nil, 16) // the limit exceeds 1, since failures of erased entities are dropped
	if err != nil || len(page.Failures) == 0 {
		return nil, err
	}
	return []string{fmt.Sprintf("evaluations of the rule %s failed, so alerts may be missing: "+
		"list the failures with `spoor alerts --failed` or /v1/alerts?failed", page.Failures[0].Rule)}, nil
}
