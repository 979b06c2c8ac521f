package pebble

import (
	"fmt"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"

	"spoor/store"
)

// format is pinned because Pebble's upgrades cannot be undone.
const format = pebble.FormatTableFormatV6

const (
	targetFileBytes = 64 << 20
	memtableBytes   = 32 << 20
	// Compaction starts at this many L0 sublevels. Each costs a read one bloom filter probe, but most contain cells that maintenance soon
	// deletes, so merging them would only take CPU from ingest.
	compactionSublevels = 40
)

// Option changes a default of Open.
type Option func(*pebble.Options)

// WithSmallCache is for a process that reads in key order and writes little. Its block cache holds index and filter blocks, but retaining
// data blocks would only cost page faults.
func WithSmallCache(o *pebble.Options) { o.CacheSize = 16 << 20 }

func newOptions(d *guardedFS) *pebble.Options {
	o := &pebble.Options{
		FS:                 d,
		Logger:             logger{d},
		Comparer:           newComparer(),
		FormatMajorVersion: format,

		CacheSize:                   128 << 20, // the block cache size, which includes the memtables
		MemTableSize:                memtableBytes,
		MemTableStopWritesThreshold: 3,

		L0CompactionThreshold: 2 * compactionSublevels, // Pebble starts a compaction at half of this threshold
		L0StopWritesThreshold: 10 * compactionSublevels,
		LBaseMaxBytes:         512 << 20,
		FlushSplitBytes:       4 * targetFileBytes,

		// With this size, a manifest is replaced once it has more edits than there are files, which Reclaim relies on.
		MaxManifestFileSize: 1,

		// The default handler exits the process. The read that hit the corruption returns an error instead.
		EventListener: &pebble.EventListener{DataCorruption: func(pebble.DataCorruptionInfo) {}},
	}
	for i := range o.Levels {
		o.TargetFileSizes[i] = targetFileBytes
		o.Levels[i] = pebble.LevelOptions{BlockSize: 8 << 10, IndexBlockSize: 128 << 10, FilterPolicy: bloom.FilterPolicy(10)}
	}
	// Use the fastest compression at every level: most data is already compressed, and without cgo zstd needs a decoder per read.
	o.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionFastest })
	o.Experimental.EnableColumnarBlocks = func() bool { return true }
	o.Experimental.ReadSamplingMultiplier = -1
	o.Experimental.SpanPolicyFunc = getSpanPolicy
	o.EnsureDefaults()
	return o
}

// getSpanPolicy splits files at table boundaries, so that each table is read and compacted independently. It also keeps a row's values
// together: Pebble would treat all but the first column as old versions, and move them to value blocks.
func getSpanPolicy(start []byte) (policy pebble.SpanPolicy, end []byte, err error) {
	if len(start) > 0 {
		end, _ = getTableBounds(store.Table(start[0]) + 1)
	}
	return pebble.SpanPolicy{DisableValueSeparationBySuffix: true}, end, nil
}

// logger discards messages, since every relevant failure is returned to a caller as an error.
type logger struct{ disk *guardedFS }

func (logger) Infof(string, ...any)  {}
func (logger) Errorf(string, ...any) {}

// Fatalf must not return, but need not exit the process.
func (l logger) Fatalf(format string, args ...any) {
	l.disk.halt(fmt.Errorf(format, args...))
	select {}
}
