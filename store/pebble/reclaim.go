package pebble

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"spoor/store"
)

const (
	// minGarbageRatio is the fraction of garbage above which Reclaim compacts.
	minGarbageRatio = 0.1
	// fileRemovalTimeout is how long Reclaim waits for reads that reference obsolete files.
	fileRemovalTimeout = 10 * time.Second
	// unusedTable is a key prefix that has no cells.
	unusedTable store.Table = 0xf0
)

// Reclaim truncates the WALs, compacts the tables with enough garbage, and returns once the obsolete files are removed. If force is set, no
// file then contains data that was deleted before the call.
func (s *Store) Reclaim(ctx context.Context, force bool) error {
	if err := s.beginCall(ctx); err != nil {
		return err
	}
	defer s.activeCalls.Done()
	return s.runTracked(ctx, func() error {
		s.reclaimMu.Lock()
		defer s.reclaimMu.Unlock()
		if err := s.flushAndTruncateWALs(); err != nil {
			return err
		}
		tables, err := s.selectTablesToCompact(force)
		if err != nil || len(tables) == 0 {
			return err
		}
		for _, t := range tables {
			if err := s.compactTable(ctx, t, force); err != nil {
				return err
			}
		}
		if force {
			if err := s.replaceManifests(ctx); err != nil {
				return err
			}
		}
		return s.waitForFileRemoval(ctx, force)
	})
}

// replaceManifests rotates out the manifests, which record the first and last key of every past file. Pebble starts a new one only after
// about one edit per live file, and keeps the previous one, so this generates edits by flushing a key in unusedTable.
func (s *Store) replaceManifests(ctx context.Context) error {
	old, err := s.disk.listFiles(manifestPrefix, "")
	if err != nil {
		return err
	}
	first, last := getTableBounds(unusedTable)
	for edits := 1000 + 8*s.db.Metrics().Total().TablesCount; edits > 0; edits-- {
		if old = slices.DeleteFunc(old, s.disk.isMissing); len(old) == 0 {
			return s.db.Compact(ctx, first, last, false)
		}
		s.hasWALData.Store(true)
		if err := errors.Join(ctx.Err(), s.db.Delete(first, pebble.NoSync), s.flushAndTruncateWALs()); err != nil {
			return err
		}
	}
	return fmt.Errorf("%w: manifest %s contains deleted keys and has not been removed", store.ErrUnavailable, old[0])
}

// flushAndTruncateWALs flushes the memtables, and truncates their WALs.
func (s *Store) flushAndTruncateWALs() error {
	if !s.hasWALData.Swap(false) {
		return nil
	}
	s.disk.noWALReuse.Store(true)
	defer s.disk.noWALReuse.Store(false)
	logs, err := s.disk.listFiles("", ".log")
	if err == nil {
		err = s.db.Flush()
	}
	for i := 0; i < len(logs) && err == nil; i++ {
		err = s.disk.truncateWAL(logs[i])
	}
	if err != nil {
		s.hasWALData.Store(true)
	}
	return err
}

// tableUsage describes one table's sstables. It is computed from their properties, so it is valid after a restart.
type tableUsage struct {
	totalBytes, upperBytes float64 // upperBytes excludes the bottom level
	putBytes               float64
	putCount, deleteCount  float64
	hasBottomDeletes       bool
}

// estimateGarbageBytes assumes that each tombstone shadows a cell of the table's mean size.
func (u tableUsage) estimateGarbageBytes() float64 {
	return u.totalBytes - u.putBytes*max(0, 1-u.deleteCount/max(u.putCount, 1))
}

func (s *Store) getTableUsage(t store.Table) (tableUsage, error) {
	first, _ := getTableBounds(t)
	next, _ := getTableBounds(t + 1)
	levels, err := s.db.SSTables(pebble.WithProperties(), pebble.WithKeyRangeFilter(first, next))
	var u tableUsage
	for level, files := range levels {
		for _, f := range files {
			p, size := f.Properties, float64(f.Size)
			u.totalBytes += size
			u.putBytes += size * (1 - float64(p.RawPointTombstoneKeySize)/float64(max(p.RawKeySize+p.RawValueSize, 1)))
			u.putCount += float64(p.NumEntries - p.NumDeletions)
			u.deleteCount += float64(p.NumDeletions)
			if level < len(levels)-1 {
				u.upperBytes += size
			} else if p.NumDeletions > 0 {
				u.hasBottomDeletes = true
			}
		}
	}
	return u, err
}

// selectTablesToCompact also selects tables with much data above the bottom level, once the store exceeds the garbage threshold. That
// speeds up their reads and drops overwritten values, which have no tombstones.
func (s *Store) selectTablesToCompact(force bool) ([]store.Table, error) {
	if force {
		return store.ListTables(), nil
	}
	// When disk space is low, any garbage triggers a compaction: one expired day is a small fraction of a table.
	threshold := minGarbageRatio
	if s.isLowOnSpace() {
		threshold = 0
	}
	var tables []store.Table
	var bytes, garbage float64
	for _, t := range store.ListTables() {
		u, err := s.getTableUsage(t)
		if err != nil {
			return nil, err
		}
		bytes, garbage = bytes+u.totalBytes, garbage+u.estimateGarbageBytes()
		if max(u.estimateGarbageBytes(), u.upperBytes) > threshold*u.totalBytes {
			tables = append(tables, t)
		}
	}
	if threshold > 0 && garbage <= threshold*bytes {
		return nil, nil
	}
	return tables, nil
}

// compactTable merges t into the bottom level. Pebble moves a non-overlapping file there with its tombstones, and never rewrites that level
// on request. Writing the table's bounds as keys creates a file that overlaps all others.
func (s *Store) compactTable(ctx context.Context, t store.Table, force bool) error {
	first, last := getTableBounds(t)
	// More than two iterations are needed only if a background compaction separates the two bound keys.
	for range 4 {
		if err := s.compactInRanges(ctx, t); err != nil {
			return err
		}
		u, err := s.getTableUsage(t)
		if err != nil || !u.hasBottomDeletes || !force && u.estimateGarbageBytes() <= minGarbageRatio*u.totalBytes {
			return err
		}
		if err := errors.Join(s.db.Set(first, nil, pebble.NoSync), s.db.Set(last, nil, pebble.NoSync)); err != nil {
			return err
		}
		s.hasWALData.Store(true)
		if err := s.flushAndTruncateWALs(); err != nil {
			return err
		}
	}
	return nil
}

// compactInRanges compacts a table at once if a copy of it fits on the disk, and otherwise one
// bottom-level file at a time, since a compaction frees its input only when it has finished.
func (s *Store) compactInRanges(ctx context.Context, t store.Table) error {
	start, last := getTableBounds(t)
	u, err := s.getTableUsage(t)
	if err != nil {
		return err
	}
	if 2*u.totalBytes > float64(s.disk.getFreeBytes()) {
		levels, err := s.db.SSTables(pebble.WithKeyRangeFilter(start, last))
		if err != nil {
			return err
		}
		for _, f := range levels[len(levels)-1] {
			end := f.Largest.UserKey
			if bytes.Compare(start, end) >= 0 || bytes.Compare(end, last) >= 0 {
				continue
			}
			if err := errors.Join(s.db.Compact(ctx, start, end, false), s.waitForFileRemoval(ctx, false)); err != nil {
				return err
			}
			start = append(slices.Clone(end), 0)
		}
	}
	return s.db.Compact(ctx, start, last, false)
}

// waitForFileRemoval waits until each existing sstable is live or removed. Pebble removes obsolete ones in the background, once no read
// references them.
func (s *Store) waitForFileRemoval(ctx context.Context, force bool) error {
	paths, err := s.disk.listFiles("", ".sst")
	if err != nil {
		return err
	}
	for deadline := time.Now().Add(fileRemovalTimeout); time.Now().Before(deadline) && ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
		levels, err := s.db.SSTables()
		if err != nil {
			return err
		}
		live := map[string]bool{}
		for _, f := range slices.Concat(levels...) {
			live[f.BackingSSTNum.String()+".sst"] = true
		}
		paths = slices.DeleteFunc(paths, func(path string) bool {
			name := s.disk.PathBase(path)
			return live[name] || strings.HasPrefix(name, incomingPrefix) || s.disk.isMissing(path)
		})
		if len(paths) == 0 {
			return nil
		}
	}
	if force && ctx.Err() == nil {
		return fmt.Errorf("%w: a long-running read still references files with deleted cells", store.ErrUnavailable)
	}
	return ctx.Err()
}
