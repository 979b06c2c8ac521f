package query

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap"
	"spoor/bitmap/label"
	"spoor/store/journal"
)

const (
	// MaxLabels limits the number of labels in a store.
	MaxLabels         = 10_000
	maxLabelNameBytes = 128
)

// Label is a named set of entities.
type Label struct {
	Name  string `json:"name"`
	Count uint64 `json:"count" doc:"The members that have events."`
}

// SavedLabel is a label that has just been replaced.
type SavedLabel struct {
	Label
	Unknown uint64 `json:"unknown" doc:"The ids that have no events yet. They become members when first seen."`
	// Revision is the value of the ETag header.
	Revision string `json:"-"`
}

// CheckLabelName rejects an invalid label name.
func CheckLabelName(name string) error { return checkName("label", name) }

func checkName(kind, name string) error {
	if strings.Trim(name, ".") == "" || len(name) > maxLabelNameBytes || name != strings.TrimSpace(name) || !utf8.ValidString(name) ||
		strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return NewInvalidError("invalid %s name %.150q: use up to %d bytes of printable UTF-8, not only dots, with no leading or trailing space", kind, name, maxLabelNameBytes)
	}
	return nil
}

func wrapLabelError(err, kind error, name string) error {
	if errors.Is(err, label.ErrNotFound) {
		return NewError(kind, "no label %.150q was found", name)
	}
	return err
}

// wrapLabelReferenceError is wrapLabelError for a name in an expression.
func (q *Querier) wrapLabelReferenceError(ctx context.Context, st *journal.State, err error, name string) error {
	if !errors.Is(err, label.ErrNotFound) {
		return err
	}
	names, _ := q.index.Labels.ListNames(ctx, st) // an error only omits the suggestion
	return unknownNameError{wrapLabelError(err, ErrInvalid, name), name, names}
}

// SaveLabels replaces labels, each atomically. It returns them in order of name.
func (q *Querier) SaveLabels(ctx context.Context, membersByLabel map[string]*label.Members) ([]SavedLabel, error) {
	s, live, err := q.readLiveEntities(ctx)
	if err != nil {
		return nil, err
	}
	existing, err := q.index.Labels.ListNames(ctx, s.st)
	if err != nil {
		return nil, err
	}
	saved, total := []SavedLabel{}, len(existing)
	for _, name := range slices.Sorted(maps.Keys(membersByLabel)) {
		if err := CheckLabelName(name); err != nil {
			return nil, err
		}
		if _, exists := slices.BinarySearch(existing, name); !exists {
			if total++; total > MaxLabels {
				return nil, NewError(ErrLimitExceeded, "a store is limited to %d labels: delete unused labels", MaxLabels)
			}
		}
		count := membersByLabel[name].Ordinals.AndCardinality(live)
		saved = append(saved, SavedLabel{Label: Label{name, count}, Unknown: membersByLabel[name].Ordinals.GetCardinality() - count})
	}
	err = q.index.Labels.Save(ctx, membersByLabel)
	for i := range saved { // Save deduplicates the unresolved members
		saved[i].Unknown += uint64(len(membersByLabel[saved[i].Name].Unresolved))
		saved[i].Revision = membersByLabel[saved[i].Name].Revision
	}
	return saved, err
}

// SaveSegment replaces the label name with the entities that currently match where.
func (q *Querier) SaveSegment(ctx context.Context, name, where string) (SavedLabel, error) {
	members, err := q.SelectMembers(ctx, where)
	if err != nil {
		return SavedLabel{}, err
	}
	saved, err := q.SaveLabels(ctx, map[string]*label.Members{name: {Ordinals: members}})
	if err != nil {
		return SavedLabel{}, err
	}
	return saved[0], nil
}

// DeleteLabel removes a label.
func (q *Querier) DeleteLabel(ctx context.Context, name string) error {
	if err := CheckLabelName(name); err != nil {
		return err
	}
	return wrapLabelError(q.index.Labels.Delete(ctx, name), ErrNotFound, name)
}

func (q *Querier) readLiveEntities(ctx context.Context) (*segmentEvaluator, *roaring.Bitmap, error) {
	s, err := q.newSegmentEvaluator(ctx)
	if err != nil {
		return nil, nil, err
	}
	live, err := q.index.ReadLiveEntities(ctx, s.st, s.getRetainedDays())
	return s, live, err
}

// ListLabels lists the labels in order of name.
func (q *Querier) ListLabels(ctx context.Context) ([]Label, error) {
	return q.countLabels(ctx, (*roaring.Bitmap).AndCardinality)
}

// ListLabelRevisions returns the revision of each label. Call it before reading a label, so that the revision is never the newer of the two.
func (q *Querier) ListLabelRevisions(ctx context.Context) (map[string]string, error) {
	st, err := q.journal.State(ctx)
	if err != nil {
		return nil, err
	}
	return q.index.Labels.ListRevisions(ctx, st)
}

func (q *Querier) countLabels(ctx context.Context, countIntersection intersectionCountFunc) ([]Label, error) {
	s, live, err := q.readLiveEntities(ctx)
	if err != nil {
		return nil, err
	}
	names, err := q.index.Labels.ListNames(ctx, s.st)
	labels := []Label{}
	for _, name := range names {
		if set, err := q.index.Labels.ReadSet(ctx, s.st, name, live); err == nil {
			labels = append(labels, Label{name, countIntersection(set, live)})
		} else if !errors.Is(err, label.ErrNotFound) { // ErrNotFound means that the label was deleted concurrently
			return nil, err
		}
	}
	return labels, err
}

// GetLabelMembers returns the ordinals of a label's members that have events.
func (q *Querier) GetLabelMembers(ctx context.Context, name string) (*roaring.Bitmap, error) {
	s, live, err := q.readLiveEntities(ctx)
	if err != nil {
		return nil, err
	}
	set, err := q.index.Labels.ReadSet(ctx, s.st, name, live)
	if err != nil {
		return nil, wrapLabelError(err, ErrNotFound, name)
	}
	return roaring.And(set, live), nil
}

// CountUnknownIDs returns the number of a label's uploaded ids that have not been seen, which GetLabelMembers omits.
func (q *Querier) CountUnknownIDs(ctx context.Context, name string) (int, error) {
	s, live, err := q.readLiveEntities(ctx)
	if err != nil {
		return 0, err
	}
	return q.index.Labels.CountUnresolved(ctx, s.st, name, live)
}

// HasLabel reports whether the label name contains the normalised id, even if that has no events. An unknown label is ErrInvalid.
func (q *Querier) HasLabel(ctx context.Context, name, id string) (bool, error) {
	st, err := q.journal.State(ctx)
	if err != nil {
		return false, err
	}
	entries, err := q.index.Dictionary.Find(ctx, st, []string{id}, nil)
	if err != nil {
		return false, err
	}
	has, err := q.index.Labels.HasMember(ctx, st, name, entries[0])
	return has, q.wrapLabelReferenceError(ctx, st, err, name)
}

// getLabelUniverse includes erased entities, which selectMembers removes once for all terms.
func (s *segmentEvaluator) getLabelUniverse() (_ *roaring.Bitmap, err error) {
	if s.labelUniverse == nil {
		s.labelUniverse, err = s.index.ReadUnion(s.ctx, s.st, bitmap.NewKey(bitmap.ActiveEntitiesDimension), s.getRetainedDays())
	}
	return s.labelUniverse, err
}

// SelectLabel rejects an unknown name, since negating a misspelt opt-out label would select all entities.
func (s *segmentEvaluator) SelectLabel(name string) (Estimate, error) {
	universe, err := s.getLabelUniverse()
	if err != nil {
		return Estimate{}, err
	}
	saved, err := s.index.Labels.ReadSet(s.ctx, s.st, name, universe)
	return newExactEstimate(entitySet{Bitmap: saved}), s.wrapLabelReferenceError(s.ctx, s.st, err, name)
}

// addLabels sets Labels in each non-nil profile.
func (q *Querier) addLabels(ctx context.Context, st *journal.State, ids []string, profiles []*Profile) error {
	if names, err := q.index.Labels.ListNames(ctx, st); len(names) == 0 {
		return err
	}
	entries, err := q.index.Dictionary.Find(ctx, st, ids, nil)
	if err != nil {
		return err
	}
	labels, err := q.index.Labels.FindLabels(ctx, st, entries)
	for i, names := range labels {
		if profiles[i] != nil && names != nil {
			profiles[i].Labels = names
		}
	}
	return err
}
