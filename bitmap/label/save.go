package label

import (
	"context"
	"slices"

	"spoor/bitmap/internal/versioned"
)

// Save replaces each label atomically, after the cells of all are stored. It sorts and deduplicates each Unresolved in place.
// It fails if the precondition of ctx does not hold.
func (s *Store) Save(ctx context.Context, membersByName map[string]*Members) error {
	versions, w := map[string]*versioned.Version{}, s.versions.NewCellWriter()
	for name, r := range membersByName {
		slices.SortFunc(r.Unresolved, versioned.CompareMembers)
		r.Unresolved = slices.Compact(r.Unresolved)
		v := s.versions.NewVersion(versioned.ListSetShards(r.Ordinals), len(r.Unresolved), r.Checked)
		versions[name], r.Revision = v, v.GetRevision()
		err := s.beginVersion(ctx, w, name, v, *r)
		if err == nil && v.Unresolved != nil {
			err = addUnresolved(ctx, w.NewUnresolvedWriter(v.Unresolved), r.Unresolved)
		}
		if err != nil {
			return err
		}
	}
	return s.versions.CommitVersions(ctx, w, versions)
}

// beginVersion records v as pending, and adds its sets to w.
func (s *Store) beginVersion(ctx context.Context, w *versioned.CellWriter, name string, v *versioned.Version, members Members) error {
	if err := s.versions.BeginVersion(ctx, w, name, v, members.Checked); err != nil {
		return err
	}
	return w.AddSet(ctx, v, members.Ordinals)
}

func addUnresolved(ctx context.Context, w *versioned.UnresolvedWriter, sorted []UnresolvedMember) error {
	for _, member := range sorted {
		if err := w.Add(ctx, versioned.Entry{Member: member}); err != nil {
			return err
		}
	}
	return w.Finish(ctx)
}

// Delete removes a label.
func (s *Store) Delete(ctx context.Context, name string) error { return s.versions.Delete(ctx, name) }

// CollectGarbage deletes the cells of replaced versions, and of interrupted saves.
func (s *Store) CollectGarbage(ctx context.Context) error { return s.versions.CollectGarbage(ctx) }
