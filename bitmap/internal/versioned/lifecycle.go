package versioned

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/internal/etag"
	"spoor/schema"
	"spoor/store"
)

// A version pending for this long is assumed to be from a crash. Clock skew can only fail a save: only a pending version can commit.
const pendingTimeout = time.Hour

// ErrSaveTimeout means that a version was pending for too long to commit.
var ErrSaveTimeout = fmt.Errorf("%w: saving exceeded its timeout of 1h", store.ErrUnavailable)

func (s *Store) updateRecord(ctx context.Context, name string, change func(*record) error) (record, error) {
	stored, err := store.Update(ctx, s.Journal.Store, store.Control, store.NewRowKey(s.Name), []byte(name), func(old []byte) ([]byte, error) {
		r, err := s.parseRecord(old)
		if err == nil {
			err = change(&r)
		}
		if err != nil {
			return nil, err
		}
		return json.Marshal(r)
	})
	if err != nil {
		return record{}, err
	}
	return s.parseRecord(stored)
}

// UpdateCurrent sets name's current version to the result of change, which receives nil if there is none. change may alter only the patch
// logs of an existing version.
func (s *Store) UpdateCurrent(ctx context.Context, name string, change func(*Version) *Version) (*Version, error) {
	r, err := s.updateRecord(ctx, name, func(r *record) error {
		r.Current = change(r.Current)
		return nil
	})
	return r.Current, err
}

func (v *Version) hasSameID(other Version) bool { return v.ID == other.ID }

func (r *record) replaceCurrent(next *Version) {
	if r.Current != nil {
		r.Obsolete = append(r.Obsolete, *r.Current)
	}
	r.Current = next
}

// NewVersion returns a version that has shards and unresolvedCount unresolved members. checked may be nil.
func (s *Store) NewVersion(shards []uint16, unresolvedCount int, checked *roaring.Bitmap) *Version {
	v := &Version{ID: rand.Text(), Shards: shards, CreatedAt: s.Journal.Now()}
	if unresolvedCount > 0 {
		if v.Unresolved = (&UnresolvedList{ID: v.ID, Count: unresolvedCount, RemainingCount: unresolvedCount}); checked != nil {
			v.CheckedShards = ListSetShards(checked)
		}
	}
	return v
}

// BeginVersion records v as pending, which must precede its cells, and adds its checked set to w.
func (s *Store) BeginVersion(ctx context.Context, w *CellWriter, name string, v *Version, checked *roaring.Bitmap) error {
	_, err := s.updateRecord(ctx, name, func(r *record) error {
		r.Pending = append(r.Pending, *v)
		return nil
	})
	if err != nil {
		return err
	}
	return w.AddSet(ctx, v.GetCheckedVersion(), checked)
}

// CommitVersions flushes w, makes each pending version current, and deletes those that they replace.
func (s *Store) CommitVersions(ctx context.Context, w *CellWriter, versionsByName map[string]*Version) error {
	if err := w.Flush(ctx); err != nil {
		return err
	}
	var commitErr error
	for name, v := range versionsByName {
		if commitErr = s.CommitVersion(ctx, name, v, nil); commitErr != nil {
			break
		}
	}
	return errors.Join(commitErr, s.PublishChanges(ctx))
}

// CommitVersion makes pending version v current. If source is not nil, v has the content of source and its sealed logs: it commits only
// if source is current, and inherits the newer logs.
func (s *Store) CommitVersion(ctx context.Context, name string, v, source *Version) error {
	var rejection error
	_, err := s.updateRecord(ctx, name, func(r *record) error {
		index := slices.IndexFunc(r.Pending, v.hasSameID)
		switch rejection = nil; {
		case index >= 0:
			r.Pending = slices.Delete(r.Pending, index, index+1)
			if rejection = etag.Check(ctx, s.Kind, name, r.Current.GetRevision()); rejection == nil && source == nil {
				r.replaceCurrent(v)
			} else if rejection == nil && r.Current != nil && source.hasSameID(*r.Current) {
				next := *v
				next.SealedLogs, next.ActiveLog = r.Current.SealedLogs[len(source.SealedLogs):], r.Current.ActiveLog
				r.Current.SealedLogs, r.Current.ActiveLog = source.SealedLogs, ""
				r.replaceCurrent(&next)
			} else {
				r.Obsolete = append(r.Obsolete, *v)
			}
		case r.Current == nil || !v.hasSameID(*r.Current):
			// Some of its cells may have been written after garbage collection.
			r.Obsolete, rejection = append(r.Obsolete, *v), ErrSaveTimeout
		}
		return nil
	})
	return cmp.Or(err, rejection)
}

// Delete removes a name.
func (s *Store) Delete(ctx context.Context, name string) error {
	_, err := s.updateRecord(ctx, name, func(r *record) error {
		if r.Current == nil {
			return ErrNotFound
		}
		if err := etag.Check(ctx, s.Kind, name, r.Current.GetRevision()); err != nil {
			return err
		}
		r.replaceCurrent(nil)
		return nil
	})
	if err != nil {
		return err
	}
	return s.PublishChanges(ctx)
}

// InvalidateCatalog makes every process reload the catalog.
func (s *Store) InvalidateCatalog(ctx context.Context) error {
	return s.Journal.Invalidate(ctx, s.Name)
}

// PublishChanges invalidates the catalog, and then collects garbage.
func (s *Store) PublishChanges(ctx context.Context) error {
	if err := s.InvalidateCatalog(ctx); err != nil {
		return err
	}
	return s.CollectGarbage(ctx)
}

// CollectGarbage deletes the cells of replaced versions, and of those pending for longer than pendingTimeout.
func (s *Store) CollectGarbage(ctx context.Context) error {
	records, err := s.readRecords(ctx)
	if err != nil {
		return err
	}
	cutoff := s.Journal.Now() - schema.Time(pendingTimeout.Milliseconds())
	isExpired := func(v Version) bool { return v.CreatedAt < cutoff }
	for name, r := range records {
		if slices.ContainsFunc(r.Pending, isExpired) {
			r, err = s.updateRecord(ctx, name, func(r *record) error {
				for _, v := range r.Pending {
					if isExpired(v) {
						r.Obsolete = append(r.Obsolete, v)
					}
				}
				r.Pending = slices.DeleteFunc(r.Pending, isExpired)
				return nil
			})
		}
		if err == nil && len(r.Obsolete) > 0 {
			err = s.deleteVersions(ctx, name, r.Obsolete, r.Current)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) deleteVersions(ctx context.Context, name string, obsolete []Version, current *Version) error {
	var b store.Batch
	var wideRanges []store.Range
	// An unresolved list is deleted with the last version that references it. Only that version could pass it to a successor.
	skippedLists := map[string]bool{}
	if current != nil && current.Unresolved != nil {
		skippedLists[current.Unresolved.ID] = true
	}
	for i, v := range obsolete {
		if slices.IndexFunc(obsolete, v.hasSameID) < i {
			continue
		}
		rows := v.encodeRows()
		for n := 0; s.HasWideRows && n < len(rows); n++ {
			wideRanges = append(wideRanges, store.Range{Row: rows[n], From: EncodeColumn(0)})
		}
		for _, id := range v.ListLogs() {
			wideRanges = append(wideRanges, store.Range{Row: EncodeLogRow(id)})
		}
		rows = append(rows, v.GetCheckedVersion().encodeRows()...)
		if list := v.Unresolved; list != nil && !skippedLists[list.ID] {
			skippedLists[list.ID] = true
			for n := range list.countCells() {
				rows = append(rows, list.encodeRow(n))
			}
		}
		for _, row := range rows {
			b.Delete(store.Bitmaps, row, EncodeColumn())
		}
	}
	if len(wideRanges) > 0 {
		err := s.Journal.Store.Read(ctx, store.Bitmaps, wideRanges, func(i int, column, _ []byte) error {
			b.Delete(store.Bitmaps, wideRanges[i].Row, bytes.Clone(column))
			return nil
		})
		if err != nil {
			return err
		}
	}
	if err := s.Journal.Store.Apply(ctx, &b); err != nil {
		return err
	}
	_, err := s.updateRecord(ctx, name, func(r *record) error {
		r.Obsolete = slices.DeleteFunc(r.Obsolete, func(v Version) bool { return slices.ContainsFunc(obsolete, v.hasSameID) })
		return nil
	})
	return err
}
