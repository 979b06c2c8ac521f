package audit

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strings"

	"spoor/schema"
	"spoor/store"
)

// Filter selects records. An empty field other than Window matches every record.
type Filter struct {
	Window schema.Window
	Actor  string // a substring of the actor to match
	Action string
	Entity Entity
}

func (f *Filter) matches(r *Record) bool {
	return r.Time >= f.Window.From && r.Time < f.Window.To && strings.Contains(r.Actor, f.Actor) &&
		(f.Action == "" || r.Action == f.Action) && (f.Entity.Type == "" || r.Entity == f.Entity)
}

// listMinutes returns the index row's columns in [from, to).
func (l *Log) listMinutes(ctx context.Context, from, to unixMinute) (columns [][]byte, err error) {
	if from >= to {
		return nil, nil
	}
	err = l.journal.Store.Read(ctx, store.Control, []store.Range{{Row: getIndexRow(), From: from.encodeColumn(), To: to.encodeColumn()}},
		func(_ int, column, _ []byte) error {
			columns = append(columns, bytes.Clone(column))
			return nil
		})
	return columns, err
}

// ListNewest returns up to limit records, newest first.
func (l *Log) ListNewest(ctx context.Context, f Filter, limit int) ([]Record, error) {
	if err := l.flush(ctx); err != nil {
		return nil, err
	}
	minutes, err := l.listMinutes(ctx, toUnixMinute(f.Window.From), toUnixMinute(f.Window.To)+1)
	found := []Record{}
	for i := len(minutes) - 1; i >= 0 && err == nil && len(found) < limit; i-- {
		var more []Record
		more, err = l.listNewestInMinute(ctx, minutes[i], &f, limit-len(found))
		found = append(found, more...)
	}
	return found, err
}

func (l *Log) listNewestInMinute(ctx context.Context, minute []byte, f *Filter, limit int) ([]Record, error) {
	var found []Record // records in ascending order of time, then of write
	trim := func() {
		slices.SortStableFunc(found, func(a, b Record) int { return cmp.Compare(a.Time, b.Time) })
		found = slices.Delete(found, 0, max(len(found)-limit, 0))
	}
	err := l.journal.Store.Read(ctx, store.Control, []store.Range{{Row: getMinuteRow(minute)}}, func(_ int, _, cell []byte) error {
		if len(found)/2 > limit {
			trim()
		}
		return decodeRecords(cell, func(r Record) {
			if f.matches(&r) {
				found = append(found, r)
			}
		})
	})
	trim()
	slices.Reverse(found)
	return found, err
}
