package pebble

import (
	"context"
	"fmt"
	"math"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"

	"spoor/store"
)

const (
	// The reserve is the free space that ordinary writes leave for store.WithReserve ones.
	// Maintenance writes a copy of its input and a compaction writes another before either
	// frees anything, so it is twice the store's size. A larger store is compacted in ranges.
	minReserveBytes = 64 << 20
	maxReserveBytes = 4 << 30

	// The ballast file is deleted when other programs have used up the reserve as well,
	// which leaves enough to open the store, and to record an audit entry or an erasure.
	ballastName  = "BALLAST"
	ballastBytes = 1 << 20
)

// getFreeBytes returns the maximum if the file system does not report its usage.
func (gf *guardedFS) getFreeBytes() int64 {
	usage, err := gf.GetDiskUsage(gf.dir)
	if err != nil {
		return math.MaxInt64
	}
	return int64(min(usage.AvailBytes, math.MaxInt64))
}

// createBallast ignores errors, since a store works without one.
func (gf *guardedFS) createBallast() {
	path := gf.PathJoin(gf.dir, ballastName)
	if info, err := gf.Stat(path); err == nil && info.Size() == ballastBytes || gf.getFreeBytes() < minReserveBytes {
		return
	}
	if f, err := gf.FS.Create(path, vfs.WriteCategoryUnspecified); err == nil {
		_, _ = f.Write(make([]byte, ballastBytes))
		_ = f.Close()
	}
}

func (gf *guardedFS) releaseBallastIfFull() {
	if gf.getFreeBytes() < ballastBytes {
		_ = gf.FS.Remove(gf.PathJoin(gf.dir, ballastName)) // the ballast file may already be removed
	}
}

func (s *Store) getReserveBytes() int64 {
	metrics := s.db.Metrics()
	return min(max(2*int64(metrics.Table.Local.LiveSize+metrics.WAL.Size), minReserveBytes), maxReserveBytes)
}

// isLowOnSpace reports whether free space is below 1.25 times the reserve, where large ordinary writes are rejected.
func (s *Store) isLowOnSpace() bool {
	reserve := s.getReserveBytes()
	return s.disk.getFreeBytes() < reserve+reserve/4
}

// checkSpace returns ENOSPC unless size bytes fit in the free space, excluding the reserve unless canUseReserve is set.
func (s *Store) checkSpace(size int, canUseReserve bool) error {
	free, reserve := s.disk.getFreeBytes(), int64(0)
	if free-int64(size) >= maxReserveBytes {
		return nil
	}
	if !canUseReserve {
		reserve = s.getReserveBytes()
	} else if free < ballastBytes {
		s.disk.releaseBallastIfFull()
		free = s.disk.getFreeBytes()
	}
	if free-int64(size) >= reserve {
		return nil
	}
	return wrapWriteError(s.disk.dir, fmt.Errorf("%d MB are free, this write needs %d MB, and %d MB are reserved for erasure and expiry: %w",
		free>>20, size>>20+1, reserve>>20, syscall.ENOSPC))
}

// reclaimIfReserveIsLow runs before a write of size bytes. It frees the input of earlier writes, so that a maintenance run can rewrite more
// data than the size of the reserve.
func (s *Store) reclaimIfReserveIsLow(ctx context.Context, size int) error {
	if !store.CanUseReserve(ctx) {
		return nil
	}
	written := s.reserveBytesWritten.Add(int64(size))
	if written < minReserveBytes/8 {
		return nil
	}
	free := s.disk.getFreeBytes()
	if free >= maxReserveBytes {
		return nil
	}
	if reserve := s.getReserveBytes(); written < reserve/8 || free >= reserve*3/4 {
		return nil
	}
	s.reserveBytesWritten.Store(0)
	return s.Reclaim(ctx, false)
}
