package label

import (
	"context"
	"errors"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap/internal/versioned"
	"spoor/internal/etag"
	"spoor/store/block"
	"spoor/store/journal"
)

// Snapshot is one version of a label. That of a label that does not exist has an empty Revision, VersionID and Set.
type Snapshot struct {
	Revision, VersionID string
	// Set is as in ReadSet.
	Set *roaring.Bitmap

	version *versioned.Version
}

// ReadSnapshot reads the current version of the label name, bypassing the cached catalog.
func (s *Store) ReadSnapshot(ctx context.Context, st *journal.State, name string) (snapshot Snapshot, err error) {
	err = block.RetryIfMoved(func() error {
		versions, err := s.versions.ReadCurrentVersions(ctx, name)
		v := versions[name]
		if snapshot = (Snapshot{Set: roaring.New()}); err != nil || v == nil {
			return err
		}
		active, err := s.readActive(ctx, st)
		if err != nil {
			return err
		}
		resolved, err := s.resolveMembers(ctx, st, v, active)
		if err == nil {
			snapshot = Snapshot{v.GetRevision(), v.ID, resolved.Set, v}
		}
		return err
	})
	return snapshot, err
}

// CompareAndSave replaces the label name with set, under revision, if expected is still current. ReadSnapshot tells whether it was.
// It ignores the precondition of ctx. The caller must then call PublishChanges.
func (s *Store) CompareAndSave(ctx context.Context, name string, expected Snapshot, revision string, set *roaring.Bitmap) error {
	var precondition etag.Precondition
	if expected.version == nil {
		precondition, _ = etag.Parse(nil, []string{"*"}) // the header is valid
	}
	v, w := s.versions.NewVersion(versioned.ListSetShards(set), 0, nil), s.versions.NewCellWriter()
	v.Revision = revision
	if err := s.beginVersion(ctx, w, name, v, Members{Ordinals: set}); err != nil {
		return err
	}
	if err := w.Flush(ctx); err != nil {
		return err
	}
	if err := s.versions.CommitVersion(etag.WithPrecondition(ctx, precondition), name, v, expected.version); !errors.Is(err, etag.ErrPreconditionFailed) {
		return err
	}
	return nil
}

// PublishChanges makes every process reload the catalog, and deletes the cells of replaced versions.
func (s *Store) PublishChanges(ctx context.Context) error { return s.versions.PublishChanges(ctx) }
