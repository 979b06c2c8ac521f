package trait

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"

	"spoor/bitmap/dictionary"
	"spoor/bitmap/internal/versioned"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
)

// A patch is a cell in the active log of a trait's current version. A compaction seals that log before it reads it. So a writer that finds
// its log still active after its write knows that no compaction has missed it, and otherwise writes it again.

func encodePatchColumn(m versioned.Member) []byte { return versioned.EncodeColumn(m[:]...) }

// Patch sets an entity's values, which must pass CheckValue, and creates the traits that do not exist. A null removes a value.
func (s *Store) Patch(ctx context.Context, entity dictionary.Entry, values map[string]schema.Value) error {
	column, names := encodePatchColumn(versioned.NewMember(entity)), slices.Sorted(maps.Keys(values))
	writtenLogs := map[string]string{}
	for len(names) > 0 {
		versions, err := s.versions.ReadCurrentVersions(ctx, names...)
		if err != nil {
			return err
		}
		var b store.Batch
		var pendingNames []string
		for _, name := range names {
			v, written := versions[name], writtenLogs[name]
			if v != nil && written != "" && v.ActiveLog == written {
				continue
			}
			if written != "" && (v == nil || !slices.Contains(v.SealedLogs, written)) { // the log may have been deleted before the write
				b.Delete(store.Bitmaps, versioned.EncodeLogRow(written), column)
			}
			if delete(writtenLogs, name); v == nil && values[name].Kind == schema.None {
				continue
			}
			if writtenLogs[name], err = s.ensureActiveLog(ctx, name, v); err != nil {
				return err
			}
			b.Put(store.Bitmaps, versioned.EncodeLogRow(writtenLogs[name]), column, appendValue(nil, values[name]))
			pendingNames = append(pendingNames, name)
		}
		if names = pendingNames; len(b.Mutations()) > 0 {
			if err := s.versions.Journal.Store.Apply(ctx, &b); err != nil {
				return err
			}
		}
	}
	return s.publishLogs(ctx, writtenLogs)
}

// ensureActiveLog returns the id of a trait's active log. v is its current version, or nil.
func (s *Store) ensureActiveLog(ctx context.Context, name string, v *versioned.Version) (id string, err error) {
	if v == nil || v.ActiveLog == "" {
		v, err = s.versions.UpdateCurrent(ctx, name, func(current *versioned.Version) *versioned.Version {
			if current == nil {
				current = s.versions.NewVersion(nil, 0, nil)
			}
			if current.ActiveLog == "" {
				current.ActiveLog = rand.Text()
			}
			return current
		})
	}
	if err != nil {
		return "", err
	}
	return v.ActiveLog, nil
}

// publishLogs invalidates the catalog unless the cached one has each trait's log.
func (s *Store) publishLogs(ctx context.Context, logsByName map[string]string) error {
	c, err := s.versions.GetCatalog(ctx, s.versions.Journal.LastState())
	if err != nil {
		return err
	}
	for name, id := range logsByName {
		if v := c.Versions[name]; v == nil || v.ActiveLog != id {
			return s.versions.InvalidateCatalog(ctx)
		}
	}
	return nil
}

// checkCurrent follows a read of the patch logs of names, which are deleted once their version is replaced.
func (s *Store) checkCurrent(ctx context.Context, names []string, getVersion func(name string) *versioned.Version) error {
	current, err := s.versions.ReadCurrentVersions(ctx, names...)
	if err == nil && slices.ContainsFunc(names, func(name string) bool { return current[name] == nil || current[name].ID != getVersion(name).ID }) {
		return block.ErrMoved
	}
	return err
}

// findPatches visits the patches of each of entities, oldest first.
func (s *Store) findPatches(ctx context.Context, c *versioned.Catalog, names []string, entities []dictionary.Entry, visit valueVisitor) error {
	var logNames []string
	var ranges []store.Range
	for _, name := range names {
		for _, id := range c.Versions[name].ListLogs() {
			logNames = append(logNames, name)
			for _, e := range entities {
				ranges = append(ranges, store.NewColumnRange(versioned.EncodeLogRow(id), encodePatchColumn(versioned.NewMember(e))))
			}
		}
	}
	if len(ranges) == 0 {
		return nil
	}
	found := map[int]schema.Value{}
	err := s.versions.Journal.Store.Read(ctx, store.Bitmaps, ranges, func(i int, _, stored []byte) (err error) {
		found[i], err = parseValue(stored)
		return err
	})
	if err != nil {
		return err
	}
	for _, i := range slices.Sorted(maps.Keys(found)) {
		visit(i%len(entities), logNames[i/len(entities)], found[i])
	}
	return s.checkCurrent(ctx, slices.Compact(logNames), func(name string) *versioned.Version { return c.Versions[name] })
}

// readPatches returns the latest patch of each member in v's logs.
func (s *Store) readPatches(ctx context.Context, name string, v *versioned.Version) (map[versioned.Member]schema.Value, error) {
	if len(v.ListLogs()) == 0 {
		return nil, nil
	}
	patches := map[versioned.Member]schema.Value{}
	for _, id := range v.ListLogs() {
		err := s.versions.Journal.Store.Read(ctx, store.Bitmaps, []store.Range{{Row: versioned.EncodeLogRow(id)}}, func(_ int, column, stored []byte) (err error) {
			if len(column) != 1+versioned.MemberBytes {
				return errCorrupt
			}
			patches[versioned.Member(column[1:])], err = parseValue(stored)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return patches, s.checkCurrent(ctx, []string{name}, func(string) *versioned.Version { return v })
}
